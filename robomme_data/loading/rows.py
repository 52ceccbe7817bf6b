"""`load_dataset`: the Arrow folder as a dataset of the `datasets` library, memory-mapped or streamed."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import datasets
import pyarrow as pa
from datasets.table import MemoryMappedTable

from robomme_data.core.digests import digest_values
from robomme_data.core.errors import UsageError, as_flag, make_choice_error
from robomme_data.core.files import get_cache_folder, write_atomically
from robomme_data.loading.row_reader import RowReader
from robomme_data.loading.row_spans import TRAIN, RowSpan, find_row_spans
from robomme_data.loading.selection import choose_episodes
from robomme_data.storage.dataset import Folder
from robomme_data.storage.finding import locate
from robomme_data.storage.formats.arrow import ArrowStore
from robomme_data.storage.kinds import ARROW
from robomme_data.storage.registry import open_store

_Split: TypeAlias = str | datasets.NamedSplit | datasets.ReadInstruction
_Rows: TypeAlias = datasets.Dataset | datasets.IterableDataset

_CHOOSE_EPISODES = "Choose episodes with episodes=[0, 1]."
_NOTHING_TO_PREPARE = "Leave it out: the files are read where they are, and nothing is prepared."
# These are the other keywords of `datasets.load_dataset`, each with what to do in its place.
_ADVICE_BY_KEYWORD = {
    "name": "A dataset has one config. For the tables of answers, call load_analysis.",
    "data_dir": _CHOOSE_EPISODES,
    "data_files": _CHOOSE_EPISODES,
    "filters": f"{_CHOOSE_EPISODES} For other conditions, call .filter() on the result.",
    "features": "Call .cast() or .cast_column() on the result.",
    "token": "Run `hf auth login`, or set HF_TOKEN.",
    "cache_dir": "Local files are read where they are. For downloads, set HF_HUB_CACHE.",
    "download_mode": "Leave it out: the newest revision is loaded, unless you pass revision=.",
    "download_config": "Set the variables of huggingface_hub, such as HF_TOKEN or HF_HUB_OFFLINE.",
    "storage_options": "Only local folders and the Hub are read, so download the folder first.",
    "verification_mode": "Run `robomme-data verify` to check the files.",
    "keep_in_memory": "For a copy in memory, call .flatten_indices(keep_in_memory=True) on the result.",
    "trust_remote_code": "Leave it out: a dataset has no code.",
    "num_proc": _NOTHING_TO_PREPARE,
    "save_infos": _NOTHING_TO_PREPARE,
}


def load_dataset(
    source: str | PathLike[str],
    *,
    split: _Split | Sequence[_Split] | Mapping[str, _Split] | None = None,
    streaming: bool = False,
    columns: str | Iterable[str] | None = None,
    episodes: int | slice | Iterable[int] | None = None,
    revision: str | None = None,
    **unsupported: object,
) -> datasets.DatasetDict | datasets.IterableDatasetDict | _Rows | list[_Rows]:
    """Open the converted rows, one for each step. Nothing is copied, and frames are decoded on access.

    From the Hub, only the shards of the selected rows are downloaded. Without `streaming`, every selected
    episode is opened at once, which takes about 0.1 MB of memory for each. For tens of thousands of episodes,
    select fewer rows or columns, or stream them.

    Args:
        source: A dataset's folder, name or Hub id. Any of its folders gives the rows that a policy may see;
            `load_analysis` gives the answers.
        split: "train", which is the only split, or a slice of it as in `datasets`: "train[:10]",
            "train[-20%:]" or "train[:10]+train[50:60]". It may also be a list or a dict of those. A slice
            counts rows, so it can divide an episode. To hold out whole episodes, use `episodes`.
        streaming: Whether to return an `IterableDataset`, which reads each episode when its turn comes.
            From the Hub it stores no shard. For `shuffle`, `shard` and workers, each episode is one shard.
        columns: The columns to keep, in this order. The default is all.
        episodes: The `episode_index` values to use. A slice in `split` counts only their rows.
        revision: The commit, tag or branch of a Hub id.
        unsupported: Any other keyword of `datasets.load_dataset` raises a `TypeError` that says what to do.

    Returns:
        A `datasets.Dataset` for one split, and a list of them for a list. Without `split`, or for a dict,
        a `DatasetDict`. With `streaming`, an `IterableDataset` or an `IterableDatasetDict` in their place.
    """
    _refuse_keywords(unsupported)
    streaming = as_flag("streaming", streaming)
    folder = locate(source, ARROW, revision=revision, fetch=False)
    lengths = [episode.length for episode in folder.info.episodes]
    chosen = choose_episodes(episodes, len(lengths))
    names = _list_column_names(columns)
    store = open_store(folder)
    assert isinstance(store, ArrowStore)
    reader = RowReader(store, folder.repository)

    def open_split(one_split: object) -> _Rows:
        spans = find_row_spans(one_split, chosen, lengths)
        return _stream_rows(reader, spans, names) if streaming else _map_rows(reader, spans, names)

    if split is None:
        split = {TRAIN: TRAIN}
    if isinstance(split, Mapping):
        dict_class = datasets.IterableDatasetDict if streaming else datasets.DatasetDict
        return dict_class({name: open_split(one_split) for name, one_split in split.items()})
    if isinstance(split, list | tuple):
        return [open_split(one_split) for one_split in split]
    return open_split(split)


def _refuse_keywords(keywords: Iterable[str]) -> None:
    for keyword in keywords:
        message = f"robomme_data.load_dataset() got an unexpected keyword argument {keyword!r}."
        advice = _ADVICE_BY_KEYWORD.get(keyword, "It takes split, streaming, columns, episodes and revision.")
        raise TypeError(f"{message} {advice}")


def _list_column_names(columns: Any) -> list[str] | None:
    if columns is None:
        return None
    if isinstance(columns, str):
        return [columns]
    names = list(columns) if isinstance(columns, Iterable) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"columns must be a name or a list of names, not {columns!r}")
    return list(dict.fromkeys(map(str, names)))


def _select_features(schema: pa.Schema, names: Sequence[str] | None) -> datasets.Features:
    """Return the types of the named columns, or of all. Refuse a name that the schema lacks."""
    features = datasets.Features.from_arrow_schema(schema)
    for name in names or ():
        if name not in features:
            raise make_choice_error("column", name, features)
    return datasets.Features({name: features[name] for name in names or features})


def _stream_rows(reader: RowReader, spans: list[RowSpan], names: Sequence[str] | None) -> _Rows:
    features = _select_features(reader.read_schema(spans[0].episode), names)
    # `datasets` shuffles a list among these arguments, and divides it among shards and workers.
    arguments = {"spans": spans}
    read_rows = replace(reader, columns=names).read_rows
    return datasets.IterableDataset.from_generator(read_rows, features, arguments)


def _map_rows(reader: RowReader, spans: list[RowSpan], names: Sequence[str] | None) -> _Rows:
    """Return a dataset whose table is memory-mapped, and refuses to be unpickled after a new conversion.

    `datasets` pickles a table as a path and a list of "replays", the calls to repeat on what the path holds.
    With the path alone, a worker process would silently read whatever was converted there since. So the
    first replay reads the rows through the store, which checks the folder when it is unpickled.

    All shards form one table. With a table for each, `datasets` would index every record batch several times.
    """
    store = reader.store
    first_episode = spans[0].episode
    store.folder.fetch([first_episode])  # A wrong column is refused before the other shards are downloaded.
    schema = reader.read_schema(first_episode)
    features = _select_features(schema, names)
    store.folder.fetch({span.episode for span in spans})

    shard_path = store.file(store.target.name_table_file(first_episode))
    link = _make_link_folder(store.folder) / shard_path.name
    _make_link(link, shard_path, schema)
    batches = _MappedBatches(replace(reader, columns=names), spans)
    table = MemoryMappedTable(pa.Table.from_batches(batches), str(link), [("from_batches", (batches,), {})])
    return datasets.Dataset(
        table,
        info=datasets.DatasetInfo(features=features),
        split=datasets.NamedSplit(TRAIN),
        fingerprint=digest_values(store.fingerprint, spans, names)[:16],
    )


@dataclass(frozen=True)
class _MappedBatches:
    """The record batches of some spans, in a form that is small when pickled."""

    reader: RowReader
    spans: Sequence[RowSpan]

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for span in self.spans:
            yield from self.reader.read_batches(span)

    def __deepcopy__(self, memo: object) -> "_MappedBatches":
        """Return this object, since `datasets` copies a table's replays at every change of the table."""
        return self


def _make_link_folder(folder: Folder) -> Path:
    """Return a writable folder in the user's cache for a link to a shard.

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
