r"""Runs RoboMME's own challenge evaluator and simulator, on the CPU, against a policy that is being served.

    $(scripts/environment simulator)/bin/python -m scripts.rollout.evaluate CHECKOUT results/NAME \
        --port 8001 --split train --max-steps 300 VideoUnmask:61 PatternLock:0-4,9 MoveCube

CHECKOUT is a clone of RoboMME/robomme_benchmark; this was tried at 598e3b4. The evaluator's own `run_episode`
plays each episode. Its `main` takes only the first episodes of all 16 test sets, so this script chooses them,
and writes progress.json in the same form, for `robomme-data compare`. Run it again to resume.
"""

import argparse
import json
import os
import sys
from pathlib import Path

from robomme_data.core.files import write_atomically
from scripts.simulator.recorder import patched_simulator


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("results", type=Path, help="the folder for progress.json")
    parser.add_argument("tasks", nargs="*", metavar="TASK[:EPISODES]", help="by default all 16")
    parser.add_argument("--episodes", default="0-9", help="for tasks that name none, such as 0-4,9")
    parser.add_argument("--split", choices=("train", "val", "test"), default="test")
    parser.add_argument("--max-steps", type=int, default=1500)
    parser.add_argument("--action-space", choices=("joint_angle", "ee_pose"), default="joint_angle")
    parser.add_argument("--depth", action="store_true", help="also send depth maps")
    parser.add_argument("--matrices", action="store_true", help="also send camera matrices")
    parser.add_argument("--videos", action="store_true", help="save a video of each episode")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, required=True)
    arguments = parser.parse_intermixed_args()
    if not (arguments.checkout / "challenge_interface").is_dir():
        parser.error(f"{arguments.checkout} is not a clone of RoboMME/robomme_benchmark")
    return arguments


def numbers(spans: str) -> list[int]:
    ends = [span.split("-") for span in spans.split(",")]
    return [number for span in ends for number in range(int(span[0]), int(span[-1]) + 1)]


def main() -> None:
    arguments = parse_arguments()
    path = arguments.results / "progress.json"
    config = {
        "transport": "websocket",
        "action_space": arguments.action_space,
        "use_depth": arguments.depth,
        "use_camera_params": arguments.matrices,
        "max_steps": arguments.max_steps,
        "dataset": arguments.split,
    }
    progress = {"team_id": arguments.results.name, "config": config, "completed": {}}
    if path.exists() and (progress := json.loads(path.read_bytes())).get("config") != config:
        sys.exit(f"{path} holds a run with other settings. Choose another folder.")

    def save(*, finished: bool) -> None:
        write_atomically(path, json.dumps(progress | {"finished": finished}, indent=2).encode())

    sys.path[:0] = [str(arguments.checkout), str(arguments.checkout / "src")]
    with patched_simulator():
        from challenge_interface.scripts import phase1_eval as evaluator

        plan = []
        for text in arguments.tasks or evaluator.BenchmarkEnvBuilder.get_task_list():
            task, _, spans = text.partition(":")
            builder = evaluator.BenchmarkEnvBuilder(
                task, arguments.split, arguments.action_space, max_steps=arguments.max_steps
            )
            for episode in numbers(spans or arguments.episodes):
                if builder.resolve_episode(episode)[0] is None:  # it would run with a default seed
                    sys.exit(f"the {arguments.split} split has no episode {episode} of {task}")
                plan.append((task, builder, episode))

        client = evaluator.PolicyClient(arguments.host, arguments.port, os.getenv("ROBOMME_DATA_API_KEY"))
        progress["config_fingerprint"] = evaluator._config_fingerprint(config)  # noqa: SLF001
        options = {key: config[key] for key in ("use_depth", "use_camera_params", "action_space")}
        for task, builder, episode in plan:
            completed = progress["completed"].setdefault(task, {})
            if str(episode) in completed:
                continue
            outcome, frames, _ = evaluator.run_episode(client, builder, episode, task, **options)
            video = arguments.results / f"{task}_ep_{episode}_{outcome}.mp4"
            completed[str(episode)] = {
                "outcome": outcome,
                "video_path": str(video) if arguments.videos else None,
            }
            save(finished=False)
            if arguments.videos:
                evaluator.imageio.mimsave(video, frames, fps=30)
            print(f"{task} {episode}: {outcome}", flush=True)
        save(finished=True)


if __name__ == "__main__":
    main()
