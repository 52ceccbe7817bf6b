"""`evaluate`: measure a policy's action error, and test whether the policy uses its memory.

A *trial* is one step of a recorded episode at which the policy is called. Trials are grouped into *parts*:
all steps, each phase, and the steps that need memory. In the last part, the policy is called twice more: with
the cue's slots of the history *masked* (turned into padding), and with as many other slots masked.
`trials.py` and `stateful_trials.py` call the policy, and `open_loop_result.py` gives the verdict.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.answers.reader import AnalysisReader
from robomme_data.core.arguments import Count, Flag, Unchecked, WholeNumber, check_arguments
from robomme_data.core.errors import UsageError
from robomme_data.core.processes import Progress, no_progress
from robomme_data.core.spacing import pick_at_most
from robomme_data.evaluation.open_loop_result import (
    ALL_STEPS,
    MEMORY_NEEDED,
    NO_RECALLS,
    RECORDED_UNITS,
    UNDECIDED,
    USES_CUE,
    OpenLoopResult,
    TrialErrors,
    summarize_trials,
)
from robomme_data.evaluation.policy import Policy, can_observe, is_stateful, require_policy
from robomme_data.evaluation.stateful_trials import StatefulRunner
from robomme_data.evaluation.trials import StatelessRunner, Trial
from robomme_data.loading.samples import SampleReader
from robomme_data.loading.windows import Windows


@dataclass(frozen=True)
class _RecallSpans:
    cue: range
    recall_steps: range


@check_arguments
def evaluate(
    policy: Unchecked[Policy],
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

    A policy with `observe` is reset and shown the episode from its start, as by `Windows.stream`. To mask the
    cue, the episode is played again without the cue's steps, and then without as many other steps. If such a
    policy also has a history, or if a policy has only `reset`, the verdict is never "uses the cue". Subtask
    starts come from the labels, and a policy's marks are ignored.

    The policy never gets `action`, `action_mask` or a `future.*` key. With normalised windows it gets
    normalised inputs and must return normalised actions, and the errors are in those units too.

    Args:
        policy: A callable from a sample without targets to actions of shape (n, D), as for `serve`.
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
    require_policy(policy)
    if not isinstance(windows, Windows):
        raise UsageError(f"windows must come from load_windows, and not be a {type(windows).__name__}")
    progress = progress or no_progress
    reader = windows._reader  # noqa: SLF001 - Slots must be masked before the windows' transform sees them.
    analyses = _match_analyses(reader, analysis)

    observes = can_observe(policy)
    stride = reader.options.stride if observes else 1  # Such a policy is called only where it has observed.
    trials_by_episode = {}
    for episode in _remove_copies(reader, windows.episodes):
        trials_by_episode[episode] = list(_choose_trials(reader, analyses, episode, steps, stride))

    runner_class = StatefulRunner if is_stateful(policy) else StatelessRunner
    runner = runner_class(policy, reader, is_oracle=oracle, seed=seed)
    errors = _measure_trials(runner, list(trials_by_episode.values()), progress)

    with_recalls = [episode for episode in trials_by_episode if _needs_memory(reader, analyses, episode)]
    can_see_cue = any(_can_see_cue(reader, analyses, episode, observes=observes) for episode in with_recalls)
    memory = "policy's input" if observes else "history"
    result = summarize_trials(errors, can_see_cue=can_see_cue, units=_describe_units(reader), memory=memory)
    doubt = _find_doubt(policy, windows, result.verdict) if with_recalls else ""
    return replace(result, verdict=UNDECIDED, reason=doubt) if doubt else result


def _measure_trials(
    runner: StatefulRunner | StatelessRunner, trials_by_episode: Sequence[Sequence[Trial]], progress: Progress
) -> list[TrialErrors]:
    total = sum(map(len, trials_by_episode))
    if total == 0:
        raise UsageError("these windows have no step to try")
    errors: list[TrialErrors] = []
    progress(0, total)
    for trials in filter(None, trials_by_episode):
        for trial_errors in runner.measure_episode(trials):
            errors.append(trial_errors)
            progress(len(errors), total)
    return errors


def _find_doubt(policy: Policy, windows: Windows, verdict: str) -> str:
    """Return why the trials of a stateful policy cannot support this verdict, or "" if they can."""
    if not is_stateful(policy):
        return ""
    if not can_observe(policy):
        return (
            "the policy has reset and no observe, so its state depends on every call of a rollout. "
            "Here it was called only at the steps that were tried."
        )
    if verdict == NO_RECALLS:
        return "with the stride of these windows, the policy observes no step that needs memory."
    if verdict == USES_CUE and windows.history is not None:
        return (
            "masking the cue hurts more than masking as many other steps. But the policy has a state and a "
            "history, in which the cue's steps may fill more slots, so the comparison may be unfair."
        )
    return ""


def _needs_memory(reader: SampleReader, analyses: Sequence[AnalysisReader], episode: int) -> bool:
    """Return whether a recall of the episode has a step of execution."""
    stored = reader.episodes[episode]
    execution = range(stored.info.execution_start, stored.info.length)
    recalls = _read_recalls(analyses[stored.dataset], stored.index)
    return any(not set(recall.recall_steps).isdisjoint(execution) for recall in recalls)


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
    reader: SampleReader, analyses: Sequence[AnalysisReader], episode: int, limit: int, stride: int
) -> Iterator[Trial]:
    """Yield at most `limit` trials for the whole episode, for each of its phases and for each recall.

    They are at every `stride`-th step of execution.
    """
    stored = reader.episodes[episode]
    analysis = analyses[stored.dataset]
    execution = range(stored.info.execution_start, stored.info.length, stride)
    recalls = _read_recalls(analysis, stored.index)
    phases = _read_phases(analysis, stored.index, recalls)

    steps_by_part = {ALL_STEPS: list(execution)}
    for step in execution:
        if phases[step]:
            steps_by_part.setdefault(f"phase {phases[step]}", []).append(step)
    for part, steps in steps_by_part.items():
        for step in pick_at_most(steps, limit):
            yield Trial(episode, step, part)

    chosen_recall_steps = set()
    for recall in recalls:
        executed_steps = [step for step in recall.recall_steps if step in execution]
        chosen_recall_steps.update(pick_at_most(executed_steps, limit))
    for step in sorted(chosen_recall_steps):
        cues = [recall.cue for recall in recalls if step in recall.recall_steps]
        yield Trial(episode, step, MEMORY_NEEDED, cues)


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


def _can_see_cue(
    reader: SampleReader, analyses: Sequence[AnalysisReader], episode: int, *, observes: bool
) -> bool:
    """Return whether the memory has a camera in which the task spec says that the cue appears."""
    stored = reader.episodes[episode]
    assembly = reader.assemblies[stored.dataset]
    remembered = set(assembly.history_cameras)
    if observes:
        remembered.update(assembly.cameras, assembly.robot.features)
    cameras = [stored_name for name, stored_name in assembly.robot.cameras.items() if name in remembered]
    if not cameras:
        return True  # The history has only steps, by which the policy may look up any camera's frames.
    analysis = analyses[stored.dataset]
    task_name = analysis.episodes["task_name"][stored.index]
    return analysis.specs[task_name].shows_cue(cameras)
