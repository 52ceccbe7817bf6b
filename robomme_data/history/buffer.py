"""`HistoryBuffer`, which builds a policy's inputs at rollout. It needs only NumPy, and Pillow to resize."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robomme_data.core import columns
from robomme_data.core.clocks import Number, as_fraction, compute_pace
from robomme_data.core.errors import UsageError, as_flag, as_whole_number
from robomme_data.core.exports import exported
from robomme_data.core.media.encoders import EncoderRecord
from robomme_data.core.media.resize import ImageSize, as_image_size, require_fast_resize
from robomme_data.core.memory import require_memory
from robomme_data.history import buffer_json
from robomme_data.history.first_observations import FirstObservations
from robomme_data.history.observations import as_array
from robomme_data.history.playable import require_playable, require_streamable
from robomme_data.history.robot import Robot
from robomme_data.history.rollout import EncoderArgument, Rollout, RolloutEncoder
from robomme_data.history.sample import (
    Assembly,
    RequiredKeys,
    Transform,
    apply_transform,
    as_camera_names,
    list_cameras,
    require_transform,
)
from robomme_data.history.sampler import Sample, Sampler, require_sampler

_BYTES_PER_STEP = 8  # Steps are listed as int64.


@exported
class HistoryBuffer:
    """A memory of the running episode, which gives a policy the same inputs as it had in training.

    `windows.buffer()` makes the buffer that matches all options of those windows. A buffer that you make
    by hand gives images and states only, and cannot check that frames have the size of training.

    Push every frame of a video demonstration, the first observation, and then one observation after each
    action played.

    Args:
        history: The sampler that picks the past steps. None gives single frames.
        clock: Recorded steps per second, as in `windows.clock`.
        cameras: The cameras of the current step. The default is all that the first observation has.
        history_cameras: The cameras of the history. The default is `cameras`.
        image_size: A side or (height, width) to resize frames to, with padding.
        action_fps: Actions per second. Each action then covers `clock / action_fps` recorded steps.
        fast_resize: As in `load_windows`.
        past_states: False leaves `history.state` out of the samples, before the transform sees them.
        stride: As in `load_windows`. It decides at which steps `stream_sample` gives a sample.

    Attributes:
        pace: How many recorded steps one action covers.
        first_observations: How some training episodes start, for a server to compare a rollout with.
            It may be None.
    """

    def __init__(
        self,
        history: Sampler | None,
        clock: Number,
        *,
        cameras: Iterable[str] | None = None,
        history_cameras: Iterable[str] | None = None,
        image_size: ImageSize | None = None,
        action_fps: Number | None = None,
        fast_resize: bool = False,
        past_states: bool = True,
        stride: int | None = 1,
    ) -> None:
        self.history = history
        self.clock = as_fraction("clock (such as windows.clock)", clock)
        self.pace = compute_pace(self.clock, action_fps)
        if history is not None:
            require_sampler(history)
            step_bytes = _BYTES_PER_STEP * history.slots(self.clock)
            require_memory(f"listing the steps of {history!r}", step_bytes, "use fewer slots")
            require_playable(history, self.clock, self.pace)

        self._cameras = as_camera_names(cameras)
        self._history_cameras = [] if history is None else as_camera_names(history_cameras)
        self._image_size = None if image_size is None else as_image_size(image_size)
        self._fast_resize = as_flag("fast_resize", fast_resize)
        if self._fast_resize:
            require_fast_resize(image_size)
        self.past_states = as_flag("past_states", past_states)
        self.stride = stride

        # These three come from a dataset, so `match_dataset` sets them.
        self.robot: Robot | None = None
        self._encoder: RolloutEncoder | None = None
        self._transform: Transform | None = None
        self.first_observations: FirstObservations | None = None  # `windows.buffer()` sets this.
        self.reset()

    def reset(self) -> None:
        """Forget the episode. Call this before each episode."""
        self._rollout: Rollout | None = None
        self._first_cameras: list[str] = []  # The cameras of the episode's first observation.

    def __len__(self) -> int:
        """Return the number of steps that are kept for the history."""
        return self._rollout.kept_step_count if self._rollout else 0

    @property
    def stride(self) -> int | None:
        """The `stride` of the training windows. It is None if a saved buffer lacks it. You may set it."""
        return self._stride

    @stride.setter
    def stride(self, value: int | None) -> None:
        self._stride = None if value is None else as_whole_number("stride", value)

    @property
    def is_at_stream_step(self) -> bool:
        """Whether `Windows.stream` has a sample for the observation that was pushed last."""
        stride = require_streamable(self._stride, self.pace)
        return self._get_rollout().steps_into_phase % stride == 0

    @property
    def has_transform(self) -> bool:
        """Whether the buffer applies a transform to its samples."""
        return self._transform is not None

    @property
    def required_keys(self) -> tuple[list[str], list[str]]:
        """Two lists: the keys that every observation needs, and those needed only just before `sample()`."""
        try:
            assembly = self._rollout.assembly if self._rollout else self._make_assembly(observed_cameras=[])
            required = assembly.required_keys
        except UsageError:  # The sampler needs a camera, and only the first observation will tell which.
            required = RequiredKeys([columns.STATE], [])
        every_step = list(required.every_step)
        if self.robot and self.robot.past_actions:
            every_step.append(columns.PREVIOUS_ACTION)
        return every_step, list(required.sampled_step)

    def push(self, observation: Mapping[str, Any], is_video_demo: bool | None = None) -> None:  # noqa: FBT001
        """Add the next observation. One that is refused leaves the buffer as it was.

        Args:
            observation: A dict with the `required_keys`, and perhaps `task`. With `past_actions` it has
                `previous_action`, the row of `robot_actions` that led to it, unless it is the first.
                Cameras that were not chosen are ignored. Any other key is refused, since it would be lost.
            is_video_demo: True for a frame of the video demonstration before execution. The default is the
                observation's key of that name, or else False.
        """
        if not isinstance(observation, Mapping):
            raise UsageError(f"an observation must be a dict of arrays, not a {type(observation).__name__}")
        is_video_demo = _read_video_demo_flag(observation, is_video_demo)
        if self._rollout is None:
            self._first_cameras = list_cameras(observation)
        rollout = self._rollout or self._start_rollout()
        self._refuse_unused_keys(observation, rollout.assembly)
        rollout.add(observation, is_video_demo=is_video_demo)
        self._rollout = rollout

    def mark_subtask(self) -> None:
        """Mark the observation that was pushed last as the first step of a subtask.

        The marks replace the labels that `Keyframes` and `SubtaskAnchored` had in training. The first step of
        the episode and the first step of execution need no mark.
        """
        self._get_rollout().mark_subtask()

    def sample(self) -> Sample:
        """Return the inputs for the observation that was pushed last, under the keys of a training sample."""
        return self._finish_sample(self._get_rollout().make_sample())

    def stream_sample(self) -> Sample:
        """Return the same inputs with `is_first` and `is_video_demo`, as streams and sequences give them.

        A recurrent model needs this sample after each `push` at which `is_at_stream_step` is true.
        """
        rollout = self._get_rollout()
        return self._finish_sample(rollout.make_sample() | rollout.make_flags())

    def _finish_sample(self, inputs: Sample) -> Sample:
        if not self.past_states:
            inputs.pop(columns.HISTORY_STATE, None)
        try:
            return apply_transform(inputs, self._transform)
        except KeyError as error:
            if error.args and columns.is_target(str(error.args[0])):
                raise UsageError(f"transform asked for {error}, but a rollout has no targets") from error
            raise

    def robot_actions(self, actions: ArrayLike) -> NDArray[np.float32]:
        """Return a policy's actions as the robot takes them: in the form and the units of the recordings.

        This undoes `normalized`, `relative_actions` and `pad_to`. Recorded deltas stay deltas.
        Call it before the next `push`, since relative actions start from the latest state.

        Args:
            actions: A chunk of shape (n, D), predicted for the observation that was pushed last.
        """
        state = self._get_rollout().latest_state
        chunk = as_array("actions", actions, np.float32)
        _require_chunk_shape(chunk, self.robot)
        chunk = chunk.copy() if self.robot is None else self.robot.restore_actions(chunk, state)
        if not np.isfinite(chunk).all():
            raise UsageError("the actions contain NaN or infinity")
        return chunk

    def to_json(self) -> str:
        """Return the buffer's settings as JSON, for a checkpoint to carry. It has no step and no code."""
        history = None if self.history is None else json.loads(self.history.to_json())
        content = {"buffer": buffer_json.choose_format(self.robot), "history": history}
        return json.dumps(content | self._describe_settings() | {"has_transform": self.has_transform})

    @staticmethod
    def from_json(
        text: str, *, encoder: EncoderArgument = None, transform: Transform | None = None
    ) -> "HistoryBuffer":
        """Rebuild an empty buffer from its JSON. The dataset is not needed.

        Args:
            text: What `to_json` returned.
            encoder: As for `Windows.buffer`.
            transform: The buffer's transform, if it had one, since JSON cannot carry a function.
        """
        with buffer_json.explaining_bad_json():
            content = json.loads(text)
            buffer_json.require_known_format(content)
            history = (
                None if content["history"] is None else Sampler.from_json(json.dumps(content["history"]))
            )
            buffer = HistoryBuffer(history, **content["settings"], stride=content.get(buffer_json.STRIDE_KEY))
            buffer.first_observations = FirstObservations.from_buffer_json(content)
            robot, record = buffer_json.read_dataset_settings(content)
            had_transform = content["has_transform"]
        if had_transform and transform is None:
            raise UsageError("this buffer had a transform, which JSON cannot carry: pass it as transform=")
        buffer.match_dataset(robot, record, encoder, transform)
        if buffer._encoder:
            buffer._encoder.load()  # A server should fail when it starts, and not at its first request.
        return buffer

    def match_dataset(
        self,
        robot: Robot | None,
        record: EncoderRecord | None,
        encoder: EncoderArgument,
        transform: Transform | None,
    ) -> None:
        """Give a new buffer the settings that come from a dataset. This is not for users to call.

        Args:
            robot: The dataset's robot, with the options of `load_windows` applied.
            record: What `embed` recorded about the encoder, if samples have features.
            encoder: As for `Windows.buffer`.
            transform: The function to apply to each sample, if any.
        """
        require_transform(transform)
        if record is None and encoder is not None:
            raise UsageError(
                "these samples hold no features, so leave out encoder=, or load them with features="
            )
        has_encoded_cameras = robot is not None and bool(robot.features)
        if has_encoded_cameras != (record is not None):
            raise UsageError("a buffer needs both the cameras to encode and the record of their encoder")
        if self.history is not None and robot is not None and robot.has_video_demo:
            require_playable(self.history, self.clock, self.pace, has_video_demo=True)
        self.robot = robot
        self._encoder = None if record is None else RolloutEncoder(record, encoder)
        self._transform = transform

    def _describe_settings(self) -> dict[str, Any]:
        description = {
            "settings": {
                "clock": str(self.clock),
                "cameras": self._cameras,
                "history_cameras": self._history_cameras,
                "image_size": self._image_size,
                "action_fps": str(self.clock / self.pace),
                "fast_resize": self._fast_resize,
                "past_states": self.past_states,
            },
            "robot": None if self.robot is None else buffer_json.describe_robot(self.robot),
            "encoder": None if self._encoder is None else self._encoder.record.as_dict(),
            buffer_json.STRIDE_KEY: self._stride,
        }
        if self.first_observations is not None:
            description[FirstObservations.JSON_KEY] = self.first_observations.as_dict()
        return description

    def _get_rollout(self) -> Rollout:
        if self._rollout is None:
            raise UsageError("push an observation first")
        return self._rollout

    def _start_rollout(self) -> Rollout:
        assembly = self._make_assembly(self._first_cameras)
        return Rollout(assembly, self._image_size, self._encoder, fast_resize=self._fast_resize)

    def _make_assembly(self, observed_cameras: Iterable[str]) -> Assembly:
        available = list(self.robot.cameras if self.robot else observed_cameras)
        # A chosen camera always counts as available. If an observation lacks it, `push` says so.
        available += self._cameras or []
        available += self._history_cameras or []
        available = list(dict.fromkeys(available))
        assembly = Assembly.choose(self.history, self.clock, self._cameras, self._history_cameras, available)
        return replace(assembly, pace=self.pace, robot=self.robot or Robot())

    def _refuse_unused_keys(self, observation: Mapping[str, Any], assembly: Assembly) -> None:
        required = assembly.required_keys
        accepted = [*required.every_step, *required.sampled_step, columns.TASK, columns.IS_VIDEO_DEMO]
        if assembly.robot.past_actions:
            accepted.append(columns.PREVIOUS_ACTION)
        unused = observation.keys() - accepted
        if self._cameras is not None:  # The user has left out the other cameras on purpose.
            unused -= set(map(columns.image, list_cameras(observation)))
        if unused:
            unused_keys = ", ".join(sorted(map(repr, unused)))
            raise UsageError(
                f"the buffer would drop {unused_keys}; it takes {', '.join(accepted)}. "
                "To keep more, use the buffer of windows that were loaded with columns= or past_actions=True"
            )

    def __copy__(self) -> "HistoryBuffer":
        """Return a copy that shares the encoder, so that a model is loaded once. Call `reset()` on it."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def __getstate__(self) -> dict[str, Any]:
        """Return the settings and the pushed steps. Apart from the sampler, they name no class of ours."""
        return {
            "history": self.history,
            "settings": json.dumps(self._describe_settings()),
            "encoder": None if self._encoder is None else self._encoder.argument,
            "transform": self._transform,
            "first_cameras": self._first_cameras,
            "steps": None if self._rollout is None else self._rollout.export_steps(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        content = json.loads(state["settings"])
        stride = content.get(buffer_json.STRIDE_KEY)
        HistoryBuffer.__init__(self, state["history"], **content["settings"], stride=stride)
        self.first_observations = FirstObservations.from_buffer_json(content)
        robot, record = buffer_json.read_dataset_settings(content)
        self.match_dataset(robot, record, state["encoder"], state["transform"])
        if state["steps"] is not None:
            self._first_cameras = state["first_cameras"]
            self._rollout = self._start_rollout()
            self._rollout.restore_steps(state["steps"])

    def __repr__(self) -> str:
        parts = [repr(self.history), f"clock={self.clock}"]
        if self.pace > 1:
            parts.append(f"action_fps={self.clock / self.pace}")
        return f"HistoryBuffer({', '.join(parts)}, holding {len(self)} steps)"


def _read_video_demo_flag(observation: Mapping[str, Any], argument: object) -> bool:
    """Return the flag from the argument or from the observation. If both have it, they must agree."""
    from_argument = as_flag(columns.IS_VIDEO_DEMO, argument)
    if observation.get(columns.IS_VIDEO_DEMO) is None:
        return from_argument
    from_observation = as_flag(columns.IS_VIDEO_DEMO, observation[columns.IS_VIDEO_DEMO])
    if argument is not None and from_argument != from_observation:
        raise UsageError(
            f"is_video_demo is {from_observation} in the observation, but {from_argument} as an argument"
        )
    return from_observation


def _require_chunk_shape(chunk: NDArray[np.float32], robot: Robot | None) -> None:
    is_chunk = chunk.ndim == 2 and chunk.size > 0
    if robot is None:
        if not is_chunk:
            raise UsageError(f"actions must have shape (n, D), not {chunk.shape}")
        return
    widths = {len(robot.action_names)}
    if robot.pad_to is not None:
        widths.add(robot.pad_to)
    if not is_chunk or chunk.shape[1] not in widths:
        expected = " or ".join(f"(n, {width})" for width in sorted(widths))
        raise UsageError(f"actions must have shape {expected}, not {chunk.shape}")
