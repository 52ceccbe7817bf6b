"""`robomme.json`: what a folder of ours holds, and the proof that we wrote it."""

import json
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator, model_validator

from robomme_data.core.digests import Checksum, digest_of
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.features import Features

MANIFEST_FILE = "robomme.json"
CARD_FILE = "README.md"
CROISSANT_FILE = "croissant.json"
DOCUMENTS = (CARD_FILE, CROISSANT_FILE)
FORMAT = 2

ARROW = "arrow"
LEROBOT = "lerobot"
LEROBOT_V21 = "lerobot-v21"
OPENPI = "openpi"
GROOT = "groot"
LABELLED = "_labelled"  # ends the kind, and the folder name, of an export that holds answers
MEM0 = f"mem0{LABELLED}"
ANALYSIS = "analysis"
LOADABLE_KINDS = (ARROW, LEROBOT, LEROBOT_V21)  # that give `load_windows` its frames, the best first
FOLDER_SUFFIXES = {
    ARROW: "",
    LEROBOT: "_lerobot",
    LEROBOT_V21: "_lerobot_v21",
    OPENPI: "_openpi",
    GROOT: "_groot",
    MEM0: "_mem0_labelled",
    ANALYSIS: "_analysis",
}

ColorOrder = Literal["rgb", "bgr"]
ColorRule = Literal["flag", "marker", "video", "assumed", "raw"]
# Which came first in a row: the observation, so that the action is the next command, or the action.
Pairing = Literal["observation_first", "action_first"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class EpisodeInfo(Record):
    length: int
    task: str
    execution_start: int = 0
    color_rule: ColorRule
    color_order: ColorOrder  # what a standard decoder gave for the source's unmarked frames


class DatasetInfo(Record):
    """The facts that sibling folders share. None of them comes from an annotation or a path."""

    name: str
    synthetic: bool
    features: Features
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
        return int(self.rates["declared"])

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
            if name.startswith("/") or "\\" in name or ".." in PurePosixPath(name).parts:
                raise ValueError(f"{name!r} lies outside the folder")
        return files

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.files)

    def mismatch(self, other: "Manifest") -> str | None:
        """The one rule for belonging together: what this folder holds that its sibling does not, or None."""
        ours, theirs = self.dataset, other.dataset
        pairs = list(zip(ours.episodes, theirs.episodes, strict=False))
        if ours.recordings != theirs.recordings or any(
            a.execution_start != b.execution_start for a, b in pairs
        ):
            return "other episodes, or another order of them,"
        if any(theirs.frames.get(camera, digest) != digest for camera, digest in ours.frames.items()):
            return "other frames"
        if any(a.color_order != b.color_order for a, b in pairs):
            return "frames in another colour order"
        if any(a.task != b.task for a, b in pairs):
            return "other instructions"
        if self.labels and other.labels and self.labels != other.labels:
            return "other subtask labels"
        return None

    def to_bytes(self) -> bytes:
        return f"{self.model_dump_json(indent=1)}\n".encode()


def holds_answers(kind: str) -> bool:
    return kind == ANALYSIS or kind.endswith(LABELLED)


def fingerprint_of(files: Mapping[str, Checksum]) -> str:
    """Changes with any byte of a folder's data. The documents are left out, since they print this."""
    return digest_of({name: file.sha256 for name, file in files.items() if name not in DOCUMENTS})[:16]


def read_manifest(folder: Path) -> Manifest | None:
    """The manifest of `folder`, finished or not; None where the folder is not ours."""
    path = folder / MANIFEST_FILE
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict) or content.get("tool") != "robomme-data":
            return None
        if isinstance(content.get("format"), int) and content["format"] > FORMAT:
            cause = f"written in format {content['format']}, and this release reads up to {FORMAT}"
            raise DataError(Problem(path, cause, advice="Upgrade robomme-data."))
        return Manifest.model_validate(content)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        detail = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        advice = "Delete the folder and convert again."
        raise DataError(Problem(path, f"damaged manifest ({detail})", advice=advice)) from error


def require_finished(folder: Path, manifest: Manifest) -> None:
    if not manifest.finished:
        advice = "Run the same `robomme-data convert` command again to finish it."
        raise DataError(Problem(folder, "its conversion is unfinished", advice=advice))
