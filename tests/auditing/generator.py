"""Collections shaped like the published recall dataset, with tiny frames and any fault planted."""

import json
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from itertools import permutations

import h5py
import numpy as np

from robomme_data import load_analysis
from tests.fixtures.collections import edit_json, episode_file, write_json
from tests.fixtures.layouts import robomme_recording, store_buffers, write_robomme
from tests.fixtures.recording import CUE_TEXT, INSTRUCTION, PAINT, jpeg
from tests.running import NAME, convert

RECALL_SPEC = files("robomme_data") / f"core/tasks/rmbench/{NAME}.toml"
COLORS = tuple(PAINT)
ORDERS = list(permutations(COLORS))  # rgb, rbg, grb, gbr, brg, bgr
CARD_ORDERS, CARD_SLOTS = (8, 8, 7, 13, 8, 6), (21, 15, 14)


@dataclass(frozen=True)
class Episode:
    order: tuple
    layout: tuple  # the colours from slot 0 up
    wait: int = 0
    cue: int = 2
    gap: int = 4
    recall: int = 5
    instruction: str = INSTRUCTION
    shown: tuple | None = None  # where the tiles differ from the label
    glint: str | None = None  # a colour that shows on the shutter
    lean: float = 0  # added to one joint

    @property
    def slot_order(self):
        return tuple(self.layout.index(color) for color in self.order)

    @property
    def captures(self):
        return self.wait + self.cue + self.gap + self.recall

    def segments(self):
        chore, share = "Put a gray block on the black pad.", self.recall // 3
        pads = zip(
            self.order, ("left", "middle", "right"), (self.recall - 2 * share, share, share), strict=True
        )
        segments = [
            ["Wait for the display.", self.wait],
            [CUE_TEXT, self.cue],
            [chore, self.gap // 2],
            [chore, self.gap - self.gap // 2],
            *([f"Place the {color} block on the {pad} yellow pad.", count] for color, pad, count in pads),
        ]
        return [segment for segment in segments if segment[1]]


def fair_episodes(seed, count=50):
    """The cue, the layout and the durations are drawn apart."""
    rng = np.random.default_rng(seed)
    draws = zip(*rng.integers(6, size=(2, count)), *rng.integers(4, 8, size=(2, count)).tolist(), strict=True)
    return [
        Episode(ORDERS[order], ORDERS[layout], gap=gap, recall=recall) for order, layout, gap, recall in draws
    ]


def card_episodes():
    """With the card's counts of cue orders and of first slots."""
    rng = np.random.default_rng(0)
    orders = rng.permutation(np.repeat(range(6), CARD_ORDERS))
    slots = rng.permutation(np.repeat(range(3), CARD_SLOTS))
    episodes = []
    for episode, order, slot in zip(
        fair_episodes(0), (ORDERS[index] for index in orders), slots, strict=True
    ):
        layouts = [layout for layout in ORDERS if layout[slot] == order[0]]
        episodes.append(replace(episode, order=order, layout=layouts[rng.integers(2)]))
    return episodes


def full_length_episodes(wait=0):
    """The card's shortest and longest episode, and its shortest and longest gap."""
    extremes = zip(fair_episodes(0, 2), (2899, 2942), (2345, 2378), strict=True)
    return [
        replace(each, wait=wait, cue=66, gap=gap, recall=length - 66 - gap) for each, length, gap in extremes
    ]


@cache
def _frame(tiles, layout, glint, color):
    cells = np.full((3, 4, 3), 140, np.uint8)
    cells[2, :3] = [PAINT[name] for name in layout]
    if tiles:
        cells[0, :3] = [PAINT[name] for name in tiles]
    if glint:
        cells[1, 3] += np.array(PAINT[glint], np.uint8) // 8
    return jpeg(cells.repeat(8, 0).repeat(8, 1), color)


def write_episodes(root, episodes, *, color="marked", seeds=None):
    """Unsigned files, which do not tell the colour order of unmarked frames."""
    (root / "data").mkdir(parents=True)
    for number, episode in enumerate(episodes):
        joints = np.random.default_rng([number, episode.captures]).normal(size=(episode.captures, 7))
        joints = joints.astype("f4") / 20 + np.float32([episode.lean, *[0] * 6])
        cue = range(episode.wait, episode.wait + episode.cue)
        frames = [
            _frame(
                (episode.shown or episode.order) if step in cue else None,
                episode.layout,
                episode.glint,
                color,
            )
            for step in range(episode.captures - 1)
        ]
        with h5py.File(episode_file(root, number), "w") as file:
            file["instructions"] = json.dumps([episode.instruction])
            file["additional_info/frequency"] = 15
            for group, rows in (("state", joints[:-1]), ("action", joints[1:])):
                file[f"{group}/arm_joint_states"], file[f"{group}/ee_joint_states"] = rows[:, :6], rows[:, 6:]
            store_buffers(file, "vision/cam_head/colors", frames)
    named = {f"episode_{number}": episode for number, episode in enumerate(episodes)}
    scenes = {
        name: {"cue_order": each.order, "color_slots": {item: slot for slot, item in enumerate(each.layout)}}
        for name, each in named.items()
    }
    write_json(root / "scene_info.json", scenes)
    write_json(root / "language_annotation.json", {name: each.segments() for name, each in named.items()})
    (root / "seed.txt").write_text(" ".join(map(str, seeds or range(len(episodes)))))
    return root


def converted(folder, episodes, *, to="arrow", **options):
    """The analysis of a conversion into `folder / "out"`."""
    convert(write_episodes(folder / "source", episodes, **options), folder / "out", to=to)
    return load_analysis(folder / "out")


def convert_swapped(folder, episodes, to="arrow"):
    """Return an output with red and blue swapped. `convert` gets an empty spec, so it cannot tell."""
    source = write_episodes(folder / "source", episodes, color="swapped")
    (folder / "empty.toml").write_text(f'name = "{NAME}"')
    convert(source, folder / "out", to=to, color_order="rgb", task_spec=folder / "empty.toml")
    return folder / "out"


def list_in_manifest(folder, name):
    """List a file with another file's checksum, so that it counts as converted and then edited."""

    def add(manifest):
        manifest["files"][name] = manifest["files"]["croissant.json"]

    edit_json(folder / "robomme.json", add)


def unmask_task(folder):
    """One episode of RoboMME's VideoUnmask with two picks. The first container is hidden for a step."""
    path, pick = folder / "record_dataset_VideoUnmask.h5", "pick up the container{} that hides the red cube"
    subgoals = [("static", "")] * 40 + [(pick, "")] + [(pick, " at <96, 102>")] * 3
    subgoals += [("put down the container", "")] * 2 + [(pick, " at <78, 138>")] * 4
    write_robomme(path, [robomme_recording(0, len(subgoals))], video_steps=40)
    with h5py.File(path, "r+") as file:
        for step, (text, point) in enumerate(subgoals):
            info = file[f"episode_0/timestep_{step}/info"]
            info["simple_subgoal"][()], info["grounded_subgoal"][()] = text.format(""), text.format(point)
            info["is_subgoal_boundary"][()] = False
    convert(path, folder / "out", to="arrow")
    return load_analysis(folder / "out")
