"""From a folder, a name or a Hub id to a finished folder of ours."""

import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from robomme_data.core.errors import DataError, DatasetNotFoundError, Problem, UsageError, plain_scalar
from robomme_data.core.manifest import (
    ANALYSIS,
    FOLDER_SUFFIXES,
    MANIFEST_FILE,
    DatasetInfo,
    Manifest,
    read_manifest,
    require_finished,
)
from robomme_data.loaders.hub import Repository, files_of_episodes
from robomme_data.loaders.registry import remembered

HOME_VARIABLE = "ROBOMME_DATA_HOME"
DEMO_OUTPUT = Path("demo", "out")
_CONVERT_TOGETHER = "Use folders of one conversion: convert again, with all of them in --to and --preset."


@dataclass(frozen=True)
class Folder:
    path: Path
    manifest: Manifest
    repository: Repository | None = None  # at the commit of which `path` is the cached copy

    @property
    def info(self) -> DatasetInfo:
        return self.manifest.dataset

    @property
    def manifest_path(self) -> Path:
        return self.path / MANIFEST_FILE

    def file(self, name: str) -> Path:
        """The path of one of the manifest's files, once it is seen to be there at its full size."""
        path, expected = self.path / name, self.manifest.files[name].size
        found = path.stat().st_size if path.is_file() else None
        if found != expected:
            cause = "missing" if found is None else f"holds {found:,} bytes, not {expected:,}"
            raise DataError(Problem(path, cause, advice="Copy or convert the data set again."))
        return path

    def fetch(self, episodes: Collection[int] | None = None) -> None:
        """Download the files of these episodes, or all files, where the folder is on the Hub."""
        files = self.manifest.files
        if self.repository:
            names = files if episodes is None else files_of_episodes(files, episodes)
            self.repository.download(name for name in names if not (self.path / name).exists())

    def require_same_recordings(self, other: "Folder") -> None:
        if mismatch := self.manifest.mismatch(other.manifest):
            cause = f"holds {mismatch} than {other.path}"
            raise DataError(Problem(self.path, cause, advice=_CONVERT_TOGETHER))


def locate(
    source: str | os.PathLike[str], *kinds: str, revision: str | None = None, fetch: bool = True
) -> Folder:
    """The folder of the first of `kinds` that `source` has. Naming one folder also reaches its siblings.

    A stale folder, which a later conversion left behind, is opened only by its own path, with a warning.
    Without `fetch`, a folder on the Hub comes with its manifest alone, until `Folder.fetch` is called.
    """
    source, revision = plain_scalar(source), plain_scalar(revision)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"a dataset is given by its folder, name or Hub id, not by {source!r}")
    if not isinstance(revision, str | None):
        raise UsageError(f"revision must be the text of a commit, tag or branch, not {revision!r}")
    repository = Repository.parse(source, revision)
    given = Path(source).expanduser()
    is_name = isinstance(source, str) and source == given.name
    folder = None
    if revision is None:
        folder = (
            _at(given, kinds) or (_by_name(given.name, kinds) if is_name else None) or _inside(given, kinds)
        )
    if folder is not None:
        folder = _current(folder, kinds, given, is_name=is_name)
    # A slip in out/NAME must not load a stranger's repository of that name.
    if folder is None and repository and (revision or not folders_in(given.parent)):
        folder = _on_the_hub(repository, kinds)
    if folder is None:
        raise _not_found(given, kinds, is_name=is_name)
    require_finished(folder.path, folder.manifest)
    if folder.info.synthetic:
        warnings.warn(f"{folder.path} is synthetic demo data, not a real collection.", stacklevel=3)
    if fetch:
        folder.fetch()
    return folder


def sibling_of(folder: Folder, *kinds: str) -> Folder | None:
    """The folder of the first of `kinds` beside this one, once it is seen to hold the same episodes."""
    sibling = _at(folder.path, kinds)
    if sibling:
        require_finished(sibling.path, sibling.manifest)
        sibling.require_same_recordings(folder)
    return sibling


def name_leads_to(name: str, kind: str, folder: Path) -> bool:
    """Whether a loader that is given `name` here and now opens `folder`."""
    try:
        found = _at(Path(name), [kind]) or _by_name(name, [kind])
    except DataError:
        return False
    return found is not None and found.path.resolve() == folder.resolve()


def unchanged_folder(path: Path, fingerprint: str) -> Folder:
    """Open a folder again, as a worker process does, provided that it holds what it held."""
    manifest = read_manifest(path)
    if manifest is None or not manifest.finished or manifest.fingerprint != fingerprint:
        raise DataError(Problem(path, "changed since it was loaded", advice="Load it again."))
    return Folder(path, manifest)


def folders_in(path: Path) -> list[Folder]:
    """`path` itself where it is ours, else those of ours directly inside it."""
    manifests = (
        [path / MANIFEST_FILE] if (path / MANIFEST_FILE).is_file() else path.glob(f"*/{MANIFEST_FILE}")
    )
    return [folder for manifest in sorted(manifests) if (folder := _open(manifest.parent))]


def not_an_output(path: Path) -> DataError:
    cause = "holds no converted data set" if path.exists() else "no such folder"
    return DataError(Problem(path, cause, advice="Name the output of `robomme-data convert`."))


def _open(path: Path) -> Folder | None:
    manifest = read_manifest(path)
    return Folder(Path(os.path.abspath(path)), manifest) if manifest else None  # noqa: PTH100


def _at(path: Path, kinds: Sequence[str]) -> Folder | None:
    named = _open(path)
    if named and named.manifest.kind in kinds:
        return named
    return next(_siblings(Path(os.path.abspath(path)), named, kinds), None)  # noqa: PTH100


def _siblings(path: Path, folder: Folder | None, kinds: Iterable[str]) -> Iterator[Folder]:
    """The folders of `kinds` that are named like the one at `path`, which need not exist."""
    stem = path.name.removesuffix(FOLDER_SUFFIXES.get(folder.manifest.kind, "")) if folder else path.name
    for kind in kinds:
        sibling = _open(path.parent / (stem + FOLDER_SUFFIXES[kind]))
        if sibling and sibling.manifest.kind == kind:
            yield sibling


def _readable_siblings(folder: Folder, kinds: Iterable[str]) -> Iterator[Folder]:
    """For comparing. A folder that is damaged, or closed to this user, must not block another."""
    for kind in kinds:
        if kind != folder.manifest.kind:
            with suppress(DataError):
                yield from _siblings(folder.path, folder, [kind])


def _current(found: Folder, kinds: Sequence[str], given: Path, *, is_name: bool) -> Folder:
    """`found`, or a sibling in its place where it is stale.

    Every conversion writes the analysis folder, so its manifest tells which siblings are current.
    """
    place = found.path.parent / given.name if is_name else Path(os.path.abspath(given))  # noqa: PTH100
    named = found if place == found.path else _open(place)
    is_analysis = found.manifest.kind == ANALYSIS
    latest = found if is_analysis else next(_readable_siblings(found, [ANALYSIS]), None)

    if latest is None:
        if named:
            found.require_same_recordings(named)
        for other in _readable_siblings(found, FOLDER_SUFFIXES):
            if mismatch := found.manifest.mismatch(other.manifest):
                cause = f"holds {mismatch} than {other.path}, so one of the two is stale"
                warnings.warn(str(Problem(found.path, cause, advice=_CONVERT_TOGETHER)), stacklevel=4)
                break
        return found

    if stale := _staleness(found, latest):
        if named is found and not is_name:
            warnings.warn(str(stale), stacklevel=4)
            return found
        others = (each for each in _readable_siblings(found, kinds) if not _staleness(each, latest))
        if (current := next(others, None)) is None:
            raise DataError(stale)
        warnings.warn(f"{stale} Reading {current.path} instead.", stacklevel=4)
        return current
    if named and not (is_name and is_analysis) and (stale := _staleness(named, latest)):
        warnings.warn(f"{stale} Reading {found.path}.", stacklevel=4)
    return found


def _staleness(folder: Folder, latest: Folder) -> Problem | None:
    if mismatch := folder.manifest.mismatch(latest.manifest):
        return Problem(
            folder.path, f"is stale: it holds {mismatch} than {latest.path}", advice=_CONVERT_TOGETHER
        )
    return None


def _inside(path: Path, kinds: Sequence[str]) -> Folder | None:
    """The one data set of an output folder."""
    folders = [folder for folder in folders_in(path) if folder.manifest.kind in kinds]
    if len(names := sorted({folder.info.name for folder in folders})) > 1:
        raise DataError(Problem(path, f"holds several data sets: {', '.join(names)}", advice="Name one."))
    return min(folders, key=lambda folder: kinds.index(folder.manifest.kind), default=None)


def _on_the_hub(repository: Repository, kinds: Sequence[str]) -> Folder:
    candidates = repository.candidates(kinds)
    named = None
    for candidate in candidates:
        snapshot = candidate.snapshot()
        if not (snapshot and (manifest := read_manifest(snapshot))):
            continue
        if manifest.kind in kinds:
            if not manifest.finished:
                advice = "Pass an earlier revision, or wait until `robomme-data publish` has finished."
                raise DataError(Problem(Path(candidate.id), "its upload is unfinished", advice=advice))
            if named and (mismatch := manifest.mismatch(named)):
                cause, advice = f"holds {mismatch} than {repository.id}", "Name the repository that you mean."
                raise DataError(Problem(Path(candidate.id), cause, advice=advice))
            return Folder(snapshot, manifest, Repository(candidate.id, snapshot.name))
        if candidate.id == repository.id:
            named = manifest
    asked = ", ".join(candidate.id for candidate in candidates)
    cause = (
        f"no converted data set of kind {' or '.join(kinds)} here, nor on the Hub or in its cache as {asked}"
    )
    advice = (
        "For a private repository, run `hf auth login`. "
        f"For one of HDF5 files, run `robomme-data convert hf://datasets/{repository.id} out/`."
    )
    raise DatasetNotFoundError(Problem(Path(repository.id), cause, advice=advice))


def _search_places() -> list[Path]:
    home = os.environ.get(HOME_VARIABLE)
    return [Path.cwd(), Path.cwd() / "out", *([Path(home).expanduser()] if home else [])]


def _by_name(name: str, kinds: Sequence[str]) -> Folder | None:
    places = [*_search_places(), Path.cwd() / DEMO_OUTPUT]
    nearby = [folder for place in places if (folder := _at(place / name, kinds))]
    for synthetic in (False, True):  # a demo never displaces a real conversion
        if matches := [folder for folder in nearby if folder.info.synthetic == synthetic]:
            return matches[0]
        matches = [folder for folder in _remembered(name, kinds) if folder.info.synthetic == synthetic]
        if len(matches) > 1:
            cause = "several conversions have this name: " + ", ".join(str(folder.path) for folder in matches)
            raise DataError(Problem(Path(name), cause, advice="Pass the folder that you mean."))
        if matches:
            return matches[0]
    return None


def _remembered(name: str, kinds: Sequence[str]) -> Iterator[Folder]:
    for dataset in remembered():
        if name in (dataset.name + suffix for suffix in FOLDER_SUFFIXES.values()):
            folder = _at(dataset.parent / name, kinds)
            if folder and folder.manifest.finished:
                yield folder


def _not_found(given: Path, kinds: Sequence[str], *, is_name: bool) -> DatasetNotFoundError:
    cause = f"no converted data set with a folder of kind {' or '.join(kinds)}"
    if is_name:
        unset = "" if os.environ.get(HOME_VARIABLE) else f", ${HOME_VARIABLE} (not set)"
        cause += (
            f"; looked in {', '.join(map(str, _search_places()))}{unset} and among your earlier conversions"
        )
    advice = "Run `robomme-data convert SOURCE out/` first, or `robomme-data demo` to try it out."
    return DatasetNotFoundError(Problem(given, cause, advice=advice))
