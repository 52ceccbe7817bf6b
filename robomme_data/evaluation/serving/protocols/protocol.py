"""The base classes of the protocols."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from numpy.typing import NDArray

from robomme_data.evaluation.serving.fields import Message
from robomme_data.evaluation.serving.messages import encode
from robomme_data.evaluation.serving.served_episode import ServedEpisode
from robomme_data.evaluation.serving.service import Service

# A reply is an encoded message, or an error text after which the connection is closed, or nothing.
Reply = bytes | str | None


class EvaluatorProtocol(ABC):
    """The server's side of the exchange with one client.

    Attributes:
        name: The name of the protocol, for the log and for errors.
        server_speaks_first: Whether the client reads a greeting before it reads its first reply.
        max_idle_seconds: How long the client may send no message before the server closes its connection.
        service: The policy and the settings of the server.
        episode: The client's running episode, if it has exactly one.
    """

    name: ClassVar[str]
    server_speaks_first: ClassVar[bool] = False
    max_idle_seconds: ClassVar[float] = math.inf

    def __init__(self, service: Service) -> None:
        self.service = service
        self.episode: ServedEpisode | None = None

    @staticmethod
    @abstractmethod
    def recognises(message: Message) -> bool:
        """Return whether a message belongs to this protocol."""

    @abstractmethod
    def answer(self, message: Message) -> Reply:
        """Return the reply to a message. Raise `UsageError` to refuse the message."""

    @abstractmethod
    def make_error_reply(self, cause: str, message: Message) -> Reply:
        """Return the reply to a message that failed. The message is empty if it could not be decoded."""

    @staticmethod
    def make_greeting_fields(service: Service) -> Message:
        """Return the fields that a greeting needs, so that it does no harm if this client gets it."""
        return {}

    def is_answered_by_greeting(self, message: Message) -> bool:
        """Return whether the client reads a greeting as the reply to this message, which is its first."""
        return False

    def close(self) -> None:
        """End the running episode, if there is one."""
        if self.episode:
            self.episode.end()
        self.episode = None


class OpenpiStyleProtocol(EvaluatorProtocol):
    """A protocol with openpi's greeting, arrays and errors. RoboMME's two evaluators use them too."""

    server_speaks_first = True

    def make_error_reply(self, cause: str, message: Message) -> Reply:
        """Return the cause as plain text, which openpi's client raises as an error."""
        return cause

    @staticmethod
    def encode_reply(message: Message) -> bytes:
        """Return the bytes of a message, with its arrays in openpi's form."""
        return encode(message, _write_array)


def _write_array(array: NDArray[Any]) -> Message:
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}
