"""The Arrow folder as a `datasets` dataset, memory-mapped in place."""

import ctypes
import mmap
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from os import PathLike
from pathlib import Path

import datasets
import pyarrow as pa
from datasets.table import MemoryMappedTable, concat_tables

from robomme_data.core.digests import digest_of
from robomme_data.core.files import cache_folder, write_atomically
from robomme_data.dataset.dataset import Folder
from robomme_data.dataset.finding import locate
from robomme_data.errors import DataError, Problem, unknown_choice
from robomme_data.formats.arrow import Arrow
from robomme_data.formats.target import Store
from robomme_data.kinds import ARROW
from robomme_data.loaders.selection import chosen_episodes

_SPLIT = "train"


def load_dataset(
    source: str | PathLike[str],
    *,
    split: str | None = None,
    episodes: int | slice | Iterable[int] | None = None,
    revision: str | None = None,
) -> datasets.DatasetDict | datasets.Dataset:
    """Open converted rows. Frames decode on access, and nothing is copied.

    Args:
        source: A dataset's folder, name or Hub id.
        split: None gives a `DatasetDict` with the one split "train", and "train" gives that `Dataset`.
        episodes: The `episode_index` values to use. From the Hub, only their shards are fetched.
        revision: The commit, tag or branch of a Hub id.
    """
    if split is not None and str(split) != _SPLIT:
        raise unknown_choice("split", split, [_SPLIT])
    folder = locate(source, ARROW, revision=revision, fetch=False)
    chosen = chosen_episodes(episodes, len(folder.info.episodes))
    folder.fetch(None if episodes is None else chosen)
    store, links = Arrow().store(folder), _link_folder(folder)
    rows = datasets.Dataset(
        concat_tables([_Shard(store, store.target.table_name(episode)).mapped(links) for episode in chosen]),
        split=datasets.NamedSplit(_SPLIT),
        fingerprint=digest_of(folder.manifest.fingerprint, list(chosen))[:16],
    )
    return datasets.DatasetDict({_SPLIT: rows}) if split is None else rows


def _link_folder(folder: Folder) -> Path:
    """`datasets` writes the results of `shuffle`, `filter` and `map` beside the files that it maps.

    Mapping the shards through links in the user's cache keeps those results out of the dataset.
    """
    links = cache_folder() / "datasets" / digest_of(folder.path, folder.manifest.fingerprint)[:16]
    try:
        links.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=links).close()
    except OSError:  # a read-only home, as on some compute nodes
        return Path(tempfile.mkdtemp(prefix="robomme-data-"))
    return links


@lru_cache(maxsize=16)
def _schema(message: bytes) -> pa.Schema:
    """One for all shards, since it takes as much memory as a record batch."""
    return pa.ipc.read_schema(pa.py_buffer(message))


def _release_pages(mapped: pa.Buffer) -> None:
    """With each batch's header, Linux maps the 64 kB around it, which would count against the process.

    Python's own `mmap` could do this, but it holds a file open for each shard.
    """
    if sys.platform == "linux":
        _libc().madvise(ctypes.c_void_p(mapped.address), ctypes.c_size_t(mapped.size), mmap.MADV_DONTNEED)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@dataclass(frozen=True)
class _Shard:
    """A shard's record batches. Like its store, it refuses to be unpickled after a reconversion."""

    store: Store
    name: str

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        path = self.store.file(self.name)
        try:
            with pa.memory_map(str(path)) as file:
                whole = file.read_buffer()
            first, *messages = pa.ipc.MessageReader.open_stream(whole)
            schema = _schema(first.serialize().to_pybytes())
            batches = [pa.ipc.read_record_batch(message, schema) for message in messages]
        except (pa.ArrowException, OSError, ValueError) as error:
            raise DataError(Problem(path, f"damaged shard ({error})", advice="Convert again.")) from error
        self.store.require_unchanged()  # in case it was replaced just now
        _release_pages(whole)
        return iter(batches)

    def __deepcopy__(self, memo: object) -> "_Shard":
        return self

    def mapped(self, links: Path) -> MemoryMappedTable:
        """`datasets` pickles a table as a path and the steps to replay on it, and so does each derived table.

        Our first step replaces what the path holds with this shard, so the check travels with all of them.
        """
        table, link = pa.Table.from_batches(self), links / Path(self.name).name
        try:
            link.symlink_to(self.store.folder.path / self.name)
        except FileExistsError:
            pass
        except (OSError, NotImplementedError):  # no symlinks here, so a table without rows holds the place
            if not link.exists():
                empty = pa.BufferOutputStream()
                pa.ipc.new_stream(empty, table.schema).close()
                write_atomically(link, empty.getvalue().to_pybytes())
        return MemoryMappedTable(table, str(link), [("from_batches", (self,), {})])
