"""Draw each history window as a *sheet*: one picture with a grid of thumbnails.

From top to bottom, a sheet has a heading, the window's frames as thumbnails under their step numbers, and a
ruler that stands for the whole episode.

The viewer, Rerun, cannot show an earlier image again by reference, so each window is a separate picture.
The more windows an episode has, the smaller each sheet is. That keeps the sheets of a recording about as
large as its camera frames.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from robomme_data.auditing.viewing.episode import ShownEpisode
from robomme_data.auditing.viewing.history import ShownHistory, ShownWindow
from robomme_data.core.episode import Pixels
from robomme_data.core.spacing import pick_at_most
from robomme_data.history.token_drop import GRID

CUE_COLOR = (240, 170, 40)
RECALL_COLOR = (70, 140, 230)
_BACKGROUND_COLOR = (16, 16, 16)
_RULER_COLOR = (60, 60, 60)
_TEXT_COLOR = (235, 235, 235)

_PIXELS_OF_ALL_SHEETS = 400_000_000  # This equals about 1,700 steps of three cameras at 320x240.
_MIN_SHEET_PIXELS = 220_000  # This has room for a window of 120 frames as the smallest thumbnails.
_MAX_SHEET_PIXELS = 1_000_000  # The viewer's panel shows no more than this.
_MIN_THUMBNAIL_PIXELS = 48 * 36  # In a smaller thumbnail, objects cannot be recognised.
_MAX_THUMBNAIL_PIXELS = 160 * 120  # The camera's panel shows a frame in full size.
_MIN_SHEET_WIDTH = 640  # The heading and the ruler need this width, even if there are few thumbnails.
_SHEET_ASPECT_RATIO = 5  # Width over height. The viewer's panel for sheets is a wide strip.
_JPEG_BLOCK = 8  # JPEG compresses squares with this many pixels a side.
_GAP = 3  # Pixels between two thumbnails, and above the ruler.
# Thumbnails that are higher than this get the large line of text. All three are heights in pixels.
_LARGE_THUMBNAIL_HEIGHT = 96
_LARGE_LINE_HEIGHT = 24
_SMALL_LINE_HEIGHT = 16
_LINE_MARGIN = 4  # The font is this many pixels smaller than its line.
# The patches that TokenDrop did not pick are this many times darker.
_DIMMING = 5


@dataclass(frozen=True)
class _SheetLayout:
    """The sizes that all sheets of an episode share, in pixels.

    Attributes:
        capacity: The most thumbnails on one sheet.
        thumbnail_height: The height of a frame.
        thumbnail_width: The width of a frame.
    """

    capacity: int
    thumbnail_height: int
    thumbnail_width: int

    @property
    def line_height(self) -> int:
        """The height of the heading, of a caption and of the ruler."""
        is_large = self.thumbnail_height > _LARGE_THUMBNAIL_HEIGHT
        return _LARGE_LINE_HEIGHT if is_large else _SMALL_LINE_HEIGHT

    @property
    def tick_rows(self) -> slice:
        """The pixel rows of the ruler's upper part, which marks the window's steps."""
        return slice(self.height - self.line_height + _GAP, self.phase_rows.start)

    @property
    def phase_rows(self) -> slice:
        """The pixel rows of the ruler's lower third, which shows the cues and the recall steps."""
        return slice(self.height - math.ceil(self.line_height / 3), self.height)

    @property
    def cell_height(self) -> int:
        """The height of a thumbnail with its caption."""
        return _round_up_to_block(self.thumbnail_height + self.line_height)

    @property
    def cell_width(self) -> int:
        """The width of a thumbnail with the gap after it."""
        return _round_up_to_block(self.thumbnail_width + _GAP)

    @property
    def rows(self) -> int:
        """The number of rows that brings the sheet closest to its aspect ratio."""
        aspect_of_one_row = self.capacity * self.cell_width / self.cell_height
        return max(1, round(math.sqrt(aspect_of_one_row / _SHEET_ASPECT_RATIO)))

    @property
    def columns(self) -> int:
        """The number of thumbnails in a row."""
        return math.ceil(self.capacity / self.rows)

    @property
    def height(self) -> int:
        """The height of a sheet, with its heading and its ruler."""
        return self.rows * self.cell_height + 2 * self.line_height

    @property
    def width(self) -> int:
        """The width of a sheet."""
        return max(_MIN_SHEET_WIDTH, self.columns * self.cell_width)

    def locate_cell(self, position: int) -> tuple[slice, slice]:
        """Return the pixel rows and columns of a thumbnail with its caption. Positions go row by row."""
        row, column = divmod(position, self.columns)
        top = self.line_height + row * self.cell_height
        left = column * self.cell_width
        bottom = top + self.line_height + self.thumbnail_height
        return slice(top, bottom), slice(left, left + self.thumbnail_width)


def _round_up_to_block(pixels: int) -> int:
    """Round up to a whole JPEG block, because a thumbnail that starts on a block stays sharp."""
    return _JPEG_BLOCK * math.ceil(pixels / _JPEG_BLOCK)


def _plan_layout(episode: ShownEpisode, history: ShownHistory) -> _SheetLayout:
    sheet_pixels = _PIXELS_OF_ALL_SHEETS // len(history.windows)
    sheet_pixels = min(max(sheet_pixels, _MIN_SHEET_PIXELS), _MAX_SHEET_PIXELS)
    most_frames = max(len(window.steps) for window in history.windows.values())
    capacity = min(max(most_frames, 1), sheet_pixels // _MIN_THUMBNAIL_PIXELS)

    height, width, _ = episode.store.frame_shape(history.camera)
    thumbnail_pixels = min(sheet_pixels / capacity, _MAX_THUMBNAIL_PIXELS)
    scale = math.sqrt(thumbnail_pixels / (height * width))
    return _SheetLayout(capacity, max(1, round(height * scale)), max(1, round(width * scale)))


class SheetPainter:
    """A painter of the sheets of one episode and sampler."""

    def __init__(self, episode: ShownEpisode, history: ShownHistory) -> None:
        self._episode = episode
        self._history = history
        self._layout = _plan_layout(episode, history)
        self._font = ImageFont.load_default(self._layout.line_height - _LINE_MARGIN)
        recalls = episode.labels.recalls
        visible_cues = [recall.cue for recall in recalls] if history.can_see_cue else []
        self._is_cue = _mark_steps(episode.info.length, visible_cues)
        self._is_recall = _mark_steps(episode.info.length, [recall.recall_steps for recall in recalls])

    def draw_sheets(self) -> Iterator[Pixels]:
        """Yield a sheet for each window, in the order of the windows."""
        thumbnails = self._draw_thumbnails()
        empty_sheet = self._draw_empty_sheet()
        for window in self._history.windows.values():
            sheet = empty_sheet.copy()
            for position, index in enumerate(self._choose_indices(window)):
                cell = sheet[self._layout.locate_cell(position)]
                cell[:] = thumbnails[window.steps[index]]
                if window.patches is not None:
                    self._dim_other_patches(cell[self._layout.line_height :], window.patches[index])
            self._draw_ticks(sheet, window)
            if len(window.steps) > self._layout.capacity:
                heading = f"{self._layout.capacity} of the window's {len(window.steps):,} frames"
                sheet[: self._layout.line_height] = self._draw_text_line(heading, self._layout.width)
            yield sheet

    def _choose_indices(self, window: ShownWindow) -> Sequence[int]:
        """Return the indices in `window.steps` to show: all of them, or evenly spaced ones that fit."""
        return pick_at_most(range(len(window.steps)), self._layout.capacity)

    def _draw_thumbnails(self) -> dict[int, Pixels]:
        """Return every thumbnail that some sheet shows, with its caption, by step."""
        shown_steps: set[int] = set()
        for window in self._history.windows.values():
            indices = self._choose_indices(window)
            shown_steps.update(window.steps[indices].tolist())
        steps = sorted(shown_steps)
        size = (self._layout.thumbnail_height, self._layout.thumbnail_width)
        frames = self._episode.read_frames(self._history.camera, steps, size)

        thumbnails = {}
        for step, frame in zip(steps, frames, strict=True):
            caption = self._draw_text_line(str(step), self._layout.thumbnail_width, is_cue=self._is_cue[step])
            thumbnails[step] = np.vstack([caption, frame])
        return thumbnails

    def _draw_text_line(self, text: str, width: int, *, is_cue: bool = False) -> Pixels:
        background = CUE_COLOR if is_cue else _BACKGROUND_COLOR
        text_color = _BACKGROUND_COLOR if is_cue else _TEXT_COLOR
        line = Image.new("RGB", (width, self._layout.line_height), background)
        ImageDraw.Draw(line).text((2, 0), text, text_color, self._font)
        return np.asarray(line)

    def _draw_empty_sheet(self) -> Pixels:
        """Return the background and the ruler, whose lower third shows the cues and the recall steps."""
        layout = self._layout
        sheet = np.full((layout.height, layout.width, 3), _BACKGROUND_COLOR, np.uint8)
        sheet[layout.tick_rows] = _RULER_COLOR
        sheet[layout.phase_rows] = _RULER_COLOR
        step_at_x = np.arange(layout.width) * self._episode.info.length // layout.width
        lower_third = sheet[layout.phase_rows]
        lower_third[:, self._is_recall[step_at_x]] = RECALL_COLOR
        lower_third[:, self._is_cue[step_at_x]] = CUE_COLOR
        return sheet

    def _draw_ticks(self, sheet: Pixels, window: ShownWindow) -> None:
        """Mark each of the window's steps in the upper part of the ruler."""
        layout = self._layout
        length = self._episode.info.length
        upper_part = sheet[layout.tick_rows]
        left_edges = window.steps * layout.width // length
        tick_width = math.ceil(layout.width / length)
        for offset in range(tick_width):
            tick_columns = np.minimum(left_edges + offset, layout.width - 1)
            upper_part[:, tick_columns] = _TEXT_COLOR

    def _dim_other_patches(self, thumbnail: Pixels, is_picked: NDArray[np.bool_]) -> None:
        height, width, _ = thumbnail.shape
        patch_rows = np.arange(height) * GRID // height
        patch_columns = np.arange(width) * GRID // width
        is_pixel_picked = is_picked.reshape(GRID, GRID)[np.ix_(patch_rows, patch_columns)]
        thumbnail[~is_pixel_picked] //= _DIMMING


def _mark_steps(length: int, spans: Iterable[range]) -> NDArray[np.bool_]:
    """Return for each step whether it lies in one of the spans."""
    is_inside = np.zeros(length, bool)
    for span in spans:
        is_inside[span.start : span.stop] = True
    return is_inside
