"""`EpisodeBuffer`: one episode's copy of the buffer, with errors that say what the client failed to send."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.core.limits import MAX_CAMERAS, MAX_EPISODE_STEPS, MAX_VECTOR_WIDTH
from robomme_data.core.wording import format_count
from robomme_data.evaluation.serving.service import Service
from robomme_data.history.sample import list_cameras
from robomme_data.history.sampler import Sample

THIRD_VIEW = "cam_third_view"
OBSERVER = "cam_observer"


class EpisodeBuffer:
    """A checker of one client's observations, which pushes them to an empty copy of the service's buffer.

    Args:
        service: The settings of the server, and the buffer to copy.
        protocol: The name of the client's protocol, for errors.

    Attributes:
        buffer: The copy.
    """

    def __init__(self, service: Service, protocol: str) -> None:
        self.buffer = copy.copy(service.buffer)
        self.buffer.reset()
        self._service = service
        self._protocol = protocol
        self._every_step_keys, self._sampled_step_keys = self.buffer.required_keys
        self._missing_key_reasons: dict[str, str] = {}

    def needs(self, key: str) -> bool:
        """Return whether the buffer needs this key of an observation."""
        return key in self._every_step_keys or key in self._sampled_step_keys

    def get_training_dtype(self, column: str) -> np.dtype[Any] | None:
        """Return the type that an extra column had in training, or None if training did not use it."""
        robot = self.buffer.robot
        if robot is None or column not in robot.columns:
            return None
        return np.dtype(robot.columns[column].dtype)

    def explain_missing_key(self, key: str, reason: str) -> None:
        """Keep the reason why a key is left out. It goes into the error if the key is needed later."""
        self._missing_key_reasons[key] = reason

    @contextmanager
    def explaining_missing_keys(self) -> Iterator[None]:
        """Add the reason to the error of a policy that asks for a key which was left out on purpose."""
        try:
            yield
        except KeyError as error:
            for key, reason in self._missing_key_reasons.items():
                if error.args == (key,):
                    raise UsageError(f"the policy needs {key}. {reason}") from error
            raise

    def allow_as_third_view(self, *, is_surely_observer: bool) -> bool:
        """Return whether a camera that may be RMBench's observer can replace the recorded third view.

        If it cannot, a policy that needs the third view will be told why.
        """
        if self._service.third_view_as_recorded:
            return True
        verb = "is" if is_surely_observer else "may be"
        self.explain_missing_key(
            columns.image(THIRD_VIEW),
            f"The client's third view {verb} the observer camera ({OBSERVER}), "
            f"and RMBench's recordings hold the front camera as {THIRD_VIEW}. Train without that camera. "
            "If your recordings do show the client's view, pass --third-view-as-recorded "
            "(in Python, third_view_as_recorded=True)",
        )
        return False

    def withhold_past_states(self) -> None:
        """Leave `history.state` out of every sample, or raise `UsageError` if something may need it."""
        cause = f"{self._protocol} sends no states of the video demonstration"
        history = self.buffer.history
        if self._service.observes:
            raise UsageError(f"the policy observes each step, and {cause}. Use RoboMME's own evaluator")
        if history is not None and history.needs_state:
            raise UsageError(f"{history!r} reads states, and {cause}")
        if self.buffer.past_states and self.buffer.has_transform:
            raise UsageError(
                f"{cause}, and the buffer's transform may read {columns.HISTORY_STATE}. If the policy needs "
                "no past state, pass --no-past-states (in Python, set buffer.past_states = False)"
            )
        if self.buffer.past_states:
            self._service.warn_once(f"{cause}, so the samples of such episodes lack {columns.HISTORY_STATE}")
        self.explain_missing_key(columns.HISTORY_STATE, f"{cause}. Use RoboMME's own evaluator")
        self.buffer.past_states = False

    def push(self, observation: Sample, step: int, *, is_video_demo: bool, may_be_sampled: bool) -> None:
        """Check an observation, and push it.

        Args:
            observation: All that the client sent, under the keys of a sample.
            step: How many observations came before it, with those of the video demonstration.
            is_video_demo: Whether it is a frame of the video demonstration.
            may_be_sampled: False leaves out the keys that only the current step of a sample needs.
        """
        if step >= MAX_EPISODE_STEPS:
            raise UsageError(f"the limit is {MAX_EPISODE_STEPS:,} steps an episode; was a reset left out?")
        if len(list_cameras(observation)) > MAX_CAMERAS:
            raise UsageError(f"the limit is {MAX_CAMERAS} cameras")
        self._require_keys(observation, self._every_step_keys, step)
        self._require_valid_state(np.asarray(observation[columns.STATE]), step)

        keys = list(self._every_step_keys)
        if may_be_sampled:
            keys += self._sampled_step_keys
        self.buffer.push(self._select_keys(observation, keys), is_video_demo)

    def require_sampled_keys(self, observation: Sample, step: int) -> None:
        """Raise `UsageError` unless the observation has all that the current step of a sample needs."""
        self._require_keys(observation, self._sampled_step_keys, step)

    def _require_keys(self, observation: Sample, keys: Sequence[str], step: int) -> None:
        for key in keys:
            # The previous action comes from the server, and the buffer knows which steps have none.
            if key in observation or key == columns.PREVIOUS_ACTION:
                continue
            is_for_history = self.buffer.history is not None and key in self._every_step_keys
            consumer = "history" if is_for_history else "policy"
            reason = self._missing_key_reasons.get(key, f"It sent {', '.join(observation)}")
            raise UsageError(
                f"the {consumer} needs {key}, which {self._protocol} did not send for step {step}. {reason}"
            )

    def _require_valid_state(self, state: NDArray[Any], step: int) -> None:
        if state.ndim != 1 or state.size > MAX_VECTOR_WIDTH or not np.isfinite(state).all():
            raise UsageError(
                f"the state of step {step} is not a row of up to {MAX_VECTOR_WIDTH} finite numbers"
            )
        robot = self.buffer.robot
        if robot and len(state) != len(robot.state_names):
            raise UsageError(
                f"{self._protocol} sent a state of {format_count(len(state), 'number')}, and training had "
                f"{len(robot.state_names)} ({robot.robot_type})"
            )

    def _select_keys(self, observation: Sample, keys: Sequence[str]) -> Sample:
        """Return the entries of an observation that the buffer takes."""
        # Other cameras are pushed too, since a buffer that names no camera takes those of the first step.
        image_keys = [columns.image(camera) for camera in list_cameras(observation)]
        other_image_keys = [key for key in image_keys if not self.needs(key)]

        selected = {}
        for key in [*keys, *other_image_keys, columns.TASK]:
            if key not in observation:
                continue
            value = observation[key]
            if key.startswith(columns.DEPTH_PREFIX) and _has_one_channel(value):
                value = value[..., 0]  # A conversion stores depth as (H, W).
            selected[key] = value
        return selected


def _has_one_channel(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 3 and value.shape[-1] == 1
