"""`serve`, which checks its arguments and runs the server until it is stopped."""

import ipaddress
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from robomme_data.core.arguments import Flag, PathArgument, Unchecked, WholeNumber, check_arguments
from robomme_data.core.errors import UsageError, make_missing_extra_error
from robomme_data.evaluation.policy import Policy
from robomme_data.evaluation.serving.log import LogRecord, ServerLog, logger, print_record
from robomme_data.evaluation.serving.service import Service, require_servable
from robomme_data.history.buffer import HistoryBuffer

_MAX_PORT = 65_535


@check_arguments
def serve(
    policy: Unchecked[Policy],
    buffer: Unchecked[HistoryBuffer],
    *,
    host: str = "127.0.0.1",
    port: WholeNumber = 8001,
    api_key: Unchecked[str | None] = None,
    oracle: Flag = False,
    third_view_as_recorded: Flag = False,
    check_likeness: Flag = True,
    log: PathArgument | None = None,
    report: Callable[[LogRecord], None] = print_record,
    stop: Unchecked[threading.Event | None] = None,
) -> None:
    """Serve a policy to RoboMME's challenge, MME-VLA, openpi, XPolicyLab and vla-eval, until stopped.

    The policy is called in this thread, one sample at a time. A stateful policy may have three methods:

    - `reset()` is called before each episode.
    - `observe(sample)` gets the samples that `Windows.stream` gave, without targets, video demonstration
      included. The policy is called only at a step that it has just observed.
    - `fork()` returns a new policy with the same model. Without it, only one episode can run at a time.

    Args:
        policy: A callable that takes a sample without targets, and returns (n, D) actions as in training.
            It may return `{"actions": ..., "subtask_start": True}`, which calls `buffer.mark_subtask()`.
            `observe` may return `{"subtask_start": True}` too.
        buffer: The buffer from `windows.buffer()`. Each episode gets an empty copy.
        host: The address to listen on. By default, only this machine can connect.
        port: The port to listen on. With 0, the system chooses a port, and the first record names it.
        api_key: A key that clients must send.
        oracle: Pass the subgoals that a client sends on to the policy. They hold the answer.
        third_view_as_recorded: Give the policy whatever a client sends as `cam_third_view`. RMBench's
            evaluator sends its observer camera there, while its recordings hold the front camera.
        check_likeness: Stop the run if an episode's first observation surely has a fault that training did
            not have, such as swapped colours.
        log: A JSON Lines file, to which a record of the start and of each episode is added.
        report: A function that is called with each record. The default prints a line to stderr.
        stop: An event that ends the server when another thread sets it.
    """
    require_servable(policy, buffer)
    _require_network_settings(host, port, api_key)
    if not (find_spec("msgpack") and find_spec("websockets")):
        raise make_missing_extra_error("serve", "serve")
    from robomme_data.evaluation.serving.server import PolicyServer

    server_log = ServerLog(buffer, log, report, oracle=oracle)
    service = Service(
        policy,
        buffer,
        server_log,
        oracle=oracle,
        third_view_as_recorded=third_view_as_recorded,
        check_likeness=check_likeness,
    )
    try:
        server = PolicyServer(service, host, port, api_key)
    except OSError as error:
        raise OSError(f"cannot listen on {host} port {port}: {error.strerror}") from error

    with server, _exiting_on_sigterm():
        address, bound_port = server.socket.getsockname()[:2]
        if api_key is None and not ipaddress.ip_address(address).is_loopback:
            logger.warning(
                "anyone who can connect to %s port %d can run the policy. Set an API key", address, bound_port
            )
        server_log.write_start(address, bound_port)
        try:
            server.answer_until(stop or threading.Event())
        finally:
            service.end_episodes()
    server_log.require_complete()
    if service.mismatch:
        raise service.mismatch


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Turn the signal of `kill`, Docker or SLURM into `SystemExit`, so that the last episodes get logged."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    has_other_handler = signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
    if has_other_handler or not is_main_thread:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _require_network_settings(host: str, port: int, api_key: object) -> None:
    if not host:
        raise UsageError("host must be an address, such as 0.0.0.0 for all of them, not ''")
    if port > _MAX_PORT:
        raise UsageError(f"port must be at most {_MAX_PORT}, not {port}")
    # The key is checked here and not by its annotation, since that error would print it.
    if api_key is not None and not (isinstance(api_key, str) and api_key):
        raise UsageError("the API key must be a text that is not empty")
