"""Pictures of a demo scene, from each of four cameras."""

import numpy as np
from PIL import Image, ImageDraw

from robomme_data.episode import Pixels
from robomme_data.synthetic.script import BIN, BLACK_PAD, HOMES, LEFT, RIGHT, YELLOW_PADS, Point, Scene

CAMERAS = ("cam_head", "cam_left_wrist", "cam_right_wrist", "cam_third_view")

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


def draw(scene: Scene, camera: str, height: int, width: int) -> Pixels:
    """Only the head camera sees the tiles."""
    hands = [(float(x), float(y)) for x, y in scene.hands]
    centre, zoom = {
        "cam_head": ((0.5, 0.5), 1.0),
        "cam_left_wrist": (hands[LEFT], _WRIST_ZOOM),
        "cam_right_wrist": (hands[RIGHT], _WRIST_ZOOM),
        "cam_third_view": ((0.5, 0.55), -0.8),
    }[camera]
    canvas = _Canvas(height, width, centre, zoom)
    canvas.box((0.5, _TABLE_EDGE + 0.5), 1.1, "table", height=1)
    canvas.box(_DISPLAY, 0.44, "casing", height=0.22)
    if camera == "cam_head":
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
