r"""Replay recorded episodes through the evaluators' own code, and check every input that the policy gets.

    python -m scripts.rollout.replay --robomme out/MoveCube --robotwin out/RECALL \
        --challenge CHECKOUT --mme-vla CHECKOUT --xpolicylab CHECKOUT --rmbench CHECKOUT

The checkouts are clones of RoboMME/robomme_benchmark, RoboMME/robomme_policy_learning, XPolicyLab/XPolicyLab
and RoboTwin-Platform/RMBench. Name any of them. vla-eval is replayed too if it is installed, and XPolicyLab's
client needs msgpack-numpy.

Each evaluator's own episode loop and client run, with a recording in place of the simulator. They run for
each sampler, with and without cached features, and then for a stateful policy. The datasets are copied first,
so they are not changed.
"""

import argparse
import io
import os
import runpy
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock, patch

import numpy as np

from robomme_data import FrameSamp, rmbench_functions
from tests.evaluation.serving.replay import (
    SAMPLERS,
    Episode,
    Replay,
    RoboTwinEnvironment,
    StatefulReplay,
    cache_features,
    play_vla_eval,
    serving,
)

Script = dict[str, Any]  # These are the global names of an evaluator's script.

# The policy sees both cameras of a benchmark, and its history has only the first.
_CAMERAS = {"robomme": ("front", "wrist"), "robotwin": ("cam_head", "cam_left_wrist")}
_CHUNK_LENGTH = 16
# Each entry has the history, the features and the stride.
_STATEFUL_WINDOWS = ((None, None, 1), (FrameSamp(4), "grid", 4))
_MOCKED_MODULES = (
    "robomme",
    "robomme.env_record_wrapper",
    "robomme.robomme_env",
    "cv2",
    "imageio",
    "subgoal_predictor",
    "envs",
    "envs.utils.create_actor",
    "generate_episode_instructions",
)


@dataclass(frozen=True)
class Evaluator:
    """One way to play an episode.

    Attributes:
        name: The name to print.
        benchmark: Which dataset it plays: "robomme" or "robotwin".
        play: A function of the server, the `Replay` and the index of the episode.
    """

    name: str
    benchmark: str
    play: Callable[[Any, Replay, int], None]


def load_script(script: Path, *import_folders: Path) -> Script:
    """Run an evaluator's script, with mocks for the simulator and the video tools that it imports."""
    sys.path = [*map(str, import_folders), *sys.path]
    for name in _MOCKED_MODULES:
        sys.modules[name] = MagicMock(__all__=[])
    return runpy.run_path(str(script))


def mock_robomme_builder(episode: Episode) -> MagicMock:
    """Return a stand-in for RoboMME's builder of environments. Its environment shows a recorded episode."""
    info = {
        "task_goal": [episode.task, "another wording"],
        "status": "success",
        "simple_subgoal_online": "red",
    }

    def reset() -> tuple[Any, ...]:
        return episode.robomme(with_video=True), info

    def step(action: Any) -> tuple[Any, ...]:
        episode.take(action)
        return episode.robomme(), 0, episode.is_over, False, info

    builder = MagicMock()
    builder.make_env_for_episode.return_value = MagicMock(reset=reset, step=step)
    return builder


def play_challenge(script: Script, client_class: str, server: Any, replay: Replay, index: int) -> None:
    """Play an episode through the challenge's `run_episode`."""
    (episode,) = replay.start(index)
    client = script[client_class]("127.0.0.1", server.port)
    options = {"use_depth": False, "use_camera_params": False, "action_space": "joint_angle"}
    real_hstack = np.hstack

    # The evaluator puts both cameras side by side for its video, which fails if they differ in size.
    def hstack_except_frames(arrays: Any) -> Any:
        are_frames = np.ndim(arrays[0]) == 3
        return arrays[0] if are_frames else real_hstack(arrays)

    with patch("numpy.hstack", hstack_except_frames):
        script["run_episode"](client, mock_robomme_builder(episode), 0, "", **options)


def play_mme_vla(script: Script, server: Any, replay: Replay, index: int) -> None:
    """Play an episode through MME-VLA's `EpisodeEvaluator`."""
    (episode,) = replay.start(index)
    runner = script["EnvRunner"]("MoveCube", "")
    runner.env_builder = mock_robomme_builder(episode)
    runner.make_env(0)
    settings = script["Args"](host="127.0.0.1", port=server.port)
    evaluator = script["EpisodeEvaluator"](settings, Path())
    subgoals = MagicMock(get_subgoal=lambda *_: ("pick the red cube", False))
    with patch.dict(evaluator.init_episode.__globals__, RolloutRecorder=MagicMock()):
        evaluator.eval_each_episode(runner, subgoals, Path())


class XPolicyLabEnvironment:
    """A stand-in for XPolicyLab's simulator, with one environment for each recorded episode."""

    def __init__(self, episodes: list[Episode]) -> None:
        self._episodes = {episode.index: episode for episode in episodes}
        self.get_obs = episodes[0].xpolicylab
        self.take_action = episodes[0].take_parts

    def is_episode_end(self) -> bool:
        """Return whether all episodes are over."""
        return not self.get_running_env_idx_list()

    def get_running_env_idx_list(self) -> list[int]:
        """Return the indices of the episodes that are not over."""
        return [index for index, episode in self._episodes.items() if not episode.is_over]

    def get_obs_batch(self, indices: list[int]) -> list[Any]:
        """Return the current observation of these episodes."""
        return [self._episodes[index].xpolicylab() for index in indices]

    def take_action_batch(self, actions: list[Any], indices: list[int]) -> None:
        """Play one action in each of these episodes."""
        for index, action in zip(indices, actions, strict=True):
            self._episodes[index].take_parts(action)


def play_xpolicylab(script: Script, loop_name: str, server: Any, replay: Replay, index: int) -> None:
    """Play one episode, or a batch of up to three, through a loop of XPolicyLab's demo policy."""
    from client_server.ws.model_client import WsModelClient

    indices = replay.windows.episodes[:3] if loop_name.endswith("batch") else [index]
    episodes = replay.start(*indices)
    episodes[-1].last -= 3  # This episode leaves a batch early.
    client = WsModelClient(url=server.url, evaluation_id="replay", trial_id="trial")
    try:
        script[loop_name](XPolicyLabEnvironment(episodes), client)
    finally:
        client.close()


def play_rmbench(script: Script, server: Any, replay: Replay, index: int) -> None:
    """Play an episode through RMBench's `eval_policy`, which runs in this process and needs no server."""
    (episode,) = replay.start(index)
    environment = RoboTwinEnvironment(episode)
    for name in ("setup_demo", "play_once", "close_env", "check_success", "set_instruction", "plan_success"):
        setattr(environment, name, MagicMock())
    vars(environment).update(eval_video_path=None, max_reward=0, render_freq=0)

    get_model, play_chunk, reset_model = rmbench_functions(replay.policy, replay.buffer)
    policy_module: Any = SimpleNamespace(eval=play_chunk, reset_model=reset_model)
    sys.modules["served"] = policy_module
    settings: dict[str, Any] = {"render_freq": 0, "clear_cache_freq": 1}
    settings |= dict.fromkeys(("task_name", "policy_name", "task_config", "ckpt_setting"), "served")

    evaluate = script["eval_policy"]
    instructions = [{"seen": [episode.task]}]
    with patch.dict(evaluate.__globals__, generate_episode_descriptions=lambda *_: instructions):
        evaluate("served", environment, settings, get_model(settings), 0, test_num=1, instruction_type="seen")


def load_evaluators(arguments: argparse.Namespace) -> Iterator[Evaluator]:
    """Yield the evaluators whose checkouts the arguments name, and vla-eval if it is installed."""
    if root := arguments.challenge:
        script = load_script(root / "challenge_interface/scripts/phase1_eval.py", root)
        yield Evaluator("challenge, WebSocket", "robomme", partial(play_challenge, script, "PolicyClient"))
        yield Evaluator("challenge, HTTP", "robomme", partial(play_challenge, script, "PolicyHTTPClient"))
    if root := arguments.mme_vla:
        folder = root / "examples/robomme"
        script = load_script(folder / "eval.py", folder, root / "packages/openpi-client/src")
        yield Evaluator("MME-VLA", "robomme", partial(play_mme_vla, script))
    if root := arguments.xpolicylab:
        script = load_script(root / "policy/demo_policy/deploy.py", root)
        play = partial(play_xpolicylab, script)
        yield Evaluator("XPolicyLab", "robotwin", partial(play, "eval_one_episode"))
        yield Evaluator("XPolicyLab, batch", "robotwin", partial(play, "eval_one_episode_batch"))
    if root := arguments.rmbench:
        script = load_script(root / "script/eval_policy.py")
        yield Evaluator("RMBench", "robotwin", partial(play_rmbench, script))
    if find_spec("vla_eval"):
        yield Evaluator("vla-eval, RoboMME", "robomme", play_vla_eval)
        yield Evaluator("vla-eval, RoboTwin", "robotwin", play_vla_eval)


def check_inputs(evaluator: Evaluator, dataset: Path, steps: int) -> int:
    """Play an episode with each kind of window, and return how many inputs equalled the training sample."""
    cameras = _CAMERAS[evaluator.benchmark]
    call_count = 0
    for history, features in product(SAMPLERS, (None, "grid")):
        options: dict[str, Any] = {"cameras": cameras, "features": features, "image_size": 224}
        if history:
            options["history_cameras"] = cameras[:1]
        replay = Replay(dataset, history, chunk=_CHUNK_LENGTH, steps=steps, **options)
        video_steps, _execution_steps = replay.windows.recorded_steps(0)
        if video_steps and lacks_video_states(evaluator):
            replay.unexpected.add("history.state")
        play_to_end(evaluator, replay)
        call_count += replay.calls
    return call_count


def check_stream(evaluator: Evaluator, dataset: Path, steps: int) -> int:
    """Play an episode with a stateful policy, and return how many samples it observed as in the stream."""
    # MME-VLA sends only the first camera between two calls.
    cameras = _CAMERAS[evaluator.benchmark][: 1 if evaluator.name == "MME-VLA" else None]
    observation_count = 0
    for history, features, stride in _STATEFUL_WINDOWS:
        options = {"cameras": cameras, "features": features, "stride": stride, "image_size": 224}
        replay = Replay(dataset, history, chunk=_CHUNK_LENGTH, steps=steps, **options)
        replay.policy = StatefulReplay(replay)  # type: ignore[method-assign]
        play_to_end(evaluator, replay)
        observation_count += replay.observations
    return observation_count


def lacks_video_states(evaluator: Evaluator) -> bool:
    """Return whether the evaluator sends a video demonstration without states, so that it gives no stream."""
    return evaluator.play is play_vla_eval and evaluator.benchmark == "robomme"


def play_to_end(evaluator: Evaluator, replay: Replay) -> None:
    """Serve the replay's policy for one episode. Exit if the evaluator stops early."""
    with (
        serving(replay.policy, replay.buffer) as server,
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
    ):
        evaluator.play(server, replay, 0)
    if not replay.calls or not all(episode.is_over for episode in replay.running):
        sys.exit(f"{evaluator.name} did not play the episode to its end, with {replay.windows!r}")


def parse_arguments() -> argparse.Namespace:
    """Return the arguments of the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for benchmark in _CAMERAS:
        parser.add_argument(f"--{benchmark}", type=Path, metavar="DATASET", help="A converted Arrow folder.")
    for name in ("challenge", "mme-vla", "xpolicylab", "rmbench"):
        parser.add_argument(f"--{name}", type=Path, metavar="CHECKOUT", help="A clone of this evaluator.")
    parser.add_argument("--steps", type=int, default=40, help="How many steps of each episode to play.")
    return parser.parse_args()


def main() -> None:
    """Replay each dataset through each evaluator of its benchmark."""
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(XDG_STATE_HOME=scratch, XDG_CACHE_HOME=scratch)
        datasets = {}
        for benchmark, (history_camera, _) in _CAMERAS.items():
            if folder := getattr(arguments, benchmark):
                datasets[benchmark] = Path(scratch, benchmark, folder.name)
                shutil.copytree(folder, datasets[benchmark])
                cache_features(datasets[benchmark], history_camera)

        for evaluator in load_evaluators(arguments):
            if evaluator.benchmark not in datasets:
                continue
            dataset = datasets[evaluator.benchmark]
            print(f"{evaluator.name}: {check_inputs(evaluator, dataset, arguments.steps)} inputs are equal")
            if not lacks_video_states(evaluator):
                observation_count = check_stream(evaluator, dataset, arguments.steps)
                print(f"{evaluator.name}: {observation_count} observed samples equal the stream")


if __name__ == "__main__":
    main()
