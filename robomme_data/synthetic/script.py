"""What happens in a demo episode. Positions are shares of the head camera's width and height."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

INSTRUCTION = (
    "Remember the color order on the display. Hand every gray block from the left arm to the right arm via "
    "the black pad into the bin, then put the colored blocks on the yellow pads in that order, left to right."
)
CUE_TEXT = "Watch the display and memorize the color order from left to right."
COLORS = ("red", "green", "blue")
CUE_FRAMES = 66
LEFT, RIGHT = 0, 1

Point = tuple[float, float]
HOMES: tuple[Point, Point] = ((0.14, 0.9), (0.86, 0.9))
BLACK_PAD: Point = (0.42, 0.78)
BIN: Point = (0.9, 0.46)
YELLOW_PADS: tuple[Point, ...] = ((0.5, 0.46), (0.61, 0.46), (0.72, 0.46))
_SLOTS: tuple[Point, ...] = ((0.55, 0.67), (0.65, 0.67), (0.75, 0.67))
_PAD_NAMES = ("left", "middle", "right")
_CHORE_MOVE_FRAMES, _RECALL_MOVE_FRAMES, _HOMING_FRAMES = 98, 75, 45
_TRAVEL_SHARE = 0.8  # of a move; the gripper acts in the rest


@dataclass(frozen=True)
class Scene:
    """One capture."""

    hands: NDArray[np.float64]  # (arm, xy)
    grippers: NDArray[np.float64]  # 1 is open
    blocks: dict[str, Point]  # by colour, or "gray0", "gray1", ...
    tiles: tuple[str, ...]  # empty while the shutter is closed


@dataclass
class Script:
    cue_order: tuple[str, ...]
    color_slots: dict[str, int]
    segments: list[tuple[str, int]] = field(default_factory=list)
    scenes: list[Scene] = field(default_factory=list)


def write_script(seed: int, *, chore_blocks: int, cue_onset: int, speed: int) -> Script:
    """The cue has its own generator, so nothing before recall depends on it. `speed` shortens moves."""
    layout, cue = (np.random.default_rng([seed, stream]) for stream in range(2))
    script = Script(
        tuple(COLORS[index] for index in cue.permutation(3)),
        dict(zip(COLORS, layout.permutation(3).tolist(), strict=True)),
    )
    blocks = {color: _SLOTS[slot] for color, slot in script.color_slots.items()}
    for index in range(chore_blocks):
        x, y = layout.uniform(-0.015, 0.015, 2)
        blocks[f"gray{index}"] = (0.1 + 0.1 * (index % 3) + x, 0.48 + 0.15 * (index // 3) + y)
    stage = _Stage(script, blocks)

    def frames(usual: int) -> int:
        return max(2, (usual + int(layout.integers(-2, 3))) // speed)

    if cue_onset:
        stage.hold("Wait for the display to light up.", cue_onset, tiles=())
    stage.hold(CUE_TEXT, CUE_FRAMES, tiles=script.cue_order)
    for block in (f"gray{index}" for index in range(chore_blocks)):
        for arm, target, text in (
            (LEFT, BLACK_PAD, "Put a gray block on the black pad with the left arm."),
            (RIGHT, BIN, "Drop the gray block into the bin with the right arm."),
        ):
            stage.carry(text, arm, block, target, frames(_CHORE_MOVE_FRAMES), frames(_CHORE_MOVE_FRAMES))
        del stage.blocks[block]
    for color, pad, name in zip(script.cue_order, YELLOW_PADS, _PAD_NAMES, strict=True):
        text = f"Place the {color} block on the {name} yellow pad."
        stage.carry(text, RIGHT, color, pad, frames(_RECALL_MOVE_FRAMES), frames(_RECALL_MOVE_FRAMES))
    stage.move("Return both arms home.", RIGHT, HOMES[RIGHT], frames(_HOMING_FRAMES), gripper=1)
    return script


class _Stage:
    def __init__(self, script: Script, blocks: dict[str, Point]) -> None:
        self.blocks = blocks
        self._script = script
        self._hands = np.array(HOMES)
        self._grippers = np.ones(2)

    def hold(self, text: str, frames: int, tiles: tuple[str, ...]) -> None:
        self._script.segments.append((text, frames))
        self._script.scenes += [Scene(self._hands, self._grippers, dict(self.blocks), tiles)] * frames

    def carry(
        self, text: str, arm: int, block: str, target: Point, reach_frames: int, carry_frames: int
    ) -> None:
        """Two moves, and so two segments with one text, as RMBench annotates them."""
        self.move(text, arm, self.blocks[block], reach_frames, gripper=0)
        self.move(text, arm, target, carry_frames, gripper=1, holding=block)

    def move(
        self, text: str, arm: int, target: Point, frames: int, gripper: float, holding: str | None = None
    ) -> None:
        """One arm goes to `target` while the other returns home. The first frame still shows the old pose."""
        self._script.segments.append((text, frames))
        hands, grippers = self._hands, self._grippers
        goal_hands, goal_grippers = np.array(HOMES), np.ones(2)
        goal_hands[arm], goal_grippers[arm] = target, gripper
        for progress in np.linspace(0, 1, frames):
            travelled = (1 - np.cos(np.pi * min(1, progress / _TRAVEL_SHARE))) / 2
            gripped = max(0, (progress - _TRAVEL_SHARE) / (1 - _TRAVEL_SHARE))
            self._hands = hands + travelled * (goal_hands - hands)
            self._grippers = grippers + gripped * (goal_grippers - grippers)
            if holding:
                self.blocks[holding] = (self._hands[arm, 0], self._hands[arm, 1])
            self._script.scenes.append(Scene(self._hands, self._grippers, dict(self.blocks), ()))
