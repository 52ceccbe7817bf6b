"""The options of `convert`. Its keywords, its flags and their help are all made from these declarations.

This module imports nothing slow, since `--help` reads it.
"""

import copy
import re
from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal

from robomme_data.core.clocks import as_fraction
from robomme_data.core.columns import EXTRA_GROUPS
from robomme_data.core.errors import UsageError, as_whole_number, make_choice_error
from robomme_data.core.media.video_settings import CRF_RANGES, DEFAULT_CRF, MAX_FPS, VideoCodec
from robomme_data.core.options import (
    Option,
    OptionSet,
    as_list,
    name_list,
    one_of,
    optional,
    optional_number_option,
    path_option,
    switch_option,
    text_option,
)
from robomme_data.core.wording import format_ranges
from robomme_data.pipeline.share import shard_option
from robomme_data.storage import kinds

if TYPE_CHECKING:
    from robomme_data.storage.formats.target import Target

_MAX_EPISODE_RANGE = 10_000_000
_KIND_OF_PRESET = {kind.removesuffix(kinds.LABELLED): kind for kind in kinds.PRESETS}


def parse_episodes(flag: str, episodes: Any) -> frozenset[int]:
    """Return the episode numbers from a text such as `"0-9,12"`, from one number, or from several."""
    numbers: set[int] = set()
    if isinstance(episodes, str):
        for text in name_list()(flag, episodes):
            numbers.update(_parse_range(flag, text))
    else:
        numbers.update(as_whole_number("an episode", number, minimum=0) for number in as_list(episodes))
    if not numbers:
        raise UsageError(f"{flag} must name at least one episode")
    return frozenset(numbers)


def _parse_range(flag: str, text: str) -> range:
    if match := re.fullmatch(r"(?P<first>\d{1,9})(\s*-\s*(?P<last>\d{1,9}))?", text):
        first = int(match["first"])
        last = int(match["last"] or first)
        if 0 <= last - first < _MAX_EPISODE_RANGE:
            return range(first, last + 1)
    raise UsageError(f"{flag} takes numbers and rising ranges such as 0-9,12, not {text!r}")


def _parse_rate(flag: str, value: object) -> Fraction:
    rate = as_fraction(flag, value)
    if rate > MAX_FPS:
        raise UsageError(f"{flag} must be at most {MAX_FPS}, not {value}")
    return rate


def _parse_folder_name(flag: str, value: object) -> str:
    safe_name = kinds.make_safe_name(str(value))
    if value != safe_name:
        raise UsageError(f"{value!r} cannot name a folder; try {safe_name!r}")
    return safe_name


def _verbatim_option(metavar: str, help: str) -> Option[str | None]:
    """Declare a text that is checked where it is used. A number counts as its digits, as in `time=90`."""

    def parse(flag: str, value: object) -> str:
        # A blank text keeps its quotes, so that the later check refuses it instead of taking the default.
        return str(value).strip() or repr(value)

    return Option(optional(parse), metavar, help)


class ConversionOptions(OptionSet):
    """The options of one conversion. They are checked before any file is read."""

    # These options choose what is read.
    task = Option(
        name_list(),
        "LIST",
        "Convert only these tasks, as in BinFill,swap_T. In a LeRobot dataset, an instruction selects too.",
    )
    episodes = Option(
        optional(parse_episodes), "LIST", "Convert only the episodes with these source numbers, as in 0-9,12."
    )
    cameras = Option(
        optional(name_list()),
        "LIST",
        "Convert only these cameras, with their depth and matrices, as in cam_head,cam_left_wrist.",
    )
    drop = Option(
        name_list(EXTRA_GROUPS, may_be_empty=True),
        "LIST",
        f"Leave these groups of columns out of the Arrow shards: any of {', '.join(EXTRA_GROUPS)}.",
    )
    keep = Option(name_list(), "LIST", "Put these columns of a LeRobot dataset into the Arrow shards too.")
    state = Option(
        name_list(),
        "LIST",
        "Join these columns of a LeRobot dataset, in order, into the state. By default they are detected.",
    )
    action = Option(
        name_list(),
        "LIST",
        "Join these columns of a LeRobot dataset, in order, into the action. By default they are detected.",
    )
    reader: Option[Any] = Option(
        lambda flag, reader: reader,
        "NAME",
        "Read the source with your own Reader: the name of its entry point, or MODULE:CLASS.",
    )
    color_order: Option[Literal["rgb", "bgr"] | None] = Option(
        optional(one_of("rgb", "bgr")),
        "rgb|bgr",
        "The order of colours that a standard decoder gives for frames without a colour marker. "
        "By default it is detected, and the conversion stops if nothing shows it.",
    )
    action_alignment: Option[Literal["next", "same"] | None] = Option(
        optional(one_of("next", "same")),
        "next|same",
        "What to do if each action equals the state of its own step: next takes the next step's state as "
        "the action, and same keeps the actions. Without this option, such episodes are refused.",
    )
    action_type: Option[Literal["absolute", "joint_delta", "pose_delta"] | None] = Option(
        optional(one_of("absolute", "joint_delta", "pose_delta")),
        "TYPE",
        "What the actions are, if the source does not say: absolute (targets), joint_delta or pose_delta. "
        "By default they are compared with the states.",
    )
    sidecar_numbers: Option[Literal["file", "source"] | None] = Option(
        optional(one_of("file", "source")),
        "file|source",
        "For renumbered episodes, match the sidecars by the number in the file's name, or by the number in "
        "its source_path. By default this is detected.",
    )
    task_spec = path_option("FILE", "Use your own task spec, a TOML file, instead of the built-in ones.")
    skip_bad = switch_option("Leave out bad episodes and bad labels, instead of stopping.")

    # These options choose what is written.
    to = Option(
        name_list(kinds.POLICY),
        "LIST",
        f"The policy folders to write, from {', '.join(kinds.POLICY)}. "
        "The analysis folder is always written.",
        default=(kinds.ARROW, kinds.LEROBOT),
    )
    preset = Option(
        name_list(_KIND_OF_PRESET), "LIST", f"Add a folder for these trainers: {', '.join(_KIND_OF_PRESET)}."
    )
    name = Option(optional(_parse_folder_name), "NAME", "The dataset's name. The default is the task's name.")
    merge = Option(
        optional(_parse_folder_name),
        "NAME",
        "Join all collections into one dataset of this name. By default each collection gives a dataset.",
    )
    blind = switch_option("Reorder the episodes by a secret key, so that their numbers hide the scene seeds.")
    blind_key = text_option("KEY", "The key for --blind, which it implies. The default is a random key.")
    card = path_option(
        "FILE", "Put this Markdown on every card. Later runs keep the text, and an empty file removes it."
    )
    license = _verbatim_option(
        "ID",
        "Put this Hub licence identifier on the cards, as in cc-by-4.0 or other. Later runs keep it. "
        "By default the cards state no licence.",
    )

    # These options choose the rate, the codecs and the quality.
    fps = Option(
        optional(_parse_rate),
        "RATE",
        f"The rate of the declared clock, up to {MAX_FPS}, as in 30 or 50/3. It sets every timestamp and, "
        "rounded, LeRobot's fps. No frame is added or dropped, and the sim and video clocks stay as they "
        "are. The default is the rate that the source declares.",
    )
    video_codec: Option[VideoCodec] = Option(
        one_of("h264", "av1"),
        "h264|av1",
        "The codec of all videos. av1 is smaller and slower. It needs an even width and height, and with "
        "older PyAV at least 64 pixels a side.",
        default="h264",
    )
    crf = optional_number_option(
        "The compression of all videos; higher is smaller and coarser. For h264 it is 0 to 51, by default "
        "21. For av1 it is 1 to 63, by default 30. Above the default, verify allows larger differences.",
        minimum=0,
    )
    image_codec: Option[Literal["png", "raw", "jpeg"]] = Option(
        one_of("png", "raw", "jpeg"),
        "png|raw|jpeg",
        "How the Arrow shards store frames that are lossless in the source. raw is PNG without compression, "
        "which is larger and far faster. jpeg has quality 95. Depth is always a compressed PNG.",
        default="png",
    )

    # These options choose how the conversion runs.
    overwrite = switch_option(
        "Allow changed options, and the loss of earlier episodes, labels or edits. This also checks the "
        "checksum of every existing file, and runs your own Reader again."
    )
    workers = optional_number_option(
        "The number of processes. The default is one for each core. Under SLURM it counts for each job, "
        "and the default is 1."
    )
    shard = shard_option()
    engine = Option(
        one_of("local", "slurm"),
        "local|slurm",
        "Encode the episodes on this machine, or in a SLURM job array.",
        default="local",
    )
    jobs = optional_number_option("The largest number of SLURM jobs. The default is 16.")
    partition = _verbatim_option("NAME", "The SLURM partition. The default is the cluster's.")
    time = _verbatim_option(
        "LIMIT", "The time limit of each SLURM job, as in 90 or 02:00:00. The default is 120 minutes."
    )
    mem = _verbatim_option(
        "SIZE|none",
        "The memory of each SLURM job, as in 8G; none leaves it to the cluster. The default is 1G for each "
        "worker, and 1G more.",
    )

    def __init__(self, **flags: Any) -> None:
        super().__init__(**flags)
        if self.blind_key is not None:
            self.values["blind"] = True
        if not self.to:
            raise make_choice_error("--to", "", kinds.POLICY)
        self._check_crf()
        self._check_combinations()

    def _check_crf(self) -> None:
        if self.crf is None:
            return
        flag = f"--crf for {self.video_codec}"
        allowed = CRF_RANGES[self.video_codec]
        if as_whole_number(flag, self.crf, minimum=allowed.start) not in allowed:
            raise UsageError(f"{flag} must be at most {allowed[-1]}, not {self.crf}")

    def _check_combinations(self) -> None:
        if self.name and self.merge:
            raise UsageError("--merge names the dataset, so leave out --name")
        if self.keep and not self.needs_shards:
            raise UsageError("--keep adds columns to the Arrow shards, so add arrow to --to")
        has_video_options = self.video_codec != "h264" or self.crf is not None
        if has_video_options and not self.needs_videos:
            raise UsageError("--video-codec and --crf shape videos, and --to arrow writes none")
        has_slurm_options = any((self.partition, self.time, self.jobs, self.mem))
        if has_slurm_options and self.engine != "slurm":
            raise UsageError("--partition, --time, --jobs and --mem go with --engine slurm")

    def with_folders(self, more_kinds: Collection[str], codecs: Mapping[str, Any]) -> "ConversionOptions":
        """Return a copy that also writes these kinds of folder, and that takes the options in `codecs`."""
        to = [kind for kind in kinds.POLICY if kind in self.to or kind in more_kinds]
        presets = [
            name for name, kind in _KIND_OF_PRESET.items() if name in self.preset or kind in more_kinds
        ]
        extended = copy.copy(self)
        extended.values = {**self.values, **codecs, "to": tuple(to), "preset": tuple(presets)}
        return extended

    @property
    def effective_crf(self) -> int:
        """The CRF that was asked for, or else the codec's default."""
        return DEFAULT_CRF[self.video_codec] if self.crf is None else self.crf

    @property
    def targets(self) -> "list[Target[Any]]":
        """The target of each folder to write."""
        from robomme_data.pipeline.targets import TARGETS

        presets = [_KIND_OF_PRESET[name] for name in self.preset]
        chosen = {*self.to, *presets, kinds.ANALYSIS}
        return [TARGETS[kind] for kind in kinds.ALL if kind in chosen]

    @property
    def needs_shards(self) -> bool:
        """Whether any folder holds Arrow shards."""
        return any(target.needs == "shards" for target in self.targets)

    @property
    def needs_videos(self) -> bool:
        """Whether any folder holds videos."""
        return any(target.needs == "videos" for target in self.targets)

    def for_manifest(self, target: "Target[Any]") -> dict[str, Any]:
        """Return the options that affect one folder, as its manifest records them."""
        is_analysis = target.kind == kinds.ANALYSIS
        # A blinded policy folder must not tell which source episodes it has.
        may_show_episodes = is_analysis or not self.blind
        recorded: dict[str, Any] = {
            "episodes": format_ranges(self.episodes) if self.episodes and may_show_episodes else None,
            "cameras": sorted(self.cameras) if self.cameras else None,
            "drop": sorted(self.drop) or None,
            # A task's name may come from a path, and no path may change a policy folder.
            "task": self._tasks_for_manifest() if is_analysis else None,
        }
        if target.needs != "videos":
            recorded["keep"] = sorted(self.keep) or None
        recorded |= {
            "state": list(self.state) or None,
            "action": list(self.action) or None,
            "color_order": self.color_order,
            "action_alignment": self.action_alignment,
            "action_type": self.action_type,
            "sidecar_numbers": self.sidecar_numbers,
            "merge": self.merge is not None,
            "blind": self.blind,
            "fps": self._fps_for_manifest(),
        }
        if target.needs == "shards":
            recorded["image_codec"] = self.image_codec
        if target.needs == "videos":
            recorded |= {"video_codec": self.video_codec, "crf": self.effective_crf}
        return recorded

    def _tasks_for_manifest(self) -> list[str] | None:
        has_instruction = any(" " in task for task in self.task)
        if has_instruction:  # An instruction may select only some of a task's episodes.
            return list(self.task)
        # Without --merge, a task's name chooses whole datasets, and so affects no dataset's content.
        return sorted(self.task) if self.task and self.merge else None

    def _fps_for_manifest(self) -> int | str | None:
        if self.fps is None:
            return None
        return int(self.fps) if self.fps.denominator == 1 else str(self.fps)
