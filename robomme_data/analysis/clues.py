"""What a policy without memory might go by: a row of numbers per episode for each kind of clue."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robomme_data.analysis.phases import RECALL
from robomme_data.analysis.reach import episode_landmarks
from robomme_data.analysis.recordings import Recordings, spread
from robomme_data.analysis.requirements import not_applicable

if TYPE_CHECKING:
    from robomme_data.analysis.analysis import Analysis

_PERIODS = range(2, 13)
_MAX_TERMS, _MAX_SEGMENTS = 2000, 500
_STATE_STEPS, _PIXEL_STEPS = 32, 4
_COARSE_SIZE = (16, 12)
_STATE_NOISE, _PIXEL_NOISE = 1e-4, 2.0


@dataclass(frozen=True)
class Clue:
    episodes: Sequence[int]  # those asked for that have it
    values: NDArray[np.float64]  # a row each
    noise: float = 0  # differences this small are rounding, which no policy could use


def _length(analysis: "Analysis", episodes: Sequence[int]) -> Clue:
    return Clue(episodes, analysis.episodes.loc[episodes, ["length"]].to_numpy(float))


def _segment_counts(analysis: "Analysis", episodes: Sequence[int]) -> Clue:
    """How many segments there are, and the frames of each before recall. Later ones follow the answer."""
    segments, rows = analysis.segments, dict[int, list[int]]()
    segments = segments[segments["episode_index"].isin(episodes)]
    frames = (segments["stop"] - segments["start"]).to_numpy()
    is_earlier = (segments["phase"].notna() & (segments["phase"] != RECALL)).to_numpy(bool)
    for episode, own in segments.groupby("episode_index").indices.items():
        earlier = frames[own[is_earlier[own]]]
        rows[int(episode)] = [len(own), len(earlier), *earlier[:_MAX_SEGMENTS]]
    if not rows:
        raise not_applicable(analysis, "the episodes have no segments")
    width = max(map(len, rows.values()))
    return Clue(list(rows), np.array([row + [0] * (width - len(row)) for row in rows.values()], float))


def _instruction(analysis: "Analysis", episodes: Sequence[int]) -> Clue:
    """Which text it is, and which words and pairs of words it holds."""
    terms = []
    for episode in episodes:
        text = analysis.info.episodes[episode].task
        words = re.findall(r"\w+", text.casefold())
        terms.append({(text,), *zip(words), *pairwise(words)})
    counts = Counter(term for own in terms for term in own)
    common = sorted(counts, key=lambda term: (-counts[term], term))[:_MAX_TERMS]
    return Clue(episodes, np.array([[term in own for term in common] for own in terms], float))


def _episode_number(_: "Analysis", episodes: Sequence[int]) -> Clue:
    """The number shows a drift, and its remainders show answers that were dealt in turn."""
    numbers = np.array(episodes)
    remainders = [numbers % period == remainder for period in _PERIODS for remainder in range(period)]
    return Clue(episodes, np.stack([numbers, *remainders], axis=1).astype(float))


def _state(analysis: "Analysis", episodes: Sequence[int]) -> Clue:
    gaps, recordings = _gaps(analysis, episodes), Recordings(analysis)
    rows = [recordings.states(episode, spread(gap, _STATE_STEPS)).ravel() for episode, gap in gaps.items()]
    return Clue(list(gaps), np.array(rows, float), _STATE_NOISE)


def _pixels(analysis: "Analysis", episodes: Sequence[int]) -> Clue:
    gaps, recordings = _gaps(analysis, episodes), Recordings(analysis)
    rows = [
        [
            np.asarray(Image.fromarray(frame).resize(_COARSE_SIZE, Image.Resampling.BOX))
            for camera in recordings.cameras
            for frame in recordings.frames(episode, camera, spread(gap, _PIXEL_STEPS))
        ]
        for episode, gap in gaps.items()
    ]
    return Clue(list(gaps), np.array(rows, float).reshape(len(rows), -1), _PIXEL_NOISE)


def _gaps(analysis: "Analysis", episodes: Sequence[int]) -> dict[int, range]:
    landmarks = episode_landmarks(analysis)
    gaps = {each: landmarks[each].gap for each in episodes if each in landmarks and landmarks[each].gap}
    if not gaps:
        raise not_applicable(analysis, "no frame lies between the cue and the recall")
    return gaps


CLUES: dict[str, Callable[["Analysis", Sequence[int]], Clue]] = {
    "length": _length,
    "segment counts": _segment_counts,
    "instruction": _instruction,
    "episode number": _episode_number,
    "state": _state,
    "pixels": _pixels,
}
