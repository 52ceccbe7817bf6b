"""The Arrow folder as a `datasets` dataset, memory-mapped in place."""

import tempfile
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import datasets
import pyarrow as pa
from datasets.table import MemoryMappedTable, Table, concat_tables

from robomme_data.core.digests import digest_of
from robomme_data.core.errors import unknown_choice
from robomme_data.core.files import cache_folder, write_atomically
from robomme_data.loading.lazy_table import LazyTable, Rows
from robomme_data.loading.selection import chosen_episodes
from robomme_data.storage.dataset import Folder
from robomme_data.storage.finding import locate
from robomme_data.storage.formats.arrow import Arrow, ArrowStore, rows_a_batch
from robomme_data.storage.kinds import ARROW

_SPLIT = "train"
_MAX_HELD_BATCHES = 6000  # about 140 MB. A larger dataset maps its record batches only as they are read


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
        _table(Rows(store, chosen), links),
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


def _table(rows: Rows, links: Path) -> Table:
    """`datasets` pickles a table as a path and the steps to replay on it, and so does each derived table.

    Our first step replaces what the path holds with our rows, whose store refuses to be unpickled after a
    reconversion. So that check travels with all of them.
    """
    store = rows.store
    for episode in rows.episodes:
        store.file(store.target.table_name(episode))  # which names a missing or a cut file
    if len(rows.episodes) + rows.count // rows_a_batch(store.info.features) > _MAX_HELD_BATCHES:
        return LazyTable(rows, _link(store, rows.episodes[0], links), range(rows.count))
    return concat_tables([_held_shard(store, episode, links) for episode in rows.episodes])


def _held_shard(store: ArrowStore, episode: int, links: Path) -> MemoryMappedTable:
    rows = Rows(store, [episode])
    table = pa.Table.from_batches(rows)
    return MemoryMappedTable(table, _link(store, episode, links), [("from_batches", (rows,), {})])


def _link(store: ArrowStore, episode: int, links: Path) -> str:
    name = store.target.table_name(episode)
    link = links / Path(name).name
    try:
        link.symlink_to(store.folder.path / name)
    except FileExistsError:
        pass
    except (OSError, NotImplementedError):  # no symlinks here, so a table without rows holds the place
        if not link.exists():
            empty = pa.BufferOutputStream()
            pa.ipc.new_stream(empty, store.rest_of_batch(episode, 0).schema).close()
            write_atomically(link, empty.getvalue().to_pybytes())
    return str(link)
