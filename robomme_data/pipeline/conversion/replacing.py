"""Reasons not to replace an earlier output without `--overwrite`: other options, edits, and losses.

The *successor* of an earlier episode is the planned episode that replaces it. An episode is lost if it
has no successor.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.media.video import VideoReader
from robomme_data.core.wording import format_count, format_ranges
from robomme_data.pipeline.conversion.earlier import EPISODES_FILE, EarlierEpisode
from robomme_data.pipeline.conversion.install import OutputFolders
from robomme_data.pipeline.conversion.options import ConversionOptions
from robomme_data.pipeline.conversion.plan import Plan
from robomme_data.pipeline.conversion.receipts import EpisodeReceipt, digest_recordings
from robomme_data.sources.source import Survey
from robomme_data.storage.dataset import Dataset, Folder
from robomme_data.storage.formats.arrays import read_parquet
from robomme_data.storage.formats.target import Target
from robomme_data.storage.kinds import ANALYSIS
from robomme_data.storage.manifest import Manifest
from robomme_data.storage.paraphrases import PARAPHRASES_FILE

_OVERWRITE = "Pass --overwrite to replace it."
_RESTORE_OR_OVERWRITE = "Put back what is missing, or pass --overwrite to accept the loss."
_LABEL_TABLES = ("segments", "steps", "answers")


def find_overwrite_problems(plan: Plan, folders: OutputFolders) -> Iterator[Problem]:
    """Yield problems for foreign folders, folders of format 1, edited files, and changed options."""
    for target in plan.options.targets:
        writer = folders.by_kind[target.kind]
        if writer.is_foreign:
            cause = "exists, and robomme-data did not write it for this dataset"
            advice = "Choose another output folder or --name; it is never overwritten."
            yield Problem(writer.path, cause, advice=advice)
        if writer.manifest is None or plan.options.overwrite:
            continue
        if writer.manifest.format == 1:
            cause = "was written in format 1, which records too little to show that nothing would be lost"
            yield Problem(writer.path, cause, advice=_OVERWRITE)
        # A file that no longer opens is damaged and not edited, so it is made again.
        for path in filter(_can_open, writer.find_changed_files(writer.files)):
            yield Problem(path, "was edited", advice="Save your changes elsewhere, then pass --overwrite.")
    if not plan.options.overwrite:
        yield from _find_changed_options(plan, folders)


def _can_open(path: Path) -> bool:
    try:
        if path.suffix == ".mp4":
            VideoReader(path).close()
        elif path.suffix == ".parquet":
            pq.read_metadata(path)
        elif path.suffix == ".arrow":
            pa.ipc.open_stream(pa.memory_map(str(path))).read_all()
    except (DataError, OSError, pa.ArrowException):
        return False
    return True


def _find_changed_options(plan: Plan, folders: OutputFolders) -> Iterator[Problem]:
    options = plan.options
    folder_by_change: dict[str, Path] = {}
    for target in options.targets:
        writer = folders.by_kind[target.kind]
        if writer.manifest:
            for change in _describe_changed_options(options, target, writer.manifest):
                folder_by_change.setdefault(change, writer.path)

    provenance = plan.earlier.provenance
    analysis_path = folders.by_kind[ANALYSIS].path
    if options.blind_key and provenance.get("blind_key") not in (None, options.blind_key):
        folder_by_change["--blind-key differs"] = analysis_path
    if provenance.get("has_own_spec") and not options.task_spec:
        folder_by_change["--task-spec was given and is now not given"] = analysis_path

    if folder_by_change:
        first_folder = next(iter(folder_by_change.values()))
        cause = f"was converted with other options: {'; '.join(folder_by_change)}"
        yield Problem(first_folder, cause, advice=_OVERWRITE)


def _describe_changed_options(
    options: ConversionOptions, target: Target[Any], manifest: Manifest
) -> Iterator[str]:
    # An option that an older manifest lacks had its default value.
    recorded = ConversionOptions().for_manifest(target) | manifest.options
    for name, wanted in options.for_manifest(target).items():
        if recorded[name] != wanted:
            flag = ConversionOptions.declared[name].flag
            yield f"{flag} was {_format_value(recorded[name])} and is now {_format_value(wanted)}"


def _format_value(value: object) -> str:
    if value is None or value is False:
        return "not given"
    if value is True:
        return "given"
    return ",".join(value) if isinstance(value, list) else str(value)


def find_planned_losses(plan: Plan, receipts: Sequence[EpisodeReceipt] | None = None) -> Iterator[Problem]:
    """Find the episodes, columns, instructions and colours that the plan would lose.

    Call this again with the `receipts`, once all is encoded. Without an analysis folder, the earlier episodes
    can be matched only by their lengths, and the receipts then prove that match.
    """
    earlier = plan.earlier
    latest = earlier.latest
    if plan.options.overwrite or latest is None:
        return
    for folder in earlier.find_stale_folders():
        episodes = [EarlierEpisode(info) for info in folder.info.episodes]
        yield from _find_lost_episodes(folder, episodes, plan, receipts)

    if lost_episodes := _find_lost_episodes(latest, earlier.episodes, plan, receipts):
        yield from lost_episodes
        return
    yield from _find_lost_columns(latest, plan)
    yield from _find_changed_episodes(latest, plan)


def _find_lost_episodes(
    folder: Folder, episodes: Sequence[EarlierEpisode], plan: Plan, receipts: Sequence[EpisodeReceipt] | None
) -> list[Problem]:
    successors = _find_successors(episodes, plan)
    lost = [episode for index, episode in enumerate(episodes) if index not in successors]
    is_matched_by_length = not lost and episodes[0].signature is None
    if receipts and is_matched_by_length:
        matched = [receipts[successor] for successor in successors.values()]
        if digest_recordings(matched) != folder.info.recordings:
            lost = list(episodes)
    if not lost:
        return []
    cause = f"holds {format_count(len(lost), 'episode')} that the source does not give as before"
    if lost[0].file:
        cause += f", such as {lost[0].file}"
    advice = "Pass --overwrite to replace the dataset, or choose another --name or output folder."
    return [Problem(folder.path, cause, advice=advice)]


def _find_lost_columns(folder: Folder, plan: Plan) -> Iterator[Problem]:
    old = folder.info.features
    new = plan.schema
    lost = set(old.camera_names) - set(new.camera_names)
    if plan.options.needs_shards:  # No other folder holds the extra columns.
        lost |= {extra.column for extra in old.extras} - {extra.column for extra in new.extras}
    if lost:
        yield Problem(folder.path, f"would lose {', '.join(sorted(lost))}", advice=_RESTORE_OR_OVERWRITE)


def _find_changed_episodes(folder: Folder, plan: Plan) -> Iterator[Problem]:
    """Find the episodes that would lose their instruction, or get another colour order."""
    fallback = plan.fallback_instruction
    without_instruction = []
    evidence_by_recolored = {}
    for index, successor in _find_successors(plan.earlier.episodes, plan).items():
        old = plan.earlier.episodes[index].info
        new = plan.episodes[successor]
        if old.task != fallback and new.policy.instruction == fallback:
            without_instruction.append(index)
        had_unmarked_frames = old.color_rule not in ("marker", "raw")
        if had_unmarked_frames and old.color_order != new.survey.color.order:
            evidence_by_recolored[index] = new.survey.color.evidence

    if without_instruction:
        cause = f"episode {format_ranges(without_instruction)} would lose its instruction"
        yield Problem(folder.path, cause, advice=_RESTORE_OR_OVERWRITE)
    if evidence_by_recolored:
        numbers = format_ranges(evidence_by_recolored)
        evidence = next(iter(evidence_by_recolored.values()))
        cause = f"red and blue would change places in episode {numbers}, since {evidence}"
        advice = "Look at `robomme-data inspect --preview`, and pass --overwrite if that is right."
        yield Problem(folder.path, cause, advice=advice)


def find_staged_losses(plan: Plan, staged: Dataset, folders: OutputFolders) -> Iterator[Problem]:
    """Find the labels and paraphrases that the earlier folders have and the staged folders lack."""
    if plan.options.overwrite:
        return
    staged_by_kind = {folder.kind: folder for folder in staged.folders}
    for old in plan.earlier.folders:
        new = staged_by_kind[old.kind]
        if PARAPHRASES_FILE in old.manifest.files and PARAPHRASES_FILE not in new.manifest.files:
            yield Problem(old.path, "would lose its paraphrases", advice=_RESTORE_OR_OVERWRITE)
        if old.kind == ANALYSIS and old.manifest.fingerprint != new.manifest.fingerprint:
            yield from _find_lost_labels(plan, old, new, folders)


def _find_lost_labels(plan: Plan, old: Folder, new: Folder, folders: OutputFolders) -> Iterator[Problem]:
    old_labels = _read_label_names(old, folders)
    new_labels = _read_label_names(new, folders)
    episodes = []
    lost_names: set[str] = set()
    for index, successor in _find_successors(plan.earlier.episodes, plan).items():
        if lost := old_labels[index] - new_labels[successor]:
            episodes.append(index)
            lost_names |= lost
    if episodes:
        names = ", ".join(sorted(lost_names))
        cause = f"episode {format_ranges(episodes)} would lose labels that the source lacks now: {names}"
        yield Problem(old.path, cause, advice=_RESTORE_OR_OVERWRITE)


def _read_label_names(analysis: Folder, folders: OutputFolders) -> dict[int, set[str]]:
    """Return, for each episode, the columns that it has a value in and the tables that it has rows in."""
    names = defaultdict[int, set[str]](set)
    paths = {name: folders.find(file) for name, file in analysis.manifest.files.items()}
    if path := paths.get(EPISODES_FILE):
        for index, row in enumerate(read_parquet(path).to_pylist()):
            names[index] = {column for column, value in row.items() if value is not None}
    for table in _LABEL_TABLES:
        if path := paths.get(f"{table}.parquet"):
            indices = read_parquet(path, ["episode_index"])["episode_index"]
            for index in indices.unique().to_pylist():
                names[index].add(table)
    return names


def _find_successors(episodes: Sequence[EarlierEpisode], plan: Plan) -> dict[int, int]:
    """Return the index of each earlier episode's successor. No planned episode is the successor of two."""
    planned_by_key = defaultdict[Hashable, deque[int]](deque)
    for index, planned in enumerate(plan.episodes):
        for key in _make_planned_keys(planned.survey):
            planned_by_key[key].append(index)

    successors: dict[int, int] = {}
    taken: set[int] = set()
    for index, episode in enumerate(episodes):
        for key in _make_earlier_keys(episode):
            candidates = planned_by_key[key]
            while candidates and candidates[0] in taken:
                candidates.popleft()
            if candidates:
                successors[index] = candidates[0]
                taken.add(candidates[0])
                break
    return successors


def _make_earlier_keys(episode: EarlierEpisode) -> list[Hashable]:
    """Return the keys by which to look for an episode's successor, with the most certain first."""
    if episode.signature is None:
        return [episode.info.length]
    same_recording_anywhere = episode.signature
    same_file_and_frames = (episode.file, episode.number, episode.frame_signature or episode.info.length)
    return [same_recording_anywhere, same_file_and_frames]


def _make_planned_keys(survey: Survey) -> set[Hashable]:
    """Return every key that `_make_earlier_keys` could give for this episode."""
    recording = survey.recording
    location = survey.location
    return {
        recording.signature,
        (location.file, location.number, recording.frame_signature),
        (location.file, location.number, recording.length),
        recording.length,
    }
