"""Reasons to refuse a conversion before it starts."""

import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from robomme_data.analysis.tables import PROVENANCE_FILE
from robomme_data.conversion.folders import OutputFolders
from robomme_data.conversion.options import Options
from robomme_data.conversion.plan import Plan, PlannedEpisode, Planning
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.features import Features
from robomme_data.core.manifest import ANALYSIS, CARD_FILE
from robomme_data.core.wording import byte_size
from robomme_data.media.frames import ImageCodec
from robomme_data.sources.layouts import open_episode
from robomme_data.writers.episode import write_episode
from robomme_data.writers.shard import is_stored_as_png

# Rough output sizes, as shares of raw pixels or of the source's JPEGs.
_SHARE_OF_RAW = {"png": 0.5, "jpeg": 0.08, "video": 0.025, "depth": 0.25}
_VIDEO_SHARE_OF_JPEG = 0.3


def misplaced_output(source: Path, out: Path, planning: Planning) -> Iterator[Problem]:
    resolved = out.resolve()
    episode_folders = {collection.files[0].parent.resolve() for collection in planning.collections}
    advice = "Choose a folder beside the source, not above or in it."
    is_loose_file = source.is_file() and source.absolute().parent.name != "data"  # as among downloads
    if any(path.is_relative_to(resolved) for path in (source.resolve(), *episode_folders)):
        yield Problem(out, f"the output folder contains the source {source}", advice=advice)
    elif not is_loose_file and (inside := next(filter(resolved.is_relative_to, episode_folders), None)):
        yield Problem(out, f"the output folder lies inside the episode folder {inside}", advice=advice)
    elif out.exists() and not out.is_dir():
        yield Problem(out, "the output path is a file, not a folder", advice=advice)


def overwrite_problems(folders: OutputFolders, options: Options) -> Iterator[Problem]:
    changes: dict[str, Path] = {}
    for kind in options.kinds:
        folder = folders.by_kind[kind]
        if folder.is_foreign:
            cause = "exists, and robomme-data did not write it for this data set"
            yield Problem(
                folder.path, cause, advice="Choose another output folder or --name; it is never overwritten."
            )
        if folder.manifest is None or options.overwrite:
            continue
        earlier = Options().shaping(kind) | folder.manifest.options  # one that it lacks was at its default
        for option, wanted in options.shaping(kind).items():
            if (recorded := earlier[option]) != wanted:
                flag = f"--{option.replace('_', '-')}"
                changes.setdefault(
                    f"{flag} was {_spelled(recorded)} and is now {_spelled(wanted)}", folder.path
                )
        card = folder.path / CARD_FILE
        if folder.manifest.finished and card.exists() and not folder.is_intact(CARD_FILE):
            yield Problem(card, "was edited", advice="Save your text, then pass --overwrite.")
    key = None if options.overwrite else options.blind_key
    if key and recorded_blind_key(folders) not in (None, key):
        changes["--blind-key differs"] = folders.by_kind[ANALYSIS].path
    if changes:
        cause = f"was converted with other options: {'; '.join(changes)}"
        yield Problem(next(iter(changes.values())), cause, advice="Pass --overwrite to replace it.")


def _spelled(value: object) -> str:
    if isinstance(value, list):
        return ",".join(value)
    return "not given" if value is None or value is False else "given" if value is True else str(value)


def recorded_blind_key(folders: OutputFolders) -> str | None:
    analysis = folders.by_kind[ANALYSIS]
    if PROVENANCE_FILE not in analysis.files or not analysis.is_intact(PROVENANCE_FILE):
        return None
    key: str | None = json.loads((analysis.path / PROVENANCE_FILE).read_bytes())["blind_key"]
    return key


def frame_problems(plans: Sequence[Plan]) -> Iterator[Problem]:
    """Cut and empty frames. Finding them reads the whole source, so this only completes a refusal's list."""
    for plan in plans:
        for episode in plan.episodes:
            if all(sample.is_raw for sample in episode.survey.samples.values()):
                continue
            try:
                with open_episode(episode.survey.location) as opened:
                    trajectory = opened.trajectory
                    write_episode(
                        trajectory, trajectory.tables(), plan.features, source=episode.survey.location.file
                    )
            except DataError as error:
                yield from error.problems


def shard_bytes(episode: PlannedEpisode, features: Features, image_codec: ImageCodec) -> float:
    samples = [episode.survey.samples[camera] for camera in features.camera_names]
    row = sum(sample.mean_bytes * (_SHARE_OF_RAW[image_codec] if sample.is_raw else 1) for sample in samples)
    for extra in features.extras:
        share = _SHARE_OF_RAW["depth"] if is_stored_as_png(extra) else 1
        row += share * float(np.prod(extra.shape)) * np.dtype(extra.dtype).itemsize
    row += 4 * len(features.state_names + features.action_names) + len(episode.task)
    return row * episode.survey.length


def video_bytes(episode: PlannedEpisode, features: Features) -> float:
    samples = [episode.survey.samples[camera] for camera in features.camera_names]
    row = sum(
        sample.mean_bytes * (_SHARE_OF_RAW["video"] if sample.is_raw else _VIDEO_SHARE_OF_JPEG)
        for sample in samples
    )
    return row * episode.survey.length


def require_disk_space(out: Path, needed: float) -> None:
    free = shutil.disk_usage(out).free
    if needed > free:
        cause = f"not enough disk space: about {byte_size(needed)} is needed and {byte_size(free)} is free"
        raise DataError(
            Problem(out, cause, advice="Free some, or write less with --to, --cameras or --episodes.")
        )
