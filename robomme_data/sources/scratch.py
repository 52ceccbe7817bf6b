"""Make and clean up the folders into which archives are unpacked.

out/.robomme/.archives/       The shared folder. Later runs find the index of each archive here.
    unpacked-<random>/        The folder of one run, which is removed when that run ends.
    unpacked-<random>.lock    The lock that this run holds until then.
"""

import shutil
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

from robomme_data.core.files import require_disk_space
from robomme_data.core.locks import Lock


class ScratchSpace:
    """The folders for unpacked files. They are made on first use, so a source without archives gets none.

    Args:
        private_folder: The folder in which to work. With None, a temporary folder is used, and `close`
            removes all of it.
    """

    def __init__(self, private_folder: Path | None) -> None:
        self._private_folder = private_folder
        self._cleanup = ExitStack()

    def close(self) -> None:
        """Remove what this run has unpacked."""
        self._cleanup.close()

    @cached_property
    def shared_folder(self) -> Path:
        """The folder that later runs find again."""
        if self._private_folder is None:
            return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="robomme-data-")))
        folder = self._private_folder / ".archives"  # No dataset's name starts with a dot.
        # A run that fails early must not leave an empty output folder behind.
        new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
        self._cleanup.callback(_remove_while_empty, new_folders)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    @cached_property
    def run_folder(self) -> Path:
        """The folder that only this run uses."""
        _remove_folders_of_killed_runs(self.shared_folder)
        folder = self.shared_folder / f"unpacked-{uuid.uuid4().hex}"
        lock_file = folder.with_suffix(".lock")
        # The cleanup runs in reverse: it removes the folder, releases the lock and removes the lock file.
        self._cleanup.callback(lock_file.unlink, missing_ok=True)
        self._cleanup.enter_context(Lock(lock_file))
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        folder.mkdir()
        return folder

    def require_space(self, needed: int) -> None:
        """Raise `DataError` if the disk has fewer than `needed` free bytes."""
        if not needed:
            return
        advice = "The space is for unpacking an archive. Free some"
        if self._private_folder is None:
            advice += ", or set TMPDIR to a folder on a larger disk"
        require_disk_space(self._private_folder or Path(tempfile.gettempdir()), needed, f"{advice}.")


def _remove_folders_of_killed_runs(shared_folder: Path) -> None:
    for folder in shared_folder.glob("unpacked-*/"):
        lock_file = folder.with_suffix(".lock")
        with suppress(OSError):  # Another run may be removing the same folder.
            if folder.is_dir() and not Lock(lock_file).is_taken():
                shutil.rmtree(folder, ignore_errors=True)
                lock_file.unlink(missing_ok=True)


def _remove_while_empty(folders: Sequence[Path]) -> None:
    """Remove these folders in order, and stop at the first that is not empty."""
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
