"""The rollout side of a history window. It needs NumPy alone, and Pillow to resize."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robomme_data.core import columns
from robomme_data.core.clocks import Number, exact, steps_per_action
from robomme_data.core.errors import UsageError, true_or_false
from robomme_data.core.media.encoders import EncoderRecord
from robomme_data.core.media.resize import ImageSize, checked_fast_resize, height_and_width
from robomme_data.core.memory import require_memory
from robomme_data.history.playable import require_playable
from robomme_data.history.robot import Robot
from robomme_data.history.rollout import Encoding, GivenEncoder, Rollout, numbers
from robomme_data.history.sample import (
    Assembly,
    Transform,
    camera_names,
    cameras_in,
    require_transform,
    transformed,
)
from robomme_data.history.sampler import Sample, Sampler, require_sampler

_JSON_FORMAT = 1
_IS_VIDEO_DEMO = "is_video_demo"


class HistoryBuffer:
    """Gives a policy at rollout the inputs that `load_windows` gave it in training.

    `windows.buffer()` makes the one that matches, with every option of those windows. Push every frame of a
    video demonstration, the first observation, and then one after each action played.

    Args:
        history: Picks the past steps. None gives single frames.
        clock: Recorded steps a second, as in `windows.clock`.
        cameras: The cameras of the current frame. The default is all that the first observation has.
        history_cameras: The cameras of the history. The default is `cameras`.
        image_size: A side or (height, width) to resize to, with padding.
        action_fps: The rate of the actions. Each covers `clock / action_fps` of the steps in `history.steps`.
        fast_resize: As in `load_windows`.
        past_states: False leaves `history.state` out of the samples, before the transform sees them.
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
    ) -> None:
        self.history = history
        self.clock = exact("clock (such as windows.clock)", clock)
        self._pace = steps_per_action(self.clock, action_fps)
        if history is not None:
            require_sampler(history)
            require_memory(f"listing the steps of {history!r}", 8 * history.slots(self.clock), "use fewer")
            require_playable(history, self.clock, self._pace)
        self._cameras = camera_names(cameras), [] if history is None else camera_names(history_cameras)
        self._image_size = None if image_size is None else height_and_width(image_size)
        self._fast_resize = checked_fast_resize(fast_resize, image_size)
        self.past_states = true_or_false("past_states", past_states)
        self.robot: Robot | None = None  # these three come from windows, through `matched`
        self._encoding: Encoding | None = None
        self._transform: Transform | None = None
        self.reset()

    def reset(self) -> None:
        """Forget everything. Call it before each episode."""
        self._rollout: Rollout | None = None

    def __len__(self) -> int:
        """The number of steps that it holds."""
        return len(self._rollout.past) if self._rollout else 0

    @property
    def has_transform(self) -> bool:
        """Whether it applies a transform to its samples."""
        return self._transform is not None

    @property
    def required_keys(self) -> tuple[list[str], list[str]]:
        """The keys that every observation needs, and those that only one before `sample()` needs."""
        always, sampled = [columns.STATE], list[str]()
        with suppress(UsageError):  # only the first observation will tell which cameras there are
            always, sampled = (self._rollout.assembly if self._rollout else self._assembly(())).required_keys
        played = [columns.PREVIOUS_ACTION] if self.robot and self.robot.past_actions else []
        return always + played, list(sampled)

    def push(self, observation: Mapping[str, Any], is_video_demo: bool | None = None) -> None:  # noqa: FBT001
        """Add the next step.

        Args:
            observation: `observation.state`, any `observation.images.<camera>`, the `columns` of the windows,
                and perhaps `task`. With `past_actions`, also `previous_action`: the action that led to it.
            is_video_demo: True for a frame of the video demonstration before execution. The default is the
                observation's key of that name, and else False.
        """
        if not isinstance(observation, Mapping):
            raise UsageError(f"an observation is a dict of arrays, not a {type(observation).__name__}")
        is_video_demo = _is_video_demo(observation, is_video_demo)
        rollout = self._rollout or Rollout(
            self._assembly(cameras_in(observation)),
            self._image_size,
            self._encoding,
            fast_resize=self._fast_resize,
        )
        self._refuse_dropped_keys(observation, rollout.assembly)
        rollout.add(observation, is_video_demo=is_video_demo)
        self._rollout = rollout

    def sample(self) -> Sample:
        """The inputs for the step pushed last, under the keys of a training sample."""
        rollout = self._running()
        inputs = rollout.assembly.start(rollout, rollout.step)()
        if not self.past_states:
            inputs.pop(columns.HISTORY_STATE, None)
        try:
            return transformed(inputs, self._transform)
        except KeyError as error:
            if not str(error).startswith(("'action", "'label.")):
                raise
            raise UsageError(f"transform asked for {error}, but a rollout has no targets") from error

    def robot_actions(self, actions: ArrayLike) -> NDArray[np.float32]:
        """A policy's actions as the robot takes them: absolute, and without the padding of `pad_to`.

        Args:
            actions: Of shape (n, D), predicted from the sample of the step pushed last.
        """
        state, robot = self._running().latest[columns.STATE], self.robot
        chunk = numbers("actions", actions, np.float32)
        widths = sorted({len(robot.action_names), robot.pad_to or len(robot.action_names)}) if robot else []
        if chunk.ndim != 2 or not chunk.size or (widths and chunk.shape[1] not in widths):
            expected = " or ".join(f"(n, {width})" for width in widths) or "(n, D)"
            raise UsageError(f"actions must have shape {expected}, not {chunk.shape}")
        chunk = chunk[:, : widths[0]] + robot.origin(state) if robot else chunk.copy()
        if not np.isfinite(chunk).all():
            raise UsageError("the actions hold NaN or infinity")
        return chunk

    def to_json(self) -> str:
        """Its settings, for a checkpoint to carry. They hold no step, and no code."""
        settings = {
            "clock": str(self.clock),
            "cameras": self._cameras[0],
            "history_cameras": self._cameras[1],
            "image_size": self._image_size,
            "action_fps": str(self.clock / self._pace),
            "fast_resize": self._fast_resize,
            "past_states": self.past_states,
        }
        return json.dumps(
            {
                "buffer": _JSON_FORMAT,
                "history": None if self.history is None else json.loads(self.history.to_json()),
                "settings": settings,
                "robot": self.robot and asdict(self.robot),
                "encoder": self._encoding and self._encoding.record.as_dict(),
                "has_transform": self.has_transform,
            }
        )

    @staticmethod
    def from_json(
        text: str, *, encoder: GivenEncoder = None, transform: Transform | None = None
    ) -> "HistoryBuffer":
        """Rebuild an empty buffer, without the dataset.

        Args:
            text: What `to_json` returned.
            encoder: As for `Windows.buffer`.
            transform: The buffer's transform, if it had one, since JSON cannot carry a function.
        """
        from pydantic import TypeAdapter

        try:
            content = json.loads(text)
            if content["buffer"] != _JSON_FORMAT:
                raise ValueError(f"its format is {content['buffer']!r}; upgrade robomme-data")
            history = content["history"] and Sampler.from_json(json.dumps(content["history"]))
            buffer = HistoryBuffer(history, **content["settings"])
            robot = TypeAdapter[Robot | None](Robot | None).validate_python(content["robot"])
            record = None if content["encoder"] is None else EncoderRecord.from_dict(content["encoder"])
            had_transform = content["has_transform"]
        except KeyError as error:
            raise UsageError(f"not a buffer's JSON: it has no key {error}") from error
        except UsageError:
            raise
        except (ValueError, TypeError, RecursionError) as error:
            raise UsageError(f"not a buffer's JSON: {error}") from error
        if had_transform and transform is None:
            raise UsageError("this buffer had a transform, which JSON cannot carry: pass it as transform=")
        if encoding := matched(buffer, robot, record, encoder, transform)._encoding:  # noqa: SLF001
            encoding.encoder  # noqa: B018 - a server should fail as it starts, and not at its first call
        return buffer

    def _running(self) -> Rollout:
        if self._rollout is None:
            raise UsageError("push an observation first")
        return self._rollout

    def _assembly(self, observed: Iterable[str]) -> Assembly:
        robot = self.robot or Robot()
        named = [*(self._cameras[0] or ()), *(self._cameras[1] or ())]
        available = list(dict.fromkeys([*(robot.cameras if self.robot else observed), *named]))
        assembly = Assembly.choose(self.history, self.clock, *self._cameras, available)
        return replace(assembly, pace=self._pace, robot=robot)

    def _refuse_dropped_keys(self, observation: Mapping[str, Any], assembly: Assembly) -> None:
        always, sampled = assembly.required_keys
        used = [*always, *sampled, columns.TASK, _IS_VIDEO_DEMO]
        if assembly.robot.past_actions:
            used.append(columns.PREVIOUS_ACTION)
        unchosen = () if self._cameras[0] is None else map(columns.image, cameras_in(observation))
        if dropped := observation.keys() - {*used, *unchosen}:
            raise UsageError(
                f"the buffer would drop {', '.join(sorted(map(repr, dropped)))}; it takes {', '.join(used)}. "
                f"For more, use the buffer of windows loaded with columns= or past_actions=True"
            )

    def __repr__(self) -> str:
        thinned = f", action_fps={self.clock / self._pace}" if self._pace > 1 else ""
        return f"HistoryBuffer({self.history!r}, clock={self.clock}{thinned}, holding {len(self)} steps)"


def _is_video_demo(observation: Mapping[str, Any], argument: object) -> bool:
    """Read the flag from the argument or from the observation. Where both have it, they must agree."""
    passed = true_or_false(_IS_VIDEO_DEMO, argument)
    if observation.get(_IS_VIDEO_DEMO) is None:
        return passed
    observed = true_or_false(_IS_VIDEO_DEMO, observation[_IS_VIDEO_DEMO])
    if argument is not None and passed != observed:
        raise UsageError(f"is_video_demo is {observed} in the observation, but {passed} as an argument")
    return observed


def matched(
    buffer: HistoryBuffer,
    robot: Robot | None,
    record: EncoderRecord | None,
    encoder: GivenEncoder,
    transform: Transform | None,
) -> HistoryBuffer:
    """Give a new buffer the settings that only a dataset can tell."""
    require_transform(transform)
    if record is None and encoder is not None:
        raise UsageError("these samples hold no features, so leave out encoder=, or load them with features=")
    if (record is not None) != bool(robot and robot.features):
        raise UsageError("a buffer needs both the cameras to encode and the record of their encoder")
    encoding = Encoding(record, encoder) if record else None
    buffer.robot, buffer._encoding, buffer._transform = robot, encoding, transform  # noqa: SLF001
    return buffer
