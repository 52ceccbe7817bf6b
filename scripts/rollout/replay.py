r"""Replays recorded episodes through the evaluators' own code, and checks every input that the policy gets.

    python -m scripts.rollout.replay --robomme out/MoveCube --robotwin out/RECALL \
        --challenge CHECKOUT --mme-vla CHECKOUT --xpolicylab CHECKOUT --rmbench CHECKOUT

The checkouts are clones of RoboMME/robomme_benchmark, RoboMME/robomme_policy_learning, XPolicyLab/XPolicyLab
and RoboTwin-Platform/RMBench; name any of them. vla-eval is tried where it is installed. Each evaluator's own
episode loop and client run, with a recording in the place of its simulator, for each sampler, with and
without cached features. XPolicyLab's client needs msgpack-numpy. The datasets are copied first, and not
changed.
"""

import argparse
import io
import runpy
import shutil
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from importlib.util import find_spec
from os import environ
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import numpy as np

from robomme_data.evaluation.serving.protocols.rmbench import rmbench_functions
from tests.evaluation.serving.replay import (
    SAMPLERS,
    Replay,
    RoboTwinEnvironment,
    cache_features,
    play_vla_eval,
    serving,
)

_SIMULATOR_MODULES = (
    *("robomme", "robomme.env_record_wrapper", "robomme.robomme_env", "cv2", "imageio", "subgoal_predictor"),
    *("envs", "envs.utils.create_actor", "generate_episode_instructions"),
)


def loaded(script: Path, *folders: Path) -> dict:
    """The names of an evaluator's script, without the simulator and the video tools that it imports."""
    sys.path[:0] = map(str, folders)
    sys.modules.update({name: MagicMock(__all__=[]) for name in _SIMULATOR_MODULES})
    return runpy.run_path(str(script))


def robomme_builder(episode) -> MagicMock:
    info = {
        "task_goal": [episode.task, "another wording"],
        "status": "success",
        "simple_subgoal_online": "red",
    }

    def step(action):
        episode.take(action)
        return episode.robomme(), 0, episode.is_over, False, info

    builder = MagicMock()
    builder.make_env_for_episode.return_value.reset = lambda: (episode.robomme(with_video=True), info)
    builder.make_env_for_episode.return_value.step = step
    return builder


def play_challenge(script, client, server, replay, index) -> None:
    (episode,) = replay.start(index)
    options = {"use_depth": False, "use_camera_params": False, "action_space": "joint_angle"}
    with patch(
        "numpy.hstack", lambda parts, join=np.hstack: parts[0] if np.ndim(parts[0]) == 3 else join(parts)
    ):
        # It joins the two cameras for its video, which fails where they differ in size.
        script["run_episode"](
            script[client]("127.0.0.1", server.port), robomme_builder(episode), 0, "", **options
        )


def play_mme_vla(script, server, replay, index) -> None:
    (episode,) = replay.start(index)
    runner = script["EnvRunner"]("MoveCube", "")
    runner.env_builder = robomme_builder(episode)
    runner.make_env(0)
    evaluator = script["EpisodeEvaluator"](script["Args"](host="127.0.0.1", port=server.port), Path())
    subgoals = MagicMock(get_subgoal=lambda *_: ("pick the red cube", False))
    with patch.dict(evaluator.init_episode.__globals__, RolloutRecorder=MagicMock()):
        evaluator.eval_each_episode(runner, subgoals, Path())


def play_xpolicylab(script, loop, server, replay, index) -> None:
    from client_server.ws.model_client import WsModelClient

    episodes = replay.start(*(replay.windows.episodes[:3] if loop.endswith("batch") else [index]))
    episodes[-1].last -= 3  # so that it leaves a batch early
    by_index = {episode.index: episode for episode in episodes}
    environment = SimpleNamespace(
        is_episode_end=lambda: all(episode.is_over for episode in episodes),
        get_running_env_idx_list=lambda: [episode.index for episode in episodes if not episode.is_over],
        get_obs=episodes[0].xpolicylab,
        get_obs_batch=lambda indices: [by_index[index].xpolicylab() for index in indices],
        take_action=episodes[0].take_parts,
        take_action_batch=lambda actions, indices: [
            by_index[index].take_parts(action) for index, action in zip(indices, actions, strict=True)
        ],
    )
    client = WsModelClient(url=server.url, evaluation_id="replay", trial_id="trial")
    try:
        script[loop](environment, client)
    finally:
        client.close()


def play_rmbench(script, server, replay, index) -> None:
    (episode,) = replay.start(index)
    environment = RoboTwinEnvironment(episode)
    for name in ("setup_demo", "play_once", "close_env", "check_success", "set_instruction", "plan_success"):
        setattr(environment, name, MagicMock())
    vars(environment).update(eval_video_path=None, max_reward=0, render_freq=0)
    get_model, play, reset = rmbench_functions(replay.policy, replay.buffer)
    sys.modules["served"] = SimpleNamespace(eval=play, reset_model=reset)
    settings = dict.fromkeys(("task_name", "policy_name", "task_config", "ckpt_setting"), "served")
    settings |= {"render_freq": 0, "clear_cache_freq": 1}
    evaluate = script["eval_policy"]
    with patch.dict(
        evaluate.__globals__, generate_episode_descriptions=lambda *_: [{"seen": [episode.task]}]
    ):
        evaluate("served", environment, settings, get_model(settings), 0, test_num=1, instruction_type="seen")


def clients(arguments):
    """Of each: its name, which dataset it plays, and how."""
    if root := arguments.challenge:
        script = loaded(root / "challenge_interface/scripts/phase1_eval.py", root)
        yield "challenge, WebSocket", "robomme", partial(play_challenge, script, "PolicyClient")
        yield "challenge, HTTP", "robomme", partial(play_challenge, script, "PolicyHTTPClient")
    if root := arguments.mme_vla:
        folder = root / "examples/robomme"
        script = loaded(folder / "eval.py", folder, root / "packages/openpi-client/src")
        yield "MME-VLA", "robomme", partial(play_mme_vla, script)
    if root := arguments.xpolicylab:
        script = loaded(root / "policy/demo_policy/deploy.py", root)
        yield "XPolicyLab", "robotwin", partial(play_xpolicylab, script, "eval_one_episode")
        yield "XPolicyLab, batch", "robotwin", partial(play_xpolicylab, script, "eval_one_episode_batch")
    if root := arguments.rmbench:
        yield "RMBench", "robotwin", partial(play_rmbench, loaded(root / "script/eval_policy.py"))
    if find_spec("vla_eval"):
        yield "vla-eval, RoboMME", "robomme", play_vla_eval
        yield "vla-eval, RoboTwin", "robotwin", play_vla_eval


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("robomme", "robotwin"):
        parser.add_argument(f"--{name}", type=Path, metavar="DATASET", help="a converted Arrow folder")
    for name in ("challenge", "mme-vla", "xpolicylab", "rmbench"):
        parser.add_argument(f"--{name}", type=Path, metavar="CHECKOUT")
    parser.add_argument("--steps", type=int, default=40, help="of each episode's execution")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        environ.update(XDG_STATE_HOME=scratch, XDG_CACHE_HOME=scratch)
        datasets = {}
        for kind, camera in (("robomme", "front"), ("robotwin", "cam_head")):
            if folder := getattr(arguments, kind):
                datasets[kind] = Path(shutil.copytree(folder, Path(scratch, kind, folder.name))), camera
                cache_features(*datasets[kind])
        for name, kind, play in clients(arguments):
            if kind in datasets:
                print(
                    f"{name}: {checked_calls(name, play, *datasets[kind], arguments.steps)} inputs are equal"
                )


def checked_calls(name, play, folder, camera, steps) -> int:
    calls = 0
    for history, features in ((history, features) for history in SAMPLERS for features in (None, "grid")):
        options = {"cameras": ["front", "wrist"] if camera == "front" else ["cam_head", "cam_left_wrist"]}
        options |= {"history_cameras": [camera]} if history else {}
        replay = Replay(folder, history, chunk=16, steps=steps, features=features, image_size=224, **options)
        if name.startswith("vla-eval") and replay.windows.recorded_steps(0)[0]:
            replay.unexpected.add("history.state")
        with (
            serving(replay.policy, replay.buffer) as server,
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            play(server, replay, 0)
        if not (replay.calls and all(episode.is_over for episode in replay.running)):
            sys.exit(f"{name} did not play the episode to its end, with {history!r}")
        calls += replay.calls
    return calls


if __name__ == "__main__":
    main()
