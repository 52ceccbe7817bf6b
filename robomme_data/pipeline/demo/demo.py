"""`demo`, which draws a collection, converts it and audits it."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from robomme_data.auditing.audit import audit
from robomme_data.auditing.report import Report
from robomme_data.core.errors import as_flag, as_path, as_whole_number
from robomme_data.core.processes import Progress, no_progress
from robomme_data.core.reports import require_replaceable
from robomme_data.history.samplers import FrameSamp, Recent
from robomme_data.pipeline.conversion.convert import Conversion, convert
from robomme_data.pipeline.conversion.options import ConversionOptions
from robomme_data.pipeline.demo.collection import DemoSettings, draw_collection, find_outdated_seeds
from robomme_data.pipeline.demo.drawing import HEAD_CAMERA
from robomme_data.storage.dataset import Folder, find_folders
from robomme_data.storage.kinds import ARROW, LEROBOT
from robomme_data.storage.manifest import MANIFEST_FILE

_TASK = "recall_order_after_cleanup"
_USUAL_CONFIG = "demo_clean"

# The audit decides a test only if its power is at least 50%. For start positions, 100 scenes give only 49%.
SMALL_SIZE = DemoSettings(episodes=110, cameras=(HEAD_CAMERA,), height=48, width=64, compact=True)
_FULL_SIZE = DemoSettings()

# The audit compares a window of the last minute with one that is spread over the whole past.
LAST_MINUTE = Recent(seconds=60, fps=2)
WHOLE_PAST = FrameSamp(32)


@dataclass(frozen=True)
class Demo:
    """The result of `demo`.

    Attributes:
        source: The drawn collection.
        folder: The converted dataset, which the loaders take.
        conversion: The result of `convert`.
        audit: The result of `audit`, for a 60-second window and `FrameSamp(32)`.
        page: The audit's web page.
    """

    source: Path
    folder: Path
    conversion: Conversion
    audit: Report
    page: Path

    @property
    def ok(self) -> bool:
        """Whether no check of the audit failed."""
        return self.audit.ok


def demo(
    folder: str | os.PathLike[str] = "demo",
    *,
    full_size: bool = False,
    episodes: int | None = None,
    config: str = _USUAL_CONFIG,
    workers: int | None = None,
    cameras: str | Sequence[str] | None = None,
    height: int | None = None,
    width: int | None = None,
    name: str | None = None,
    to: str | Sequence[str] | None = None,
    executor: Executor | None = None,
    drawing: Progress | None = None,
    converting: Progress | None = None,
    auditing: Progress | None = None,
) -> Demo:
    """Draw a synthetic collection of `recall_order_after_cleanup`, convert it and audit it.

    The episodes have the real timeline, of about 2,920 frames. Unless `full_size` is set, the picture changes
    only about every two seconds, while the state changes at every step.

    A second call reuses what the first one made. With other settings, it replaces the earlier episodes and
    the folders that were made from them.

    Args:
        folder: The folder in which source/, out/ and audit.html are made.
        full_size: Match the real collection: 50 episodes, with JPEG frames of 320 x 240 from four cameras.
        episodes: The number of episodes. The default is 110, which lets the audit decide every check.
        config: The task's config. demo_clean is the usual one. demo_clean_chore0, demo_clean_chore2 and
            demo_clean_chore4 have a shorter cleanup, and demo_clean_onset2 has a late cue.
        workers: The number of processes. The default is one for each core.
        cameras: The cameras to draw. The default is cam_head, the only one that sees the cue.
        height: The height of a frame, in pixels. The default is 48.
        width: The width of a frame, in pixels. The default is 64.
        name: The dataset's name, as in `convert`.
        to: The policy folders to write, as in `convert`. The default is Arrow, and at full size also LeRobot.
        executor: Draws and converts the episodes, instead of `workers` processes.
        drawing: Is called with the episodes drawn and their total.
        converting: Is called with the images converted and their total.
        auditing: Is called with the checks done and their total.

    Returns:
        The folders, and the results of the conversion and the audit.
    """
    is_full_size = as_flag("full_size", full_size)
    if to is None:
        to = (ARROW, LEROBOT) if is_full_size else ARROW
    # Everything is checked now, so that a wrong argument costs no drawing.
    options = ConversionOptions(cameras=cameras, name=name, to=to, workers=workers)
    defaults = _FULL_SIZE if is_full_size else SMALL_SIZE
    settings = replace(
        defaults,
        episodes=defaults.episodes if episodes is None else as_whole_number("--episodes", episodes),
        config=config,
        cameras=options.cameras or defaults.cameras,
        height=defaults.height if height is None else as_whole_number("height", height),
        width=defaults.width if width is None else as_whole_number("width", width),
    )
    root = as_path("folder", folder)
    source = root / "source" / config
    out = root / "out"
    page = root / "audit.html"
    require_replaceable(page)

    # The old conversion is removed first, so that an interrupted call cannot leave it beside new episodes.
    if find_outdated_seeds(source, settings):
        _remove_synthetic_dataset(out, options.name or _name_dataset(config))
    draw_collection(
        source, settings, workers=options.workers, executor=executor, progress=drawing or no_progress
    )
    conversion = convert(
        source, out, name=name, to=to, workers=workers, executor=executor, progress=converting
    )
    (dataset,) = conversion.datasets
    policy_folder, *_ = dataset.folders.values()  # The loaders take a folder of any of the formats.
    report = audit(policy_folder, history=[LAST_MINUTE, WHOLE_PAST], html=page, progress=auditing)
    return Demo(source, policy_folder, conversion, report, page)


def _name_dataset(config: str) -> str:
    """Return the name that `convert` gives the episodes of this config."""
    return _TASK if config == _USUAL_CONFIG else f"{_TASK}_{config}"


def _remove_synthetic_dataset(out: Path, name: str) -> None:
    """Remove every folder of this dataset from `out`, unless it holds real data."""
    for folder in find_folders(out):
        if folder.info.synthetic and folder.info.name == name:
            _remove_listed_files(folder)


def _remove_listed_files(folder: Folder) -> None:
    """Remove the files that the manifest lists, then the manifest, and the folders that this leaves empty."""
    for name in [*folder.manifest.files, MANIFEST_FILE]:
        (folder.path / name).unlink(missing_ok=True)
        for subfolder in Path(name).parents:
            with suppress(OSError):  # It still holds other files.
                (folder.path / subfolder).rmdir()
