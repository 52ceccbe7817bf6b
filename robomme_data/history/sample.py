"""The one assembly of a policy's inputs. Training and rollout differ only in where the values come from."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from robomme_data import columns
from robomme_data.errors import UsageError, plain_scalar, unknown_choice
from robomme_data.history.sampler import Moment, PixelUse, Sample, Sampler, Steps, checked_steps


class EpisodeValues(Protocol):
    """Where one episode's values come from: a dataset's files, or what was pushed at rollout."""

    @property
    def execution_start(self) -> int: ...

    def constants(self) -> Sample:
        """The values that have no history, such as `task`."""

    def rows(self, key: str, steps: Steps) -> Any:
        """A new array with a row per step. Padding is zeros, never frame 0, which may be the cue."""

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
        current = _chosen_cameras(cameras, available, available)
        past = _chosen_cameras(history_cameras, current, available)
        if history is None:
            return cls(None, clock, current, [], None)
        pixels = history.pixel_use(past, available)
        return cls(history, clock, current, [pixels.camera] if pixels and past else past, pixels)

    @cached_property
    def current_keys(self) -> list[str]:
        """The keys that a sample holds of the current step."""
        return [*map(columns.image, self.cameras), columns.STATE]

    @cached_property
    def history_keys(self) -> dict[str, str]:
        """The keys that a sample holds of each picked step, and the key of their history."""
        images = {columns.image(camera): columns.history_images(camera) for camera in self.history_cameras}
        return {} if self.history is None else {columns.STATE: columns.HISTORY_STATE, **images}

    @property
    def observed_keys(self) -> list[str]:
        """The keys that an observation must have."""
        scored = [columns.image(self.pixels.camera)] if self.pixels else []
        return list(dict.fromkeys([*self.current_keys, *self.history_keys, *scored]))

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

    def samples(
        self, places: Iterable[tuple[EpisodeValues, int]], fill: Callable[[], None] = lambda: None
    ) -> list[Sample]:
        """The inputs at each episode and step.

        `rows` may hand out frames that are still empty. `fill` is called once, to decode them all together.
        """
        samples, whole_frames = [], []
        for values, step in places:
            now = np.array([step])
            sample = {key: values.rows(key, now)[0] for key in self.current_keys}
            sample |= values.constants() | self.indices(values, step)
            for key, history_key in self.history_keys.items():
                steps = sample[columns.HISTORY_STEPS]
                if self.pixels and self.decode and key == columns.image(self.pixels.camera):
                    distinct = np.unique(steps[steps >= 0])
                    frames = dict(zip(distinct.tolist(), values.rows(key, distinct), strict=True))
                    whole_frames.append((self.pixels, sample, frames))
                else:
                    sample[history_key] = values.rows(key, steps)
            samples.append(sample)
        fill()
        for pixels, sample, frames in whole_frames:
            sample |= pixels.images(sample, frames)
        return samples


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


def cameras_in(keys: Iterable[object]) -> list[str]:
    prefix = columns.IMAGE_PREFIX
    return [key.removeprefix(prefix) for key in keys if isinstance(key, str) and key.startswith(prefix)]


def _chosen_cameras(
    wanted: str | Iterable[str] | None, default: Sequence[str], available: Sequence[str]
) -> list[str]:
    names = camera_names(wanted)
    for camera in names or ():
        if camera not in available:
            raise unknown_choice("camera", camera, available)
    return list(default) if names is None else names
