"""A contact sheet of each window: its frames as numbered thumbnails, above a ruler of the whole episode.

Rerun cannot refer to an earlier image, so each window is a picture of its own. The more there are, the
smaller each is, which keeps the file's size near that of the cameras.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from robomme_data.answers.reader import at_most
from robomme_data.auditing.viewing.episode import ShownEpisode
from robomme_data.auditing.viewing.held import Held, Window
from robomme_data.core.episode import Pixels
from robomme_data.history.token_drop import GRID

CUE_COLOR, USE_COLOR = (240, 170, 40), (70, 140, 230)

_EPISODE_PIXELS = 400_000_000  # of all its sheets together
_SHEET_PIXELS = (220_000, 1_000_000)  # at least and at most
_THUMBNAIL_PIXELS = (48 * 36, 160 * 120)
_SHEET_ASPECT = 5
_BLOCK = 8  # thumbnails that start on JPEG's blocks stay sharp
_GAP = 3
_MIN_WIDTH = 640
_BACKGROUND, _RULER, _TEXT = 16, 60, 235
_DIMMING = 5  # of the patches that are not held


class Sheets:
    def __init__(self, episode: ShownEpisode, held: Held) -> None:
        self._episode, self._held = episode, held
        camera = next(each for each in episode.features.cameras if each.name == held.camera)
        pixels = int(np.clip(_EPISODE_PIXELS // len(held.windows), *_SHEET_PIXELS))
        most = max(len(window.steps) for window in held.windows.values())
        self._capacity = min(max(most, 1), pixels // _THUMBNAIL_PIXELS[0])
        scale = math.sqrt(min(pixels / self._capacity, _THUMBNAIL_PIXELS[1]) / (camera.height * camera.width))
        self._height, self._width = (max(1, round(side * scale)) for side in (camera.height, camera.width))
        self._line = 24 if self._height > 96 else 16  # the height of a caption, the ruler and the heading
        self._cell = [
            _BLOCK * math.ceil(side / _BLOCK) for side in (self._height + self._line, self._width + _GAP)
        ]
        rows = max(1, round(math.sqrt(self._capacity * self._cell[1] / self._cell[0] / _SHEET_ASPECT)))
        self._columns = math.ceil(self._capacity / rows)
        self.size = rows * self._cell[0] + 2 * self._line, max(_MIN_WIDTH, self._columns * self._cell[1])
        self._is_cue = episode.within(recall.cue for recall in episode.labels.recalls if held.sees_cue)
        self._font = ImageFont.load_default(self._line - 4)

    def __iter__(self) -> Iterator[Pixels]:
        """A sheet for each window."""
        windows = list(self._held.windows.values())
        shown = [at_most(range(len(window.steps)), self._capacity) for window in windows]
        steps = np.unique(np.concatenate([each.steps[at] for each, at in zip(windows, shown, strict=True)]))
        frames = self._episode.frames(self._held.camera, steps.tolist(), (self._height, self._width))
        thumbnails = dict(zip(steps.tolist(), map(self._captioned, steps, frames), strict=True))
        blank = self._blank()
        for window, positions in zip(windows, shown, strict=True):
            sheet = blank.copy()
            for place, position in enumerate(positions):
                row, column = divmod(place, self._columns)
                top, left = self._line + row * self._cell[0], column * self._cell[1]
                cell = sheet[top : top + self._line + self._height, left : left + self._width]
                cell[:] = thumbnails[window.steps[position]]
                if window.patches is not None:
                    cell[self._line :][~self._pixel_mask(window.patches[position])] //= _DIMMING
            self._mark(sheet, window)
            yield sheet

    def _captioned(self, step: int, frame: Pixels) -> Pixels:
        return np.vstack([self._bar(str(step), self._width, is_cue=self._is_cue[step]), frame])

    def _bar(self, text: str, width: int, *, is_cue: bool = False) -> Pixels:
        bar = Image.new("RGB", (width, self._line), CUE_COLOR if is_cue else (_BACKGROUND,) * 3)
        ImageDraw.Draw(bar).text((2, 0), text, (_BACKGROUND if is_cue else _TEXT,) * 3, self._font)
        return np.asarray(bar)

    def _blank(self) -> Pixels:
        sheet = np.full((*self.size, 3), _BACKGROUND, np.uint8)
        steps = np.arange(self.size[1]) * self._episode.info.length // self.size[1]
        is_use = self._episode.within(recall.use for recall in self._episode.labels.recalls)
        sheet[-self._line + _GAP :] = _RULER
        spans = sheet[-self._line // 3 :]
        spans[:, is_use[steps]] = USE_COLOR
        spans[:, self._is_cue[steps]] = CUE_COLOR
        return sheet

    def _mark(self, sheet: Pixels, window: Window) -> None:
        """Tick the held steps on the ruler, and say so where the sheet has no room for them all."""
        length, width = self._episode.info.length, self.size[1]
        for offset in range(math.ceil(width / length)):
            ticks = np.minimum(window.steps * width // length + offset, width - 1)
            sheet[-self._line + _GAP : -self._line // 3, ticks] = _TEXT
        if len(window.steps) > self._capacity:
            sheet[: self._line] = self._bar(
                f"{self._capacity} of the {len(window.steps):,} frames held", width
            )

    def _pixel_mask(self, patches: NDArray[np.bool_]) -> NDArray[np.bool_]:
        rows, columns = (np.arange(side) * GRID // side for side in (self._height, self._width))
        return patches.reshape(GRID, GRID)[np.ix_(rows, columns)]
