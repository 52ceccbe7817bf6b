"""The manifest, `robomme.json`. It says what a folder holds, and shows that robomme-data wrote the folder.

Every field name here is stored on users' disks, so none may be renamed.
"""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal
from weakref import WeakValueDictionary

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator, model_validator
from pydantic_core import from_json
from xxhash import xxh3_128_digest

from robomme_data.core.digests import digest_values
from robomme_data.core.episode import ColorOrder, ColorRule, Pairing, Schema
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import Checksum

FORMAT = 3
MANIFEST_FILE = "robomme.json"
CARD_FILE = "README.md"
CROISSANT_FILE = "croissant.json"
FILM_STRIP_FILE = "film-strip.jpg"
DOCUMENTS = (CARD_FILE, CROISSANT_FILE)
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
DATA_FOLDERS = ("data/", "videos/", "meta/", "source/")  # No picture of a card is in one of these.
WIDENED_SUFFIX = ".widened.json"  # `formats/safe_statistics.py` explains these files.


class StoredModel(BaseModel):
    """The base of the immutable models that are stored as JSON."""

    model_config = ConfigDict(frozen=True, defer_build=True)


@dataclass(frozen=True, slots=True, kw_only=True)  # A pydantic model would take ten times the memory.
class EpisodeInfo:
    """What the manifest says about one episode.

    Attributes:
        length: The number of steps, including those of a video demonstration.
        task: The instruction.
        execution_start: The first step after the video demonstration, or 0 if there is none.
        color_rule: How the colour order was determined.
        color_order: The order that a standard decoder gave for the source's unmarked frames.
        content: A digest of the states, actions and frames, so that copies have the same one.
            Formats 1 and 2 have none.
        collection: The number of the merged collection that the episode came from. Collections are
            numbered in the order of their content. Formats 1 and 2 have none.
    """

    length: int
    task: str
    execution_start: int = 0
    color_rule: ColorRule
    color_order: ColorOrder
    content: str | None = None
    collection: int | None = None


class DatasetInfo(StoredModel):
    """The facts that all folders of one dataset share. None of them comes from an annotation or a path.

    Attributes:
        name: The dataset's name.
        synthetic: Whether `robomme-data demo` drew the data.
        source_format: How the source stored the episodes, such as "hdf5" or "lerobot". It is "custom" for
            a user's reader. Formats 1 and 2 have none, and neither has a merge of several source formats.
        layouts: The names of the source's file layouts. A user's reader has none, nor have formats 1 and 2.
        credits: The works that those layouts come from, the benchmark first. Formats 1 and 2 have none.
        features: The robot, the cameras and the extra columns.
        clocks: Steps per second by the clock's name, as exact fractions such as "50/3".
        pairing: Whether a row's observation or its action came first.
        recordings: A digest of all episodes' states and actions, in order.
        frames: A digest of the source's frames for each camera. Format 1 has none.
        episodes: One entry for each episode.
    """

    name: str
    synthetic: bool
    source_format: str | None = None
    layouts: tuple[str, ...] = ()
    credits: tuple[str, ...] = ()
    features: Schema
    clocks: dict[str, str]
    pairing: Pairing
    recordings: str
    frames: dict[str, str] = {}
    episodes: tuple[EpisodeInfo, ...]

    @model_validator(mode="before")
    @classmethod
    def _add_missing_pairing(cls, content: Any) -> Any:
        """Format 1 has no pairing. Its only source with a video demonstration was RoboMME."""
        if not isinstance(content, dict) or "pairing" in content:
            return content
        schema = content.get("features")
        is_robomme = isinstance(schema, dict) and schema.get("has_video_demo")
        return content | {"pairing": "action_first" if is_robomme else "observation_first"}

    @property
    def rates(self) -> dict[str, Fraction]:
        """The steps per second of each clock."""
        return {name: Fraction(rate) for name, rate in self.clocks.items()}

    @property
    def fps(self) -> int:
        """The declared clock, rounded to the whole number that videos are labelled with."""
        return max(1, round(self.rates["declared"]))

    @property
    def rows(self) -> int:
        """The number of steps in all episodes."""
        return sum(episode.length for episode in self.episodes)

    @property
    def tasks(self) -> list[str]:
        """The distinct instructions, sorted."""
        return sorted({episode.task for episode in self.episodes})


class Manifest(StoredModel):
    """The content of `robomme.json`.

    Attributes:
        tool: The mark that distinguishes this file from another program's file of the same name.
        format: The version of the folder's format.
        kind: The kind of the folder, as in `kinds.py`.
        finished: False while the folder is being written.
        options: The options that affect this folder's content.
        dataset: The facts that the sibling folders share.
        labels: A digest of the subtask labels, in a folder that holds answers.
        files: The size and checksum of each file, by its path within the folder.
    """

    tool: Literal["robomme-data"] = "robomme-data"
    format: int = FORMAT
    kind: str
    finished: bool = True
    options: dict[str, Any]
    dataset: DatasetInfo
    labels: str | None = None
    files: dict[str, Checksum]

    @field_validator("files")
    @classmethod
    def _require_paths_inside(cls, files: dict[str, Checksum]) -> dict[str, Checksum]:
        for name in files:
            if name.startswith("/") or "\\" in name or "/../" in f"/{name}/":
                raise ValueError(f"{name!r} lies outside the folder")
        return files

    @property
    def fingerprint(self) -> str:
        """A short digest that changes with any byte of the folder's data."""
        return compute_fingerprint(self.files)

    def to_bytes(self) -> bytes:
        """Return the content of the file."""
        return f"{self.model_dump_json(indent=1)}\n".encode()


def is_picture(name: str) -> bool:
    """Return whether this path within a folder is that of a picture on the card."""
    return name.lower().endswith(PICTURE_SUFFIXES) and not name.startswith(DATA_FOLDERS)


def is_document(name: str) -> bool:
    """Return whether this file only describes its folder: the card, its pictures, or the Croissant file."""
    return name in DOCUMENTS or is_picture(name)


def compute_fingerprint(files: Mapping[str, Checksum]) -> str:
    """Return a short digest of a folder's data. The documents are left out, because they print it."""
    checksums = {name: file.sha256 for name, file in files.items() if not is_document(name)}
    return digest_values(checksums)[:16]


# Opening a dataset reads each manifest several times, and a large one is slow to parse. So the manifests
# that are still in memory are found again by the digest of their text.
_parsed_manifests = WeakValueDictionary[bytes, Manifest]()


def read_manifest(folder: Path) -> Manifest | None:
    """Return the manifest of `folder`, finished or not. Return None if robomme-data did not write it."""
    path = folder / MANIFEST_FILE
    try:
        return _parse_manifest(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        detail = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        advice = "Delete the folder and convert again."
        raise DataError(Problem(path, f"damaged manifest ({detail})", advice=advice)) from error


def _parse_manifest(path: Path) -> Manifest | None:
    text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    digest = xxh3_128_digest(text)
    if manifest := _parsed_manifests.get(digest):
        return manifest

    content = from_json(text)
    if not isinstance(content, dict) or content.get("tool") != "robomme-data":
        return None
    version = content.get("format")
    if isinstance(version, int) and version > FORMAT:
        cause = f"written in format {version}, and this release reads up to {FORMAT}"
        raise DataError(Problem(path, cause, advice="Upgrade robomme-data."))
    return _parsed_manifests.setdefault(digest, Manifest.model_validate(content))
