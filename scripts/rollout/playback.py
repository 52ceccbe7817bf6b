"""Serves a policy that plays back a converted RoboMME episode, or one that stands still, to test the loop.

    python -m scripts.rollout.playback out/NAME --port 8001 [--still]

It recognises the episode by its first frame, and reads the step from `history.steps`, so it succeeds only
where the server counts right. It prints how far each frame is from the recorded one.
"""

import argparse

import numpy as np

from robomme_data import Anchored, Recent, load_windows, serve

CHUNK = 16
FRONT = "observation.images.front"


def difference(frame, other) -> float:
    return float(np.abs(frame.astype(int) - other).mean())


def playback(windows):
    firsts = {episode: windows.observation(episode, 0)[FRONT] for episode in windows.episodes}

    def policy(sample):
        first = sample["history.images.front"][0]
        episode = min(firsts, key=lambda episode: difference(first, firsts[episode]))
        step, execution = int(sample["history.steps"][-1]), windows.recorded_steps(episode)[1]
        if step - 1 in execution:  # a rollout has one frame more
            recorded = windows.observation(episode, step - 1)[FRONT]
            print(f"step {step} is {difference(sample[FRONT], recorded):.2f} from recorded step {step - 1}")
        return windows.at(episode, min(step, execution[-1]))["action"]

    return policy


def stand_still(sample):
    return np.tile([*sample["observation.state"][:7], 1], (CHUNK, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--still", action="store_true")
    parser.add_argument("--log", metavar="FILE")
    arguments = parser.parse_args()
    history = Anchored(Recent(frames=1))
    windows = load_windows(arguments.dataset, history, cameras=["front"], action_horizon=CHUNK)
    policy = stand_still if arguments.still else playback(windows)
    serve(policy, windows.buffer(), port=arguments.port, log=arguments.log)


if __name__ == "__main__":
    main()
