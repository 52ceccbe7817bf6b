"""Serve a policy that plays back a converted RoboMME episode, or one that stands still.

    python -m scripts.rollout.playback out/NAME --port 8001 [--still]

This tests the whole loop with a real simulator. The policy recognises the episode by its first frame, and
reads the step from `history.steps`. So it succeeds only if the server counts the steps correctly. It prints
how far each frame is from the recorded one.
"""

import argparse
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data import Anchored, Recent, Windows, load_windows, serve
from robomme_data.core.episode import Pixels
from robomme_data.history.sampler import Sample

CHUNK_LENGTH = 16
FRONT = "observation.images.front"
OPEN_GRIPPER = 1


class PlaybackPolicy:
    """A policy that returns the recorded actions of the episode that it sees."""

    def __init__(self, windows: Windows) -> None:
        self._windows = windows
        self._first_frames = {episode: windows.observation(episode, 0)[FRONT] for episode in windows.episodes}

    def __call__(self, sample: Sample) -> Any:
        episode = self._recognise_episode(sample["history.images.front"][0])
        step = int(sample["history.steps"][-1])
        _video_steps, execution_steps = self._windows.recorded_steps(episode)

        recorded_step = step - 1  # A rollout shows one frame before the first action. A recording does not.
        if recorded_step in execution_steps:
            recorded_frame = self._windows.observation(episode, recorded_step)[FRONT]
            difference = measure_difference(sample[FRONT], recorded_frame)
            print(f"step {step} is {difference:.2f} from recorded step {recorded_step}")
        return self._windows.at(episode, min(step, execution_steps[-1]))["action"]

    def _recognise_episode(self, first_frame: Pixels) -> int:
        differences = {
            episode: measure_difference(first_frame, frame) for episode, frame in self._first_frames.items()
        }
        return min(differences, key=lambda episode: differences[episode])


def measure_difference(frame: Pixels, other: Pixels) -> float:
    """Return the mean absolute difference of two frames, in levels of 0 to 255."""
    return float(np.abs(frame.astype(int) - other).mean())


def stand_still(sample: Sample) -> NDArray[Any]:
    """Return a chunk of actions that keeps the seven joints where they are."""
    joints = sample["observation.state"][:7]
    return np.tile([*joints, OPEN_GRIPPER], (CHUNK_LENGTH, 1))


def main() -> None:
    """Serve the policy until Ctrl-C."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", help="A converted RoboMME task.")
    parser.add_argument("--port", type=int, required=True, help="The port to listen on.")
    parser.add_argument("--still", action="store_true", help="Stand still instead of playing back.")
    parser.add_argument("--log", metavar="FILE", help="Add a record of each episode to this file.")
    arguments = parser.parse_args()

    history = Anchored(Recent(frames=1))  # This gives the first step and the current step.
    windows = load_windows(arguments.dataset, history, cameras=["front"], action_horizon=CHUNK_LENGTH)
    policy = stand_still if arguments.still else PlaybackPolicy(windows)
    serve(policy, windows.buffer(), port=arguments.port, log=arguments.log)


if __name__ == "__main__":
    main()
