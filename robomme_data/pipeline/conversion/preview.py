"""Contact sheets: a few frames of an episode from each camera, in one picture."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from robomme_data.core.episode import ColorOrder, Pixels, Trajectory
from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.files import write_atomically
from robomme_data.core.media.frames import TrueColorFrame
from robomme_data.core.media.images import FrameError
from robomme_data.pipeline.conversion.plan import Plan, PlannedEpisode

SheetRows = dict[str, dict[int, Pixels]]  # frames by caption and step

_STEPS_SHOWN = 6
_MAX_ROWS = 64
_CELL_WIDTH, _CELL_HEIGHT, _CAPTION, _GAP = 240, 180, 18, 6
_SIGNATURE = ("Software", "robomme-data")


def preview_episode(
    title: str, cameras: Sequence[str], length: int, read: Callable[[str, int], Pixels]
) -> SheetRows:
    """Return a row for each camera. `read` takes a camera and a step."""
    steps = np.unique(np.linspace(0, length - 1, _STEPS_SHOWN, dtype=int)).tolist()
    return {f"{title}, {camera}": {step: read(camera, step) for step in steps} for camera in cameras}


def preview_source(plan: Plan, episode: PlannedEpisode) -> SheetRows:
    """Return the rows of an episode as it would be converted, or in both colour orders if that is unknown."""
    survey = episode.survey
    title = f"{plan.name}, source episode {survey.location.number or 0}"
    orders: dict[str, ColorOrder] = {title: survey.color.order}
    if plan.has_unknown_colors(episode):
        orders = {f"--color-order rgb: {title}": "rgb", f"--color-order bgr: {title}": "bgr"}
    rows: SheetRows = {}
    with survey.location.open() as opened:
        for camera in plan.features.camera_names:
            for caption, order in orders.items():
                read = partial(read_true_colors, survey.location.file, opened.trajectory, order)
                rows |= preview_episode(caption, [camera], survey.recording.length, read)
    return rows


def read_true_colors(file: Path, trajectory: Trajectory, order: ColorOrder, camera: str, step: int) -> Pixels:
    """Decode one frame as a conversion with this colour order would. `file` is for messages."""
    series = trajectory.frames[camera]
    (stored,) = series.read(step, step + 1)
    (feature,) = trajectory.features.with_cameras([camera]).cameras
    try:
        return TrueColorFrame(stored, feature, swapped=order == "bgr").pixels
    except FrameError as error:
        raise DataError(Problem(file, f"frame {step}: {error}", series.key)) from error


def write_contact_sheet(rows: SheetRows, path: Path) -> None:
    """Draw the rows into a PNG file. Only an earlier contact sheet is replaced."""
    if path.suffix.lower() != ".png":
        raise UsageError(f"--preview writes a PNG, so {path} must end in .png")
    if path.exists() and not _is_ours(path):
        cause = "exists, and was not written by robomme-data"
        raise DataError(Problem(path, cause, advice="Choose another name."))
    if not rows:
        raise DataError(Problem(path, "not written, since there are no frames to show"))

    shown = list(rows.items())[:_MAX_ROWS]
    pitch = (_CELL_WIDTH + _GAP, _CELL_HEIGHT + 2 * _CAPTION + _GAP)
    sheet = Image.new("RGB", (_STEPS_SHOWN * pitch[0] + _GAP, len(shown) * pitch[1] + _GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for row, (caption, frames) in enumerate(shown):
        top = _GAP + row * pitch[1]
        pen.text((_GAP, top), caption, "black", font)
        for column, (step, pixels) in enumerate(frames.items()):
            frame, left = Image.fromarray(pixels), _GAP + column * pitch[0]
            frame.thumbnail((_CELL_WIDTH, _CELL_HEIGHT))
            sheet.paste(frame, (left, top + _CAPTION))
            pen.text((left, top + _CAPTION + frame.height + 1), f"step {step}", "dimgray", font)
    content, metadata = io.BytesIO(), PngImagePlugin.PngInfo()
    metadata.add_text(*_SIGNATURE)
    sheet.save(content, "PNG", pnginfo=metadata)
    write_atomically(path, content.getvalue())


def _is_ours(path: Path) -> bool:
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return image.info.get(_SIGNATURE[0]) == _SIGNATURE[1]
    except OSError:
        return False
