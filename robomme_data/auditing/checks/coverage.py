"""The timeline and coverage checks: which history windows reach back to the cue. They never fail.

The steps come from the sampler code that the loader runs.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from robomme_data.answers.reader import AnalysisReader, at_most, quiet_about_demo_data
from robomme_data.answers.task import Decision, Task, tasks_of, with_recalls
from robomme_data.auditing.report import DatasetReport, Outcome
from robomme_data.core.clocks import Clock, Number, exact, resolve_clock
from robomme_data.core.errors import DatasetNotFoundError, UsageError, unknown_choice, whole_number
from robomme_data.core.wording import counted, number_ranges
from robomme_data.history.sampler import Moment, Sampler, Steps, checked_steps, require_sampler
from robomme_data.history.samplers import Anchored, FrameSamp, Keyframes, Recent, Recurrent, SubtaskAnchored
from robomme_data.history.token_drop import TokenDrop
from robomme_data.loading.selection import chosen_episodes, is_several
from robomme_data.loading.windows import Windows, load_windows

# With every step in them: what these miss, any sparser window of the same length misses too.
USUAL_HISTORIES = (Recent(seconds=15), Recent(seconds=20), Recent(seconds=60), FrameSamp(32), Recurrent())

FRAME_0_ALONE = -1  # in place of a count of 1, where that cue frame is the episode's first

_WINDOW_SECONDS = 60
_CACHED_WINDOWS = 4096
_PIXEL_EPISODES = 3  # TokenDrop decodes an eighth of an episode's frames
_COLUMNS = ("episode_index", "cue_frames_at_recall", "recall_share", "frame_0_only", "cue_frames_by_subtask")
_BY_RECALL = ("cue_frames_at_recall", "recall_share", "frame_0_only", "frame_0_at_recall", "frame_0_share")
_NESTED = (Recent, Recurrent, Keyframes, SubtaskAnchored, TokenDrop)  # a larger one holds all of a smaller


def check_timeline(report: DatasetReport, task: Task) -> None:
    table = report.tables["timeline"] = task.rows_of(timeline_table(task.analysis, _WINDOW_SECONDS))
    rates, lines = report.info.rates, []
    for span, name in (("length", "episodes"), ("gap", "cue to recall")):
        if f"{span}_frames" in table and table[f"{span}_frames"].notna().any():
            clocks = {rate: clock for clock, rate in rates.items()}
            seconds = (
                f"{_range(table[f'{span}_seconds_{clocks[rate]}'])} s at {_hertz(rate)}" for rate in clocks
            )
            lines.append(f"{name}: {_range(table[f'{span}_frames'])} frames; {', '.join(seconds)}")
    if len(lines) > 1 and (reaching := table["reaching_clock"].min()):
        lines.append(f"a window of {_WINDOW_SECONDS} s first reaches a cue at {reaching:.1f} Hz")
    report.add("timeline", Outcome.INFO, *lines)


def timeline_table(analysis: AnalysisReader, window_seconds: Number) -> pd.DataFrame:
    episodes, seconds = analysis.episodes, exact("window_seconds", window_seconds)
    table = episodes[["episode_index", "captures"]].rename(columns={"captures": "length_frames"})
    has_gap = any(spec.recalls for spec in analysis.specs.values())
    if has_gap:
        recalls = analysis.recalls
        gaps = (recalls["use_start"] - recalls["cue_stop"]).groupby(recalls["episode_index"]).max()
        table["gap_frames"] = gaps if len(gaps) == len(table) else gaps.astype("Int64")
    for span in ("length", "gap") if has_gap else ("length",):
        for name, rate in analysis.info.rates.items():
            table[f"{span}_seconds_{name}"] = table[f"{span}_frames"].astype(float) / float(rate)
    if has_gap:  # the window must hold the gap, the cue's last frame before it, and the current one
        table["reaching_clock"] = (table["gap_frames"].astype(float) + 2) / float(seconds)
    return table


def check_coverage(report: DatasetReport, task: Task, clock: Clock) -> None:
    with_recalls([task])
    analysis, episodes = task.analysis, task.without_copies(task.first_decisions)
    histories, rows, lines = audited_histories(analysis), [], list[str]()
    for history in histories:
        chosen = at_most(episodes, _PIXEL_EPISODES) if history.needs_pixels else episodes
        by_clock, tried = {}, "" if chosen == episodes else f" ({len(chosen)} episodes tried)"
        for _, rate, label in on_clocks([history], audited_clocks(analysis, clock), analysis.info.rates):
            table = _by_recall(task.analysis, _measured(task, history, rate, chosen))
            by_clock[rate] = _finding(table) + tried
            rows.append({"window": label, **_summary(table)})
        lines += _grouped(history, by_clock)
    report.tables["coverage"] = pd.DataFrame(rows)
    lines += _smallest(report, task, resolve_clock(clock, analysis.info.rates))
    if cameras := ", ".join(task.spec.cue_cameras):
        is_recorded = task.spec.shows_cue(analysis.info.features.camera_names)
        lines.append(
            f"the cue is seen by {cameras}, which {'a history must hold' if is_recorded else 'is not here'}"
        )
    if TokenDrop() not in histories:
        lines.append("TokenDrop is left out, as no Arrow or LeRobot folder gives it every frame")
    if lacking := set(task.episodes.index) - set(task.first_decisions):
        lines.append(f"no cue or no recall is annotated in episode {number_ranges(lacking)}")
    report.add("coverage", Outcome.INFO, *lines)


def audited_histories(analysis: AnalysisReader) -> list[Sampler]:
    try:
        return [*USUAL_HISTORIES, TokenDrop()] if analysis.policy_folder else []
    except DatasetNotFoundError:
        return list(USUAL_HISTORIES)


def audited_clocks(analysis: AnalysisReader, clock: Clock) -> list[Clock]:
    return list(dict.fromkeys([*analysis.info.rates, clock]))


def on_clocks(
    histories: Sequence[Sampler], clocks: Sequence[Clock], named: Mapping[str, Fraction]
) -> Iterator[tuple[Sampler, Fraction, str]]:
    """Each sampler on each clock that matters to it, with a label."""
    rates = list(dict.fromkeys(resolve_clock(clock, named) for clock in clocks))
    for history in histories:
        require_sampler(history)
        inner = history.inner if isinstance(history, Anchored) else history
        if isinstance(inner, FrameSamp | Recurrent) or inner.oracle or inner.needs_pixels:
            yield history, rates[0], _name(history)
        else:
            yield from ((history, rate, f"{history!r} at {_hertz(rate)}") for rate in rates)


def _name(history: Sampler) -> str:
    return repr(history).replace(", camera=None", "")


def _summary(table: pd.DataFrame) -> dict[str, object]:
    return {
        "episodes": table["episode_index"].nunique(),
        "recalls": len(table),
        "held": int((table["cue_frames_at_recall"] > 0).sum()),
        "held_by_frame_0": int(table["frame_0_at_recall"].sum()),
        "fewest_cue_frames": int(table["cue_frames_at_recall"].min()),
        "most_cue_frames": int(table["cue_frames_at_recall"].max()),
        "recall_share": table["recall_share"].mean(),
        "frame_0_only": bool(table["frame_0_only"].all()),
    }


def _finding(table: pd.DataFrame) -> str:
    held, share = table["cue_frames_at_recall"], table["recall_share"].mean()
    if not share:
        return "misses the cue"
    frames = counted(int(held.max()), "cue frame") if held.nunique() == 1 else f"{_range(held)} cue frames"
    steps = "all" if share == 1 else f"{min(max(share, 0.01), 0.99):.0%} of"
    if table["frame_0_only"].all():
        return f"holds frame 0 alone, at {steps} recall steps"
    if not held.all():
        frames = f"{(held > 0).sum()} of {counted(len(held), 'cue')}"
    resting = int((table["frame_0_share"] > 0).sum())
    caveat = f"; holds it by frame 0 alone in {resting} of {counted(len(held), 'recall')}" if resting else ""
    return f"holds {frames} at first, and the cue at {steps} recall steps{caveat}"


def _grouped(history: Sampler, findings: dict[Fraction, str]) -> Iterator[str]:
    """One line for the clocks on which a window fares alike."""
    for finding in dict.fromkeys(findings.values()):
        rates = [rate for rate in findings if findings[rate] == finding]
        yield f"{_name(history)}{f' at {_hertz(*rates)}' if isinstance(history, Recent) else ''} {finding}"


def _smallest(report: DatasetReport, task: Task, clock: Fraction) -> Iterator[str]:
    rows, found = [], []
    for kind in (Recent(seconds=1), FrameSamp()):
        row: dict[str, Any] = {"sampler": type(kind).__name__, "frames": None, "by_frame_0": False}
        if smallest := smallest_cover([task], kind, clock, throughout=True):
            measured = _measured(task, smallest, clock, task.episodes.index)
            frames, by_frame_0 = (
                smallest.slots(clock),
                any((each == FRAME_0_ALONE).any() for _, each in measured),
            )
            row |= {"frames": frames, "by_frame_0": by_frame_0}
            seconds = (
                f"Recent over {counted(frames, 'step')} ({float(frames / clock):.1f} s at {_hertz(clock)})"
            )
            name = seconds if isinstance(smallest, Recent) else repr(smallest)
            found.append(name + (", which holds it by frame 0 alone" if by_frame_0 else ""))
        rows.append(row)
    report.tables["smallest_cover"] = pd.DataFrame(rows)
    if found:
        count = len(task.without_copies(task.first_decisions))
        yield f"smallest that always hold the cue: {', '.join(found)}"
        yield f"at n={count}, up to 1 in {count + 1} new episodes may need a longer Recent"


def _hertz(*rates: Fraction) -> str:
    return f"{', '.join(f'{float(rate):.3g}' for rate in rates)} Hz"


def _range(values: pd.Series) -> str:
    is_large = values.max() >= 10
    ends = (
        f"{end:,.0f}" if is_large or end % 1 == 0 else f"{end:.1f}" for end in (values.min(), values.max())
    )
    return "-".join(dict.fromkeys(ends))


def coverage_table(
    analysis: AnalysisReader,
    history: Sampler,
    clock: Clock,
    *,
    action_horizon: int,
    episodes: int | Iterable[int] | None,
    by: str,
    history_cameras: Iterable[str] | None,
) -> pd.DataFrame:
    require_sampler(history)
    if not isinstance(by, str) or by not in ("episode", "recall"):
        raise unknown_choice("by", by, ("episode", "recall"))
    early = whole_number("action_horizon", action_horizon) - 1
    rate, cameras = resolve_clock(clock, analysis.info.rates), _cameras(analysis, history_cameras)
    chosen = chosen_episodes(episodes, len(analysis.episodes))
    tasks = with_recalls(tasks_of(analysis))
    measured = [each for task in tasks for each in _measured(task, history, rate, chosen, early, cameras)]
    if by == "recall":
        return _by_recall(analysis, measured)
    # An episode without a cue or a recall keeps its row, empty.
    return pd.DataFrame({"episode_index": chosen}).merge(_by_episode(analysis, measured), how="left")


def _cameras(analysis: AnalysisReader, given: Iterable[str] | None) -> list[str]:
    available = analysis.info.features.camera_names
    if given is None:
        return []
    cameras = list(given) if is_several(given) else [given]
    for camera in cameras or [cameras]:
        if camera not in available:
            raise unknown_choice("camera", camera, available)
    return list(map(str, cameras))


_Measured = list[tuple[Decision, NDArray[np.int64]]]  # the cue frames held, by step and cue


def _measured(
    task: Task,
    history: Sampler,
    clock: Fraction,
    episodes: Iterable[int],
    early: int = 0,
    cameras: Sequence[str] = (),
) -> _Measured:
    """At each step of each use span, and at up to `early` steps before it."""
    held_at, chosen, measured = _cue_frames(task, history, clock, cameras), set(episodes), []
    for decision in task.decisions:
        if decision.episode in chosen:
            first = max(
                decision.use.start - early, task.analysis.info.episodes[decision.episode].execution_start
            )
            measured.append(
                (decision, np.array([held_at(decision, step) for step in range(first, decision.use.stop)]))
            )
    return measured


def _by_recall(analysis: AnalysisReader, measured: _Measured) -> pd.DataFrame:
    found = {}
    for decision, counts in measured:
        for row, own in zip(decision.rows, counts.T, strict=True):
            is_alone = own == FRAME_0_ALONE
            found[row] = abs(own[0]), (own != 0).mean(), _rests_on_frame_0(own), is_alone[0], is_alone.mean()
    rows = sorted(found)
    return analysis.recalls.loc[rows].join(pd.DataFrame([found[row] for row in rows], rows, _BY_RECALL))


def _rests_on_frame_0(counts: NDArray[np.int64]) -> bool:
    return bool(counts.any() and counts.max() <= 0)


def _by_episode(analysis: AnalysisReader, measured: _Measured) -> pd.DataFrame:
    """An episode is as good as its worst recall, and a step counts where all of its cues are held."""
    by_episode, rows = defaultdict[int, _Measured](list), []
    for decision, counts in measured:
        by_episode[decision.episode].append((decision, counts))
    segments = dict(list(analysis.segments.groupby("episode_index")))
    for episode, own in by_episode.items():
        fewest = [abs(counts).min(axis=1) for _, counts in own]
        by_subtask = [
            int(held[step - decision.use.stop])
            for (decision, _), held in zip(own, fewest, strict=True)
            for step in _subtask_starts(segments.get(episode), decision.use)
        ]
        share = (np.concatenate(fewest) > 0).mean()
        frame_0_only = any(_rests_on_frame_0(cue) for _, counts in own for cue in counts.T)
        rows.append((episode, min(held[0] for held in fewest), share, frame_0_only, by_subtask))
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"episode_index": int})


def _subtask_starts(segments: pd.DataFrame | None, use: range) -> list[int]:
    """RMBench annotates a pick and its place as two segments with one text, which count as one subtask."""
    starts = [] if segments is None else segments["start"][segments["text"] != segments["text"].shift()]
    return [use.start, *(start for start in starts if use.start < start < use.stop)]


def smallest_cover(
    tasks: Sequence[Task], history: Sampler, clock: Clock, *, throughout: bool
) -> Sampler | None:
    require_sampler(history)
    info, tasks = tasks[0].analysis.info, with_recalls(tasks)
    rate = resolve_clock(clock, info.rates)
    moments = [
        (task, decision, step)
        for task in tasks
        for decision in task.decisions
        for step in (decision.use if throughout else decision.use[:1])
    ]
    moments.sort(key=lambda moment: -moment[2])  # a window that is too small fails soonest at the end

    def covers(size: int) -> bool:
        held = {task.name: _cue_frames(task, _resized(history, size, rate), rate) for task in tasks}
        return all(all(held[task.name](decision, step)) for task, decision, step in moments)

    longest = max(info.episodes[episode].length for task in tasks for episode in task.first_decisions)
    sizes = range(1, longest * history.slots_per_frame + 1)
    if isinstance(history.inner if isinstance(history, Anchored) else history, _NESTED):
        sizes = sizes[bisect_left(sizes, x=True, key=covers) :][:1]
    return next((_resized(history, size, rate) for size in sizes if covers(size)), None)


def _resized(history: Sampler, size: int, clock: Fraction) -> Sampler:
    """The same sampler with `size` frames or tokens, at the same spacing."""
    if isinstance(history, Anchored):
        return Anchored(_resized(history.inner, size, clock))
    if isinstance(history, Recent) and history.seconds is not None:
        if history.frames is not None:
            seconds = size * exact("seconds", history.seconds) / history.frames
            return Recent(seconds=_plain(seconds), frames=size)
        return replace(history, seconds=_plain(size / exact("fps", history.fps or clock)))
    for budget in ("frames", "tokens"):
        if budget in getattr(history, "__dataclass_fields__", ()):
            return replace(history, **{budget: size})  # type: ignore[type-var]
    raise UsageError(f"{history!r} has no `frames` or `tokens` field to vary")


def _plain(number: Fraction) -> Number:
    """As a user would type it, where that is exact."""
    if number.denominator == 1:
        return int(number)
    return float(number) if 1000 % number.denominator == 0 else number


def _cue_frames(
    task: Task, history: Sampler, clock: Fraction, cameras: Sequence[str] = ()
) -> Callable[[Decision, int], Sequence[int]]:
    """From a decision and a step to the frames of each of its cues that the window then holds."""
    episodes = task.analysis.info.episodes
    if not sees_cue(task, history, cameras):
        return lambda decision, _: [0] * len(decision.cues)
    if history.reads_episode:
        use = history.pixel_use(cameras, task.analysis.info.features.camera_names)
        windows = index_windows(task.analysis, use.sampler if use else history, clock)
        return lambda each, step: cue_counts(np.unique(windows.history_steps(each.episode, step)), each.cues)

    # It picks the same steps in every episode, and these kinds do so whatever the video's length.
    ignores_video = type(history) in (Recent, FrameSamp)

    @lru_cache(_CACHED_WINDOWS)
    def window(execution_start: int, step: int) -> Steps:
        return np.unique(checked_steps(history, Moment(step, clock, execution_start)))

    held = cache(lambda cues, *moment: cue_counts(window(*moment), cues))
    return lambda each, step: held(
        each.cues, 0 if ignores_video else episodes[each.episode].execution_start, step
    )


def sees_cue(task: Task, history: Sampler, cameras: Sequence[str] = ()) -> bool:
    """Whether a history of these cameras, by default all, holds one that shows the cue."""
    available = task.analysis.info.features.camera_names
    use = history.pixel_use(cameras, available)
    return task.spec.shows_cue([use.camera] if use else cameras or available)


def cue_counts(steps: Steps, cues: Sequence[range]) -> list[int]:
    """How many of the steps, which are distinct and sorted, lie in each cue."""
    bounds = steps.searchsorted([[cue.start, cue.stop] for cue in cues]).tolist()
    return [
        FRAME_0_ALONE if stop - start == 1 and steps[start] == 0 else stop - start for start, stop in bounds
    ]


def index_windows(analysis: AnalysisReader, history: Sampler, clock: Fraction) -> Windows:
    """The loader itself, without pixels in its samples."""
    with quiet_about_demo_data():
        return load_windows(analysis.policy_folder, history, clock=clock, labels=analysis, index_only=True)
