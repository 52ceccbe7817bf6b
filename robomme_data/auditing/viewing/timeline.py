"""Make the tracks of the viewer's timeline.

A *track* is one row of the timeline. It has a text for every step, and an empty text leaves a gap.
"""

from collections.abc import Iterable, Sequence

from robomme_data.auditing.viewing.episode import ShownEpisode
from robomme_data.auditing.viewing.history import ShownHistory, ShownWindow

# Rerun sorts the tracks by these names.
CUE_TRACK = "recall/cue"
RECALL_TRACK = "recall/use"
COVERAGE_TRACK = "recall/window"
SUBTASK_TRACK = "subtask"
VIDEO_TRACK = "video"

# These are the texts of the coverage track.
HOLDS_CUE = "holds the cue"
FRAME_0_ALONE = "frame 0 alone"
ONLY_PATCHES = "only patches of the cue"
MISSES_AT_EVALUATION = "misses the cue at evaluation"
MISSES_CUE = "misses the cue"
CANNOT_SEE_CUE = "this camera does not see the cue"


def make_tracks(episode: ShownEpisode, history: ShownHistory | None) -> dict[str, list[str]]:
    """Return the tracks that have something to show, by name."""
    length = episode.info.length
    recalls = episode.labels.recalls
    # The numbers keep neighbours with the same text apart. How many there are can be the answer.
    subtasks = [
        (range(segment.start, segment.stop), f"{number}. {segment.text}")
        for number, segment in enumerate(episode.labels.segments, 1)
    ]
    tracks = {
        VIDEO_TRACK: _label_steps(length, [(range(episode.info.execution_start), "demonstration")]),
        SUBTASK_TRACK: _label_steps(length, subtasks),
        CUE_TRACK: _label_steps(length, [(recall.cue, recall.name) for recall in recalls]),
        RECALL_TRACK: _label_steps(length, [(recall.recall_steps, recall.name) for recall in recalls]),
    }
    if history is not None:
        tracks[COVERAGE_TRACK] = _make_coverage_track(episode, history)
    return {name: texts for name, texts in tracks.items() if any(texts)}


def _label_steps(length: int, labelled_spans: Iterable[tuple[range, str]]) -> list[str]:
    """Return the text of each step. Where spans overlap, their texts are joined."""
    texts_by_step: list[list[str]] = [[] for _ in range(length)]
    for span, text in labelled_spans:
        for texts in texts_by_step[span.start : span.stop]:
            texts.append(text)
    return [", ".join(texts) for texts in texts_by_step]


def _make_coverage_track(episode: ShownEpisode, history: ShownHistory) -> list[str]:
    """Say at each recall step whether the window contains the cue."""
    texts = []
    spec = episode.labels.spec
    cue_steps_at_evaluation = spec.cue_steps_at_evaluation if spec else None
    window = history.windows[0]
    for step in range(episode.info.length):
        window = history.windows.get(step, window)
        needed_cues = [recall.cue for recall in episode.labels.recalls if step in recall.recall_steps]
        if not needed_cues:
            texts.append("")
        elif not history.can_see_cue:
            texts.append(CANNOT_SEE_CUE)
        else:
            texts.append(_describe_coverage(window, needed_cues, cue_steps_at_evaluation))
    return texts


def _describe_coverage(
    window: ShownWindow, cues: Sequence[range], cue_steps_at_evaluation: int | None
) -> str:
    """Return the worst result among these cues."""
    steps = set(window.steps.tolist())
    if any(steps.isdisjoint(cue) for cue in cues):
        return MISSES_CUE
    whole_steps = set(window.whole_steps.tolist())
    overlaps = [whole_steps.intersection(cue) for cue in cues]
    if not all(overlaps):
        return ONLY_PATCHES
    if any(whole_steps.isdisjoint(cue[:cue_steps_at_evaluation]) for cue in cues):
        return MISSES_AT_EVALUATION
    if {0} in overlaps:
        return FRAME_0_ALONE
    return HOLDS_CUE
