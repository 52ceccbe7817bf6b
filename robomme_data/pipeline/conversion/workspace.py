"""`out/.robomme/NAME/`: what lets a conversion resume.

Every finished file is known by its checksum. It waits under `staged/` until a folder takes it, and a
later run finds it again through that folder's manifest. A receipt says which files an episode gave.
"""

import io
import secrets
import shutil
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.annotations import Segment
from robomme_data.core.digests import digest_of
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import ENCODING_VERSION, Checksum, flush_to_disk, write_atomically
from robomme_data.core.locks import Lock
from robomme_data.core.media.frames import FrameKind, ImageCodec
from robomme_data.core.media.video_settings import VideoSettings
from robomme_data.sources.files import FileState
from robomme_data.storage.formats.arrow import Stamp
from robomme_data.storage.formats.target import VideoSpan
from robomme_data.storage.manifest import Record

PRIVATE_FOLDER = ".robomme"


class ShardReceipt(Record):
    file: Checksum
    image_codec: ImageCodec
    stamp: Stamp


class VideoReceipt(Record):
    files: dict[VideoSpan, dict[str, Checksum]]  # then by camera
    histograms: Checksum
    settings: VideoSettings


class LabelReceipt(Record):
    """Per-step labels, which are too slow to read while planning."""

    file: Checksum | None = None
    names: tuple[str, ...] = ()
    segments: tuple[Segment, ...] = ()
    problems: tuple[Problem, ...] = ()


class Receipt(Record):
    encoding: int
    source_state: tuple[
        FileState | str | None, ...
    ]  # of each file that the episode depends on, and its reader
    source_digests: dict[str, str]  # by column
    state: Checksum
    action: Checksum
    execution_start: int
    frame_kinds: dict[FrameKind, int]
    labels: LabelReceipt | None = None
    shard: ShardReceipt | None = None
    videos: VideoReceipt | None = None

    @property
    def private_files(self) -> list[Checksum]:
        """Those that no folder takes, and that stay for the next run."""
        optional = (
            self.labels.file if self.labels else None,
            self.videos.histograms if self.videos else None,
        )
        return [self.state, self.action, *filter(None, optional)]


def recordings_digest(receipts: Sequence[Receipt]) -> str:
    return digest_of([(receipt.state.sha256, receipt.action.sha256) for receipt in receipts])[:16]


@dataclass(frozen=True)
class Workspace:
    out: Path
    name: str
    claim: str = "all"  # converters that run side by side each have their own scratch folder

    @property
    def root(self) -> Path:
        return self.out / PRIVATE_FOLDER / self.name

    @property
    def scratch(self) -> Path:
        return self.root / "scratch" / self.claim

    def prepare(self) -> None:
        self.clear_scratch()
        for folder in (self.scratch, self.root / "staged", self.root / "receipts"):
            folder.mkdir(parents=True, exist_ok=True)

    def clear_scratch(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    def temporary(self) -> Path:
        return self.scratch / uuid.uuid4().hex

    def staged(self, file: Checksum) -> Path:
        return self.root / "staged" / file.sha256

    def stage_file(self, temporary: Path) -> Checksum:
        """Take a file's checksum, and flush it before a receipt can vouch for it."""
        with ThreadPoolExecutor(1) as thread:  # the processor works while the disk does
            flushing = thread.submit(flush_to_disk, temporary)
            file = Checksum.of_file(temporary)
            flushing.result()
        temporary.replace(self.staged(file))
        return file

    def stage_bytes(self, content: bytes) -> Checksum:
        file = Checksum.of_bytes(content)
        write_atomically(self.staged(file), content, self.scratch)
        return file

    def stage_array(self, values: NDArray[Any]) -> Checksum:
        buffer = io.BytesIO()
        np.save(buffer, np.ascontiguousarray(values), allow_pickle=False)
        return self.stage_bytes(buffer.getvalue())

    def load_array(self, file: Checksum) -> NDArray[Any]:
        values: NDArray[Any] = np.load(self.staged(file), allow_pickle=False)
        return values

    def read_receipt(self, key: str) -> Receipt | None:
        try:
            receipt = Receipt.model_validate_json(self._receipt_path(key).read_bytes())
        except (OSError, ValueError):
            return None  # the episode is simply encoded again
        return receipt if receipt.encoding == ENCODING_VERSION else None

    def write_receipt(self, key: str, receipt: Receipt) -> None:
        write_atomically(self._receipt_path(key), receipt.model_dump_json().encode(), self.scratch)

    def keep_only(self, receipts: dict[str, Receipt]) -> None:
        """Once the folders are finished, drop all that no later run can use."""
        kept = {self._receipt_path(key) for key in receipts}
        kept |= {self.staged(file) for receipt in receipts.values() for file in receipt.private_files}
        for path in (*self.root.glob("receipts/*"), *self.root.glob("staged/*")):
            if path not in kept:
                path.unlink()
        shutil.rmtree(self.root / "scratch", ignore_errors=True)

    def _receipt_path(self, key: str) -> Path:
        return self.root / "receipts" / f"{key}.json"


@contextmanager
def claim(workspace: Workspace) -> Iterator[None]:
    """Claims named `I-of-N` with the same N may run side by side. Any other pair overlaps."""
    folder = workspace.root / "claims"
    folder.mkdir(parents=True, exist_ok=True)
    own = Lock(folder / f"{workspace.claim}.lock")
    with _gate(workspace):
        others = (
            Lock(path.with_suffix(".lock"))
            for path in folder.iterdir()
            if _overlap(path.stem, workspace.claim)
        )
        held = next((lock for lock in others if lock.is_held()), None)
        if held or not own.try_acquire():
            cause = "another converter is already running on these episodes"
            raise DataError(Problem(workspace.out / workspace.name, cause, advice=(held or own).advice))
    try:
        yield
    finally:
        own.release()


def shared_blind_key(workspace: Workspace, preferred: str | None) -> str:
    """`preferred`, else the key of an earlier or parallel run, else a new one; kept for the next run."""
    path = workspace.root / "blind-key"
    with _gate(workspace):
        key = preferred or (path.read_text("utf-8") if path.exists() else secrets.token_hex(16))
        write_atomically(path, key.encode(errors="replace"))
    return key


def _gate(workspace: Workspace) -> Lock:
    return Lock(workspace.root / "gate.lock")


def _overlap(first: str, second: str) -> bool:
    return first == second or first.partition("-of-")[2] != second.partition("-of-")[2]
