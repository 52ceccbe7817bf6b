"""Reasons to refuse a conversion before it starts, and the space that it will take."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from robomme_data.core.episode import Schema
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.media.frames import ImageCodec
from robomme_data.core.wording import byte_size
from robomme_data.pipeline.conversion.options import Options
from robomme_data.pipeline.conversion.plan import Plan, PlannedEpisode
from robomme_data.sources.source import Collection
from robomme_data.sources.unpacking import Unpacker
from robomme_data.storage.formats.arrow import is_stored_as_png
from robomme_data.storage.formats.encoding import write_episode

# Rough output sizes, as shares of raw pixels or of the source's JPEGs.
_SHARE_OF_RAW = {"png": 0.5, "raw": 1, "jpeg": 0.08, "video": 0.025, "depth": 0.25}
_VIDEO_SHARE_OF_JPEG = 0.3


def misplaced_output(source: Path, out: Path, collections: Sequence[Collection] = ()) -> Iterator[Problem]:
    resolved = out.resolve()
    episode_folders = {
        folder.resolve()
        for each in collections
        for part in each.parts[:1]
        if (folder := part.files[0].path.parent).is_dir()
    }
    advice = "Choose a folder beside the source, not above or in it."
    is_loose_file = source.is_file() and source.absolute().parent.name != "data"  # as among downloads
    if source.exists() and any(
        path.is_relative_to(resolved) for path in (source.resolve(), *episode_folders)
    ):
        yield Problem(out, f"the output folder contains the source {source}", advice=advice)
    elif not is_loose_file and (inside := next(filter(resolved.is_relative_to, episode_folders), None)):
        yield Problem(out, f"the output folder lies inside the episode folder {inside}", advice=advice)
    elif out.exists() and not out.is_dir():
        yield Problem(out, "the output path is a file, not a folder", advice=advice)


def target_problems(plan: Plan, options: Options) -> Iterator[Problem]:
    """Why a folder that was asked for cannot be made of this dataset."""
    refusals = (
        refusal for target in options.targets for refusal in target.refusals(plan.features, plan.video)
    )
    return (Problem(plan.episodes[0].identity.root, *refusal) for refusal in refusals)


def target_cautions(plan: Plan, options: Options) -> Iterator[str]:
    facts = (
        plan.features,
        plan.clocks["declared"],
        max(each.survey.recording.length for each in plan.episodes),
    )
    return (f"{plan.name}: {caution}" for target in options.targets for caution in target.cautions(*facts))


def frame_problems(plans: Sequence[Plan], unpacker: Unpacker, *, videos: bool = True) -> Iterator[Problem]:
    """Cut and empty frames. Finding them reads the whole source, so this only completes a refusal's list.

    Decoding `videos` takes nearly as long as converting them.
    """
    encoded = [
        (episode.survey.location, plan.features)
        for plan in plans
        for episode in plan.episodes
        if not all(
            each.is_raw or (each.is_video and not videos)
            for each in episode.survey.recording.samples.values()
        )
    ]
    for piece in unpacker.pieces(encoded, lambda each: each[0].files):
        yield from (problem for _, problems in piece.failed for problem in problems)
        for location, features in piece.ready:
            try:
                with location.open() as opened:
                    write_episode(
                        opened.trajectory, opened.trajectory.tables(), features, source=location.file
                    )
            except DataError as error:
                yield from error.problems


def shard_bytes(episode: PlannedEpisode, features: Schema, image_codec: ImageCodec) -> float:
    samples = [episode.survey.recording.samples[camera] for camera in features.camera_names]
    row = sum(sample.mean_bytes * (_SHARE_OF_RAW[image_codec] if sample.is_raw else 1) for sample in samples)
    for extra in features.extras:
        share = _SHARE_OF_RAW["depth"] if is_stored_as_png(extra) else 1
        row += share * float(np.prod(extra.shape)) * np.dtype(extra.dtype).itemsize
    row += 4 * len(features.state_names + features.action_names) + len(episode.policy.task)
    return row * episode.survey.recording.length


def video_bytes(episode: PlannedEpisode, features: Schema) -> float:
    samples = [episode.survey.recording.samples[camera] for camera in features.camera_names]
    row = sum(
        sample.mean_bytes * (_SHARE_OF_RAW["video"] if sample.is_raw else _VIDEO_SHARE_OF_JPEG)
        for sample in samples
    )
    return row * episode.survey.recording.length


def require_disk_space(out: Path, needed: float) -> None:
    free = shutil.disk_usage(out).free
    if needed > free:
        cause = f"not enough disk space: about {byte_size(needed)} is needed and {byte_size(free)} is free"
        raise DataError(
            Problem(
                out,
                cause,
                advice="Free some, or write less with --to, --task, --drop, --cameras or --episodes.",
            )
        )
