"""One episode under evaluation. Each step enters its buffer once, or the client is told why not."""

import copy
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robomme_data import columns
from robomme_data.core.limits import MAX_CAMERAS, MAX_EPISODE_STEPS, MAX_VECTOR_WIDTH
from robomme_data.core.wording import counted
from robomme_data.errors import UsageError
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.sample import cameras_in
from robomme_data.history.sampler import Sample
from robomme_data.serving.log import Log, logger

Policy = Callable[[Sample], ArrayLike]
Actions = NDArray[np.float32]

JOINTS = (columns.ACTION,)
_LONGEST_LOGGED_TEXT = 200


class Service:
    """What all episodes share. Only one thread uses it, so a policy need not be thread-safe."""

    def __init__(self, policy: Policy, buffer: HistoryBuffer, log: Log, *, oracle: bool) -> None:
        self.policy, self.buffer, self.log, self.oracle = policy, buffer, log, oracle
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

    def note(self, facts: Mapping[Any, Any], *keys: str) -> None:
        """For the log alone: what a client tells of the episode, such as its seed."""
        for key in keys:
            if isinstance(value := facts.get(key), str | int | float):
                self._client[key] = value[:_LONGEST_LOGGED_TEXT] if isinstance(value, str) else value

    def tell_subgoals(self, simple: str, grounded: str) -> None:
        """An oracle's policy gets them as `labels=` gave them in training."""
        if self._service.oracle:
            self._subgoals = {
                "label.simple_subgoal": simple.lower(),
                "label.grounded_subgoal": grounded.lower(),
            }
        else:
            self._service.notice("the client sends subgoals. Without --oracle, the policy does not get them")

    def watch(self, observation: Sample, *, has_state: bool = True) -> None:
        """Add a frame of the video demonstration. Without `has_state`, its state only stands in."""
        with self._logging_errors():
            if (history := self._buffer.history) is not None:
                if history.needs_state and not has_state:
                    raise UsageError(
                        f"{history!r} reads states, and {self._protocol} sends none of the video"
                    )
                self._push(observation, is_video_demo=True)
                self._lacks_video_states |= not has_state
            self._video_steps += 1

    def observe(self, observation: Sample) -> None:
        """Add the first observation, or the one that follows the oldest unanswered action."""
        with self._logging_errors():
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
            sample = self._sample()
            sampled = perf_counter()
            chunk = self._service.policy(sample)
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
        if self.steps or self._error:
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
                raise UsageError(
                    f"the {user} needs {key}, which {self._protocol} did not send for step {step}. "
                    f"It sent {', '.join(observation)}"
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

    def _sample(self) -> Sample:
        sample = self._buffer.sample() | self._subgoals
        if self._lacks_video_states:
            self._service.notice(
                f"{self._protocol} sends no states of the video demonstration, so the samples of episodes "
                f"that have one lack {columns.HISTORY_STATE}"
            )
            sample.pop(columns.HISTORY_STATE, None)
        return sample

    @contextmanager
    def _logging_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._error = self._error or cause_of(error)
            raise


def cause_of(error: Exception) -> str:
    return str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"


def _latency(seconds: Sequence[float]) -> dict[str, float] | None:
    summaries: dict[str, Any] = {"mean": np.mean, "median": np.median, "max": np.max}
    return {name: round(1000 * float(of(seconds)), 2) for name, of in summaries.items()} if seconds else None
