"""What a conversion may replace without `--overwrite`: only its own earlier output, of the same source."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robomme_data.answers.writer import PROVENANCE_FILE
from robomme_data.conversion.install import OutputFolder, OutputFolders
from robomme_data.conversion.options import Options
from robomme_data.conversion.plan import Plan
from robomme_data.conversion.workspace import Receipt, recordings_digest
from robomme_data.core.wording import counted
from robomme_data.errors import Problem
from robomme_data.kinds import ANALYSIS

_EPISODES_FILE = "episodes.parquet"


def overwrite_problems(folders: OutputFolders, options: Options) -> Iterator[Problem]:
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
        earlier = Options().shaping(target) | folder.manifest.options  # one that it lacks was at its default
        for option, wanted in options.shaping(target).items():
            if (recorded := earlier[option]) != wanted:
                flag = f"--{option.replace('_', '-')}"
                changes.setdefault(
                    f"{flag} was {_spelled(recorded)} and is now {_spelled(wanted)}", folder.path
                )
        for path in folder.edited_files():
            yield Problem(path, "was edited", advice="Save your changes elsewhere, then pass --overwrite.")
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
    key: str | None = _provenance(folders.by_kind[ANALYSIS]).get("blind_key")
    return key


def _provenance(analysis: OutputFolder) -> dict[str, Any]:
    return json.loads((analysis.path / PROVENANCE_FILE).read_bytes()) if analysis.has(PROVENANCE_FILE) else {}


@dataclass(frozen=True)
class _EarlierEpisode:
    length: int
    number: int | None = None
    file: Path | None = None  # None where the analysis folder is gone
    task: str = ""
    signature: str | None = None  # format 1 has none


class EarlierEpisodes:
    """Those of the output that is there. Another source may add to them, but not drop or change one."""

    def __init__(self, folders: OutputFolders, source: Path, plan: Plan, options: Options) -> None:
        self._plan, self._source = plan, source
        candidates = (
            folders.by_kind[kind] for kind in (ANALYSIS, *(target.kind for target in options.targets))
        )
        self._folder = next((each for each in candidates if each.manifest and each.manifest.finished), None)
        self._episodes = _read_episodes(self._folder) if self._folder and not options.overwrite else []
        tasks = {episode.identity.task for episode in plan.episodes}
        self._elsewhere = [
            each
            for each in self._episodes
            if not (each.file and _lies_in(each.file, source) and (not options.task or each.task in tasks))
        ]

    def problems(self) -> Iterator[Problem]:
        """What shows before any work."""
        surveys = [episode.survey for episode in self._plan.episodes]
        signatures = {survey.recording.signature for survey in surveys}
        shapes = {
            (number, survey.recording.length)
            for survey in surveys
            for number in (None, survey.location.number)
        }
        lost = [
            each
            for each in self._elsewhere
            if not (each.signature in signatures if each.signature else (each.number, each.length) in shapes)
        ]
        yield from self._refusal(lost)

    def late_problems(self, receipts: Sequence[Receipt]) -> Iterator[Problem]:
        """Without signatures, only the encoded tables tell whether episodes of like lengths are the same."""
        unproven = [each for each in self._elsewhere if each.signature is None]
        if not (unproven and self._folder and self._folder.manifest):
            return
        by_shape = {
            (number, episode.survey.recording.length): receipt
            for episode, receipt in zip(self._plan.episodes, receipts, strict=True)
            for number in (None, episode.survey.location.number)
        }
        successors = [
            by_shape[key] for each in self._episodes if (key := (each.number, each.length)) in by_shape
        ]
        if self._folder.manifest.dataset.recordings not in map(recordings_digest, (receipts, successors)):
            yield from self._refusal(unproven)

    def _refusal(self, lost: Sequence[_EarlierEpisode]) -> Iterator[Problem]:
        if lost and self._folder:
            example = f", such as {lost[0].file}" if lost[0].file else ""
            cause = f"holds {counted(len(lost), 'episode')} that {self._source} does not give{example}"
            advice = "Pass --overwrite to replace the dataset, or choose another --name or output folder."
            yield Problem(self._folder.path, cause, advice=advice)


def _read_episodes(folder: OutputFolder) -> list[_EarlierEpisode]:
    import pyarrow.parquet as pq

    assert folder.manifest
    lengths = [episode.length for episode in folder.manifest.dataset.episodes]
    if not folder.has(_EPISODES_FILE):
        return list(map(_EarlierEpisode, lengths))
    with (folder.path / _EPISODES_FILE).open("rb") as file:
        table = pq.ParquetFile(file).read(["source_episode", "source_file", "task_name"], use_threads=False)
    numbers, files, tasks = (column.to_pylist() for column in table.columns)
    signatures = _provenance(folder).get("signatures", [None] * len(lengths))
    return list(map(_EarlierEpisode, lengths, numbers, map(Path, files), tasks, signatures))


def _lies_in(file: Path, source: Path) -> bool:
    return file.is_relative_to(source) or (file.parent.resolve() / file.name).is_relative_to(source.resolve())
