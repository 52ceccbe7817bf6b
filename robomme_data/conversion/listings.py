"""Staging a folder's files, unless an earlier run made them from the very same episodes."""

from collections.abc import Callable, Mapping, Sequence

from robomme_data.conversion.dataset_run import DatasetRun
from robomme_data.conversion.workspace import Receipt
from robomme_data.core.atomic import write_atomically
from robomme_data.core.digests import Checksum, code_digest, digest_of
from robomme_data.core.manifest import DOCUMENTS, DatasetInfo, fingerprint_of, holds_answers
from robomme_data.writers.encoded import FolderFiles


class Listings:
    def __init__(self, run: DatasetRun, info: DatasetInfo, receipts: Sequence[Receipt]) -> None:
        self._folders, self._workspace = run.folders, run.workspace
        encoded = [digest_of(receipt.shard, receipt.videos) for receipt in receipts]
        self._inputs = digest_of(code_digest(), info.model_dump_json(), encoded)  # of every policy folder

    def staged(self, kind: str, contents: Callable[[], FolderFiles]) -> dict[str, Checksum]:
        """The folder's files but for its documents, each of them staged or in place."""
        mark = self._workspace.root / "listings" / kind
        in_place = self._folders.by_kind[kind].files
        files = {name: in_place[name] for name in in_place if name not in DOCUMENTS}
        is_current = not holds_answers(kind) and mark.is_file() and mark.read_bytes() == self._mark(files)
        if not (is_current and all(map(self._folders.find, files.values()))):
            files = {name: self.stage(content) for name, content in contents()}
            write_atomically(mark, self._mark(files), self._workspace.scratch)
        return files

    def stage(self, content: bytes | Checksum) -> Checksum:
        if isinstance(content, Checksum):
            return content
        file = Checksum.of_bytes(content)
        return file if self._folders.find(file) else self._workspace.stage_bytes(content)

    def _mark(self, files: Mapping[str, Checksum]) -> bytes:
        return digest_of(self._inputs, fingerprint_of(files)).encode()
