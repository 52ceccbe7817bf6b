"""The `robomme-data cache` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from robomme_data.cli.output import JsonFlag, say, say_json, say_table
from robomme_data.core.errors import UsageError
from robomme_data.core.wording import format_count, format_size

if TYPE_CHECKING:
    from robomme_data.storage.frame_cache.inventory import StoredCache

_FOLDER_HELP = (
    "The folder that was given to cached(). The default is $ROBOMME_DATA_CACHE, or else a private folder "
    "in $TMPDIR, /var/tmp or /tmp."
)
_DELETE_HELP = "Delete the cache of this name, or the caches of this dataset. It may be repeated."
_SOURCE_NOTES = {"current": "", "replaced": " (converted again since)", "missing": " (missing)"}


def cache(
    *,
    folder: Annotated[Path | None, Option(metavar="PATH", help=_FOLDER_HELP)] = None,
    delete: Annotated[list[str] | None, Option(metavar="NAME", help=_DELETE_HELP)] = None,
    delete_all: Annotated[bool, Option("--delete-all", help="Delete every cache in the folder.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List or delete this machine's caches of decoded frames. Training builds a deleted cache again.

    Deleting is safe during training, which then decodes its frames. Each build deletes the caches of datasets
    that were converted again, and those of missing datasets if it needs their space. All caches in a folder
    take at most $ROBOMME_DATA_CACHE_GB gigabytes, or else half of the space that would be free without them.
    If your cluster empties $TMPDIR after each job, set $ROBOMME_DATA_CACHE to a folder that it keeps.
    """
    from robomme_data.storage.frame_cache.budget import DiskUsage
    from robomme_data.storage.frame_cache.inventory import list_caches
    from robomme_data.storage.frame_cache.root import choose_root

    root = choose_root(folder)
    caches = list_caches(root)
    to_delete = caches if delete_all else _select_caches(caches, delete or [], root)
    deleted = [_describe(stored) for stored in to_delete]
    for stored in to_delete:
        stored.delete()
    remaining = [_describe(stored) for stored in list_caches(root)]
    usage = DiskUsage.measure(root)

    if as_json:
        say_json({"folder": root, "limit": usage.limit, "caches": remaining, "deleted": deleted})
        return
    for facts in deleted:
        say(f"Deleted {facts['name']} of {facts['dataset']} ({format_size(facts['size'])}).")
    sizes = f"{format_size(usage.taken)} of at most {format_size(usage.limit)}"
    say(f"{root}: {format_count(len(remaining), 'cache')}, {sizes}")
    if remaining:
        say_table([("name", "dataset", "frames", "episodes", "size", "source"), *map(_format_row, remaining)])


def _select_caches(caches: list["StoredCache"], names: list[str], root: Path) -> list["StoredCache"]:
    """Return the caches that have one of these names, or whose dataset has. Refuse an unknown name."""
    selected: dict[Path, StoredCache] = {}
    for name in names:
        matches = {stored.path: stored for stored in caches if name in (stored.name, stored.record.dataset)}
        if not matches:
            raise UsageError(f"{root} has no cache or dataset {name!r}; leave out --delete to list them")
        selected |= matches
    return list(selected.values())


def _describe(stored: "StoredCache") -> dict[str, Any]:
    return {
        "name": stored.name,
        "dataset": stored.record.dataset,
        "image_size": stored.record.key.image_size,
        "fast_resize": stored.record.key.fast_resize,
        "episodes": stored.count_episodes(),
        "size": stored.measure_size(),
        "source": stored.record.source,
        "source_state": stored.check_source(),
    }


def _format_row(facts: dict[str, Any]) -> tuple[str, ...]:
    frames = "as recorded"
    if facts["image_size"]:
        height, width = facts["image_size"]
        frames = f"{width}x{height}"
    if facts["fast_resize"]:
        frames += ", fast_resize"
    source = facts["source"] + _SOURCE_NOTES[facts["source_state"]]
    return (
        facts["name"],
        facts["dataset"],
        frames,
        f"{facts['episodes']:,}",
        format_size(facts["size"]),
        source,
    )
