"""`compare`, and its result."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from robomme_data.core.clocks import exact
from robomme_data.core.errors import UsageError, unknown_choice, whole_number
from robomme_data.core.tasks.spec import built_in_specs, load_spec
from robomme_data.evaluation.comparison import frames, rendering, saving
from robomme_data.evaluation.comparison.differences import Differences
from robomme_data.evaluation.comparison.finding import Finder
from robomme_data.evaluation.comparison.result_file import EXCLUDED, FAILED, PARTS, SEEDS, Options
from robomme_data.evaluation.comparison.rows import COLUMNS, plain_heading
from robomme_data.evaluation.comparison.runs import Run, make_runs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_Paths = str | PathLike[str] | Sequence[str | PathLike[str]]

_TABLES = ("summary", "suites", "difficulties", "answers", "differences")
_MOST_EPISODES = 1_000_000

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """Success rates with intervals, and the differences between runs. Rates are fractions."""

    summary: pd.DataFrame
    suites: pd.DataFrame
    difficulties: pd.DataFrame
    answers: pd.DataFrame
    differences: pd.DataFrame
    notices: list[str]
    _confidence: float
    _difference: float

    def __repr__(self) -> str:
        return rendering.as_text(self._sections())

    def as_json(self) -> dict[str, Any]:
        """The tables as lists of rows, and the notices."""
        tables = {
            name: frame.astype(object).where(frame.notna(), None) for name, frame in self._frames().items()
        }
        return {name: frame.to_dict("records") for name, frame in tables.items()} | {"notices": self.notices}

    def plot(self) -> "Figure":
        """A matplotlib figure: each run's success in each task, with its interval."""
        from robomme_data.evaluation.comparison.plot import success_figure

        return success_figure(self.summary, self._confidence, len(self.notices))

    def save(self, file: str | PathLike[str]) -> None:
        """Write the tables or the plot. A file is replaced only if this method wrote it.

        Args:
            file: Its suffix chooses the format: .md, .tex, .csv, .png, .pdf or .svg.
        """
        if not isinstance(file, str | PathLike):
            raise UsageError(f"file must be a path, not {file!r}")
        path = Path(file).expanduser()
        saving.require_writable(path)
        match path.suffix.lower():
            case ".md":
                saving.save_text(path, rendering.as_markdown(self._sections(), self.notices))
            case ".tex":
                saving.save_text(path, rendering.as_latex(self._sections(), self.notices))
            case ".csv":
                saving.save_text(path, rendering.as_csv(self._frames(), self.notices))
            case _:
                saving.save_figure(path, self.plot())

    def _frames(self) -> dict[str, pd.DataFrame]:
        return {name: getattr(self, name) for name in _TABLES}

    def _sections(self) -> list[rendering.Section]:
        return list(rendering.sections(self._frames(), self._confidence, self._difference))


def compare(
    runs: Mapping[str, _Paths],
    *,
    against: str | None = None,
    confidence: float = 0.95,
    difference: float = 0.1,
    task_spec: _Paths | None = None,
    episodes: int | None = None,
    files: str | None = None,
    columns: Mapping[str, str] | None = None,
    across: str | Sequence[str] = (),
    zero_tasks: str | None = None,
) -> Comparison:
    """Read the results of evaluations, and compare them. Notices are also logged as warnings.

    Args:
        runs: For each name, a result file, a folder of them, or a list of either, such as one for each seed.
        against: The run that the others are compared with. By default, each is compared with every later one.
        confidence: The level of the intervals.
        difference: The difference in success for which `episodes_needed` is worked out.
        task_spec: One or more TOML files that give the suite, ladder and chance rate of your own tasks.
        episodes: The number of episodes of a task whose file holds only a rate.
        files: What several files of one task are, where nothing in them tells: "seeds" or "parts".
        columns: What your own tables' headings mean, as in {"level": "task"}.
        across: One or more settings, such as "max_steps", that may differ between two runs that are tested.
        zero_tasks: What MME-VLA's tasks with only failures and no video are: "failed" or "excluded".
    """
    if not (
        isinstance(runs, Mapping) and runs and all(isinstance(name, str) and name.strip() for name in runs)
    ):
        raise UsageError(f'runs must give a path for each name, as in {{"ours": "results/"}}, not {runs!r}')
    confidence, difference = _fraction("confidence", confidence), _fraction("difference", difference)
    own_specs = [load_spec(path) for path in _paths("task_spec", task_spec)] if task_spec else []
    options = Options(
        specs={spec.name.casefold(): spec for spec in (*built_in_specs().values(), *own_specs)},
        default_task=own_specs[0].name if len(own_specs) == 1 else "",
        episodes=_count(episodes),
        files=_choice("files", files, (SEEDS, PARTS)),
        zero_tasks=_choice("zero_tasks", zero_tasks, (FAILED, EXCLUDED)),
        columns=_columns(columns),
    )

    notices: list[str] = []
    finder = Finder(options, notices)
    results = {name: finder.read_episodes(_paths(name, paths)) for name, paths in runs.items()}
    found = make_runs(results, notices)
    notices += frames.explain_means(found)
    pairs = _pairs(found, against)
    differences = Differences(confidence, difference, _settings(across, found), notices).table(pairs)
    notices = list(dict.fromkeys(notices))
    for notice in notices:
        _logger.warning("%s", notice)
    return Comparison(
        summary=frames.by_task(found, confidence),
        suites=frames.by_suite(found, confidence),
        difficulties=frames.by_difficulty(found, confidence),
        answers=frames.by_answer(found, confidence),
        differences=differences,
        notices=notices,
        _confidence=confidence,
        _difference=difference,
    )


def _pairs(runs: list[Run], against: str | None) -> list[tuple[Run, Run]]:
    names = [run.name for run in runs]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"two runs would be named {twice[0]!r}; choose another name")
    if against is None:
        return list(combinations(runs, 2))
    if against not in names:
        raise unknown_choice("run", against, names)
    return [(run, runs[names.index(against)]) for run in runs if run.name != against]


def _paths(name: str, given: Any) -> list[Path]:
    paths = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not paths or not all(isinstance(path, str | PathLike) and str(path) for path in paths):
        raise UsageError(f"{name} needs a path or a list of paths, not {given!r}")
    return [Path(path).expanduser() for path in paths]


def _fraction(name: str, value: object) -> float:
    with suppress(UsageError):
        if 1e-6 <= (number := float(exact(name, value))) < 1:
            return number
    raise UsageError(f"{name} must lie between 0 and 1, not {value!r}")


def _count(episodes: object) -> int | None:
    if episodes is None:
        return None
    count = whole_number("episodes", episodes)
    if count > _MOST_EPISODES:
        raise UsageError(f"episodes must be at most {_MOST_EPISODES:,}, not {count:,}")
    return count


def _choice(name: str, value: str | None, valid: Sequence[str]) -> str | None:
    if value is not None and value not in valid:
        raise unknown_choice(f"value of {name}", value, valid)
    return value


def _columns(given: object) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise UsageError(
            f'columns must give a meaning for each heading, as in {{"level": "task"}}, not {given!r}'
        )
    for column in given.values():
        if column not in COLUMNS:
            raise unknown_choice("column", column, COLUMNS)
    return {plain_heading(str(heading)): column for heading, column in given.items()}


def _settings(across: Any, runs: list[Run]) -> list[str]:
    names = list(across) if isinstance(across, list | tuple | set) else [across] if across else []
    known = sorted({key for run in runs for task in run.tasks.values() for key in task.setting})
    for name in names:
        if name not in known:
            raise UsageError(f"no result gives the setting {name!r}; they give: {', '.join(known) or 'none'}")
    return names
