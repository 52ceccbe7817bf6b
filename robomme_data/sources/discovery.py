"""Finding the collections at a path, whatever level of the tree it names."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.manifest import MANIFEST_FILE
from robomme_data.sources.sidecars import SIDECAR_NAMES

EPISODE_SUFFIXES = (".hdf5", ".h5")
NUMBERED_FILE = re.compile(r"episode[_-]?(\d{1,9})(?!\d)", re.IGNORECASE)
ARCHIVE = re.compile(r"(\.tar)?\.(zip|xz|gz|tgz|bz2|zst|7z|tar)$", re.IGNORECASE)

_ROBOMME_FILE = re.compile(r"record_dataset_(?P<whole>\w+)|(?P<single>\w+?)_ep\d+_seed\d+\w*")
_LITTER_FOLDERS = ("_traj_data", "__MACOSX")


@dataclass(frozen=True)
class Collection:
    """The episode files of one task, recorded together."""

    root: Path  # where its sidecars lie
    files: tuple[Path, ...]
    task_in_file_names: str | None = None


@dataclass(frozen=True)
class Discovery:
    collections: list[Collection]
    unopened_archives: list[Path]


def discover(source: Path) -> Discovery:
    """`source` is a collection, its inner `data/` folder, a tree of collections or one episode file."""
    source = Path(os.path.abspath(source))  # noqa: PTH100 - resolving would lead into a Hub cache's blobs
    if not source.exists():
        raise DataError(Problem(source, "no such file or folder", advice="Check the path."))
    files = sorted(_walk(source, set())) if source.is_dir() else [source]
    archives = [path for path in files if ARCHIVE.search(path.name)]
    episodes = [path for path in files if path.suffix.lower() in EPISODE_SUFFIXES or path == source]
    episodes = [path for path in episodes if path not in archives]
    if not episodes and archives:
        raise DataError(
            *(Problem(path, "an unopened archive", advice="Unpack it first.") for path in archives)
        )
    if not episodes:
        advice = "Name a collection, its data/ folder, a tree of collections or one episode file."
        raise DataError(Problem(source, "no episodes here (no .hdf5 or .h5 file)", advice=advice))

    grouped: dict[tuple[Path, str | None], list[Path]] = {}
    for path in episodes:
        match = _ROBOMME_FILE.fullmatch(path.stem)
        grouped.setdefault((path.parent, match and (match["whole"] or match["single"])), []).append(path)
    collections = [
        Collection(_root_of(folder), tuple(paths), task) for (folder, task), paths in grouped.items()
    ]
    unopened = [path for path in archives if not path.with_name(ARCHIVE.sub("", path.name) or "_").exists()]
    return Discovery(collections, unopened)


def episode_number(name: str) -> int | None:
    match = NUMBERED_FILE.search(name) or re.search(r"(\d{1,9})$", name)
    return int(match[1]) if match else None


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() in visited or (folder / MANIFEST_FILE).exists():  # a circle of links, or our output
        return
    visited.add(folder.resolve())
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise DataError(Problem(folder, f"cannot be listed ({error.strerror})")) from error
    for path in paths:
        if not path.name.startswith(".") and path.name not in _LITTER_FOLDERS:
            yield from _walk(path, visited) if path.is_dir() else [path]


def _root_of(episode_folder: Path) -> Path:
    parents = [
        folder.parent for folder in (episode_folder, episode_folder.resolve()) if folder.name == "data"
    ]
    for candidate in (episode_folder, *parents):
        if any((candidate / name).exists() for name in SIDECAR_NAMES):
            return candidate
    return episode_folder.parent if episode_folder.name == "data" else episode_folder
