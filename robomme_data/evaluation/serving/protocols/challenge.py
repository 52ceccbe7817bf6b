"""The protocol of RoboMME's challenge, whose evaluator sends every step since its last request.

A request has a list for each kind of data, such as `front_rgb_list`, with one entry for each step. The first
request of an episode holds the video demonstration, followed by the first observation.
"""

from dataclasses import dataclass

from robomme_data.core.errors import UsageError
from robomme_data.evaluation.serving.fields import Message, get_field
from robomme_data.evaluation.serving.protocols.protocol import OpenpiStyleProtocol, Reply
from robomme_data.evaluation.serving.protocols.repeats import RepeatDetector
from robomme_data.evaluation.serving.protocols.robomme_observation import read_instruction, read_steps
from robomme_data.evaluation.serving.served_episode import JOINT_ACTIONS, ServedEpisode
from robomme_data.evaluation.serving.service import Service
from robomme_data.history.sampler import Sample

_ACTION_SPACES = (JOINT_ACTIONS, ("action.pose",))  # The evaluator calls them joint_angle and ee_pose.


@dataclass(frozen=True)
class _AnsweredRequest:
    is_first: bool
    reply: bytes


class ChallengeProtocol(OpenpiStyleProtocol):
    """The protocol of RoboMME's challenge, over a WebSocket or over HTTP."""

    name = "RoboMME's challenge"

    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self._instruction = ""
        self._unused_resets = 0  # Each evaluator sends one reset before the first request of each episode.
        self._repeats = RepeatDetector()
        self._latest_request: _AnsweredRequest | None = None

    @staticmethod
    def recognises(message: Message) -> bool:
        """Return whether the message is a reset, or a request with lists of frames."""
        return message.get("reset") is True or "front_rgb_list" in message

    def answer(self, message: Message) -> Reply:
        """Return a chunk of actions, or confirm a reset. A repeated request gets the same reply again."""
        if message.get("reset") is True:
            self.close()
            self._unused_resets += 1
            return self.encode_reply({"reset_finished": True})

        instruction = read_instruction(message)
        steps = read_steps(message, instruction)
        is_first = get_field(message, "is_first_step", bool)
        latest = self._latest_request
        if latest and latest.is_first == is_first and self._repeats.is_repeat(steps):
            return latest.reply

        episode = self._start_episode(steps, instruction) if is_first else self._add_steps(steps, instruction)
        reply = self.encode_reply({"actions": episode.act()})
        if self.service.has_memory:
            self._repeats.remember(steps)
            self._latest_request = _AnsweredRequest(is_first, reply)
        return reply

    def close(self) -> None:
        """End the running episode, and forget its latest request."""
        super().close()
        self._repeats = RepeatDetector()
        self._latest_request = None

    def _start_episode(self, steps: list[Sample], instruction: str) -> ServedEpisode:
        if self.episode and self._unused_resets:
            raise UsageError(
                "two evaluators started an episode at once. Over HTTP, run one evaluator on each machine"
            )
        self._unused_resets = max(0, self._unused_resets - 1)
        self.close()
        self.episode = ServedEpisode(self.service, self.name, _ACTION_SPACES)
        self._instruction = instruction

        *video, first_observation = steps
        self.episode.add_video(video)
        self.episode.add_observation(first_observation)
        return self.episode

    def _add_steps(self, steps: list[Sample], instruction: str) -> ServedEpisode:
        if self.episode is None:
            raise UsageError(
                "the request continues an episode that has ended, or whose first request the server never "
                "got. Over HTTP, run one evaluator on each machine"
            )
        if instruction != self._instruction:
            self.close()
            raise UsageError(
                "task_goal changed within an episode. Over HTTP, run one evaluator on each machine"
            )
        self.episode.require_observation_count(len(steps))
        for observation in steps:
            self.episode.add_observation(observation)
        return self.episode
