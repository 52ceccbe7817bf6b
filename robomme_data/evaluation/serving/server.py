"""The port. A thread for each connection reads and decodes, and the caller's thread runs all the rest."""

import base64
import hmac
import socket
import socketserver
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from queue import Empty, SimpleQueue
from typing import Any

from robomme_data.core.errors import UsageError
from robomme_data.core.wording import byte_size
from robomme_data.evaluation.serving import messages
from robomme_data.evaluation.serving.conversation import Conversation
from robomme_data.evaluation.serving.http_client import HttpClient
from robomme_data.evaluation.serving.log import logger
from robomme_data.evaluation.serving.protocols.protocol import Reply
from robomme_data.evaluation.serving.reconnects import Clients
from robomme_data.evaluation.serving.trial import Service
from robomme_data.evaluation.serving.websocket import WebSocket, handshake

MAX_CONNECTIONS = 256  # at once; and as many addresses whose HTTP episodes are kept
GREETING_SECONDS = 0.25  # a client that is silent for so long is waiting for the server to speak
_REQUEST_SECONDS = 60  # of silence within an HTTP request
_POLL_SECONDS = 0.05
_PING_SECONDS = 1


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, service: Service, host: str, port: int, api_key: str | None) -> None:
        self.api_key = api_key
        self._log = service.log
        self.converse = partial(Conversation, service, Clients())
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._connections: set[Any] = set()
        self._http: dict[str, HttpClient] = {}
        self._lock = threading.Lock()
        self._has_stopped = False
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Connection)

    def run(self, stop: threading.Event) -> None:
        """Answer messages in this thread, whose settings, such as torch's, thus hold for the policy."""
        threading.Thread(target=self.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        try:
            while not stop.is_set():
                with suppress(Empty):
                    _run(*self._jobs.get(timeout=_POLL_SECONDS))
                self._log.require_whole()
        finally:
            self.shutdown()
            with self._lock:
                self._has_stopped = True
                while not self._jobs.empty():
                    self._jobs.get()[1].set_exception(CancelledError())
                for connection in self._connections:
                    with suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)

    def submit(self, job: Callable[[], Any]) -> "Future[Any]":
        future: Future[Any] = Future()
        with self._lock:
            if self._has_stopped:
                raise CancelledError
            self._jobs.put((job, future))
        return future

    def answer_http(self, address: str, message: messages.Message | UsageError) -> Reply:
        """An HTTP client makes a connection for each request, so only its address tells who it is."""
        self._http[address] = client = self._http.pop(address, None) or HttpClient(self.converse())
        if len(self._http) > MAX_CONNECTIONS:
            self._http.pop(next(iter(self._http))).close()
        return client.answer(message)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        with self._lock:
            self._connections.add(request)
            return len(self._connections) <= 2 * MAX_CONNECTIONS  # those past the limit are only told so

    @property
    def is_full(self) -> bool:
        return len(self._connections) > MAX_CONNECTIONS

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._connections.discard(request)
        super().shutdown_request(request)


def _run(job: Callable[[], Any], future: "Future[Any]") -> None:
    try:
        future.set_result(job())
    finally:
        if not future.done():
            future.set_exception(CancelledError())


class _Connection(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    timeout = _REQUEST_SECONDS
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        with suppress(OSError, CancelledError):  # the client left, or the server stopped
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """The log tells of episodes, not of requests."""

    def parse_request(self) -> bool:
        """Whether the request may go on to `do_GET` or `do_POST`."""
        if not super().parse_request():
            return False
        self.close_connection = True
        if self.server.is_full:
            logger.warning("a connection was refused: the limit is %d at once", MAX_CONNECTIONS)
            self._respond(HTTPStatus.SERVICE_UNAVAILABLE, f"the limit is {MAX_CONNECTIONS} connections")
        elif self.path == "/healthz":
            self._respond(HTTPStatus.OK, "OK")
        elif not self._is_authorized():
            self._respond(HTTPStatus.UNAUTHORIZED, "the API key is missing or wrong")
        else:
            return True
        return False

    def do_GET(self) -> None:
        if "Upgrade" in self.headers:
            response = handshake(self.path, self.headers.items())
            self.wfile.write(response.serialize())
            if response.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
                self._talk(WebSocket(self.connection), self.server.converse())
        elif self.path == "/metadata":
            self._respond(HTTPStatus.OK, self.server.converse().greeting())
        else:
            self._respond(HTTPStatus.NOT_FOUND, "connect a WebSocket, or POST to /reset and /infer")

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if self.path not in ("/reset", "/infer"):
            self._respond(HTTPStatus.NOT_FOUND, "POST to /reset and /infer")
        elif not (length.isdecimal() and len(length) < 20 and int(length) <= messages.MAX_MESSAGE_BYTES):
            limit = byte_size(messages.MAX_MESSAGE_BYTES)
            self._respond(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"Content-Length must be at most {limit}")
        else:
            message = _decoded(self.rfile.read(int(length)))
            if self.path == "/reset":
                message = {"reset": True}
            elif isinstance(message, dict) and "front_rgb_list" not in message:
                message = UsageError("over HTTP, this server takes only the requests of RoboMME's challenge")
            job = partial(self.server.answer_http, self.client_address[0], message)
            reply = self.server.submit(job).result()
            self._respond(
                HTTPStatus.OK if isinstance(reply, bytes) else HTTPStatus.INTERNAL_SERVER_ERROR, reply
            )

    def _talk(self, websocket: WebSocket, conversation: Conversation) -> None:
        try:
            if not websocket.read(GREETING_SECONDS):
                websocket.send(conversation.greeting())
            while websocket.is_open:
                if not websocket.messages:
                    websocket.read(None)
                    continue
                replies = self.server.submit(
                    partial(conversation.answer, _decoded(websocket.messages.popleft()))
                )
                while not wait([replies], _PING_SECONDS).done:
                    if websocket.is_open and not websocket.messages:  # clients give up on an unanswered ping
                        websocket.read(0)
                for reply in filter(None, replies.result()):
                    websocket.send(reply)
        finally:
            self.server.submit(conversation.close)
        websocket.linger()

    def _is_authorized(self) -> bool:
        """By RoboMME's header, or by the password in a URL, which is all that the other clients can send."""
        if self.server.api_key is None:
            return True
        scheme, _, given = self.headers.get("Authorization", "").partition(" ")
        key = given.encode("latin-1", "replace")
        if scheme == "Basic":
            with suppress(ValueError):
                key = base64.b64decode(key).partition(b":")[2]
        return hmac.compare_digest(key, self.server.api_key.encode())

    def _respond(self, status: HTTPStatus, body: bytes | str) -> None:
        content = body if isinstance(body, bytes) else f"{body}\n".encode(errors="replace")
        self.send_response(status)
        self.send_header("Content-Type", "application/msgpack" if content is body else "text/plain")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(content)


def _decoded(content: bytes | bytearray) -> messages.Message | UsageError:
    try:
        return messages.decode(content)
    except UsageError as error:
        return UsageError(str(error))  # without the frames that hold the content
