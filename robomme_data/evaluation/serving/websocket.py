"""A WebSocket on a connection whose HTTP request has been read. It needs no thread of its own."""

import socket
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from websockets.datastructures import Headers
from websockets.frames import CloseCode, Frame, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import State
from websockets.server import ServerProtocol

from robomme_data.evaluation.serving.log import logger
from robomme_data.evaluation.serving.messages import MAX_MESSAGE_BYTES

_READ_BYTES = 1 << 20
_CLOSING_SECONDS = 5


def handshake(path: str, headers: Iterable[tuple[str, str]]) -> Response:
    return ServerProtocol().accept(Request(path, Headers(headers)))


class WebSocket:
    """It sends no pings: a simulator may be too busy to answer them."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._protocol = ServerProtocol(state=State.OPEN, max_size=MAX_MESSAGE_BYTES)
        self._fragments = bytearray()
        self._chunk = memoryview(bytearray(_READ_BYTES))
        self.messages: deque[bytes | bytearray] = deque()

    @property
    def is_open(self) -> bool:
        return self._protocol.state is State.OPEN

    def read(self, timeout: float | None) -> bool:
        """Take in what has come, and answer pings. False if nothing came in time."""
        self._socket.settimeout(timeout)
        try:
            size = self._socket.recv_into(self._chunk)
        except (TimeoutError, BlockingIOError):
            return False
        if size:
            self._protocol.receive_data(self._chunk[:size])  # type: ignore[arg-type]
        else:
            self._protocol.receive_eof()
        for frame in self._protocol.events_received():
            if isinstance(frame, Frame) and frame.opcode in (Opcode.BINARY, Opcode.TEXT, Opcode.CONT):
                self._add(frame)
        if (closing := self._protocol.close_sent) and closing.code == CloseCode.MESSAGE_TOO_BIG:
            logger.warning("a message was refused: %s", closing.reason)
        self._flush()
        return True

    def send(self, reply: bytes | str) -> None:
        """Text is an error, which ends the connection."""
        if self.is_open and isinstance(reply, bytes):
            self._protocol.send_binary(reply)
        elif self.is_open and isinstance(reply, str):
            self._protocol.send_text(reply.encode(errors="replace"))
            self._protocol.send_close(CloseCode.INTERNAL_ERROR)
        self._flush()

    def linger(self) -> None:
        """Let the client hang up first. Closing with its data unread could discard our last reply."""
        deadline = time.monotonic() + _CLOSING_SECONDS
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            self._socket.settimeout(_CLOSING_SECONDS)
            while time.monotonic() < deadline and self._socket.recv_into(self._chunk):
                pass

    def _add(self, frame: Frame) -> None:
        if frame.fin and not self._fragments:
            self.messages.append(frame.data)  # type: ignore[arg-type]
            return
        self._fragments += frame.data
        if frame.fin:
            self.messages.append(self._fragments)
            self._fragments = bytearray()

    def _flush(self) -> None:
        for data in filter(None, self._protocol.data_to_send()):
            self._socket.settimeout(None)
            self._socket.sendall(data)
