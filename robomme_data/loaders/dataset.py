"""The Arrow folder as a `datasets` data set, memory-mapped in place."""

import tempfile
from collections.abc import Iterable
from contextlib import suppress
from os import PathLike
from pathlib import Path

import datasets
import pyarrow as pa
from datasets.table import MemoryMappedTable, concat_tables

from robomme_data.core import paths
from robomme_data.core.digests import digest_of
from robomme_data.core.errors import DataError, Problem, unknown_choice
from robomme_data.core.manifest import ARROW
from robomme_data.core.user_folders import cache_folder
from robomme_data.loaders.locate import Folder, locate
from robomme_data.loaders.selection import chosen_episodes

_SPLIT = "train"


def load_dataset(
    source: str | PathLike[str],
    *,
    split: str | None = None,
    episodes: Iterable[int] | None = None,
    revision: str | None = None,
) -> datasets.DatasetDict | datasets.Dataset:
    """Open converted rows by folder, name or Hub id. Frames decode on access, and nothing is copied.

    Gives a `DatasetDict` with the one split "train", or with `split="train"` that `Dataset`.
    From the Hub, `revision` picks a commit, tag or branch, and only the shards of `episodes` are fetched.
    """
    if split not in (None, _SPLIT):
        raise unknown_choice("split", split, [_SPLIT])
    folder = locate(source, ARROW, revision=revision, fetch=False)
    chosen = chosen_episodes(episodes, len(folder.info.episodes))
    folder.fetch(None if episodes is None else chosen)
    links = _link_folder(folder)
    rows = datasets.Dataset(
        concat_tables([_map_shard(folder.file(paths.shard(episode)), links) for episode in chosen]),
        split=datasets.NamedSplit(_SPLIT),
        fingerprint=digest_of(folder.manifest.fingerprint, chosen)[:16],
    )
    return rows if split else datasets.DatasetDict({_SPLIT: rows})


def _link_folder(folder: Folder) -> Path:
    """`datasets` writes the results of `shuffle`, `filter` and `map` beside the files that it maps.

    Mapping the shards through links in the user's cache keeps those results out of the data set.
    """
    links = cache_folder() / "datasets" / digest_of(folder.path, folder.manifest.fingerprint)[:16]
    try:
        links.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=links).close()
    except OSError:  # a read-only home, as on some compute nodes
        return Path(tempfile.mkdtemp(prefix="robomme-data-"))
    return links


def _map_shard(shard: Path, links: Path) -> MemoryMappedTable:
    link = links / shard.name
    with suppress(FileExistsError):
        link.symlink_to(shard)
    try:
        return MemoryMappedTable.from_file(str(link))
    except (pa.ArrowException, OSError) as error:
        raise DataError(Problem(shard, f"damaged shard ({error})", advice="Convert again.")) from error
