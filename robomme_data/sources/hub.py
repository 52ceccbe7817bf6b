"""A source on the Hugging Face Hub, fetched into a folder that reads like a local collection."""

import re
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.user_folders import cache_folder
from robomme_data.core.wording import number_ranges
from robomme_data.sources.discovery import ARCHIVE, EPISODE_SUFFIXES, NUMBERED_FILE
from robomme_data.sources.sidecars import CONVERSION_RECORD, SIDECAR_NAMES

# A URI that has been through `Path` has one slash left.
_URI = re.compile(
    r"hf://?datasets/(?P<user>\w[\w.-]*)/(?P<name>\w[\w.-]*)(@(?P<revision>refs/pr/\d+|[^/]+))?(?P<inner>/.*)?"
)
_ROBOMME_EPISODE = re.compile(r"\w+?_ep(\d{1,9})_seed\d+")
_DOWNLOADS_AT_ONCE = 4


def is_hub_source(source: object) -> bool:
    return str(source).startswith("hf:/")


def fetch_source(uri: str, episodes: Container[int] | None) -> Path:
    """Fetch `hf://datasets/USER/NAME[@revision][/subfolder]`: the chosen episodes and their sidecars.

    The files go to huggingface_hub's cache. The folder returned links to them under their own names.
    """
    import huggingface_hub as hub

    if (match := _URI.fullmatch(str(uri))) is None:
        raise UsageError(f"a Hub source is hf://datasets/USER/NAME[@revision][/subfolder], not {str(uri)!r}")
    repo, inner = f"{match['user']}/{match['name']}", PurePosixPath((match["inner"] or "").strip("/"))
    with _explained(repo):
        listing = hub.HfApi().dataset_info(repo, revision=match["revision"] and unquote(match["revision"]))
    files = [PurePosixPath(file.rfilename) for file in listing.siblings or []]
    files = [file for file in files if not any(part.startswith((".", "/")) for part in file.parts)]
    below = [file for file in files if file.is_relative_to(inner)]
    recordings = [file for file in below if file.suffix.lower() in EPISODE_SUFFIXES]
    archives = [file for file in below if ARCHIVE.search(file.name)]
    if not recordings:
        raise _no_episodes(Path(repo, inner), archives)

    chosen = [
        file for file in recordings if episodes is None or _number(file) is None or _number(file) in episodes
    ]
    if not chosen:
        numbers = number_ranges(_number(file) or 0 for file in recordings)
        raise DataError(
            Problem(Path(repo, inner), f"--episodes selects none of its episodes, which are {numbers}")
        )
    needed = chosen + list(_sidecars(files, chosen))
    download = partial(hub.hf_hub_download, repo, repo_type="dataset", revision=listing.sha)
    with _explained(repo), ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
        targets = dict(zip(needed, pool.map(download, map(str, needed)), strict=True))

    # The name comes twice, since a folder that is called like a robot or a config is named after its parent.
    root = cache_folder() / "sources" / f"{match['user']}@{listing.sha}" / match["name"] / match["name"]
    # The converter lists these without opening them, and so tells the truth about what it left out.
    listed_only = archives + [file for file in recordings if NUMBERED_FILE.match(file.name)]
    for file in listed_only:
        _link(root / file, "not-fetched", replace=False)
    for file, target in targets.items():
        _link(root / file, target, replace=True)
    return root / inner


def _number(file: PurePosixPath) -> int | None:
    """None for a file that is not of one episode."""
    match = NUMBERED_FILE.match(file.name) or _ROBOMME_EPISODE.match(file.name)
    return int(match[1]) if match else None


def _sidecars(files: Sequence[PurePosixPath], recordings: Sequence[PurePosixPath]) -> Iterator[PurePosixPath]:
    numbers: dict[PurePosixPath, set[int | None]] = {}  # by each folder that may be a collection's root
    for file in recordings:
        for root in (file.parent, *([file.parent.parent] if file.parent.name == "data" else [])):
            numbers.setdefault(root, set()).add(_number(file))
    for file in files:
        if file.parent in numbers and file.name in (*SIDECAR_NAMES, CONVERSION_RECORD):
            yield file
        elif file.parent.name in SIDECAR_NAMES and _number(file) is not None:
            wanted = numbers.get(file.parent.parent, set())
            if file.suffix.lower() in (".json", ".mp4") and (_number(file) in wanted or None in wanted):
                yield file


def _link(link: Path, target: str, *, replace: bool) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    if replace and not link.exists():
        link.unlink(missing_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(target)


def _no_episodes(place: Path, archives: Sequence[PurePosixPath]) -> DataError:
    if archives:
        advice = "Fetch them with `hf download`, unpack them, and convert that folder."
        return DataError(Problem(place, f"holds only archives, such as {archives[0]}", advice=advice))
    advice = "Name a repository of HDF5 episodes, or a folder in one."
    return DataError(Problem(place, "no episodes here (no .hdf5 or .h5 file)", advice=advice))


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.HFValidationError as error:
        raise UsageError(str(error)) from error
    except errors.RevisionNotFoundError as error:
        raise DataError(Problem(Path(repo), "has no such revision")) from error
    except errors.RepositoryNotFoundError as error:
        advice = "If it is private or gated, get access and run `hf auth login`."
        raise DataError(Problem(Path(repo), "no such data set on the Hub for you", advice=advice)) from error
    except Exception as error:  # each release of the client has another HTTP library, with its own errors
        cause = f"could not be fetched ({' '.join(str(error).split())})"
        raise DataError(Problem(Path(repo), cause, advice="Run the same command to go on.")) from error
