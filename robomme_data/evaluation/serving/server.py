"""`PolicyServer`, which accepts WebSocket and HTTP connections on one port.

Each connection has a thread that reads and decodes its messages. That thread submits the answering as a *job*
to the thread that called `serve`. So the policy runs with the caller's thread settings, such as torch's.
"""

import base64
import hmac
import socket
import socketserver
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from queue import Empty, SimpleQueue
from typing import Any

from robomme_data.core.errors import UsageError
from robomme_data.core.wording import format_size
from robomme_data.evaluation.serving import messages
from robomme_data.evaluation.serving.conversation import Conversation
from robomme_data.evaluation.serving.fields import Message
from robomme_data.evaluation.serving.http_client import HttpClient
from robomme_data.evaluation.serving.log import logger
from robomme_data.evaluation.serving.protocols.protocol import Reply
from robomme_data.evaluation.serving.service import Service
from robomme_data.evaluation.serving.websocket import WebSocket, answer_handshake

MAX_CONNECTIONS = 256  # This also limits the addresses whose HTTP episodes are kept.
_GREETING_SECONDS = 0.25  # A client that is silent for so long is waiting for the server to speak.
_REQUEST_SECONDS = 60  # An HTTP request is dropped after so much silence.
_POLL_SECONDS = 0.05  # The server checks this often whether it should stop.
_PING_SECONDS = 1  # While the policy works, pings are answered this often.
_IDLE_CHECK_SECONDS = 1  # A silent connection is checked this often for whether it is abandoned.
_LAST_REPLY_SECONDS = 2  # When an error ends the run, its client has this long to read the cause.
_MAX_LENGTH_DIGITS = 19  # `int` raises an error for a Content-Length of thousands of digits.


@dataclass(frozen=True)
class _ServerJob:
    """A function for the policy's thread to call, and the future that a connection's thread waits for."""

    function: Callable[[], Any]
    future: Future[Any]

    def execute(self) -> None:
        """Call the function, and pass its result to the waiting thread."""
        try:
            self.future.set_result(self.function())
        finally:
            if not self.future.done():  # An error or Ctrl-C is ending the server.
                self.cancel()

    def cancel(self) -> None:
        """Wake the waiting thread with a `CancelledError`."""
        self.future.set_exception(CancelledError())


class PolicyServer(socketserver.ThreadingTCPServer):
    """The listening socket, and the queue of jobs that its connections submit."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, service: Service, host: str, port: int, api_key: str | None) -> None:
        self.service = service
        self.api_key = api_key
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._jobs: SimpleQueue[_ServerJob] = SimpleQueue()
        self._http_clients: dict[str, HttpClient] = {}  # The address that was heard last comes last.
        self._lock = threading.Lock()  # This guards the two attributes below.
        self._connections: set[Any] = set()
        self._has_stopped = False
        super().__init__((host, port), _ConnectionHandler)

    @property
    def is_full(self) -> bool:
        """Whether more connections are open than the limit allows."""
        return len(self._connections) > MAX_CONNECTIONS

    def answer_until(self, stop: threading.Event) -> None:
        """Accept connections, and execute their jobs in this thread until `stop` is set or the run fails."""
        threading.Thread(target=self.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        try:
            while not stop.is_set() and not self.service.mismatch:
                self._execute_next_job()
            deadline = time.monotonic() + _LAST_REPLY_SECONDS
            while self.service.mismatch and self._connections and time.monotonic() < deadline:
                self._execute_next_job()
        finally:
            self.shutdown()
            self._end_connections()

    def _execute_next_job(self) -> None:
        with suppress(Empty):
            self._jobs.get(timeout=_POLL_SECONDS).execute()
        self.service.log.require_complete()

    def submit(self, function: Callable[[], Any]) -> Future[Any]:
        """Queue a function for the policy's thread. Raise `CancelledError` if the server has stopped."""
        future: Future[Any] = Future()
        with self._lock:
            if self._has_stopped:
                raise CancelledError
            self._jobs.put(_ServerJob(function, future))
        return future

    def answer_http(self, address: str, message: Message | UsageError) -> Reply:
        """Return the reply to an HTTP request.

        An HTTP client opens a new connection for each request, so only its address tells who it is.
        """
        client = self._http_clients.pop(address, None) or HttpClient(Conversation(self.service))
        self._http_clients[address] = client
        if len(self._http_clients) > MAX_CONNECTIONS:
            oldest_address = next(iter(self._http_clients))
            self._http_clients.pop(oldest_address).close()
        return client.answer(message)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Count a new connection, and return whether it gets a thread. `socketserver` calls this.

        A connection past the limit gets a thread that only sends the refusal. Past twice the limit, it
        gets none.
        """
        with self._lock:
            self._connections.add(request)
            return len(self._connections) <= 2 * MAX_CONNECTIONS

    def shutdown_request(self, request: Any) -> None:
        """Close a connection, and stop counting it. `socketserver` calls this."""
        with self._lock:
            self._connections.discard(request)
        super().shutdown_request(request)

    def _end_connections(self) -> None:
        """Wake every connection's thread, whether it waits for a job or for its client."""
        with self._lock:
            self._has_stopped = True
            while not self._jobs.empty():
                self._jobs.get().cancel()
            for connection in self._connections:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


class _ConnectionHandler(BaseHTTPRequestHandler):
    """One connection, which carries either one HTTP request or a WebSocket."""

    server: PolicyServer
    protocol_version = "HTTP/1.1"
    timeout = _REQUEST_SECONDS
    disable_nagle_algorithm = True

    def handle(self) -> None:
        """Answer the connection until it closes. `socketserver` calls this."""
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        with suppress(OSError, CancelledError):  # The client has left, or the server has stopped.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Print nothing, since the log is about episodes and not about requests."""

    def parse_request(self) -> bool:
        """Read the headers, and return whether the request may go on to `do_GET` or `do_POST`."""
        if not super().parse_request():
            return False
        self.close_connection = True
        if self.server.is_full:
            logger.warning("a connection was refused: the limit is %d at once", MAX_CONNECTIONS)
            self._respond(HTTPStatus.SERVICE_UNAVAILABLE, f"the limit is {MAX_CONNECTIONS} connections")
            return False
        if self.path == "/healthz":
            self._respond(HTTPStatus.OK, "OK")
            return False
        if not self._is_authorized():
            self._respond(HTTPStatus.UNAUTHORIZED, "the API key is missing or wrong")
            return False
        return True

    def do_GET(self) -> None:
        """Open a WebSocket, or send the greeting of RoboMME's challenge."""
        if "Upgrade" in self.headers:
            response = answer_handshake(self.path, self.headers.items())
            self.wfile.write(response.serialize())
            if response.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
                self._serve_websocket(WebSocket(self.connection))
        elif self.path == "/metadata":
            self._respond(HTTPStatus.OK, Conversation(self.server.service).greet())
        else:
            self._respond(HTTPStatus.NOT_FOUND, "connect a WebSocket, or POST to /reset and /infer")

    def do_POST(self) -> None:
        """Answer an HTTP request of RoboMME's challenge."""
        if self.path not in ("/reset", "/infer"):
            self._respond(HTTPStatus.NOT_FOUND, "POST to /reset and /infer")
            return
        length = self.headers.get("Content-Length", "0")
        if not _is_allowed_length(length):
            limit = format_size(messages.MAX_MESSAGE_BYTES)
            self._respond(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"Content-Length must be at most {limit}")
            return

        message = self._read_http_message(int(length))
        address = self.client_address[0]
        reply = self.server.submit(partial(self.server.answer_http, address, message)).result()
        status = HTTPStatus.OK if isinstance(reply, bytes) else HTTPStatus.INTERNAL_SERVER_ERROR
        self._respond(status, reply)

    def _read_http_message(self, length: int) -> Message | UsageError:
        body = self.rfile.read(length)
        if self.path == "/reset":
            return {"reset": True}
        message = _try_to_decode(body)
        if isinstance(message, dict) and "front_rgb_list" not in message:
            return UsageError("over HTTP, this server takes only the requests of RoboMME's challenge")
        return message

    def _serve_websocket(self, websocket: WebSocket) -> None:
        conversation = Conversation(self.server.service)
        try:
            has_spoken = websocket.read(_GREETING_SECONDS)
            if not has_spoken:
                websocket.send(conversation.greet())
            reply_time = time.monotonic()
            while websocket.is_open:
                idle_seconds = time.monotonic() - reply_time
                if websocket.messages:
                    self._answer_next_message(websocket, conversation)
                    reply_time = time.monotonic()
                elif conversation.is_abandoned(idle_seconds):
                    websocket.send(f"the episode was ended after {idle_seconds:.0f} s without a message")
                else:
                    websocket.read(_IDLE_CHECK_SECONDS)
        finally:
            self.server.submit(conversation.close)
        websocket.wait_for_hangup()

    def _answer_next_message(self, websocket: WebSocket, conversation: Conversation) -> None:
        message = _try_to_decode(websocket.messages.popleft())
        replies = self.server.submit(partial(conversation.answer, message))
        # A client gives up if its ping gets no answer, so the socket is also read while the policy works.
        while not wait([replies], _PING_SECONDS).done:
            if websocket.is_open and not websocket.messages:
                websocket.read(timeout=0)
        for reply in replies.result():
            if reply:
                websocket.send(reply)

    def _is_authorized(self) -> bool:
        """Return whether the request has the API key, if the server needs one.

        RoboMME's clients send `Authorization: Api-Key KEY`. The other clients can only connect to
        `ws://user:KEY@host`, which arrives as `Authorization: Basic`, with `user:KEY` in base64.
        """
        if self.server.api_key is None:
            return True
        scheme, _, credentials = self.headers.get("Authorization", "").partition(" ")
        key = credentials.encode("latin-1", "replace")
        if scheme == "Basic":
            with suppress(ValueError):
                _user, _, key = base64.b64decode(key).partition(b":")
        return hmac.compare_digest(key, self.server.api_key.encode())

    def _respond(self, status: HTTPStatus, body: bytes | str) -> None:
        content_type = "application/msgpack"
        if isinstance(body, str):
            content_type = "text/plain"
            body = f"{body}\n".encode(errors="replace")
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)


def _is_allowed_length(content_length: str) -> bool:
    if not content_length.isdecimal() or len(content_length) > _MAX_LENGTH_DIGITS:
        return False
    return int(content_length) <= messages.MAX_MESSAGE_BYTES


def _try_to_decode(content: bytes | bytearray) -> Message | UsageError:
    """Return the message in these bytes, or the error that says why there is none."""
    try:
        return messages.decode(content)
    except UsageError as error:
        return UsageError(str(error))  # The traceback of the first error would keep the content in memory.
