"""Read spans of rows from an Arrow folder's shards, which are on disk or still on the Hub."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.hub import explain_hub_errors
from robomme_data.loading.row_spans import RowSpan
from robomme_data.storage.formats.arrow import ArrowStore
from robomme_data.storage.hub import Repository


@dataclass(frozen=True)
class RowReader:
    """A reader of record batches. It refuses to be unpickled after a new conversion, as its store does.

    Attributes:
        store: The store of the folder.
        repository: For a folder on the Hub, the repository and commit that have the shards.
        columns: The columns to return, or None for all.
    """

    store: ArrowStore
    repository: Repository | None
    columns: Sequence[str] | None = None

    def __deepcopy__(self, memo: object) -> "RowReader":
        """Return this object, since `datasets` copies it at every change of a dataset."""
        return self

    def read_schema(self, episode: int) -> pa.Schema:
        """Return the schema of an episode's shard, with all columns."""
        if self._is_on_disk(episode):
            return self.store.batches(episode)[0].schema
        with self._open_on_hub(episode) as stream:
            return stream.schema

    def read_batches(self, span: RowSpan) -> Iterator[pa.RecordBatch]:
        """Yield the record batches of a span. A shard on disk is memory-mapped."""
        first_step = 0
        for batch in self._read_shard(span.episode):
            start = max(span.start - first_step, 0)
            stop = min(span.stop - first_step, len(batch))
            first_step += len(batch)
            if start < stop:
                selected = batch if self.columns is None else batch.select(self.columns)
                is_whole = stop - start == len(batch)  # Even a slice of all rows takes memory.
                yield selected if is_whole else selected.slice(start, stop - start)
            if first_step >= span.stop:
                return

    def read_rows(self, spans: Sequence[RowSpan]) -> Iterator[dict[str, Any]]:
        """Yield each row as a dict. Its frames are still encoded."""
        for span in spans:
            for batch in self.read_batches(span):
                yield from batch.to_pylist()

    def _read_shard(self, episode: int) -> Iterator[pa.RecordBatch]:
        if self._is_on_disk(episode):
            yield from self.store.batches(episode)
            return
        rows = 0
        with self._open_on_hub(episode) as stream:
            for batch in stream:
                rows += len(batch)
                yield batch
            length = self.store.info.episodes[episode].length
            if rows < length:  # A stream that is cut between two batches looks complete to Arrow.
                path = Path(self._name_on_hub(episode))
                raise DataError(Problem(path, f"has {rows} rows, not {length}", advice="Publish it again."))

    def _is_on_disk(self, episode: int) -> bool:
        if self.repository is None:
            return True
        return (self.store.folder.path / self.store.target.name_table_file(episode)).exists()

    def _name_on_hub(self, episode: int) -> str:
        """Return a path such as `datasets/me/cups@COMMIT/data/chunk-000/episode-000000.arrow`."""
        assert self.repository is not None
        name = self.store.target.name_table_file(episode)
        return f"datasets/{self.repository.id}@{self.repository.revision}/{name}"

    @contextmanager
    def _open_on_hub(self, episode: int) -> Iterator[pa.RecordBatchReader]:
        """Open a shard that is transferred while it is read, and is not stored."""
        from huggingface_hub import HfFileSystem

        assert self.repository is not None
        failure = f"episode {episode} could not be streamed"
        with (
            explain_hub_errors(self.repository.id, failure),
            HfFileSystem().open(self._name_on_hub(episode)) as file,
        ):
            yield pa.ipc.open_stream(file)
