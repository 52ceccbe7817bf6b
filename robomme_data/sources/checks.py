"""Check an episode's length, instruction, numbers and frames, in the same way for every source.

The checks do not know where the values came from. Each takes a function that turns a cause into a
`DataError` with the right file and key.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Camera, StoredFrame
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.limits import MAX_EPISODE_STEPS, MAX_INSTRUCTION_BYTES, MAX_VECTOR_WIDTH
from robomme_data.core.media.images import FrameError, read_header, require_size_within_limit
from robomme_data.core.wording import format_ranges

CAMERA_NAME = re.compile(r"\w[\w-]{0,63}")  # A camera's name becomes the name of a folder.

ErrorFactory = Callable[[str], DataError]


def require_length(steps: int, make_error: ErrorFactory, minimum: int = 1) -> None:
    """Raise `DataError` if an episode has too few or too many steps."""
    if steps < minimum:
        raise make_error(f"holds {steps} steps, too few to pair a state with an action")
    if steps > MAX_EPISODE_STEPS:
        raise make_error(f"holds {steps:,} steps; the limit is {MAX_EPISODE_STEPS:,}")


def require_short_instruction(text: str, make_error: ErrorFactory) -> None:
    """Raise `DataError` if an instruction is too long."""
    size = len(text.encode())
    if size > MAX_INSTRUCTION_BYTES:
        raise make_error(f"the instruction takes {size:,} bytes; the limit is {MAX_INSTRUCTION_BYTES:,}")


def require_finite(values: NDArray[Any], make_error: ErrorFactory) -> None:
    """Raise `DataError` if an array of shape (steps, width) holds NaN or infinity."""
    bad_steps = np.flatnonzero(~np.isfinite(values).all(axis=1)).tolist()
    if bad_steps:
        raise make_error(f"NaN or infinity at frame {format_ranges(bad_steps)}")


def to_vectors(values: NDArray[Any], make_error: ErrorFactory) -> NDArray[np.float32]:
    """Check the states or actions of an episode, and return them as float32 of shape (steps, width)."""
    if not 0 < values[0].size <= MAX_VECTOR_WIDTH:
        raise make_error(f"rows have shape {values.shape[1:]}; the limit is 1 to {MAX_VECTOR_WIDTH} numbers")
    with np.errstate(over="ignore", invalid="ignore"):  # An overflow is reported below, as infinity.
        vectors = values.reshape(len(values), -1).astype(np.float32)
    require_finite(vectors, make_error)
    return vectors


def name_dimensions(declared: tuple[str, ...], width: int, stem: str) -> tuple[str, ...]:
    """Return the declared names if each dimension has a different one, else names like `state_0`."""
    if len(declared) == len(set(declared)) == width:
        return declared
    return tuple(f"{stem}_{index}" for index in range(width))


def count_demonstration_steps(flags: NDArray[Any], make_error: Callable[[int, str], DataError]) -> int:
    """Count the steps of the video demonstration. Raise `DataError` unless they all come first.

    Args:
        flags: For each step, whether it belongs to the demonstration.
        make_error: A function from a step and a cause to the error.
    """
    is_video = flags != 0
    if is_video.all():
        cause = "is true on every row, so the episode would be all demonstration and give no sample"
        raise make_error(0, cause)
    execution_start = int(is_video.argmin())
    later_steps = execution_start + np.flatnonzero(is_video[execution_start:])
    if len(later_steps) > 0:
        raise make_error(int(later_steps[0]), f"is true although execution began at step {execution_start}")
    return execution_start


def describe_camera(name: str, first_frame: StoredFrame) -> Camera:
    """Describe a camera by its first frame. Raise `FrameError` if that frame cannot be used."""
    if isinstance(first_frame, bytes):
        header = read_header(first_frame)
        return Camera(name, header.height, header.width)
    if isinstance(first_frame, np.ndarray):
        is_rgb = first_frame.dtype == np.uint8 and first_frame.shape[2:] == (3,)
        if not is_rgb:
            raise FrameError(f"the frame is {first_frame.dtype} {first_frame.shape}, not (H, W, 3) uint8")
    height, width = first_frame.shape[:2]
    require_size_within_limit(height, width)
    return Camera(name, height, width)


class EpisodeFaults:
    """The faults of one episode, collected so that all of them can be reported at once.

    Attributes:
        fatal: The faults that make the episode unusable.
        by_column: The faults of each camera or extra. They matter only if the user asks for that column.
    """

    def __init__(self) -> None:
        self.fatal: list[Problem] = []
        self.by_column: dict[str, tuple[Problem, ...]] = {}

    @contextmanager
    def collecting(self, column: str | None = None) -> Iterator[None]:
        """Catch a `DataError` in this block. Keep it under `column`, or as fatal if there is no column."""
        try:
            yield
        except DataError as error:
            if column is None:
                self.fatal += error.problems
            else:
                self.by_column[column] = self.by_column.get(column, ()) + error.problems

    def require_usable(self, cameras: Sequence[Camera]) -> None:
        """Raise `DataError` with all the faults if one is fatal, or if no camera can be read."""
        if cameras and not self.fatal:
            return
        problems = list(self.fatal)
        for column_problems in self.by_column.values():
            problems += column_problems
        raise DataError(*dict.fromkeys(problems))
