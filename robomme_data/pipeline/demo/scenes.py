"""What happens in a demo episode, and how four cameras see it.

Positions are shares of the head camera's width and height.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from robomme_data.core.episode import Camera, Pixels

INSTRUCTION = (
    "Remember the color order on the display. Hand every gray block from the left arm to the right arm via "
    "the black pad into the bin, then put the colored blocks on the yellow pads in that order, left to right."
)
CUE_TEXT = "Watch the display and memorize the color order from left to right."
CAMERAS = ("cam_head", "cam_left_wrist", "cam_right_wrist", "cam_third_view")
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

_PAINT = {
    "red": (215, 40, 40),
    "green": (40, 170, 70),
    "blue": (40, 80, 215),
    "gray": (135, 135, 135),
    "yellow": (240, 210, 60),
    "black": (30, 30, 30),
    "wall": (228, 214, 210),
    "table": (236, 234, 228),
    "casing": (62, 62, 68),
    "shutter": (165, 168, 172),
    "bin": (120, 92, 66),
    "arm": (88, 90, 98),
}
_WRIST_ZOOM = 2.6
_DISPLAY: Point = (0.5, 0.16)
_TABLE_EDGE = 0.3
_ASPECT = 4 / 3


@dataclass(frozen=True)
class Scene:
    """The table at one moment."""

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
    """The scenes and subtasks of one episode. Nothing between the cue and the recall depends on the cue.

    Args:
        seed: Decides the cue, the layout and the length of each move.
        chore_blocks: The gray blocks to clean up.
        cue_onset: The frames before the cue.
        speed: Divides the length of each move.
    """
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


class _Canvas:
    """Draws in scene coordinates. A negative zoom looks from the other side."""

    def __init__(self, height: int, width: int, centre: Point, zoom: float) -> None:
        self.image = Image.new("RGB", (width, height), _PAINT["wall"])
        self._draw = ImageDraw.Draw(self.image)
        self._centre, self._zoom = centre, zoom

    def _pixel(self, x: float, y: float) -> Point:
        right, down = (x - self._centre[0]) * self._zoom, (y - self._centre[1]) * self._zoom
        return (0.5 + right) * self.image.width, (0.5 + down) * self.image.height

    def box(self, centre: Point, width: float, paint: str, height: float | None = None) -> None:
        (x, y), half_height = centre, (height or width * _ASPECT) / 2
        xs, ys = zip(
            self._pixel(x - width / 2, y - half_height),
            self._pixel(x + width / 2, y + half_height),
            strict=True,
        )
        self._draw.rectangle((min(xs), min(ys), max(xs), max(ys)), _PAINT[paint])

    def limb(self, points: list[Point]) -> None:
        thickness = max(1, round(0.028 * abs(self._zoom) * self.image.width))
        self._draw.line([self._pixel(*point) for point in points], _PAINT["arm"], thickness, joint="curve")


def draw(scene: Scene, camera: Camera) -> Pixels:
    """One frame. Only the head camera sees the tiles.

    Args:
        scene: What is on the table.
        camera: One of `CAMERAS`, with the size to draw.
    """
    hands = [(float(x), float(y)) for x, y in scene.hands]
    centre, zoom = {
        "cam_head": ((0.5, 0.5), 1.0),
        "cam_left_wrist": (hands[LEFT], _WRIST_ZOOM),
        "cam_right_wrist": (hands[RIGHT], _WRIST_ZOOM),
        "cam_third_view": ((0.5, 0.55), -0.8),
    }[camera.name]
    canvas = _Canvas(camera.height, camera.width, centre, zoom)
    canvas.box((0.5, _TABLE_EDGE + 0.5), 1.1, "table", height=1)
    canvas.box(_DISPLAY, 0.44, "casing", height=0.22)
    if camera.name == "cam_head":
        _draw_screen(canvas, scene.tiles)
    canvas.box(BLACK_PAD, 0.1, "black")
    canvas.box(BIN, 0.14, "bin")
    canvas.box(BIN, 0.11, "casing")
    for pad in YELLOW_PADS:
        canvas.box(pad, 0.09, "yellow")
    for name, position in scene.blocks.items():
        canvas.box(position, 0.055, name.rstrip("0123456789"))
    for home, hand, gripper in zip(HOMES, hands, scene.grippers, strict=True):
        _draw_arm(canvas, (home[0], 1.15), hand, float(gripper))
    return np.asarray(canvas.image)


def _draw_screen(canvas: _Canvas, tiles: tuple[str, ...]) -> None:
    x, y = _DISPLAY
    for position, color in enumerate(tiles):
        canvas.box((x + 0.135 * (position - 1), y), 0.115, color)
    if not tiles:
        for slat in range(4):
            canvas.box((x, y + 0.045 * (slat - 1.5)), 0.41, "shutter", height=0.036)


def _draw_arm(canvas: _Canvas, base: Point, hand: Point, gripper: float) -> None:
    x, y = hand
    canvas.limb([base, (base[0] * 0.7 + x * 0.3, (base[1] + y) / 2 + 0.06), (x, y + 0.06)])
    reach = 0.034 + 0.02 * gripper
    canvas.box((x, y + 0.055), 2 * reach + 0.012, "casing", height=0.02)
    for side in (-1, 1):
        canvas.box((x + side * reach, y + 0.015), 0.012, "casing", height=0.09)
