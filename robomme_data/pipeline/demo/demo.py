"""`demo`: draw a collection, convert it and audit it."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path

from robomme_data.auditing.audit import audit
from robomme_data.auditing.report import Report
from robomme_data.core.errors import true_or_false, whole_number
from robomme_data.core.processes import Progress, no_progress
from robomme_data.pipeline.conversion.convert import Conversion, convert
from robomme_data.pipeline.conversion.options import OPTIONS, Options, as_path
from robomme_data.pipeline.demo.collection import DemoSettings, draw_collection
from robomme_data.pipeline.demo.scenes import CAMERAS
from robomme_data.storage.dataset import folders_in

_FULL_SIZE = DemoSettings(episodes=50, speed=1)


@dataclass(frozen=True)
class Demo:
    """What `demo` made."""

    source: Path  # the drawn collection
    folder: Path  # the converted dataset, as the loaders take it
    conversion: Conversion
    audit: Report

    @property
    def ok(self) -> bool:
        """Whether the audit passed."""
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
    to: str | Sequence[str] = OPTIONS["to"].default,
    executor: Executor | None = None,
    drawing: Progress | None = None,
    converting: Progress | None = None,
    auditing: Progress | None = None,
) -> Demo:
    """Draw a synthetic recall collection, convert it and audit it. A second run reuses what is there.

    The result has the drawn `source`, the dataset's `folder`, the `conversion`, the `audit`, and `ok`.

    Args:
        folder: Gets source/ and out/.
        full_size: Draw episodes of the real length, about 2,920 frames.
        episodes: How many. The default is 12, or 50 at full size.
        config: demo_clean; demo_clean_chore0, demo_clean_chore2 or demo_clean_chore4 (shorter cleanup);
            or demo_clean_onset2 (late cue).
        workers: Processes. The default is one a core.
        cameras: Those to draw. Only cam_head sees the cue.
        height: Of a frame, in pixels.
        width: Of a frame, in pixels.
        name: The dataset's name, as in `convert`.
        to: The policy folders to write, as in `convert`.
        executor: Draws and converts the episodes, in place of `workers` processes.
        drawing: Is called with the episodes drawn and their total.
        converting: Is called with the images converted and their total.
        auditing: Is called with the checks done and their total.
    """
    options = Options(cameras=cameras, name=name, to=to, workers=workers)  # checked before any drawing
    usual = _FULL_SIZE if true_or_false("full_size", full_size) else DemoSettings()
    settings = replace(
        usual,
        episodes=usual.episodes if episodes is None else whole_number("--episodes", episodes),
        config=config,
        cameras=options.cameras or CAMERAS,
        height=whole_number("height", height),
        width=whole_number("width", width),
    )
    root = as_path("folder", folder)
    source = root / "source" / config
    has_replaced = draw_collection(
        source, settings, workers=options.workers, executor=executor, progress=drawing or no_progress
    )
    # The earlier drawing's conversion is replaced with it, but never one of real data.
    overwrite = has_replaced and all(each.info.synthetic for each in folders_in(root / "out"))
    conversion = convert(
        source,
        root / "out",
        name=name,
        to=to,
        overwrite=overwrite,
        workers=workers,
        executor=executor,
        progress=converting,
    )
    converted, *_ = conversion.datasets[0].folders.values()
    return Demo(source, converted, conversion, audit(converted, progress=auditing))
