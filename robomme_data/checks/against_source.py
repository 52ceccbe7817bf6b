"""Comparing a converted episode with the source that it came from."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robomme_data.checks.readers import EpisodeReader, ShardReader
from robomme_data.core import columns
from robomme_data.core.errors import Problem
from robomme_data.core.features import Camera, Features
from robomme_data.core.manifest import Manifest
from robomme_data.core.trajectory import Pixels, Trajectory
from robomme_data.core.wording import number_ranges
from robomme_data.media import images
from robomme_data.media.frames import TrueColorFrame
from robomme_data.media.video_settings import DEFAULT_CRF
from robomme_data.sources.color_evidence import errors_as_rgb_and_bgr
from robomme_data.sources.episode import Location
from robomme_data.writers.camera_pass import batch_rows
from robomme_data.writers.shard import is_stored_as_png

_BLOCK = 8  # pixels; comparing block means forgives compression noise, but not a wrong picture
_MAX_MEAN_ERROR = 6  # levels
_MAX_BLOCK_ERROR = 64
_CRF_STEPS_TO_DOUBLE = 16  # both limits, which hold at a codec's default quality


@dataclass(frozen=True)
class SourceEpisode:
    location: Location
    exchanged: bool
    leniency: float  # multiplies the pixel errors that are forgiven


def leniency_for(manifest: Manifest) -> float:
    """Video that was asked to be coarse is not at fault for it."""
    default = DEFAULT_CRF.get(manifest.options.get("video_codec", "h264"), 0)
    return float(2 ** (max(0, manifest.options.get("crf", default) - default) / _CRF_STEPS_TO_DOUBLE))


def table_problems(reader: EpisodeReader, source: Trajectory, features: Features) -> Iterator[Problem]:
    tables, everything = reader.dialect.tables(source.tables(), features), range(source.length)
    expected = {columns.STATE: tables.state, columns.ACTION: tables.action}
    if features.has_video_demo:
        expected[columns.IS_VIDEO_DEMO] = tables.is_video_demo[:, None]  # type: ignore[assignment]
    for name, values in expected.items():
        found = reader.numbers(name, everything)
        wrong = (
            np.flatnonzero((found != values).any(axis=1)).tolist()
            if found.shape == values.shape
            else everything
        )
        if wrong:
            yield Problem(reader.table_path, f"differs from the source at frame {number_ranges(wrong)}", name)
    if isinstance(reader, ShardReader):
        yield from _extra_problems(reader, source, features)


def _extra_problems(reader: ShardReader, source: Trajectory, features: Features) -> Iterator[Problem]:
    for extra in features.extras:
        for rows in batch_rows(features, source.length):
            values = source.extras[extra.column](rows.start, rows.stop)
            if is_stored_as_png(extra):
                found = np.stack([images.decode_depth(image) for image in reader.images(extra.column, rows)])
            else:
                found = reader.numbers(extra.column, rows)
            if found.tobytes() != values.tobytes():
                cause = f"differs from the source within frame {number_ranges(rows)}"
                yield Problem(reader.table_path, cause, extra.column)
                break


class FrameComparison:
    """Give it one camera's converted frames in order."""

    def __init__(self, camera: Camera, source: Trajectory, episode: SourceEpisode) -> None:
        series = source.frames[camera.name]
        self._camera, self._episode = camera, episode
        self._stored = (
            frame
            for rows in batch_rows(source.features, source.length)
            for frame in series.read(rows.start, rows.stop)
        )
        self._wrong: dict[str, list[int]] = {}

    def add(self, step: int, image: bytes | None, pixels: Pixels) -> None:
        if (stored := next(self._stored, None)) is None:
            return  # the count of frames is checked on its own
        try:
            expected = TrueColorFrame(stored, self._camera, exchanged=self._episode.exchanged)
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
        return "red and blue are exchanged against the source"
    difference = np.abs(found.astype(np.int16) - wanted) / leniency
    if is_lossless or difference.mean() > _MAX_MEAN_ERROR or difference.max() > _MAX_BLOCK_ERROR:
        return "the pixels differ from the source's"
    return None


def _block_means(pixels: Pixels) -> Pixels:
    from PIL import Image

    return np.asarray(Image.fromarray(pixels).reduce(_BLOCK))
