"""What every source requires of an episode's length, numbers and frames. `error` names the file and key."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Camera, StoredFrame
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.limits import (
    MAX_EPISODE_STEPS,
    MAX_FRAME_SIDE,
    MAX_INSTRUCTION_BYTES,
    MAX_VECTOR_WIDTH,
)
from robomme_data.core.media.images import FrameError, read_header
from robomme_data.core.wording import number_ranges

CAMERA_NAME = re.compile(r"\w[\w-]{0,63}")  # it becomes a folder's name

Error = Callable[[str], DataError]  # from a cause


def require_length(steps: int, error: Error, minimum: int = 1) -> None:
    if steps < minimum:
        raise error(f"holds {steps} steps, too few to pair a state with an action")
    if steps > MAX_EPISODE_STEPS:
        raise error(f"holds {steps:,} steps; the limit is {MAX_EPISODE_STEPS:,}")


def require_short_instruction(text: str, error: Error) -> None:
    size = len(text.encode())
    if size > MAX_INSTRUCTION_BYTES:
        raise error(f"the instruction takes {size:,} bytes; the limit is {MAX_INSTRUCTION_BYTES:,}")


def non_finite_problems(values: NDArray[Any], error: Error) -> Sequence[Problem]:
    steps = np.flatnonzero(~np.isfinite(values).all(axis=1))
    return error(f"NaN or infinity at frame {number_ranges(steps.tolist())}").problems if len(steps) else ()


def checked_vectors(values: NDArray[Any], error: Error) -> NDArray[np.float32]:
    """A state or an action for each step."""
    if not 0 < values[0].size <= MAX_VECTOR_WIDTH:
        raise error(f"rows have shape {values.shape[1:]}; the limit is 1 to {MAX_VECTOR_WIDTH} numbers")
    with np.errstate(over="ignore", invalid="ignore"):  # an overflow is reported as infinity
        vectors = values.reshape(len(values), -1).astype(np.float32)
    if problems := non_finite_problems(vectors, error):
        raise DataError(*problems)
    return vectors


def names_for(declared: tuple[str, ...], width: int, stem: str) -> tuple[str, ...]:
    """A source may give one name for the whole vector, or none."""
    fits = len(declared) == len(set(declared)) == width
    return declared if fits else tuple(f"{stem}_{index}" for index in range(width))


def demonstration_length(flags: NDArray[Any], error: Callable[[int, str], DataError]) -> int:
    """The steps of the video demonstration, which must all come first. `error` also takes the step."""
    is_video = flags != 0
    if is_video.all():
        raise error(0, "is true on every row, so the episode would be all demonstration and give no sample")
    start = int(is_video.argmin())
    if is_video[start:].any():
        raise error(
            start + int(is_video[start:].argmax()), f"is true although execution began at step {start}"
        )
    return start


def camera_of(name: str, first: StoredFrame) -> Camera:
    """Raises `FrameError`."""
    if isinstance(first, bytes):
        return Camera(name, *read_header(first)[:2])
    if isinstance(first, np.ndarray) and (first.dtype != np.uint8 or first.shape[2:] != (3,)):
        raise FrameError(f"the frame is {first.dtype} {first.shape}, not (H, W, 3) uint8")
    height, width = first.shape[:2]
    if not (0 < height <= MAX_FRAME_SIDE and 0 < width <= MAX_FRAME_SIDE):
        raise FrameError(f"the frame is {width}x{height}; the limit is 1 to {MAX_FRAME_SIDE} pixels a side")
    return Camera(name, height, width)


class Faults:
    """Collects an episode's faults, so that all are reported at once.

    One in a camera or an extra is kept under its column, and costs the episode only if that is asked for.
    """

    def __init__(self) -> None:
        self.fatal: list[Problem] = []
        self.by_column: dict[str, tuple[Problem, ...]] = {}

    @contextmanager
    def collecting(self, column: str | None = None) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            if column is None:
                self.fatal += error.problems
            else:
                self.by_column[column] = (*self.by_column.get(column, ()), *error.problems)

    def require_usable(self, cameras: Sequence[Camera]) -> None:
        if self.fatal or not cameras:
            optional = [problem for problems in self.by_column.values() for problem in problems]
            raise DataError(*dict.fromkeys(self.fatal + optional))
