"""Make the film strip of each card from the encoded episodes.

A policy folder's strip comes from the frames of that folder. So it needs no source file, and it is the same
however the episodes were divided among workers and runs.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from robomme_data.core import columns
from robomme_data.core.episode import Pixels
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import Checksum
from robomme_data.core.media import images
from robomme_data.core.media.video import VideoReader
from robomme_data.pipeline.conversion.install import OutputFolders
from robomme_data.sources.source import Location
from robomme_data.storage.cards.film_strip import FilmStrip, draw_strip, plan_even_strip
from robomme_data.storage.formats.arrow import ArrowTarget
from robomme_data.storage.formats.target import EncodedDataset, Target, VideoSpan

# Shards have no span, and are closest to the source. A video of the execution lacks the video demonstration.
_BEST_FRAMES_FIRST = (None, "episode", "execution")


class DrawnStrip(NamedTuple):
    """A film strip, with its JPEG file."""

    strip: FilmStrip
    content: bytes


class StripDrawer:
    """The drawer of one dataset's film strips. An error names the episode's place among `sources`."""

    def __init__(self, dataset: EncodedDataset, folders: OutputFolders, sources: Sequence[Location]) -> None:
        self._dataset = dataset
        self._folders = folders
        self._sources = sources

    def draw_even(self, target: Target[Any]) -> DrawnStrip:
        """Draw evenly spaced steps, from the frames that a folder of this kind holds."""
        strip = plan_even_strip(self._dataset.info, with_video_demo=target.video_span != "execution")
        return self._draw(strip, target.video_span)

    def draw_marked(self, strip: FilmStrip | None, targets: Sequence[Target[Any]]) -> DrawnStrip:
        """Draw `strip` from the best frames of `targets`. If it is None, draw evenly spaced steps."""
        with_frames = [target for target in targets if target.needs]
        best = min(with_frames, key=lambda target: _BEST_FRAMES_FIRST.index(target.video_span))
        if strip is None or min(strip.marks) < self._find_first_step(strip.episode, best.video_span):
            return self.draw_even(best)
        return self._draw(strip, best.video_span)

    def _draw(self, strip: FilmStrip, span: VideoSpan | None) -> DrawnStrip:
        """Draw the frames of the videos with this span, or of the shard if there is no span."""
        if span is None:
            frames = self._read_shard(strip)
        else:
            frames = [self._read_video(strip, span, camera) for camera in strip.cameras]
        return DrawnStrip(strip, draw_strip(strip, frames))

    def _read_shard(self, strip: FilmStrip) -> list[list[Pixels]]:
        path = self._find(self._dataset.episodes[strip.episode].shard)
        try:
            table = ArrowTarget().read_table(path)
        except (OSError, pa.ArrowException) as error:
            advice = "Pass --overwrite to encode it again."
            raise DataError(Problem(path, f"cannot be read ({error})", advice=advice)) from error
        return [
            [self._decode(table, strip, camera, step) for step in strip.marks] for camera in strip.cameras
        ]

    def _decode(self, table: pa.Table, strip: FilmStrip, camera: str, step: int) -> Pixels:
        """Decode a frame of a shard. A source's JPEG was copied as it is, so it may fail here first."""
        try:
            return images.decode(table[columns.image(camera)][step]["bytes"].as_py())
        except images.FrameError as error:
            source = self._sources[strip.episode]
            cause = f"{camera}, frame {step}: {error}"
            advice = (
                "Replace the file, or leave its episode out with --episodes. "
                "If the file is sound, its copy in the output is damaged: pass --overwrite."
            )
            raise DataError(Problem(source.file, cause, source.group, advice)) from error

    def _read_video(self, strip: FilmStrip, span: VideoSpan, camera: str) -> list[Pixels]:
        first_step = self._find_first_step(strip.episode, span)
        with VideoReader(self._find(self._dataset.episodes[strip.episode].videos[span][camera])) as video:
            return list(video.read_steps(step - first_step for step in strip.marks))

    def _find_first_step(self, episode: int, span: VideoSpan | None) -> int:
        return self._dataset.info.episodes[episode].execution_start if span == "execution" else 0

    def _find(self, file: Checksum | None) -> Path:
        path = self._folders.find(file) if file else None
        if path is None:
            cause = "files were lost or damaged during the conversion"
            raise DataError(
                Problem(Path(self._dataset.info.name), cause, advice="Run the same command again.")
            )
        return path
