"""`demo`, which draws a collection, converts it and audits it."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path

from robomme_data.auditing.audit import audit
from robomme_data.auditing.report import Report
from robomme_data.core.errors import as_flag, as_path, as_whole_number
from robomme_data.core.processes import Progress, no_progress
from robomme_data.pipeline.conversion.convert import Conversion, convert
from robomme_data.pipeline.conversion.options import ConversionOptions
from robomme_data.pipeline.demo.collection import DemoSettings, draw_collection
from robomme_data.pipeline.demo.drawing import CAMERAS
from robomme_data.storage.dataset import find_folders

_SMALL_SIZE = DemoSettings()
_FULL_SIZE = DemoSettings(episodes=50, speed=1)


@dataclass(frozen=True)
class Demo:
    """The result of `demo`.

    Attributes:
        source: The drawn collection.
        folder: The converted dataset, which the loaders take.
        conversion: The result of `convert`.
        audit: The result of `audit`.
    """

    source: Path
    folder: Path
    conversion: Conversion
    audit: Report

    @property
    def ok(self) -> bool:
        """Whether no check of the audit failed."""
        return self.audit.ok


def demo(
    folder: str | os.PathLike[str] = "demo",
    *,
    full_size: bool = False,
    episodes: int | None = None,
    config: str = "demo_clean",
    workers: int | None = None,
    cameras: str | Sequence[str] = CAMERAS,
    height: int = 240,
    width: int = 320,
    name: str | None = None,
    to: str | Sequence[str] = ConversionOptions.declared["to"].default,
    executor: Executor | None = None,
    drawing: Progress | None = None,
    converting: Progress | None = None,
    auditing: Progress | None = None,
) -> Demo:
    """Draw a synthetic collection of `recall_order_after_cleanup`, convert it and audit it.

    A second call reuses what the first one made.

    Args:
        folder: The folder in which source/ and out/ are made.
        full_size: Draw episodes of the real length, about 2,920 frames.
        episodes: The number of episodes. The default is 12, or 50 at full size.
        config: The task's config. demo_clean is the usual one. demo_clean_chore0, demo_clean_chore2 and
            demo_clean_chore4 have a shorter cleanup, and demo_clean_onset2 has a late cue.
        workers: The number of processes. The default is one for each core.
        cameras: The cameras to draw. Only cam_head sees the cue.
        height: The height of a frame, in pixels.
        width: The width of a frame, in pixels.
        name: The dataset's name, as in `convert`.
        to: The policy folders to write, as in `convert`.
        executor: Draws and converts the episodes, instead of `workers` processes.
        drawing: Is called with the episodes drawn and their total.
        converting: Is called with the images converted and their total.
        auditing: Is called with the checks done and their total.

    Returns:
        The folders, and the results of the conversion and the audit.
    """
    # The options of the conversion are checked now, so that a wrong one costs no drawing.
    options = ConversionOptions(cameras=cameras, name=name, to=to, workers=workers)
    defaults = _FULL_SIZE if as_flag("full_size", full_size) else _SMALL_SIZE
    settings = replace(
        defaults,
        episodes=defaults.episodes if episodes is None else as_whole_number("--episodes", episodes),
        config=config,
        cameras=options.cameras or CAMERAS,
        height=as_whole_number("height", height),
        width=as_whole_number("width", width),
    )
    root = as_path("folder", folder)
    source = root / "source" / config
    out = root / "out"

    was_redrawn = draw_collection(
        source, settings, workers=options.workers, executor=executor, progress=drawing or no_progress
    )
    # The conversion of an earlier drawing is replaced too, but never a conversion of real data.
    overwrite = was_redrawn and all(converted.info.synthetic for converted in find_folders(out))
    conversion = convert(
        source,
        out,
        name=name,
        to=to,
        overwrite=overwrite,
        workers=workers,
        executor=executor,
        progress=converting,
    )
    (dataset,) = conversion.datasets
    policy_folder, *_ = dataset.folders.values()  # The loaders take a folder of any of the formats.
    return Demo(source, policy_folder, conversion, audit(policy_folder, progress=auditing))
