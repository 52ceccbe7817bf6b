"""RoboMME's token dropping, made causal: the image patches that changed most so far."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import Pixels, camera_rank
from robomme_data.core.errors import UsageError, plain_scalar, unknown_choice
from robomme_data.history.sampler import (
    Moment,
    PixelUse,
    Sample,
    Sampler,
    Steps,
    keep_whole_numbers,
    padded_right,
)

GRID = 8

_PATCHES = GRID * GRID
_SCORING_STRIDE = 8
_FIRST_FRAME_SCORE = 1000.0
_MIN_SCORE = 1e-4


@dataclass(frozen=True)
class TokenDrop(Sampler):
    """The highest-scoring patches of one camera, by step and position, padded on the right.

    All of frame 0 comes first.

    Args:
        tokens: The number of slots, one patch each.
        camera: The default is the main one among the history's cameras.
    """

    tokens: int = 512
    camera: str | None = None
    needs_pixels = True
    slots_per_frame = _PATCHES

    def __post_init__(self) -> None:
        keep_whole_numbers(self, "tokens")
        object.__setattr__(self, "camera", plain_scalar(self.camera))
        if not isinstance(self.camera, str | None):
            raise UsageError(f"camera must be the name of one camera, not {self.camera!r}")

    def pixel_use(self, history_cameras: Sequence[str], available: Sequence[str]) -> PixelUse:
        if not available:
            raise UsageError(f"{self!r} needs a camera, and the observation has none")
        # By rank and not by position, so that the order of a dict at rollout cannot change it.
        camera = min(history_cameras or available, key=camera_rank) if self.camera is None else self.camera
        if camera not in available:
            raise unknown_choice("camera", camera, available)
        return _Patches(replace(self, camera=camera), camera)

    def slots(self, clock: Fraction) -> int:
        return self.tokens

    def steps(self, now: Moment) -> Steps:
        return self.steps_and_positions(now)[0]

    def steps_and_positions(self, now: Moment) -> tuple[Steps, Steps]:
        """The step of each patch, and its position in the 8x8 grid, counted row by row.

        Args:
            now: The current step, with its `patch_scores`.
        """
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


@dataclass(frozen=True)
class _Patches:
    """TokenDrop's `PixelUse`."""

    name: ClassVar[str] = "patch-scores"
    sampler: TokenDrop
    camera: str

    def scored_steps(self, last: int) -> Steps:
        return scored_steps(last)

    def scorer(self) -> Callable[[Pixels], NDArray[np.float32]]:
        return PatchScorer().score

    def indices(self, now: Moment) -> Sample:
        steps, positions = self.sampler.steps_and_positions(now)
        return {columns.HISTORY_STEPS: steps, columns.HISTORY_POSITIONS: positions}

    def images(self, indices: Sample, frames: Mapping[int, Pixels]) -> Sample:
        steps, positions = indices[columns.HISTORY_STEPS], indices[columns.HISTORY_POSITIONS]
        grids = {step: patches_of(frame) for step, frame in frames.items()}
        patches = np.zeros((len(steps), *grids[int(steps[0])].shape[1:]), np.uint8)  # slot 0 is never padding
        for step, grid in grids.items():
            patches[steps == step] = grid[positions[steps == step]]
        return {columns.HISTORY_PATCHES: patches}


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
