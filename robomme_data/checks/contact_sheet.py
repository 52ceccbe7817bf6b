"""A picture of a first episode: a row per camera, a column per moment."""

import io
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from robomme_data.checks.inspection import PREVIEW_STEPS, Inspection
from robomme_data.core.atomic import write_atomically
from robomme_data.core.errors import DataError, Problem, UsageError

_MAX_ROWS = 64
_CELL_WIDTH, _CELL_HEIGHT, _CAPTION, _GAP = 240, 180, 18, 6
_SIGNATURE = ("Software", "robomme-data")


def write_contact_sheet(inspection: Inspection, path: Path) -> None:
    if path.suffix.lower() != ".png":
        raise UsageError(f"--preview writes a PNG, so {path} must end in .png")
    if path.exists() and not _is_ours(path):
        raise DataError(
            Problem(path, "exists, and is no contact sheet of ours", advice="Choose another name.")
        )
    rows = [
        (f"{name}, first episode, {camera}", frames)
        for name, preview in sorted(inspection.previews.items())
        for camera, frames in preview.items()
    ][:_MAX_ROWS]
    if not rows:
        raise DataError(Problem(path, "not written, since there are no frames to show"))

    pitch = (_CELL_WIDTH + _GAP, _CELL_HEIGHT + 2 * _CAPTION + _GAP)
    sheet = Image.new("RGB", (PREVIEW_STEPS * pitch[0] + _GAP, len(rows) * pitch[1] + _GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for row, (caption, frames) in enumerate(rows):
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
