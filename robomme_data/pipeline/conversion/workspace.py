"""Manage the workspace: the private folder `out/.robomme/NAME/`, which lets `convert` and `embed` resume.

receipts/   For each finished episode, a *receipt* lists the checksums of the files that it gave.
staged/     A finished file waits here, named by its checksum, until an output folder takes it.
scratch/    Files are written here first. Each run has a subfolder of its own.
claims/     A run holds a lock here, its *claim*, so that no other run works on the same episodes.
"""

import io
import secrets
import shutil
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import Checksum, flush_to_disk, write_atomically
from robomme_data.core.locks import Lock
from robomme_data.pipeline.share import Share

PRIVATE_FOLDER = ".robomme"

_Receipt = TypeVar("_Receipt", bound=BaseModel)


@dataclass(frozen=True)
class Workspace:
    """The private folder of one dataset, or of one feature folder.

    Attributes:
        out: The output folder.
        name: The name of the dataset or of the feature folder.
        claim: The episodes that this run works on: "all", or a share such as "0-of-4".
    """

    out: Path
    name: str
    claim: str = "all"

    @property
    def root(self) -> Path:
        """The workspace's folder."""
        return self.out / PRIVATE_FOLDER / self.name

    @property
    def scratch(self) -> Path:
        """The folder for this run's temporary files."""
        return self.root / "scratch" / self.claim

    def make_temporary_path(self) -> Path:
        """Return a path in the scratch folder that nothing has yet."""
        return self.scratch / uuid.uuid4().hex

    def exclusive_access(self) -> Lock:
        """Return the lock for a short step that parallel runs must take one at a time."""
        return Lock(self.root / "gate.lock")

    def get_staged_path(self, file: Checksum) -> Path:
        """Return the path that a file has while it is staged."""
        return self.root / "staged" / file.sha256

    def stage_file(self, temporary: Path) -> Checksum:
        """Stage a temporary file. It is flushed first, so that it is on disk before its receipt."""
        with ThreadPoolExecutor(1) as thread:  # The processor takes the checksum while the disk writes.
            flushing = thread.submit(flush_to_disk, temporary)
            file = Checksum.of_file(temporary)
            flushing.result()
        temporary.replace(self.get_staged_path(file))
        return file

    def stage_bytes(self, content: bytes) -> Checksum:
        """Stage a file with this content."""
        file = Checksum.of_bytes(content)
        write_atomically(self.get_staged_path(file), content, self.scratch)
        return file

    def stage_array(self, values: NDArray[Any]) -> Checksum:
        """Stage an array as a `.npy` file."""
        buffer = io.BytesIO()
        np.save(buffer, np.ascontiguousarray(values), allow_pickle=False)
        return self.stage_bytes(buffer.getvalue())

    def load_array(self, file: Checksum) -> NDArray[Any]:
        """Read an array that `stage_array` wrote."""
        values: NDArray[Any] = np.load(self.get_staged_path(file), allow_pickle=False)
        return values

    def get_receipt_path(self, key: str) -> Path:
        """Return the path of an episode's receipt."""
        return self.root / "receipts" / f"{key}.json"

    def read_receipt(self, key: str, receipt_type: type[_Receipt]) -> _Receipt | None:
        """Return an episode's receipt, or None if it is missing or damaged."""
        try:
            return receipt_type.model_validate_json(self.get_receipt_path(key).read_bytes())
        except (OSError, ValueError):
            return None

    def write_receipt(self, key: str, receipt: BaseModel) -> None:
        """Record that an episode is done. Its files must be on the disk already."""
        write_atomically(self.get_receipt_path(key), receipt.model_dump_json().encode(), self.scratch)

    def keep_only(self, receipt_keys: Iterable[str], staged_files: Iterable[Checksum]) -> None:
        """Delete all other receipts and staged files, and the scratch folders of all runs."""
        kept = {*map(self.get_receipt_path, receipt_keys), *map(self.get_staged_path, staged_files)}
        for path in (*self.root.glob("receipts/*"), *self.root.glob("staged/*")):
            if path not in kept:
                path.unlink()
        shutil.rmtree(self.root / "scratch", ignore_errors=True)

    def settle_blind_key(self, known_key: str | None) -> str:
        """Store and return the key for `--blind`: `known_key`, another run's key, or a new one."""
        path = self.root / "blind-key"
        with self.exclusive_access():
            if known_key:
                key = known_key
            elif path.exists():
                key = path.read_text("utf-8")
            else:
                key = secrets.token_hex(16)
            write_atomically(path, key.encode(errors="replace"))
        return key


@contextmanager
def claim_workspace(out: Path, name: str, share: Share | None) -> Iterator[Workspace]:
    """Yield a workspace that is ready for writing. Raise `DataError` if another run could overlap."""
    workspace = Workspace(out, name, f"{share.index}-of-{share.count}" if share else "all")
    lock = _take_claim(workspace)
    try:
        shutil.rmtree(workspace.scratch, ignore_errors=True)  # A killed run may have left files.
        for folder in (workspace.scratch, workspace.root / "staged", workspace.root / "receipts"):
            folder.mkdir(parents=True, exist_ok=True)
        yield workspace
    finally:
        shutil.rmtree(workspace.scratch, ignore_errors=True)
        lock.release()


def _take_claim(workspace: Workspace) -> Lock:
    folder = workspace.root / "claims"
    folder.mkdir(parents=True, exist_ok=True)
    with workspace.exclusive_access():
        for claim in sorted({path.stem for path in folder.iterdir()}):
            rival = Lock(folder / f"{claim}.lock")
            if _can_overlap(claim, workspace.claim) and rival.is_taken():
                raise _make_already_running_error(workspace, rival)
        lock = Lock(folder / f"{workspace.claim}.lock")
        if not lock.try_acquire():
            raise _make_already_running_error(workspace, lock)
    return lock


def _can_overlap(first_claim: str, second_claim: str) -> bool:
    """Return False only for two different shares with the same count, such as 0-of-4 and 1-of-4."""
    _, _, first_count = first_claim.partition("-of-")
    _, _, second_count = second_claim.partition("-of-")
    return first_claim == second_claim or first_count != second_count


def _make_already_running_error(workspace: Workspace, lock: Lock) -> DataError:
    cause = "another converter is already running on these episodes"
    return DataError(Problem(workspace.out / workspace.name, cause, advice=lock.advice))
