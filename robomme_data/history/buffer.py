"""The rollout side of a history window. It needs NumPy alone, and Pillow to resize."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data import columns
from robomme_data.core.clocks import Number, exact
from robomme_data.errors import UsageError, true_or_false
from robomme_data.history.pacing import require_playable, step_after, steps_per_action
from robomme_data.history.sample import (
    Sample,
    camera_names,
    chosen_cameras,
    cut_patches,
    gathered,
    history_indices,
    require_sampler,
    scoring_camera,
)
from robomme_data.history.sampler import Moment, Sampler
from robomme_data.history.token_drop import PatchScorer, TokenDrop, scored_steps
from robomme_data.media.resize import ImageSize, height_and_width, resize_with_pad


class HistoryBuffer:
    """Gives a policy at rollout the inputs that `load_windows` gave it in training.

    `windows.buffer()` makes the one that matches. The arguments mean what they do in `load_windows`, with
    the cameras of the observations as default. `clock` is the recorded steps a second, `windows.clock`.

    Push every frame of a video demonstration, the first observation, and then one after each action played.
    With `action_fps`, an action covers `clock / action_fps` recorded steps, and `history.steps` counts those.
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
            require_playable(history, self.clock, self._pace)
        self._wanted = [camera_names(cameras), [] if history is None else camera_names(history_cameras)]
        self._image_size = None if image_size is None else height_and_width(image_size)
        self.reset()

    def reset(self) -> None:
        """Forget everything. Call it before each episode."""
        self._step = -1
        self._execution_start = 0
        self._executed = 0  # observations pushed after the video demonstration
        self._latest: Sample = {}
        self._past: dict[int, dict[str, NDArray[Any]]] = {}
        self._scorer = PatchScorer()
        self._scores: list[NDArray[np.float32]] = []

    def __len__(self) -> int:
        """The number of steps that it holds."""
        return len(self._past)

    def push(self, observation: Mapping[str, Any], is_video_demo: bool = False) -> None:  # noqa: FBT001, FBT002
        """Add the next step: `observation.state`, any `observation.images.<camera>`, perhaps `task`."""
        if not isinstance(observation, Mapping):
            raise UsageError(f"an observation is a dict of arrays, not a {type(observation).__name__}")
        is_video_demo = true_or_false("is_video_demo", is_video_demo)
        if is_video_demo and self._executed:
            raise UsageError(
                "a video demonstration must come before execution; call reset() between episodes"
            )
        if self._step < 0:
            self._choose_cameras(observation)
        remembered = [columns.STATE, *map(columns.image, self._history_cameras)]
        scored = [columns.image(self._scoring_camera)] if self._scoring_camera else []
        keys = dict.fromkeys([*map(columns.image, self._cameras), *remembered, *scored])
        latest = {key: self._own_copy(observation, key) for key in keys}

        self._step = self._execution_start + step_after(self._executed, self._pace)
        self._execution_start += is_video_demo
        self._executed += not is_video_demo
        self._latest = latest | {key: observation[key] for key in [columns.TASK] if key in observation}
        if self.history is None:
            return
        self._past[self._step] = {key: latest[key] for key in remembered}
        if scored and scored_steps(self._step)[-1] == self._step:
            self._scores.append(self._scorer.score(latest[scored[0]]))
        if not is_video_demo:  # until the video ends, nobody knows which of its frames will be picked
            held = np.fromiter(self._past, np.int64)
            for step in held[~self.history.retains(held, self._now())].tolist():
                del self._past[step]

    def sample(self) -> Sample:
        """The inputs for the step pushed last, under the keys of a training sample."""
        if self._step < 0:
            raise UsageError("push an observation first")
        sample = {
            key: self._latest[key].copy() for key in (*map(columns.image, self._cameras), columns.STATE)
        }
        if columns.TASK in self._latest:
            sample[columns.TASK] = self._latest[columns.TASK]
        if self.history is None:
            return sample
        sample |= history_indices(self.history, self._now())
        steps = sample[columns.HISTORY_STEPS]
        if forgotten := sorted(set(steps[steps >= 0].tolist()) - set(self._past)):
            unobserved = ", or no action led to that step" if self._pace > 1 else ""
            raise UsageError(
                f"{self.history!r} picked step {forgotten[0]} after its `retains` had let it go{unobserved}"
            )

        def column(key: str) -> NDArray[Any]:
            return gathered(steps, self._latest[key], lambda step: self._past[step][key])

        sample[columns.HISTORY_STATE] = column(columns.STATE)
        for camera in self._history_cameras:
            key = columns.image(camera)
            if self._scoring_camera:
                frames = {step: past[key] for step, past in self._past.items()}
                sample[columns.HISTORY_PATCHES] = cut_patches(
                    steps, sample[columns.HISTORY_POSITIONS], frames.__getitem__
                )
            else:
                sample[columns.history_images(camera)] = column(key)
        return sample

    def _now(self) -> Moment:
        scores = np.array(self._scores) if self._scores else None
        return Moment(self._step, self.clock, min(self._execution_start, self._step), patch_scores=scores)

    def _choose_cameras(self, observation: Mapping[str, Any]) -> None:
        seen = [
            key.removeprefix(columns.IMAGE_PREFIX)
            for key in observation
            if isinstance(key, str) and key.startswith(columns.IMAGE_PREFIX)
        ]
        self._cameras = chosen_cameras(self._wanted[0], seen, seen)
        self._history_cameras = chosen_cameras(self._wanted[1], self._cameras, seen)
        self._scoring_camera = None
        if isinstance(self.history, TokenDrop):
            self._scoring_camera = scoring_camera(self.history, self._history_cameras, seen)
            self._history_cameras = [self._scoring_camera] if self._history_cameras else []

    def _own_copy(self, observation: Mapping[str, Any], key: str) -> NDArray[Any]:
        """Simulators reuse their arrays, so nothing of the caller's is kept."""
        if key not in observation:
            raise UsageError(f"the observation lacks {key!r}; it has {', '.join(map(str, observation))}")
        if observation[key] is None:  # which NumPy would read as NaN
            raise UsageError(f"{key} must be an array of numbers, not None")
        try:
            value = np.array(observation[key], np.float32 if key == columns.STATE else None)
        except (TypeError, ValueError) as error:
            raise UsageError(f"{key} must be an array of numbers: {error}") from error
        if key != columns.STATE:
            if value.dtype != np.uint8 or value.ndim != 3 or value.shape[2] != 3 or not value.size:
                raise UsageError(f"{key} must be (H, W, 3) uint8, not {value.shape} {value.dtype}")
            if self._image_size:
                frame, value = value, np.empty((*self._image_size, 3), np.uint8)
                resize_with_pad(frame, value)
        if key in self._latest and value.shape != self._latest[key].shape:
            raise UsageError(f"{key} has shape {value.shape}, after {self._latest[key].shape} earlier")
        return value

    def __repr__(self) -> str:
        thinned = f", action_fps={self.clock / self._pace}" if self._pace > 1 else ""
        return f"HistoryBuffer({self.history!r}, clock={self.clock}{thinned}, holding {len(self)} steps)"
