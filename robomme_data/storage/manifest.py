"""`robomme.json`: what a folder of ours holds, and the proof that we wrote it."""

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

from robomme_data.core.digests import digest_of
from robomme_data.core.episode import ColorOrder, ColorRule, Pairing, Schema
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import Checksum

MANIFEST_FILE = "robomme.json"
CARD_FILE = "README.md"
CROISSANT_FILE = "croissant.json"
DOCUMENTS = (CARD_FILE, CROISSANT_FILE)
WIDENED_SUFFIX = ".widened.json"  # beside a file of statistics: the exact values of those that were widened
FORMAT = 3


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


@dataclass(frozen=True, slots=True, kw_only=True)  # a Record would take ten times the memory
class EpisodeInfo:
    length: int
    task: str
    execution_start: int = 0
    color_rule: ColorRule
    color_order: ColorOrder  # what a standard decoder gave for the source's unmarked frames
    # A digest of its states, actions and frames, which its copies share. Formats 1 and 2 have none.
    content: str | None = None
    # Which of the merged collections it came from, in the order of their content. Formats 1 and 2 have none.
    collection: int | None = None


class DatasetInfo(Record):
    """The facts that sibling folders share. None of them comes from an annotation or a path."""

    name: str
    synthetic: bool
    source_format: str | None = None  # "hdf5", "lerobot" or "custom"; formats 1 and 2 have none
    features: Schema
    clocks: dict[str, str]  # steps a second, as exact fractions
    pairing: Pairing
    recordings: str  # digest of the episodes' tables in order
    frames: dict[str, str] = {}  # by camera, a digest of its source frames; format 1 has none
    episodes: tuple[EpisodeInfo, ...]

    @model_validator(mode="before")
    @classmethod
    def _with_pairing(cls, content: Any) -> Any:
        """Format 1 did not record it, and RoboMME was its only source with a video demonstration."""
        if (
            isinstance(content, dict)
            and "pairing" not in content
            and isinstance(content.get("features"), dict)
        ):
            is_robomme = content["features"].get("has_video_demo")
            return content | {"pairing": "action_first" if is_robomme else "observation_first"}
        return content

    @property
    def rates(self) -> dict[str, Fraction]:
        return {name: Fraction(rate) for name, rate in self.clocks.items()}

    @property
    def fps(self) -> int:
        """The whole number that videos are labelled with."""
        return max(1, round(self.rates["declared"]))

    @property
    def rows(self) -> int:
        return sum(episode.length for episode in self.episodes)

    @property
    def tasks(self) -> list[str]:
        return sorted({episode.task for episode in self.episodes})


class Manifest(Record):
    tool: Literal["robomme-data"] = "robomme-data"
    format: int = FORMAT
    kind: str
    finished: bool = True
    options: dict[str, Any]  # those that shape this folder
    dataset: DatasetInfo
    labels: str | None = None  # digest of the subtask labels, in a folder that holds answers
    files: dict[str, Checksum]  # by path within the folder

    @field_validator("files")
    @classmethod
    def _stay_inside(cls, files: dict[str, Checksum]) -> dict[str, Checksum]:
        for name in files:
            if name.startswith("/") or "\\" in name or (".." in name and ".." in name.split("/")):
                raise ValueError(f"{name!r} lies outside the folder")
        return files

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.files)

    def to_bytes(self) -> bytes:
        return f"{self.model_dump_json(indent=1)}\n".encode()


def fingerprint_of(files: Mapping[str, Checksum]) -> str:
    """Changes with any byte of a folder's data. The documents are left out, since they print this."""
    return digest_of({name: file.sha256 for name, file in files.items() if name not in DOCUMENTS})[:16]


# By their text. Opening a dataset reads each several times, and a large one takes long to parse.
_in_use = WeakValueDictionary[bytes, Manifest]()


def read_manifest(folder: Path) -> Manifest | None:
    """The manifest of `folder`, finished or not; None where the folder is not ours."""
    path = folder / MANIFEST_FILE
    try:
        text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        if known := _in_use.get(digest := xxh3_128_digest(text)):
            return known
        content = from_json(text)
        if not isinstance(content, dict) or content.get("tool") != "robomme-data":
            return None
        if isinstance(content.get("format"), int) and content["format"] > FORMAT:
            cause = f"written in format {content['format']}, and this release reads up to {FORMAT}"
            raise DataError(Problem(path, cause, advice="Upgrade robomme-data."))
        return _in_use.setdefault(digest, Manifest.model_validate(content))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        detail = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        advice = "Delete the folder and convert again."
        raise DataError(Problem(path, f"damaged manifest ({detail})", advice=advice)) from error
