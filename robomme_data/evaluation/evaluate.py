"""`evaluate`: a policy's action error on recorded episodes, and whether it rests on the cue."""

import copy
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from robomme_data.answers.reader import at_most
from robomme_data.auditing.analysis import Analysis
from robomme_data.core import columns
from robomme_data.core.errors import UsageError, true_or_false, whole_number
from robomme_data.core.processes import Progress, no_progress
from robomme_data.core.wording import counted
from robomme_data.history.rollout import numbers
from robomme_data.history.sample import transformed
from robomme_data.history.sampler import PADDING, Sample
from robomme_data.loading.samples import SampleReader
from robomme_data.loading.windows import Windows

USES, IGNORES, UNDECIDED = "uses the cue", "ignores the cue", "undecided"
NEVER_HELD, NO_RECALLS = "never held the cue", "no recalls"

_ALL, _NEEDED = "all", "memory needed"
_CONFIDENCE = 0.95
_NEGLIGIBLE = 0.02  # of the error with the whole history
_ROUNDING = 1e-5  # likewise
_STEP_COLUMNS = (
    *("episode_index", "step", "part", "error"),
    *("cue_slots", "error_without_cue", "error_without_others"),
)


@dataclass(frozen=True)
class OpenLoopResult:
    """What `evaluate` measured. An error is the mean absolute error of a chunk, in the units of `action`."""

    verdict: str
    reason: str
    errors: pd.DataFrame = field(repr=False)  # a row for all steps, each phase, and where memory is needed
    masking: pd.DataFrame = field(repr=False)  # a row for each of the three histories, and for the gap
    steps: pd.DataFrame = field(repr=False)  # a row for each step that was tried

    def as_json(self) -> dict[str, Any]:
        """All but `steps`, as plain values."""
        tables = {
            name: json.loads(table.reset_index().to_json(orient="records"))
            for name, table in (("errors", self.errors), ("masking", self.masking))
        }
        return {"verdict": self.verdict, "reason": self.reason, **tables}

    def __str__(self) -> str:
        tables = [
            table.reset_index().to_string(index=False, na_rep="", float_format="{:.4g}".format)
            for table in (self.errors, self.masking)
            if len(table)
        ]
        return "\n\n".join([*tables, f"{self.verdict}: {self.reason}"])


@dataclass(frozen=True)
class _Trial:
    episode: int
    step: int
    part: str
    cues: Sequence[range] = ()


def evaluate(
    policy: Callable[[Sample], ArrayLike],
    windows: Windows,
    analysis: Analysis | Sequence[Analysis],
    *,
    steps: int = 16,
    oracle: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> OpenLoopResult:
    """Measure a policy's action error without a simulator, and test whether it uses its memory.

    Each step that needs memory is tried twice more: with the cue's slots of the history turned into padding,
    and with as many other slots. A policy that reads the cue does worse in the first case.

    Args:
        policy: Takes a sample without targets, and returns (n, D) actions, as in training.
        windows: Of episodes that the policy was not trained on, as from `split`.
        analysis: `load_analysis(...)`, or for joined datasets a list with one for each.
        steps: The most steps to try in an episode, in each of its phases, and in each use of a cue. They are
            evenly spaced from the first.
        oracle: Leave `label.*` in the samples, for a policy that takes subgoals.
        seed: Decides which other slots are masked.
        progress: Is called with the steps done and their total.
    """
    if not callable(policy):
        raise UsageError(f"a policy is a function from a sample to actions, not a {type(policy).__name__}")
    if not isinstance(windows, Windows):
        raise UsageError(f"windows must come from load_windows, and not be a {type(windows).__name__}")
    progress = progress or no_progress
    reader = windows._reader  # noqa: SLF001 - slots are masked before the windows' transform sees them
    analyses, steps = _analyses(reader, analysis), whole_number("steps", steps)
    scorer = _Scorer(policy, reader, true_or_false("oracle", oracle), whole_number("seed", seed, minimum=0))
    episodes = _without_copies(reader, windows.episodes)
    trials = [trial for episode in episodes for trial in _trials(reader, analyses, episode, steps)]
    if not trials:
        raise UsageError("these windows have no step to try")
    rows = []
    for done, trial in enumerate(trials):
        progress(done, len(trials))
        rows.append((trial.episode, trial.step, trial.part, *scorer.errors(trial)))
    progress(len(trials), len(trials))

    table = pd.DataFrame(rows, columns=_STEP_COLUMNS)
    parts = sorted(table["part"].unique(), key=lambda part: part == _NEEDED)
    by_episode = table.set_index("episode_index")
    errors = _summary("part", {part: by_episode["error"][by_episode["part"] == part] for part in parts})
    needed = by_episode[by_episode["part"] == _NEEDED]
    matched = needed.dropna(subset="error_without_others")
    histories = {
        "whole": matched["error"],
        "cue masked": matched["error_without_cue"],
        "others masked": matched["error_without_others"],
        "gap": matched["error_without_cue"] - matched["error_without_others"],
    }
    masking = _summary("history", histories if len(matched) else {})
    is_seen = any(_sees_cue(reader, analyses, episode) for episode in needed.index.unique())
    return OpenLoopResult(*_verdict(needed, matched, is_seen=is_seen), errors, masking, table)


def _analyses(reader: SampleReader, given: Any) -> list[Analysis]:
    stores, analyses = reader.episodes.stores, list(given) if isinstance(given, list | tuple) else [given]
    if len(analyses) != len(stores) or not all(isinstance(each, Analysis) for each in analyses):
        raise UsageError(
            "analysis takes what load_analysis(...) returns, one for each dataset of the windows"
        )
    for store, each in zip(stores, analyses, strict=True):
        each.folder.require_same_recordings(store.folder)
    return analyses


def _without_copies(reader: SampleReader, episodes: Sequence[int]) -> list[int]:
    """Keep one of each set of identical episodes. Copies would narrow the intervals with no new evidence."""
    firsts: dict[str | int, int] = {}
    for episode in episodes:
        firsts.setdefault(reader.episodes[episode].info.content or episode, episode)
    return list(firsts.values())


def _trials(reader: SampleReader, analyses: Sequence[Analysis], episode: int, most: int) -> Iterator[_Trial]:
    ref = reader.episodes[episode]
    analysis, execution = analyses[ref.dataset], range(ref.info.execution_start, ref.info.length)
    rows = list(analysis.recalls[analysis.recalls["episode_index"] == ref.index].itertuples())
    recalls = [(range(row.cue_start, row.cue_stop), range(row.use_start, row.use_stop)) for row in rows]
    phases = analysis.episode_labels(ref.index).targets["label.phase"]
    if recalls and not any(phases):  # formats 1 and 2 name the phases of the recall task only
        phases = np.full(len(phases), "other", object)
        for name, spans in zip(("cue", "recall"), zip(*recalls, strict=True), strict=True):
            phases[[step for span in spans for step in span]] = name

    parts = {_ALL: list(execution)}
    for step in execution:
        if phases[step]:
            parts.setdefault(f"phase {phases[step]}", []).append(step)
    for part, own in parts.items():
        yield from (_Trial(episode, step, part) for step in at_most(own, most))
    used = {step for _, use in recalls for step in at_most([at for at in use if at in execution], most)}
    for step in sorted(used):
        yield _Trial(episode, step, _NEEDED, [cue for cue, use in recalls if step in use])


def _sees_cue(reader: SampleReader, analyses: Sequence[Analysis], episode: int) -> bool:
    """A history without cameras may, as its policy looks the frames up by their steps."""
    ref = reader.episodes[episode]
    analysis, assembly = analyses[ref.dataset], reader.assemblies[ref.dataset]
    cameras = [own for name, own in assembly.robot.cameras.items() if name in assembly.history_cameras]
    return not cameras or analysis.specs[analysis.episodes["task_name"][ref.index]].shows_cue(cameras)


@dataclass(frozen=True)
class _Scorer:
    policy: Callable[[Sample], ArrayLike]
    reader: SampleReader
    is_oracle: bool
    seed: int
    _known: dict[tuple[int, int], float] = field(default_factory=dict)  # a step may be in several parts

    def errors(self, trial: _Trial) -> tuple[float, int, float, float]:
        """With the whole history; the slots that hold a cue; without them; without as many others."""
        place = trial.episode, trial.step
        if place in self._known and not trial.cues:
            return self._known[place], 0, np.nan, np.nan
        (sample,) = self.reader.read([place])
        if place not in self._known:
            self._known[place] = self._error(sample, place)
        held = sample.get(columns.HISTORY_STEPS, np.empty(0, np.int64))
        cue = np.flatnonzero(np.isin(held, [step for span in trial.cues for step in span]))
        if not len(cue):
            return self._known[place], 0, np.nan, np.nan

        # Whole frames in a random order, also where a slot is a patch. The present is no memory, so it stays.
        frames = np.setdiff1d(held, [PADDING, trial.step, *held[cue]])
        shuffled = np.random.default_rng([self.seed, *place]).permutation(frames)
        others = [slot for frame in shuffled for slot in np.flatnonzero(held == frame)][: len(cue)]
        without_cue = self._error(sample, place, cue.tolist())
        without_others = self._error(sample, place, others) if len(others) == len(cue) else np.nan
        return self._known[place], len(cue), without_cue, without_others

    def _error(self, sample: Sample, place: tuple[int, int], masked: Sequence[Any] = ()) -> float:
        sample = transformed(_with_padding(sample, masked), self.reader.transform)
        if columns.ACTION not in sample:
            raise UsageError(
                f"the windows' transform must keep {columns.ACTION!r}, to compare the policy with"
            )
        target = numbers(columns.ACTION, sample.pop(columns.ACTION), np.float64)
        is_real = np.array(sample.pop(columns.ACTION_MASK, np.ones(len(target))), bool)
        width = int(np.asarray(sample.get(columns.ACTION_DIMENSIONS, np.ones(target.shape[1]))).sum())
        inputs = {
            key: value for key, value in sample.items() if self.is_oracle or not key.startswith("label.")
        }
        chunk = _checked(self.policy(inputs), {width, target.shape[1]}, place)
        rows = np.flatnonzero(is_real[: len(chunk)])
        return float(np.abs(chunk[rows, :width] - target[rows, :width]).mean()) if len(rows) else np.nan


def _with_padding(sample: Sample, slots: Sequence[Any]) -> Sample:
    """A copy in which these slots of the history are as the loader makes its padding."""
    sample = copy.deepcopy(sample)
    for key in (key for key in sample if key.startswith("history.")):
        is_index = key in (columns.HISTORY_STEPS, columns.HISTORY_POSITIONS)
        for slot in slots:
            sample[key][slot] = PADDING if is_index else b"" if isinstance(sample[key], list) else 0
    return sample


def _checked(actions: Any, widths: set[int], place: tuple[int, int]) -> NDArray[np.float64]:
    on_the_cpu = actions.detach().cpu().float() if hasattr(actions, "detach") else actions
    chunk, where = (
        numbers("the policy's result", on_the_cpu, np.float64),
        "episode {}, step {}".format(*place),
    )
    if chunk.ndim != 2 or not len(chunk) or chunk.shape[1] not in widths:
        expected = " or ".join(f"(n, {width})" for width in sorted(widths))
        raise UsageError(f"the policy must return actions of shape {expected}, not {chunk.shape} ({where})")
    if not np.isfinite(chunk).all():
        raise UsageError(f"the policy returned NaN or infinity ({where})")
    return chunk


def _interval(by_episode: pd.Series) -> tuple[float, float, float]:
    """The mean and Student's interval. An episode counts once, since its steps are not independent."""
    from scipy.special import stdtrit

    means = by_episode.dropna().groupby(level=0).mean()
    margin = stdtrit(len(means) - 1, (1 + _CONFIDENCE) / 2) * means.sem() if len(means) > 1 else np.nan
    return means.mean(), means.mean() - margin, means.mean() + margin


def _summary(index: str, rows: dict[str, pd.Series]) -> pd.DataFrame:
    found = [
        (name, each.dropna().index.nunique(), each.count(), *_interval(each)) for name, each in rows.items()
    ]
    return pd.DataFrame(found, columns=[index, "episodes", "steps", "error", "low", "high"]).set_index(index)


def _verdict(needed: pd.DataFrame, matched: pd.DataFrame, *, is_seen: bool) -> tuple[str, str]:
    if needed.empty:
        return NO_RECALLS, "no task spec says where these episodes need memory."
    held, tried = needed[needed["cue_slots"] > 0], f"{counted(len(needed), 'step')} that need it"
    if held.empty:
        return NEVER_HELD, f"the history held no frame of the cue at any of the {tried}."
    coverage = f"The history held a frame of the cue at {len(held):,} of the {tried}."
    if len(held) > len(matched):
        coverage += f" At {len(held) - len(matched):,} of those it held too few other frames to compare."
    error = _interval(held["error"])[0]
    rise, lowest_rise, highest_rise = _interval(held["error_without_cue"] - held["error"])
    lowest_gap = _interval(matched["error_without_cue"] - matched["error_without_others"])[1]
    if lowest_gap > _ROUNDING * error and rise > 0:
        return USES, f"masking the cue hurts more than masking as many other frames. {coverage}"
    if not is_seen:
        return NEVER_HELD, "the history has no camera that sees the cue."
    if max(-lowest_rise, highest_rise) <= _NEGLIGIBLE * error:
        return IGNORES, f"masking the cue changes the error by at most {_NEGLIGIBLE:.0%}. {coverage}"
    if matched.index.nunique() < 2:
        return UNDECIDED, f"an interval needs at least 2 episodes to compare. {coverage}"
    return UNDECIDED, f"masking the cue does not clearly hurt more than masking other frames. {coverage}"
