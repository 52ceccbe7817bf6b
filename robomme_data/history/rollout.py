"""One running episode: what was pushed, checked and copied, as far as the sampler can still need it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.clocks import step_after
from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError
from robomme_data.core.media.encoders import Encoder, EncoderRecord
from robomme_data.core.media.resize import fitted_size, resize_with_pad
from robomme_data.core.memory import require_memory
from robomme_data.history.sample import Assembly
from robomme_data.history.sampler import PixelUse, Sample, Sampler, Steps, only_declared

GivenEncoder = Encoder | str | os.PathLike[str] | None


@dataclass(frozen=True)
class Encoding:
    """How frames become features. Copies of a buffer share it, so a model is loaded once."""

    record: EncoderRecord
    given: GivenEncoder

    def __post_init__(self) -> None:
        if self.given is not None or not self.record.is_rebuildable:
            self.encoder  # noqa: B018 - refuses now. A recorded model waits, as `to_json` does not need it

    @cached_property
    def encoder(self) -> Encoder:
        return self.record.encoder(self.given)


@dataclass(frozen=True)
class _Unencoded:
    """Stands for a step's features until a sample needs them."""

    frame: Pixels


class Rollout:
    """The `EpisodeValues` of a buffer."""

    def __init__(
        self,
        assembly: Assembly,
        image_size: tuple[int, int] | None,
        encoding: Encoding | None,
        *,
        fast_resize: bool,
    ) -> None:
        self.assembly, self._image_size, self._encoding = assembly, image_size, encoding
        self._fast_resize = fast_resize
        self.step = -1
        self.execution_start = 0
        self.executed = 0  # observations pushed after the video demonstration
        self.latest: Sample = {}
        self.past: dict[int, Sample] = {}
        self._states: list[NDArray[np.float32]] = []
        self._scores: list[NDArray[np.float32]] = []

        robot, pixels = assembly.robot, assembly.pixels
        encoded = [camera for camera in robot.features if camera in robot.cameras]
        self._features = {
            robot.own_key(columns.image(each)): robot.own_key(columns.features(each)) for each in encoded
        }
        self._score = pixels.scorer() if pixels else None
        self._scored = robot.own_key(columns.image(pixels.camera)) if pixels else None
        self._shown = set(robot.own_keys([*assembly.current_keys, *assembly.history_keys]))
        remembered = [columns.features(each) for each in encoded if each in assembly.history_cameras]
        self._remembered = {*robot.own_keys([*assembly.history_keys, *remembered]), columns.ACTION}
        self._shapes = {key: each.shape for key, each in robot.columns.items()}  # and later, as first seen
        if robot.datasets:
            self._shapes[columns.STATE] = (len(robot.state_names),)
            self._shapes[columns.PREVIOUS_ACTION] = (len(robot.action_names),)
        recorded = encoding.record.frame_shapes if encoding else {}
        self._encoded_shapes = {columns.image(camera): tuple(shape) for camera, shape in recorded.items()}

    def add(self, observation: Mapping[str, Any], *, is_video_demo: bool) -> None:
        """An observation that is refused leaves no trace."""
        if is_video_demo and self.executed:
            raise UsageError(
                "a video demonstration must come before execution; call reset() between episodes"
            )
        action = self._previous_action(observation, is_video_demo=is_video_demo)
        latest, scored = self._own_copies(observation)
        if self.step < 0:
            self._require_room(latest)
        step = self.execution_start + step_after(self.executed, self.assembly.pace)
        pixels = self.assembly.pixels
        if pixels and self._score and scored is not None and pixels.scored_steps(step)[-1] == step:
            self._scores.append(self._score(scored))

        self._shapes |= {key: value.shape for key, value in latest.items() if isinstance(value, np.ndarray)}
        if columns.TASK in observation:
            latest[columns.TASK] = observation[columns.TASK]
        if action is not None and self.assembly.robot.pairing == "action_first":
            latest[columns.ACTION] = action
        if action is not None and self.executed:
            # Where the action comes first, this is for the first frame alone, to which none led.
            self.latest.setdefault(columns.ACTION, action)
        for key in self.latest.keys() - self._remembered:
            del self.latest[key]
        self.step, self.latest = step, latest
        self.execution_start += is_video_demo
        self.executed += not is_video_demo
        if (history := self.assembly.history) is not None:
            self._remember(history)

    def _require_room(self, latest: Sample) -> None:
        history = self.assembly.history
        if history is not None:
            keys = self.assembly.robot.own_keys(self.assembly.history_keys)
            slot = sum(latest[key].nbytes for key in keys) // history.slots_per_frame
            size = slot * history.slots(self.assembly.clock)
            require_memory(f"one window of {history!r}", size, "use fewer frames, or a smaller image_size")

    def _remember(self, history: Sampler) -> None:
        self.past[self.step] = self.latest
        if history.needs_state:
            self._states.append(self.latest[columns.STATE])
        # Until the video ends, nobody knows which of its frames will be picked.
        if self.executed and type(history).retains is not Sampler.retains:
            held = np.fromiter(self.past, np.int64)
            now = only_declared(history, self.assembly.moment(self, self.step))
            for step in held[~history.retains(held, now)].tolist():
                del self.past[step]

    def _previous_action(self, observation: Mapping[str, Any], *, is_video_demo: bool) -> Any:
        key, robot = columns.PREVIOUS_ACTION, self.assembly.robot
        if not robot.past_actions:
            return None
        if observation.get(key) is None:
            if self.executed:
                raise UsageError(f"past_actions needs {key!r}, the action that led to this observation")
            return None
        if is_video_demo or not (self.executed or robot.pairing == "action_first"):
            cause = "a video demonstration shows no actions" if is_video_demo else "no action was played yet"
            raise UsageError(f"{cause}, so leave out {key!r}")
        return self._checked_shape(key, np.array(numbers(key, observation[key], np.float32)))

    def _own_copies(self, observation: Mapping[str, Any]) -> tuple[Sample, Pixels | None]:
        """What to keep, and the frame to score. Simulators reuse their arrays, so no caller's is kept."""
        always, sampled = self.assembly.required_keys
        latest: Sample = {}
        scored = None
        for key in (*always, *filter(observation.__contains__, sampled)):
            if key not in observation:
                raise UsageError(f"the observation lacks {key!r}; it has {', '.join(map(str, observation))}")
            if not key.startswith(columns.IMAGE_PREFIX):
                column = self.assembly.robot.columns.get(key)
                value = numbers(key, observation[key], column.dtype if column else np.float32)
                latest[key] = self._checked_shape(key, value.copy())
                continue
            frame = numbers(key, observation[key])
            if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
                raise UsageError(f"{key} must be (H, W, 3) uint8, not {frame.shape} {frame.dtype}")
            self._require_training_size(key, frame)
            if key in self._shown or key not in self._features:
                latest[key] = self._checked_shape(key, self._resized(frame))
            if key in self._features:  # encoders and their scores see frames as they were recorded
                latest[self._features[key]] = _Unencoded(frame.copy())
            if key == self._scored:
                scored = frame if key in self._features else latest[key]
        return latest, scored

    def _require_training_size(self, key: str, frame: Pixels) -> None:
        """Refuse a frame of another size. Resizing would hide that it comes from another camera setup."""
        expected = self._encoded_shapes.get(key, frame.shape)
        if key in self._features and frame.shape != expected:
            raise UsageError(f"{key} has shape {frame.shape}, but the cached frames had {expected}")
        recorded = self.assembly.robot.frame_shapes.get(key.removeprefix(columns.IMAGE_PREFIX))
        if not recorded or frame.shape in recorded:
            return
        if frame.shape[:2] == self._image_size and any(_is_padded(frame, shape) for shape in recorded):
            return  # the client has resized it as training did, which openpi's clients do
        raise UsageError(
            f"{key} has shape {frame.shape}, but the frames in training had "
            f"{' or '.join(map(str, recorded))}. Send frames of that size"
        )

    def _resized(self, frame: Pixels) -> Pixels:
        if not self._image_size:
            return frame.copy()
        resized = np.empty((*self._image_size, 3), np.uint8)
        resize_with_pad(frame, resized, fast=self._fast_resize)
        return resized

    def _checked_shape(self, key: str, value: NDArray[Any]) -> NDArray[Any]:
        if value.shape != (expected := self._shapes.get(key, value.shape)):
            raise UsageError(f"{key} has shape {value.shape}, after {expected} earlier or in training")
        return value

    def constants(self, step: int) -> Sample:
        return {columns.TASK: self.latest[columns.TASK]} if columns.TASK in self.latest else {}

    def rows(self, key: str, steps: Steps) -> NDArray[Any]:
        held = self._held(steps)
        if key.startswith(columns.FEATURES_PREFIX):
            self._encode_missing(key, held)
        like = self._now(key)
        rows = np.empty((len(held), *like.shape), like.dtype)
        for slot, values in enumerate(held):
            rows[slot] = 0 if values is None else values[key]
        return rows

    def actions(self, steps: Steps) -> NDArray[np.float32]:
        rows = np.zeros((len(steps), len(self.assembly.robot.action_names)), np.float32)
        for slot, values in enumerate(self._held(steps)):
            if values is not None:
                rows[slot] = values[columns.ACTION]
        return rows

    def tokens(self, camera: str, steps: Steps, positions: Steps) -> NDArray[Any]:
        key, held = columns.features(camera), self._held(steps)
        self._encode_missing(key, held)
        like = self.latest[key]
        tokens = np.zeros((len(held), like.shape[-1]), like.dtype)
        for slot, (values, position) in enumerate(zip(held, positions.tolist(), strict=True)):
            if values is not None:
                tokens[slot] = values[key].reshape(-1, like.shape[-1])[position]
        return tokens

    def _now(self, key: str) -> Any:
        if key not in self.latest:
            observed = key.replace(columns.FEATURES_PREFIX, columns.IMAGE_PREFIX)
            raise UsageError(f"the observation pushed last lacks {observed!r}, which a sample needs")
        return self.latest[key]

    def _held(self, steps: Steps) -> list[Sample | None]:
        """The values of each step. None for padding."""
        held = [self.latest if step == self.step else self.past.get(step) for step in steps.tolist()]
        for step, values in zip(steps.tolist(), held, strict=True):
            if values is None and step >= 0:
                unobserved = ", or no action led to that step" if self.assembly.pace > 1 else ""
                cause = f"picked step {step} after its `retains` had let it go{unobserved}"
                raise UsageError(f"{self.assembly.history!r} {cause}")
        return held

    def _encode_missing(self, key: str, held: Sequence[Sample | None]) -> None:
        """Encode, in one batch, those of these steps and of the current one that no sample needed before."""
        self._now(key)
        missing = {
            id(each): each for each in (*held, self.latest) if each and isinstance(each[key], _Unencoded)
        }
        if missing and (encoding := self._encoding):
            frames = np.stack([values[key].frame for values in missing.values()])
            encoded = encoding.record.encode(
                encoding.encoder, key.removeprefix(columns.FEATURES_PREFIX), frames
            )
            for values, row in zip(missing.values(), encoded, strict=True):
                values[key] = np.array(row)  # a view would keep the batch, which the encoder may reuse

    def states(self) -> NDArray[np.float32]:
        return np.array(self._states)

    def scores(self, pixels: PixelUse) -> NDArray[np.float32]:
        return np.array(self._scores)

    def subtask_starts(self) -> Sequence[int]:
        return ()  # a buffer takes no oracle


def _is_padded(frame: Pixels, original: tuple[int, ...]) -> bool:
    """Whether `frame` is black wherever resizing a frame of the shape `original` puts padding."""
    picture = np.ones((*fitted_size(original, frame.shape), 3), np.uint8)
    placed = np.empty(frame.shape, np.uint8)
    resize_with_pad(picture, placed, picture.shape[:2])
    return not frame[placed == 0].any()


def numbers(name: str, value: object, dtype: Any = None) -> NDArray[Any]:
    """A caller's value as an array, which may still be the caller's."""
    if value is None:  # which NumPy would read as NaN
        raise UsageError(f"{name} must be an array of numbers, not None")
    try:
        return np.asarray(value, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"{name} must be an array of numbers: {error}") from error
