"""`WebSocket`, which runs on a connection whose HTTP request has been read. It starts no thread."""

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

_READ_BYTES = 1024 * 1024
_CLOSING_SECONDS = 5
_DATA_OPCODES = (Opcode.BINARY, Opcode.TEXT, Opcode.CONT)


def answer_handshake(path: str, headers: Iterable[tuple[str, str]]) -> Response:
    """Return the HTTP response that accepts or refuses a request to open a WebSocket."""
    return ServerProtocol().accept(Request(path, Headers(headers)))


class WebSocket:
    """The server's end of an open WebSocket. It sends no pings, since a simulator may be too busy to answer.

    Attributes:
        messages: The complete messages that have arrived, oldest first. The caller removes them.
    """

    def __init__(self, connection: socket.socket) -> None:
        self.messages: deque[bytes | bytearray] = deque()
        self._socket = connection
        self._protocol = ServerProtocol(state=State.OPEN, max_size=MAX_MESSAGE_BYTES)
        self._partial_message = bytearray()
        self._read_buffer = memoryview(bytearray(_READ_BYTES))

    @property
    def is_open(self) -> bool:
        """Whether neither side has started to close the connection."""
        return self._protocol.state is State.OPEN

    def read(self, timeout: float | None) -> bool:
        """Read from the socket once, and answer any pings. Return False if nothing arrived in time."""
        self._socket.settimeout(timeout)
        try:
            size = self._socket.recv_into(self._read_buffer)
        except (TimeoutError, BlockingIOError):
            return False
        if size:
            self._protocol.receive_data(self._read_buffer[:size])  # type: ignore[arg-type]
        else:
            self._protocol.receive_eof()

        for frame in self._protocol.events_received():
            if isinstance(frame, Frame) and frame.opcode in _DATA_OPCODES:
                self._add_fragment(frame)
        close_frame = self._protocol.close_sent
        if close_frame and close_frame.code == CloseCode.MESSAGE_TOO_BIG:
            logger.warning("a message was refused: %s", close_frame.reason)
        self._flush()
        return True

    def send(self, reply: bytes | str) -> None:
        """Send a reply. A text is an error message, after which the connection is closed."""
        if self.is_open:
            if isinstance(reply, bytes):
                self._protocol.send_binary(reply)
            else:
                self._protocol.send_text(reply.encode(errors="replace"))
                self._protocol.send_close(CloseCode.INTERNAL_ERROR)
        self._flush()

    def wait_for_hangup(self) -> None:
        """Wait for the client to hang up, since closing with unread data could discard the last reply."""
        deadline = time.monotonic() + _CLOSING_SECONDS
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            self._socket.settimeout(_CLOSING_SECONDS)
            while time.monotonic() < deadline:
                if not self._socket.recv_into(self._read_buffer):
                    return

    def _add_fragment(self, frame: Frame) -> None:
        is_whole_message = frame.fin and not self._partial_message
        if is_whole_message:  # This saves a copy of a message that may have hundreds of megabytes.
            self.messages.append(frame.data)  # type: ignore[arg-type]
            return
        self._partial_message += frame.data
        if frame.fin:
            self.messages.append(self._partial_message)
            self._partial_message = bytearray()

    def _flush(self) -> None:
        for data in self._protocol.data_to_send():
            if data:
                self._socket.settimeout(None)
                self._socket.sendall(data)
