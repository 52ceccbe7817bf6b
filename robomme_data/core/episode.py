"""Define the trajectory, which is the half of an episode that a policy may see, and its columns.

The other half, which holds the answer, is in `annotations`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
ColorOrder = Literal["rgb", "bgr"]
# The rule says how the colour order is known. Only formats 1 and 2 store "assumed", which means unknown.
ColorRule = Literal["flag", "marker", "video", "writer", "raw", "assumed"]
# The pairing says what came first in a row. If the observation did, the action is the next command.
Pairing = Literal["observation_first", "action_first"]
# An "absolute" action is a target position. A delta is a change of the joints or of the end effector's pose.
# The type is only "delta" if the numbers show a change, and nothing tells of what.
ActionType = Literal["absolute", "joint_delta", "pose_delta", "delta", "unknown"]
DELTA_TYPES: tuple[ActionType, ...] = ("joint_delta", "pose_delta", "delta")

# This maps the camera names of RoboTwin's simulator to those of a converted dataset.
ROBOTWIN_CAMERAS = {
    "head_camera": "cam_head",
    "left_camera": "cam_left_wrist",
    "right_camera": "cam_right_wrist",
    "front_camera": "cam_third_view",
}
_CAMERA_ORDER = ("cam_head", "cam_left_wrist", "cam_right_wrist", "cam_third_view", "cam_observer", "front")


def rank_camera(name: str) -> tuple[int, str]:
    """Return a sort key that puts the main camera first, and unknown cameras last in alphabetical order."""
    if name in _CAMERA_ORDER:
        return _CAMERA_ORDER.index(name), name
    return len(_CAMERA_ORDER), name


@dataclass(frozen=True)
class Camera:
    """A camera's name, and its frame size in pixels."""

    name: str
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of one RGB frame: (height, width, 3)."""
        return self.height, self.width, 3


@dataclass(frozen=True)
class Extra:
    """A column that only the Arrow shards hold, such as a pose, a camera matrix or a depth map.

    Attributes:
        column: The column's name.
        shape: The shape of one step's value.
        dtype: NumPy's name for the type, or "str" for text.
        camera: The camera that the column describes, if any.
        is_kept: Whether the user asked for it with `--keep`. Such a column may hold an answer.
    """

    column: str
    shape: tuple[int, ...]
    dtype: str
    camera: str | None = None
    is_kept: bool = False


@dataclass(frozen=True)
class Schema:
    """An episode's robot, joints, cameras and extras. All episodes of a dataset have the same schema.

    Formats 1 and 2 store no `action_type`. Their actions were always treated as absolute, and still are.
    """

    robot_type: str
    state_names: tuple[str, ...]
    action_names: tuple[str, ...]
    cameras: tuple[Camera, ...]
    extras: tuple[Extra, ...] = ()
    has_video_demo: bool = False
    action_type: ActionType = "absolute"

    @property
    def has_delta_actions(self) -> bool:
        """Whether the actions are known to be changes, and not targets."""
        return self.action_type in DELTA_TYPES

    @property
    def camera_names(self) -> list[str]:
        """The names of the cameras, in the order of `cameras`."""
        return [camera.name for camera in self.cameras]

    def with_cameras(self, names: Collection[str]) -> "Schema":
        """Return a copy with only the named cameras, and without the extras of the other cameras."""
        cameras = tuple(camera for camera in self.cameras if camera.name in names)
        extras = tuple(extra for extra in self.extras if extra.camera is None or extra.camera in names)
        return replace(self, cameras=cameras, extras=extras)

    def with_extras(self, kept: Iterable[Extra]) -> "Schema":
        """Return a copy with only the extras that are also in `kept`."""
        wanted = set(kept)
        return replace(self, extras=tuple(extra for extra in self.extras if extra in wanted))

    def describe_differences(self, other: "Schema") -> Iterator[str]:
        """Yield a phrase for each difference from `other`, such as "camera front is 128x96, not 64x48"."""
        actual = _describe_schema(self)
        expected = _describe_schema(other)
        for name in actual | expected:
            if actual.get(name) != expected.get(name):
                yield f"{name} is {actual.get(name, 'missing')}, not {expected.get(name, 'missing')}"
        # A conversion replaces a source's "unknown" by what the numbers show, which is not a difference.
        if self.action_type != other.action_type and "unknown" not in (self.action_type, other.action_type):
            yield f"the action type is {self.action_type}, not {other.action_type}"


def _describe_schema(schema: Schema) -> dict[str, str]:
    descriptions = {
        "the robot": schema.robot_type,
        "the state": f"{len(schema.state_names)} wide ({' '.join(schema.state_names)})",
        "the action": f"{len(schema.action_names)} wide ({' '.join(schema.action_names)})",
    }
    for camera in schema.cameras:
        descriptions[f"camera {camera.name}"] = f"{camera.width}x{camera.height}"
    for extra in schema.extras:
        descriptions[extra.column] = f"{extra.dtype} {extra.shape}"
    if schema.has_video_demo:
        descriptions["is_video_demo"] = "present"
    return descriptions


class VideoFrame(ABC):
    """A frame that was decoded from a lossy video. It is turned into RGB only when that is needed."""

    shape: tuple[int, int, int]

    @abstractmethod
    def pixels(self) -> Pixels:
        """Return the frame as (H, W, 3) RGB."""

    @abstractmethod
    def jpeg(self) -> bytes:
        """Return the frame as a JPEG."""

    @abstractmethod
    def __bytes__(self) -> bytes:
        """Return the decoded values, for a digest."""


# A source stores a frame as an encoded image (bytes), as raw RGB, or in a video.
StoredFrame = bytes | Pixels | VideoFrame


@dataclass(frozen=True)
class Tables:
    """The states and actions of one episode, with a row for each step.

    Attributes:
        state: An array of shape (steps, state width).
        action: An array of shape (steps, action width). `action[t]` is the command for `state[t]`.
        execution_start: The steps before this one are a video demonstration.
    """

    state: NDArray[np.float32]
    action: NDArray[np.float32]
    execution_start: int = 0

    def __len__(self) -> int:
        return len(self.state)

    @property
    def is_video_demo(self) -> NDArray[np.bool_]:
        """For each step, whether it belongs to the video demonstration."""
        return np.arange(len(self)) < self.execution_start

    @property
    def nbytes(self) -> int:
        """The memory that the arrays take."""
        return self.state.nbytes + self.action.nbytes

    def timestamps(self, fps: int) -> NDArray[np.float32]:
        """Return the time of each step in seconds."""
        return (np.arange(len(self)) / fps).astype(np.float32)


@dataclass(frozen=True)
class FrameSeries:
    """The frames of one camera, which are read on demand.

    Attributes:
        key: Where the source keeps the frames. Messages name it.
        read: A function from `start` and `stop` to the frames of those steps.
        in_order: Whether the frames are fast to read only from first to last, as in a video.
    """

    key: str
    read: Callable[[int, int], Sequence[StoredFrame]]
    in_order: bool = False


# An array series is a function from `start` and `stop` to an extra's values at those steps.
ArraySeries = Callable[[int, int], NDArray[Any]]


@dataclass(frozen=True)
class Paraphrases:
    """The wordings of an instruction: `seen` for training, and `unseen` for testing."""

    seen: tuple[str, ...] = ()
    unseen: tuple[str, ...] = ()


@dataclass(frozen=True)
class Trajectory:
    """All that a policy may see of an open episode. Its large arrays are read on demand.

    Attributes:
        length: The number of steps.
        instruction: The first wording that is stored, or "". A random choice could depend on the scene seed.
        schema: The columns.
        clocks: The steps per second on each named clock.
        tables: A function that reads the state and the action.
        frames: The frames of each camera.
        extras: The values of each extra column.
        paraphrases: All wordings of the instruction.
    """

    length: int
    instruction: str
    schema: Schema
    clocks: Mapping[str, Fraction]
    tables: Callable[[], Tables]
    frames: Mapping[str, FrameSeries]
    extras: Mapping[str, ArraySeries]
    paraphrases: Paraphrases = Paraphrases()

    def shift_actions(self) -> "Trajectory":
        """Give each step the action and target poses of the next step. The last step stays as it is."""
        last_step = self.length - 1

        def read_shifted_tables() -> Tables:
            tables = self.tables()
            action = np.concatenate([tables.action[1:], tables.action[last_step:]])
            return replace(tables, action=action)

        def read_shifted_extra(read: ArraySeries, start: int, stop: int) -> NDArray[Any]:
            next_steps = np.minimum(np.arange(start, stop) + 1, last_step)
            first = int(next_steps[0])
            last = int(next_steps[-1])
            return read(first, last + 1).take(next_steps - first, axis=0)

        extras = dict(self.extras)
        for column, read in self.extras.items():
            if column.startswith("action.pose"):
                extras[column] = partial(read_shifted_extra, read)
        return replace(self, tables=read_shifted_tables, extras=extras)


@dataclass(frozen=True)
class FrameSample:
    """A description of a camera's first, middle and last frames, or only the first of a video.

    Attributes:
        mean_bytes: The mean size of a frame as it is stored.
        is_raw: Whether the frames are RGB arrays.
        any_unmarked: Whether an encoded frame lacks the true-colour marker.
        any_marked: Whether a frame has the true-colour marker.
        is_video: Whether the frames come from a video.
    """

    mean_bytes: float
    is_raw: bool
    any_unmarked: bool
    any_marked: bool
    is_video: bool = False


@dataclass(frozen=True)
class Recording:
    """A summary of a trajectory, with no annotation and no path.

    The plan of the policy folders is made from recordings alone, so no answer can affect it.

    Attributes:
        number: The episode's number in the source.
        length: The number of steps.
        instruction: The text that a policy is given, or "".
        schema: The columns.
        clocks: The steps per second on each named clock. "declared" is always among them.
        pairing: Whether the observation or the action came first in a row.
        signature: A digest of a sample of the content. Different signatures mean different recordings.
        frame_signature: A digest of only the frames in that sample.
        samples: What the frames of each camera are like.
        actions_repeat_state: Whether the robot moves, and every action equals the state of its step.
        paraphrases: All wordings of the instruction.
    """

    number: int | None
    length: int
    instruction: str
    schema: Schema
    clocks: Mapping[str, Fraction]
    pairing: Pairing
    signature: str
    frame_signature: str
    samples: Mapping[str, FrameSample]
    actions_repeat_state: bool
    paraphrases: Paraphrases = Paraphrases()

    def without(self, extras: Collection[Extra], cameras: Collection[str] | None = None) -> "Recording":
        """Return the recording without `extras`, and with only `cameras` if any are given."""
        schema = self.schema.with_extras(extra for extra in self.schema.extras if extra not in extras)
        if cameras:
            schema = schema.with_cameras(cameras)
        if schema == self.schema:
            return self  # Thousands of recordings then still share one schema in memory.
        return replace(self, schema=schema)
