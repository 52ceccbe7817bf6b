"""A dataset's timeline, and which history windows reach back to its cue."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, fields, replace
from fractions import Fraction
from typing import TYPE_CHECKING

import pandas as pd

from robomme_data.answers.coverage import (
    Coverage,
    CueFramesAt,
    Landmarks,
    coverage_of,
    cue_frames,
    cue_frames_by_index,
)
from robomme_data.answers.phases import RECALL
from robomme_data.answers.requirements import not_applicable, quiet_about_demo_data
from robomme_data.core.clocks import Clock, Number, exact, resolve_clock
from robomme_data.errors import UsageError, whole_number
from robomme_data.history.sample import require_sampler
from robomme_data.history.sampler import Sampler
from robomme_data.history.samplers import Anchored, Keyframes, Recent, Recurrent, SubtaskAnchored
from robomme_data.history.token_drop import GRID, TokenDrop, scored_steps
from robomme_data.loaders.open_windows import load_windows
from robomme_data.loaders.selection import chosen_episodes
from robomme_data.loaders.windows import Windows

if TYPE_CHECKING:
    from robomme_data.answers.analysis import Analysis

_COVERAGE_COLUMNS = ("episode_index", *(field.name for field in fields(Coverage)), "cue_frames_by_subtask")
_NESTED = (Recent, Recurrent, Keyframes, SubtaskAnchored, TokenDrop)  # a larger one holds all of a smaller


def episode_landmarks(analysis: "Analysis") -> dict[int, Landmarks]:
    """By episode, for those that have a cue and a recall."""
    names = ["cue_start", "cue_stop", "recall_start", "length"]
    if not set(names) <= set(analysis.episodes):
        raise not_applicable(analysis, "no task spec with [phases] says where the cue and the recall are")
    table = analysis.episodes[names].assign(recall_start=_recall_starts(analysis))
    found = {
        episode: Landmarks(**row, execution_start=analysis.info.episodes[episode].execution_start)
        for episode, row in table.dropna().astype(int).to_dict("index").items()
    }
    usable = {episode: marks for episode, marks in found.items() if marks.cue and marks.recall}
    if not usable:
        raise not_applicable(analysis, "no episode's segments hold a cue and a recall")
    return usable


def _recall_starts(analysis: "Analysis") -> pd.Series:
    """Format 1 may give a step of the video demonstration, during which no policy acts."""
    starts = analysis.episodes["recall_start"]
    return starts.clip(lower=analysis.episodes.get("execution_start")) if starts.notna().any() else starts


def timeline_table(analysis: "Analysis", window_seconds: Number) -> pd.DataFrame:
    episodes, seconds = analysis.episodes, exact("window_seconds", window_seconds)
    table = episodes[["episode_index", "captures"]].rename(columns={"captures": "length_frames"})
    has_gap = "recall_start" in episodes
    if has_gap:
        table["gap_frames"] = _recall_starts(analysis) - episodes["cue_stop"]
    for span in ("length", "gap") if has_gap else ("length",):
        for name, rate in analysis.info.rates.items():
            table[f"{span}_seconds_{name}"] = table[f"{span}_frames"].astype(float) / float(rate)
    if has_gap:  # the window must hold the gap, the cue's last frame before it, and the current one
        table["reaching_clock"] = (table["gap_frames"].astype(float) + 2) / float(seconds)
    return table


def coverage_table(
    analysis: "Analysis",
    history: Sampler,
    clock: Clock,
    action_horizon: int,
    episodes: int | Iterable[int] | None,
) -> pd.DataFrame:
    require_sampler(history)
    action_horizon = whole_number("action_horizon", action_horizon)
    held = _cue_frames(analysis, history, resolve_clock(clock, analysis.info.rates))
    subtask_starts, rows = _recall_subtask_starts(analysis), []
    chosen, landmarks = chosen_episodes(episodes, len(analysis.episodes)), episode_landmarks(analysis)
    for episode in filter(landmarks.__contains__, chosen):
        marks = landmarks[episode]
        held_at, first = held(episode, marks), marks.recall_start - action_horizon + 1
        coverage = coverage_of(replace(marks, recall_start=max(first, marks.execution_start)), held_at)
        by_subtask = [len(held_at(step)) for step in subtask_starts.get(episode, ()) if step in marks.recall]
        rows.append({"episode_index": episode, **asdict(coverage), "cue_frames_by_subtask": by_subtask})
    # An episode without a cue or a recall keeps its row, empty.
    found = pd.DataFrame(rows, columns=_COVERAGE_COLUMNS).astype({"episode_index": int})
    return pd.DataFrame({"episode_index": chosen}).merge(found, how="left")


def smallest_cover(
    analysis: "Analysis", history: Sampler, clock: Clock, *, throughout: bool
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
        return all(held(episode, marks)(step) for episode, marks, step in moments)

    longest = max(marks.length for marks in episodes.values())
    if isinstance(history, TokenDrop):
        longest = GRID * GRID * len(scored_steps(longest))
    sizes = range(1, longest + 1)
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
    analysis: "Analysis", history: Sampler, clock: Fraction
) -> Callable[[int, Landmarks], CueFramesAt]:
    if not (history.oracle or isinstance(history, TokenDrop)):
        by_index = cue_frames_by_index(history, clock)
        return lambda _, marks: by_index(marks)
    windows = index_windows(analysis, history, clock)
    return lambda episode, marks: lambda step: cue_frames(windows.history_steps(episode, step), marks.cue)


def index_windows(analysis: "Analysis", history: Sampler, clock: Fraction) -> Windows:
    """The loader itself, without pixels in its samples."""
    with quiet_about_demo_data():
        return load_windows(analysis.policy_folder, history, clock=clock, labels=analysis, index_only=True)


def _recall_subtask_starts(analysis: "Analysis") -> dict[int, list[int]]:
    """RMBench annotates a pick and its place as two segments with one text, which count as one subtask."""
    recall = analysis.segments[analysis.segments["phase"] == RECALL]
    is_new = recall["text"] != recall.groupby("episode_index")["text"].shift()
    starts = defaultdict(list)
    for episode, start in recall.loc[is_new, ["episode_index", "start"]].to_numpy().tolist():
        starts[episode].append(start)
    return starts
