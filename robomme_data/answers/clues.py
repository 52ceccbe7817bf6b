"""What a policy without memory might go by: a row of numbers per episode for each kind of clue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robomme_data.answers.phases import RECALL
from robomme_data.answers.reach import episode_landmarks
from robomme_data.answers.recordings import Recordings, spread
from robomme_data.answers.requirements import not_applicable
from robomme_data.answers.text_columns import text_columns

if TYPE_CHECKING:
    from robomme_data.answers.analysis import Analysis

_SHORT_PERIODS, _LONGEST_PERIOD = range(2, 13), 120
_MAX_SEGMENTS = 500
_STATE_STEPS, _PIXEL_STEPS = 32, 4
_COARSE_SIZE = (16, 12)
_STATE_NOISE, _PIXEL_NOISE = 1e-4, 2.0


@dataclass(frozen=True)
class Clue:
    episodes: Sequence[int]  # those asked for that have it
    values: NDArray[np.float64]  # a row each
    noise: float = 0  # differences this small are rounding, which no policy could use
    is_exact: bool = False  # it is no measurement, so its values have no spread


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
    items = [item for spec in analysis.specs.values() if spec.answer for item in spec.answer.items]
    texts = [analysis.info.episodes[episode].task for episode in episodes]
    return Clue(episodes, text_columns(texts, items), is_exact=True)


def _episode_number(_: "Analysis", episodes: Sequence[int]) -> Clue:
    """The number shows a drift, and its remainders show answers that were dealt in turn."""
    numbers = np.array(episodes)
    remainders = [numbers % period for period in range(2, min(numbers.max(), _LONGEST_PERIOD) + 1)]
    turns = [numbers % period == turn for period in _SHORT_PERIODS for turn in range(period)]
    return Clue(episodes, np.stack([numbers, *remainders, *turns], axis=1).astype(float), is_exact=True)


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
