"""Change an output folder so that a run may be killed at any moment. `convert` and `embed` both use this.

A folder is always either whole, or marked unfinished in ways that stop all of its readers. A change has
three steps: `mark_unfinished`, then `remove` and `move_in` for each file, and then `finish`.

An *entry point* is a file that other people's readers open first, such as LeRobot's `meta/info.json`, or the
card for `datasets`. Entry points are removed first and put in last.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from robomme_data.core.files import INCOMING, Checksum, move_atomically, write_atomically
from robomme_data.pipeline.conversion.workspace import Workspace
from robomme_data.pipeline.targets import get_target
from robomme_data.storage import kinds
from robomme_data.storage.cards.card import render_unfinished_card
from robomme_data.storage.manifest import CARD_FILE, MANIFEST_FILE, Manifest, read_manifest


def is_intact(path: Path, expected: Checksum, recorded_at_ns: int) -> bool:
    """Return whether a file has the expected content.

    A file of the right size is not read if it is older than `recorded_at_ns`, the time at which a manifest or
    a receipt recorded its checksum.
    """
    if not path.is_file():
        return False
    status = path.stat()
    if status.st_size != expected.size:
        return False
    return status.st_mtime_ns < recorded_at_ns or Checksum.of_file(path) == expected


class FolderWriter:
    """One output folder, which need not exist yet. Creating the writer changes nothing.

    Attributes:
        path: The folder.
        manifest: Its current manifest, or None if we did not write the folder for this dataset.
    """

    def __init__(
        self, workspace: Workspace, dataset: str, kind: str, path: Path, *, trust_dates: bool
    ) -> None:
        """Read the folder's manifest. Without `trust_dates`, a file is intact only once it has been read."""
        self.path = path
        self.manifest = read_manifest(path)
        if self.manifest and (self.manifest.kind, self.manifest.dataset.name) != (kind, dataset):
            self.manifest = None
        self._workspace = workspace
        self._command = "embed" if kinds.is_features(kind) else "convert"
        self._entry_points = (*get_target(kind).entry_points, CARD_FILE)
        self._recorded_at_ns = 0
        if self.manifest and trust_dates:
            self._recorded_at_ns = (path / MANIFEST_FILE).stat().st_mtime_ns
        self._intact: dict[str, bool] = {}

    @property
    def files(self) -> Mapping[str, Checksum]:
        """The files that the manifest lists, by their path within the folder."""
        return self.manifest.files if self.manifest else {}

    @property
    def is_finished(self) -> bool:
        """Whether the folder exists and is open to its readers."""
        return self.manifest is not None and self.manifest.finished

    @property
    def is_foreign(self) -> bool:
        """Whether something that we did not write is at the folder's path. It must never be replaced."""
        if self.manifest or not os.path.lexists(self.path):
            return False
        is_empty_folder = self.path.is_dir() and all(path.name == INCOMING for path in self.path.iterdir())
        return not is_empty_folder

    def has_intact(self, name: str) -> bool:
        """Return whether the manifest lists this file, and the file has the listed content."""
        if name not in self.files:
            return False
        if name not in self._intact:
            self._intact[name] = is_intact(self.path / name, self.files[name], self._recorded_at_ns)
        return self._intact[name]

    def find_changed_files(self, names: Iterable[str]) -> list[Path]:
        """Return those files of a finished folder that still have content, but not the listed content."""
        if not self.is_finished:
            return []
        changed = [self.path / name for name in names if not self.has_intact(name)]
        return [path for path in changed if path.is_file() and path.stat().st_size > 0]

    def find_missing_files(self, wanted: Manifest) -> list[str]:
        """Return the files to put in, with the entry points last. Return none if the folder is as wanted."""
        entry_points = [name for name in self._entry_points if name in wanted.files]
        missing = []
        for name, file in wanted.files.items():
            if name not in entry_points and not (self.files.get(name) == file and self.has_intact(name)):
                missing.append(name)
        has_wanted_manifest = self.manifest is not None and self.manifest.to_bytes() == wanted.to_bytes()
        if has_wanted_manifest and not missing and all(map(self.has_intact, entry_points)):
            return []
        return missing + entry_points

    def mark_unfinished(self, manifest: Manifest) -> None:
        """Give the folder this manifest, marked unfinished, and a card that stops `datasets`."""
        unfinished = manifest.model_copy(update={"finished": False})
        with self._workspace.exclusive_access():  # Parallel runs of `embed` all mark the same folder.
            # A new folder is built aside and renamed, so that it never exists without its marks.
            folder = self.path if self.path.is_dir() else self._workspace.make_temporary_path()
            write_atomically(folder / MANIFEST_FILE, unfinished.to_bytes(), self._workspace.scratch)
            write_atomically(
                folder / CARD_FILE, render_unfinished_card(self._command), self._workspace.scratch
            )
            if folder != self.path:
                folder.replace(self.path)
        self._set_manifest(unfinished)

    def remove(self, names: Iterable[str]) -> None:
        """Remove these files, entry points first, and the subfolders that this leaves empty."""
        removable = set(names) - {CARD_FILE}  # The card marks the folder as unfinished.
        for name in sorted(removable, key=lambda name: (name not in self._entry_points, name)):
            (self.path / name).unlink(missing_ok=True)
            for subfolder in Path(name).parents[:-1]:
                with suppress(OSError):  # It still holds other files.
                    (self.path / subfolder).rmdir()

    def move_in(self, source: Path, name: str) -> None:
        """Move a file from the workspace into the folder. The file must be flushed to the disk already."""
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        move_atomically(source, self.path / name)

    def write(self, name: str, content: bytes) -> None:
        """Write a small file into the folder."""
        write_atomically(self.path / name, content, self._workspace.scratch)

    def finish(self, manifest: Manifest) -> None:
        """Write the final manifest, which opens the folder to its readers."""
        self.write(MANIFEST_FILE, manifest.to_bytes())
        self._set_manifest(manifest)

    def _set_manifest(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._recorded_at_ns = 0
        self._intact.clear()
