"""What every protocol over the network has, and the framing that RoboMME's two take from openpi."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from numpy.typing import NDArray

from robomme_data.evaluation.serving.messages import Message, encode
from robomme_data.evaluation.serving.trial import Service, Trial

Reply = bytes | str | None  # a message; an error text, after which the connection is closed; or no reply


class Protocol(ABC):
    """One client's side of the server."""

    name: ClassVar[str]
    server_speaks_first: ClassVar[bool] = False

    def __init__(self, service: Service) -> None:
        self.service = service
        self.trial: Trial | None = None

    @staticmethod
    @abstractmethod
    def recognises(message: Message) -> bool: ...

    @abstractmethod
    def answer(self, message: Message) -> Reply: ...

    @abstractmethod
    def error(self, cause: str, message: Message) -> Reply:
        """The reply to a message that failed. One that did not decode is given as empty."""

    def close(self) -> None:
        if self.trial:
            self.trial.end()
        self.trial = None


class OpenpiFraming(Protocol):
    server_speaks_first = True

    def error(self, cause: str, message: Message) -> Reply:
        return cause

    @staticmethod
    def reply(**message: Any) -> bytes:
        return encode(message, _write_array)


def _write_array(array: NDArray[Any]) -> Message:
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}
