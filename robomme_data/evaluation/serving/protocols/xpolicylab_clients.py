"""The state of XPolicyLab's clients. They may reconnect, so an episode lasts longer than a connection."""

import uuid
from dataclasses import dataclass, field

from robomme_data.core.errors import UsageError
from robomme_data.evaluation.serving.fields import Message, get_field
from robomme_data.evaluation.serving.served_episode import ServedEpisode

MAX_DISCONNECTED_CLIENTS = 16  # The episodes of so many clients are kept, in case they come back.
_MAX_REMEMBERED_REPLIES = 256


@dataclass(eq=False)
class XPolicyLabClient:
    """The state of one client, which is kept when its connection closes.

    Attributes:
        evaluation_id: The client's id for its evaluation.
        trial_id: The client's id for its trial. Several clients may have the same two ids.
        connection: The protocol object of the connection that the client uses now, if any.
        episodes: The running episode of each environment, by `env_idx`.
        replies: The latest replies by message id, for a message that comes again.
        state_widths: The length of each entry of the state, as in `{"left_arm_joint_state": 6, ...}`.
        case: The payload of the client's latest `prepare_case`.
        lost_step_cause: Why a step was lost, if one was. The episodes then cannot go on.
    """

    evaluation_id: str
    trial_id: str
    connection: object | None = None
    episodes: dict[int, ServedEpisode] = field(default_factory=dict)
    replies: dict[str, bytes] = field(default_factory=dict)
    state_widths: dict[str, int] = field(default_factory=dict)
    case: Message = field(default_factory=dict)
    lost_step_cause: str = ""

    def set_connection(self, connection: object | None) -> None:
        """Record the client's connection. Without one, another client may take its stateful policy."""
        self.connection = connection
        for episode in self.episodes.values():
            episode.policy.may_be_abandoned = connection is None

    def remember_reply(self, message_id: str, reply: bytes) -> None:
        """Keep a reply, and forget the oldest one if there are too many."""
        self.replies[message_id] = reply
        if len(self.replies) > _MAX_REMEMBERED_REPLIES:
            oldest_id = next(iter(self.replies))  # A dict keeps the order in which its keys were added.
            del self.replies[oldest_id]

    def end_episodes(self) -> None:
        """End the episode of every environment."""
        for episode in self.episodes.values():
            episode.end()
        self.episodes = {}
        self.lost_step_cause = ""


class XPolicyLabClients:
    """All clients of one server.

    Attributes:
        server_id: A random id, by which a client can tell that the server was restarted.
    """

    def __init__(self) -> None:
        self.server_id = str(uuid.uuid4())
        self._clients: list[XPolicyLabClient] = []  # The client that connected last comes last.

    def connect(self, connection: object, message: Message) -> XPolicyLabClient:
        """Return the client that has reconnected with this message, or else a new client."""
        evaluation_id = message["evaluation_id"]
        trial_id = get_field(message, "trial_id", str, default="")
        with_same_ids = [
            client
            for client in self._clients
            if client.evaluation_id == evaluation_id and client.trial_id == trial_id
        ]
        client = _find_sender(message, with_same_ids)
        if client is None:
            client = XPolicyLabClient(evaluation_id, trial_id)
        else:
            self._clients.remove(client)
        client.set_connection(connection)
        self._clients.append(client)
        return client

    def disconnect(self, client: XPolicyLabClient) -> None:
        """Keep a client that has lost its connection, and forget the oldest if there are too many."""
        client.set_connection(None)
        disconnected = [other for other in self._clients if other.connection is None]
        for old_client in disconnected[:-MAX_DISCONNECTED_CLIENTS]:
            self.forget(old_client)

    def forget(self, client: XPolicyLabClient) -> None:
        """End a client's episodes, and remove the client."""
        client.end_episodes()
        self._clients.remove(client)


def _find_sender(message: Message, clients: list[XPolicyLabClient]) -> XPolicyLabClient | None:
    """Return which of these clients sent the message, or None if the message starts something new.

    Raise `UsageError` if the message continues an episode, and it is not certain which.
    """
    is_mid_episode = get_field(message, "step", int, default=0) > 0
    for client in clients:
        if message["message_id"] in client.replies:
            return client
    if message["message_type"] == "reset":
        return None

    is_trial_end = message["message_type"] == "trial_end"
    candidates = [client for client in clients if client.connection is None]
    if not candidates and (is_mid_episode or is_trial_end):
        candidates = clients  # The sender's old connection may still look open.
    if len(candidates) == 1:
        return candidates[0]

    if is_trial_end:
        return None  # The outcome gets a new record, so that it cannot land in another client's episode.
    if candidates or is_mid_episode:
        raise UsageError("the history of this client's episode is gone, or cannot be told from another's")
    return None
