"""RoboMME's challenge. Each request holds every frame since the last; the first, the video demonstration."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.evaluation.serving.messages import Message, field, numbers
from robomme_data.evaluation.serving.protocols.protocol import OpenpiFraming, Reply
from robomme_data.evaluation.serving.repeats import LatestSteps
from robomme_data.evaluation.serving.trial import JOINTS, Service, Trial
from robomme_data.history.sampler import Sample

_CAMERAS = ("front", "wrist")
_JOINTS, _FINGERS = "joint_state_list", "gripper_state_list"
_COLUMNS = {  # of the lists, which have an entry for each step
    _FINGERS: "observation.fingers",
    "eef_state_list": "observation.pose",
    **{f"{camera}_rgb_list": columns.image(camera) for camera in _CAMERAS},
    **{f"{camera}_depth_list": columns.DEPTH_PREFIX + camera for camera in _CAMERAS},
    **{f"{camera}_camera_extrinsic_list": f"observation.extrinsics.{camera}" for camera in _CAMERAS},
}
_CONSTANTS = {f"{camera}_camera_intrinsic": f"observation.intrinsics.{camera}" for camera in _CAMERAS}
_TARGETS = (JOINTS, ("action.pose",))  # the evaluator's --action_space joint_angle and ee_pose


class Challenge(OpenpiFraming):
    name = "RoboMME's challenge"

    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self._goal = ""
        self._unused_resets = 0  # each evaluator sends one before each first request
        self._latest = LatestSteps()
        self._answered: tuple[bool, bytes] | None = None  # whether those were the first steps, and the reply

    @staticmethod
    def recognises(message: Message) -> bool:
        return message.get("reset") is True or "front_rgb_list" in message

    def answer(self, message: Message) -> Reply:
        if message.get("reset") is True:
            self.close()
            self._unused_resets += 1
            return self.reply(reset_finished=True)
        goal = _first_goal(message)
        observations = list(_observations(message, goal))
        is_first = field(message, "is_first_step", bool)
        if self._answered and self._answered[0] == is_first and self._latest.are_repeated_by(observations):
            return self._answered[1]
        reply = self._act(observations, goal, is_first=is_first)
        if self.service.buffer.history is not None:
            self._latest.remember(observations)
            self._answered = is_first, reply
        return reply

    def close(self) -> None:
        super().close()
        self._latest, self._answered = LatestSteps(), None

    def _act(self, observations: list[Sample], goal: str, *, is_first: bool) -> bytes:
        if is_first:
            if self.trial and self._unused_resets:
                raise UsageError("two evaluators started an episode at once. Over HTTP, run one a machine")
            self._unused_resets = max(0, self._unused_resets - 1)
            self.close()
            self.trial, self._goal = Trial(self.service, self.name, _TARGETS), goal
            for observation in observations[:-1]:
                self.trial.watch(observation)
            observations = observations[-1:]
        elif self.trial is None:
            raise UsageError(
                "the request continues an episode that has ended, or whose first request the server never "
                "got. Over HTTP, run one evaluator a machine"
            )
        elif goal != self._goal:
            self.close()
            raise UsageError("task_goal changed within an episode. Over HTTP, run one evaluator a machine")
        self.trial.expect(len(observations))
        for observation in observations:
            self.trial.observe(observation)
        return self.reply(actions=self.trial.act())


def _first_goal(message: Message) -> str:
    """The first wording, which is a converted episode's task."""
    goals: Any = field(message, "task_goal", (list, str))
    goal = goals[0] if goals and isinstance(goals, list) else goals
    if not isinstance(goal, str):
        raise UsageError("task_goal must be a list of texts")
    return goal


def _observations(message: Message, goal: str) -> Iterator[Sample]:
    lists = {key: field(message, key, list) for key in (_JOINTS, _FINGERS, *message.keys() & _COLUMNS)}
    lengths = {key: len(values) for key, values in sorted(lists.items())}
    if len(set(lengths.values())) > 1 or not lengths[_JOINTS]:
        raise UsageError(f"the lists must be equally long and not empty, but have the lengths {lengths}")
    constants = {column: message[key] for key, column in _CONSTANTS.items() if key in message}
    for step, joints in enumerate(lists.pop(_JOINTS)):
        state = np.hstack([numbers(joints, _JOINTS), numbers(lists[_FINGERS][step], _FINGERS)[:1]])
        observation = {_COLUMNS[key]: values[step] for key, values in lists.items()}
        yield observation | constants | {columns.STATE: state, columns.TASK: goal}
