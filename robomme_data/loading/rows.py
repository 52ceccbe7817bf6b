"""`load_dataset`: the Arrow folder as a dataset of the `datasets` library, memory-mapped in place."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import datasets
import pyarrow as pa
from datasets.table import MemoryMappedTable, concat_tables

from robomme_data.core.digests import digest_values
from robomme_data.core.errors import make_choice_error
from robomme_data.core.files import get_cache_folder, write_atomically
from robomme_data.loading.selection import choose_episodes
from robomme_data.storage.dataset import Folder
from robomme_data.storage.finding import locate
from robomme_data.storage.formats.arrow import ArrowStore
from robomme_data.storage.kinds import ARROW
from robomme_data.storage.registry import open_store

_SPLIT = "train"


def load_dataset(
    source: str | PathLike[str],
    *,
    split: str | None = None,
    episodes: int | slice | Iterable[int] | None = None,
    revision: str | None = None,
) -> datasets.DatasetDict | datasets.Dataset:
    """Open the converted rows, one for each step. Nothing is copied, and frames are decoded on access.

    Args:
        source: A dataset's folder, name or Hub id.
        split: None, or "train", which is the only split.
        episodes: The `episode_index` values to use. From the Hub, only their shards are fetched.
        revision: The commit, tag or branch of a Hub id.

    Returns:
        A `datasets.Dataset` if `split` is given, and otherwise a `DatasetDict` with the split "train".
    """
    if split is not None and str(split) != _SPLIT:
        raise make_choice_error("split", split, [_SPLIT])
    folder = locate(source, ARROW, revision=revision, fetch=False)
    chosen = choose_episodes(episodes, len(folder.info.episodes))
    folder.fetch(None if episodes is None else chosen)

    store = open_store(folder)
    assert isinstance(store, ArrowStore)
    link_folder = _make_link_folder(folder)
    tables = [_map_shard(_Shard(store, episode), link_folder) for episode in chosen]
    dataset = datasets.Dataset(
        concat_tables(tables),
        split=datasets.NamedSplit(_SPLIT),
        fingerprint=digest_values(folder.manifest.fingerprint, list(chosen))[:16],
    )
    if split is None:
        return datasets.DatasetDict({_SPLIT: dataset})
    return dataset


@dataclass(frozen=True)
class _Shard:
    """The file of one episode. Iterating gives its memory-mapped record batches."""

    store: ArrowStore
    episode: int

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return iter(self.store.batches(self.episode))

    def __deepcopy__(self, memo: object) -> "_Shard":
        """Return this object, since `datasets` copies a table's replays at every change of the table."""
        return self


def _map_shard(shard: _Shard, link_folder: Path) -> MemoryMappedTable:
    """Return the table of one shard, in a form that refuses to be unpickled after a new conversion.

    `datasets` pickles a table as a path and a list of "replays", the calls to repeat on what the path holds.
    With the path alone, a worker process would silently read whatever was converted there since. So the
    first replay reads the rows through the store, which checks the folder when it is unpickled.
    """
    shard_path = shard.store.file(shard.store.target.name_table_file(shard.episode))
    table = pa.Table.from_batches(shard)
    link = link_folder / shard_path.name
    _make_link(link, shard_path, table.schema)
    return MemoryMappedTable(table, str(link), replays=[("from_batches", (shard,), {})])


def _make_link_folder(folder: Folder) -> Path:
    """Return a writable folder in the user's cache for links to the shards.

    `datasets` writes the results of `shuffle`, `filter` and `map` beside a table's file. If that file is a
    link in the cache, those results stay out of the dataset.
    """
    link_folder = (
        get_cache_folder() / "datasets" / digest_values(folder.path, folder.manifest.fingerprint)[:16]
    )
    try:
        link_folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=link_folder).close()
    except OSError:  # The home folder is read-only on some compute nodes.
        return Path(tempfile.mkdtemp(prefix="robomme-data-"))
    return link_folder


def _make_link(link: Path, shard_path: Path, schema: pa.Schema) -> None:
    try:
        link.symlink_to(shard_path)
    except FileExistsError:
        pass
    except (OSError, NotImplementedError):
        # This file system has no links. An empty table will do, since the rows come from the store.
        if not link.exists():
            stream = pa.BufferOutputStream()
            pa.ipc.new_stream(stream, schema).close()
            write_atomically(link, stream.getvalue().to_pybytes())
