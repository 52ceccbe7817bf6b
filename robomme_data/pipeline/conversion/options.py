"""`convert`'s options, each declared once. Its keywords and its flags are made from these.

It imports nothing slow, since `--help` reads it.
"""

import copy
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from robomme_data.core.clocks import exact
from robomme_data.core.columns import EXTRA_GROUPS
from robomme_data.core.errors import UsageError, unknown_choice, whole_number
from robomme_data.core.media.video_settings import CRF_RANGES, DEFAULT_CRF, MAX_FPS, VideoCodec
from robomme_data.core.options import (
    Option,
    OptionSet,
    as_list,
    name_list,
    one_of,
    optional,
    optional_number_option,
    parse_path,
    parse_text,
    switch_option,
)
from robomme_data.core.wording import number_ranges
from robomme_data.storage import kinds

if TYPE_CHECKING:
    from robomme_data.storage.formats.target import Target

_MAX_SELECTED = 10_000_000
_PRESETS = {kind.removesuffix(kinds.LABELLED): kind for kind in kinds.PRESETS}


def _rate(flag: str, value: object) -> Fraction:
    if (rate := exact(flag, value)) > MAX_FPS:
        raise UsageError(f"{flag} must be at most {MAX_FPS}, not {value}")
    return rate


def _name(flag: str, value: object) -> str:
    if value != (safe := kinds.safe_name(str(value))):
        raise UsageError(f"{value!r} cannot name a folder; try {safe!r}")
    return safe


def parse_episodes(flag: str, episodes: Any) -> frozenset[int]:
    """From `"0-9,12"`, from a number or from several."""
    numbers: list[int] = []
    for part in name_list()(flag, episodes) if isinstance(episodes, str) else ():
        match = re.fullmatch(r"(\d{1,9})(?:\s*-\s*(\d{1,9}))?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(span) <= _MAX_SELECTED:
            raise UsageError(f"{flag} takes numbers and rising ranges such as 0-9,12, not {part!r}")
        numbers += span
    if not (
        numbers := numbers or [whole_number("an episode", each, minimum=0) for each in as_list(episodes)]
    ):
        raise UsageError(f"{flag} must name at least one episode")
    return frozenset(numbers)


@dataclass(frozen=True)
class Share:
    """Every `count`-th episode, from `index` on: the part of the plan that `--shard` asks for."""

    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, flag: str, text: object) -> "Share":
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", str(text))
        if not match or int(match[1]) >= int(match[2]):
            raise UsageError(f"{flag} takes I/N with I from 0 to N - 1, such as 0/4, not {text!r}")
        return cls(int(match[1]), int(match[2]))

    def of(self, lengths: Iterable[int]) -> Iterable[range]:
        """Its episodes in each of several datasets. The count continues from one to the next."""
        earlier = 0
        for length in lengths:
            yield range((self.index - earlier) % self.count, length, self.count)
            earlier += length


def _spelled(metavar: str, help: str) -> Option[str | None]:
    return Option(optional(lambda _, value: str(value).strip() or repr(value)), metavar, help)


class Options(OptionSet):
    """What a caller may ask of a conversion, checked before any file is read."""

    to = Option(
        name_list(kinds.POLICY), "LIST", f"The policy folders: {', '.join(kinds.POLICY)}.", kinds.POLICY[:2]
    )
    preset = Option(name_list(_PRESETS), "LIST", f"Add a folder for a trainer: {', '.join(_PRESETS)}.")
    name = Option(optional(_name), "NAME", "The dataset's name. The default is the task's.")
    merge = Option(optional(_name), "NAME", "Join all collections in one dataset of this name.")
    task_spec = Option(optional(parse_path), "FILE", "A task spec of your own, in TOML.", flag_type=Path)
    task = Option(
        name_list(),
        "LIST",
        "Only these tasks, by name as in BinFill. In a LeRobot dataset, also by instruction.",
    )
    episodes = Option(optional(parse_episodes), "LIST", "Only these source numbers, as in 0-9,12.")
    cameras = Option(optional(name_list()), "LIST", "Only these cameras, as in cam_head,cam_left_wrist.")
    drop = Option(
        name_list(EXTRA_GROUPS, may_be_empty=True), "LIST", f"Leave out any of {', '.join(EXTRA_GROUPS)}."
    )
    keep = Option(name_list(), "LIST", "Columns of a LeRobot dataset that the Arrow shards get too.")
    state = Option(name_list(), "LIST", "The columns of a LeRobot dataset that make up the state, in order.")
    action = Option(
        name_list(), "LIST", "The columns of a LeRobot dataset that make up the action, in order."
    )
    reader: Option[Any] = Option(
        lambda _, value: value, "NAME", "A reader of your own: its entry point's name, or MODULE:CLASS."
    )
    color_order: Option[Literal["rgb", "bgr"] | None] = Option(
        optional(one_of("rgb", "bgr")), "rgb|bgr", "What a standard decoder gives for unmarked frames."
    )
    action_alignment: Option[Literal["next", "same"] | None] = Option(
        optional(one_of("next", "same")),
        "next|same",
        "For actions that equal their own step's state: take the next step's state, or keep them.",
    )
    sidecar_numbers: Option[Literal["file", "source"] | None] = Option(
        optional(one_of("file", "source")),
        "file|source",
        "For renumbered episodes: match sidecars by the number in the file's name, or in its source_path.",
    )
    image_codec: Option[Literal["png", "raw", "jpeg"]] = Option(
        one_of("png", "raw", "jpeg"),
        "png|raw|jpeg",
        "For lossless frames in the Arrow shards. raw is uncompressed PNG: larger, and far faster.",
        "png",
    )
    fps = Option(
        optional(_rate), "RATE", "State the declared clock, as in 30 or 50/3. No frame is added or dropped."
    )
    video_codec: Option[VideoCodec] = Option(
        one_of("h264", "av1"), "h264|av1", "av1 is smaller and slower.", "h264"
    )
    crf = optional_number_option(
        "Higher is smaller and coarser. The default is 21, and 30 for av1.", minimum=0
    )
    card = Option(
        optional(parse_path), "FILE", "Your Markdown for the cards. Later runs keep it.", flag_type=Path
    )
    license = _spelled("ID", "The licence on the cards, as in cc-by-4.0. Later runs keep it.")
    blind = switch_option("Renumber the episodes by a secret key.")
    blind_key = Option(optional(parse_text), "KEY", "That key. The default is a random one.")
    skip_bad = switch_option("Leave out bad episodes and labels.")
    overwrite = switch_option("Allow other options, and the loss of earlier episodes, labels or edits.")
    workers = optional_number_option("Processes. The default is one a core.")
    shard = Option(
        optional(Share.parse), "I/N", "Encode one part. A run without it then finishes the folders."
    )
    engine = Option(one_of("local", "slurm"), "local|slurm", "Where the episodes are encoded.", "local")
    partition = _spelled("NAME", "The SLURM partition.")
    time = _spelled("LIMIT", "The time for each SLURM job. The default is 120 minutes.")
    jobs = optional_number_option("SLURM jobs at most. The default is 16.")
    mem = _spelled("SIZE|none", "The memory for each SLURM job, as in 8G. The default is 1G a process.")

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        self.values["blind"] |= self.blind_key is not None
        if not self.to:
            raise unknown_choice("--to", "", kinds.POLICY)
        if self.name and self.merge:
            raise UsageError("--merge names the dataset, so leave out --name")
        flag, valid = f"--crf for {self.video_codec}", CRF_RANGES[self.video_codec]
        if self.crf is not None and whole_number(flag, self.crf, minimum=valid.start) not in valid:
            raise UsageError(f"{flag} must be at most {valid[-1]}, not {self.crf}")
        if self.keep and not self.needs_shards:
            raise UsageError("--keep adds columns to the Arrow shards, so add arrow to --to")
        if not self.needs_videos and (self.video_codec, self.crf) != ("h264", None):
            raise UsageError("--video-codec and --crf shape videos, and --to arrow writes none")
        if self.engine != "slurm" and (self.partition, self.time, self.jobs, self.mem) != (None,) * 4:
            raise UsageError("--partition, --time, --jobs and --mem go with --engine slurm")

    def with_folders(self, more: Collection[str], codecs: Mapping[str, Any]) -> "Options":
        """Return these options with more kinds of folder, and with the codec options that those need."""
        to = [kind for kind in kinds.POLICY if kind in self.to or kind in more]
        preset = [name for name, kind in _PRESETS.items() if name in self.preset or kind in more]
        extended = copy.copy(self)
        extended.values = {**self.values, **codecs, "to": tuple(to), "preset": tuple(preset)}
        return extended

    @property
    def effective_crf(self) -> int:
        return DEFAULT_CRF[self.video_codec] if self.crf is None else self.crf

    @property
    def targets(self) -> "list[Target[Any]]":
        """The folders to write."""
        from robomme_data.pipeline.targets import TARGETS

        chosen = {*self.to, *map(_PRESETS.get, self.preset), kinds.ANALYSIS}
        return [TARGETS[kind] for kind in kinds.ALL if kind in chosen]

    @property
    def needs_shards(self) -> bool:
        return any(target.needs == "shards" for target in self.targets)

    @property
    def needs_videos(self) -> bool:
        return any(target.needs == "videos" for target in self.targets)

    @property
    def _shaping_tasks(self) -> list[str] | None:
        """Names shape only a merged dataset, and an instruction may select a part of a task."""
        if any(" " in task for task in self.task):
            return list(self.task)
        return sorted(self.task) if self.task and self.merge else None

    def shaping(self, target: "Target[Any]") -> dict[str, Any]:
        """The options that decide what a folder holds, as its manifest records them."""
        is_analysis = target.kind == kinds.ANALYSIS
        return {
            # A blinded policy folder must not tell which source episodes it has.
            "episodes": self.episodes and number_ranges(self.episodes)
            if is_analysis or not self.blind
            else None,
            "cameras": self.cameras and sorted(self.cameras),
            "drop": sorted(self.drop) or None,
            "task": self._shaping_tasks if is_analysis else None,  # their names may come from paths
            **({"keep": sorted(self.keep) or None} if target.needs != "videos" else {}),
            "state": list(self.state) or None,
            "action": list(self.action) or None,
            "color_order": self.color_order,
            "action_alignment": self.action_alignment,
            "sidecar_numbers": self.sidecar_numbers,
            "merge": self.merge is not None,
            "blind": self.blind,
            "fps": self.fps and (int(self.fps) if self.fps.denominator == 1 else str(self.fps)),
            **({"image_codec": self.image_codec} if target.needs == "shards" else {}),
            **(
                {"video_codec": self.video_codec, "crf": self.effective_crf}
                if target.needs == "videos"
                else {}
            ),
        }


OPTIONS = Options.declared
as_path = parse_path
