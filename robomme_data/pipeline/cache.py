"""The public function `cache`, which lists and deletes the caches of decoded frames, and its result."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robomme_data.core.arguments import Flag, PathArgument, check_arguments
from robomme_data.core.errors import UsageError
from robomme_data.storage.frame_cache.budget import DiskUsage
from robomme_data.storage.frame_cache.inventory import StoredCache, list_caches
from robomme_data.storage.frame_cache.root import choose_root


@dataclass(frozen=True)
class CacheDescription:
    """One cache of decoded frames.

    Attributes:
        name: The name by which it is deleted.
        dataset: The name of its dataset.
        image_size: The height and width of its frames, or None if they have the recorded size.
        fast_resize: Whether its frames were resized with `fast_resize`.
        episodes: The number of episodes in it.
        size: Its bytes on disk.
        source: The folder that its frames came from.
        source_state: "current", "replaced" if that folder was converted again, or "missing".
    """

    name: str
    dataset: str
    image_size: tuple[int, int] | None
    fast_resize: bool
    episodes: int
    size: int
    source: str
    source_state: str


@dataclass(frozen=True)
class CacheListing:
    """The result of `cache`.

    Attributes:
        folder: The folder that holds the caches.
        limit: The bytes that they may take together.
        caches: A `CacheDescription` of each cache that is still there.
        deleted: The same for each cache that this call deleted.
    """

    folder: Path
    limit: int
    caches: list[CacheDescription]
    deleted: list[CacheDescription]


@check_arguments
def cache(
    *, folder: PathArgument | None = None, delete: str | Sequence[str] | None = None, delete_all: Flag = False
) -> CacheListing:
    """List or delete this machine's caches of decoded frames. Training builds a deleted cache again.

    Args:
        folder: The folder that was given to `cached()`. The default is the same as there.
        delete: The names of the caches to delete. The name of a dataset stands for all of its caches.
        delete_all: Whether to delete every cache in the folder.

    Returns:
        A `CacheListing`, with the caches that remain and those that were deleted.
    """
    root = choose_root(Path(folder) if folder else None)
    names = [delete] if isinstance(delete, str) else delete or []
    caches = list_caches(root)
    to_delete = caches if delete_all else _select_caches(caches, names, root)
    deleted = [_describe(stored) for stored in to_delete]
    for stored in to_delete:
        stored.delete()
    remaining = [_describe(stored) for stored in list_caches(root)]
    return CacheListing(root, DiskUsage.measure(root).limit, remaining, deleted)


def _select_caches(caches: Sequence[StoredCache], names: Sequence[str], root: Path) -> list[StoredCache]:
    """Return the caches that have one of these names, or whose dataset has. Refuse an unknown name."""
    selected: dict[Path, StoredCache] = {}
    for name in names:
        matches = {stored.path: stored for stored in caches if name in (stored.name, stored.record.dataset)}
        if not matches:
            raise UsageError(f"{root} has no cache or dataset {name!r}; leave out --delete to list them")
        selected |= matches
    return list(selected.values())


def _describe(stored: StoredCache) -> CacheDescription:
    return CacheDescription(
        name=stored.name,
        dataset=stored.record.dataset,
        image_size=stored.record.key.image_size,
        fast_resize=stored.record.key.fast_resize,
        episodes=stored.count_episodes(),
        size=stored.measure_size(),
        source=stored.record.source,
        source_state=stored.check_source(),
    )
