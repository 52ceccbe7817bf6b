"""Draw a scene of the demo as each of the four cameras sees it.

Positions and sizes are in the cells of `scenes.py`. In a frame of 64 x 48 from the head camera, a cell is a
pixel.
"""

import numpy as np
from PIL import Image, ImageDraw

from robomme_data.core.episode import Camera, Pixels
from robomme_data.pipeline.demo.scenes import (
    BIN,
    BLACK_PAD,
    GRID_HEIGHT,
    GRID_WIDTH,
    HOMES,
    LEFT,
    RIGHT,
    YELLOW_PADS,
    Move,
    Position,
)

HEAD_CAMERA = "cam_head"
CAMERAS = (HEAD_CAMERA, "cam_left_wrist", "cam_right_wrist", "cam_third_view")

_COLORS = {
    "red": (215, 40, 40),
    "green": (40, 170, 70),
    "blue": (40, 80, 215),
    "gray": (150, 150, 150),
    "yellow": (240, 210, 60),
    "black": (30, 30, 30),
    "wall": (228, 214, 210),
    "table": (236, 234, 228),
    "casing": (62, 62, 68),
    "shutter": (165, 168, 172),
    "bin": (120, 92, 66),
    "arm": (98, 102, 112),
}
_MIDDLE: Position = (GRID_WIDTH / 2, GRID_HEIGHT / 2)
_DISPLAY: Position = (32, 7)
_TABLE: Position = (32, 39)
_BLOCK_SIDE = 4
_ARM_THICKNESS = 2
_ARM_BASE_Y = 56  # The base of an arm lies below the picture.
_WRIST_ZOOM = 2.6
_THIRD_VIEW_ZOOM = -0.8


class _Canvas:
    """An image on which shapes are drawn by their positions on the table.

    Args:
        camera: Gives the size of the image.
        center: The position that appears in the middle of the image.
        zoom: 1 shows what the head camera sees. A negative zoom looks from the other side of the table.
    """

    def __init__(self, camera: Camera, center: Position, zoom: float) -> None:
        self.image = Image.new("RGB", (camera.width, camera.height), _COLORS["wall"])
        self._pen = ImageDraw.Draw(self.image)
        # The position (x, y) is at the pixel (left + x * x_scale, top + y * y_scale).
        center_x, center_y = center
        self._x_scale = zoom * camera.width / GRID_WIDTH
        self._y_scale = zoom * camera.height / GRID_HEIGHT
        self._left = camera.width / 2 - center_x * self._x_scale
        self._top = camera.height / 2 - center_y * self._y_scale

    def draw_box(self, center: Position, width: float, height: float, color: str) -> None:
        """Draw a rectangle."""
        x, y = center
        x1, y1 = self._to_pixels(x - width / 2, y - height / 2)
        x2, y2 = self._to_pixels(x + width / 2, y + height / 2)
        self.image.paste(_COLORS[color], (min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)))

    def draw_limb(self, joints: list[Position]) -> None:
        """Draw a thick line through these positions."""
        thickness = max(1, round(_ARM_THICKNESS * abs(self._x_scale)))
        self._pen.line([self._to_pixels(x, y) for x, y in joints], _COLORS["arm"], thickness, joint="curve")

    def _to_pixels(self, x: float, y: float) -> tuple[int, int]:
        return round(self._left + x * self._x_scale), round(self._top + y * self._y_scale)


def draw_frame(move: Move, step: int, camera: Camera) -> Pixels:
    """Return what one of `CAMERAS` sees at a step of a move. Only the head camera sees the tiles."""
    hands = [(x, y) for x, y in move.hands[step].tolist()]
    canvas = _aim_camera(camera, hands)
    _draw_furniture(canvas)
    if camera.name == HEAD_CAMERA:
        _draw_display(canvas, move.tiles)
    for block in move.resting_blocks:
        canvas.draw_box(block.position, _BLOCK_SIDE, _BLOCK_SIDE, block.color)
    for arm, color in move.carried_colors.items():
        canvas.draw_box(hands[arm], _BLOCK_SIDE, _BLOCK_SIDE, color)
    for home, hand, gripper in zip(HOMES, hands, move.grippers[step].tolist(), strict=True):
        _draw_arm(canvas, home, hand, gripper)
    return np.asarray(canvas.image)


def _aim_camera(camera: Camera, hands: list[Position]) -> _Canvas:
    if camera.name == "cam_left_wrist":
        return _Canvas(camera, hands[LEFT], _WRIST_ZOOM)
    if camera.name == "cam_right_wrist":
        return _Canvas(camera, hands[RIGHT], _WRIST_ZOOM)
    if camera.name == "cam_third_view":
        return _Canvas(camera, _MIDDLE, _THIRD_VIEW_ZOOM)
    return _Canvas(camera, _MIDDLE, zoom=1)


def _draw_furniture(canvas: _Canvas) -> None:
    canvas.draw_box(_TABLE, 70, 48, "table")
    canvas.draw_box(_DISPLAY, 30, 12, "casing")
    canvas.draw_box(BLACK_PAD, 6, 6, "black")
    canvas.draw_box(BIN, 10, 10, "bin")
    canvas.draw_box(BIN, 8, 8, "casing")
    for pad in YELLOW_PADS.values():
        canvas.draw_box(pad, 6, 6, "yellow")


def _draw_display(canvas: _Canvas, tiles: tuple[str, ...]) -> None:
    """Draw three tiles side by side, or else a closed shutter with three slats."""
    x, y = _DISPLAY
    if tiles:
        for offset, color in zip((-9, 0, 9), tiles, strict=True):
            canvas.draw_box((x + offset, y), 8, 8, color)
    else:
        for offset in (-3, 0, 3):
            canvas.draw_box((x, y + offset), 26, 2, "shutter")


def _draw_arm(canvas: _Canvas, home: Position, hand: Position, gripper: float) -> None:
    x, y = hand
    base_x, _ = home
    elbow = (base_x * 0.7 + x * 0.3, (_ARM_BASE_Y + y) / 2 + 3)
    wrist = (x, y + 3)
    canvas.draw_limb([(base_x, _ARM_BASE_Y), elbow, wrist])

    # Closed fingers touch a block, and each opens by one cell.
    finger_offset = _BLOCK_SIDE / 2 + 0.5 + gripper
    canvas.draw_box(wrist, 2 * finger_offset + 1, 2, "arm")
    for finger_x in (x - finger_offset, x + finger_offset):
        canvas.draw_box((finger_x, y), 1, 4, "arm")
