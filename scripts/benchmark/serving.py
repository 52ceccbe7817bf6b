"""What a call costs the policy server, and its memory over 1,000 episodes. Takes about a minute.

    python -m scripts.benchmark.serving

The server is a process of its own, with `FrameSamp(32)` at 224 pixels and a policy that does nothing. The
client speaks RoboMME's challenge, with two cameras of 256 by 256. Costs are the CPU time of all the server's
threads, its socket included. The yardstick is msgpack's decoding of the same request, and Pillow's resizing
of its frames.
"""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager

import msgpack
import numpy as np
import psutil
from PIL import Image
from websockets.sync.client import connect

from robomme_data import FrameSamp, HistoryBuffer, serve

SIDE, RESIZED = 256, 224
CAMERAS = ("front", "wrist")
RESET = msgpack.packb({"reset": True})


def request(frames: int, *, is_first: bool) -> bytes:
    def written(array):
        return {
            b"__ndarray__": True,
            b"data": array.tobytes(),
            b"dtype": array.dtype.str,
            b"shape": array.shape,
        }

    frame = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
    step = {f"{camera}_rgb_list": frame for camera in CAMERAS}
    step |= {"joint_state_list": np.zeros(7, "f4"), "gripper_state_list": np.zeros(2, "f4")}
    lists = {key: [value] * frames for key, value in step.items()}
    return msgpack.packb(lists | {"task_goal": ["wait"], "is_first_step": is_first}, default=written)


def yardstick(content: bytes) -> float:
    started = time.process_time()
    message = msgpack.unpackb(content)
    for array in (array for camera in CAMERAS for array in message[f"{camera}_rgb_list"]):
        frame = np.frombuffer(array[b"data"], np.uint8).reshape(array[b"shape"])
        np.asarray(Image.fromarray(frame).resize((RESIZED, RESIZED), Image.Resampling.BILINEAR))
    return time.process_time() - started


def run_server(chunk: int, ports) -> None:
    def policy(sample):  # its actions tell the client how much CPU time the server has used
        return np.full((chunk, 8), time.process_time())

    def report(record):
        if record["event"] == "start":
            ports.put(record["port"])

    serve(policy, HistoryBuffer(FrameSamp(32), 20, image_size=RESIZED), port=0, report=report)


@contextmanager
def server(chunk: int) -> Iterator[tuple]:
    """A function that sends a message and returns the reply, and the server's process."""
    context = multiprocessing.get_context("spawn")
    ports = context.Queue()
    process = context.Process(target=run_server, args=(chunk, ports))
    process.start()
    try:
        with connect(
            f"ws://127.0.0.1:{ports.get(timeout=120)}", compression=None, ping_interval=None
        ) as socket:
            socket.recv()

            def ask(content: bytes) -> dict:
                socket.send(content)
                return msgpack.unpackb(socket.recv())

            yield ask, psutil.Process(process.pid)
    finally:
        process.terminate()
        process.join()


def costs(chunk: int, steps: int) -> None:
    first, later = request(1, is_first=True), request(chunk, is_first=False)
    with server(chunk) as (ask, _):
        clocks, yardsticks = [], []
        for call in range(steps // chunk + 1):
            clocks.append(np.frombuffer(ask(later if call else first)["actions"][b"data"], "f4")[0])
            yardsticks.append(yardstick(later))
    for part in np.array_split(np.arange(len(clocks) - 1), 3):
        ours, theirs = (
            1000 * statistics.median(each[part]) for each in (np.diff(clocks), np.array(yardsticks))
        )
        span = f"{part[0] * chunk:,} to {(part[-1] + 1) * chunk:,}"
        print(f"| {chunk} | {span} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |", flush=True)


def memory(episodes: int) -> None:
    print("\n| Episodes of 7 steps | Resident MB |\n|---|---|")
    messages = RESET, request(3, is_first=True), request(4, is_first=False)
    with server(4) as (ask, process):
        for episode in range(1, episodes + 1):
            for message in messages:
                ask(message)
            if episode in (10, episodes // 10, episodes // 2, episodes):
                print(f"| {episode:,} | {process.memory_info().rss / 1e6:.0f} |", flush=True)
        longest = request(1146, is_first=True)
        ask(longest)
        ask(RESET)
        size = f"{len(longest) / 1e6:.0f} MB"
        print(f"| and one whose first request has {size} | {process.memory_info().rss / 1e6:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--chunks", type=int, nargs="*", default=[16, 8, 1], help="actions played for each call"
    )
    parser.add_argument("--steps", type=int, default=1600, help="the length of the episode")
    parser.add_argument("--episodes", type=int, default=1000)
    arguments = parser.parse_args()
    print(
        "| Actions a call | Steps | Server, ms | Decoding and resizing, ms | Ratio |\n|---|---|---|---|---|"
    )
    for chunk in arguments.chunks:
        costs(chunk, arguments.steps)
    if arguments.episodes:
        memory(arguments.episodes)


if __name__ == "__main__":
    main()
