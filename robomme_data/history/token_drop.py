"""RoboMME's token dropping, made causal: the image patches that changed most so far."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from robomme_data.episode import Pixels
from robomme_data.errors import UsageError, plain_scalar
from robomme_data.history.sampler import Moment, Sampler, Steps, keep_whole_numbers, padded_right

GRID = 8

_PATCHES = GRID * GRID
_SCORING_STRIDE = 8
_FIRST_FRAME_SCORE = 1000.0
_MIN_SCORE = 1e-4


@dataclass(frozen=True)
class TokenDrop(Sampler):
    """The `tokens` highest-scoring patches of one camera, by step and position, padded on the right.

    All of frame 0 comes first. `camera` defaults to the main one among the history's cameras.
    """

    tokens: int = 512
    camera: str | None = None

    def __post_init__(self) -> None:
        keep_whole_numbers(self, "tokens")
        object.__setattr__(self, "camera", plain_scalar(self.camera))
        if not isinstance(self.camera, str | None):
            raise UsageError(f"camera must be the name of one camera, not {self.camera!r}")

    def slots(self, clock: Fraction) -> int:
        return self.tokens

    def steps(self, now: Moment) -> Steps:
        return self.steps_and_positions(now)[0]

    def steps_and_positions(self, now: Moment) -> tuple[Steps, Steps]:
        """A position counts the patches of the 8x8 grid row by row."""
        if now.patch_scores is None:
            raise UsageError(
                f"{self!r} depends on pixels, so ask `load_windows(...).history_steps` for its steps"
            )
        scores = np.ravel(now.patch_scores)
        kept = np.flatnonzero(scores >= _MIN_SCORE)
        if len(kept) > self.tokens:
            candidates = scores[kept]
            lowest = np.partition(candidates, -self.tokens)[-self.tokens]
            above, tied = kept[candidates > lowest], kept[candidates == lowest]
            latest_tied = tied[len(above) - self.tokens :]
            kept = np.sort(np.concatenate([above, latest_tied]))
        steps = scored_steps(now.step)[kept // _PATCHES]
        return padded_right(steps, self.tokens), padded_right(kept % _PATCHES, self.tokens)

    def retains(self, steps: Steps, now: Moment) -> NDArray[np.bool_]:
        return np.isin(steps, self.steps(now))  # a patch that was pushed out never returns


def scored_steps(last: int) -> Steps:
    """0, 7, 15, 23, ... up to `last`: the steps that `Moment.patch_scores` has a row for."""
    return np.concatenate([[0], np.arange(_SCORING_STRIDE - 1, last + 1, _SCORING_STRIDE)])


def patches_of(frame: Pixels) -> Pixels:
    """(64, H // 8, W // 8, 3), row by row. Pixels left over at the bottom and right belong to no patch."""
    height, width = frame.shape[0] // GRID, frame.shape[1] // GRID
    if not (height and width):
        raise UsageError(f"a frame of shape {frame.shape} is too small for an {GRID}x{GRID} grid of patches")
    grid = frame[: height * GRID, : width * GRID].reshape(GRID, height, GRID, width, 3)
    return grid.swapaxes(1, 2).reshape(_PATCHES, height, width, 3)


class PatchScorer:
    """Give it the frames at `scored_steps` in order, and it scores each against the one before."""

    def __init__(self) -> None:
        self._previous: NDArray[np.float32] | None = None

    def score(self, frame: Pixels) -> NDArray[np.float32]:
        # RoboMME's arithmetic in its own order, so that near ties fall the same way.
        current = patches_of(frame).reshape(_PATCHES, -1).astype(np.float32) / np.float32(255) * 2 - 1
        previous, self._previous = self._previous, current
        if previous is None:
            return np.full(_PATCHES, _FIRST_FRAME_SCORE, np.float32)
        return np.asarray(np.abs(previous - current).mean(axis=1), np.float32)
