"""The rollout side of a history window. It needs NumPy alone, and Pillow to resize."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data import columns
from robomme_data.core.clocks import Number, exact, plain_number, step_after, steps_per_action
from robomme_data.errors import UsageError, true_or_false
from robomme_data.history.sample import Assembly, camera_names, cameras_in
from robomme_data.history.sampler import (
    Moment,
    PixelUse,
    Sample,
    Sampler,
    Steps,
    checked_steps,
    require_sampler,
)
from robomme_data.history.samplers import Anchored, Recent, Recurrent
from robomme_data.media.resize import ImageSize, height_and_width, resize_with_pad

# Actions played, at which a sampler is tried: early on, and when even a long window is full.
_TRIED = (*range(256), *range(100_000, 100_064))


class HistoryBuffer:
    """Gives a policy at rollout the inputs that `load_windows` gave it in training.

    `windows.buffer()` makes the one that matches. Push every frame of a video demonstration, the first
    observation, and then one after each action played.

    Args:
        history: Picks the past steps. None gives single frames.
        clock: Recorded steps a second, as in `windows.clock`.
        cameras: The cameras of the current frame. The default is all that the first observation has.
        history_cameras: The cameras of the history. The default is `cameras`.
        image_size: A side or (height, width) to resize to, with padding.
        action_fps: The rate of the actions. Each covers `clock / action_fps` of the steps in `history.steps`.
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
    ) -> None:
        self.history = history
        self.clock = exact("clock (such as windows.clock)", clock)
        self._pace = steps_per_action(self.clock, action_fps)
        if history is not None:
            require_sampler(history)
            history.slots(self.clock)
            _require_playable(history, self.clock, self._pace)
        self._cameras = camera_names(cameras), [] if history is None else camera_names(history_cameras)
        self._image_size = None if image_size is None else height_and_width(image_size)
        self.reset()

    def reset(self) -> None:
        """Forget everything. Call it before each episode."""
        self._rollout: _Rollout | None = None

    def __len__(self) -> int:
        """The number of steps that it holds."""
        return len(self._rollout.past) if self._rollout else 0

    def push(self, observation: Mapping[str, Any], is_video_demo: bool = False) -> None:  # noqa: FBT001, FBT002
        """Add the next step.

        Args:
            observation: `observation.state`, any `observation.images.<camera>`, and perhaps `task`.
            is_video_demo: True for a frame of the video demonstration before execution.
        """
        if not isinstance(observation, Mapping):
            raise UsageError(f"an observation is a dict of arrays, not a {type(observation).__name__}")
        is_video_demo = true_or_false("is_video_demo", is_video_demo)
        rollout = self._rollout or _Rollout(
            Assembly.choose(self.history, self.clock, *self._cameras, cameras_in(observation)), self._pace
        )
        if is_video_demo and rollout.executed:
            raise UsageError(
                "a video demonstration must come before execution; call reset() between episodes"
            )
        latest = {
            key: self._own_copy(observation, key, rollout.latest) for key in rollout.assembly.observed_keys
        }
        if columns.TASK in observation:
            latest[columns.TASK] = observation[columns.TASK]
        rollout.add(latest, is_video_demo=is_video_demo)
        self._rollout = rollout

    def sample(self) -> Sample:
        """The inputs for the step pushed last, under the keys of a training sample."""
        if self._rollout is None:
            raise UsageError("push an observation first")
        return self._rollout.assembly.samples([(self._rollout, self._rollout.step)])[0]

    def _own_copy(self, observation: Mapping[str, Any], key: str, before: Sample) -> NDArray[Any]:
        """Simulators reuse their arrays, so nothing of the caller's is kept."""
        if key not in observation:
            raise UsageError(f"the observation lacks {key!r}; it has {', '.join(map(str, observation))}")
        if observation[key] is None:  # which NumPy would read as NaN
            raise UsageError(f"{key} must be an array of numbers, not None")
        is_image = key.startswith(columns.IMAGE_PREFIX)
        try:
            value = np.array(observation[key], None if is_image else np.float32)
        except (TypeError, ValueError) as error:
            raise UsageError(f"{key} must be an array of numbers: {error}") from error
        if is_image:
            if value.dtype != np.uint8 or value.ndim != 3 or value.shape[2] != 3 or not value.size:
                raise UsageError(f"{key} must be (H, W, 3) uint8, not {value.shape} {value.dtype}")
            if self._image_size:
                frame, value = value, np.empty((*self._image_size, 3), np.uint8)
                resize_with_pad(frame, value)
        if key in before and value.shape != before[key].shape:
            raise UsageError(f"{key} has shape {value.shape}, after {before[key].shape} earlier")
        return value

    def __repr__(self) -> str:
        thinned = f", action_fps={self.clock / self._pace}" if self._pace > 1 else ""
        return f"HistoryBuffer({self.history!r}, clock={self.clock}{thinned}, holding {len(self)} steps)"


class _Rollout:
    """The `EpisodeValues` of a running episode: what was pushed, as far as the sampler can still need it."""

    def __init__(self, assembly: Assembly, pace: Fraction) -> None:
        self.assembly, self._pace = assembly, pace
        self.step = -1
        self.execution_start = 0
        self.executed = 0  # observations pushed after the video demonstration
        self.latest: Sample = {}
        self.past: dict[int, Sample] = {}
        self._states: list[NDArray[np.float32]] = []
        self._scores: list[NDArray[np.float32]] = []
        self._score = assembly.pixels.scorer() if assembly.pixels else None

    def add(self, latest: Sample, *, is_video_demo: bool) -> None:
        self.step, self.latest = self.execution_start + step_after(self.executed, self._pace), latest
        self.execution_start += is_video_demo
        self.executed += not is_video_demo
        history, pixels = self.assembly.history, self.assembly.pixels
        if history is None:
            return
        self.past[self.step] = {key: latest[key] for key in self.assembly.history_keys}
        if history.needs_state:
            self._states.append(latest[columns.STATE])
        if pixels and self._score and pixels.scored_steps(self.step)[-1] == self.step:
            self._scores.append(self._score(latest[columns.image(pixels.camera)]))
        if not is_video_demo:  # until the video ends, nobody knows which of its frames will be picked
            held = np.fromiter(self.past, np.int64)
            for step in held[~history.retains(held, self.assembly.moment(self, self.step))].tolist():
                del self.past[step]

    def constants(self) -> Sample:
        return {columns.TASK: self.latest[columns.TASK]} if columns.TASK in self.latest else {}

    def rows(self, key: str, steps: Steps) -> NDArray[Any]:
        rows = np.zeros((len(steps), *self.latest[key].shape), self.latest[key].dtype)
        for slot, step in enumerate(steps.tolist()):
            if step == self.step:
                rows[slot] = self.latest[key]
            elif step in self.past:
                rows[slot] = self.past[step][key]
            elif step >= 0:
                unobserved = ", or no action led to that step" if self._pace > 1 else ""
                cause = f"picked step {step} after its `retains` had let it go{unobserved}"
                raise UsageError(f"{self.assembly.history!r} {cause}")
        return rows

    def states(self) -> NDArray[np.float32]:
        return np.array(self._states)

    def scores(self, pixels: PixelUse) -> NDArray[np.float32]:
        return np.array(self._scores)

    def subtask_starts(self) -> Sequence[int]:
        return ()  # a buffer takes no oracle


def _require_playable(history: Sampler, clock: Fraction, pace: Fraction) -> None:
    """Refuse a sampler that a rollout cannot serve, and name a similar one that it can."""
    if history.oracle:
        cause = f"{history!r} is an oracle: it needs labels, which do not exist at rollout"
    elif pace > 1 and not _picks_only_observed_steps(history, clock, pace):
        cause = (
            f"with action_fps={plain_number('action_fps', clock / pace)} a rollout observes one step in "
            f"{pace}, and {history!r} needs steps in between"
        )
    else:
        return
    raise UsageError(f"{cause}. A sampler that would match: {_similar(history, clock, pace.numerator)!r}")


def _picks_only_observed_steps(history: Sampler, clock: Fraction, pace: Fraction) -> bool:
    if history.reads_episode:  # it looks at the steps in between, whichever it then picks
        return False
    for actions in _TRIED:
        for step in checked_steps(history, Moment(step_after(actions, pace), clock)).tolist():
            if step > 0 and step_after(-(-step * pace.denominator // pace.numerator), pace) != step:
                return False
    return True


def _similar(history: Sampler, clock: Fraction, period: int) -> Sampler:
    """Observed steps repeat every `period`, so any stride that is a multiple of it meets only those."""

    def rounded(stride: Fraction | int) -> int:
        return period * max(1, round(Fraction(stride, period)))

    slots = history.slots(clock)
    if isinstance(history, Recent):
        return Recent(frames=slots, stride=rounded(Fraction(history.span(clock), max(1, slots - 1))))
    if isinstance(history, Recurrent):
        return replace(history, stride=rounded(history.stride))
    if isinstance(history, Anchored):
        inner = _similar(history.inner, clock, period)
        return inner if isinstance(inner, Anchored) else Anchored(inner)
    frames = math.ceil(slots / history.slots_per_frame)
    return Anchored(Recent(frames=max(1, frames - 1), stride=period))
