"""Finding the result files under a path, and telling by its content which evaluator wrote each."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import walk_folders
from robomme_data.core.wording import counted
from robomme_data.evaluation.comparison.episodes import Episode, listed
from robomme_data.evaluation.comparison.readers import (
    lerobot,
    own,
    rmbench,
    robodojo,
    robomme,
    robomme_plus,
    vla_eval,
)
from robomme_data.evaluation.comparison.result_file import Options, ResultFile, read_text
from robomme_data.evaluation.comparison.rows import SUCCESS, TASK, NoResultsError, Row, read_rows

_Reader = Callable[[ResultFile, Any], Iterable[Episode]]

_DETAILED = {"metrics.json": "progress.json", "log.json": "progress.json", "_result.txt": "eval_log.txt"}
_EVALUATORS_JSON = (
    *("metrics.json", "log.json", "progress.json", "summary.json"),
    *("_result.json", "_aggregate.json", "eval_info.json"),
)
_CANDIDATE = re.compile(r"(\.csv|\.tsv|\.jsonl|\.ndjson|\.json|eval_log\.txt|_result.*\.txt)$", re.IGNORECASE)
_STEP_HEADINGS = ("step", "timestep", "stepidx", "stepindex", "frame")
_DATABASE_ADVICE = "Run `vla-eval export` on it first."


@dataclass(frozen=True)
class _Found:
    """An evaluator's file gives episodes. A table gives rows, which are read with those of other tables."""

    file: ResultFile
    episodes: Sequence[Episode] = ()
    rows: Sequence[Row] = ()


@dataclass(frozen=True)
class Finder:
    options: Options
    notices: list[str]

    def read_episodes(self, paths: Sequence[Path]) -> list[Episode]:
        """Read all the results that the user gave under one name."""
        files: dict[Path, _Found] = {}
        for path in paths:
            for found in self._find(Path(os.path.normpath(path.absolute()))):
                files.setdefault(found.file.path.resolve(), found)
        episodes: list[Episode] = []
        rows: list[Row] = []
        for found in files.values():
            if not (found.episodes or found.rows):
                found.file.notice("holds no episode yet")
            episodes += found.episodes
            rows += found.rows
        if rows:
            episodes += own.read_table(rows, self.options)
        if not episodes:
            raise DataError(Problem(paths[0], "holds no episode"))
        self._collect_notices([found.file for found in files.values()])
        return episodes

    def _collect_notices(self, files: Sequence[ResultFile]) -> None:
        """Give each notice once, though there may be a file for each of 50 tasks."""
        for text in dict.fromkeys(text for file in files for text in file.notices):
            first, *others = (file.path for file in files if text in file.notices)
            more = f" (and {counted(len(others), 'more file')})" if others else ""
            self.notices.append(f"{first}{more}: {text}.")

    def _find(self, given: Path) -> list[_Found]:
        if given.is_dir():
            return self._search(given)
        if given.suffix == ".sqlite":
            raise DataError(Problem(given, "is a database", advice=_DATABASE_ADVICE))
        return [self._read(_most_detailed(given), given)]

    def _search(self, folder: Path) -> list[_Found]:
        results, others = [], []
        for path in dict.fromkeys(map(_most_detailed, _walk(folder))):
            try:
                results.append(self._read(path, folder))
            except NoResultsError:
                others.append(path)
        evaluators = {found.file.path.parent for found in results if not found.rows}
        step_logs = {found.file.path for found in results if _is_step_log(found, evaluators)}
        results = [found for found in results if found.file.path not in step_logs]
        if not results:
            cause = "holds no result file of a known evaluator, and no results table"
            advice = _DATABASE_ADVICE if any(folder.glob("*.sqlite")) else ""
            raise DataError(Problem(folder, cause, advice=advice))
        if others or step_logs:
            names = [path.relative_to(folder) for path in sorted([*others, *step_logs])]
            self.notices.append(f"{folder}: no results in {listed(names)}.")
        return results

    def _read(self, path: Path, given: Path) -> _Found:
        text = read_text(path)
        if "p_uncorrected" in text.partition("\n")[0]:
            raise NoResultsError(Problem(path, "is a table that `compare` wrote, and has no episodes"))
        reader, content = _find_reader(path, text)
        if reader:
            file = ResultFile(path, given, reader.__name__, self.options)
            return _Found(file, episodes=list(reader(file, content)))
        file = ResultFile(path, given, "table", self.options)
        rows = read_rows(file, text)
        if robomme_plus.is_comparison(rows):
            return _Found(file, episodes=list(robomme_plus.read_comparison(file, rows)))
        return _Found(file, rows=rows)


def _is_step_log(found: _Found, evaluators: set[Path]) -> bool:
    """Whether it is a table of steps, or of no task, in one of the folders of `evaluators`."""
    if not found.rows or evaluators.isdisjoint(found.file.path.parents):
        return False
    cells = found.rows[0].cells
    return TASK not in cells or any(heading in cells for heading in _STEP_HEADINGS)


def _find_reader(path: Path, text: str) -> tuple[_Reader | None, Any]:
    """Return the reader of an evaluator's file, and the content to give it. A table has no such reader."""
    if text.startswith(rmbench.LOG_TITLE):
        return rmbench.read_log, text
    if text.startswith(rmbench.SUMMARY_TITLE) and "Instruction Type:" in text:
        return rmbench.read_summary, text
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        if path.name.endswith(_EVALUATORS_JSON) and not _has_json_lines(text):
            advice = "If the evaluator is still running, try again."
            raise DataError(Problem(path, f"not valid JSON ({error})", advice=advice)) from error
        return None, None
    return (_reader_of_json(content) if isinstance(content, dict) else None), content


def _reader_of_json(content: dict[str, Any]) -> _Reader | None:
    signs: list[tuple[str, type, _Reader]] = [
        ("completed", dict, robomme.read_challenge),
        ("per_task", dict, robomme.read_challenge_totals),
        ("success_rate", dict, robomme.read_mme_vla_totals),
        ("details", dict, robodojo.read_robodojo),
        ("per_task", list, lerobot.read_lerobot),
        ("per_episode", list, lerobot.read_lerobot),
    ]
    if content.keys() >= {"schema_version", "requested", "results"}:
        return robomme_plus.read_summary
    if content.keys() >= {"schema_version", "method", "task", "episode", "status"}:
        return robomme_plus.read_result
    if SUCCESS in content:  # a table of one row
        return None
    for key, kind, reader in signs:
        if isinstance(content.get(key), kind):
            return reader
    if "tasks" in content and content.keys() & {"benchmark", "harness_version"}:
        return vla_eval.read_vla_eval
    is_by_task = all(isinstance(value, dict) for value in content.values())
    return robomme.read_mme_vla if is_by_task and content.keys() & robomme.robomme_tasks() else None


def _has_json_lines(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(text.partition("\n")[0]), dict)
    return False


def _most_detailed(path: Path) -> Path:
    """Totals give way to the evaluator's episodes beside them, which are also never out of date."""
    if path.name not in _DETAILED or not path.is_file():
        return path
    detailed = path.with_name(_DETAILED[path.name])
    return detailed if _reader_at(detailed) else path


def _reader_at(path: Path) -> _Reader | None:
    return _find_reader(path, read_text(path))[0] if path.is_file() else None


def _walk(top: Path) -> Iterator[Path]:
    """Yield the files that may hold results, without those that an evaluator is known to repeat."""
    for listing in walk_folders(top):
        folder, subfolders, names = listing.path, listing.subfolders, listing.files
        if _reader_at(folder / "summary.json") is robomme_plus.read_summary:
            subfolders.clear()  # the summary repeats every result below it
            yield folder / "summary.json"
            continue
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
        if "episodes" in subfolders and any(name.endswith("_aggregate.json") for name in names):
            subfolders.remove("episodes")  # vla-eval's table of steps for each episode
        for name in sorted(names):
            if _CANDIDATE.search(name) and not name.startswith("."):
                yield folder / name
