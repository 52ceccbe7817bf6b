"""The output folders of one dataset: find files in them, and install new content into all of them.

Only files that a folder's manifest lists are ever removed or replaced.
"""

import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import Checksum, flush_to_disk, move_atomically
from robomme_data.pipeline.conversion.workspace import Workspace
from robomme_data.pipeline.folder_writer import FolderWriter
from robomme_data.storage import kinds
from robomme_data.storage.dataset import Folder
from robomme_data.storage.manifest import CARD_FILE, Manifest

# Folders share these files through hard links. Other files are copied, because tools edit them in place.
_LINKED_SUFFIXES = (".mp4", ".arrow")


@dataclass(frozen=True)
class _Change:
    """A folder, the manifest that it should have, and the files that it lacks for that."""

    writer: FolderWriter
    wanted: Manifest
    missing: list[str]


class OutputFolders:
    """Every kind of folder that a dataset may have, whether or not it exists.

    Attributes:
        by_kind: The writer of each folder.
        pending_card: A copy of the new card, which exists while the folders are unfinished. These have no
            real card, so after a crash only this copy has the author's text and licence.
    """

    def __init__(self, workspace: Workspace, *, trust_dates: bool = True) -> None:
        self._workspace = workspace
        self.pending_card = workspace.root / "pending-card.md"
        self.by_kind: dict[str, FolderWriter] = {}
        self._locations = defaultdict[Checksum, list[tuple[FolderWriter, str]]](list)
        for kind in kinds.ALL:
            path = workspace.out / (workspace.name + kinds.get_suffix(kind))
            writer = FolderWriter(workspace, workspace.name, kind, path, trust_dates=trust_dates)
            self.by_kind[kind] = writer
            for name, file in writer.files.items():
                self._locations[file].append((writer, name))

    @property
    def existing(self) -> list[Folder]:
        """The folders that earlier runs wrote."""
        return [Folder(writer.path, writer.manifest) for writer in self.by_kind.values() if writer.manifest]

    def find(self, file: Checksum) -> Path | None:
        """Return the path of an intact copy of a file, staged or in a folder. Use it before `install`."""
        staged = self._workspace.get_staged_path(file)
        if staged.is_file() and staged.stat().st_size == file.size:
            return staged
        for writer, name in self._locations.get(file, []):
            if writer.has_intact(name):
                return writer.path / name
        return None

    def install(self, manifests: Mapping[str, Manifest]) -> None:
        """Make each kind of folder hold what its manifest lists. `find` must be able to find every file."""
        changes = []
        for kind, wanted in manifests.items():
            writer = self.by_kind[kind]
            if missing := writer.find_missing_files(wanted):
                changes.append(_Change(writer, wanted, missing))
        _refuse_foreign_files(changes)

        # From here on, every file that a folder loses has a staged copy if it is still needed.
        copies_needed = self._stage_missing_files(changes)
        if changes:
            self._save_card(manifests[kinds.ANALYSIS])
        # The analysis folder is marked last. Otherwise its new manifest could make a whole folder look stale.
        for change in sorted(changes, key=lambda change: change.wanted.kind == kinds.ANALYSIS):
            _remove_outdated_files(change)
        for change in changes:
            self._fill(change, copies_needed)
        self.pending_card.unlink(missing_ok=True)

    def _stage_missing_files(self, changes: Sequence[_Change]) -> Counter[Checksum]:
        """Stage each file that some folder lacks, and return how many copies of each are needed."""
        copies_needed: Counter[Checksum] = Counter()
        for change in changes:
            for name in change.missing:
                file = change.wanted.files[name]
                copies_needed[file] += 1
                staged = self._workspace.get_staged_path(file)
                source = self.find(file)
                if source is None:
                    advice = "Run the same command again."
                    raise DataError(Problem(staged, "vanished during the conversion", advice=advice))
                if source != staged:
                    move_atomically(self._duplicate(source, name), staged)
        return copies_needed

    def _save_card(self, analysis: Manifest) -> None:
        if card := self.find(analysis.files[CARD_FILE]):
            move_atomically(self._duplicate(card, CARD_FILE), self.pending_card)

    def _fill(self, change: _Change, copies_needed: Counter[Checksum]) -> None:
        """Put the missing files into a folder, and finish it. The last folder to need a file takes it."""
        for name in change.missing:
            file = change.wanted.files[name]
            source = self._workspace.get_staged_path(file)
            copies_needed[file] -= 1
            if copies_needed[file]:
                source = self._duplicate(source, name)
            change.writer.move_in(source, name)
        change.writer.finish(change.wanted)

    def _duplicate(self, source: Path, name: str) -> Path:
        """Return a temporary copy of a file, or a hard link if its `name` in the folder allows that."""
        temporary = self._workspace.make_temporary_path()
        if name.endswith(_LINKED_SUFFIXES):
            with suppress(OSError):  # The file system may have no hard links.
                os.link(source, temporary)
        if not temporary.exists():
            shutil.copyfile(source, temporary)
            flush_to_disk(temporary)
        return temporary


def _remove_outdated_files(change: _Change) -> None:
    """Mark a folder unfinished, and remove those of our files that it will not keep as they are."""
    writer = change.writer
    if writer.manifest:
        # The old manifest stays until its files are gone, so that a rerun still knows that they are ours.
        writer.mark_unfinished(writer.manifest)
        kept = set(change.wanted.files) - set(change.missing)
        writer.remove(set(writer.files) - kept)
    writer.mark_unfinished(change.wanted)


def _refuse_foreign_files(changes: Sequence[_Change]) -> None:
    problems = []
    for change in changes:
        for name in change.missing:
            path = change.writer.path / name
            if name not in change.writer.files and os.path.lexists(path):
                cause = "a file that robomme-data did not write is in the way"
                problems.append(Problem(path, cause, advice="Move it."))
    if problems:
        raise DataError(*problems)
