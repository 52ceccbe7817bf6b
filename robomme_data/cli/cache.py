"""The `robomme-data cache` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import robomme_data
from robomme_data.cli.output import JsonFlag, say, say_json, say_table
from robomme_data.core.wording import format_count, format_size

if TYPE_CHECKING:
    from robomme_data.pipeline.cache import CacheDescription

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
    listing = robomme_data.cache(folder=folder, delete=delete, delete_all=delete_all)
    if as_json:
        say_json(listing)
        return
    if listing.deleted:
        freed = format_size(sum(deleted.size for deleted in listing.deleted))
        say(f"Deleted {format_count(len(listing.deleted), 'cache')} ({freed}).")
    taken = format_size(sum(remaining.size for remaining in listing.caches))
    count = format_count(len(listing.caches), "cache")
    say(f"{listing.folder}: {count}, {taken} of at most {format_size(listing.limit)}")
    if listing.caches:
        headings = ("name", "dataset", "frames", "episodes", "size", "source")
        say_table([headings, *map(_format_row, listing.caches)])


def _format_row(description: "CacheDescription") -> tuple[str, ...]:
    frames = "as recorded"
    if description.image_size:
        height, width = description.image_size
        frames = f"{width}x{height}"
    if description.fast_resize:
        frames += ", fast_resize"
    return (
        description.name,
        description.dataset,
        frames,
        f"{description.episodes:,}",
        format_size(description.size),
        description.source + _SOURCE_NOTES[description.source_state],
    )
