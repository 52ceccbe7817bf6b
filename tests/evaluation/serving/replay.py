"""Recorded episodes in the place of a simulator, and a policy that checks each input against training."""

import asyncio
import threading
from contextlib import contextmanager
from queue import SimpleQueue
from types import SimpleNamespace

import numpy as np

from robomme_data import (
    Anchored,
    FrameSamp,
    Recent,
    Recurrent,
    TokenDrop,
    embed,
    load_windows,
    serve,
)

SAMPLERS = [
    None,
    Recent(frames=4, stride=3),
    Anchored(Recent(seconds=1, fps=5)),
    FrameSamp(8),
    Recurrent(stride=4, frames=6),
    TokenDrop(96),
]
TARGETS = {"action", "action_mask"}
ROBOTWIN_CAMERAS = {
    "cam_head": "head_camera",
    "cam_left_wrist": "left_camera",
    "cam_right_wrist": "right_camera",
}


def encoder(frames):
    """8 by 8 tokens, each the colour at one place."""
    rows, columns = (np.arange(8) * side // 8 for side in frames.shape[1:3])
    return frames[:, rows][:, :, columns].reshape(-1, 64, 3).astype(np.float32)


def cache_features(folder, camera):
    embed(folder, encoder, name="grid", cameras=[camera])


@contextmanager
def serving(policy, buffer, **options):
    """A server on a free loopback port: `.port`, `.url`, and `.episodes` once the block has ended."""
    records, stop = SimpleQueue(), threading.Event()
    options |= {"port": 0, "report": records.put, "stop": stop}
    thread = threading.Thread(target=serve, args=(policy, buffer), kwargs=options, daemon=True)
    thread.start()
    port = records.get(timeout=60)["port"]
    server = SimpleNamespace(port=port, url=f"ws://127.0.0.1:{port}")
    try:
        yield server
    finally:
        stop.set()
        thread.join(60)
        server.episodes = [records.get() for _ in range(records.qsize())]


class Replay:
    """`policy` fails unless it gets the training sample of a step that an episode is at."""

    def __init__(self, source, history, *, chunk=5, steps=10_000, without=(), **options):
        self.windows = load_windows(source, history, action_horizon=chunk, **options)
        self.recorded = load_windows(source, columns=options.get("columns"))
        self.buffer = self.windows.buffer(encoder=encoder if options.get("features") else None)
        self.steps, self.unexpected = steps, TARGETS | set(without)
        self.running, self.calls, self.observations = [], 0, 0

    def start(self, *episodes):
        self.running = [Episode(self, episode) for episode in episodes]
        return self.running

    def policy(self, sample):
        differing = []
        for episode in self.running:
            if not episode.is_over:
                expected = self.windows.at(episode.index, episode.step)
                differing = differences(
                    sample, {key: expected[key] for key in expected.keys() - self.unexpected}
                )
                if not differing:
                    self.calls += 1
                    return expected["action"]
        raise AssertionError(f"not the training sample: {differing}")


class StatefulReplay:
    """A stateful policy that fails unless it observes the stream of a running episode, sample for sample.

    It returns the recorded actions of the step that it has observed last.
    """

    def __init__(self, replay):
        self._replay, self._unseen, self._latest = replay, [], None

    def fork(self):
        return StatefulReplay(self._replay)

    def reset(self):
        stream, self._latest = self._replay.windows.stream(), None
        places = [stream.locate(index) for index in range(len(stream))]
        self._unseen = [
            (stream[index] for index in [at for at, place in enumerate(places) if place[0] == episode.index])
            for episode in self._replay.running
        ]

    def observe(self, sample):
        matching = []
        for samples in self._unseen:  # Equal first steps may leave several episodes possible.
            expected = next(samples)
            differing = differences(sample, self._select_inputs(expected))
            if not differing:
                matching.append(samples)
                self._latest = expected
        assert matching, f"not the stream's next sample: {differing}"
        self._unseen = matching
        self._replay.observations += 1

    def __call__(self, sample):
        assert not differences(sample, self._select_inputs(self._latest))
        self._replay.calls += 1
        return self._latest["action"]

    def _select_inputs(self, sample):
        return {key: sample[key] for key in sample.keys() - self._replay.unexpected - {"reset", "valid"}}


def differences(sample, expected):
    return sorted(
        key
        for key in sample.keys() | expected.keys()
        if key not in sample.keys() & expected.keys()
        or np.asarray(sample[key]).dtype != np.asarray(expected[key]).dtype
        or not np.array_equal(sample[key], expected[key])
    )


class Episode:
    """Takes only the recorded action, and then shows the next row, under each simulator's own keys."""

    def __init__(self, replay, index):
        self._recorded, self.index = replay.recorded, index
        self.video, execution = replay.recorded.recorded_steps(index)
        self.step, self.last = execution[0], execution[: replay.steps][-1]
        self.task = self.row()["task"]

    @property
    def is_over(self):
        return self.step >= self.last

    def row(self, step=None):
        return self._recorded.observation(self.index, self.step if step is None else step)

    def take(self, action):
        assert not self.is_over
        np.testing.assert_allclose(action, self._recorded.at(self.index, self.step)["action"][0], atol=1e-6)
        self.step += 1

    def robomme(self, *, with_video=False):
        rows = [self.row(step) for step in [*(self.video if with_video else ()), self.step]]
        lists = {
            "front_rgb_list": [row["observation.images.front"] for row in rows],
            "wrist_rgb_list": [row["observation.images.wrist"] for row in rows],
            "joint_state_list": [row["observation.state"][:7] for row in rows],
            "gripper_state_list": [np.array([row["observation.state"][7], 0.5]) for row in rows],
        }
        if "observation.pose" in rows[0]:
            lists["eef_state_list"] = [row["observation.pose"].astype(np.float64) for row in rows]
            lists["front_depth_list"] = [row["observation.depth.front"][..., None] for row in rows]
        return lists

    def robotwin(self):
        row = self.row()
        cameras = {
            theirs: {"rgb": row[f"observation.images.{ours}"]} for ours, theirs in ROBOTWIN_CAMERAS.items()
        }
        poses = (
            {"left_endpose": row["observation.pose.left"].tolist()} if "observation.pose.left" in row else {}
        )
        vector = row["observation.state"].astype(np.float64)
        return {"observation": cameras, "joint_action": {"vector": vector}, "endpose": poses}

    def xpolicylab(self):
        row = self.row()
        state = dict(zip(XPOLICYLAB_PARTS, np.split(row["observation.state"], [6, 7, 13]), strict=True))
        if "observation.pose.left" in row:
            state["left_ee_pose"] = row["observation.pose.left"]
        vision = {camera: {"color": row[f"observation.images.{camera}"]} for camera in ROBOTWIN_CAMERAS}
        return {"vision": vision, "state": state, "instruction": self.task, "env_idx": self.index}

    def take_parts(self, action):
        assert set(action) == set(XPOLICYLAB_PARTS)
        self.take(np.hstack([action[part] for part in XPOLICYLAB_PARTS]))


XPOLICYLAB_PARTS = [f"{side}_{part}_joint_state" for side in ("left", "right") for part in ("arm", "ee")]


class RoboTwinEnvironment:
    """What RMBench's evaluator hands to a policy module."""

    eval_success = False
    correct_combination = "the answer"

    def __init__(self, episode):
        self._episode, self.take_action_cnt, self.step_lim = episode, 0, episode.last
        self.get_obs, self.get_instruction = episode.robotwin, lambda: episode.task

    def take_action(self, action):
        self._episode.take(action)
        self.take_action_cnt += 1


def play_vla_eval(server, replay, index, **adapter_options):
    """Through vla-eval's own connection, and the `make_obs` of its RoboMME or RoboTwin adapter."""
    from vla_eval.benchmarks.robomme.benchmark import RoboMMEBenchmark
    from vla_eval.benchmarks.robotwin.benchmark import RoboTwinBenchmark
    from vla_eval.connection import Connection

    (episode,) = replay.start(index)
    task = {"env_id": "VideoUnmask" if episode.video else "other", "seed": 4242, "instruction": episode.task}
    if "observation.images.front" in episode.row():
        adapter, first = RoboMMEBenchmark(**adapter_options), episode.robomme(with_video=True)
        vars(adapter).update(  # as its `reset` leaves them
            _video_frames=first["front_rgb_list"][:-1],
            _wrist_video_frames=first["wrist_rgb_list"][:-1],
            _task_description=episode.task,
            _current_subgoal="Pick the RED cube",
        )
        observe = episode.robomme
    else:
        adapter, observe = RoboTwinBenchmark.__new__(RoboTwinBenchmark), episode.robotwin

    async def play():
        async with Connection(server.url, max_retries=1) as connection:
            await connection.start_episode({"task": task})
            while not episode.is_over:
                episode.take((await connection.act(adapter.make_obs(observe(), task)))["actions"])
            await connection.end_episode({"metrics": {"success": True}})
            await connection.reconnect()  # by when the server has read the end

    asyncio.run(play())
