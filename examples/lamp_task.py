"""A tiny synthetic memory task, for `compare_memories.py`.

In a video demonstration, a lamp lights the whole table red, green or blue for a moment. Later, the hand must
reach the block of that colour. A gray ball rolls across the table, and every frame has sensor noise. Until
the hand turns towards a block, only the light depends on the answer.

A position is (row, column), in pixels.
"""

from contextlib import contextmanager
from pathlib import Path

import numpy as np

from robomme_data import EpisodeData, Reader, convert, embed

FEATURES = "colors"
BLOCKS = {"red": (10, 6), "green": (10, 16), "blue": (10, 26)}

FRAME_SIDE = 32
OBJECT_SIDE = 4
CUE = range(8, 24)  # Frame 0 does not show the cue, since most samplers always keep that frame.
DEMO_STEPS = 48
# The hand first moves forward, whatever the answer. Then it moves to a block.
FORWARD_STEPS = 8
REACHING_STEPS = 8

HAND_START = (28, 16)
HAND_TURN = (20, 16)
BALL_AREA = (14, 30)  # These are the lowest and the highest row and column of the ball's start and goal.
SENSOR_NOISE = 3  # This is a std, in levels from 0 to 255.
PAINT = {
    "red": (215, 40, 40),
    "green": (40, 170, 70),
    "blue": (40, 80, 215),
    "gray": (135, 135, 135),
    "black": (30, 30, 30),
    "white": (225, 225, 220),
}


def make_episode(seed):
    """Return the episode of a scene seed. Consecutive seeds cycle through the three answers."""
    rng = np.random.default_rng(seed)
    color = list(BLOCKS)[seed % len(BLOCKS)]
    resting = np.tile(HAND_START, (DEMO_STEPS, 1))
    forward = np.linspace(HAND_START, HAND_TURN, FORWARD_STEPS, endpoint=False)
    reaching = np.linspace(HAND_TURN, BLOCKS[color], REACHING_STEPS + 1)
    hands = np.concatenate([resting, forward, reaching]).astype(np.float32)
    states, actions = hands[:-1], hands[1:]
    ball_start, ball_goal = rng.uniform(*BALL_AREA, (2, 2))
    balls = np.linspace(ball_start, ball_goal, len(states))

    frames = []
    for step, (hand, ball) in enumerate(zip(states, balls, strict=True)):
        frames.append(draw_frame(color if step in CUE else "black", hand, ball, rng))
    subtasks = [
        (0, CUE.start, "wait"),
        (CUE.start, CUE.stop, "watch the lamp"),
        (CUE.stop, DEMO_STEPS, "wait"),
        (DEMO_STEPS, len(states), f"reach the {color} block"),
    ]
    return EpisodeData(
        fps=20,
        state=states,
        action=actions,
        cameras={"front": frames.__getitem__},
        instruction="Touch the block that has the color of the lamp in the video.",
        demonstration_steps=DEMO_STEPS,
        seed=seed,
        scene={"color": color},
        subtasks=subtasks,
    )


def draw_frame(light, hand, ball, rng):
    """Return one frame, with shape (32, 32, 3)."""
    frame = np.full((FRAME_SIDE, FRAME_SIDE, 3), PAINT[light], float)
    for color, position in BLOCKS.items():
        draw_square(frame, position, color)
    draw_square(frame, ball, "gray")
    draw_square(frame, hand, "white")
    noisy = frame + rng.normal(0, SENSOR_NOISE, frame.shape)
    return noisy.clip(0, 255).astype(np.uint8)


def draw_square(frame, center, color):
    """Paint a square into the frame."""
    top, left = np.round(center).astype(int) - OBJECT_SIDE // 2
    frame[top : top + OBJECT_SIDE, left : left + OBJECT_SIDE] = PAINT[color]


class LampReader(Reader):
    """A reader that draws an episode for each scene seed in a text file."""

    suffixes = (".txt",)

    def episodes(self, files):
        (path,) = files.values()
        return [int(seed) for seed in path.read_text().split()]

    @contextmanager
    def open(self, files, number):
        yield make_episode(number)


def encode_colors(frames):
    """Turn frames of shape (N, 32, 32, 3) into 8x8 tokens, each the mean colour of its 4x4 pixels.

    This stands in for a frozen encoder, and knows nothing of the task.
    """
    patches = frames.reshape(-1, 8, 4, 8, 4, 3)
    return patches.mean(axis=(2, 4), dtype=np.float32).reshape(-1, 64, 3)


def make_dataset(folder, seeds):
    """Draw, convert and embed the episodes of these scene seeds, unless that is done. Return their folder."""
    source = folder / "source"
    source.mkdir(parents=True, exist_ok=True)
    seeds_file = source / "seeds.txt"
    if not seeds_file.exists():
        seeds_file.write_text(" ".join(map(str, seeds)))
    spec = Path(__file__).with_suffix(".toml")
    convert(source, folder / "out", reader=LampReader(), task_spec=spec, name="lamp", to="arrow", workers=1)
    dataset = folder / "out" / "lamp"
    embed(dataset, encode_colors, name=FEATURES)
    return dataset
