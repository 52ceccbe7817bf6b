"""Say which cameras see the cue. What is measured overrules the spec's `cue_cameras`."""

import pandas as pd

from robomme_data.auditing.checks.cue_colors import find_cameras_with_tiles
from robomme_data.auditing.checks.visibility.cells import select_clear, select_roles, select_verdict
from robomme_data.auditing.checks.visibility.readout import Visibility
from robomme_data.auditing.checks.visibility.stretches import StretchRole
from robomme_data.auditing.report import CheckOutcome
from robomme_data.auditing.task import AuditedTask


def find_cue_cameras(task: AuditedTask, table: pd.DataFrame) -> pd.DataFrame:
    """Return whether each `camera` sees the cue, as a `verdict`. `table` is the task's map.

    A cue of coloured tiles is also read directly, which needs only one episode.
    """
    seeing = set(find_cameras_with_tiles(task))
    unsettled = set()
    for answer in task.answers:
        if "all" in answer.rule.intended:
            continue
        cells = table[table["answer"] == answer.name]
        showing_answer = {camera for camera, rows in cells.groupby("camera") if _does_show_cue(rows)}
        seeing |= showing_answer
        for camera, rows in cells.groupby("camera"):
            # If no camera shows an answer, it may be of a kind that the map cannot read.
            in_cue = select_roles(rows, StretchRole.CUE, StretchRole.NEAR_CUE)
            is_hidden = in_cue["verdict"] == Visibility.HIDDEN.value
            if not (showing_answer and is_hidden.all()):
                unsettled.add(camera)

    verdicts = {}
    for camera in table["camera"].unique():
        if camera in seeing:
            verdicts[camera] = Visibility.VISIBLE.value
        elif camera in unsettled or not seeing:
            verdicts[camera] = Visibility.UNDECIDED.value
        else:
            verdicts[camera] = Visibility.HIDDEN.value
    return pd.DataFrame({"camera": list(verdicts), "verdict": list(verdicts.values())})


def _does_show_cue(cells: pd.DataFrame) -> bool:
    """Return whether one camera shows the cue. What it shows only faintly, and always, may be the layout."""
    in_cue = select_verdict(select_roles(cells, StretchRole.CUE, StretchRole.NEAR_CUE), Visibility.VISIBLE)
    at_decision = select_verdict(select_roles(cells, StretchRole.DECISION), Visibility.VISIBLE)
    return not (in_cue if at_decision.empty else select_clear(in_cue)).empty


def judge_cameras(task: AuditedTask, cameras: pd.DataFrame) -> tuple[CheckOutcome, list[str]]:
    """Return the outcome and the lines of the verdict on the result of `find_cue_cameras`."""
    seeing = select_verdict(cameras, Visibility.VISIBLE)["camera"].tolist()
    blind = select_verdict(cameras, Visibility.HIDDEN)["camera"].tolist()
    unsettled = select_verdict(cameras, Visibility.UNDECIDED)["camera"].tolist()
    if not seeing:
        return CheckOutcome.UNDECIDED, ["no camera was measured to see the cue, so coverage follows the spec"]
    findings = [f"the cue is seen by {', '.join(seeing)}"]
    if blind:
        findings.append(f"not by {', '.join(blind)}")
    if unsettled:
        findings.append(f"undecided for {', '.join(unsettled)}")
    lines = ["; ".join(findings)]
    named = set(task.spec.cue_cameras)
    if named and (set(seeing) - named or set(blind) & named):
        lines.append(f"the spec names {', '.join(task.spec.cue_cameras)}; coverage follows the measurement")
    return CheckOutcome.INFO, lines
