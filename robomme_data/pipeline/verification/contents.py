"""Compare the tables and pixels of a converted episode with those of its source."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import Camera, Extra, Pixels, Schema, StoredFrame, Trajectory
from robomme_data.core.errors import Problem
from robomme_data.core.media import images
from robomme_data.core.media.frames import TrueColorFrame
from robomme_data.core.media.video_settings import DEFAULT_CRF
from robomme_data.core.wording import format_ranges
from robomme_data.pipeline.verification.reading import ConvertedEpisode, ConvertedFrame, ConvertedTable
from robomme_data.sources.source import Location
from robomme_data.storage.formats.arrow import is_stored_as_png
from robomme_data.storage.formats.encoding import split_into_batches
from robomme_data.storage.manifest import Manifest

# Lossy frames are compared by the means of 8x8 blocks. That tolerates compression noise, but not a wrong
# picture. The limits are in levels from 0 to 255, and apply at a codec's default quality.
_BLOCK_PIXELS = 8
_MAX_MEAN_ERROR = 6
_MAX_BLOCK_ERROR = 64
_CRF_STEPS_TO_DOUBLE = 16  # Both limits double when `--crf` is this much above its default.
_MIN_SWAP_ERROR_RATIO = 2  # A frame looks swapped if it fits this many times worse as RGB than as BGR.


@dataclass(frozen=True)
class EpisodeOrigin:
    """The source episode that a converted episode came from.

    Attributes:
        location: Where the source episode is.
        swapped: Whether red and blue are swapped in its frames.
        leniency: The factor by which the limits on pixel errors are multiplied.
    """

    location: Location
    swapped: bool
    leniency: float


def compute_leniency(manifest: Manifest) -> float:
    """Return the factor for the limits on pixel errors. It is above 1 if the user chose a low quality."""
    default_crf = DEFAULT_CRF.get(manifest.options.get("video_codec", "h264"), 0)
    crf_above_default = max(0, manifest.options.get("crf", default_crf) - default_crf)
    return float(2 ** (crf_above_default / _CRF_STEPS_TO_DOUBLE))


def compare_tables(episode: ConvertedEpisode, source: Trajectory, schema: Schema) -> Iterator[Problem]:
    """Yield a problem for each column, other than the frames, that differs from the source."""
    tables = episode.target.arrange_tables(source.tables(), schema)
    first_step = episode.table.steps.start
    if first_step not in (0, tables.execution_start):
        cause = f"starts at step {first_step}, but the source's execution starts at {tables.execution_start}"
        yield Problem(episode.table.path, cause)

    expected: dict[str, NDArray[Any]] = {columns.STATE: tables.state, columns.ACTION: tables.action}
    if episode.demo_table:
        yield from _compare_columns(episode.demo_table, expected)
    if schema.has_video_demo:
        expected[columns.IS_VIDEO_DEMO] = tables.is_video_demo[:, None]
    yield from _compare_columns(episode.table, expected)
    if episode.is_shard:
        yield from _compare_extras(episode.table, source, schema)


def _compare_columns(table: ConvertedTable, source_columns: Mapping[str, NDArray[Any]]) -> Iterator[Problem]:
    """Compare columns exactly. Each of `source_columns` has shape (all steps of the episode, width)."""
    for name, all_steps in source_columns.items():
        expected = all_steps[table.steps.start : table.steps.stop]
        stored = table.read_values(name, table.all_rows)
        if stored.shape == expected.shape:
            wrong_rows = np.flatnonzero((stored != expected).any(axis=1)).tolist()
        else:
            wrong_rows = list(table.all_rows)
        if wrong_rows:
            yield Problem(table.path, f"differs from the source at frame {format_ranges(wrong_rows)}", name)


def _compare_extras(table: ConvertedTable, source: Trajectory, schema: Schema) -> Iterator[Problem]:
    for extra in schema.extras:
        read_source = source.extras[extra.column]
        # A whole column of depth may not fit into memory.
        for rows in split_into_batches(schema, source.length):
            if not _is_extra_equal(table, extra, rows, read_source(rows.start, rows.stop)):
                cause = f"differs from the source within frame {format_ranges(rows)}"
                yield Problem(table.path, cause, extra.column)
                break


def _is_extra_equal(table: ConvertedTable, extra: Extra, rows: range, expected: NDArray[Any]) -> bool:
    stored: NDArray[Any]
    if is_stored_as_png(extra):
        stored = np.stack([images.decode_depth(image) for image in table.read_images(extra.column, rows)])
    elif extra.dtype == "str":
        stored = table.read_values(extra.column, rows).astype(str).astype(expected.dtype)
    else:
        stored = table.read_values(extra.column, rows)
    # Compared as bytes, NaN equals NaN, and int16 depth equals the uint16 values of its PNG.
    return stored.tobytes() == expected.tobytes()


class FrameComparison:
    """A comparison of one camera's converted frames with the source's. Add the frames in order.

    Args:
        camera: The camera.
        source: The opened source episode.
        origin: How that source was converted.
        first_step: The step of the first converted frame.
    """

    def __init__(self, camera: Camera, source: Trajectory, origin: EpisodeOrigin, first_step: int) -> None:
        self._camera = camera
        self._origin = origin
        self._source_frames = islice(_read_source_frames(source, camera), first_step, None)
        self._wrong_frames: dict[str, list[int]] = {}  # The keys are the causes.

    def add(self, number: int, frame: ConvertedFrame) -> None:
        """Compare the next frame, which has this number in its file."""
        source_frame = next(self._source_frames, None)
        if source_frame is None:
            return  # The number of frames is checked separately.
        try:
            cause = self._describe_difference(frame, source_frame)
        except images.FrameError as error:
            cause = f"in the source, {error}"
        if cause:
            self._wrong_frames.setdefault(cause, []).append(number)

    def list_problems(self, file: Path) -> list[Problem]:
        """Return a problem for each cause of wrong frames, with their numbers."""
        column = columns.image(self._camera.name)
        return [
            Problem(file, f"frame {format_ranges(numbers)}: {cause}", column)
            for cause, numbers in self._wrong_frames.items()
        ]

    def _describe_difference(self, frame: ConvertedFrame, source_frame: StoredFrame) -> str | None:
        expected = TrueColorFrame(source_frame, self._camera, swapped=self._origin.swapped)
        if frame.image and frame.image == expected.source_jpeg:
            return None
        if np.array_equal(frame.pixels, expected.pixels):
            return None

        blocks = _average_blocks(frame.pixels)
        expected_blocks = _average_blocks(expected.pixels)
        if _looks_swapped(blocks, expected_blocks):
            return "red and blue are swapped against the source"
        errors = np.abs(blocks.astype(np.int16) - expected_blocks) / self._origin.leniency
        is_within_limits = errors.mean() <= _MAX_MEAN_ERROR and errors.max() <= _MAX_BLOCK_ERROR
        if is_within_limits and _was_encoded_with_loss(frame, expected):
            return None
        return "the pixels differ from the source's"


def _read_source_frames(source: Trajectory, camera: Camera) -> Iterator[StoredFrame]:
    for rows in split_into_batches(source.schema, source.length):
        yield from source.frames[camera.name].read(rows.start, rows.stop)


def _was_encoded_with_loss(frame: ConvertedFrame, expected: TrueColorFrame) -> bool:
    """Return whether the frame is from a video, or is a JPEG that could not be copied from the source."""
    if frame.image is None:
        return True
    return not expected.source_jpeg and images.read_header(frame.image).is_jpeg


def _looks_swapped(pixels: Pixels, expected: Pixels) -> bool:
    errors = images.compare_color_orders(pixels, expected)
    if errors is None:  # The picture is too grey to show the order.
        return False
    error_as_rgb, error_as_bgr = errors
    return error_as_rgb > _MIN_SWAP_ERROR_RATIO * error_as_bgr


def _average_blocks(pixels: Pixels) -> Pixels:
    from PIL import Image

    return np.asarray(Image.fromarray(pixels).reduce(_BLOCK_PIXELS))
