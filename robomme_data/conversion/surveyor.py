"""Surveying thousands of files quickly: on every core, and not again while a file stays as it is."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from robomme_data.core.atomic import write_atomically
from robomme_data.core.digests import code_digest, digest_of
from robomme_data.core.manifest import Record
from robomme_data.core.processes import process_pool, usable_cores
from robomme_data.sources.files import File, number_in_name
from robomme_data.sources.survey import Findings, SourceFile, Survey
from robomme_data.sources.unpacking import Unpacker

_FILES_WORTH_A_WORKER = 100  # fewer are surveyed sooner than it starts
_FILES_PER_TASK = 16

_Value = TypeVar("_Value")


class _Entry(Record):
    key: str
    findings: Findings


@dataclass(frozen=True)
class _Slot:
    """Where one file's findings are kept, and the digest of all that they rest on."""

    path: Path | None
    key: str

    def read(self) -> Findings | None:
        with suppress(OSError, ValueError):
            if self.path and (entry := _Entry.model_validate_json(self.path.read_bytes())).key == self.key:
                return entry.findings
        return None

    def write(self, findings: Findings) -> None:
        with suppress(ValueError):  # a path that is not Unicode is simply surveyed again
            if self.path:
                write_atomically(
                    self.path, _Entry(key=self.key, findings=findings).model_dump_json().encode()
                )


class RememberingSurveyor:
    """Writes nothing until `remember` is called, so that a refused conversion leaves no trace."""

    def __init__(
        self,
        unpacker: Unpacker,
        private: Path | None = None,
        workers: int | None = 1,
        executor: Executor | None = None,
    ) -> None:
        self._unpacker = unpacker
        self._folder = private and private / ".surveys"  # no data set's name starts with a dot
        self._workers, self._executor = workers or usable_cores(), executor
        self._new: dict[_Slot, Findings] = {}
        self._latest: Survey | None = None

    def __call__(self, files: Sequence[SourceFile]) -> list[Findings]:
        slots = [self._slot(file) for file in files]
        known = {at: self._compact(found) for at, slot in enumerate(slots) if (found := self._recall(slot))}
        unknown = [at for at in range(len(files)) if at not in known]
        self._unpacker.unpack(video for at in unknown for video in files[at].videos)
        width = files_at_once([files[at].file for at in unknown], self._workers)
        for piece in self._unpacker.pieces(unknown, lambda at: files[at].file.path, width):
            known |= {at: Findings(problems=list(problems)) for at, problems in piece.failed}
            for at, found in zip(piece.ready, self._survey([files[at] for at in piece.ready]), strict=True):
                known[at] = self._new[slots[at]] = self._compact(found)
        return [known[at] for at in range(len(files))]

    def has_met(self, file: File) -> bool:
        """Whether an earlier run surveyed this path, whatever it held then."""
        return bool((path := self._path_for(file)) and path.exists())

    def remember(self) -> None:
        for slot, found in list(self._new.items()):
            if not (found.problems or found.label_problems or _has_lesser_faults(found)):
                slot.write(self._new.pop(slot))

    def _recall(self, slot: _Slot) -> Findings | None:
        return self._new.get(slot) or slot.read()

    def _path_for(self, file: File) -> Path | None:
        return self._folder and self._folder / f"{digest_of(file.path)[:32]}.json"

    def _slot(self, source: SourceFile) -> _Slot:
        states = [(file.path, file.state) for file in (source.file, *source.videos)]
        key = digest_of(
            code_digest(), states, source.is_renumbered, source.selected and sorted(source.selected)
        )
        return _Slot(self._path_for(source.file), key)

    def _survey(self, files: Sequence[SourceFile]) -> Iterator[Findings]:
        workers = min(self._workers, len(files) // _FILES_WORTH_A_WORKER)
        if workers < 2:
            yield from map(SourceFile.survey, files)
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


def files_at_once(files: Sequence[File], workers: int) -> int:
    """How many to unpack together. A file of many episodes is work enough, and may be huge."""
    return workers if all(number_in_name(file.path) is not None for file in files) else 1


def _has_lesser_faults(found: Findings) -> bool:
    """Any fault may be a passing one. But a survey of a packed file is too dear to repeat for these."""
    is_faulty = found.notices or any(survey.provenance.unreadable for survey in found.episodes)
    return bool(is_faulty) and any(survey.location.file.exists() for survey in found.episodes)


def _shared(own: _Value, earlier: _Value) -> _Value:
    return earlier if own == earlier else own
