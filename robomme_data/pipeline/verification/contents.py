"""Reading a policy folder's episodes whole, and comparing them with their source.

This shares no reading code with the window loader, and so can check it.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import Camera, Pixels, Schema, Trajectory
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.media import images
from robomme_data.core.media.frames import TrueColorFrame
from robomme_data.core.media.images import errors_as_rgb_and_bgr
from robomme_data.core.media.video import VideoReader
from robomme_data.core.media.video_settings import DEFAULT_CRF
from robomme_data.core.wording import number_ranges
from robomme_data.sources.source import Location
from robomme_data.storage.formats.arrow import is_stored_as_png
from robomme_data.storage.formats.demo_table import DEMO_TABLE_FILE, DemoTableReader
from robomme_data.storage.formats.encoding import batch_rows
from robomme_data.storage.formats.target import RowTarget
from robomme_data.storage.manifest import Manifest
from robomme_data.storage.video_demos import StoredSteps

_BLOCK = 8  # pixels; comparing block means forgives compression noise, but not a wrong picture
_MAX_MEAN_ERROR = 6  # levels
_MAX_BLOCK_ERROR = 64
_CRF_STEPS_TO_DOUBLE = 16  # both limits, which hold at a codec's default quality


class TableReader:
    """One episode's rows in one file, which should be those of `steps`."""

    def __init__(self, path: Path, read: Callable[[Path], pa.Table], episode: int, steps: range) -> None:
        self.table_path, self.steps, self._episode = path, steps, episode
        try:
            self.table = read(path)
            self.table.validate(full=True)
        except (pa.ArrowException, OSError, ValueError, IndexError) as error:
            raise DataError(Problem(path, f"damaged table ({error})")) from error

    def require_own_rows(self) -> None:
        rows = range(len(self.steps))
        if len(self.table) != len(rows):
            raise DataError(Problem(self.table_path, f"holds {len(self.table)} rows, not {len(rows)}"))
        for name, expected in ((columns.FRAME_INDEX, np.array(rows)), (columns.EPISODE_INDEX, self._episode)):
            if (self.numbers(name, rows)[:, 0] != expected).any():
                cause = f"does not count the rows of episode {self._episode}"
                raise DataError(Problem(self.table_path, cause, name))

    def column(self, name: str) -> pa.ChunkedArray:
        if name not in self.table.column_names:
            raise DataError(Problem(self.table_path, "this column is missing", name))
        return self.table[name]

    def numbers(self, name: str, rows: range) -> NDArray[Any]:
        """Of shape (rows, values a row)."""
        values = self.column(name)[rows.start : rows.stop].combine_chunks()
        while pa.types.is_fixed_size_list(values.type):
            values = values.flatten()
        return np.asarray(values.to_numpy(zero_copy_only=False)).reshape(len(rows), -1)


class EpisodeReader(TableReader):
    """The rows of an episode, with its frames, and with the rows that a v3.0 folder keeps in `meta/`."""

    def __init__(self, target: RowTarget[Any], folder: Path, episode: int, held: StoredSteps) -> None:
        super().__init__(folder / target.table_name(episode), target.read_table, episode, held.rows)
        self.target, self._folder = target, folder
        self.has_frames_inside = target.needs == "shards"
        self.demo_rows = None
        if held.before_rows:
            read = partial(DemoTableReader().read, episode=episode)
            self.demo_rows = TableReader(folder / DEMO_TABLE_FILE, read, episode, held.before_rows)

    def require_own_rows(self) -> None:
        super().require_own_rows()
        if self.demo_rows:
            self.demo_rows.require_own_rows()

    def frames_path(self, camera: Camera) -> Path:
        return self._folder / self.target.frames_name(self._episode, camera.name)

    def frames(self, camera: Camera) -> Iterator[tuple[bytes | None, Pixels]]:
        """Each frame's own bytes where it has any, and its pixels."""
        if not self.has_frames_inside:
            with VideoReader(self.frames_path(camera)) as video:
                yield from ((None, pixels) for pixels in video)
            return
        key = columns.image(camera.name)
        for step, image in enumerate(self.images(key, range(len(self.table)))):
            try:
                yield image, images.decode(image)
            except images.FrameError as error:
                raise DataError(Problem(self.table_path, f"frame {step}: {error}", key)) from error

    def images(self, name: str, rows: range) -> Iterator[bytes]:
        for chunk in self.column(name)[rows.start : rows.stop].chunks:
            yield from (image or b"" for image in chunk.field("bytes").to_pylist())


@dataclass(frozen=True)
class SourceEpisode:
    location: Location
    swapped: bool
    leniency: float  # multiplies the pixel errors that are forgiven


def leniency_for(manifest: Manifest) -> float:
    """Video that was asked to be coarse is not at fault for it."""
    default = DEFAULT_CRF.get(manifest.options.get("video_codec", "h264"), 0)
    return float(2 ** (max(0, manifest.options.get("crf", default) - default) / _CRF_STEPS_TO_DOUBLE))


def table_problems(reader: EpisodeReader, source: Trajectory, features: Schema) -> Iterator[Problem]:
    tables = reader.target.arrange_tables(source.tables(), features)
    expected: dict[str, NDArray[Any]] = {columns.STATE: tables.state, columns.ACTION: tables.action}
    if reader.steps.start not in (0, tables.execution_start):
        cause = f"starts at step {reader.steps.start}, and the source's execution at {tables.execution_start}"
        yield Problem(reader.table_path, cause)
    if reader.demo_rows:
        yield from _column_problems(reader.demo_rows, expected)
    if features.has_video_demo:
        expected[columns.IS_VIDEO_DEMO] = tables.is_video_demo[:, None]
    yield from _column_problems(reader, expected)
    if reader.has_frames_inside:
        yield from _extra_problems(reader, source, features)


def _column_problems(reader: TableReader, expected: Mapping[str, NDArray[Any]]) -> Iterator[Problem]:
    """`expected` has a row for every step of the episode."""
    everything = range(len(reader.steps))
    for name, whole in expected.items():
        values = whole[reader.steps.start : reader.steps.stop]
        found = reader.numbers(name, everything)
        wrong = (
            np.flatnonzero((found != values).any(axis=1)).tolist()
            if found.shape == values.shape
            else everything
        )
        if wrong:
            yield Problem(reader.table_path, f"differs from the source at frame {number_ranges(wrong)}", name)


def _extra_problems(reader: EpisodeReader, source: Trajectory, features: Schema) -> Iterator[Problem]:
    for extra in features.extras:
        for rows in batch_rows(features, source.length):
            values = source.extras[extra.column](rows.start, rows.stop)
            if is_stored_as_png(extra):
                found = np.stack([images.decode_depth(image) for image in reader.images(extra.column, rows)])
            else:
                found = reader.numbers(extra.column, rows)
                found = found.astype(str).astype(values.dtype) if extra.dtype == "str" else found
            if found.tobytes() != values.tobytes():
                cause = f"differs from the source within frame {number_ranges(rows)}"
                yield Problem(reader.table_path, cause, extra.column)
                break


class FrameComparison:
    """Give it one camera's converted frames in order. The first is that of the step `start`."""

    def __init__(self, camera: Camera, source: Trajectory, episode: SourceEpisode, start: int) -> None:
        series = source.frames[camera.name]
        self._camera, self._episode = camera, episode
        stored = (
            frame
            for rows in batch_rows(source.features, source.length)
            for frame in series.read(rows.start, rows.stop)
        )
        self._stored = islice(stored, start, None)
        self._wrong: dict[str, list[int]] = {}

    def add(self, step: int, image: bytes | None, pixels: Pixels) -> None:
        if (stored := next(self._stored, None)) is None:
            return  # the count of frames is checked on its own
        try:
            expected = TrueColorFrame(stored, self._camera, swapped=self._episode.swapped)
            if image and image == expected.source_jpeg:
                return
            is_lossless = image is not None and (
                bool(expected.source_jpeg) or not images.read_header(image).is_jpeg
            )
            fault = _fault(pixels, expected.pixels, self._episode.leniency, is_lossless=is_lossless)
        except images.FrameError as error:
            fault = f"in the source, {error}"
        if fault:
            self._wrong.setdefault(fault, []).append(step)

    def problems(self, file: Path) -> list[Problem]:
        key = columns.image(self._camera.name)
        return [
            Problem(file, f"frame {number_ranges(steps)}: {fault}", key)
            for fault, steps in self._wrong.items()
        ]


def _fault(pixels: Pixels, expected: Pixels, leniency: float, *, is_lossless: bool) -> str | None:
    if np.array_equal(pixels, expected):
        return None
    found, wanted = _block_means(pixels), _block_means(expected)
    errors = errors_as_rgb_and_bgr(found, wanted)
    if errors and errors[0] > 2 * errors[1]:
        return "red and blue are swapped against the source"
    difference = np.abs(found.astype(np.int16) - wanted) / leniency
    if is_lossless or difference.mean() > _MAX_MEAN_ERROR or difference.max() > _MAX_BLOCK_ERROR:
        return "the pixels differ from the source's"
    return None


def _block_means(pixels: Pixels) -> Pixels:
    from PIL import Image

    return np.asarray(Image.fromarray(pixels).reduce(_BLOCK))
