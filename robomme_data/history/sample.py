"""The one assembly of a policy's inputs. Training and rollout differ only in where the values come from."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from fractions import Fraction
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.errors import UsageError, plain_scalar, unknown_choice
from robomme_data.history.robot import Robot
from robomme_data.history.sampler import PADDING, Moment, PixelUse, Sample, Sampler, Steps, checked_steps

Transform = Callable[[Sample], Mapping[str, Any]]


class EpisodeValues(Protocol):
    """Where one episode's values come from: a dataset's files, or what was pushed at rollout.

    Keys and cameras have the robot's own names here.
    """

    @property
    def execution_start(self) -> int: ...

    def constants(self, step: int) -> Sample:
        """The values that have no history, such as `task`."""

    def rows(self, key: str, steps: Steps) -> Any:
        """A new array with a row per step. Padding is zeros, never frame 0, which may be the cue."""

    def actions(self, steps: Steps) -> NDArray[np.float32]:
        """Likewise, the action that is paired with each step."""

    def tokens(self, camera: str, steps: Steps, positions: Steps) -> NDArray[Any]:
        """Likewise, one token of each step's features."""

    def states(self) -> NDArray[np.float32]:
        """A row per step from step 0. Like the next two, it may run past the current step."""

    def scores(self, pixels: PixelUse) -> NDArray[np.float32]: ...

    def subtask_starts(self) -> Sequence[int]: ...


@dataclass(frozen=True)
class Assembly:
    """Which inputs a sample has, and how they follow from an episode's values."""

    history: Sampler | None
    clock: Fraction
    cameras: Sequence[str]
    history_cameras: Sequence[str]
    pixels: PixelUse | None
    pace: Fraction = Fraction(1)  # recorded steps an action
    robot: Robot = field(default_factory=Robot)
    decode: bool = True  # False where frames come as encoded bytes

    @classmethod
    def choose(
        cls,
        history: Sampler | None,
        clock: Fraction,
        cameras: str | Iterable[str] | None,
        history_cameras: str | Iterable[str] | None,
        available: Sequence[str],
    ) -> "Assembly":
        """Check a caller's cameras against those that exist, and fill in the defaults."""
        current = chosen_cameras(cameras, available, available)
        past = chosen_cameras(history_cameras, current, available)
        if history is None:
            return cls(None, clock, current, [], None)
        pixels = history.pixel_use(past, available)
        return cls(history, clock, current, [pixels.camera] if pixels and past else past, pixels)

    def __reduce__(self) -> tuple[Any, ...]:
        return Assembly, tuple(getattr(self, each.name) for each in fields(self))  # without what is cached

    @cached_property
    def current_keys(self) -> list[str]:
        """The keys that a sample holds of the current step, but for its features."""
        return [*map(columns.image, self.cameras), columns.STATE, *self.robot.columns]

    @cached_property
    def history_keys(self) -> list[str]:
        """The same for each picked step."""
        images = [columns.image(each) for each in self.history_cameras if each not in self.robot.features]
        return [] if self.history is None else [columns.STATE, *self.robot.columns, *images]

    @cached_property
    def history_images(self) -> list[str]:
        """Those of them that are frames, by the robot's own keys."""
        return self.robot.own_keys(map(columns.image, cameras_in(self.history_keys)))

    @cached_property
    def required_keys(self) -> tuple[list[str], list[str]]:
        """The keys that the robot must observe at every step, and those that only a sampled step needs."""
        watched = [*self.history_cameras, *([self.pixels.camera] if self.pixels else [])]
        always = self.robot.own_keys([columns.STATE, *self.history_keys, *map(columns.image, watched)])
        now = self.robot.own_keys([*self.current_keys, *map(columns.image, self.robot.features)])
        return always, [key for key in now if key not in always]

    @cached_property
    def action_lag(self) -> int:
        """The rows from a step to its action: the first of its chunk, or the one that led to the step."""
        return int(self.pace) - 1 if self.robot.pairing == "observation_first" else 0

    def moment(self, values: EpisodeValues, step: int) -> Moment:
        """What the sampler declares that it needs, cut at `step` so that it cannot look ahead."""
        history, pixels = self.history, self.pixels
        starts = values.subtask_starts() if history is not None and history.oracle else ()
        return Moment(
            step,
            self.clock,
            min(values.execution_start, step),  # during the demonstration, its length is still in the future
            tuple(starts[: bisect_right(starts, step)]),
            values.scores(pixels)[: len(pixels.scored_steps(step))] if pixels else None,
            values.states()[: step + 1].copy() if history is not None and history.needs_state else None,
        )

    def indices(self, values: EpisodeValues, step: int) -> Sample:
        """The keys that tell what the sampler picks."""
        if self.history is None:
            return {}
        now = self.moment(values, step)
        picked = (
            self.pixels.indices(now)
            if self.pixels
            else {columns.HISTORY_STEPS: checked_steps(self.history, now)}
        )
        return picked | {columns.HISTORY_MASK: picked[columns.HISTORY_STEPS] >= 0}

    def start(self, values: EpisodeValues, step: int) -> Callable[[], Sample]:
        """Gather the inputs at a step, and return a function that gives them.

        `rows` may hand out frames that are still empty. Call the function once they are decoded.
        """
        now = np.array([step])
        sample = {key: self._rows(values, key, now)[0] for key in self.current_keys}
        sample |= values.constants(step) | self.indices(values, step) | self.robot.masks()
        steps, pixels, frames = sample.get(columns.HISTORY_STEPS, now), self.pixels, None
        for key in self.history_keys:
            if pixels and self.decode and key == columns.image(pixels.camera):
                distinct = np.unique(steps[steps >= 0])
                frames = dict(zip(distinct.tolist(), self._rows(values, key, distinct), strict=True))
            else:
                sample[columns.history(key)] = self._rows(values, key, steps)
        for camera in self.robot.features:
            sample |= self._features(values, camera, sample, now)
        if self.robot.past_actions:
            is_played = (steps >= values.execution_start) & (steps + self.action_lag < step)
            played = values.actions(np.where(is_played, steps, PADDING))
            sample[columns.HISTORY_ACTION] = self.robot.padded(played)
            sample[columns.HISTORY_ACTION_MASK] = is_played
        return lambda: sample | pixels.images(sample, frames) if pixels and frames else sample

    def _features(self, values: EpisodeValues, camera: str, indices: Sample, now: Steps) -> Sample:
        key = columns.features(camera)
        if camera not in self.history_cameras:
            return {key: self._rows(values, key, now)[0, ...]}
        steps = indices[columns.HISTORY_STEPS]
        if self.pixels:
            past = values.tokens(self.robot.cameras[camera], steps, indices[columns.HISTORY_POSITIONS])
            return {key: self._rows(values, key, now)[0], columns.history(key): past}
        rows = self._rows(values, key, np.concatenate([steps, now]))  # one read, or one batch to encode
        return {key: rows[-1, ...], columns.history(key): rows[:-1]}

    def _rows(self, values: EpisodeValues, key: str, steps: Steps) -> Any:
        if absent := self.robot.absent.get(key):
            is_encoded = not self.decode and key.startswith(columns.IMAGE_PREFIX)
            return [b""] * len(steps) if is_encoded else absent.zeros(len(steps))
        rows = values.rows(self.robot.own_key(key), steps)
        return self.robot.padded(rows) if key == columns.STATE else rows


def require_transform(transform: object) -> None:
    if not (transform is None or callable(transform)):
        raise UsageError(f"transform must be a function from a sample to a sample, not {transform!r}")


def transformed(sample: Sample, transform: Transform | None) -> Sample:
    result = sample if transform is None else transform(sample)
    if not isinstance(result, Mapping):
        raise UsageError(f"transform must return the sample as a dict, not a {type(result).__name__}")
    return result if isinstance(result, dict) else dict(result)


def listed_names(wanted: str | Iterable[str] | None, what: str, example: str) -> list[str] | None:
    """A list without repeats, from one name or any collection of names."""
    if wanted is None:
        return None
    given = plain_scalar(wanted)
    is_collection = isinstance(given, Iterable) and not isinstance(given, str)
    names = [plain_scalar(name) for name in (given if is_collection else [given])]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"{what} are chosen by name, such as [{example!r}], not by {wanted!r}")
    return list(dict.fromkeys(names))


def camera_names(wanted: str | Iterable[str] | None) -> list[str] | None:
    return listed_names(wanted, "cameras", "cam_head")


def cameras_in(keys: Iterable[object]) -> list[str]:
    prefix = columns.IMAGE_PREFIX
    return [key.removeprefix(prefix) for key in keys if isinstance(key, str) and key.startswith(prefix)]


def chosen_cameras(
    wanted: str | Iterable[str] | None, default: Sequence[str], available: Sequence[str]
) -> list[str]:
    names = camera_names(wanted)
    for camera in names or ():
        if camera not in available:
            raise unknown_choice("camera", camera, available)
    return list(default) if names is None else names
