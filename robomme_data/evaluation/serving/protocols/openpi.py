"""The protocol of openpi's client, which sends one observation a chunk, and nothing between episodes."""

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.evaluation.serving.fields import Message, as_floats, get_field
from robomme_data.evaluation.serving.protocols.protocol import OpenpiStyleProtocol, Reply
from robomme_data.evaluation.serving.served_episode import ServedEpisode
from robomme_data.history.sampler import Sample

_STATE_KEY = "observation/state"
_IMAGE_COLUMNS = {
    "observation/image": columns.image("front"),
    "observation/wrist_image": columns.image("wrist"),
}


class OpenpiProtocol(OpenpiStyleProtocol):
    """The protocol of openpi's client, with MME-VLA's keys. It can serve only a policy without memory."""

    name = "openpi's client"

    @staticmethod
    def recognises(message: Message) -> bool:
        """Return whether the message is a request for actions."""
        return _STATE_KEY in message

    def answer(self, message: Message) -> Reply:
        """Return a chunk of actions for the message's observation."""
        if self.service.has_memory:
            raise UsageError(
                f"{self.service.memory_name} needs every frame and the start of each episode, and openpi's "
                "client sends neither. Keep a HistoryBuffer in the client, or send the messages of RoboMME's "
                "challenge"
            )
        if self.episode is None:
            self.episode = ServedEpisode(self.service, self.name, accepts_deltas=True)
        self.episode.add_observation(read_request(message, self.episode))
        return self.encode_reply({"actions": self.episode.act()})


def read_request(message: Message, episode: ServedEpisode) -> Sample:
    """Return the observation in a request for actions, and pass the request's subgoals to the episode."""
    observation: Sample = {column: message[key] for key, column in _IMAGE_COLUMNS.items() if key in message}
    observation[columns.STATE] = as_floats(message.get(_STATE_KEY), _STATE_KEY)
    observation[columns.TASK] = get_field(message, "prompt", str)
    if "simple_subgoal" in message or "grounded_subgoal" in message:
        simple = get_field(message, "simple_subgoal", str, default="")
        grounded = get_field(message, "grounded_subgoal", str, default="")
        episode.set_subgoals(simple, grounded)
    return observation
