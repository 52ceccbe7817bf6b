"""Define `Folder`, one converted folder, and `Dataset`, the group of folders that one conversion wrote.

The folders of a dataset are called siblings: `NAME`, `NAME_lerobot`, `NAME_analysis` and so on. Their common
path, `out/NAME`, is called the stem. Every conversion writes the analysis folder, so a sibling that holds
other recordings than the analysis folder remains from an earlier conversion. It is called stale.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.storage import kinds
from robomme_data.storage.hub import Repository, list_episode_files
from robomme_data.storage.manifest import MANIFEST_FILE, DatasetInfo, Manifest, read_manifest
from robomme_data.storage.video_demos import lacks_demo_frames

# A feature folder's options store the result of `describe_frame_storage` under this key.
READ_FROM = "read_from"
EMBED_AGAIN = "Run `robomme-data embed` or `embed(...)` again, which keeps what is still right."
_CONVERT_TOGETHER = "Use the folders of one conversion. Converting again updates all siblings."


def make_absolute(path: Path) -> Path:
    """Return an absolute path without `..`. Links are kept, since a link's siblings are beside the link."""
    return Path(os.path.abspath(path))  # noqa: PTH100


@dataclass(frozen=True)
class Folder:
    """A folder that robomme-data wrote, on disk or in the Hub's cache.

    Attributes:
        path: Where the folder is.
        manifest: Its `robomme.json`.
        repository: For a folder on the Hub, the repository and the commit that `path` is a cached copy of.
    """

    path: Path
    manifest: Manifest
    repository: Repository | None = None

    @classmethod
    def at(cls, path: Path) -> "Folder | None":
        """Return the folder at `path`, or None if robomme-data did not write it."""
        manifest = read_manifest(path)
        return cls(make_absolute(path), manifest) if manifest else None

    @classmethod
    def open_unchanged(cls, path: Path, fingerprint: str) -> "Folder":
        """Open a folder again. Raise `DataError` if its data no longer has this fingerprint."""
        manifest = read_manifest(path)
        if manifest is None or not manifest.finished or manifest.fingerprint != fingerprint:
            raise DataError(Problem(path, "changed since it was loaded", advice="Load it again."))
        return cls(path, manifest)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the path and the fingerprint, so that unpickling fails if the data has changed."""
        return Folder.open_unchanged, (self.path, self.manifest.fingerprint)

    @property
    def kind(self) -> str:
        """The kind of the folder, as in `kinds.py`."""
        return self.manifest.kind

    @property
    def is_features(self) -> bool:
        """Whether `embed` wrote the folder."""
        return kinds.is_features(self.kind)

    @property
    def info(self) -> DatasetInfo:
        """The facts that the folder shares with its siblings."""
        return self.manifest.dataset

    @property
    def stem(self) -> Path:
        """The path without the suffix of the kind: `out/NAME` for `out/NAME_lerobot`."""
        return self.path.parent / self.path.name.removesuffix(kinds.get_suffix(self.kind))

    @property
    def size(self) -> int:
        """The number of bytes in all files that the manifest lists."""
        return sum(file.size for file in self.manifest.files.values())

    def file(self, name: str) -> Path:
        """Return the path of a listed file. Raise `DataError` if the file is missing or has another size."""
        if name.startswith("meta/"):  # These belong to no episode, so `fetch` may have left them on the Hub.
            self.fetch_file(name)
        path = self.path / name
        expected_size = self.manifest.files[name].size
        advice = EMBED_AGAIN if self.is_features else "Copy or convert the dataset again."
        if not path.is_file():
            raise DataError(Problem(path, "missing", advice=advice))
        size = path.stat().st_size
        if size != expected_size:
            raise DataError(Problem(path, f"holds {size:,} bytes, not {expected_size:,}", advice=advice))
        return path

    def fetch(self, episodes: Collection[int] | None = None) -> None:
        """Download the files of these episodes, or all files. Do nothing for a local folder."""
        if self.repository is None:
            return
        files = self.manifest.files
        names = files if episodes is None else list_episode_files(files, episodes)
        self.repository.download([name for name in names if not (self.path / name).exists()])

    def fetch_file(self, name: str) -> None:
        """Download one file if the manifest lists it. Do nothing for a local folder."""
        if self.repository and name in self.manifest.files and not (self.path / name).exists():
            self.repository.download([name])

    def require_finished(self) -> None:
        """Raise `DataError` if the run that writes the folder has not finished."""
        if self.manifest.finished:
            return
        command = "embed" if self.is_features else "convert"
        cause = "is unfinished" if self.is_features else "its conversion is unfinished"
        advice = f"Run the same `robomme-data {command}` command again to finish it."
        raise DataError(Problem(self.path, cause, advice=advice))

    def find_mismatch(self, other: "Folder") -> Problem | None:
        """Return how this folder's recordings differ from those of `other`, or None if they are the same.

        The cameras, the declared rates and the codecs of two matching folders may differ.
        """
        difference = _describe_difference(self.manifest, other.manifest)
        if difference is None:
            return None
        if self.is_features:
            cause = f"was made from {difference} than {other.path} holds"
            return Problem(self.path, cause, advice=EMBED_AGAIN)
        return Problem(self.path, f"holds {difference} than {other.path}", advice=_CONVERT_TOGETHER)

    def require_same_recordings(self, other: "Folder") -> None:
        """Raise `DataError` if this folder's recordings differ from those of `other`."""
        if problem := self.find_mismatch(other):
            raise DataError(problem)


def _describe_difference(first: Manifest, second: Manifest) -> str | None:
    """Return words that fit into "holds ... than", or None if the two folders belong together."""

    def episodes_differ_in(field: str) -> bool:
        pairs = zip(first.dataset.episodes, second.dataset.episodes, strict=False)
        return any(getattr(one, field) != getattr(other, field) for one, other in pairs)

    if first.dataset.recordings != second.dataset.recordings or episodes_differ_in("execution_start"):
        return "other episodes, or another order of them,"
    shared_cameras = first.dataset.frames.keys() & second.dataset.frames.keys()
    if any(first.dataset.frames[camera] != second.dataset.frames[camera] for camera in shared_cameras):
        return "other frames"
    if episodes_differ_in("color_order"):
        return "frames in another colour order"
    if kinds.is_features(first.kind) or kinds.is_features(second.kind):
        # A feature folder stores no instructions or labels, so the pixels are all that is left to compare.
        return "differently stored frames" if _has_storage_changed(first, second) else None
    if episodes_differ_in("task"):
        return "other instructions"
    if first.labels and second.labels and first.labels != second.labels:
        return "other subtask labels"
    return None


def describe_frame_storage(manifest: Manifest) -> dict[str, Any]:
    """Return how a policy folder stores its frames. This and the source's frames decide its pixels."""
    codecs = {name: manifest.options.get(name) for name in ("image_codec", "video_codec", "crf")}
    if codecs["image_codec"] == "raw":  # Both are lossless, so they give the same pixels.
        codecs["image_codec"] = "png"
    # Format 1 has no digest of the source's frames, so there only the fingerprint proves equal pixels.
    has_frame_digests = bool(manifest.dataset.frames)
    return {
        "kind": manifest.kind,
        "fingerprint": manifest.fingerprint,
        "codecs": codecs if has_frame_digests else None,
    }


def _has_storage_changed(features: Manifest, frames: Manifest) -> bool:
    """Return whether `frames` is the folder that `embed` read, and may give other pixels now."""
    when_embedded = features.options.get(READ_FROM, {})
    if when_embedded.get("kind") != frames.kind:
        return False
    if when_embedded.get("fingerprint") == frames.fingerprint:
        return False
    old_codecs = when_embedded.get("codecs")
    return not old_codecs or old_codecs != describe_frame_storage(frames)["codecs"]


@dataclass(frozen=True)
class Dataset:
    """The sibling folders of one dataset."""

    folders: Sequence[Folder]

    @classmethod
    def find_around(cls, folder: Folder, wanted: Iterable[str] = kinds.ALL) -> "Dataset":
        """Return `folder` with its siblings of the `wanted` kinds. Unreadable siblings are left out."""
        folders = [folder]
        for kind in wanted:
            if kind != folder.kind:
                with suppress(DataError):
                    folders += find_siblings(folder.stem, [kind])
        return cls(folders)

    @property
    def name(self) -> str:
        """The dataset's name."""
        return self.folders[0].info.name

    @property
    def answers(self) -> Folder | None:
        """The analysis folder, if there is one."""
        return next((folder for folder in self.folders if folder.kind == kinds.ANALYSIS), None)

    def is_stale(self, folder: Folder) -> bool:
        """Return whether `folder` holds other recordings than the analysis folder."""
        return self.answers is not None and folder.find_mismatch(self.answers) is not None

    def find_conflict(self, folder: Folder) -> Problem | None:
        """Return how `folder` differs from the analysis folder, or else from a sibling that is not stale."""
        if self.answers and self.is_stale(folder):
            return folder.find_mismatch(self.answers)
        for sibling in self.folders:
            if sibling.is_features or self.is_stale(sibling):
                continue
            if problem := folder.find_mismatch(sibling):
                return problem
        return None

    def list_folder_problems(self, folder: Folder) -> list[Problem]:
        """Return why `folder` must not be read: it is unfinished, or it differs from its siblings."""
        try:
            folder.require_finished()
        except DataError as error:
            return list(error.problems)
        problem = self.find_conflict(folder)
        return [problem] if problem else []

    def find_current(self, wanted: Sequence[str]) -> Folder | None:
        """Return the first of the `wanted` kinds that is finished, has every frame and is not stale."""
        usable = [folder for folder in self.folders if folder.kind in wanted and self._is_usable(folder)]
        # A folder of format 1 has no digests of its frames, so we cannot see if it is stale. It comes last.
        with_digests = [folder for folder in usable if folder.info.frames]
        return min(with_digests or usable, key=lambda folder: wanted.index(folder.kind), default=None)

    def _is_usable(self, folder: Folder) -> bool:
        is_complete = folder.manifest.finished and not lacks_demo_frames(folder.manifest)
        return is_complete and not self.is_stale(folder)


def find_siblings(stem: Path, wanted: Iterable[str]) -> Iterator[Folder]:
    """Yield the folders of the `wanted` kinds that have this stem, in the order of `wanted`."""
    for kind in wanted:
        folder = Folder.at(stem.parent / (stem.name + kinds.get_suffix(kind)))
        if folder and folder.kind == kind:
            yield folder


def find_folder_or_sibling(path: Path, wanted: Sequence[str]) -> Folder | None:
    """Return the folder at `path` if it has a `wanted` kind, or else its first sibling that has."""
    folder = Folder.at(path)
    if folder and folder.kind in wanted:
        return folder
    stem = folder.stem if folder else make_absolute(path)
    return next(find_siblings(stem, wanted), None)


def find_folders(path: Path) -> list[Folder]:
    """Return `path` if it is a converted folder, or else the converted folders directly inside it."""
    if (path / MANIFEST_FILE).is_file():
        manifests = [path / MANIFEST_FILE]
    else:
        manifests = sorted(path.glob(f"*/{MANIFEST_FILE}"))
    folders = [Folder.at(manifest.parent) for manifest in manifests]
    return [folder for folder in folders if folder is not None]


def group_into_datasets(folders: Sequence[Folder]) -> list[Dataset]:
    """Group folders into datasets. A single folder is grouped with its siblings on disk.

    Folders with one stem are always one dataset, because the loaders pair them by name. A renamed folder
    joins the dataset whose recordings it holds.
    """
    if len(folders) == 1:
        folders = Dataset.find_around(folders[0]).folders
    by_stem: dict[Path, list[Folder]] = {}
    for folder in folders:
        by_stem.setdefault(folder.stem, []).append(folder)

    datasets: list[Dataset] = []
    for group in map(Dataset, by_stem.values()):
        for position, earlier in enumerate(datasets):
            if _belong_together(group, earlier):
                datasets[position] = Dataset([*earlier.folders, *group.folders])
                break
        else:
            datasets.append(group)
    return datasets


def _belong_together(first: Dataset, second: Dataset) -> bool:
    if first.answers and second.answers:
        return False
    pairs = product(first.folders, second.folders)
    return all(one.info.name == other.info.name and not one.find_mismatch(other) for one, other in pairs)


def make_not_an_output_error(path: Path) -> DataError:
    """Return the error for a path that holds no converted folder."""
    cause = "holds no converted dataset" if path.exists() else "no such folder"
    return DataError(Problem(path, cause, advice="Name the output of `robomme-data convert`."))


def require_outside_datasets(flag: str, path: Path) -> None:
    """Raise `UsageError` if `path`, a file that will show answers, is inside a converted folder."""
    for folder in path.resolve().parents:
        if (folder / MANIFEST_FILE).exists():
            raise UsageError(
                f"{flag}: the file shows answers, so it must not lie inside the dataset {folder}"
            )
