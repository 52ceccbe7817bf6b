"""`TokenDrop`, the sampler whose slots hold the image patches that changed most.

Each frame is cut into a grid of 8x8 patches. A patch's *position* counts row by row, from 0 to 63.
Every eighth frame is scored: a patch's *score* is how much it changed since the frame scored before.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import Pixels, rank_camera
from robomme_data.core.errors import UsageError, as_plain_scalar, make_choice_error
from robomme_data.core.exports import exported
from robomme_data.history.sampler import (
    Moment,
    PixelUse,
    Sample,
    Sampler,
    Steps,
    check_and_store_ints,
    pad_right,
)

GRID = 8  # Patches along each side of a frame.

_PATCHES_PER_FRAME = GRID * GRID
_SCORING_STRIDE = 8
_FIRST_FRAME_SCORE = 1000.0  # This is above any real score, so that frame 0 is always kept.
_MIN_SCORE = 1e-4  # A patch that changed less is never picked.


@exported
@dataclass(frozen=True)
class TokenDrop(Sampler):
    """The patches of frame 0 and the later patches that changed most, from one camera, padded on the right.

    This is RoboMME's token dropping. Unlike RoboMME's training code, it never lets a patch from the future
    push out an earlier one. Frames are scored as they are delivered, so leave `image_size` unset to get
    RoboMME's own scores.

    Args:
        tokens: The number of slots. Each holds one patch.
        camera: The camera to take patches from. The default is the main one among the history's cameras.
    """

    tokens: int = 512
    camera: str | None = None
    needs_pixels = True
    slots_per_frame = _PATCHES_PER_FRAME

    def __post_init__(self) -> None:
        check_and_store_ints(self, "tokens")
        object.__setattr__(self, "camera", as_plain_scalar(self.camera))
        if not isinstance(self.camera, str | None):
            raise UsageError(f"camera must be the name of one camera, not {self.camera!r}")

    def pixel_use(self, history_cameras: Sequence[str], available: Sequence[str]) -> PixelUse:
        if not available:
            raise UsageError(f"{self!r} needs a camera, and the observation has none")
        camera = self.camera
        if camera is None:
            # Taking the first camera would depend on the order of an observation's keys at rollout.
            camera = min(history_cameras or available, key=rank_camera)
        if camera not in available:
            raise make_choice_error("camera", camera, available)
        return _PatchUse(replace(self, camera=camera), camera)

    def slots(self, clock: Fraction) -> int:
        return self.tokens

    def steps(self, now: Moment) -> Steps:
        steps, _ = self.steps_and_positions(now)
        return steps

    def steps_and_positions(self, now: Moment) -> tuple[Steps, Steps]:
        """Return the step of each picked patch, and its position in the 8x8 grid, counted row by row.

        Args:
            now: The current step, with its `patch_scores`.
        """
        if now.patch_scores is None:
            raise UsageError(
                f"{self!r} depends on pixels, so ask `load_windows(...).history_steps` for its steps"
            )
        picked = _find_highest_scores(np.ravel(now.patch_scores), self.tokens)
        score_rows, positions = np.divmod(picked, _PATCHES_PER_FRAME)
        steps = scored_steps(now.step)[score_rows]
        return pad_right(steps, self.tokens), pad_right(positions, self.tokens)

    def retains(self, steps: Steps, now: Moment) -> NDArray[np.bool_]:
        # A patch that was pushed out never comes back.
        return np.isin(steps, self.steps(now))


def _find_highest_scores(scores: NDArray[np.float32], count: int) -> NDArray[np.int64]:
    """Return the rising indices of the `count` highest scores. Among equal scores, the later ones win."""
    candidates = np.flatnonzero(scores >= _MIN_SCORE)
    if len(candidates) <= count:
        return candidates
    candidate_scores = scores[candidates]
    threshold = np.partition(candidate_scores, -count)[-count]
    above = candidates[candidate_scores > threshold]
    tied = candidates[candidate_scores == threshold]
    free_slots = count - len(above)
    return np.sort(np.concatenate([above, tied[-free_slots:]]))


@dataclass(frozen=True)
class _PatchUse:
    """The `PixelUse` of `TokenDrop`."""

    cache_name: ClassVar[str] = "patch-scores"
    sampler: TokenDrop
    camera: str

    def scored_steps(self, last: int) -> Steps:
        return scored_steps(last)

    def scorer(self) -> Callable[[Pixels], NDArray[np.float32]]:
        return PatchScorer().score

    def pick(self, now: Moment) -> Sample:
        steps, positions = self.sampler.steps_and_positions(now)
        return {columns.HISTORY_STEPS: steps, columns.HISTORY_POSITIONS: positions}

    def cut_images(self, picks: Sample, frames: Mapping[int, Pixels]) -> Sample:
        steps = picks[columns.HISTORY_STEPS]
        positions = picks[columns.HISTORY_POSITIONS]
        patches_by_step = {step: cut_into_patches(frame) for step, frame in frames.items()}
        first_step = int(steps[0])  # The first slot is never padding.
        patch_shape = patches_by_step[first_step].shape[1:]

        picked_patches = np.zeros((len(steps), *patch_shape), np.uint8)
        for step, patches in patches_by_step.items():
            is_of_step = steps == step
            picked_patches[is_of_step] = patches[positions[is_of_step]]
        return {columns.HISTORY_PATCHES: picked_patches}


def scored_steps(last: int) -> Steps:
    """Return the steps up to `last` whose frames are scored: 0, 7, 15, 23, and so on."""
    return np.concatenate([[0], np.arange(_SCORING_STRIDE - 1, last + 1, _SCORING_STRIDE)])


def cut_into_patches(frame: Pixels) -> Pixels:
    """Cut a frame of shape (H, W, 3) into patches of shape (64, H // 8, W // 8, 3).

    Pixels that are left over at the bottom and at the right belong to no patch.
    """
    patch_height = frame.shape[0] // GRID
    patch_width = frame.shape[1] // GRID
    if patch_height == 0 or patch_width == 0:
        raise UsageError(f"a frame of shape {frame.shape} is too small for an {GRID}x{GRID} grid of patches")
    cropped = frame[: patch_height * GRID, : patch_width * GRID]
    grid = cropped.reshape(GRID, patch_height, GRID, patch_width, 3).swapaxes(1, 2)
    return grid.reshape(_PATCHES_PER_FRAME, patch_height, patch_width, 3)


class PatchScorer:
    """The scorer of one episode. Give it the frames at `scored_steps`, in order."""

    def __init__(self) -> None:
        self._previous: NDArray[np.float32] | None = None

    def score(self, frame: Pixels) -> NDArray[np.float32]:
        """Return the mean absolute change of each of the 64 patches, on a scale from -1 to 1."""
        levels = cut_into_patches(frame).reshape(_PATCHES_PER_FRAME, -1).astype(np.float32)
        # These operations are in RoboMME's order, so that nearly equal scores round the same way.
        current = levels / np.float32(255) * 2 - 1
        previous = self._previous
        self._previous = current
        if previous is None:
            return np.full(_PATCHES_PER_FRAME, _FIRST_FRAME_SCORE, np.float32)
        return np.asarray(np.abs(previous - current).mean(axis=1), np.float32)
