"""`Dataset`: the sibling folders of one conversion, and the one rule for belonging together."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.storage import kinds
from robomme_data.storage.hub import Repository, files_of_episodes
from robomme_data.storage.manifest import MANIFEST_FILE, DatasetInfo, Manifest, read_manifest
from robomme_data.storage.video_demos import lacks_demo_frames

_CONVERT_TOGETHER = "Use folders of one conversion: converting again updates all that lie together."
EMBED_AGAIN = "Run `robomme-data embed` or `embed(...)` again, which keeps what is still right."
READ_FROM = "read_from"  # among the options of a feature folder: the `frame_storage` of what was encoded


@dataclass(frozen=True)
class Folder:
    path: Path
    manifest: Manifest
    repository: Repository | None = None  # at the commit of which `path` is the cached copy

    @classmethod
    def at(cls, path: Path) -> "Folder | None":
        """None where robomme-data did not write it."""
        manifest = read_manifest(path)
        return cls(Path(os.path.abspath(path)), manifest) if manifest else None  # noqa: PTH100

    @classmethod
    def unchanged(cls, path: Path, fingerprint: str) -> "Folder":
        """Open a folder again, as a worker process does, provided that it holds what it held."""
        manifest = read_manifest(path)
        if manifest is None or not manifest.finished or manifest.fingerprint != fingerprint:
            raise DataError(Problem(path, "changed since it was loaded", advice="Load it again."))
        return cls(path, manifest)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the path and the fingerprint, so that unpickling fails if the data has changed."""
        return Folder.unchanged, (self.path, self.manifest.fingerprint)

    @property
    def kind(self) -> str:
        return self.manifest.kind

    @property
    def is_features(self) -> bool:
        return kinds.is_features(self.kind)

    @property
    def info(self) -> DatasetInfo:
        return self.manifest.dataset

    @property
    def stem(self) -> Path:
        """Its path without the kind's suffix, which its siblings share."""
        return self.path.parent / self.path.name.removesuffix(kinds.suffix(self.kind))

    @property
    def size(self) -> int:
        return sum(file.size for file in self.manifest.files.values())

    def file(self, name: str) -> Path:
        """The path of one of the manifest's files, once it is seen to be there at its full size."""
        if name.startswith("meta/"):  # of no one episode, so `fetch` may have left it on the Hub
            self.fetch_file(name)
        path, expected = self.path / name, self.manifest.files[name].size
        found = path.stat().st_size if path.is_file() else None
        if found != expected:
            cause = "missing" if found is None else f"holds {found:,} bytes, not {expected:,}"
            advice = EMBED_AGAIN if self.is_features else "Copy or convert the dataset again."
            raise DataError(Problem(path, cause, advice=advice))
        return path

    def fetch(self, episodes: Collection[int] | None = None) -> None:
        """Download the files of these episodes, or all files, where the folder is on the Hub."""
        files = self.manifest.files
        if self.repository:
            names = files if episodes is None else files_of_episodes(files, episodes)
            self.repository.download(name for name in names if not (self.path / name).exists())

    def fetch_file(self, name: str) -> None:
        if self.repository and name in self.manifest.files and not (self.path / name).exists():
            self.repository.download([name])

    def require_finished(self) -> None:
        if not self.manifest.finished:
            command = "embed" if self.is_features else "convert"
            advice = f"Run the same `robomme-data {command}` command again to finish it."
            cause = "is unfinished" if self.is_features else "its conversion is unfinished"
            raise DataError(Problem(self.path, cause, advice=advice))

    def mismatch(self, other: "Folder") -> Problem | None:
        """None if the two belong together. Their cameras, declared rates and codecs may differ."""
        difference = _difference(self.manifest, other.manifest)
        if difference is None:
            return None
        if self.is_features:
            return Problem(
                self.path, f"was made from {difference} than {other.path} holds", advice=EMBED_AGAIN
            )
        return Problem(self.path, f"holds {difference} than {other.path}", advice=_CONVERT_TOGETHER)

    def require_same_recordings(self, other: "Folder") -> None:
        if problem := self.mismatch(other):
            raise DataError(problem)


def _difference(own: Manifest, other: Manifest) -> str | None:
    ours, theirs = own.dataset, other.dataset
    pairs = list(zip(ours.episodes, theirs.episodes, strict=False))
    if ours.recordings != theirs.recordings or any(a.execution_start != b.execution_start for a, b in pairs):
        return "other episodes, or another order of them,"
    if any(theirs.frames.get(camera, digest) != digest for camera, digest in ours.frames.items()):
        return "other frames"
    if any(a.color_order != b.color_order for a, b in pairs):
        return "frames in another colour order"
    if kinds.is_features(own.kind) or kinds.is_features(other.kind):  # these hold no text
        return "differently stored frames" if _is_stored_otherwise(own, other) else None
    if any(a.task != b.task for a, b in pairs):
        return "other instructions"
    return "other subtask labels" if own.labels and other.labels and own.labels != other.labels else None


def frame_storage(manifest: Manifest) -> dict[str, Any]:
    """What decides a policy folder's pixels, given its source's. Format 1 does not record that source."""
    codecs = {name: manifest.options.get(name) for name in ("image_codec", "video_codec", "crf")}
    if codecs["image_codec"] == "raw":  # the same pixels
        codecs["image_codec"] = "png"
    return {
        "kind": manifest.kind,
        "fingerprint": manifest.fingerprint,
        "codecs": codecs if manifest.dataset.frames else None,
    }


def _is_stored_otherwise(features: Manifest, frames: Manifest) -> bool:
    """Whether the very folder that was encoded may give other pixels now."""
    then = features.options.get(READ_FROM, {})
    if then.get("kind") != frames.kind or then.get("fingerprint") == frames.fingerprint:
        return False
    return not then.get("codecs") or then["codecs"] != frame_storage(frames)["codecs"]


@dataclass(frozen=True)
class Dataset:
    """Sibling folders. Every conversion writes the analysis folder, so that one is never stale."""

    folders: Sequence[Folder]

    @classmethod
    def around(cls, folder: Folder, wanted: Iterable[str] = kinds.ALL) -> "Dataset":
        """With those that are named like it. One that is damaged, or closed to this user, is left out."""
        folders = [folder]
        for kind in wanted:
            with suppress(DataError):
                folders += folders_named(folder.stem, [kind]) if kind != folder.kind else []
        return cls(folders)

    @property
    def name(self) -> str:
        return self.folders[0].info.name

    @property
    def answers(self) -> Folder | None:
        return next((folder for folder in self.folders if folder.kind == kinds.ANALYSIS), None)

    def staleness(self, folder: Folder) -> Problem | None:
        """How it differs from the analysis folder, which shows that a later conversion left it behind."""
        return folder.mismatch(self.answers) if self.answers else None

    def problem_with(self, folder: Folder) -> Problem | None:
        """Its staleness, or how it differs from a sibling where nothing shows which of the two is stale."""
        others = (other for other in self.folders if not (other.is_features or self.staleness(other)))
        return self.staleness(folder) or next(filter(None, map(folder.mismatch, others)), None)

    def problems_of(self, folder: Folder) -> list[Problem]:
        """Why it must not be used: it is unfinished, or does not belong with the others."""
        try:
            folder.require_finished()
        except DataError as error:
            return list(error.problems)
        return list(filter(None, [self.problem_with(folder)]))

    def current(self, wanted: Sequence[str]) -> Folder | None:
        """The first of the `wanted` kinds that is whole and not stale. Format 1, being unsure, is last."""
        usable = [
            each
            for each in self.folders
            if each.kind in wanted
            and each.manifest.finished
            and not lacks_demo_frames(each.manifest)
            and not self.staleness(each)
        ]
        return min(usable, key=lambda each: (not each.info.frames, wanted.index(each.kind)), default=None)


def folders_named(stem: Path, wanted: Iterable[str]) -> Iterator[Folder]:
    """Those of the `wanted` kinds at `stem` and its suffixes."""
    for kind in wanted:
        folder = Folder.at(stem.parent / (stem.name + kinds.suffix(kind)))
        if folder and folder.kind == kind:
            yield folder


def folders_in(path: Path) -> list[Folder]:
    """`path` itself where it is ours, else those of ours directly inside it."""
    manifests = (
        [path / MANIFEST_FILE] if (path / MANIFEST_FILE).is_file() else path.glob(f"*/{MANIFEST_FILE}")
    )
    return [folder for manifest in sorted(manifests) if (folder := Folder.at(manifest.parent))]


def datasets_of(folders: Sequence[Folder]) -> list[Dataset]:
    """Loaders pair folders by their names, whatever they hold. A renamed one joins those that it fits.

    One folder alone comes with its siblings.
    """
    by_stem: dict[Path, list[Folder]] = {}
    for folder in Dataset.around(folders[0]).folders if len(folders) == 1 else folders:
        by_stem.setdefault(folder.stem, []).append(folder)
    datasets: list[Dataset] = []
    for group in map(Dataset, by_stem.values()):
        if (fitting := next((at for at, other in enumerate(datasets) if _fit(group, other)), None)) is None:
            datasets.append(group)
        else:
            datasets[fitting] = Dataset([*datasets[fitting].folders, *group.folders])
    return datasets


def _fit(some: Dataset, others: Dataset) -> bool:
    return not (some.answers and others.answers) and all(
        one.info.name == other.info.name and not one.mismatch(other)
        for one, other in product(some.folders, others.folders)
    )


def not_an_output(path: Path) -> DataError:
    cause = "holds no converted dataset" if path.exists() else "no such folder"
    return DataError(Problem(path, cause, advice="Name the output of `robomme-data convert`."))


def require_place_for_answers(flag: str, path: Path, is_ours: Callable[[Path], bool]) -> None:
    """A page or a recording that shows answers stays out of every dataset, and replaces only its like."""
    if folder := next((each for each in path.resolve().parents if (each / MANIFEST_FILE).exists()), None):
        raise UsageError(f"{flag}: the file shows answers, so it must not lie inside the dataset {folder}")
    if path.is_symlink() or (path.exists() and not is_ours(path)):
        cause = "exists, and was not written by robomme-data"
        raise DataError(Problem(path, cause, advice="Choose another name."))
