"""A `ServedEpisode` adds each step of an episode to its buffer exactly once, and calls the policy.

An action is *pending* from when the client gets it until the observation that follows it arrives. Counting
the pending actions shows whether a client has left out a step, or has sent one twice.
"""

import copy
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.core.limits import MAX_CAMERAS, MAX_EPISODE_STEPS, MAX_VECTOR_WIDTH
from robomme_data.core.wording import format_count
from robomme_data.evaluation.serving.log import EpisodeSummary
from robomme_data.evaluation.serving.service import Service
from robomme_data.history.sample import list_cameras
from robomme_data.history.sampler import Sample, Sampler

Actions = NDArray[np.float32]

JOINT_ACTIONS = (columns.ACTION,)
THIRD_VIEW = "cam_third_view"
OBSERVER = "cam_observer"

_SIMPLE_SUBGOAL = "label.simple_subgoal"
_GROUNDED_SUBGOAL = "label.grounded_subgoal"
_COORDINATES = re.compile(r"<\s*-?\d+\s*,\s*-?\d+\s*>")  # A grounded subgoal is "pick the cube at <12, 34>".
_ONE_OBSERVATION_PER_ACTION = "the history needs one observation after each action"


class ServedEpisode:
    """One episode under evaluation, with its own copy of the buffer.

    Args:
        service: The policy, and the buffer to copy.
        protocol: The name of the client's protocol, for the log and for errors.
        action_spaces: The action columns of each kind of action that this client can play.

    Attributes:
        summary: What the log will record about the episode.
        pending_actions: The actions whose observation has not arrived yet, oldest first.
    """

    def __init__(
        self, service: Service, protocol: str, action_spaces: Sequence[tuple[str, ...]] = (JOINT_ACTIONS,)
    ) -> None:
        robot = service.buffer.robot
        if robot and tuple(robot.action_columns) not in action_spaces:
            playable = " or ".join(" + ".join(space) for space in action_spaces)
            raise UsageError(f"{protocol} plays {playable}, not {' + '.join(robot.action_columns)}")

        self.summary = EpisodeSummary(protocol)
        self.pending_actions: deque[Actions] = deque()
        self._service = service
        self._protocol = protocol
        self._buffer = copy.copy(service.buffer)
        self._buffer.reset()
        self._every_step_keys, self._sampled_step_keys = self._buffer.required_keys
        self._latest_observation: Sample = {}
        self._subgoals: dict[str, str] = {}
        self._missing_key_reasons: dict[str, str] = {}
        self._push_seconds = 0.0  # This counts from the last call of the policy.
        service.running_episodes.append(self)

    @property
    def steps(self) -> int:
        """The number of observations so far, without the video demonstration."""
        return self.summary.steps

    @property
    def has_history(self) -> bool:
        """Whether the policy sees past steps."""
        return self._service.has_history

    @property
    def _has_acted(self) -> bool:
        return bool(self.summary.policy_seconds)

    def needs(self, key: str) -> bool:
        """Return whether the buffer needs this key of an observation."""
        return key in self._every_step_keys or key in self._sampled_step_keys

    def get_training_dtype(self, column: str) -> np.dtype[Any] | None:
        """Return the type that an extra column had in training, or None if training did not use it."""
        robot = self._buffer.robot
        if robot is None or column not in robot.columns:
            return None
        return np.dtype(robot.columns[column].dtype)

    def explain_missing_key(self, key: str, reason: str) -> None:
        """Keep the reason why a key is left out. It goes into the error if the key turns out to be needed."""
        self._missing_key_reasons[key] = reason

    def allow_as_third_view(self, *, is_surely_observer: bool) -> bool:
        """Return whether a camera that may be RMBench's observer can stand for the recorded third view.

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

    def set_subgoals(self, simple: str, grounded: str) -> None:
        """Add these subgoals to an oracle's next samples, as `labels=` gave them in training."""
        if not self._service.oracle:
            self._service.warn_once(
                "the client sends subgoals. Without --oracle, the policy does not get them"
            )
            return
        self._subgoals = {_SIMPLE_SUBGOAL: simple.lower(), _GROUNDED_SUBGOAL: grounded.lower()}
        if _COORDINATES.search(simple):  # The evaluators send the same text for both kinds of subgoal.
            del self._subgoals[_SIMPLE_SUBGOAL]
            self.explain_missing_key(
                _SIMPLE_SUBGOAL,
                "The client sends grounded subgoals. Set vla-eval's subgoal_mode or MME-VLA's subgoal_type",
            )

    def add_video_frame(self, observation: Sample, *, has_real_state: bool = True) -> None:
        """Add a frame of the video demonstration. A state that is not real never reaches the policy."""
        with self._recording_errors():
            history = self._buffer.history
            if history is not None:
                if not has_real_state:
                    self._withhold_past_states(history)
                self._push(observation, is_video_demo=True)
            self.summary.video_steps += 1

    def add_observation(self, observation: Sample) -> None:
        """Add the first observation, or the observation that follows the oldest pending action."""
        with self._recording_errors():
            if self.has_history and self._has_acted and not self.pending_actions:
                raise UsageError(
                    f"{_ONE_OBSERVATION_PER_ACTION}, and {self._protocol} sent one more. "
                    "Was a step sent twice, or a reset left out?"
                )
            if self.pending_actions and self.needs(columns.PREVIOUS_ACTION):
                observation = observation | {columns.PREVIOUS_ACTION: self.pending_actions[0]}
            if self.has_history:
                self._push(observation, is_video_demo=False)
            self.summary.steps += 1
            self._latest_observation = observation
            if self.pending_actions:
                self.pending_actions.popleft()

    def is_repeat(self, observation: Sample) -> bool:
        """Return whether this is the latest step again: no action came in between, and nothing has moved."""
        if self.pending_actions or not self.steps:
            return False
        # Two renderings of one step may differ by noise, so only the state is compared. Before the first
        # action the robot stands still while the scene may move, so then the frames are compared too.
        keys = [columns.STATE] if self._has_acted else list(observation)
        latest = self._latest_observation
        return all(np.array_equal(observation.get(key, ()), latest.get(key, ())) for key in keys)

    def require_observation_count(self, count: int) -> None:
        """Raise `UsageError` unless a request has as many observations as there are pending actions."""
        with self._recording_errors():
            if self.has_history and self.steps and count != len(self.pending_actions):
                actions = format_count(len(self.pending_actions), "action")
                raise UsageError(
                    f"{_ONE_OBSERVATION_PER_ACTION}, and {self._protocol} sent {count:,} for {actions}"
                )

    def act(self) -> Actions:
        """Call the policy, and return its (n, D) actions as the robot takes them. All become pending."""
        with self._recording_errors():
            if not self.steps:
                raise UsageError("the client asked for actions before it sent an observation")
            if self.has_history and self.pending_actions:
                raise UsageError(
                    f"{_ONE_OBSERVATION_PER_ACTION}, {len(self.pending_actions):,} of which "
                    f"never came from {self._protocol}. Return only the actions that are played"
                )
            if not self.has_history:  # Such a buffer gets only the steps at which the policy is called.
                self.pending_actions.clear()
                self._push(self._latest_observation, is_video_demo=False)
            actions = self._buffer.robot_actions(self._sample_and_call_policy())
            self.pending_actions = deque(actions)
            return actions

    def cut_chunk(self, length: int) -> Actions:
        """Keep only the first `length` pending actions, since the client plays no more. Return them."""
        self.pending_actions = deque(list(self.pending_actions)[:length])
        return np.array(self.pending_actions)

    def act_once(self) -> Actions:
        """Return the next (D,) action. The policy is called only when its last chunk has been played."""
        if not self.pending_actions:
            self.act()
        return self.pending_actions[0]

    def end(self) -> None:
        """Free the episode's frames, and write its record. A second call does nothing."""
        if self not in self._service.running_episodes:
            return
        self._service.running_episodes.remove(self)
        self._buffer.reset()
        self._latest_observation = {}
        if not self.summary.is_empty:
            self._service.log.write_episode(self.summary)

    def _push(self, observation: Sample, *, is_video_demo: bool) -> None:
        start_time = perf_counter()
        required_keys = list(self._every_step_keys)
        may_be_sampled = not is_video_demo and len(self.pending_actions) <= 1  # This step ends the chunk.
        if may_be_sampled:
            required_keys += self._sampled_step_keys

        self._require_within_limits(observation)
        self._require_keys(
            observation, required_keys, has_previous_action=self.steps > 0 and not is_video_demo
        )
        self._require_valid_state(np.asarray(observation[columns.STATE]))
        self._buffer.push(self._select_keys(observation, required_keys), is_video_demo)
        self._push_seconds += perf_counter() - start_time

    @property
    def _pushed_step(self) -> int:
        """The number of the step that is being pushed, counted from the start of the video demonstration."""
        step_count = self.summary.video_steps + self.steps
        # Without a history, a step is pushed by `act`, after `add_observation` has counted it.
        return step_count if self.has_history else step_count - 1

    def _require_within_limits(self, observation: Sample) -> None:
        if self._pushed_step >= MAX_EPISODE_STEPS:
            raise UsageError(f"the limit is {MAX_EPISODE_STEPS:,} steps an episode; was a reset left out?")
        if len(list_cameras(observation)) > MAX_CAMERAS:
            raise UsageError(f"the limit is {MAX_CAMERAS} cameras")

    def _require_keys(self, observation: Sample, keys: Sequence[str], *, has_previous_action: bool) -> None:
        for key in keys:
            if key in observation:
                continue
            if key == columns.PREVIOUS_ACTION and not has_previous_action:
                continue
            consumer = "history" if self.has_history and key in self._every_step_keys else "policy"
            reason = self._missing_key_reasons.get(key, f"It sent {', '.join(observation)}")
            raise UsageError(
                f"the {consumer} needs {key}, which {self._protocol} did not send "
                f"for step {self._pushed_step}. {reason}"
            )

    def _require_valid_state(self, state: NDArray[Any]) -> None:
        if state.ndim != 1 or state.size > MAX_VECTOR_WIDTH or not np.isfinite(state).all():
            raise UsageError(
                f"the state of step {self._pushed_step} is not a row of "
                f"up to {MAX_VECTOR_WIDTH} finite numbers"
            )
        robot = self._buffer.robot
        if robot and len(state) != len(robot.state_names):
            raise UsageError(
                f"{self._protocol} sent a state of {format_count(len(state), 'number')}, and training had "
                f"{len(robot.state_names)} ({robot.robot_type})"
            )

    def _select_keys(self, observation: Sample, required_keys: Sequence[str]) -> Sample:
        """Return the entries of an observation that the buffer takes."""
        # Other cameras are passed on too, since a buffer that names no camera takes those of the first step.
        image_keys = [columns.image(camera) for camera in list_cameras(observation)]
        other_image_keys = [key for key in image_keys if not self.needs(key)]

        selected = {}
        for key in [*required_keys, *other_image_keys, columns.TASK]:
            if key not in observation:
                continue
            value = observation[key]
            if key.startswith(columns.DEPTH_PREFIX) and _has_one_channel(value):
                value = value[..., 0]  # A conversion stores depth as (H, W).
            selected[key] = value
        return selected

    def _withhold_past_states(self, history: Sampler) -> None:
        """Leave `history.state` out of every sample of this episode, or raise if something may need it."""
        cause = f"{self._protocol} sends no states of the video demonstration"
        if history.needs_state:
            raise UsageError(f"{history!r} reads states, and {cause}")
        if self._buffer.past_states and self._buffer.has_transform:
            raise UsageError(
                f"{cause}, and the buffer's transform may read {columns.HISTORY_STATE}. If the policy needs "
                "no past state, pass --no-past-states (in Python, set buffer.past_states = False)"
            )
        if self._buffer.past_states:
            self._service.warn_once(f"{cause}, so the samples of such episodes lack {columns.HISTORY_STATE}")
        self.explain_missing_key(columns.HISTORY_STATE, f"{cause}. Use RoboMME's own evaluator")
        self._buffer.past_states = False
        self.summary.withheld = [columns.HISTORY_STATE]

    def _sample_and_call_policy(self) -> ArrayLike:
        start_time = perf_counter()
        sample = self._buffer.sample() | self._subgoals
        call_time = perf_counter()
        chunk = self._call_policy(sample)
        self.summary.policy_seconds.append(perf_counter() - call_time)
        self.summary.buffer_seconds.append(self._push_seconds + call_time - start_time)
        self._push_seconds = 0.0
        return chunk

    def _call_policy(self, sample: Sample) -> ArrayLike:
        """Call the policy. If it asks for a key that was left out on purpose, say why in the error."""
        try:
            return self._service.policy(sample)
        except KeyError as error:
            for key, reason in self._missing_key_reasons.items():
                if error.args == (key,) and key not in sample:
                    raise UsageError(f"the policy needs {key}. {reason}") from error
            raise

    @contextmanager
    def _recording_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.summary.add_error(error)
            raise


def _has_one_channel(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 3 and value.shape[-1] == 1
