"""The parts of a sample that follow from its steps, built alike for training and for rollout."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data import columns
from robomme_data.episode import Pixels, camera_rank
from robomme_data.errors import UsageError, plain_scalar, unknown_choice
from robomme_data.history.sampler import Moment, Sampler, Steps, checked_steps
from robomme_data.history.token_drop import TokenDrop, patches_of

Sample = dict[str, Any]


def require_sampler(history: object) -> None:
    if not isinstance(history, Sampler):
        raise UsageError(f"history must be a sampler such as Recent(seconds=60, fps=2), not {history!r}")


def camera_names(wanted: str | Iterable[str] | None) -> list[str] | None:
    """A list without repeats, from one name or any collection of names."""
    if wanted is None:
        return None
    given = plain_scalar(wanted)
    is_collection = isinstance(given, Iterable) and not isinstance(given, str)
    names = [plain_scalar(name) for name in (given if is_collection else [given])]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"cameras are chosen by name, such as ['cam_head'], not by {wanted!r}")
    return list(dict.fromkeys(names))


def chosen_cameras(
    wanted: str | Iterable[str] | None, default: Sequence[str], valid: Sequence[str]
) -> list[str]:
    names = camera_names(wanted)
    chosen = list(default) if names is None else names
    for camera in chosen:
        if camera not in valid:
            raise unknown_choice("camera", camera, valid)
    return chosen


def scoring_camera(history: TokenDrop, history_cameras: Sequence[str], valid: Sequence[str]) -> str:
    """By rank and not by position, so that the order of a dict at rollout cannot change it."""
    if not valid:
        raise UsageError(f"{history!r} needs a camera, and the observation has none")
    return chosen_cameras(history.camera, [min(history_cameras or valid, key=camera_rank)], valid)[0]


def history_indices(history: Sampler, now: Moment) -> Sample:
    if isinstance(history, TokenDrop):
        steps, positions = history.steps_and_positions(now)
        return {
            columns.HISTORY_STEPS: steps,
            columns.HISTORY_POSITIONS: positions,
            columns.HISTORY_MASK: steps >= 0,
        }
    steps = checked_steps(history, now)
    return {columns.HISTORY_STEPS: steps, columns.HISTORY_MASK: steps >= 0}


def gathered(steps: Steps, like: NDArray[Any], value_at: Callable[[int], NDArray[Any]]) -> NDArray[Any]:
    """A slot per step. Padding is zeros, never a repeat of frame 0, which may be the cue."""
    values = np.zeros((len(steps), *like.shape), like.dtype)
    for slot, step in enumerate(steps.tolist()):
        if step >= 0:
            values[slot] = value_at(step)
    return values


def cut_patches(steps: Steps, positions: Steps, frame_at: Callable[[int], Pixels]) -> Pixels:
    """The first token is never padding, since frame 0 always scores."""
    grids = {step: patches_of(frame_at(step)) for step in np.unique(steps[steps >= 0]).tolist()}
    patches = np.zeros((len(steps), *grids[int(steps[0])].shape[1:]), np.uint8)
    for step, grid in grids.items():
        patches[steps == step] = grid[positions[steps == step]]
    return patches
