"""Decide what happens in a demo episode, frame by frame.

A display shows three colours. The arms then clear some gray blocks away. Finally, the right arm puts the
three coloured blocks on the yellow pads, in the order that the display showed.

A position is (x, y), as shares of the head camera's width and height.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

INSTRUCTION = (
    "Remember the color order on the display. Hand every gray block from the left arm to the right arm via "
    "the black pad into the bin, then put the colored blocks on the yellow pads in that order, left to right."
)
CUE_TEXT = "Watch the display and memorize the color order from left to right."
_COLORS = ("red", "green", "blue")

# These are the indices of the arms.
LEFT = 0
RIGHT = 1

Position = tuple[float, float]
HOMES: tuple[Position, Position] = ((0.14, 0.9), (0.86, 0.9))
BLACK_PAD: Position = (0.42, 0.78)
BIN: Position = (0.9, 0.46)
YELLOW_PADS: dict[str, Position] = {"left": (0.5, 0.46), "middle": (0.61, 0.46), "right": (0.72, 0.46)}
_COLORED_BLOCK_STARTS: tuple[Position, ...] = ((0.55, 0.67), (0.65, 0.67), (0.75, 0.67))

# These lengths in frames are those of the real recordings.
_CUE_FRAMES = 66
_CLEANUP_MOVE_FRAMES = 98
_RECALL_MOVE_FRAMES = 75
_HOMING_FRAMES = 45
# The hand travels during this share of a move. The gripper opens or closes during the rest.
_TRAVEL_SHARE = 0.8
_OPEN = 1
_CLOSED = 0


@dataclass(frozen=True)
class TableScene:
    """The table at one moment.

    Attributes:
        hands: The position of each hand, with shape (2 arms, 2).
        grippers: How far each gripper is open, from 0 to 1.
        blocks: The position of each block. The names are the colours, and "gray0", "gray1" and so on.
        tiles: The colours on the display, from left to right. It is empty while the shutter is closed.
    """

    hands: NDArray[np.float64]
    grippers: NDArray[np.float64]
    blocks: dict[str, Position]
    tiles: tuple[str, ...]


@dataclass
class Script:
    """Everything that happens in one episode.

    Attributes:
        cue_order: The colours that the display shows. This is the answer.
        color_slots: For each coloured block, the number of the position at which it starts.
        segments: The text and the number of frames of each subtask.
        scenes: The table at each frame.
    """

    cue_order: tuple[str, ...]
    color_slots: dict[str, int]
    segments: list[tuple[str, int]] = field(default_factory=list)
    scenes: list[TableScene] = field(default_factory=list)


def write_script(seed: int, *, gray_blocks: int, cue_start: int, speed: int) -> Script:
    """Return the script of one episode. Nothing between the cue and the recall depends on the cue.

    Args:
        seed: The scene seed. It decides the cue, the scene layout and the length of each move.
        gray_blocks: The number of gray blocks to clear away.
        cue_start: The number of frames before the cue.
        speed: Each move is this many times shorter than in the real recordings.
    """
    # The cue has a separate generator, so that the scene layout cannot reveal it.
    scene_rng = np.random.default_rng([seed, 0])
    cue_rng = np.random.default_rng([seed, 1])
    cue_order = tuple(_COLORS[index] for index in cue_rng.permutation(3))
    color_slots = dict(zip(_COLORS, scene_rng.permutation(3).tolist(), strict=True))
    blocks = {color: _COLORED_BLOCK_STARTS[number] for color, number in color_slots.items()}
    gray_positions = {f"gray{index}": _place_gray_block(index, scene_rng) for index in range(gray_blocks)}

    script = Script(cue_order, color_slots)
    writer = _ScriptWriter(script, blocks | gray_positions, scene_rng, speed)
    if cue_start > 0:
        writer.wait("Wait for the display to light up.", cue_start, tiles=())
    writer.wait(CUE_TEXT, _CUE_FRAMES, tiles=cue_order)
    for block in gray_positions:
        writer.clear_away(block)
    for color, (pad_name, pad) in zip(cue_order, YELLOW_PADS.items(), strict=True):
        text = f"Place the {color} block on the {pad_name} yellow pad."
        writer.carry(text, RIGHT, color, pad, _RECALL_MOVE_FRAMES)
    writer.move("Return both arms home.", RIGHT, HOMES[RIGHT], _HOMING_FRAMES, gripper=_OPEN)
    return script


def _place_gray_block(index: int, rng: np.random.Generator) -> Position:
    """Return a position near a grid with three columns."""
    row, column = divmod(index, 3)
    x_noise, y_noise = rng.uniform(-0.015, 0.015, 2)
    return 0.1 + 0.1 * column + x_noise, 0.48 + 0.15 * row + y_noise


class _ScriptWriter:
    """A writer of a script. It moves the arms and the blocks, and appends each subtask and each frame."""

    def __init__(
        self, script: Script, blocks: dict[str, Position], rng: np.random.Generator, speed: int
    ) -> None:
        self._script = script
        self._blocks = blocks
        self._rng = rng
        self._speed = speed
        self._hands = np.array(HOMES)
        self._grippers = np.ones(2)

    def wait(self, text: str, frames: int, tiles: tuple[str, ...]) -> None:
        """Keep everything still, while the display shows these tiles."""
        self._script.segments.append((text, frames))
        for _ in range(frames):
            self._add_scene(tiles)

    def clear_away(self, block: str) -> None:
        """Pass a gray block from the left arm to the right arm, which drops it into the bin."""
        text = "Put a gray block on the black pad with the left arm."
        self.carry(text, LEFT, block, BLACK_PAD, _CLEANUP_MOVE_FRAMES)
        text = "Drop the gray block into the bin with the right arm."
        self.carry(text, RIGHT, block, BIN, _CLEANUP_MOVE_FRAMES)
        del self._blocks[block]

    def carry(self, text: str, arm: int, block: str, target: Position, usual_frames: int) -> None:
        """Grasp a block and put it down at `target`. As in RMBench, this makes two subtasks with one text."""
        self.move(text, arm, self._blocks[block], usual_frames, gripper=_CLOSED)
        self.move(text, arm, target, usual_frames, gripper=_OPEN, carried_block=block)

    def move(
        self,
        text: str,
        arm: int,
        target: Position,
        usual_frames: int,
        gripper: float,
        carried_block: str | None = None,
    ) -> None:
        """Move one arm to `target` while the other returns home. The first frame still shows the old pose."""
        jitter = int(self._rng.integers(-2, 3))
        frames = max(2, (usual_frames + jitter) // self._speed)
        self._script.segments.append((text, frames))

        start_hands = self._hands
        start_grippers = self._grippers
        goal_hands = np.array(HOMES)
        goal_hands[arm] = target
        goal_grippers = np.ones(2)
        goal_grippers[arm] = gripper
        for progress in np.linspace(0, 1, frames):
            # The cosine makes the hand start and stop smoothly.
            travelled = (1 - np.cos(np.pi * min(1, progress / _TRAVEL_SHARE))) / 2
            gripped = max(0, (progress - _TRAVEL_SHARE) / (1 - _TRAVEL_SHARE))
            self._hands = start_hands + travelled * (goal_hands - start_hands)
            self._grippers = start_grippers + gripped * (goal_grippers - start_grippers)
            if carried_block is not None:
                x, y = self._hands[arm]
                self._blocks[carried_block] = (x, y)
            self._add_scene(tiles=())

    def _add_scene(self, tiles: tuple[str, ...]) -> None:
        self._script.scenes.append(TableScene(self._hands, self._grippers, dict(self._blocks), tiles))
