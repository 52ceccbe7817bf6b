"""`Assembly`: the one piece of code that builds a policy's inputs.

Training and rollout differ only in where an episode's values come from, which `EpisodeValues` hides.
A *slot* is one position in the history. It has a past step, or padding.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError, as_plain_scalar, make_choice_error
from robomme_data.history.robot import Robot
from robomme_data.history.sampler import PADDING, Moment, PixelUse, Sample, Sampler, Steps, pick_checked_steps

Transform = Callable[[Sample], Mapping[str, Any]]


class SamplerValues(Protocol):
    """The values of one episode by which a sampler may choose its steps.

    They may include later steps. The `Assembly` removes those before a sampler sees the values.
    """

    @property
    def execution_start(self) -> int:
        """The first step after the video demonstration."""

    def states(self) -> NDArray[np.float32]:
        """Return the state at each step, from step 0."""

    def scores(self, pixels: PixelUse) -> NDArray[np.float32]:
        """Return a row of scores for each step that `pixels` scores."""

    def subtask_starts(self) -> Sequence[int]:
        """Return the first step of each subtask, in rising order."""


class EpisodeValues(SamplerValues, Protocol):
    """All values of one episode: a dataset's files in training, or what was pushed at rollout.

    Keys and cameras have their recorded names here. Each `read_` method that takes steps returns a new array
    with a row for each. Padding gives zeros and never frame 0, which may show the cue.
    """

    def read_instruction(self, step: int) -> Sample:
        """Return the key `task` with the instruction, or nothing if there is none."""

    def read_rows(self, key: str, steps: Steps) -> Any:
        """Return the values of an observation's key at these steps."""

    def read_actions(self, steps: Steps) -> NDArray[np.float32]:
        """Return the recorded action that belongs to each of these steps."""

    def read_tokens(self, camera: str, steps: Steps, positions: Steps) -> NDArray[Any]:
        """Return one token of each step's features, by its position in the grid."""


class RequiredKeys(NamedTuple):
    """The robot keys that observations must have."""

    every_step: list[str]
    sampled_step: list[str]  # These are needed only at a step for which a sample is made.


class PendingSample(NamedTuple):
    """A sample whose frames may not be decoded yet.

    A loader first collects the requests for all frames of a batch, and then reads those frames together.
    """

    inputs: Sample
    pixels: PixelUse | None
    frames_to_cut: Mapping[int, Pixels]  # The frame of each picked step, for a sampler of patches.

    def finish(self) -> Sample:
        """Return the sample. Call this once the frames are decoded."""
        if self.pixels and self.frames_to_cut:
            return self.inputs | self.pixels.cut_images(self.inputs, self.frames_to_cut)
        return self.inputs


@dataclass(frozen=True)
class Assembly:
    """Which inputs a sample has, and how they follow from an episode's values.

    Attributes:
        history: The sampler, or None for samples without a history.
        clock: Recorded steps per second.
        cameras: The cameras of the current step.
        history_cameras: The cameras of the history.
        pixels: How the sampler uses frames, if it does.
        pace: How many recorded steps one action covers.
        robot: How the robot's values become those of a sample.
        decode: False if frames are given as encoded bytes.
    """

    history: Sampler | None
    clock: Fraction
    cameras: Sequence[str]
    history_cameras: Sequence[str]
    pixels: PixelUse | None
    pace: Fraction = Fraction(1)
    robot: Robot = field(default_factory=Robot)
    decode: bool = True

    @classmethod
    def choose(
        cls,
        history: Sampler | None,
        clock: Fraction,
        cameras: str | Iterable[str] | None,
        history_cameras: str | Iterable[str] | None,
        available: Sequence[str],
    ) -> "Assembly":
        """Return an assembly with a caller's choice of cameras, which must be among the `available` ones.

        By default the current step has all cameras, and the history has those of the current step.
        """
        current_cameras = choose_cameras(cameras, default=available, available=available)
        past_cameras = choose_cameras(history_cameras, default=current_cameras, available=available)
        if history is None:
            return cls(None, clock, current_cameras, history_cameras=[], pixels=None)
        pixels = history.pixel_use(past_cameras, available)
        if pixels and past_cameras:  # Patches come from one camera only.
            past_cameras = [pixels.camera]
        return cls(history, clock, current_cameras, past_cameras, pixels)

    @cached_property
    def current_keys(self) -> list[str]:
        """The observation's keys that a sample has for the current step, apart from features."""
        return [*map(columns.image, self.cameras), columns.STATE, *self.robot.columns]

    @cached_property
    def history_keys(self) -> list[str]:
        """The observation's keys that a sample has for each slot of the history, apart from features."""
        if self.history is None:
            return []
        cameras = [camera for camera in self.history_cameras if camera not in self.robot.features]
        return [columns.STATE, *self.robot.columns, *map(columns.image, cameras)]

    @cached_property
    def future_keys(self) -> list[str]:
        """The observation's keys whose future can be a target. As in the history, features replace frames."""
        cameras = [camera for camera in self.cameras if camera not in self.robot.features]
        return [*map(columns.image, cameras), *map(columns.features, self.robot.features), columns.STATE]

    @cached_property
    def history_image_keys(self) -> list[str]:
        """The robot keys of the cameras whose frames are in the history."""
        return self.robot.to_robot_keys(map(columns.image, list_cameras(self.history_keys)))

    @cached_property
    def required_keys(self) -> RequiredKeys:
        """The robot keys that observations must have."""
        watched_cameras = list(self.history_cameras)
        if self.pixels:
            watched_cameras.append(self.pixels.camera)
        past_keys = [columns.STATE, *self.history_keys, *map(columns.image, watched_cameras)]
        current_keys = [*self.current_keys, *map(columns.image, self.robot.features)]

        every_step = self.robot.to_robot_keys(past_keys)
        sampled_step = [key for key in self.robot.to_robot_keys(current_keys) if key not in every_step]
        return RequiredKeys(every_step, sampled_step)

    @cached_property
    def action_lag(self) -> int:
        """How many rows after a step its action is recorded.

        If the observation comes first, a step's action is the first one of its chunk. At a pace of 3 that is
        recorded 2 rows later. If the action comes first, it is the one that led to the step, in the same row.
        """
        if self.robot.pairing == "observation_first":
            return int(self.pace) - 1
        return 0

    def make_moment(self, values: SamplerValues, step: int) -> Moment:
        """Return what the sampler declares that it needs. It has nothing from after `step`."""
        subtask_starts: Sequence[int] = ()
        patch_scores = None
        states = None
        if self.history is not None and self.history.oracle:
            all_starts = values.subtask_starts()
            subtask_starts = all_starts[: bisect_right(all_starts, step)]
        if self.pixels:
            scored_count = len(self.pixels.scored_steps(step))
            patch_scores = values.scores(self.pixels)[:scored_count]
        if self.history is not None and self.history.needs_state:
            states = values.states()[: step + 1].copy()
        # During the video demonstration, its length still lies in the future.
        execution_start = min(values.execution_start, step)
        return Moment(
            step,
            self.clock,
            execution_start,
            tuple(subtask_starts),
            patch_scores,
            states,
            robot_type=self.robot.robot_type,
            state_names=self.robot.state_names,
        )

    def indices(self, values: SamplerValues, step: int) -> Sample:
        """Return the sampler's picks: `history.steps`, `history.mask`, and any `history.positions`."""
        if self.history is None:
            return {}
        now = self.make_moment(values, step)
        if self.pixels:
            picks = self.pixels.pick(now)
        else:
            picks = {columns.HISTORY_STEPS: pick_checked_steps(self.history, now)}
        picks[columns.HISTORY_MASK] = picks[columns.HISTORY_STEPS] >= 0
        return picks

    def start_sample(self, values: EpisodeValues, step: int) -> PendingSample:
        """Gather a policy's inputs at one step."""
        current_step = np.array([step])
        inputs = {key: self.read_sample_rows(values, key, current_step)[0] for key in self.current_keys}
        inputs |= values.read_instruction(step)
        inputs |= self.indices(values, step)
        inputs |= self.robot.describe_in_sample()
        if self.history is not None:
            inputs[columns.HISTORY_AGE] = self._compute_ages(inputs[columns.HISTORY_STEPS], step)

        frames_to_cut = {}
        for key in self.history_keys:
            steps = inputs[columns.HISTORY_STEPS]
            if self._is_cut_into_patches(key):
                frames_to_cut = self._read_each_frame_once(values, key, steps)
            else:
                inputs[columns.history(key)] = self.read_sample_rows(values, key, steps)
        for camera in self.robot.features:
            inputs |= self._read_features(values, camera, inputs, current_step)
        if self.robot.past_actions:
            inputs |= self._read_past_actions(values, inputs.get(columns.HISTORY_STEPS, current_step), step)
        return PendingSample(inputs, self.pixels, frames_to_cut)

    def _compute_ages(self, steps: Steps, current_step: int) -> NDArray[np.float32]:
        """Return how many seconds before the current step each slot lies, with 0 for padding."""
        ages = ((current_step - steps) / float(self.clock)).astype(np.float32)
        ages[steps < 0] = 0
        return ages

    def _is_cut_into_patches(self, key: str) -> bool:
        return self.pixels is not None and self.decode and key == columns.image(self.pixels.camera)

    def _read_each_frame_once(self, values: EpisodeValues, key: str, steps: Steps) -> dict[int, Pixels]:
        distinct_steps = np.unique(steps[steps >= 0])
        frames = self.read_sample_rows(values, key, distinct_steps)
        return dict(zip(distinct_steps.tolist(), frames, strict=True))

    def _read_features(
        self, values: EpisodeValues, camera: str, picks: Sample, current_step: Steps
    ) -> Sample:
        # Indexing with `...` gives an array even if a step's features are a single number.
        key = columns.features(camera)
        if camera not in self.history_cameras:
            return {key: self.read_sample_rows(values, key, current_step)[0, ...]}

        steps = picks[columns.HISTORY_STEPS]
        if self.pixels:
            tokens = values.read_tokens(self.robot.cameras[camera], steps, picks[columns.HISTORY_POSITIONS])
            return {key: self.read_sample_rows(values, key, current_step)[0], columns.history(key): tokens}

        # The history and the current step together take one read in training, and one batch at rollout.
        rows = self.read_sample_rows(values, key, np.concatenate([steps, current_step]))
        return {key: rows[-1, ...], columns.history(key): rows[:-1]}

    def _read_past_actions(self, values: EpisodeValues, steps: Steps, current_step: int) -> Sample:
        is_executed = steps >= values.execution_start  # A video demonstration never shows its actions.
        is_finished = steps + self.action_lag < current_step  # A later action would reveal the target.
        is_played = is_executed & is_finished
        played_steps = np.where(is_played, steps, PADDING)
        recorded_actions = values.read_actions(played_steps)
        actions = self.robot.normalize_and_pad(columns.HISTORY_ACTION, recorded_actions, played_steps)
        return {columns.HISTORY_ACTION: actions, columns.HISTORY_ACTION_MASK: is_played}

    def read_sample_rows(self, values: EpisodeValues, key: str, steps: Steps) -> Any:
        """Return the values of an observation's key at these steps, in the form that a sample has."""
        if key in self.robot.absent:
            if key.startswith(columns.IMAGE_PREFIX) and not self.decode:
                return [b""] * len(steps)
            return self.robot.absent[key].make_zeros(len(steps))
        rows = values.read_rows(self.robot.to_robot_key(key), steps)
        return self.robot.normalize_and_pad(key, rows, steps) if key == columns.STATE else rows


def require_transform(transform: object) -> None:
    """Raise `UsageError` if the argument `transform` is neither a function nor None."""
    if transform is not None and not callable(transform):
        raise UsageError(f"transform must be a function from a sample to a sample, not {transform!r}")


def apply_transform(sample: Sample, transform: Transform | None) -> Sample:
    """Apply the user's transform, if there is one, and return its result as a dict."""
    if transform is None:
        return sample
    result = transform(sample)
    if not isinstance(result, Mapping):
        raise UsageError(f"transform must return the sample as a dict, not a {type(result).__name__}")
    return result if isinstance(result, dict) else dict(result)


def list_names(value: object, what: str, example: str) -> list[str]:
    """Return an argument that is one name or any collection of names as a list without repeats."""
    plain_value = as_plain_scalar(value)
    is_collection = isinstance(plain_value, Iterable) and not isinstance(plain_value, str)
    items = plain_value if is_collection else [plain_value]
    names = [as_plain_scalar(item) for item in items]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"{what} are chosen by name, such as [{example!r}], not by {value!r}")
    return list(dict.fromkeys(names))


def as_camera_names(wanted: str | Iterable[str] | None) -> list[str] | None:
    """Return an argument that names cameras as a list. None stays None."""
    return None if wanted is None else list_names(wanted, "cameras", example="cam_head")


def choose_cameras(
    wanted: str | Iterable[str] | None, default: Sequence[str], available: Sequence[str]
) -> list[str]:
    """Return the wanted cameras, or the default for None. Raise `UsageError` for an unknown camera."""
    cameras = as_camera_names(wanted)
    if cameras is None:
        return list(default)
    for camera in cameras:
        if camera not in available:
            raise make_choice_error("camera", camera, available)
    return cameras


def list_cameras(keys: Iterable[object]) -> list[str]:
    """Return the camera of each key that has the form `observation.images.<camera>`."""
    prefix = columns.IMAGE_PREFIX
    return [key.removeprefix(prefix) for key in keys if isinstance(key, str) and key.startswith(prefix)]
