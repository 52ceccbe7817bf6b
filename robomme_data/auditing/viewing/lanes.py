"""The lanes of the timeline, each as a text for every step. An empty text leaves a gap."""

from collections.abc import Iterable

from robomme_data.auditing.viewing.episode import ShownEpisode
from robomme_data.auditing.viewing.held import Held
from robomme_data.history.sampler import Steps

# Rerun orders the lanes by these names.
CUE, USE, COVERAGE, SUBTASK, VIDEO = "recall/cue", "recall/use", "recall/window", "subtask", "video"
HELD, FRAME_0_ALONE, MISSED = "holds the cue", "frame 0 alone", "misses the cue"
UNSEEN = "this camera does not see the cue"


def lanes_of(episode: ShownEpisode, held: Held | None) -> dict[str, list[str]]:
    """By name, those that have something to show."""
    labels, length = episode.labels, episode.info.length
    # Numbered, so that neighbours with the same text stay apart: their number can be the answer.
    subtasks = (
        (range(each.start, each.stop), f"{number}. {each.text}")
        for number, each in enumerate(labels.segments, 1)
    )
    lanes = {
        VIDEO: _lane(length, [(range(episode.info.execution_start), "demonstration")]),
        SUBTASK: _lane(length, subtasks),
        CUE: _lane(length, ((recall.cue, recall.name) for recall in labels.recalls)),
        USE: _lane(length, ((recall.use, recall.name) for recall in labels.recalls)),
        COVERAGE: _coverage(episode, held) if held else [],
    }
    return {name: texts for name, texts in lanes.items() if any(texts)}


def _lane(length: int, spans: Iterable[tuple[range, str]]) -> list[str]:
    texts: list[list[str]] = [[] for _ in range(length)]
    for span, text in spans:
        for own in texts[span.start : span.stop]:
            own.append(text)
    return [", ".join(own) for own in texts]


def _coverage(episode: ShownEpisode, held: Held) -> list[str]:
    """At each step, the worst of the recalls that are in use."""
    texts, window = [], held.windows[0]
    for step in range(episode.info.length):
        window = held.windows.get(step, window)
        cues = [recall.cue for recall in episode.labels.recalls if step in recall.use]
        texts.append("" if not cues else _finding(window.steps, cues) if held.sees_cue else UNSEEN)
    return texts


def _finding(steps: Steps, cues: Iterable[range]) -> str:
    found = [{step for step in steps.tolist() if step in cue} for cue in cues]
    return MISSED if not all(found) else FRAME_0_ALONE if {0} in found else HELD
