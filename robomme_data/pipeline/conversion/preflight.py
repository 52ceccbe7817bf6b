"""Checks before a conversion starts, and estimates of the disk space that it will take."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robomme_data.core.episode import Schema
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.media.frames import ImageCodec
from robomme_data.pipeline.conversion.plan import Plan, PlannedEpisode
from robomme_data.sources.source import Collection, Location
from robomme_data.sources.unpacking import Unpacker
from robomme_data.storage.formats.arrow import is_stored_as_png
from robomme_data.storage.formats.encoding import write_episode

# These are rough sizes of the output, as fractions of the raw pixels or of the source's JPEG files.
_FRACTION_OF_RAW = {"png": 0.5, "raw": 1, "jpeg": 0.08, "video": 0.025, "depth": 0.25}
_VIDEO_FRACTION_OF_JPEG = 0.3
_FLOAT32_BYTES = 4


def require_output_apart(out: Path, source: Path, collections: Sequence[Collection] = ()) -> None:
    """Raise `DataError` if the output folder contains the source, lies among its episodes, or is a file."""
    real_out = out.resolve()
    episode_folders = _find_episode_folders(collections)
    contains_source = any(path.is_relative_to(real_out) for path in (source.resolve(), *episode_folders))
    enclosing_folders = [folder for folder in episode_folders if real_out.is_relative_to(folder)]
    # A single file may lie anywhere, such as among downloads. Its folder then does not count.
    is_loose_file = source.is_file() and source.absolute().parent.name != "data"

    if source.exists() and contains_source:
        cause = f"the output folder contains the source {source}"
    elif enclosing_folders and not is_loose_file:
        cause = f"the output folder lies inside the episode folder {enclosing_folders[0]}"
    elif out.exists() and not out.is_dir():
        cause = "the output path is a file, not a folder"
    else:
        return
    raise DataError(Problem(out, cause, advice="Choose a folder beside the source, not above or in it."))


def _find_episode_folders(collections: Sequence[Collection]) -> list[Path]:
    first_files = [collection.file_sets[0].files[0] for collection in collections if collection.file_sets]
    return [file.path.parent.resolve() for file in first_files if file.path.parent.is_dir()]


def find_target_problems(plan: Plan) -> Iterator[Problem]:
    """Yield the reasons why a requested folder cannot be made from this dataset."""
    for target in plan.options.targets:
        for cause, key, advice in target.find_refusals(plan.schema, plan.video):
            yield Problem(plan.episodes[0].identity.root, cause, key, advice)


def list_early_notices(plan: Plan) -> Iterator[str]:
    """Yield what a user should know about the requested folders before they are made."""
    max_rows = max(episode.survey.recording.length for episode in plan.episodes)
    for target in plan.options.targets:
        for notice in target.list_early_notices(plan.schema, plan.clocks["declared"], max_rows):
            yield f"{plan.name}: {notice}"


class _EpisodeToCheck(NamedTuple):
    """An episode whose frames are to be read, and the columns of its dataset."""

    location: Location
    schema: Schema


def find_frame_problems(
    plans: Sequence[Plan], unpacker: Unpacker, *, videos: bool = True
) -> Iterator[Problem]:
    """Read the whole source, and yield a problem for each frame that is cut short or empty.

    Without `videos`, frames that lie in videos are skipped. Decoding them takes nearly as long as converting.
    """
    episodes = []
    for plan in plans:
        for episode in plan.episodes:
            if _has_frames_to_check(episode, videos=videos):
                episodes.append(_EpisodeToCheck(episode.survey.location, plan.schema))
    for unpacked in unpacker.unpack_in_batches(episodes, lambda episode: episode.location.files):
        for _, problems in unpacked.failed:
            yield from problems
        for location, schema in unpacked.ready:
            try:
                with location.open() as opened:
                    # Without an output, this only reads and checks the frames.
                    write_episode(opened.trajectory, opened.trajectory.tables(), schema, source=location.file)
            except DataError as error:
                yield from error.problems


def _has_frames_to_check(episode: PlannedEpisode, *, videos: bool) -> bool:
    compressed = [sample for sample in episode.survey.recording.samples.values() if not sample.is_raw]
    return any(videos or not sample.is_video for sample in compressed)


def estimate_shard_bytes(episode: PlannedEpisode, schema: Schema, image_codec: ImageCodec) -> float:
    """Estimate the size of an episode's Arrow shard."""
    row_bytes = _estimate_image_bytes(episode, schema, _FRACTION_OF_RAW[image_codec], fraction_of_jpeg=1)
    for extra in schema.extras:
        fraction = _FRACTION_OF_RAW["depth"] if is_stored_as_png(extra) else 1
        row_bytes += fraction * math.prod(extra.shape) * np.dtype(extra.dtype).itemsize
    row_bytes += _FLOAT32_BYTES * len(schema.state_names + schema.action_names)
    row_bytes += len(episode.policy.instruction)
    return row_bytes * episode.survey.recording.length


def estimate_video_bytes(episode: PlannedEpisode, schema: Schema) -> float:
    """Estimate the size of an episode's videos, one for each camera."""
    row_bytes = _estimate_image_bytes(episode, schema, _FRACTION_OF_RAW["video"], _VIDEO_FRACTION_OF_JPEG)
    return row_bytes * episode.survey.recording.length


def _estimate_image_bytes(
    episode: PlannedEpisode, schema: Schema, fraction_of_raw: float, fraction_of_jpeg: float
) -> float:
    """Estimate the size of one step's images, from all cameras together."""
    size = 0.0
    for camera in schema.camera_names:
        sample = episode.survey.recording.samples[camera]
        size += sample.mean_bytes * (fraction_of_raw if sample.is_raw else fraction_of_jpeg)
    return size
