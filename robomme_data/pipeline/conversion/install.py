"""The published folders of one dataset: what they hold now, and replacing it safely.

At every instant a folder is whole, or is marked unfinished in ways that stop all of its readers.
Only files that its manifest lists are ever removed or replaced.
"""

import os
import shutil
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import INCOMING, Checksum, flush_to_disk, move_atomically, write_atomically
from robomme_data.pipeline.conversion.workspace import Workspace
from robomme_data.pipeline.targets import TARGETS
from robomme_data.storage.cards.card import unfinished_card
from robomme_data.storage.dataset import Folder
from robomme_data.storage.kinds import ALL, ANALYSIS, suffix
from robomme_data.storage.manifest import CARD_FILE, MANIFEST_FILE, Manifest, read_manifest

_UNFINISHED_CARD = unfinished_card("convert")
_SHARED_SUFFIXES = (".mp4", ".arrow")  # the rest is copied: tools edit it in place, through any hard link


class OutputFolder:
    def __init__(self, workspace: Workspace, kind: str, *, distrust: bool = False) -> None:
        """With `distrust`, a file counts as intact only once its checksum has been taken again."""
        self.path = workspace.out / (workspace.name + suffix(kind))
        found = read_manifest(self.path)
        is_ours = found and (found.kind, found.dataset.name) == (kind, workspace.name)
        self.manifest = found if is_ours else None
        self._workspace = workspace
        self._entry_points = (*TARGETS[kind].entry_points, CARD_FILE)
        self._written_at = (self.path / MANIFEST_FILE).stat().st_mtime_ns if is_ours and not distrust else 0
        self._intact: dict[str, bool] = {}

    @property
    def files(self) -> Mapping[str, Checksum]:
        return self.manifest.files if self.manifest else {}

    @property
    def is_foreign(self) -> bool:
        is_empty = self.path.is_dir() and all(path.name == INCOMING for path in self.path.iterdir())
        return self.manifest is None and os.path.lexists(self.path) and not is_empty

    def has(self, name: str) -> bool:
        return name in self.files and self.is_intact(name)

    def edited_files(self) -> list[Path]:
        """Those that changed and still open. One that is lost or broken holds nobody's work."""
        names = self.files if self.manifest and self.manifest.finished else ()
        return [self.path / name for name in names if not self.is_intact(name) and _opens(self.path / name)]

    def is_intact(self, name: str) -> bool:
        if name not in self._intact:
            path, expected = self.path / name, self.files[name]
            status = path.stat() if path.is_file() else None
            self._intact[name] = (
                status is not None
                and status.st_size == expected.size
                and (status.st_mtime_ns < self._written_at or Checksum.of_file(path) == expected)
            )
        return self._intact[name]

    def lacking(self, wanted: Manifest) -> list[str]:
        """The files to put in place, entry points last. None where the folder is as wanted."""
        names = [
            name
            for name, file in wanted.files.items()
            if name not in self._entry_points and not (self.files.get(name) == file and self.is_intact(name))
        ]
        entry_points = [name for name in self._entry_points if name in wanted.files]
        if not names and self.manifest == wanted and all(map(self.is_intact, entry_points)):
            return []
        return names + entry_points

    def begin(self, wanted: Manifest, lacking: list[str]) -> None:
        """Mark the folder unfinished, and remove those of our files that are not wanted as they are."""
        unfinished = wanted.model_copy(update={"finished": False})
        if self.manifest is None and self.path.is_dir():  # empty, and perhaps a link to another disk
            self.write(MANIFEST_FILE, unfinished.to_bytes())
            self.write(CARD_FILE, _UNFINISHED_CARD)
            return
        if self.manifest is None:
            # Built aside and renamed, so that the folder never exists without its marks.
            fresh = self._workspace.temporary()
            write_atomically(fresh / MANIFEST_FILE, unfinished.to_bytes())
            write_atomically(fresh / CARD_FILE, _UNFINISHED_CARD)
            fresh.replace(self.path)
            return
        self.write(MANIFEST_FILE, self.manifest.model_copy(update={"finished": False}).to_bytes())
        self.write(CARD_FILE, _UNFINISHED_CARD)
        stale = (set(self.files) - set(wanted.files) | set(self.files) & set(lacking)) - {CARD_FILE}
        for name in sorted(stale, key=lambda name: name not in self._entry_points):
            (self.path / name).unlink(missing_ok=True)
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):  # unless it is empty
                    (self.path / parent).rmdir()
        self.write(MANIFEST_FILE, unfinished.to_bytes())

    def write(self, name: str, content: bytes) -> None:
        write_atomically(self.path / name, content, self._workspace.scratch)


class OutputFolders:
    """All kinds of folder that a dataset may have, whether or not this run writes them."""

    def __init__(self, workspace: Workspace, *, distrust: bool = False) -> None:
        self._workspace = workspace
        self.by_kind = {kind: OutputFolder(workspace, kind, distrust=distrust) for kind in ALL}
        # Unfinished folders have no cards of their own, so a copy keeps the author's text through a crash.
        self.pending_card = workspace.root / "pending-card.md"
        self._places: dict[Checksum, list[tuple[OutputFolder, str]]] = {}
        for folder in self.by_kind.values():
            for name, file in folder.files.items():
                self._places.setdefault(file, []).append((folder, name))

    @property
    def earlier(self) -> list[Folder]:
        return [Folder(each.path, each.manifest) for each in self.by_kind.values() if each.manifest]

    def find(self, file: Checksum) -> Path | None:
        """Where an intact copy of `file` lies."""
        staged = self._workspace.staged(file)
        if staged.is_file() and staged.stat().st_size == file.size:
            return staged
        places = self._places.get(file, [])
        return next((folder.path / name for folder, name in places if folder.is_intact(name)), None)

    def install(self, manifests: Mapping[str, Manifest]) -> None:
        """Make each folder hold what its manifest lists. Every file must be staged or in some folder."""
        changes = [
            (self.by_kind[kind], wanted, lacking)
            for kind, wanted in manifests.items()
            if (lacking := self.by_kind[kind].lacking(wanted))
        ]
        self._refuse_foreign_files(changes)
        uses = Counter(wanted.files[name] for _, wanted, lacking in changes for name in lacking)
        shared = {
            file
            for _, wanted, _ in changes
            for name, file in wanted.files.items()
            if name.endswith(_SHARED_SUFFIXES)
        }
        for file in uses:
            source, staged = self.find(file), self._workspace.staged(file)
            if source is None:
                advice = "Run the same command again."
                raise DataError(Problem(staged, "vanished during the conversion", advice=advice))
            if source != staged:
                self._duplicate(source, staged, link=file in shared)
        if changes and (card := self.find(manifests[ANALYSIS].files[CARD_FILE])):
            self._duplicate(card, self.pending_card, link=False)
        # The analysis folder is last. Else it could make a finished folder look stale.
        for folder, wanted, lacking in sorted(changes, key=lambda change: change[1].kind == ANALYSIS):
            folder.begin(wanted, lacking)
        for folder, wanted, lacking in changes:
            for name in lacking:
                file, target = wanted.files[name], folder.path / name
                target.parent.mkdir(parents=True, exist_ok=True)
                uses[file] -= 1
                if uses[file]:
                    self._duplicate(self._workspace.staged(file), target, link=file in shared)
                else:
                    move_atomically(self._workspace.staged(file), target)
            folder.write(MANIFEST_FILE, wanted.to_bytes())
        self.pending_card.unlink(missing_ok=True)

    def _refuse_foreign_files(self, changes: list[tuple[OutputFolder, Manifest, list[str]]]) -> None:
        foreign = [
            Problem(
                folder.path / name, "a file that robomme-data did not write is in the way", advice="Move it."
            )
            for folder, _, lacking in changes
            for name in lacking
            if name not in folder.files and os.path.lexists(folder.path / name)
        ]
        if foreign:
            raise DataError(*foreign)

    def _duplicate(self, source: Path, target: Path, *, link: bool) -> None:
        temporary = self._workspace.temporary()
        if link:
            with suppress(OSError):  # a file system without hard links
                os.link(source, temporary)
        if not temporary.exists():
            shutil.copyfile(source, temporary)
            flush_to_disk(temporary)
        move_atomically(temporary, target)


def _opens(path: Path) -> bool:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from robomme_data.core.media.video import VideoReader

    try:
        if path.suffix == ".mp4":
            VideoReader(path).close()
        elif path.suffix == ".parquet":
            pq.read_metadata(path)
        elif path.suffix == ".arrow":
            pa.ipc.open_stream(pa.memory_map(str(path))).read_all()
        return path.stat().st_size > 0
    except (DataError, OSError, pa.ArrowException):
        return False
