"""Surveying thousands of files quickly: on every core, and not again while a file stays as it is."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from robomme_data.conversion.workspace import PRIVATE_FOLDER
from robomme_data.core.atomic import write_atomically
from robomme_data.core.digests import code_digest, digest_of
from robomme_data.core.manifest import Record
from robomme_data.core.processes import process_pool, usable_cores
from robomme_data.sources.file_state import FileState
from robomme_data.sources.survey import Findings, SourceFile, Survey, survey_one_by_one

_FILES_WORTH_A_WORKER = 100  # fewer are surveyed sooner than it starts
_FILES_PER_TASK = 16

_Value = TypeVar("_Value")


class _Entry(Record):
    key: str
    findings: Findings


@dataclass(frozen=True)
class _Slot:
    """Where one file's findings are kept, and the digest of all that they rest on."""

    path: Path
    key: str

    def read(self) -> Findings | None:
        with suppress(OSError, ValueError):
            if (entry := _Entry.model_validate_json(self.path.read_bytes())).key == self.key:
                return entry.findings
        return None

    def write(self, findings: Findings) -> None:
        with suppress(ValueError):  # a path that is not Unicode is simply surveyed again
            write_atomically(self.path, _Entry(key=self.key, findings=findings).model_dump_json().encode())


class RememberingSurveyor:
    """Writes nothing until `remember` is called, so that a refused conversion leaves no trace."""

    def __init__(self, out: Path, workers: int | None, executor: Executor | None) -> None:
        self._folder = out / PRIVATE_FOLDER / ".surveys"  # no data set's name starts with a dot
        self._workers, self._executor = workers, executor
        self._new: list[tuple[_Slot, Findings]] = []
        self._latest: Survey | None = None

    def __call__(self, files: Sequence[SourceFile]) -> list[Findings]:
        slots = [self._slot(file) for file in files]
        known = {at: self._compact(found) for at, slot in enumerate(slots) if (found := slot.read())}
        unknown = [at for at in range(len(files)) if at not in known]
        for at, found in zip(unknown, self._survey([files[at] for at in unknown]), strict=True):
            known[at] = self._compact(found)
            if not (found.problems or found.label_problems or found.notices):  # a fault may be a passing one
                self._new.append((slots[at], known[at]))
        return [known[at] for at in range(len(files))]

    def remember(self) -> None:
        for slot, found in self._new:
            slot.write(found)

    def _slot(self, file: SourceFile) -> _Slot:
        states = [(path, FileState.of(path)) for path in (file.path, *file.side_videos.values())]
        key = digest_of(code_digest(), states, file.selected and sorted(file.selected))
        return _Slot(self._folder / f"{digest_of(file.path)[:32]}.json", key)

    def _survey(self, files: Sequence[SourceFile]) -> Iterator[Findings]:
        workers = min(self._workers or usable_cores(), len(files) // _FILES_WORTH_A_WORKER)
        if workers < 2:
            yield from survey_one_by_one(files)
            return
        with process_pool(workers, self._executor) as pool:
            yield from pool.map(SourceFile.survey, files, chunksize=_FILES_PER_TASK)

    def _compact(self, found: Findings) -> Findings:
        """Episodes mostly have the same features and fields, and one copy of those keeps memory flat."""
        for position, survey in enumerate(found.episodes):
            earlier = self._latest or survey
            fields = _shared(survey.provenance.fields, earlier.provenance.fields)
            found.episodes[position] = self._latest = replace(
                survey,
                features=_shared(survey.features, earlier.features),
                provenance=replace(survey.provenance, fields=fields),
            )
        return found


def _shared(own: _Value, earlier: _Value) -> _Value:
    return earlier if own == earlier else own
