"""Episodes of two arms that start with a video demonstration: one of odd length, none, one of even length."""

from contextlib import contextmanager
from dataclasses import dataclass

from robomme_data import EpisodeData, Reader
from tests.fixtures.collections import recordings

EPISODES = recordings(3, size=(72, 96))
DEMO_STEPS = (5, 0, 8)
EXECUTED = [(each.number, step) for each in EPISODES for step in range(DEMO_STEPS[each.number], each.rows)]

_PARTS = (*(f"joint_{index}" for index in range(6)), "gripper")
_NAMES = [f"{side}_{part}" for side in ("left", "right") for part in _PARTS]


@dataclass
class Demonstrated(Reader):
    """With `cut`, it gives the same episodes as if they had been recorded without their demonstrations."""

    cut: bool = False
    demo_steps: tuple = DEMO_STEPS
    suffixes = (".take",)

    def episodes(self, files):
        return range(len(EPISODES))

    @contextmanager
    def open(self, files, number):
        episode, start = EPISODES[number], self.demo_steps[number]
        first = start if self.cut else 0
        subtasks = [(0, start, "watch"), (start, 12, "reach"), (12, episode.rows, "place")]
        yield EpisodeData(
            fps=30,
            state=episode.vectors()[first:-1],
            action=episode.vectors()[first + 1 :],
            cameras={"cam_head": lambda step: episode.frame("cam_head", first + step)},
            instruction="do as you were shown",
            state_names=_NAMES,
            action_names=_NAMES,
            demonstration_steps=start - first,
            subtasks=[(a - first, b - first, text) for a, b, text in subtasks if first <= a < b],
        )


def write_source(folder):
    """The dataset will be named `shown`."""
    (folder / "shown").mkdir(parents=True)
    (folder / "shown/all.take").write_text("the reader draws the episodes")
    return folder / "shown"
