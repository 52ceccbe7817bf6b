"""Read `meta/info.json`, which declares the version, the rate and the features of a LeRobot dataset."""

from fractions import Fraction
from math import prod
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from robomme_data.core.clocks import as_fraction
from robomme_data.core.errors import DataError, Problem, make_fields_error
from robomme_data.core.wording import format_excerpt
from robomme_data.sources.files import File
from robomme_data.sources.text import read_json

INFO_FILE = PurePosixPath("meta/info.json")

_VERSIONS = ("v2.0", "v2.1", "v3.0")


def as_list(value: Any) -> list[Any]:
    """Return a value that writers store as a list, as one item or as null, always as a list."""
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


class LeRobotFeature(BaseModel):
    """One column or camera, as `meta/info.json` declares it."""

    dtype: str
    shape: Annotated[tuple[int | None, ...], BeforeValidator(as_list)] = ()
    names: Any = None
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None  # Early releases of LeRobot used this name for `info`.

    @property
    def width(self) -> int:
        """The number of values in one row."""
        return prod(side or 0 for side in self.shape)

    @property
    def is_picture(self) -> bool:
        """Whether the feature is a video or a column of images."""
        return self.dtype in ("video", "image")

    @property
    def is_depth(self) -> bool:
        """Whether a picture is marked as depth, or has only one channel."""
        details = (self.video_info or {}) | (self.info or {})
        if details.get("video.is_depth_map") or details.get("is_depth_map"):
            return True
        if len(self.shape) == 2:
            return True
        # The shape is (channels, height, width) or (height, width, channels).
        return 1 in self.shape[:1] or 1 in self.shape[2:]


class LeRobotInfo(BaseModel):
    """The content of `meta/info.json`."""

    codebase_version: str
    fps: Annotated[float, Field(ge=0.01, le=1000)]
    features: dict[str, LeRobotFeature]
    data_path: str
    video_path: str | None = None
    robot_type: Any = None
    chunks_size: Annotated[int, Field(gt=0)] = 1000
    total_episodes: int | None = None
    total_frames: int | None = None

    @property
    def rate(self) -> Fraction:
        """The declared steps a second, as an exact fraction."""
        return as_fraction("fps", self.fps)

    @property
    def has_shared_files(self) -> bool:
        """Whether one file may hold several episodes."""
        return self.codebase_version == "v3.0"


def read_info(file: File) -> LeRobotInfo:
    """Read `meta/info.json`. Raise `DataError` for a version or a storage format that cannot be read."""
    with file.reading() as path:
        content = read_json(path, dict)

    version = content.get("codebase_version")
    if version not in _VERSIONS:
        cause = f"is {format_excerpt(version)}, and not {', '.join(_VERSIONS)}"
        advice = "Update the dataset with LeRobot first."
        raise DataError(Problem(file.path, cause, "codebase_version", advice))
    storage_format = content.get("storage_format")
    if storage_format not in (None, "lerobot"):
        cause = f"is {format_excerpt(storage_format)}, but only Parquet and MP4 files can be read"
        raise DataError(Problem(file.path, cause, "storage_format"))

    try:
        return LeRobotInfo.model_validate(content)
    except ValidationError as error:
        raise make_fields_error(file.path, error) from error
