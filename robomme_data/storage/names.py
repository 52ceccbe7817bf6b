"""Find a dataset by its bare name, as in `load_windows("swap_T")`.

A name is looked for in `./`, `./out/` and `$ROBOMME_DATA_HOME`, and then among the user's earlier
conversions. Synthetic data is skipped, because it has a benchmark's name but is not that benchmark.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from robomme_data.core.digests import digest_values
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import get_state_folder, write_atomically
from robomme_data.storage.dataset import Folder, find_folder_or_sibling
from robomme_data.storage.kinds import ALL, get_suffix

HOME_VARIABLE = "ROBOMME_DATA_HOME"


def find_by_name(name: str, kinds: Sequence[str]) -> Folder | None:
    """Return the folder of the first of `kinds` that the dataset called `name` has, or None."""
    # In the current folder a name is also a path, and a path may name synthetic data.
    if folder := find_folder_or_sibling(Path(name), kinds):
        return folder
    for parent in _list_search_folders():
        folder = find_folder_or_sibling(parent / name, kinds)
        if folder and not folder.info.synthetic:
            return folder

    matches = [folder for folder in find_remembered(name, kinds) if not folder.info.synthetic]
    if len(matches) > 1:
        paths = ", ".join(str(folder.path) for folder in matches)
        cause = f"several conversions have this name: {paths}"
        raise DataError(Problem(Path(name), cause, advice="Pass the folder that you mean."))
    return matches[0] if matches else None


def is_found_by_name(name: str, kind: str, folder: Path) -> bool:
    """Return whether `name` opens `folder` from the current folder, whatever is later converted elsewhere."""
    if folder.parent not in _list_search_folders():
        return False
    try:
        match = find_by_name(name, [kind])
    except DataError:
        return False
    return match is not None and match.path.resolve() == folder.resolve()


def describe_search() -> str:
    """Return the words that tell a user where a name was looked for."""
    searched = [str(folder) for folder in _list_search_folders()]
    if not os.environ.get(HOME_VARIABLE):
        searched.append(f"${HOME_VARIABLE} (not set)")
    return f"looked in {', '.join(searched)} and among your earlier conversions"


def _list_search_folders() -> list[Path]:
    folders = [Path.cwd(), Path.cwd() / "out"]
    if home := os.environ.get(HOME_VARIABLE):
        folders.append(Path(home).expanduser())
    return folders


def remember(stem: Path) -> None:
    """Note a conversion's stem, such as `out/NAME`, so that its name finds it from any folder."""
    resolved = stem.parent.resolve() / stem.name
    # Each conversion gets a separate file, so that conversions which run at the same time need no lock.
    write_atomically(_get_notes_folder() / digest_values(resolved)[:32], os.fsencode(resolved))


def find_remembered(name: str, kinds: Sequence[str]) -> Iterator[Folder]:
    """Yield a finished folder of each noted conversion that has this name."""
    try:
        notes = [note for note in _get_notes_folder().iterdir() if note.suffix != ".tmp"]
        stems = sorted(Path(os.fsdecode(note.read_bytes())) for note in notes)
    except OSError:
        return
    for stem in stems:
        sibling_names = [stem.name + get_suffix(kind) for kind in ALL]
        if name in sibling_names:
            folder = find_folder_or_sibling(stem.parent / name, kinds)
            if folder and folder.manifest.finished:
                yield folder


def _get_notes_folder() -> Path:
    return get_state_folder() / "conversions"
