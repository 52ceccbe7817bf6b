"""The timeline and coverage checks: which history windows reach back to the cue. They never fail.

The steps come from the sampler code that the loader runs.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial

import pandas as pd

from robomme_data.answers.labels import RECALL, Landmarks, cue_frames, cue_frames_at
from robomme_data.answers.reader import (
    AnalysisReader,
    at_most,
    episode_landmarks,
    quiet_about_demo_data,
    recall_starts,
)
from robomme_data.auditing.report import DatasetReport, Outcome
from robomme_data.core.clocks import Clock, Number, exact, resolve_clock
from robomme_data.core.wording import counted, number_ranges
from robomme_data.errors import DatasetNotFoundError, UsageError, whole_number
from robomme_data.history.sampler import Sampler, require_sampler
from robomme_data.history.samplers import Anchored, FrameSamp, Keyframes, Recent, Recurrent, SubtaskAnchored
from robomme_data.history.token_drop import TokenDrop
from robomme_data.loaders.selection import chosen_episodes
from robomme_data.loaders.windows import Windows, load_windows

# With every step in them: what these miss, any sparser window of the same length misses too.
USUAL_HISTORIES = (Recent(seconds=15), Recent(seconds=20), Recent(seconds=60), FrameSamp(32), Recurrent())

_WINDOW_SECONDS = 60
_PIXEL_EPISODES = 3  # TokenDrop decodes an eighth of an episode's frames
_COLUMNS = ("episode_index", "cue_frames_at_recall", "recall_share", "frame_0_only", "cue_frames_by_subtask")
_NESTED = (Recent, Recurrent, Keyframes, SubtaskAnchored, TokenDrop)  # a larger one holds all of a smaller


def check_timeline(report: DatasetReport, analysis: AnalysisReader) -> None:
    table = report.tables["timeline"] = timeline_table(analysis, _WINDOW_SECONDS)
    rates, lines = analysis.info.rates, []
    for span, name in (("length", "episodes"), ("gap", "cue to recall")):
        if f"{span}_frames" in table and table[f"{span}_frames"].notna().any():
            clocks = {rate: clock for clock, rate in rates.items()}
            seconds = (
                f"{_range(table[f'{span}_seconds_{clocks[rate]}'])} s at {_hertz(rate)}" for rate in clocks
            )
            lines.append(f"{name}: {_range(table[f'{span}_frames'])} frames; {', '.join(seconds)}")
    if len(lines) > 1:
        reaching = table["reaching_clock"].min()
        lines.append(f"a window of {_WINDOW_SECONDS} s first reaches a cue at {reaching:.1f} Hz")
    report.add("timeline", Outcome.INFO, *lines)


def timeline_table(analysis: AnalysisReader, window_seconds: Number) -> pd.DataFrame:
    episodes, seconds = analysis.episodes, exact("window_seconds", window_seconds)
    table = episodes[["episode_index", "captures"]].rename(columns={"captures": "length_frames"})
    has_gap = "recall_start" in episodes
    if has_gap:
        table["gap_frames"] = recall_starts(analysis) - episodes["cue_stop"]
    for span in ("length", "gap") if has_gap else ("length",):
        for name, rate in analysis.info.rates.items():
            table[f"{span}_seconds_{name}"] = table[f"{span}_frames"].astype(float) / float(rate)
    if has_gap:  # the window must hold the gap, the cue's last frame before it, and the current one
        table["reaching_clock"] = (table["gap_frames"].astype(float) + 2) / float(seconds)
    return table


def check_coverage(report: DatasetReport, analysis: AnalysisReader, clock: Clock) -> None:
    episodes, histories = list(episode_landmarks(analysis)), audited_histories(analysis)
    rows, lines = [], list[str]()
    for history in histories:
        chosen = at_most(episodes, _PIXEL_EPISODES) if history.needs_pixels else episodes
        by_clock, tried = {}, "" if chosen == episodes else f" ({len(chosen)} episodes tried)"
        for _, rate, label in on_clocks([history], audited_clocks(analysis, clock), analysis.info.rates):
            table = coverage_table(analysis, history, rate, 1, chosen)
            by_clock[rate] = _finding(table) + tried
            rows.append({"window": label, **_summary(table)})
        lines += _grouped(history, by_clock)
    report.tables["coverage"] = pd.DataFrame(rows)
    lines.append(_smallest(analysis, resolve_clock(clock, analysis.info.rates)))
    if TokenDrop() not in histories:
        lines.append("TokenDrop is left out, as no Arrow or LeRobot folder gives it pixels")
    if lacking := set(range(len(analysis.episodes))) - set(episodes):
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
        "episodes": len(table),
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
    return f"holds {frames} at first, and the cue at {steps} recall steps"


def _grouped(history: Sampler, findings: dict[Fraction, str]) -> Iterator[str]:
    """One line for the clocks on which a window fares alike."""
    for finding in dict.fromkeys(findings.values()):
        rates = [rate for rate in findings if findings[rate] == finding]
        yield f"{_name(history)}{f' at {_hertz(*rates)}' if isinstance(history, Recent) else ''} {finding}"


def _smallest(analysis: AnalysisReader, clock: Fraction) -> str:
    window = smallest_cover(analysis, Recent(seconds=1), clock, throughout=True)
    budget = smallest_cover(analysis, FrameSamp(), clock, throughout=True)
    assert window  # at the episode's length, it holds every step
    steps = window.slots(clock)
    size = f"{counted(steps, 'step')} ({float(steps / clock):.1f} s at {_hertz(clock)})"
    return f"smallest that always hold the cue: Recent over {size}, {budget!r}"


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
    action_horizon: int,
    episodes: int | Iterable[int] | None,
) -> pd.DataFrame:
    require_sampler(history)
    action_horizon = whole_number("action_horizon", action_horizon)
    held_at = _cue_frames(analysis, history, resolve_clock(clock, analysis.info.rates))
    subtask_starts, rows = _recall_subtask_starts(analysis), []
    chosen, landmarks = chosen_episodes(episodes, len(analysis.episodes)), episode_landmarks(analysis)
    for episode in filter(landmarks.__contains__, chosen):
        marks = landmarks[episode]
        first = max(marks.recall_start - action_horizon + 1, marks.execution_start)
        held = [held_at(episode, marks, step) for step in range(first, marks.length)]
        share, frame_0_only = sum(map(bool, held)) / len(held), set(filter(None, held)) == {frozenset([0])}
        by_subtask = [len(held[step - first]) for step in subtask_starts[episode] if step in marks.recall]
        rows.append((episode, len(held[0]), share, frame_0_only, by_subtask))
    # An episode without a cue or a recall keeps its row, empty.
    found = pd.DataFrame(rows, columns=_COLUMNS).astype({"episode_index": int})
    return pd.DataFrame({"episode_index": chosen}).merge(found, how="left")


def smallest_cover(
    analysis: AnalysisReader, history: Sampler, clock: Clock, *, throughout: bool
) -> Sampler | None:
    require_sampler(history)
    rate, episodes = resolve_clock(clock, analysis.info.rates), episode_landmarks(analysis)
    moments = [
        (episode, marks, step)
        for episode, marks in episodes.items()
        for step in (marks.recall if throughout else marks.recall[:1])
    ]
    moments.sort(key=lambda moment: -moment[2])  # a window that is too small fails soonest at the end

    def covers(size: int) -> bool:
        held = _cue_frames(analysis, _resized(history, size, rate), rate)
        return all(held(*moment) for moment in moments)

    longest = max(marks.length for marks in episodes.values())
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
    analysis: AnalysisReader, history: Sampler, clock: Fraction
) -> Callable[[int, Landmarks, int], frozenset[int]]:
    """From an episode, its landmarks and a step to the cue frames in the window at that step."""
    if not history.reads_episode:
        held = cache(partial(cue_frames_at, history, clock))  # it picks the same steps in every episode
        return lambda _, marks, step: held(marks.cue, marks.execution_start, step)
    windows = index_windows(analysis, history, clock)
    return lambda episode, marks, step: cue_frames(windows.history_steps(episode, step), marks.cue)


def index_windows(analysis: AnalysisReader, history: Sampler, clock: Fraction) -> Windows:
    """The loader itself, without pixels in its samples."""
    with quiet_about_demo_data():
        return load_windows(analysis.policy_folder, history, clock=clock, labels=analysis, index_only=True)


def _recall_subtask_starts(analysis: AnalysisReader) -> dict[int, list[int]]:
    """RMBench annotates a pick and its place as two segments with one text, which count as one subtask."""
    recall = analysis.segments[analysis.segments["phase"] == RECALL]
    is_new = recall["text"] != recall.groupby("episode_index")["text"].shift()
    starts = defaultdict(list)
    for episode, start in recall.loc[is_new, ["episode_index", "start"]].to_numpy().tolist():
        starts[episode].append(start)
    return starts
