"""Draw a card's film strip: a few steps of one episode from left to right, with a row for each camera."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont, ImageOps

from robomme_data.core.episode import Pixels
from robomme_data.core.spacing import pick_at_most
from robomme_data.storage.manifest import DatasetInfo

STEPS_PER_STRIP = 8
MAX_CAMERAS = 4  # More rows would push the card's text off the first screen.

# Each frame is scaled to fit a square with this side, so that a full strip is as wide as the Hub's page.
_CELL_PIXELS = 128
_GAP_PIXELS = 4
_FONT_PIXELS = 14
_CAPTION_PIXELS = 22
_JPEG_QUALITY = 90
_TEXT_COLOR = "#334155"
_MARK_COLORS = {"": "white", "video": "#e5e8ec", "cue": "#fdd9b5", "recall": "#cfe3f7"}


@dataclass(frozen=True)
class FilmStrip:
    """The choice of frames for a film strip.

    Attributes:
        episode: The `episode_index`.
        cameras: The camera of each row.
        marks: For each step that is shown, in rising order, "video", "cue", "recall" or "".
    """

    episode: int
    cameras: Sequence[str]
    marks: Mapping[int, str]


def plan_even_strip(info: DatasetInfo, *, with_video_demo: bool) -> FilmStrip:
    """Choose evenly spaced steps of the first episode. No annotation affects them."""
    episode = info.episodes[0]
    first_step = 0 if with_video_demo else episode.execution_start
    steps = pick_at_most(range(first_step, episode.length), STEPS_PER_STRIP)
    marks = {step: "video" if step < episode.execution_start else "" for step in steps}
    return FilmStrip(0, info.features.camera_names[:MAX_CAMERAS], marks)


def draw_strip(strip: FilmStrip, frames: Sequence[Sequence[Pixels]]) -> bytes:
    """Return the strip as a JPEG. `frames` has a list for each camera, with an RGB frame for each step."""
    rows = [
        [fit_frame(frame, _CELL_PIXELS, _CELL_PIXELS) for frame in camera_frames] for camera_frames in frames
    ]
    column_width = _CELL_PIXELS + _GAP_PIXELS
    caption_top = sum(row[0].height + _GAP_PIXELS for row in rows)
    size = (column_width * len(strip.marks) - _GAP_PIXELS, caption_top + _CAPTION_PIXELS)
    picture = Image.new("RGB", size, "white")

    top = 0
    for row in rows:
        for column, cell in enumerate(row):
            margin = (_CELL_PIXELS - cell.width) // 2
            picture.paste(cell, (column * column_width + margin, top))
        top += row[0].height + _GAP_PIXELS

    font = ImageFont.load_default(_FONT_PIXELS)
    for column, (step, mark) in enumerate(strip.marks.items()):
        caption = Image.new("RGB", (_CELL_PIXELS, _CAPTION_PIXELS), _MARK_COLORS[mark])
        text = f"{step} ({mark})" if mark else str(step)
        centre = (caption.width / 2, caption.height / 2)
        ImageDraw.Draw(caption).text(centre, text, _TEXT_COLOR, font, anchor="mm")
        picture.paste(caption, (column * column_width, caption_top))

    content = io.BytesIO()
    # Without chroma subsampling, a cue of a few pixels keeps its colour.
    picture.save(content, "JPEG", quality=_JPEG_QUALITY, subsampling=0)
    return content.getvalue()


def fit_frame(frame: Pixels, width: int, height: int) -> Image.Image:
    """Scale a frame to fit a cell. A small frame is enlarged without blurring its pixels."""
    image = Image.fromarray(frame)
    if image.width < width and image.height < height:
        return ImageOps.contain(image, (width, height), Image.Resampling.NEAREST)
    image.thumbnail((width, height))
    return image
