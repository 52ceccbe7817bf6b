"""The half of an episode that a policy may see, and the columns that it has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

ROBOTWIN_CAMERAS = {  # our names for those of its simulator
    "head_camera": "cam_head",
    "left_camera": "cam_left_wrist",
    "right_camera": "cam_right_wrist",
    "front_camera": "cam_third_view",
}
_CAMERA_ORDER = ("cam_head", "cam_left_wrist", "cam_right_wrist", "cam_third_view", "cam_observer", "front")


def camera_rank(name: str) -> tuple[int, str]:
    """Sorts the main camera first, in whatever order a file or a dict lists them."""
    return [*_CAMERA_ORDER, name].index(name), name


@dataclass(frozen=True)
class Camera:
    name: str
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, 3


@dataclass(frozen=True)
class Extra:
    """A column that only the Arrow shards hold: a pose, a camera matrix, a depth map or a kept one."""

    column: str
    shape: tuple[int, ...]
    dtype: str  # NumPy's name for it; "str" for text
    camera: str | None = None
    is_kept: bool = False  # by `--keep`, so that it may hold an answer


@dataclass(frozen=True)
class Schema:
    robot_type: str
    state_names: tuple[str, ...]
    action_names: tuple[str, ...]
    cameras: tuple[Camera, ...]
    extras: tuple[Extra, ...] = ()
    has_video_demo: bool = False

    @property
    def camera_names(self) -> list[str]:
        return [camera.name for camera in self.cameras]

    def with_cameras(self, names: Collection[str]) -> "Schema":
        cameras = tuple(camera for camera in self.cameras if camera.name in names)
        extras = tuple(extra for extra in self.extras if extra.camera is None or extra.camera in names)
        return replace(self, cameras=cameras, extras=extras)

    def with_extras(self, kept: Iterable[Extra]) -> "Schema":
        return replace(self, extras=tuple(filter(set(kept).__contains__, self.extras)))

    def differences(self, other: "Schema") -> Iterator[str]:
        """Name each feature that `other` has otherwise."""
        ours, theirs = self._described(), other._described()  # noqa: SLF001
        for name in ours | theirs:
            if ours.get(name) != theirs.get(name):
                yield f"{name} is {ours.get(name, 'missing')}, not {theirs.get(name, 'missing')}"

    def _described(self) -> dict[str, str]:
        return {
            "the robot": self.robot_type,
            "the state": f"{len(self.state_names)} wide ({' '.join(self.state_names)})",
            "the action": f"{len(self.action_names)} wide ({' '.join(self.action_names)})",
            **{f"camera {camera.name}": f"{camera.width}x{camera.height}" for camera in self.cameras},
            **{extra.column: f"{extra.dtype} {extra.shape}" for extra in self.extras},
            **({"is_video_demo": "present"} if self.has_video_demo else {}),
        }


Pixels = NDArray[np.uint8]


class VideoFrame(ABC):
    """A frame that was decoded from a lossy video, and may not have been turned into RGB yet."""

    shape: tuple[int, int, int]

    @abstractmethod
    def pixels(self) -> Pixels: ...

    @abstractmethod
    def jpeg(self) -> bytes: ...

    @abstractmethod
    def __bytes__(self) -> bytes:
        """Its decoded levels, for a digest."""


StoredFrame = bytes | Pixels | VideoFrame  # bytes are an encoded image, and pixels are raw RGB
ColorOrder = Literal["rgb", "bgr"]
# How the order is known. "assumed" means that it is not: only formats 1 and 2 were written so.
ColorRule = Literal["flag", "marker", "video", "writer", "raw", "assumed"]
# Which came first in a row: the observation, so that the action is the next command, or the action.
Pairing = Literal["observation_first", "action_first"]


@dataclass(frozen=True)
class Tables:
    """The numbers of one episode, a row per step. `action[t]` is the target for `state[t]`."""

    state: NDArray[np.float32]
    action: NDArray[np.float32]
    execution_start: int = 0  # steps before this one are a video demonstration

    def __len__(self) -> int:
        return len(self.state)

    @property
    def is_video_demo(self) -> NDArray[np.bool_]:
        return np.arange(len(self)) < self.execution_start

    @property
    def nbytes(self) -> int:
        return self.state.nbytes + self.action.nbytes

    def timestamps(self, fps: int) -> NDArray[np.float32]:
        return (np.arange(len(self)) / fps).astype(np.float32)


@dataclass(frozen=True)
class FrameSeries:
    """One camera's frames, read on demand by `read(start, stop)`."""

    key: str  # where the source keeps them, for messages
    read: Callable[[int, int], Sequence[StoredFrame]]
    in_order: bool = False  # whether it is slow to read in any other way


ArraySeries = Callable[[int, int], NDArray[Any]]


@dataclass(frozen=True)
class Paraphrases:
    """Wordings of an instruction: those for training, and those that a benchmark holds back for tests."""

    seen: tuple[str, ...] = ()
    unseen: tuple[str, ...] = ()


@dataclass(frozen=True)
class Trajectory:
    length: int
    instruction: str  # the first one stored, since a random choice could depend on the seed; or empty
    features: Schema
    clocks: Mapping[str, Fraction]
    tables: Callable[[], Tables]
    frames: Mapping[str, FrameSeries]  # by camera
    extras: Mapping[str, ArraySeries]  # by column
    paraphrases: Paraphrases = Paraphrases()

    def shift_actions(self) -> "Trajectory":
        """Give each step the action and the target poses of the next. The last step keeps its own."""
        last = self.length - 1

        def read_next(read: ArraySeries, start: int, stop: int) -> NDArray[Any]:
            steps = np.minimum(np.arange(start, stop) + 1, last)
            first = int(steps[0])
            return read(first, int(steps[-1]) + 1).take(steps - first, axis=0)

        def read_tables() -> Tables:
            tables = self.tables()
            return replace(tables, action=np.concatenate([tables.action[1:], tables.action[last:]]))

        extras = {
            column: partial(read_next, read) if column.startswith("action.pose") else read
            for column, read in self.extras.items()
        }
        return replace(self, tables=read_tables, extras=extras)


@dataclass(frozen=True)
class FrameSample:
    """What a camera's first, middle and last frames are like. Of one that is read in order, the first."""

    mean_bytes: float
    is_raw: bool
    any_unmarked: bool
    any_marked: bool
    is_video: bool = False


@dataclass(frozen=True)
class Recording:
    """A summary of a trajectory. With no annotation and no path, it is all that the policy's plan gets."""

    number: int | None  # the source's own
    length: int
    instruction: str
    features: Schema
    clocks: Mapping[str, Fraction]  # steps a second; "declared" is always among them
    pairing: Pairing
    signature: str  # of a sample of the content: where it differs, the recording does
    frame_signature: str  # of the frames in that sample alone
    samples: Mapping[str, FrameSample]  # by camera
    actions_repeat_state: bool
    paraphrases: Paraphrases = Paraphrases()

    def without(self, extras: Collection[Extra], cameras: Collection[str] | None = None) -> "Recording":
        """Less `extras`, and with only `cameras` where those are given."""
        features = self.features.with_extras(extra for extra in self.features.extras if extra not in extras)
        features = features.with_cameras(cameras) if cameras else features
        return self if features == self.features else replace(self, features=features)
