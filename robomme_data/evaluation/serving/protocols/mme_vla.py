"""The protocol of MME-VLA's evaluator, which sends two messages for each chunk of actions.

The first, `add_buffer`, has the front frames and states of all new steps. The second asks for actions as
openpi's client does. It has the last of those steps again, now with the wrist camera and the instruction.
"""

import numpy as np

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.evaluation.serving.fields import Message, as_floats, get_field
from robomme_data.evaluation.serving.protocols.openpi import read_request
from robomme_data.evaluation.serving.protocols.protocol import OpenpiStyleProtocol, Reply
from robomme_data.evaluation.serving.protocols.repeats import RepeatDetector
from robomme_data.evaluation.serving.served_episode import Actions, ServedEpisode
from robomme_data.evaluation.serving.service import Service
from robomme_data.history.sampler import Sample

_PLAYED_ACTIONS = 16  # The evaluator cuts every chunk to this length.


class MmeVlaProtocol(OpenpiStyleProtocol):
    """The protocol of MME-VLA's evaluator. `ChallengeProtocol` answers its reset, which is the same."""

    name = "MME-VLA's evaluator"
    # The evaluator opens a connection for each episode, and never closes one. Without a limit, its ended
    # episodes would fill the memory and all connections. A running episode sends every few seconds.
    max_idle_seconds = 300

    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self._new_steps: list[Sample] = []  # These wait for the request for actions, which has their task.
        self._repeats = RepeatDetector()

    @staticmethod
    def recognises(message: Message) -> bool:
        """Return whether the message is an `add_buffer`."""
        return message.get("add_buffer") is True

    def answer(self, message: Message) -> Reply:
        """Confirm an `add_buffer`, or return a chunk of actions."""
        if self.episode is None:
            self.episode = ServedEpisode(self.service, self.name)
            self.episode.policy.may_be_abandoned = True  # Nothing announces the end of an episode.
        if message.get("add_buffer") is True:
            self._keep_steps(self.episode, message)
            return self.encode_reply({"add_buffer_finished": True})
        return self.encode_reply({"actions": self._act(self.episode, message)})

    def _keep_steps(self, episode: ServedEpisode, message: Message) -> None:
        steps = _read_steps(message)
        if self._new_steps:
            raise UsageError("add_buffer came twice with no request for actions in between")
        if self._repeats.is_repeat(steps):
            raise UsageError("add_buffer repeats the steps of the add_buffer before it")

        is_first = episode.steps == 0
        video_steps = get_field(message, "exec_start_idx", int, default=0)
        expected_video_steps = len(steps) - 1 if is_first else 0
        if video_steps != expected_video_steps:
            raise UsageError(
                f"exec_start_idx is {video_steps} in {len(steps)} frames. An episode starts with a reset, "
                "then its video demonstration and one more frame"
            )
        episode.require_observation_count(len(steps))
        self._new_steps = steps

    def _act(self, episode: ServedEpisode, message: Message) -> Actions:
        observation = read_request(message, episode)
        new_steps = self._new_steps
        self._new_steps = []
        if self.service.has_memory and not new_steps:
            memory = self.service.memory_name
            raise UsageError(f"{memory} needs every frame, and no add_buffer came. Evaluate with use_history")
        if new_steps and not _is_same_step(new_steps[-1], observation):
            raise UsageError("the observation is not the last step of add_buffer, so a step would be lost")

        # The last of the new steps has come again as `observation`, with all its keys.
        earlier_steps = [step | {columns.TASK: observation[columns.TASK]} for step in new_steps[:-1]]
        if episode.steps == 0:
            episode.add_video(earlier_steps)
        else:
            for step in earlier_steps:
                episode.add_observation(step)
        episode.add_observation(observation)
        if self.service.has_memory:
            self._repeats.remember(new_steps)
        actions = episode.act()
        episode.cut_chunk(_PLAYED_ACTIONS)
        return actions


def _read_steps(message: Message) -> list[Sample]:
    """Return the steps of an `add_buffer`, whose `images` are (n, 1, H, W, 3) and whose `state` is (n, 8)."""
    images = get_field(message, "images", np.ndarray)
    states = as_floats(message.get("state"), "state", axes=2)
    step_count = len(states)
    if step_count == 0 or images.ndim != 5 or images.shape[:2] != (step_count, 1):
        raise UsageError(f"images must be (n, 1, H, W, 3) for n = {step_count} states, not {images.shape}")
    front_frames = images[:, 0]
    return [
        {columns.image("front"): frame, columns.STATE: state}
        for frame, state in zip(front_frames, states, strict=True)
    ]


def _is_same_step(step: Sample, observation: Sample) -> bool:
    return all(np.array_equal(value, observation.get(key, ())) for key, value in step.items())
