"""Draw a scene of the demo as each of the four cameras sees it.

Positions and sizes are shares of the head camera's width and height.
"""

import numpy as np
from PIL import Image, ImageDraw

from robomme_data.core.episode import Camera, Pixels
from robomme_data.pipeline.demo.scenes import (
    BIN,
    BLACK_PAD,
    HOMES,
    LEFT,
    RIGHT,
    YELLOW_PADS,
    Position,
    TableScene,
)

CAMERAS = ("cam_head", "cam_left_wrist", "cam_right_wrist", "cam_third_view")

_COLORS = {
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
_DISPLAY: Position = (0.5, 0.16)
_TABLE_TOP_EDGE = 0.3
_WRIST_ZOOM = 2.6
_ASPECT_RATIO = 4 / 3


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
        self._center = center
        self._zoom = zoom

    def draw_box(self, center: Position, width: float, color: str, height: float | None = None) -> None:
        """Draw a rectangle. Without a `height`, it looks square."""
        x, y = center
        if height is None:
            height = width * _ASPECT_RATIO
        x1, y1 = self._to_pixels(x - width / 2, y - height / 2)
        x2, y2 = self._to_pixels(x + width / 2, y + height / 2)
        self._pen.rectangle((min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)), _COLORS[color])

    def draw_limb(self, joints: list[Position]) -> None:
        """Draw a thick line through these positions."""
        thickness = max(1, round(0.028 * abs(self._zoom) * self.image.width))
        self._pen.line([self._to_pixels(x, y) for x, y in joints], _COLORS["arm"], thickness, joint="curve")

    def _to_pixels(self, x: float, y: float) -> tuple[float, float]:
        center_x, center_y = self._center
        right = (x - center_x) * self._zoom
        down = (y - center_y) * self._zoom
        return (0.5 + right) * self.image.width, (0.5 + down) * self.image.height


def draw_frame(scene: TableScene, camera: Camera) -> Pixels:
    """Return the frame that one of `CAMERAS` sees. Only the head camera sees what the display shows."""
    hands = [(float(x), float(y)) for x, y in scene.hands]
    canvas = _aim_camera(camera, hands)
    canvas.draw_box((0.5, _TABLE_TOP_EDGE + 0.5), 1.1, "table", height=1)
    canvas.draw_box(_DISPLAY, 0.44, "casing", height=0.22)
    if camera.name == "cam_head":
        _draw_display(canvas, scene.tiles)
    canvas.draw_box(BLACK_PAD, 0.1, "black")
    canvas.draw_box(BIN, 0.14, "bin")
    canvas.draw_box(BIN, 0.11, "casing")
    for pad in YELLOW_PADS.values():
        canvas.draw_box(pad, 0.09, "yellow")
    for name, position in scene.blocks.items():
        color = "gray" if name.startswith("gray") else name
        canvas.draw_box(position, 0.055, color)
    for home, hand, gripper in zip(HOMES, hands, scene.grippers, strict=True):
        _draw_arm(canvas, home, hand, float(gripper))
    return np.asarray(canvas.image)


def _aim_camera(camera: Camera, hands: list[Position]) -> _Canvas:
    if camera.name == "cam_left_wrist":
        return _Canvas(camera, hands[LEFT], _WRIST_ZOOM)
    if camera.name == "cam_right_wrist":
        return _Canvas(camera, hands[RIGHT], _WRIST_ZOOM)
    if camera.name == "cam_third_view":
        return _Canvas(camera, (0.5, 0.55), zoom=-0.8)
    return _Canvas(camera, (0.5, 0.5), zoom=1.0)


def _draw_display(canvas: _Canvas, tiles: tuple[str, ...]) -> None:
    """Draw three tiles side by side, or else a closed shutter with four slats."""
    x, y = _DISPLAY
    if tiles:
        for index, color in enumerate(tiles):
            canvas.draw_box((x + 0.135 * (index - 1), y), 0.115, color)
    else:
        for slat in range(4):
            canvas.draw_box((x, y + 0.045 * (slat - 1.5)), 0.41, "shutter", height=0.036)


def _draw_arm(canvas: _Canvas, home: Position, hand: Position, gripper: float) -> None:
    x, y = hand
    base_x, _ = home
    base_y = 1.15  # The base lies below the picture.
    elbow = (base_x * 0.7 + x * 0.3, (base_y + y) / 2 + 0.06)
    wrist = (x, y + 0.06)
    canvas.draw_limb([(base_x, base_y), elbow, wrist])

    finger_offset = 0.034 + 0.02 * gripper
    canvas.draw_box((x, y + 0.055), 2 * finger_offset + 0.012, "casing", height=0.02)
    for finger_x in (x - finger_offset, x + finger_offset):
        canvas.draw_box((finger_x, y + 0.015), 0.012, "casing", height=0.09)
