"""Measures what a call costs the policy server, and its memory over 1,000 episodes.

    python -m scripts.benchmark.serving

The server is a process of its own, with `FrameSamp(32)` at 224 pixels and a policy that does nothing. The
client speaks the protocol of RoboMME's challenge, with two cameras of 256x256 pixels. A cost is the CPU time
of all the server's threads. Beside it stands the work that no server can avoid: msgpack's decoding of the
same request, and Pillow's resizing of its frames.
"""

import argparse
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np
import psutil
from PIL import Image
from websockets.sync.client import ClientConnection, connect

from robomme_data import FrameSamp, HistoryBuffer, serve
from scripts.benchmark.tables import print_headings, print_row

FRAME_SIDE = 256
RESIZED_SIDE = 224
FRAME_KEYS = ("front_rgb_list", "wrist_rgb_list")
RESET = msgpack.packb({"reset": True})


@dataclass(frozen=True)
class Client:
    """A connection to the server, and the server's process."""

    socket: ClientConnection
    server: psutil.Process

    def ask(self, message: bytes) -> dict[str, Any]:
        """Send a message, and return the reply."""
        self.socket.send(message)
        return msgpack.unpackb(self.socket.recv())


def pack_array(array: np.ndarray) -> dict[bytes, Any]:
    """Return an array as openpi's msgpack format holds it."""
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def pack_request(steps: int, *, is_first: bool) -> bytes:
    """Return a request with this many observations."""
    frame = np.random.default_rng(0).integers(0, 256, (FRAME_SIDE, FRAME_SIDE, 3), np.uint8)
    request: dict[str, Any] = {key: [frame] * steps for key in FRAME_KEYS}
    request["joint_state_list"] = [np.zeros(7, np.float32)] * steps
    request["gripper_state_list"] = [np.zeros(2, np.float32)] * steps
    request["task_goal"] = ["wait"]
    request["is_first_step"] = is_first
    return msgpack.packb(request, default=pack_array)


def time_decoding_and_resizing(request: bytes) -> float:
    """Return the CPU seconds of the work that no server can avoid."""
    started = time.process_time()
    message = msgpack.unpackb(request)
    for key in FRAME_KEYS:
        for array in message[key]:
            frame = np.frombuffer(array[b"data"], np.uint8).reshape(array[b"shape"])
            np.asarray(Image.fromarray(frame).resize((RESIZED_SIDE, RESIZED_SIDE), Image.Resampling.BILINEAR))
    return time.process_time() - started


def run_server(actions: int, ports: "multiprocessing.Queue[int]") -> None:
    """Serve a policy whose actions tell how much CPU time the server has used."""

    def policy(sample: dict[str, Any]) -> np.ndarray:
        return np.full((actions, 8), time.process_time())

    def report(record: dict[str, Any]) -> None:
        if record["event"] == "start":
            ports.put(record["port"])

    serve(policy, HistoryBuffer(FrameSamp(32), 20, image_size=RESIZED_SIDE), port=0, report=report)


@contextmanager
def start_server(actions: int) -> Iterator[Client]:
    """Start a server that replies with this many actions, and connect to it."""
    context = multiprocessing.get_context("spawn")
    ports = context.Queue()
    process = context.Process(target=run_server, args=(actions, ports))
    process.start()
    try:
        with connect(
            f"ws://127.0.0.1:{ports.get(timeout=120)}", compression=None, ping_interval=None
        ) as socket:
            socket.recv()  # the server's greeting
            yield Client(socket, psutil.Process(process.pid))
    finally:
        process.terminate()
        process.join()


def print_costs(actions: int, steps: int) -> None:
    """Print the median cost of a call in each third of one episode."""
    request = pack_request(actions, is_first=False)
    server_clock = []
    unavoidable = []
    with start_server(actions) as client:
        client.ask(pack_request(1, is_first=True))
        for _ in range(steps // actions):
            reply = client.ask(request)
            server_clock.append(np.frombuffer(reply["actions"][b"data"], np.float32)[0])
            unavoidable.append(time_decoding_and_resizing(request))
    costs = np.diff(server_clock)
    for calls in np.array_split(np.arange(len(costs)), 3):
        server_ms = 1000 * float(np.median(costs[calls]))
        unavoidable_ms = 1000 * float(np.median(np.take(unavoidable, calls)))
        print_row(actions, f"from {calls[0] * actions:,}", server_ms, unavoidable_ms)


def print_memory(episodes: int) -> None:
    """Print the server's memory after some of many short episodes."""
    print_headings("Episodes of 7 steps", "Resident MB")
    messages = [RESET, pack_request(3, is_first=True), pack_request(4, is_first=False)]
    with start_server(4) as client:
        for episode in range(1, episodes + 1):
            for message in messages:
                client.ask(message)
            if episode in (10, episodes // 10, episodes // 2, episodes):
                print_row(episode, client.server.memory_info().rss / 1e6)
        longest_demonstration = pack_request(1146, is_first=True)
        client.ask(longest_demonstration)
        client.ask(RESET)
        label = f"and one whose first request has {len(longest_demonstration) / 1e6:.0f} MB"
        print_row(label, client.server.memory_info().rss / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--actions", type=int, nargs="*", default=[16, 8, 1], help="actions played for each call"
    )
    parser.add_argument("--steps", type=int, default=1600, help="the length of the timed episode")
    parser.add_argument("--episodes", type=int, default=1000, help="episodes for the table of memory")
    arguments = parser.parse_args()
    print_headings("Actions a call", "Steps", "Server, CPU ms", "Decoding and resizing, CPU ms")
    for actions in arguments.actions:
        print_costs(actions, arguments.steps)
    print_memory(arguments.episodes)


if __name__ == "__main__":
    main()
