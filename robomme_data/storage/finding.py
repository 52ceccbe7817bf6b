"""Finds a converted dataset's folder by its path, its name or its Hub id."""

import glob
import os
import shlex
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

from robomme_data.core.digests import digest_of
from robomme_data.core.errors import DataError, DatasetNotFoundError, Problem, UsageError, plain_scalar
from robomme_data.core.files import state_folder, write_atomically
from robomme_data.storage.dataset import Dataset, Folder, folders_in, folders_named
from robomme_data.storage.hub import Repository
from robomme_data.storage.kinds import ALL, ANALYSIS, POLICY, features, is_feature_name, suffix
from robomme_data.storage.manifest import read_manifest

HOME_VARIABLE = "ROBOMME_DATA_HOME"
_OPEN_AS_IT_IS = "To open it as it is, move it away from its siblings."


class SyntheticDataWarning(UserWarning):
    """The dataset was drawn by `robomme-data demo`."""


def locate(
    source: str | os.PathLike[str], *kinds: str, revision: str | None = None, fetch: bool = True
) -> Folder:
    """The folder of the first of `kinds` that `source` has. Naming one folder also reaches its siblings.

    A stale folder, which a later conversion left behind, is never opened.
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
    folder = None if revision is not None else _named(given, kinds, is_name=is_name) or _inside(given, kinds)
    if folder is not None:
        folder, warning = _current(folder, kinds, given, is_name=is_name)
        if warning:
            warnings.warn(warning, stacklevel=3)
    # A slip in out/NAME must not load a stranger's repository of that name.
    if folder is None and repository and (revision or not folders_in(given.parent)):
        folder = _on_the_hub(repository, kinds)
    if folder is None:
        raise _not_found(given, kinds, is_name=is_name)
    folder.require_finished()
    if folder.info.synthetic:
        notice = f"{folder.path} is synthetic demo data, not a real collection."
        warnings.warn(notice, SyntheticDataWarning, stacklevel=3)
    if fetch:
        folder.fetch()
    return folder


def dataset_sources(sources: Iterable[Any]) -> list[Any]:
    """List what to `locate`. An output folder with several datasets stands for each of them."""
    listed: list[Any] = []
    for source in map(plain_scalar, sources):
        if not isinstance(source, str | os.PathLike):
            listed.append(source)  # for `locate` to refuse
            continue
        path = Path(source).expanduser()
        stems = _stems_in(path)
        is_hidden = path.name.startswith(".") and path.exists()
        if len(stems) > 1:
            listed += stems
        elif stems or not is_hidden:  # `Path.glob("*")` also lists the hidden files of an output folder
            listed.append(source)
    return listed


def _stems_in(path: Path) -> list[Path]:
    folders = [folder for folder in folders_in(path) if folder.kind in POLICY]
    for one, other in combinations(folders, 2):
        if one.info.name == other.info.name and one.stem != other.stem:  # a renamed folder may be outdated
            other.require_same_recordings(one)
    return sorted({folder.stem for folder in folders})


def best_of_each(folders: Sequence[Folder]) -> list[Folder]:
    """Keep the best policy folder of each dataset."""
    best: list[Folder] = []
    for folder in sorted(folders, key=lambda folder: POLICY.index(folder.kind)):
        if not any(_is_same_dataset(folder, other) for other in best):
            best.append(folder)
    if len(best) == len(folders):
        return list(folders)
    # Siblings come from a glob, whose order differs between machines. Episode indices must not.
    return sorted(best, key=lambda folder: folder.stem)


def _is_same_dataset(one: Folder, other: Folder) -> bool:
    if one.stem == other.stem:
        return True
    # Format 1 records no frames, so its control configs would look alike.
    has_same_frames = bool(one.info.frames) and one.info.frames == other.info.frames
    return one.info.name == other.info.name and has_same_frames and not one.mismatch(other)


def locate_features(frames: Folder, wanted: object) -> Folder:
    """The features of a policy folder, by their name, folder or Hub id. From the Hub, the manifest alone."""
    wanted = plain_scalar(wanted)
    if isinstance(wanted, str) and is_feature_name(wanted):
        folder = _features_named(frames, wanted)
    elif isinstance(wanted, str | os.PathLike):
        found, repository = Folder.at(Path(wanted).expanduser()), Repository.parse(wanted, None)
        if found is None and repository and repository.feature_kind and not Path(wanted).parent.is_dir():
            found = _on_the_hub(repository, [repository.feature_kind])
        if not (found and found.is_features):
            raise DatasetNotFoundError(Problem(Path(wanted), "is no folder that `robomme-data embed` wrote"))
        folder = found
    else:
        raise UsageError(f"features are given by their name, folder or Hub id, not by {wanted!r}")
    folder.require_finished()
    folder.require_same_recordings(frames)
    return folder


def features_stem(frames: Folder) -> Path:
    """Where its feature folders go, but for their suffix. The Hub's cache is not ours to write to."""
    if frames.repository is None:
        return frames.stem
    return Path.cwd() / "out" / frames.repository.id.partition("/")[2].removesuffix(suffix(frames.kind))


def _features_named(frames: Folder, name: str) -> Folder:
    stem, kind = features_stem(frames), features(name)
    local = next(folders_named(stem, [kind]), None)
    if frames.repository and not (local and local.manifest.finished and not local.mismatch(frames)):
        with suppress(DatasetNotFoundError):
            return _on_the_hub(Repository(frames.repository.id), [kind])
    if local:
        return local
    prefix = stem.name + suffix(features(""))
    names = sorted(path.name.removeprefix(prefix) for path in stem.parent.glob(f"{glob.escape(prefix)}*"))
    cause = f"has no features named {name!r}" + (f", only {', '.join(names)}" if names else "")
    advice = f"Make them with `robomme-data embed --name {name}`, or pass the path of their folder."
    raise DatasetNotFoundError(
        Problem(Path(frames.repository.id) if frames.repository else frames.path, cause, advice=advice)
    )


def name_leads_to(name: str, kind: str, folder: Path) -> bool:
    """Whether a loader that is given `name` here and now opens `folder`."""
    try:
        found = _named(Path(name), [kind], is_name=True)
    except DataError:
        return False
    return found is not None and found.path.resolve() == folder.resolve()


def _named(given: Path, kinds: Sequence[str], *, is_name: bool) -> Folder | None:
    return _at(given, kinds) or (_by_name(given.name, kinds) if is_name else None)


def _at(path: Path, kinds: Sequence[str]) -> Folder | None:
    """The folder at `path`, or else its sibling of one of these kinds."""
    named = Folder.at(path)
    if named and named.kind in kinds:
        return named
    return next(folders_named(named.stem if named else Path(os.path.abspath(path)), kinds), None)  # noqa: PTH100


def _current(found: Folder, kinds: Sequence[str], given: Path, *, is_name: bool) -> tuple[Folder, str | None]:
    """Give `found`, or a current sibling in place of a stale one, and what to tell the user."""
    place = found.path.parent / given.name if is_name else Path(os.path.abspath(given))  # noqa: PTH100
    named, dataset = found if place == found.path else Folder.at(place), Dataset.around(found, [ANALYSIS])
    if dataset.answers is None or dataset.staleness(found):  # only then are the other manifests worth reading
        dataset = Dataset.around(found)
    if dataset.answers is None:  # so nothing shows which of two folders is stale
        if named:
            found.require_same_recordings(named)
        if problem := dataset.problem_with(found):
            raise _stale_error(replace(problem, cause=f"{problem.cause}, so one of the two is stale"))
    elif stale := _staleness(dataset, found):
        current, is_own_path = dataset.current(kinds), named is found and not is_name
        if current is None or is_own_path:
            found.require_finished()
            raise _stale_error(stale)
        return current, f"{stale} Reading {current.path} instead."
    elif named and not (is_name and found.kind == ANALYSIS) and (stale := _staleness(dataset, named)):
        return found, f"{stale} Reading {found.path}."
    return found, None


def _staleness(dataset: Dataset, folder: Folder) -> Problem | None:
    problem = dataset.staleness(folder)
    return problem and replace(problem, cause=f"is stale: it {problem.cause}")


def _stale_error(problem: Problem) -> DataError:
    return DataError(replace(problem, advice=f"{problem.advice} {_OPEN_AS_IT_IS}"))


def _inside(path: Path, kinds: Sequence[str]) -> Folder | None:
    """The one dataset of an output folder."""
    folders = [folder for folder in folders_in(path) if folder.kind in kinds]
    if len(names := sorted({folder.info.name for folder in folders})) > 1:
        raise DataError(Problem(path, f"holds several datasets: {', '.join(names)}", advice="Name one."))
    return min(folders, key=lambda folder: kinds.index(folder.kind), default=None)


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
            if named and (
                problem := Folder(Path(candidate.id), manifest).mismatch(Folder(Path(repository.id), named))
            ):
                raise DataError(replace(problem, advice="Name the repository that you mean."))
            return Folder(snapshot, manifest, Repository(candidate.id, snapshot.name))
        if candidate.id == repository.id:
            named = manifest
    asked = ", ".join(candidate.id for candidate in candidates)
    cause = (
        f"no converted dataset of kind {' or '.join(kinds)} here, nor on the Hub or in its cache as {asked}"
    )
    advice = (
        "For a private repository, run `hf auth login`. "
        f"For one of HDF5 files or a LeRobot dataset, "
        f"run `robomme-data convert hf://datasets/{repository.id} out/`."
    )
    raise DatasetNotFoundError(Problem(Path(repository.id), cause, advice=advice))


def _search_places() -> list[Path]:
    home = os.environ.get(HOME_VARIABLE)
    return [Path.cwd(), Path.cwd() / "out", *([Path(home).expanduser()] if home else [])]


def _by_name(name: str, kinds: Sequence[str]) -> Folder | None:
    """Find a real dataset. Synthetic data has a benchmark's name, and must not pass for it."""
    for place in _search_places():
        folder = _at(place / name, kinds)
        if folder and not folder.info.synthetic:
            return folder
    matches = [folder for folder in _remembered(name, kinds) if not folder.info.synthetic]
    if len(matches) > 1:
        cause = "several conversions have this name: " + ", ".join(str(folder.path) for folder in matches)
        raise DataError(Problem(Path(name), cause, advice="Pass the folder that you mean."))
    return matches[0] if matches else None


def _remembered(name: str, kinds: Sequence[str]) -> Iterator[Folder]:
    """The finished folders of earlier conversions that have this name."""
    try:
        entries = [entry for entry in (state_folder() / "conversions").iterdir() if entry.suffix != ".tmp"]
        stems = sorted(Path(os.fsdecode(entry.read_bytes())) for entry in entries)
    except OSError:
        return
    for stem in stems:
        if name in (stem.name + suffix(kind) for kind in ALL):
            folder = _at(stem.parent / name, kinds)
            if folder and folder.manifest.finished:
                yield folder


def _not_found(given: Path, kinds: Sequence[str], *, is_name: bool) -> DatasetNotFoundError:
    if (given / "meta/info.json").is_file() and read_manifest(given) is None:
        advice = f"Run `robomme-data convert {shlex.quote(str(given))} out/` first."
        cause = "is a LeRobot dataset that robomme-data did not write"
        return DatasetNotFoundError(Problem(given, cause, advice=advice))
    cause = f"no converted dataset with a folder of kind {' or '.join(kinds)}"
    if is_name:
        unset = "" if os.environ.get(HOME_VARIABLE) else f", ${HOME_VARIABLE} (not set)"
        cause += (
            f"; looked in {', '.join(map(str, _search_places()))}{unset} and among your earlier conversions"
        )
    advice = "Run `robomme-data convert SOURCE out/` first, or `robomme-data demo` to try it out."
    synthetic = next(_remembered(given.name, kinds), None) if is_name else None
    if synthetic:  # a real one would have been found
        advice = (
            f"{synthetic.path} is synthetic demo data, which a name does not find. To use it, pass that path."
        )
    return DatasetNotFoundError(Problem(given, cause, advice=advice))


def remember(dataset: Path) -> None:
    """Record `out/NAME`. One file each, so that converters running at once need no lock."""
    resolved = dataset.parent.resolve() / dataset.name
    write_atomically(state_folder() / "conversions" / digest_of(resolved)[:32], os.fsencode(resolved))
