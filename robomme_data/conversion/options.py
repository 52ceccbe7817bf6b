"""What a caller may ask of a conversion, checked before any file is read."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from robomme_data.core.errors import UsageError, plain_scalar, unknown_choice, whole_number
from robomme_data.core.features import EXTRA_GROUPS
from robomme_data.core.manifest import ANALYSIS, ARROW, GROOT, LEROBOT, LEROBOT_V21, MEM0, OPENPI, ColorOrder
from robomme_data.core.wording import number_ranges
from robomme_data.media.frames import ImageCodec
from robomme_data.media.video_settings import CRF_RANGES, DEFAULT_CRF, MAX_FPS, VideoCodec
from robomme_data.sources.identity import safe_name
from robomme_data.writers.authorship import Authorship

TARGETS = (ARROW, LEROBOT, LEROBOT_V21)
DEFAULT_TARGETS = (ARROW, LEROBOT)
PRESETS = {"openpi": OPENPI, "groot": GROOT, "mem0": MEM0}  # the kind of folder that each adds

_MAX_SELECTED = 10_000_000


@dataclass(frozen=True)
class Options:
    to: tuple[str, ...] = DEFAULT_TARGETS
    presets: tuple[str, ...] = ()
    name: str | None = None
    merge: str | None = None
    task_spec: Path | None = None
    tasks: tuple[str, ...] = ()
    episodes: frozenset[int] | None = None
    cameras: tuple[str, ...] | None = None
    drop: tuple[str, ...] = ()
    color_order: ColorOrder | None = None
    image_codec: ImageCodec = "png"
    fps: int | None = None
    video_codec: VideoCodec = "h264"
    crf: int | None = None
    blind: bool = False
    blind_key: str | None = None
    skip_bad: bool = False
    overwrite: bool = False
    authorship: Authorship = field(default_factory=Authorship)

    def __post_init__(self) -> None:
        for target in self.to or [""]:
            if target not in TARGETS:
                raise unknown_choice("--to target", target, TARGETS)
        for preset in self.presets:
            if preset not in PRESETS:
                raise unknown_choice("--preset", preset, PRESETS)
        for group in self.drop:
            if group not in EXTRA_GROUPS:
                raise unknown_choice("--drop group", group, EXTRA_GROUPS)
        self._check_video()
        if self.color_order not in (None, *get_args(ColorOrder)):
            raise unknown_choice("--color-order", self.color_order, get_args(ColorOrder))
        if self.image_codec not in get_args(ImageCodec):
            raise unknown_choice("--image-codec", self.image_codec, get_args(ImageCodec))
        if self.name is not None and self.merge is not None:
            raise UsageError("--merge names the data set, so leave out --name")
        for name in (self.name, self.merge):
            if name is not None and name != safe_name(str(name)):
                raise UsageError(f"{name!r} cannot name a folder; try {safe_name(str(name))!r}")
        if self.cameras == ():
            raise UsageError("--cameras must name at least one camera")
        if self.blind_key is not None and not (isinstance(self.blind_key, str) and self.blind_key):
            raise UsageError("--blind-key must be a text, and not empty")

    def _check_video(self) -> None:
        if self.video_codec not in get_args(VideoCodec):
            raise unknown_choice("--video-codec", self.video_codec, get_args(VideoCodec))
        for flag, value, valid in (
            ("--fps", self.fps, range(1, MAX_FPS + 1)),
            (f"--crf for {self.video_codec}", self.crf, CRF_RANGES[self.video_codec]),
        ):
            if value is not None and whole_number(flag, value, minimum=valid.start) not in valid:
                raise UsageError(f"{flag} must be at most {valid[-1]}, not {value}")
        if not self.needs_videos and (self.video_codec, self.crf) != ("h264", None):
            raise UsageError("--video-codec and --crf shape videos, and --to arrow writes none")

    @property
    def effective_crf(self) -> int:
        return DEFAULT_CRF[self.video_codec] if self.crf is None else int(self.crf)

    @property
    def needs_videos(self) -> bool:
        return self.kinds != (ARROW, ANALYSIS)

    @property
    def kinds(self) -> tuple[str, ...]:
        """The folders to write."""
        targets = (target for target in TARGETS if target in self.to)
        return (*targets, *(kind for preset, kind in PRESETS.items() if preset in self.presets), ANALYSIS)

    def shaping(self, kind: str) -> dict[str, Any]:
        """The options that decide what a folder of this kind holds, as its manifest records them."""
        episodes = self.episodes and number_ranges(self.episodes)
        video = {"video_codec": self.video_codec, "crf": self.effective_crf}
        return {
            # A blinded policy folder must not tell which source episodes it has.
            "episodes": episodes if kind == ANALYSIS or not self.blind else None,
            "cameras": self.cameras and sorted(self.cameras),
            "drop": sorted(self.drop) or None,
            # Tasks shape only a merged dataset, and their names come from paths.
            "task": sorted(self.tasks) if self.tasks and self.merge and kind == ANALYSIS else None,
            "color_order": self.color_order,
            "merge": self.merge is not None,
            "blind": self.blind,
            "fps": self.fps and int(self.fps),
            **{ARROW: {"image_codec": self.image_codec}, ANALYSIS: {}}.get(kind, video),
        }


def parse_names(flag: str, names: str | Iterable[str]) -> tuple[str, ...]:
    """From `"a,b"` or `["a", "b"]`."""
    listed = [name.strip() for name in names.split(",")] if isinstance(names, str) else _as_list(names)
    if not all(isinstance(name, str) for name in listed):
        raise UsageError(f"{flag} takes names, not {names!r}")
    return tuple(dict.fromkeys(map(str, filter(None, listed))))


def _as_list(values: Any) -> list[Any]:
    values = plain_scalar(values)
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def parse_episodes(episodes: str | int | Iterable[int]) -> frozenset[int]:
    """From `"0-9,12"`, from a number or from several."""
    if isinstance(episodes, str):
        numbers: list[int] = []
        for part in parse_names("--episodes", episodes):
            match = re.fullmatch(r"(\d{1,9})(?:\s*-\s*(\d{1,9}))?", part)
            span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
            if not 0 < len(span) <= _MAX_SELECTED:
                raise UsageError(f"--episodes takes numbers and rising ranges such as 0-9,12, not {part!r}")
            numbers += span
    else:
        numbers = [whole_number("an episode", number, minimum=0) for number in _as_list(episodes)]
    if not numbers:
        raise UsageError("--episodes must name at least one episode")
    return frozenset(numbers)
