"""openpi's own client. It sends one observation for each chunk, and nothing between episodes."""

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.evaluation.serving.messages import Message, field, numbers
from robomme_data.evaluation.serving.protocols.protocol import OpenpiFraming, Reply
from robomme_data.evaluation.serving.trial import Trial
from robomme_data.history.sampler import Sample

_IMAGES = {"observation/image": columns.image("front"), "observation/wrist_image": columns.image("wrist")}


class Openpi(OpenpiFraming):
    name = "openpi's client"

    @staticmethod
    def recognises(message: Message) -> bool:
        return "observation/state" in message

    def answer(self, message: Message) -> Reply:
        if self.service.buffer.history is not None:
            raise UsageError(
                "the history needs every frame and the start of each episode, and openpi's client sends "
                "neither. Keep a HistoryBuffer in the client, or send the messages of RoboMME's challenge"
            )
        self.trial = self.trial or Trial(self.service, self.name)
        self.trial.observe(read_request(message, self.trial))
        return self.reply(actions=self.trial.act())


def read_request(message: Message, trial: Trial) -> Sample:
    """Return the observation in a request for actions, and tell the trial of its subgoals."""
    observation: Sample = {column: message[key] for key, column in _IMAGES.items() if key in message}
    observation[columns.STATE] = numbers(message.get("observation/state"), "observation/state")
    observation[columns.TASK] = field(message, "prompt", str)
    if "simple_subgoal" in message or "grounded_subgoal" in message:
        trial.tell_subgoals(
            field(message, "simple_subgoal", str, ""), field(message, "grounded_subgoal", str, "")
        )
    return observation
