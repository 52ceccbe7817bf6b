"""XPolicyLab's clients reconnect within an episode, so their episodes outlive a connection."""

import dataclasses
import uuid

from robomme_data.core.errors import UsageError
from robomme_data.evaluation.serving.messages import Message, field
from robomme_data.evaluation.serving.trial import Trial

MAX_DROPPED_CLIENTS = 16  # whose episodes are kept, in case they come back


@dataclasses.dataclass(eq=False)
class Client:
    """What outlives a connection."""

    ids: tuple[str, str]  # of the evaluation and the trial
    connection: object | None
    trials: dict[int, Trial] = dataclasses.field(default_factory=dict)  # by environment
    replies: dict[str, bytes] = dataclasses.field(default_factory=dict)  # by the id of the message
    widths: dict[str, int] = dataclasses.field(default_factory=dict)  # of the parts of the state
    case: Message = dataclasses.field(default_factory=dict)  # what its latest `prepare_case` told
    fault: str = ""  # why its episodes cannot go on

    def end_episodes(self) -> None:
        for trial in self.trials.values():
            trial.end()
        self.trials, self.fault = {}, ""


class Clients:
    """All of one server's, oldest first."""

    def __init__(self) -> None:
        self.server_id = str(uuid.uuid4())
        self.known: list[Client] = []

    def join(self, connection: object, message: Message) -> Client:
        """The client that a new connection continues, or else a new one."""
        ids = message["evaluation_id"], field(message, "trial_id", str, "")
        alike = [each for each in self.known if each.ids == ids]
        found = [each for each in alike if message["message_id"] in each.replies]
        is_under_way = field(message, "step", int, 0) > 0
        if not found and message["message_type"] == "trial_end":
            found = [each for each in alike if not each.connection] or alike
            if len(found) > 1:  # the outcome gets a record of its own, and not that of another's episode
                found = []
        elif not found and message["message_type"] != "reset":
            # The old connection may still look open.
            found = [each for each in alike if not each.connection] or (alike if is_under_way else [])
            if len(found) > 1 or (is_under_way and not found):
                raise UsageError(
                    "the history of this client's episode is gone, or cannot be told from another's"
                )
        client = found[0] if found else Client(ids, connection)
        client.connection = connection
        self.known = [*(each for each in self.known if each is not client), client]
        return client

    def forget(self, client: Client) -> None:
        client.end_episodes()
        self.known.remove(client)

    def drop(self, client: Client) -> None:
        client.connection = None
        for old in [each for each in self.known if not each.connection][:-MAX_DROPPED_CLIENTS]:
            self.forget(old)
