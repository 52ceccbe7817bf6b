"""One episode under evaluation. Each step enters its buffer once, or the client is told why not."""

import copy
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.core.limits import MAX_CAMERAS, MAX_EPISODE_STEPS, MAX_VECTOR_WIDTH
from robomme_data.core.wording import counted
from robomme_data.evaluation.serving.log import Log, logger
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.sample import cameras_in
from robomme_data.history.sampler import Sample, Sampler

Policy = Callable[[Sample], ArrayLike]
Actions = NDArray[np.float32]

JOINTS = (columns.ACTION,)
THIRD_VIEW, OBSERVER = "cam_third_view", "cam_observer"
_SIMPLE_SUBGOAL, _GROUNDED_SUBGOAL = "label.simple_subgoal", "label.grounded_subgoal"
_COORDINATES = re.compile(r"<\s*-?\d+\s*,\s*-?\d+\s*>")  # only a grounded subgoal has them
_LONGEST_LOGGED_TEXT = 200


class Service:
    """What all episodes share. Only one thread uses it, so a policy need not be thread-safe."""

    def __init__(
        self,
        policy: Policy,
        buffer: HistoryBuffer,
        log: Log,
        *,
        oracle: bool,
        third_view_as_recorded: bool = False,
    ) -> None:
        self.policy, self.buffer, self.log, self.oracle = policy, buffer, log, oracle
        self.third_view_as_recorded = third_view_as_recorded
        self.running: list[Trial] = []
        self.episode_numbers = count()
        self._notices: set[str] = set()

    def notice(self, text: str) -> None:
        """Warns once, not in every episode."""
        if text not in self._notices:
            self._notices.add(text)
            logger.warning(text)

    def end_episodes(self) -> None:
        for trial in list(self.running):
            trial.end()


def require_servable(policy: object, buffer: object) -> None:
    if not callable(policy):
        raise UsageError(f"a policy is a function from a sample to actions, not a {type(policy).__name__}")
    if not isinstance(buffer, HistoryBuffer):
        raise UsageError(f"buffer must be a HistoryBuffer, as from windows.buffer(), not {buffer!r}")


class Trial:
    """Counts the actions that it hands out against the observations that come back.

    Args:
        service: The policy, and the buffer to copy.
        protocol: Its name, for the log and for errors.
        targets: The action columns that this client can play.
    """

    def __init__(
        self, service: Service, protocol: str, targets: Sequence[tuple[str, ...]] = (JOINTS,)
    ) -> None:
        robot = service.buffer.robot
        if robot and tuple(robot.action_columns) not in targets:
            playable = " or ".join(map(" + ".join, targets))
            raise UsageError(f"{protocol} plays {playable}, not {' + '.join(robot.action_columns)}")
        self._service, self._protocol = service, protocol
        self._buffer = copy.copy(service.buffer)
        self._buffer.reset()
        self._every_step, self._sampled_step = self._buffer.required_keys
        self._latest: Sample = {}
        self._subgoals: dict[str, str] = {}
        self._lacks_video_states = False
        self._absences: dict[str, str] = {}  # why a key is missing, for the error if it is needed
        self.unanswered: deque[Actions] = deque()  # actions whose observation has not come yet
        self.steps = self._video_steps = 0
        self._client: dict[str, Any] = {}
        self._error = ""
        self._policy_seconds: list[float] = []
        self._buffer_seconds: list[float] = []
        self._pushing_seconds = 0.0
        service.running.append(self)

    @property
    def has_history(self) -> bool:
        return self._buffer.history is not None

    def needs(self, key: str) -> bool:
        return key in self._every_step or key in self._sampled_step

    def column_type(self, column: str) -> np.dtype[Any] | None:
        """Return the type that one of the windows' `columns` had in training."""
        robot = self._buffer.robot
        return np.dtype(robot.columns[column].dtype) if robot and column in robot.columns else None

    def explain_absence(self, key: str, reason: str) -> None:
        """Say why a key is held back. That is an error only if the history or the policy needs the key."""
        self._absences[key] = reason

    def accepts_as_third_view(self, *, is_observer: bool) -> bool:
        """Whether a camera that is, or may be, RMBench's observer can stand for the recorded third view."""
        self.explain_absence(
            columns.image(THIRD_VIEW),
            f"The client's third view {'is' if is_observer else 'may be'} the observer camera ({OBSERVER}), "
            f"and RMBench's recordings hold the front camera as {THIRD_VIEW}. Train without that camera. "
            "If your recordings do show the client's view, pass --third-view-as-recorded "
            "(in Python, third_view_as_recorded=True)",
        )
        return self._service.third_view_as_recorded

    def note_error(self, error: Exception) -> None:
        """Keep the episode's first error for the log."""
        self._error = self._error or cause_of(error)

    def note(self, facts: Mapping[Any, Any], *keys: str) -> None:
        """For the log alone: what a client tells of the episode, such as its seed."""
        for key in keys:
            if isinstance(value := facts.get(key), str | int | float):
                self._client[key] = value[:_LONGEST_LOGGED_TEXT] if isinstance(value, str) else value

    def tell_subgoals(self, simple: str, grounded: str) -> None:
        """An oracle's policy gets them as `labels=` gave them in training."""
        if not self._service.oracle:
            self._service.notice("the client sends subgoals. Without --oracle, the policy does not get them")
            return
        self._subgoals = {_SIMPLE_SUBGOAL: simple.lower(), _GROUNDED_SUBGOAL: grounded.lower()}
        if _COORDINATES.search(simple):  # the evaluators send one text for both kinds
            del self._subgoals[_SIMPLE_SUBGOAL]
            self.explain_absence(
                _SIMPLE_SUBGOAL,
                "The client sends grounded subgoals. Set vla-eval's subgoal_mode or MME-VLA's subgoal_type",
            )

    def watch(self, observation: Sample, *, has_state: bool = True) -> None:
        """Add a frame of the video demonstration. Without `has_state`, its state only stands in."""
        with self._logging_errors():
            if (history := self._buffer.history) is not None:
                if not has_state:
                    self._leave_out_past_states(history)
                self._push(observation, is_video_demo=True)
            self._video_steps += 1

    def observe(self, observation: Sample) -> None:
        """Add the first observation, or the one that follows the oldest unanswered action."""
        with self._logging_errors():
            if self.has_history and self._policy_seconds and not self.unanswered:
                raise UsageError(
                    f"the history needs one observation after each action, and {self._protocol} sent one "
                    "more. Was a step sent twice, or a reset left out?"
                )
            if self.unanswered and self.needs(columns.PREVIOUS_ACTION):
                observation = observation | {columns.PREVIOUS_ACTION: self.unanswered[0]}
            if self.has_history:
                self._push(observation, is_video_demo=False)
            self.steps, self._latest = self.steps + 1, observation
            if self.unanswered:
                self.unanswered.popleft()

    def repeats(self, observation: Sample) -> bool:
        """Whether this is the latest step again: no action came between, and nothing has moved."""
        if self.unanswered or not self.steps:
            return False
        # Two renderings of one step may differ by noise. Until the policy acts, frames may be all that moves.
        compared = [columns.STATE] if self._policy_seconds else list(observation)
        return all(np.array_equal(observation.get(key, ()), self._latest.get(key, ())) for key in compared)

    def expect(self, observations: int) -> None:
        """Refuse a client that sends another number of observations than it got actions."""
        with self._logging_errors():
            if self.has_history and self.steps and observations != len(self.unanswered):
                raise UsageError(
                    f"the history needs one observation after each action, and {self._protocol} sent "
                    f"{observations:,} for {counted(len(self.unanswered), 'action')}"
                )

    def act(self) -> Actions:
        """The policy's actions for the latest step, as the robot takes them. They count as played."""
        with self._logging_errors():
            if not self.steps:
                raise UsageError("the client asked for actions before it sent an observation")
            if self.has_history and self.unanswered:
                raise UsageError(
                    f"the history needs one observation after each action, {len(self.unanswered):,} of which "
                    f"never came from {self._protocol}. Return only the actions that are played"
                )
            if not self.has_history:  # the steps in between were never needed
                self.unanswered.clear()
                self._push(self._latest, is_video_demo=False)
            started = perf_counter()
            sample = self._buffer.sample() | self._subgoals
            sampled = perf_counter()
            chunk = self._call_policy(sample)
            self._policy_seconds.append(perf_counter() - sampled)
            self._buffer_seconds.append(self._pushing_seconds + sampled - started)
            self._pushing_seconds = 0.0
            actions = self._buffer.robot_actions(chunk)
            self.unanswered = deque(actions)
            return actions

    def play_only(self, actions: int) -> Actions:
        """Cut the latest chunk to what the client plays of it."""
        self.unanswered = deque(list(self.unanswered)[:actions])
        return np.array(self.unanswered)

    def next_action(self) -> Actions:
        """For clients that take one action at a time. The policy is called when its chunk is used up."""
        if not self.unanswered:
            self.act()
        return self.unanswered[0]

    def end(self) -> None:
        if self not in self._service.running:
            return
        self._service.running.remove(self)
        self._buffer.reset()
        self._latest = {}
        if self.steps or self._error or "success" in self._client:
            facts = {
                "episode": next(self._service.episode_numbers),
                "protocol": self._protocol,
                "steps": self.steps,
                "video_steps": self._video_steps,
                "calls": len(self._policy_seconds),
                "policy_ms": _latency(self._policy_seconds),
                "buffer_ms": _latency(self._buffer_seconds),
                "withheld": [columns.HISTORY_STATE] if self._lacks_video_states else [],
                "client": self._client,
                "error": self._error or None,
            }
            self._service.log.write("episode", facts)

    def _push(self, observation: Sample, *, is_video_demo: bool) -> None:
        started = perf_counter()
        is_sampled = not is_video_demo and len(self.unanswered) <= 1
        wanted = [*self._every_step, *(self._sampled_step if is_sampled else ())]
        self._check(observation, wanted, is_first=is_video_demo or not self.steps)
        # Other cameras pass too: a buffer that names none takes those of the first step.
        cameras = (key for key in map(columns.image, cameras_in(observation)) if not self.needs(key))
        kept = {key: observation[key] for key in [*wanted, *cameras, columns.TASK] if key in observation}
        for key in kept:
            if key.startswith(columns.DEPTH_PREFIX) and getattr(kept[key], "shape", ())[2:] == (1,):
                kept[key] = kept[key][..., 0]  # as a conversion stores it
        self._buffer.push(kept, is_video_demo)
        self._pushing_seconds += perf_counter() - started

    def _check(self, observation: Sample, wanted: Sequence[str], *, is_first: bool) -> None:
        step = self._video_steps + self.steps - (not self.has_history)
        if step >= MAX_EPISODE_STEPS:
            raise UsageError(f"the limit is {MAX_EPISODE_STEPS:,} steps an episode; was a reset left out?")
        if len(cameras_in(observation)) > MAX_CAMERAS:
            raise UsageError(f"the limit is {MAX_CAMERAS} cameras")
        for key in wanted:
            if key not in observation and not (is_first and key == columns.PREVIOUS_ACTION):
                user = "history" if self.has_history and key in self._every_step else "policy"
                reason = self._absences.get(key, f"It sent {', '.join(observation)}")
                raise UsageError(
                    f"the {user} needs {key}, which {self._protocol} did not send for step {step}. {reason}"
                )
        state, robot = np.asarray(observation[columns.STATE]), self._buffer.robot
        if state.ndim != 1 or state.size > MAX_VECTOR_WIDTH or not np.isfinite(state).all():
            raise UsageError(
                f"the state of step {step} is not a row of up to {MAX_VECTOR_WIDTH} finite numbers"
            )
        if robot and len(state) != len(robot.state_names):
            raise UsageError(
                f"{self._protocol} sent a state of {counted(len(state), 'number')}, and training had "
                f"{len(robot.state_names)} ({robot.robot_type})"
            )

    def _leave_out_past_states(self, history: Sampler) -> None:
        """Keep the states that stand in for those of the video out of every sample of this episode."""
        cause = f"{self._protocol} sends no states of the video demonstration"
        if history.needs_state:
            raise UsageError(f"{history!r} reads states, and {cause}")
        if self._buffer.past_states and self._buffer.has_transform:
            raise UsageError(
                f"{cause}, and the buffer's transform may read {columns.HISTORY_STATE}. If the policy needs "
                "no past state, pass --no-past-states (in Python, set buffer.past_states = False)"
            )
        if self._buffer.past_states:
            self._service.notice(f"{cause}, so the samples of such episodes lack {columns.HISTORY_STATE}")
        self.explain_absence(columns.HISTORY_STATE, f"{cause}. Use RoboMME's own evaluator")
        self._buffer.past_states = False
        self._lacks_video_states = True

    def _call_policy(self, sample: Sample) -> ArrayLike:
        try:
            return self._service.policy(sample)
        except KeyError as error:
            for key, reason in self._absences.items():
                if error.args == (key,) and key not in sample:
                    raise UsageError(f"the policy needs {key}. {reason}") from error
            raise

    @contextmanager
    def _logging_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.note_error(error)
            raise


def cause_of(error: Exception) -> str:
    return str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"


def _latency(seconds: Sequence[float]) -> dict[str, float] | None:
    summaries: dict[str, Any] = {"mean": np.mean, "median": np.median, "max": np.max}
    return {name: round(1000 * float(of(seconds)), 2) for name, of in summaries.items()} if seconds else None
