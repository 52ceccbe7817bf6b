"""Turn what a user passes to a loader (a path, a name or a Hub id) into converted folders.

`locate` finds one folder, and `locate_features` finds the features of a folder. For a list of sources, call
`expand_sources`, then `locate` on each, and then `choose_best_folders`.
"""

import glob
import os
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

from robomme_data.core.errors import (
    DataError,
    DatasetNotFoundError,
    Problem,
    UsageError,
    as_plain_scalar,
    warn_user,
)
from robomme_data.storage.dataset import (
    Dataset,
    Folder,
    find_folder_or_sibling,
    find_folders,
    find_siblings,
    make_absolute,
)
from robomme_data.storage.hub import Repository
from robomme_data.storage.kinds import ANALYSIS, POLICY, features, get_suffix, is_feature_name
from robomme_data.storage.manifest import read_manifest
from robomme_data.storage.names import describe_search, find_by_name, find_remembered


class SyntheticDataWarning(UserWarning):
    """The warning that a dataset was drawn by `robomme-data demo`."""


def locate(
    source: str | os.PathLike[str], *kinds: str, revision: str | None = None, fetch: bool = True
) -> Folder:
    """Return the folder of the first of `kinds` that a dataset has. It is finished, and it is not stale.

    Args:
        source: A dataset's name or Hub id, the path of any of its folders, or an output folder that holds
            only this dataset.
        kinds: The kinds of folder that the caller can read, best first.
        revision: The commit, tag or branch of a Hub id.
        fetch: If False, a folder on the Hub has only its manifest until `Folder.fetch` is called.
    """
    source = as_plain_scalar(source)
    revision = as_plain_scalar(revision)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"a dataset is given by its folder, name or Hub id, not by {source!r}")
    if not isinstance(revision, str | None):
        raise UsageError(f"revision must be the text of a commit, tag or branch, not {revision!r}")
    repository = Repository.parse(source, revision)

    folder = _find_on_disk(source, kinds) if revision is None else None
    # A typing mistake in `out/NAME` must not load a stranger's repository with that id.
    if folder is None and repository and (revision or not find_folders(Path(source).parent)):
        folder = _find_on_hub(repository, kinds)
    if folder is None:
        raise _explain_not_found(source, kinds)

    folder.require_finished()
    if folder.info.synthetic:
        notice = f"{folder.path} is synthetic demo data, not a real collection."
        warn_user(notice, SyntheticDataWarning)
    if fetch:
        folder.fetch()
    return folder


def _is_bare_name(source: str | os.PathLike[str]) -> bool:
    return isinstance(source, str) and source == Path(source).expanduser().name


def _find_on_disk(source: str | os.PathLike[str], kinds: Sequence[str]) -> Folder | None:
    """Find the folder. A stale one is never returned: a current sibling replaces it, or it is an error."""
    path = Path(source).expanduser()
    is_name = _is_bare_name(source)
    folder = find_by_name(path.name, kinds) if is_name else find_folder_or_sibling(path, kinds)
    folder = folder or _find_in_output(path, kinds)
    if folder is None:
        return None
    problem = _explain_if_stale(folder)
    if problem is None:
        return folder

    dataset = Dataset.find_around(folder)
    is_exact_path = not is_name and make_absolute(path) == folder.path
    # Only the analysis folder can show which sibling is current.
    replacement = dataset.find_current(kinds) if dataset.answers and not is_exact_path else None
    if replacement is None:
        folder.require_finished()
        advice = f"{problem.advice} To open it as it is, move it away from its siblings."
        raise DataError(replace(problem, advice=advice))
    warn_user(f"{problem} Reading {replacement.path} instead.")
    return replacement


def _explain_if_stale(folder: Folder) -> Problem | None:
    # Manifests can be large, so the other siblings are read only if there is no analysis folder.
    if answers := Dataset.find_around(folder, [ANALYSIS]).answers:
        problem = folder.find_mismatch(answers)
        return replace(problem, cause=f"is stale: it {problem.cause}") if problem else None
    problem = Dataset.find_around(folder).find_conflict(folder)
    return replace(problem, cause=f"{problem.cause}, so one of the two is stale") if problem else None


def _find_in_output(output: Path, kinds: Sequence[str]) -> Folder | None:
    """Return the best folder of the only dataset in an output folder."""
    folders = [folder for folder in find_folders(output) if folder.kind in kinds]
    names = sorted({folder.info.name for folder in folders})
    if len(names) > 1:
        raise DataError(Problem(output, f"holds several datasets: {', '.join(names)}", advice="Name one."))
    return min(folders, key=lambda folder: kinds.index(folder.kind), default=None)


def _find_on_hub(repository: Repository, kinds: Sequence[str]) -> Folder:
    """Return the repository or its first sibling that has one of `kinds`, with only its manifest cached."""
    candidates = repository.list_candidates(kinds)
    requested = None  # This is the repository that the user named, if it has another kind.
    for candidate in candidates:
        snapshot = candidate.download_manifest()
        manifest = read_manifest(snapshot) if snapshot else None
        if snapshot is None or manifest is None:
            continue
        remote = Folder(Path(candidate.id), manifest)  # Messages show the id, not the path in the cache.
        if manifest.kind in kinds:
            _require_usable_upload(remote, requested)
            return Folder(snapshot, manifest, Repository(candidate.id, snapshot.name))
        if candidate.id == repository.id:
            requested = remote

    ids = ", ".join(candidate.id for candidate in candidates)
    cause = f"no converted dataset of kind {' or '.join(kinds)} here, nor on the Hub or in its cache as {ids}"
    advice = (
        "For a private repository, run `hf auth login`. For a repository of HDF5 files or a LeRobot "
        f"dataset, run `robomme-data convert hf://datasets/{repository.id} out/`."
    )
    raise DatasetNotFoundError(Problem(Path(repository.id), cause, advice=advice))


def _require_usable_upload(remote: Folder, requested: Folder | None) -> None:
    if not remote.manifest.finished:
        advice = "Pass an earlier revision, or wait until `robomme-data publish` has finished."
        raise DataError(Problem(remote.path, "its upload is unfinished", advice=advice))
    problem = remote.find_mismatch(requested) if requested else None
    if problem:
        raise DataError(replace(problem, advice="Name the repository that you mean."))


def _explain_not_found(source: str | os.PathLike[str], kinds: Sequence[str]) -> DatasetNotFoundError:
    path = Path(source).expanduser()
    if (path / "meta/info.json").is_file() and read_manifest(path) is None:
        cause = "is a LeRobot dataset that robomme-data did not write"
        advice = f"Run `robomme-data convert {shlex.quote(str(path))} out/` first."
        return DatasetNotFoundError(Problem(path, cause, advice=advice))

    cause = f"no converted dataset with a folder of kind {' or '.join(kinds)}"
    advice = "Run `robomme-data convert SOURCE out/` first, or `robomme-data demo` to try it out."
    if _is_bare_name(source):
        cause += f"; {describe_search()}"
        # The search has failed, so any conversion with this name must be synthetic.
        if synthetic := next(find_remembered(path.name, kinds), None):
            advice = f"{synthetic.path} is synthetic demo data, which a name does not find. Pass its path."
    return DatasetNotFoundError(Problem(path, cause, advice=advice))


def expand_sources(sources: Iterable[Any]) -> list[Any]:
    """Return the sources to `locate`. An output folder with several datasets is replaced by their stems."""
    expanded: list[Any] = []
    for source in map(as_plain_scalar, sources):
        if not isinstance(source, str | os.PathLike):
            expanded.append(source)  # `locate` raises the error.
            continue
        path = Path(source).expanduser()
        stems = _list_policy_stems(path)
        # `Path("out").glob("*")` also yields hidden entries, such as `out/.robomme`.
        is_hidden_entry = not stems and path.name.startswith(".") and path.exists()
        if len(stems) > 1:
            expanded += stems
        elif not is_hidden_entry:
            expanded.append(source)
    return expanded


def _list_policy_stems(output: Path) -> list[Path]:
    folders = [folder for folder in find_folders(output) if folder.kind in POLICY]
    for one, other in combinations(folders, 2):
        # A renamed folder may be an outdated copy, which must not be joined as a second dataset.
        if one.info.name == other.info.name and one.stem != other.stem:
            other.require_same_recordings(one)
    return sorted({folder.stem for folder in folders})


def choose_best_folders(folders: Sequence[Folder]) -> list[Folder]:
    """Return one policy folder for each dataset among `folders`, of the best kind that is there."""
    best: list[Folder] = []
    for folder in sorted(folders, key=lambda folder: POLICY.index(folder.kind)):
        if not any(_is_same_dataset(folder, other) for other in best):
            best.append(folder)
    if len(best) == len(folders):
        return list(folders)
    # A list with siblings comes from a glob, whose order differs between machines. Sorting gives the same
    # episode indices on every machine.
    return sorted(best, key=lambda folder: folder.stem)


def _is_same_dataset(one: Folder, other: Folder) -> bool:
    if one.stem == other.stem:
        return True
    # Format 1 has no digests of its frames, so two configs that differ only in pixels would look alike.
    has_same_frames = bool(one.info.frames) and one.info.frames == other.info.frames
    return one.info.name == other.info.name and has_same_frames and not one.find_mismatch(other)


def locate_features(frames: Folder, source: object) -> Folder:
    """Return the feature folder that `source` (a name, a path or a Hub id) gives for a policy folder.

    Features of other frames are refused. For a folder on the Hub, only the manifest is downloaded.
    """
    source = as_plain_scalar(source)
    if isinstance(source, str) and is_feature_name(source):
        folder = _find_features_by_name(frames, source)
    elif isinstance(source, str | os.PathLike):
        folder = _find_features_by_path(source)
    else:
        raise UsageError(f"features are given by their name, folder or Hub id, not by {source!r}")
    folder.require_finished()
    folder.require_same_recordings(frames)
    return folder


def choose_features_stem(frames: Folder) -> Path:
    """Return the default stem of a policy folder's feature folders."""
    if frames.repository is None:
        return frames.stem
    # We must not write into the Hub's cache, so the features of `user/NAME_lerobot` get `./out/NAME`.
    _, _, repository_name = frames.repository.id.partition("/")
    return Path.cwd() / "out" / repository_name.removesuffix(get_suffix(frames.kind))


def _find_features_by_path(source: str | os.PathLike[str]) -> Folder:
    path = Path(source)
    folder = Folder.at(path.expanduser())
    repository = Repository.parse(source, None)
    if folder is None and repository and repository.feature_kind and not path.parent.is_dir():
        folder = _find_on_hub(repository, [repository.feature_kind])
    if folder is None or not folder.is_features:
        raise DatasetNotFoundError(Problem(path, "is not a folder that `robomme-data embed` wrote"))
    return folder


def _find_features_by_name(frames: Folder, name: str) -> Folder:
    stem = choose_features_stem(frames)
    local = next(find_siblings(stem, [features(name)]), None)
    is_local_usable = local is not None and local.manifest.finished and not local.find_mismatch(frames)
    if frames.repository and not is_local_usable:
        with suppress(DatasetNotFoundError):
            return _find_on_hub(Repository(frames.repository.id), [features(name)])
    if local:
        return local

    cause = f"has no features named {name!r}"
    if other_names := _list_feature_names(stem):
        cause += f", only {', '.join(other_names)}"
    advice = f"Make them with `robomme-data embed --name {name}`, or pass the path of their folder."
    shown_path = Path(frames.repository.id) if frames.repository else frames.path
    raise DatasetNotFoundError(Problem(shown_path, cause, advice=advice))


def _list_feature_names(stem: Path) -> list[str]:
    prefix = stem.name + get_suffix(features(""))
    paths = stem.parent.glob(f"{glob.escape(prefix)}*")
    return sorted(path.name.removeprefix(prefix) for path in paths)
