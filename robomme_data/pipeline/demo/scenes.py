"""Decide what happens in a demo episode, move by move.

A display shows three colours. The arms then clear some gray blocks away. Finally, the right arm puts the
three coloured blocks on the yellow pads, in the order that the display showed.

A position is (x, y) from the top left, on a grid of 64 x 48 *cells* that fills the head camera's picture.
"""

from dataclasses import dataclass
from typing import NamedTuple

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

GRID_WIDTH = 64
GRID_HEIGHT = 48
Position = tuple[float, float]
HOMES: tuple[Position, Position] = ((9, 41), (55, 41))
BLACK_PAD: Position = (27, 38)
BIN: Position = (57, 22)
YELLOW_PADS: dict[str, Position] = {"left": (31, 22), "middle": (39, 22), "right": (47, 22)}
_COLORED_BLOCK_STARTS: tuple[Position, ...] = ((35, 32), (42, 32), (49, 32))

# These lengths in frames are those of the real recordings.
_CUE_FRAMES = 66
_CLEANUP_MOVE_FRAMES = 98
_RECALL_MOVE_FRAMES = 75
_HOMING_FRAMES = 45
# The hand travels during this share of a move. The gripper opens or closes during the rest.
_TRAVEL_SHARE = 0.8
_OPEN = 1
_CLOSED = 0


class Block(NamedTuple):
    """A block that lies on the table."""

    color: str
    position: Position


@dataclass(frozen=True)
class Move:
    """One subtask, during which only the arms and a carried block move.

    Attributes:
        text: The subtask's text.
        hands: The position of each hand, with shape (frames, 2 arms, 2).
        grippers: How far each gripper is open, from 0 to 1, with shape (frames, 2 arms).
        resting_blocks: The blocks that do not move.
        carried_colors: The colour of the block that an arm carries, by the arm's index.
        tiles: The colours on the display, from left to right. It is empty while the shutter is closed.
    """

    text: str
    hands: NDArray[np.float64]
    grippers: NDArray[np.float64]
    resting_blocks: tuple[Block, ...]
    carried_colors: dict[int, str]
    tiles: tuple[str, ...] = ()


@dataclass(frozen=True)
class Script:
    """Everything that happens in one episode.

    Attributes:
        cue_order: The colours that the display shows. This is the answer.
        color_slots: For each coloured block, the number of the position at which it starts.
        moves: The subtasks, in order.
    """

    cue_order: tuple[str, ...]
    color_slots: dict[str, int]
    moves: list[Move]

    @property
    def segments(self) -> list[tuple[str, int]]:
        """The text and the number of frames of each subtask."""
        return [(move.text, len(move.hands)) for move in self.moves]

    @property
    def frame_count(self) -> int:
        """The number of frames in the episode."""
        return sum(len(move.hands) for move in self.moves)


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
    colored = {color: Block(color, _COLORED_BLOCK_STARTS[slot]) for color, slot in color_slots.items()}
    gray = [Block("gray", _place_gray_block(index, scene_rng)) for index in range(gray_blocks)]

    robot = _ScriptedRobot([*colored.values(), *gray], scene_rng, speed)
    moves = []
    if cue_start > 0:
        moves.append(robot.wait("Wait for the display to light up.", cue_start, tiles=()))
    moves.append(robot.wait(CUE_TEXT, _CUE_FRAMES, tiles=cue_order))
    for block in gray:
        moves += robot.clear_away(block)
    for color, (pad_name, pad) in zip(cue_order, YELLOW_PADS.items(), strict=True):
        text = f"Place the {color} block on the {pad_name} yellow pad."
        moves += robot.carry(text, RIGHT, colored[color], pad, _RECALL_MOVE_FRAMES)
    moves.append(robot.move("Return both arms home.", RIGHT, HOMES[RIGHT], _HOMING_FRAMES, gripper=_OPEN))
    return Script(cue_order, color_slots, moves)


def _place_gray_block(index: int, rng: np.random.Generator) -> Position:
    """Return a position at most one cell away from its place in two rows of three."""
    row, column = divmod(index, 3)
    x_noise, y_noise = rng.uniform(-1, 1, 2).tolist()
    return 6 + 7 * column + x_noise, 22 + 8 * row + y_noise


class _ScriptedRobot:
    """Two arms at a table. Each method moves the arms and the blocks, and returns its moves."""

    def __init__(self, blocks: list[Block], rng: np.random.Generator, speed: int) -> None:
        self._resting_blocks = blocks
        self._rng = rng
        self._speed = speed
        self._hands = np.array(HOMES, float)
        self._grippers = np.ones(2)

    def wait(self, text: str, frames: int, tiles: tuple[str, ...]) -> Move:
        """Keep everything still, while the display shows these tiles."""
        hands = np.tile(self._hands, (frames, 1, 1))
        grippers = np.tile(self._grippers, (frames, 1))
        return Move(text, hands, grippers, tuple(self._resting_blocks), carried_colors={}, tiles=tiles)

    def clear_away(self, block: Block) -> list[Move]:
        """Pass a gray block from the left arm to the right arm, which drops it into the bin."""
        text = "Put a gray block on the black pad with the left arm."
        to_pad = self.carry(text, LEFT, block, BLACK_PAD, _CLEANUP_MOVE_FRAMES)
        text = "Drop the gray block into the bin with the right arm."
        to_bin = self.carry(text, RIGHT, block._replace(position=BLACK_PAD), BIN, _CLEANUP_MOVE_FRAMES)
        self._resting_blocks.remove(block._replace(position=BIN))
        return to_pad + to_bin

    def carry(self, text: str, arm: int, block: Block, target: Position, usual_frames: int) -> list[Move]:
        """Grasp a block and put it down at `target`. As in RMBench, this makes two subtasks with one text."""
        grasp = self.move(text, arm, block.position, usual_frames, gripper=_CLOSED)
        self._resting_blocks.remove(block)
        put_down = self.move(text, arm, target, usual_frames, gripper=_OPEN, carried_color=block.color)
        self._resting_blocks.append(block._replace(position=target))
        return [grasp, put_down]

    def move(
        self,
        text: str,
        arm: int,
        target: Position,
        usual_frames: int,
        gripper: float,
        carried_color: str | None = None,
    ) -> Move:
        """Move one arm to `target` while the other returns home. The first frame still shows the old pose."""
        jitter = int(self._rng.integers(-2, 3))
        progress = np.linspace(0, 1, max(2, (usual_frames + jitter) // self._speed))
        # The cosine makes the hand start and stop smoothly.
        travelled = (1 - np.cos(np.pi * np.minimum(1, progress / _TRAVEL_SHARE))) / 2
        gripped = np.maximum(0, (progress - _TRAVEL_SHARE) / (1 - _TRAVEL_SHARE))

        goal_hands = np.array(HOMES, float)
        goal_hands[arm] = target
        goal_grippers = np.ones(2)
        goal_grippers[arm] = gripper
        hands = self._hands + np.multiply.outer(travelled, goal_hands - self._hands)
        grippers = self._grippers + np.multiply.outer(gripped, goal_grippers - self._grippers)
        self._hands = goal_hands
        self._grippers = goal_grippers
        carried_colors = {arm: carried_color} if carried_color else {}
        return Move(text, hands, grippers, tuple(self._resting_blocks), carried_colors)
