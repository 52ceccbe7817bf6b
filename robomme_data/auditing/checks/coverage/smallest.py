"""Find the smallest size of a sampler at which its window contains every cue."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from robomme_data.auditing.checks.coverage.cameras import measure_cameras
from robomme_data.auditing.checks.coverage.measure import (
    MeasuredCameras,
    make_cue_counters,
    shorten_for_evaluation,
)
from robomme_data.auditing.task import AuditedTask, Decision, keep_tasks_with_recalls
from robomme_data.core.clocks import Clock, Number, as_fraction, resolve_clock
from robomme_data.core.errors import UsageError
from robomme_data.history.events import Events
from robomme_data.history.sampler import Sampler, require_sampler
from robomme_data.history.samplers import (
    Anchored,
    Combined,
    Keyframes,
    Pinned,
    Recent,
    Recurrent,
    SubtaskAnchored,
    list_inner_samplers,
)
from robomme_data.history.token_drop import TokenDrop

# A larger one of these picks every step that a smaller one picks, so a binary search finds the size.
_GROWING_SAMPLERS = (Recent, Recurrent, Keyframes, SubtaskAnchored, TokenDrop, Events, Pinned)


class _RecallStep(NamedTuple):
    """One step at which the window must contain all the cues of a decision."""

    task_name: str
    decision: Decision
    step: int


def find_smallest_cover(
    tasks: Sequence[AuditedTask],
    history: Sampler,
    clock: Clock,
    *,
    throughout: bool,
    measured_cameras: MeasuredCameras | None = None,
) -> Sampler | None:
    """Return the result of `Analysis.smallest_cover`, which documents the arguments.

    An audit passes `measured_cameras`, because it has already measured them.
    """
    require_sampler(history)
    tasks = keep_tasks_with_recalls(tasks)
    info = tasks[0].analysis.info
    rate = resolve_clock(clock, info.rates)
    recall_steps = _list_recall_steps(tasks, throughout=throughout)
    cameras_by_task = {
        task.name: measure_cameras(task, history) if measured_cameras is None else measured_cameras
        for task in tasks
    }

    def is_enough(size: int) -> bool:
        resized = _resize(history, size, rate)
        counters = {
            task.name: make_cue_counters(task, resized, rate, (), cameras_by_task[task.name]).count_whole
            for task in tasks
        }
        return all(0 not in counters[task_name](decision, step) for task_name, decision, step in recall_steps)

    longest_episode = max(info.episodes[moment.decision.episode].length for moment in recall_steps)
    sizes = range(1, longest_episode * history.slots_per_frame + 1)
    if all(isinstance(inner, _GROWING_SAMPLERS) for inner in list_inner_samplers(history)):
        too_small = bisect_left(sizes, x=True, key=is_enough)
        sizes = sizes[too_small:]
    for size in sizes:
        if is_enough(size):
            return _resize(history, size, rate)
    return None


def _list_recall_steps(tasks: Sequence[AuditedTask], *, throughout: bool) -> list[_RecallStep]:
    """Return the latest steps first, because a window that is too small fails soonest there."""
    recall_steps = []
    for task in tasks:
        for decision in task.decisions:
            steps = decision.recall_steps if throughout else decision.recall_steps[:1]
            # A window that contains the evaluator's shorter cue also contains the recorded one.
            shortened = shorten_for_evaluation(task, decision)
            recall_steps += [_RecallStep(task.name, shortened, step) for step in steps]
    return sorted(recall_steps, key=lambda recall_step: -recall_step.step)


def _resize(history: Sampler, size: int, rate: Fraction) -> Sampler:
    """Return the same sampler with `size` frames or tokens, at the same spacing."""
    if isinstance(history, Anchored):
        return Anchored(_resize(history.inner, size, rate))
    if isinstance(history, Combined):
        return _resize_combined(history, size, rate)
    if isinstance(history, Recent) and history.seconds is not None:
        if history.frames is not None:
            seconds_per_frame = as_fraction("seconds", history.seconds) / history.frames
            return Recent(seconds=_simplify(size * seconds_per_frame), frames=size)
        frames_per_second = as_fraction("fps", history.fps or rate)
        return replace(history, seconds=_simplify(size / frames_per_second))
    if is_dataclass(history):
        field_names = [field.name for field in fields(history)]
        for name in ("frames", "tokens"):
            if name in field_names:
                return replace(history, **{name: size})
    raise UsageError(f"{history!r} has no `frames` or `tokens` field to vary")


def _resize_combined(history: Combined, size: int, rate: Fraction) -> Combined:
    """Resize the one sampler in `history` that is not `Pinned`."""
    resizable = [sampler for sampler in history.samplers if not isinstance(sampler, Pinned)]
    if len(resizable) != 1:
        raise UsageError(
            f"smallest_cover varies one size, and {history!r} has {len(resizable)}. "
            "Combine Pinned with exactly one other sampler, or compare several choices with `coverage`"
        )
    resized = _resize(resizable[0], size, rate)
    return Combined(*(sampler if isinstance(sampler, Pinned) else resized for sampler in history.samplers))


def _simplify(number: Fraction) -> Number:
    """Return the number as a user would type it, such as 194 or 192.5, if that is exact."""
    if number.denominator == 1:
        return int(number)
    has_three_decimals = round(number, 3) == number
    return float(number) if has_three_decimals else number
