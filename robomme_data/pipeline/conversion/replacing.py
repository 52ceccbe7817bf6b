"""What a conversion may replace without `--overwrite`: its own earlier output, where nothing is lost."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

import pyarrow.parquet as pq

from robomme_data.core.errors import Problem
from robomme_data.core.wording import counted, number_ranges
from robomme_data.pipeline.conversion.earlier import EPISODES_FILE, EarlierEpisode
from robomme_data.pipeline.conversion.install import OutputFolders
from robomme_data.pipeline.conversion.options import Options
from robomme_data.pipeline.conversion.plan import Plan
from robomme_data.pipeline.conversion.policy_plan import instruction_from
from robomme_data.pipeline.conversion.workspace import Receipt, recordings_digest
from robomme_data.sources.source import Survey
from robomme_data.storage.dataset import Dataset, Folder
from robomme_data.storage.kinds import ANALYSIS
from robomme_data.storage.paraphrases import PARAPHRASES_FILE

_RESTORE_OR_OVERWRITE = "Put back what is missing, or pass --overwrite to accept the loss."
_LABEL_TABLES = ("segments", "steps", "answers")


def overwrite_problems(plan: Plan, folders: OutputFolders) -> Iterator[Problem]:
    """Find folders that are not ours, files that were edited, and options that changed."""
    options = plan.options
    changes: dict[str, Path] = {}
    for target in options.targets:
        folder = folders.by_kind[target.kind]
        if folder.is_foreign:
            cause = "exists, and robomme-data did not write it for this dataset"
            yield Problem(
                folder.path, cause, advice="Choose another output folder or --name; it is never overwritten."
            )
        if folder.manifest is None or options.overwrite:
            continue
        if folder.manifest.format == 1:
            cause = "was written in format 1, which records too little to show that nothing would be lost"
            yield Problem(folder.path, cause, advice="Pass --overwrite to replace it.")
            continue
        earlier = Options().shaping(target) | folder.manifest.options  # one that it lacks was at its default
        for option, wanted in options.shaping(target).items():
            if (recorded := earlier[option]) != wanted:
                flag = f"--{option.replace('_', '-')}"
                changes.setdefault(f"{flag} was {_spell(recorded)} and is now {_spell(wanted)}", folder.path)
        for path in folder.edited_files():
            yield Problem(path, "was edited", advice="Save your changes elsewhere, then pass --overwrite.")
    if not options.overwrite:
        provenance, analysis = plan.earlier.provenance, folders.by_kind[ANALYSIS].path
        if options.blind_key and provenance.get("blind_key") not in (None, options.blind_key):
            changes["--blind-key differs"] = analysis
        if provenance.get("has_own_spec") and not options.task_spec:
            changes["--task-spec was given and is now not given"] = analysis
    if changes:
        cause = f"was converted with other options: {'; '.join(changes)}"
        yield Problem(next(iter(changes.values())), cause, advice="Pass --overwrite to replace it.")


def _spell(value: object) -> str:
    if isinstance(value, list):
        return ",".join(value)
    return "not given" if value is None or value is False else "given" if value is True else str(value)


def planned_losses(plan: Plan, receipts: Sequence[Receipt] | None = None) -> Iterator[Problem]:
    """Find the episodes, columns, instructions and colours that the plan would lose.

    An episode without a signature is first matched by its length. Its `receipts` prove that match later.
    """
    earlier = plan.earlier
    if plan.options.overwrite or not earlier.folders:
        return
    for folder in earlier.stale_folders():
        episodes = [EarlierEpisode(info) for info in folder.info.episodes]
        yield from _lost_episodes(folder, episodes, plan, receipts)
    folder = earlier.folders[0]
    if lost := list(_lost_episodes(folder, earlier.episodes, plan, receipts)):
        yield from lost
        return
    yield from _lost_columns(folder, plan)

    wordless, recolored = [], {}
    for index, successor in _find_successors(earlier.episodes, plan).items():
        before, now = earlier.episodes[index].info, plan.episodes[successor]
        if before.task != now.policy.task == instruction_from(plan.name):
            wordless.append(index)
        if before.color_rule not in ("marker", "raw") and before.color_order != now.survey.color.order:
            recolored[index] = now.survey.color.evidence
    if wordless:
        cause = f"episode {number_ranges(wordless)} would lose its instruction"
        yield Problem(folder.path, cause, advice=_RESTORE_OR_OVERWRITE)
    if recolored:
        evidence = recolored[min(recolored)]
        cause = f"red and blue would change places in episode {number_ranges(recolored)}, since {evidence}"
        advice = "Look at `robomme-data inspect --preview`, and pass --overwrite if that is right."
        yield Problem(folder.path, cause, advice=advice)


def staged_losses(plan: Plan, staged: Dataset, files: OutputFolders) -> Iterator[Problem]:
    """Find the labels and paraphrases that the staged folders lack, and the earlier ones have."""
    if plan.options.overwrite:
        return
    new_folders = {folder.kind: folder for folder in staged.folders}
    for before in plan.earlier.folders:
        now = new_folders[before.kind]
        if PARAPHRASES_FILE in before.manifest.files.keys() - now.manifest.files.keys():
            yield Problem(before.path, "would lose its paraphrases", advice=_RESTORE_OR_OVERWRITE)
        if before.kind != ANALYSIS or before.manifest.fingerprint == now.manifest.fingerprint:
            continue
        labels_before, labels_now = _read_label_names(before, files), _read_label_names(now, files)
        lost = {
            index: labels_before[index] - labels_now[successor]
            for index, successor in _find_successors(plan.earlier.episodes, plan).items()
        }
        if episodes := [index for index, names in lost.items() if names]:
            names = ", ".join(sorted(set().union(*lost.values())))
            cause = f"episode {number_ranges(episodes)} would lose labels that the source lacks now: {names}"
            yield Problem(before.path, cause, advice=_RESTORE_OR_OVERWRITE)


def _lost_episodes(
    folder: Folder, episodes: Sequence[EarlierEpisode], plan: Plan, receipts: Sequence[Receipt] | None
) -> Iterator[Problem]:
    successors = _find_successors(episodes, plan)
    lost = [episode for index, episode in enumerate(episodes) if index not in successors]
    if receipts and not lost and episodes[0].signature is None:
        matched = [receipts[successor] for successor in successors.values()]
        if recordings_digest(matched) != folder.info.recordings:
            lost = list(episodes)
    if lost:
        example = f", such as {lost[0].file}" if lost[0].file else ""
        cause = f"holds {counted(len(lost), 'episode')} that the source does not give as before{example}"
        advice = "Pass --overwrite to replace the dataset, or choose another --name or output folder."
        yield Problem(folder.path, cause, advice=advice)


def _lost_columns(folder: Folder, plan: Plan) -> Iterator[Problem]:
    before, now = folder.info.features, plan.features
    lost = set(before.camera_names) - set(now.camera_names)
    if plan.options.needs_shards:
        lost |= {extra.column for extra in before.extras} - {extra.column for extra in now.extras}
    if lost:
        yield Problem(folder.path, f"would lose {', '.join(sorted(lost))}", advice=_RESTORE_OR_OVERWRITE)


def _find_successors(episodes: Sequence[EarlierEpisode], plan: Plan) -> dict[int, int]:
    """Return, by the index of an earlier episode, the index of the planned one that takes its place."""
    candidates = defaultdict[Hashable, deque[int]](deque)
    for index, planned in enumerate(plan.episodes):
        for key in _keys_of_planned(planned.survey):
            candidates[key].append(index)
    successors: dict[int, int] = {}
    taken: set[int] = set()
    for index, episode in enumerate(episodes):
        for key in _keys_of_earlier(episode):
            while candidates[key] and index not in successors:
                candidate = candidates[key].popleft()
                if candidate not in taken:
                    successors[index] = candidate
                    taken.add(candidate)
    return successors


def _keys_of_earlier(episode: EarlierEpisode) -> list[Hashable]:
    """The same recording anywhere, or an edit of it: the same file with the same frames."""
    if episode.signature is None:
        return [episode.info.length]
    return [episode.signature, (episode.file, episode.number, episode.frame_signature or episode.info.length)]


def _keys_of_planned(survey: Survey) -> set[Hashable]:
    """Each key of `_keys_of_earlier` that an earlier run may have recorded for this episode."""
    recording, file, number = survey.recording, survey.location.file, survey.location.number
    return {
        recording.signature,
        (file, number, recording.frame_signature),
        (file, number, recording.length),
        recording.length,
    }


def _read_label_names(analysis: Folder, files: OutputFolders) -> dict[int, set[str]]:
    """Return, for each episode, the columns that it has a value in and the tables that it has rows in."""
    names = defaultdict[int, set[str]](set)
    paths = {name: files.find(file) for name, file in analysis.manifest.files.items()}
    if path := paths.get(EPISODES_FILE):
        with path.open("rb") as file:
            rows = pq.ParquetFile(file).read(use_threads=False).to_pylist()
        for index, row in enumerate(rows):
            names[index] = {name for name, value in row.items() if value is not None}
    for table in _LABEL_TABLES:
        if path := paths.get(f"{table}.parquet"):
            with path.open("rb") as file:
                indices = pq.ParquetFile(file).read(["episode_index"], use_threads=False)[0]
            for index in indices.unique().to_pylist():
                names[index].add(table)
    return names
