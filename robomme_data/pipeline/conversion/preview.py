"""Draw a contact sheet: one picture with a grid of a few frames of an episode from each camera."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from robomme_data.core.episode import ColorOrder, Pixels, Trajectory
from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.media.frames import TrueColorFrame
from robomme_data.core.media.images import FrameError
from robomme_data.core.reports import write_report
from robomme_data.pipeline.conversion.plan import Plan, PlannedEpisode
from robomme_data.storage.cards.film_strip import fit_frame

# The frames of a sheet, by the caption of their row and then by step.
SheetRows = dict[str, dict[int, Pixels]]

_STEPS_SHOWN = 6
_MAX_ROWS = 64

# These sizes are in pixels. A row has a line of text above its frames, and one below.
_FRAME_WIDTH = 240
_FRAME_HEIGHT = 180
_TEXT_HEIGHT = 18
_FONT_SIZE = 13
_GAP = 6
_COLUMN_WIDTH = _FRAME_WIDTH + _GAP
_ROW_HEIGHT = _FRAME_HEIGHT + 2 * _TEXT_HEIGHT + _GAP


def preview_episode(
    title: str, cameras: Sequence[str], length: int, read: Callable[[str, int], Pixels]
) -> SheetRows:
    """Return a row of evenly spaced frames for each camera. `read` takes a camera and a step."""
    steps = np.unique(np.linspace(0, length - 1, _STEPS_SHOWN, dtype=int)).tolist()
    rows = {}
    for camera in cameras:
        rows[f"{title}, {camera}"] = {step: read(camera, step) for step in steps}
    return rows


def preview_source(plan: Plan, episode: PlannedEpisode) -> SheetRows:
    """Return the rows of an episode as it would be converted, or in both colour orders if that is unknown."""
    survey = episode.survey
    title = f"{plan.name}, source episode {survey.location.number or 0}"
    orders: dict[str, ColorOrder] = {title: survey.color.order}
    if plan.has_unknown_colors(episode):
        orders = {f"--color-order rgb: {title}": "rgb", f"--color-order bgr: {title}": "bgr"}
    rows: SheetRows = {}
    with survey.location.open() as opened:
        for camera in plan.schema.camera_names:
            for caption, order in orders.items():
                read = partial(read_true_colors, survey.location.file, opened.trajectory, order)
                rows |= preview_episode(caption, [camera], survey.recording.length, read)
    return rows


def read_true_colors(file: Path, trajectory: Trajectory, order: ColorOrder, camera: str, step: int) -> Pixels:
    """Decode one frame as a conversion with this colour order would. An error names `file`."""
    series = trajectory.frames[camera]
    (stored_frame,) = series.read(step, step + 1)
    (camera_schema,) = trajectory.schema.with_cameras([camera]).cameras
    try:
        return TrueColorFrame(stored_frame, camera_schema, swapped=order == "bgr").pixels
    except FrameError as error:
        raise DataError(Problem(file, f"frame {step}: {error}", series.key)) from error


def write_contact_sheet(rows: SheetRows, path: Path) -> None:
    """Draw the rows into a PNG file. A file that robomme-data did not write is not replaced."""
    if path.suffix.lower() != ".png":
        raise UsageError(f"--preview writes a PNG, so {path} must end in .png")
    if not rows:
        raise DataError(Problem(path, "not written, since there are no frames to show"))
    write_report(path, draw_contact_sheet(rows))


def draw_contact_sheet(rows: SheetRows) -> bytes:
    """Return the content of a PNG file that shows the rows."""
    captions = list(rows)[:_MAX_ROWS]
    sheet = Image.new(
        "RGB", (_STEPS_SHOWN * _COLUMN_WIDTH + _GAP, len(captions) * _ROW_HEIGHT + _GAP), "white"
    )
    pen = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(_FONT_SIZE)
    for row, caption in enumerate(captions):
        top = _GAP + row * _ROW_HEIGHT
        pen.text((_GAP, top), caption, "black", font)
        for column, (step, pixels) in enumerate(rows[caption].items()):
            left = _GAP + column * _COLUMN_WIDTH
            frame = fit_frame(pixels, _FRAME_WIDTH, _FRAME_HEIGHT)
            sheet.paste(frame, (left, top + _TEXT_HEIGHT))
            pen.text((left, top + _TEXT_HEIGHT + frame.height + 1), f"step {step}", "dimgray", font)
    content = io.BytesIO()
    sheet.save(content, "PNG")
    return content.getvalue()
