"""Learn from the visibility map which cameras see the cue."""

from collections.abc import Sequence

import pandas as pd

from robomme_data.auditing.checks.coverage.measure import NOT_MEASURED, MeasuredCameras
from robomme_data.auditing.task import AuditedTask, NotApplicableError
from robomme_data.core.errors import DatasetNotFoundError
from robomme_data.history.sampler import Sampler


def measure_cameras(task: AuditedTask, history: Sampler, cameras: Sequence[str] = ()) -> MeasuredCameras:
    """Find from the pixels which cameras see the cue. This is slow, so a history of all cameras skips it."""
    all_cameras = task.analysis.info.features.camera_names
    uses_all_cameras = not history.needs_pixels and set(cameras or all_cameras) == set(all_cameras)
    if uses_all_cameras or len(all_cameras) < 2:
        return NOT_MEASURED
    # These imports load scipy, which a training job that opens an analysis does not need.
    from robomme_data.auditing.checks.visibility.cameras import find_cue_cameras
    from robomme_data.auditing.checks.visibility.table import build_visibility_table

    try:
        return keep_decided_cameras(find_cue_cameras(task, build_visibility_table(task)))
    except (NotApplicableError, DatasetNotFoundError):
        # Without answers or frames nothing can be measured, and the spec decides.
        return NOT_MEASURED


def keep_decided_cameras(cue_cameras: pd.DataFrame) -> MeasuredCameras:
    """Return the rows of the table `cue_cameras` whose `verdict` is "visible" or "hidden"."""
    decided = cue_cameras[cue_cameras["verdict"] != "undecided"]
    return {row.camera: row.verdict == "visible" for row in decided.itertuples()}
