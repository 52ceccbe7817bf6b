"""`evaluate`: measure a policy's action error, and test whether the policy uses its memory.

A *trial* is one step of a recorded episode at which the policy is called. Trials are grouped into *parts*:
all steps, each phase, and the steps that need memory. In the last part, the policy is called twice more: with
the cue's slots of the history *masked* (turned into padding), and with as many other slots masked.
`open_loop_result.py` turns the errors into tables and a verdict.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robomme_data.answers.reader import AnalysisReader
from robomme_data.core import columns
from robomme_data.core.arguments import Count, Flag, Unchecked, WholeNumber, check_arguments
from robomme_data.core.errors import UsageError
from robomme_data.core.processes import Progress, no_progress
from robomme_data.core.spacing import pick_at_most
from robomme_data.evaluation.open_loop_result import (
    ALL_STEPS,
    MEMORY_NEEDED,
    RECORDED_UNITS,
    OpenLoopResult,
    TrialErrors,
    summarize_trials,
)
from robomme_data.history.observations import as_array
from robomme_data.history.sample import apply_transform
from robomme_data.history.sampler import PADDING, Sample, Steps
from robomme_data.loading.samples import SampleReader
from robomme_data.loading.windows import Windows


@dataclass(frozen=True)
class _RecallSpans:
    cue: range
    recall_steps: range


@dataclass(frozen=True)
class _Trial:
    episode: int
    step: int
    part: str
    cue_steps: Sequence[int] = ()

    def __str__(self) -> str:
        return f"episode {self.episode}, step {self.step}"


@check_arguments
def evaluate(
    policy: Unchecked[Callable[[Sample], ArrayLike]],
    windows: Unchecked[Windows],
    analysis: Unchecked[AnalysisReader | Sequence[AnalysisReader]],
    *,
    steps: Count = 16,
    oracle: Flag = False,
    seed: WholeNumber = 0,
    progress: Unchecked[Progress | None] = None,
) -> OpenLoopResult:
    """Measure a policy's action error without a simulator, and test whether it uses its memory.

    Each step that needs memory is tried twice more: with the cue's slots of the history turned into padding,
    and with as many other slots instead. A policy that reads the cue does worse in the first case.

    The policy never gets `action`, `action_mask` or a `future.*` key. With normalised windows it gets
    normalised inputs and must return normalised actions, and the errors are in those units too.

    Args:
        policy: A function from a sample without targets to actions of shape (n, D), as in training.
        windows: The windows of episodes that the policy was not trained on, as `split` gives them.
        analysis: The result of `load_analysis`. For joined datasets, give a list with one for each.
        steps: The most steps to try in an episode, in each of its phases, and in each recall. They are
            evenly spaced, and include the first.
        oracle: Leave the `label.*` keys in the samples, for a policy that takes subgoals.
        seed: The random seed that decides which other slots are masked.
        progress: Is called with the steps done and their total.

    Returns:
        The errors with their `units`, and a verdict on whether the policy uses the cue.
    """
    if not callable(policy):
        raise UsageError(f"a policy is a function from a sample to actions, not a {type(policy).__name__}")
    if not isinstance(windows, Windows):
        raise UsageError(f"windows must come from load_windows, and not be a {type(windows).__name__}")
    progress = progress or no_progress
    reader = windows._reader  # noqa: SLF001 - Slots must be masked before the windows' transform sees them.
    analyses = _match_analyses(reader, analysis)

    trials: list[_Trial] = []
    for episode in _remove_copies(reader, windows.episodes):
        trials += _choose_trials(reader, analyses, episode, steps)
    if not trials:
        raise UsageError("these windows have no step to try")

    runner = _TrialRunner(policy, reader, is_oracle=oracle, seed=seed)
    errors = []
    for done, trial in enumerate(trials):
        progress(done, len(trials))
        errors.append(runner.measure(trial))
    progress(len(trials), len(trials))

    episodes_with_recalls = {trial.episode for trial in trials if trial.part == MEMORY_NEEDED}
    can_see_cue = any(_can_see_cue(reader, analyses, episode) for episode in episodes_with_recalls)
    return summarize_trials(errors, can_see_cue=can_see_cue, units=_describe_units(reader))


def _describe_units(reader: SampleReader) -> str:
    """Return the units of the samples' `action`, as `OpenLoopResult.units` spells them."""
    units = RECORDED_UNITS
    for assembly in reader.assemblies:
        if assembly.robot.normalization is not None:
            units = f"normalised ({assembly.robot.normalization.kind})"
    if reader.transform is not None:
        units += ", then transformed"
    return units


def _match_analyses(reader: SampleReader, analysis: Any) -> list[AnalysisReader]:
    """Return one analysis for each dataset of the windows, after checking that they belong together."""
    stores = reader.episodes.stores
    analyses = list(analysis) if isinstance(analysis, list | tuple) else [analysis]
    are_all_analyses = all(isinstance(candidate, AnalysisReader) for candidate in analyses)
    if len(analyses) != len(stores) or not are_all_analyses:
        raise UsageError("analysis takes the result of load_analysis, one for each dataset of the windows")
    for store, dataset_analysis in zip(stores, analyses, strict=True):
        dataset_analysis.folder.require_same_recordings(store.folder)
    return analyses


def _remove_copies(reader: SampleReader, episodes: Sequence[int]) -> list[int]:
    """Keep the first of identical episodes. Copies would narrow the intervals without any new evidence."""
    kept = []
    seen_contents = set()
    for episode in episodes:
        content = reader.episodes[episode].info.content  # Formats 1 and 2 store no digest of the content.
        if content is None or content not in seen_contents:
            kept.append(episode)
        seen_contents.add(content)
    return kept


def _choose_trials(
    reader: SampleReader, analyses: Sequence[AnalysisReader], episode: int, limit: int
) -> Iterator[_Trial]:
    """Yield at most `limit` trials for the whole episode, for each of its phases and for each recall."""
    stored = reader.episodes[episode]
    analysis = analyses[stored.dataset]
    execution = range(stored.info.execution_start, stored.info.length)
    recalls = _read_recalls(analysis, stored.index)
    phases = _read_phases(analysis, stored.index, recalls)

    steps_by_part = {ALL_STEPS: list(execution)}
    for step in execution:
        if phases[step]:
            steps_by_part.setdefault(f"phase {phases[step]}", []).append(step)
    for part, steps in steps_by_part.items():
        for step in pick_at_most(steps, limit):
            yield _Trial(episode, step, part)

    chosen_recall_steps = set()
    for recall in recalls:
        executed_steps = [step for step in recall.recall_steps if step in execution]
        chosen_recall_steps.update(pick_at_most(executed_steps, limit))
    for step in sorted(chosen_recall_steps):
        cue_steps: list[int] = []
        for recall in recalls:
            if step in recall.recall_steps:
                cue_steps.extend(recall.cue)
        yield _Trial(episode, step, MEMORY_NEEDED, cue_steps)


def _read_recalls(analysis: AnalysisReader, episode: int) -> list[_RecallSpans]:
    rows = analysis.recalls[analysis.recalls["episode_index"] == episode]
    return [
        _RecallSpans(range(row.cue_start, row.cue_stop), range(row.use_start, row.use_stop))
        for row in rows.itertuples()
    ]


def _read_phases(analysis: AnalysisReader, episode: int, recalls: Sequence[_RecallSpans]) -> NDArray[Any]:
    """Return the name of each step's phase, which is empty where the step has none."""
    phases: NDArray[Any] = np.asarray(analysis.episode_labels(episode).targets["label.phase"])
    if any(phases) or not recalls:
        return phases
    # Formats 1 and 2 store phases only for `recall_order_after_cleanup`, so the recalls must give them.
    phases = np.full(len(phases), "other", object)
    for recall in recalls:
        phases[recall.cue.start : recall.cue.stop] = "cue"
    for recall in recalls:
        phases[recall.recall_steps.start : recall.recall_steps.stop] = "recall"
    return phases


def _can_see_cue(reader: SampleReader, analyses: Sequence[AnalysisReader], episode: int) -> bool:
    """Return whether the history has a camera in which the task spec says that the cue appears."""
    stored = reader.episodes[episode]
    assembly = reader.assemblies[stored.dataset]
    cameras = [
        stored_name
        for name, stored_name in assembly.robot.cameras.items()
        if name in assembly.history_cameras
    ]
    if not cameras:
        return True  # The history has only steps, by which the policy may look up any camera's frames.
    analysis = analyses[stored.dataset]
    task_name = analysis.episodes["task_name"][stored.index]
    return analysis.specs[task_name].shows_cue(cameras)


class _TrialRunner:
    """A runner that calls the policy for each trial, and compares its actions with the recorded ones."""

    def __init__(
        self, policy: Callable[[Sample], ArrayLike], reader: SampleReader, *, is_oracle: bool, seed: int
    ) -> None:
        self._policy = policy
        self._reader = reader
        self._is_oracle = is_oracle
        self._seed = seed
        # A step can be a trial of several parts, so its unmasked error is stored by episode and step.
        self._unmasked_errors: dict[tuple[int, int], float] = {}

    def measure(self, trial: _Trial) -> TrialErrors:
        """Return the error with the whole history, and the masked errors if the history contains the cue."""
        position = (trial.episode, trial.step)
        if position in self._unmasked_errors and not trial.cue_steps:
            return TrialErrors(trial.episode, trial.step, trial.part, self._unmasked_errors[position])
        (sample,) = self._reader.read([position])
        if position not in self._unmasked_errors:
            self._unmasked_errors[position] = self._compute_error(sample, trial, masked_slots=[])
        errors = TrialErrors(trial.episode, trial.step, trial.part, self._unmasked_errors[position])

        history_steps = sample.get(columns.HISTORY_STEPS, np.empty(0, np.int64))
        cue_slots = np.flatnonzero(np.isin(history_steps, trial.cue_steps)).tolist()
        if not cue_slots:
            return errors
        errors.cue_slots = len(cue_slots)
        errors.error_without_cue = self._compute_error(sample, trial, cue_slots)
        other_slots = self._shuffle_other_slots(history_steps, trial)
        if len(other_slots) >= len(cue_slots):
            errors.error_without_others = self._compute_error(sample, trial, other_slots[: len(cue_slots)])
        return errors

    def _shuffle_other_slots(self, history_steps: Steps, trial: _Trial) -> list[int]:
        """Return the slots of past frames outside the cue. The patches of one frame stay together."""
        # The current frame is not memory, so it is never masked for comparison.
        other_steps = np.setdiff1d(history_steps, [PADDING, trial.step, *trial.cue_steps])
        rng = np.random.default_rng([self._seed, trial.episode, trial.step])
        slots: list[int] = []
        for step in rng.permutation(other_steps):
            slots += np.flatnonzero(history_steps == step).tolist()
        return slots

    def _compute_error(self, sample: Sample, trial: _Trial, masked_slots: Sequence[int]) -> float:
        """Return the mean absolute error of the policy's chunk, over the actions that were recorded."""
        sample = apply_transform(_mask_slots(sample, masked_slots), self._reader.transform)
        if columns.ACTION not in sample:
            raise UsageError(f"the windows' transform must keep {columns.ACTION!r}, which is the target")
        target = as_array(columns.ACTION, sample[columns.ACTION], np.float64)
        horizon, padded_width = target.shape
        is_recorded = np.array(sample.get(columns.ACTION_MASK, np.ones(horizon)), bool)
        robot_width = int(np.asarray(sample.get(columns.ACTION_DIMENSIONS, np.ones(padded_width))).sum())
        inputs = {key: value for key, value in sample.items() if self._is_input(key)}

        chunk = _check_chunk(self._policy(inputs), {robot_width, padded_width}, trial)
        rows = np.flatnonzero(is_recorded[: len(chunk)])
        if len(rows) == 0:
            return np.nan
        return float(np.abs(chunk[rows, :robot_width] - target[rows, :robot_width]).mean())

    def _is_input(self, key: str) -> bool:
        """Return whether the policy gets this key. An oracle gets the labels, but no other target."""
        if key.startswith(columns.LABEL_PREFIX):
            return self._is_oracle
        return not columns.is_target(key)


def _mask_slots(sample: Sample, slots: Sequence[int]) -> Sample:
    """Return a copy of the sample in which these slots of the history look like the loader's padding."""
    sample = copy.deepcopy(sample)
    for key, values in sample.items():
        if key.startswith(columns.HISTORY_PREFIX):
            for slot in slots:
                values[slot] = _choose_padding(key, values)
    return sample


def _choose_padding(key: str, values: object) -> int | bytes:
    if key in (columns.HISTORY_STEPS, columns.HISTORY_POSITIONS):
        return PADDING
    is_encoded_frames = isinstance(values, list)
    return b"" if is_encoded_frames else 0


def _check_chunk(actions: Any, valid_widths: set[int], trial: _Trial) -> NDArray[np.float64]:
    """Return the policy's result as an array. Raise `UsageError` if it is not a chunk of finite actions."""
    if hasattr(actions, "detach"):  # It is a torch tensor, perhaps on a GPU.
        actions = actions.detach().cpu().float()
    chunk = as_array("the policy's result", actions, np.float64)
    if chunk.ndim != 2 or len(chunk) == 0 or chunk.shape[1] not in valid_widths:
        expected = " or ".join(f"(n, {width})" for width in sorted(valid_widths))
        raise UsageError(f"the policy must return actions of shape {expected}, not {chunk.shape} ({trial})")
    if not np.isfinite(chunk).all():
        raise UsageError(f"the policy returned NaN or infinity ({trial})")
    return chunk
