"""`serve`: a policy and its buffer behind a port."""

import ipaddress
import threading
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from robomme_data.core.errors import UsageError, missing_extra, true_or_false, whole_number
from robomme_data.evaluation.serving.log import Log, Record, logger, print_record
from robomme_data.evaluation.serving.trial import Policy, Service, require_servable
from robomme_data.history.buffer import HistoryBuffer

_HIGHEST_PORT = 65_535


def serve(
    policy: Policy,
    buffer: HistoryBuffer,
    *,
    host: str = "127.0.0.1",
    port: int = 8001,
    api_key: str | None = None,
    oracle: bool = False,
    third_view_as_recorded: bool = False,
    log: str | Path | None = None,
    report: Callable[[Record], None] = print_record,
    stop: threading.Event | None = None,
) -> None:
    """Serve a policy to RoboMME's challenge, MME-VLA, openpi, XPolicyLab and vla-eval, until stopped.

    The policy is called in this thread, one sample at a time.

    Args:
        policy: Takes a sample without targets, and returns (n, D) actions, as in training.
        buffer: As from `windows.buffer()`. Each episode gets an empty copy.
        host: The address to listen on. By default only this machine can connect.
        port: With 0, the system chooses one, and the first record names it.
        api_key: Clients must send it.
        oracle: Pass the subgoals that a client sends on to the policy. They hold the answer.
        third_view_as_recorded: Give the policy whatever a client sends as `cam_third_view`. RMBench's
            evaluator sends its observer camera there, while its recordings hold the front camera.
        log: A JSON Lines file, to which a record of the start and of each episode is added.
        report: Is called with each record. The default prints a line.
        stop: Set this event, from another thread, to end the server.
    """
    require_servable(policy, buffer)
    oracle = true_or_false("oracle", oracle)
    third_view_as_recorded = true_or_false("third_view_as_recorded", third_view_as_recorded)
    if whole_number("port", port, minimum=0) > _HIGHEST_PORT:
        raise UsageError(f"port must be at most {_HIGHEST_PORT}, not {port}")
    if not (isinstance(host, str) and host):
        raise UsageError(f"host must be an address, such as 0.0.0.0 for all of them, not {host!r}")
    if api_key is not None and not (isinstance(api_key, str) and api_key):
        raise UsageError("the API key must be a text that is not empty")
    if not (find_spec("msgpack") and find_spec("websockets")):
        raise missing_extra("serve", "serve")
    from robomme_data.evaluation.serving.server import Server

    records = Log(buffer, log, report, oracle=oracle)
    service = Service(policy, buffer, records, oracle=oracle, third_view_as_recorded=third_view_as_recorded)
    try:
        server = Server(service, host, int(port), api_key)
    except OSError as error:
        raise OSError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    with server:
        address, port = server.socket.getsockname()[:2]
        if api_key is None and not ipaddress.ip_address(address).is_loopback:
            logger.warning(
                "anyone who can reach %s port %d can run the policy. Set an API key", address, port
            )
        records.write("start", {"host": address, "port": port})
        try:
            server.run(stop or threading.Event())
        finally:
            service.end_episodes()
    records.require_whole()
