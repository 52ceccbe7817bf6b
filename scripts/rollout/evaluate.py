r"""Run RoboMME's own challenge evaluator and simulator, on the CPU, against a policy that is being served.

    $(scripts/environment simulator)/bin/python -m scripts.rollout.evaluate CHECKOUT results/NAME \
        --port 8001 --split train --max-steps 300 VideoUnmask:61 PatternLock:0-4,9 MoveCube

CHECKOUT is a clone of RoboMME/robomme_benchmark. This script was written for its commit 598e3b4.

The evaluator's own `run_episode` plays each episode. Its `main` can take only the first episodes of all 16
test sets, so this script chooses the episodes itself. It writes progress.json in the evaluator's form, for
`robomme-data compare`. Run it again to resume.
"""

import argparse
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robomme_data.core.files import write_atomically
from scripts.simulator.recorder import patched_simulator

VIDEO_FPS = 30


@dataclass(frozen=True)
class ChosenEpisode:
    """An episode to play, with the evaluator's builder of environments for its task."""

    task: str
    number: int
    builder: Any


def parse_arguments() -> argparse.Namespace:
    """Return the arguments of the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path, help="A clone of RoboMME/robomme_benchmark.")
    parser.add_argument("results", type=Path, help="The folder for progress.json.")
    parser.add_argument("tasks", nargs="*", metavar="TASK[:EPISODES]", help="The default is all 16 tasks.")
    parser.add_argument(
        "--episodes", default="0-9", help="The episodes of tasks that name none, as in 0-4,9."
    )
    parser.add_argument("--split", choices=("train", "val", "test"), default="test")
    parser.add_argument("--max-steps", type=int, default=1500, help="The step limit of each episode.")
    parser.add_argument("--action-space", choices=("joint_angle", "ee_pose"), default="joint_angle")
    parser.add_argument("--depth", action="store_true", help="Also send depth maps.")
    parser.add_argument("--matrices", action="store_true", help="Also send camera matrices.")
    parser.add_argument("--videos", action="store_true", help="Save a video of each episode.")
    parser.add_argument("--host", default="127.0.0.1", help="The server's address.")
    parser.add_argument("--port", type=int, required=True, help="The server's port.")
    arguments = parser.parse_intermixed_args()
    if not (arguments.checkout / "challenge_interface").is_dir():
        parser.error(f"{arguments.checkout} is not a clone of RoboMME/robomme_benchmark")
    return arguments


def parse_numbers(text: str) -> list[int]:
    """Return the numbers in a text of ranges: "0-2,9" gives [0, 1, 2, 9]."""
    numbers: list[int] = []
    for number_range in text.split(","):
        first, _, last = number_range.partition("-")
        numbers += range(int(first), int(last or first) + 1)
    return numbers


def load_progress(path: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the content of progress.json, or that of a new run. Exit if the file has other settings."""
    config = {
        "transport": "websocket",
        "action_space": arguments.action_space,
        "use_depth": arguments.depth,
        "use_camera_params": arguments.matrices,
        "max_steps": arguments.max_steps,
        "dataset": arguments.split,
    }
    if not path.exists():
        return {"team_id": arguments.results.name, "config": config, "completed": {}}
    progress: dict[str, Any] = json.loads(path.read_bytes())
    if progress.get("config") != config:
        sys.exit(f"{path} holds a run with other settings. Choose another folder.")
    return progress


def save_progress(path: Path, progress: dict[str, Any], *, finished: bool) -> None:
    """Write progress.json."""
    write_atomically(path, json.dumps(progress | {"finished": finished}, indent=2).encode())


def choose_episodes(evaluator: Any, arguments: argparse.Namespace) -> list[ChosenEpisode]:
    """Return the episodes that the arguments name. Exit if the split lacks one of them."""
    episodes = []
    for task_argument in arguments.tasks or evaluator.BenchmarkEnvBuilder.get_task_list():
        task, _, ranges = task_argument.partition(":")
        builder = evaluator.BenchmarkEnvBuilder(
            task, arguments.split, arguments.action_space, max_steps=arguments.max_steps
        )
        for number in parse_numbers(ranges or arguments.episodes):
            scene_seed, *_ = builder.resolve_episode(number)
            if scene_seed is None:  # The evaluator would play such an episode with a default scene seed.
                sys.exit(f"the {arguments.split} split has no episode {number} of {task}")
            episodes.append(ChosenEpisode(task, number, builder))
    return episodes


def play_episodes(
    evaluator: Any, arguments: argparse.Namespace, path: Path, progress: dict[str, Any]
) -> None:
    """Play each chosen episode that `progress` lacks, and save the progress to `path` after each."""
    episodes = choose_episodes(evaluator, arguments)
    client = evaluator.PolicyClient(arguments.host, arguments.port, os.getenv("ROBOMME_DATA_API_KEY"))
    config = progress["config"]
    progress["config_fingerprint"] = evaluator._config_fingerprint(config)  # noqa: SLF001
    options = {key: config[key] for key in ("use_depth", "use_camera_params", "action_space")}

    for episode in episodes:
        completed = progress["completed"].setdefault(episode.task, {})
        if str(episode.number) in completed:
            continue
        outcome, frames, _ = evaluator.run_episode(
            client, episode.builder, episode.number, episode.task, **options
        )
        video = arguments.results / f"{episode.task}_ep_{episode.number}_{outcome}.mp4"
        video_path = str(video) if arguments.videos else None
        completed[str(episode.number)] = {"outcome": outcome, "video_path": video_path}
        save_progress(path, progress, finished=False)
        if arguments.videos:
            evaluator.imageio.mimsave(video, frames, fps=VIDEO_FPS)
        print(f"{episode.task} {episode.number}: {outcome}", flush=True)
    save_progress(path, progress, finished=True)


def main() -> None:
    """Run the evaluation that the command line describes."""
    arguments = parse_arguments()
    path = arguments.results / "progress.json"
    progress = load_progress(path, arguments)

    sys.path = [str(arguments.checkout), str(arguments.checkout / "src"), *sys.path]
    with patched_simulator():
        from challenge_interface.scripts import phase1_eval

        play_episodes(phase1_eval, arguments, path, progress)


if __name__ == "__main__":
    main()
