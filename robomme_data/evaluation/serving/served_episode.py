"""`ServedEpisode`, which gives each step of an episode to the buffer and the policy exactly once.

An action is *pending* from when the client gets it until the observation that follows it arrives. Counting
the pending actions shows whether a client has left out a step, or has sent one twice.
"""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.core.wording import format_count
from robomme_data.evaluation.serving.episode_buffer import EpisodeBuffer
from robomme_data.evaluation.serving.likeness import compare_with_training
from robomme_data.evaluation.serving.log import EpisodeSummary
from robomme_data.evaluation.serving.policy_pool import EpisodePolicy
from robomme_data.evaluation.serving.service import Service
from robomme_data.history.sampler import Sample
from robomme_data.history.samplers import SubtaskAnchored, list_inner_samplers

Actions = NDArray[np.float32]

JOINT_ACTIONS = (columns.ACTION,)

_SIMPLE_SUBGOAL = "label.simple_subgoal"
_GROUNDED_SUBGOAL = "label.grounded_subgoal"
_COORDINATES = re.compile(r"<\s*-?\d+\s*,\s*-?\d+\s*>")  # A grounded subgoal is "pick the cube at <12, 34>".


class ServedEpisode:
    """One episode under evaluation. It shares neither its buffer nor its policy's state.

    Args:
        service: The policy, and the buffer to copy.
        protocol: The name of the client's protocol, for the log and for errors.
        action_spaces: The action columns of each kind of action that this client can play.
        accepts_deltas: Whether the client runs any benchmark, so that its environment may take deltas.

    Attributes:
        summary: What the log will record about the episode.
        pending_actions: The actions whose observation has not arrived yet, oldest first.
        inputs: The episode's buffer.
        policy: The episode's policy.
    """

    def __init__(
        self,
        service: Service,
        protocol: str,
        action_spaces: Sequence[tuple[str, ...]] = (JOINT_ACTIONS,),
        *,
        accepts_deltas: bool = False,
    ) -> None:
        require_action_space(service, protocol, action_spaces, accepts_deltas=accepts_deltas)
        self.summary = EpisodeSummary(protocol)
        self.pending_actions: deque[Actions] = deque()
        self.inputs = EpisodeBuffer(service, protocol)
        self.policy = EpisodePolicy(service.policies)
        self._service = service
        self._protocol = protocol
        self._buffer = self.inputs.buffer
        self._latest_observation: Sample = {}
        self._subgoals: dict[str, str] = {}
        self._can_mark = False  # This becomes true once a result of the policy has the key "subtask_start".
        # These two count the time since the last call of the policy.
        self._buffer_seconds = 0.0
        self._observe_seconds = 0.0
        service.running_episodes.append(self)

    @property
    def steps(self) -> int:
        """The number of observations so far, without the video demonstration."""
        return self.summary.steps

    @property
    def has_acted(self) -> bool:
        """Whether the policy has returned from a call."""
        return bool(self.summary.policy_seconds)

    @property
    def _observation_count(self) -> int:
        return self.summary.video_steps + self.summary.steps

    def set_subgoals(self, simple: str, grounded: str) -> None:
        """Add these subgoals to the samples of an oracle's next calls, as `labels=` gave them in training."""
        if not self._service.oracle:
            self._service.warn_once(
                "the client sends subgoals. Without --oracle, the policy does not get them"
            )
            return
        self._subgoals = {_SIMPLE_SUBGOAL: simple.lower(), _GROUNDED_SUBGOAL: grounded.lower()}
        if _COORDINATES.search(simple):  # The evaluators send the same text for both kinds of subgoal.
            del self._subgoals[_SIMPLE_SUBGOAL]
            self.inputs.explain_missing_key(
                _SIMPLE_SUBGOAL,
                "The client sends grounded subgoals. Set vla-eval's subgoal_mode or MME-VLA's subgoal_type",
            )

    def add_video(self, frames: Sequence[Sample], *, has_real_states: bool = True) -> None:
        """Add the video demonstration, which may be empty. A state that is not real reaches no policy."""
        if not frames or not self._service.sees_past_steps:
            self.summary.video_steps += len(frames)
            return
        with self._recording_errors():
            self.policy.require_ready()
            if not has_real_states:
                self.inputs.withhold_past_states()
                self.summary.withheld = [columns.HISTORY_STATE]
            for frame in self._align_video(frames):
                self._add_step(frame, is_video_demo=True)
                self.summary.video_steps += 1
            self._require_marks_in_video()

    def add_observation(self, observation: Sample) -> None:
        """Add the first observation, or the observation that follows the oldest pending action."""
        with self._recording_errors():
            if self._service.has_memory and self.has_acted and not self.pending_actions:
                raise self._make_count_error(
                    f"and {self._protocol} sent one more. Was a step sent twice, or a reset left out?"
                )
            if not self.steps and self._service.check_likeness:
                self._require_likeness(observation)
            self.policy.require_ready()
            if self.pending_actions and self.inputs.needs(columns.PREVIOUS_ACTION):
                observation = observation | {columns.PREVIOUS_ACTION: self.pending_actions[0]}
            if self._service.has_memory:
                self._add_step(observation, is_video_demo=False)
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
        keys = [columns.STATE] if self.has_acted else list(observation)
        latest = self._latest_observation
        return all(np.array_equal(observation.get(key, ()), latest.get(key, ())) for key in keys)

    def require_observation_count(self, count: int) -> None:
        """Raise `UsageError` unless a request has as many observations as there are pending actions."""
        with self._recording_errors():
            if self._service.has_memory and self.steps and count != len(self.pending_actions):
                actions = format_count(len(self.pending_actions), "action")
                raise self._make_count_error(f"and {self._protocol} sent {count:,} for {actions}")

    def act(self) -> Actions:
        """Call the policy, and return its (n, D) actions as the robot takes them. All become pending."""
        with self._recording_errors():
            self._require_step_to_act_on()
            if not self._service.has_memory:  # The buffer then gets only the steps that have a call.
                self.pending_actions.clear()
                step = self._observation_count - 1
                self._push(self._latest_observation, step, is_video_demo=False, is_called=True)
            with self.policy.guarding_state():
                actions = self._call_policy()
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
        """Free the episode's frames and its policy, and write its record. A second call does nothing."""
        if self not in self._service.running_episodes:
            return
        self.discard()
        if not self.summary.is_empty:
            self._service.log.write_episode(self.summary)

    def discard(self) -> None:
        """Free the frames and the policy of a running episode, without writing a record."""
        self._service.running_episodes.remove(self)
        self.policy.release()
        self._buffer.reset()
        self._latest_observation = {}

    def _align_video(self, frames: Sequence[Sample]) -> Sequence[Sample]:
        """Return the video with each frame at the step at which the training data had it.

        Every evaluator's frames follow their actions, as in RoboMME's recordings. In RoboMME-Plus's
        recordings they precede their actions, so each comes one step later. No evaluator sends frame 0 of
        such a recording, so the frame after it is used twice.
        """
        robot = self._buffer.robot
        if robot and robot.has_video_demo and robot.pairing == "observation_first":
            return [frames[0], *frames[:-1]]
        return frames

    def _add_step(self, observation: Sample, *, is_video_demo: bool) -> None:
        """Push the next step, and show it to a policy that observes."""
        step = self._observation_count
        ends_chunk = not is_video_demo and len(self.pending_actions) <= 1
        self._push(observation, step, is_video_demo=is_video_demo, is_called=ends_chunk)
        if not (self._service.observes and self._buffer.is_at_stream_step):
            return
        with self.policy.guarding_state():
            self.inputs.require_sampled_keys(observation, step)
            start_time = perf_counter()
            sample = self._buffer.stream_sample()
            observe_time = perf_counter()
            with self.inputs.explaining_missing_keys():
                is_subtask_start = self.policy.observe(sample)
        self._buffer_seconds += observe_time - start_time
        self._observe_seconds += perf_counter() - observe_time
        self._apply_mark(step, is_subtask_start=is_subtask_start)

    def _push(self, observation: Sample, step: int, *, is_video_demo: bool, is_called: bool) -> None:
        start_time = perf_counter()
        if is_called:
            self.inputs.require_sampled_keys(observation, step)
        may_be_sampled = is_called or self._service.observes
        self.inputs.push(observation, step, is_video_demo=is_video_demo, may_be_sampled=may_be_sampled)
        self._buffer_seconds += perf_counter() - start_time

    def _require_step_to_act_on(self) -> None:
        if not self.steps:
            raise UsageError("the client asked for actions before it sent an observation")
        self.policy.require_ready()
        if self._service.has_memory and self.pending_actions:
            raise self._make_count_error(
                f"{len(self.pending_actions):,} of which never came from {self._protocol}. "
                "Return only the actions that are played"
            )
        if self._service.observes and not self._buffer.is_at_stream_step:
            raise UsageError(
                f"the policy was trained with stride={self._buffer.stride}, and its chunk ended after "
                f"{format_count(self.steps - 1, 'action')}, at a step that it does not observe. "
                "Return chunks that cover a whole number of strides"
            )

    def _call_policy(self) -> Actions:
        start_time = perf_counter()
        sample = self._buffer.stream_sample() if self._service.observes else self._buffer.sample()
        call_time = perf_counter()
        with self.inputs.explaining_missing_keys():
            result = self.policy.call(sample | self._subgoals)
        self.summary.policy_seconds.append(self._observe_seconds + perf_counter() - call_time)
        self.summary.buffer_seconds.append(self._buffer_seconds + call_time - start_time)
        self._buffer_seconds = 0.0
        self._observe_seconds = 0.0

        actions = self._buffer.robot_actions(result.actions)
        self._apply_mark(self._observation_count - 1, is_subtask_start=result.is_subtask_start)
        history = self._buffer.history
        if history is not None and history.oracle and not self._can_mark:
            raise UsageError(
                f"{history!r} needs the policy to mark where each subtask starts. Return "
                '{"actions": ..., "subtask_start": True or False}, from the first call on'
            )
        return actions

    def _apply_mark(self, step: int, *, is_subtask_start: bool | None) -> None:
        if is_subtask_start is not None:
            self._can_mark = True
        if is_subtask_start and step not in self.summary.subtask_starts:
            self._buffer.mark_subtask()
            self.summary.subtask_starts.append(step)

    def _require_marks_in_video(self) -> None:
        """Raise `UsageError` if samples depend on the video's subtasks, and the policy cannot mark those."""
        history = self._buffer.history
        if history is None or not history.oracle or self._can_mark:
            return
        # During execution, `SubtaskAnchored` picks nothing from the video.
        oracles = [sampler for sampler in list_inner_samplers(history) if sampler.oracle]
        if self._service.observes or not all(isinstance(sampler, SubtaskAnchored) for sampler in oracles):
            raise UsageError(
                f"{history!r} needs the policy to mark the subtasks of the video demonstration too. "
                'Give it a method observe that returns {"subtask_start": True or False}'
            )

    def _require_likeness(self, observation: Sample) -> None:
        """Compare the first observation with training. If it surely has a fault, end the run."""
        likeness = compare_with_training(self._buffer, observation)
        self.summary.likeness = likeness.as_record()
        for warning in likeness.warnings:
            self._service.warn_once(warning)
        if likeness.error:
            self._service.mismatch = UsageError(likeness.error)
            self.summary.add_error(self._service.mismatch)
            self.end()  # An evaluator in this process may exit at once, so the record is written now.
            raise self._service.mismatch

    def _make_count_error(self, cause: str) -> UsageError:
        return UsageError(f"{self._service.memory_name} needs one observation after each action, {cause}")

    @contextmanager
    def _recording_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.summary.add_error(error)
            raise


def require_action_space(
    service: Service, protocol: str, action_spaces: Sequence[tuple[str, ...]], *, accepts_deltas: bool = False
) -> None:
    """Raise `UsageError` unless the policy was trained on one of the kinds of action that a client plays."""
    robot = service.buffer.robot
    if robot and tuple(robot.action_columns) not in action_spaces:
        playable = " or ".join(" + ".join(space) for space in action_spaces)
        raise UsageError(f"{protocol} plays {playable}, not {' + '.join(robot.action_columns)}")
    if robot and robot.has_delta_actions and not accepts_deltas:
        raise UsageError(
            f"{protocol} plays absolute targets, and the policy was trained on the deltas of "
            f"{', '.join(robot.datasets)}. If it was trained on several robots, serve the buffer of another"
        )
