"""The three checks that follow from the map.

They ask whether the answer is hidden when the policy has to decide, whether the spec's cue agrees with what
is visible, and which cameras see the cue.
"""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from robomme_data.auditing.checks.shortcuts.parts import LENGTH, MAX_DISTINCT_NUMBERS
from robomme_data.auditing.checks.visibility.cameras import find_cue_cameras, judge_cameras
from robomme_data.auditing.checks.visibility.cells import (
    CLEAR_GAIN,
    describe_best_accuracy,
    describe_places,
    list_steps,
    measure_whole_gains,
    select_clear,
    select_roles,
    select_verdict,
)
from robomme_data.auditing.checks.visibility.readout import Visibility
from robomme_data.auditing.checks.visibility.scenes import find_first_recalls
from robomme_data.auditing.checks.visibility.stretches import StretchRole
from robomme_data.auditing.checks.visibility.table import build_visibility_table
from robomme_data.auditing.report import CheckOutcome, DatasetReport
from robomme_data.auditing.task import AnswerValues, AuditedTask
from robomme_data.core.wording import format_ranges

HIDDEN_AT_DECISION = "hidden at decision"
CUE_AGAINST_PIXELS = "cue against pixels"
CAMERAS = "cameras"

# A cue is too long if no camera shows the answer in more than this share of its steps.
_MAX_HIDDEN_SHARE = 0.5
# That fails only if the answer is read with this gain elsewhere. A weaker reading may miss a faint cue.
_CERTAIN_GAIN = 0.9
_NARROWING_ADVICE = 'if the scene is meant to narrow it down, add "pixels" to its `intended`'

# A judgement is an outcome and its lines. The first line is a plain sentence without statistics.
_Judgement = tuple[CheckOutcome, list[str]]


def check_visibility(report: DatasetReport, task: AuditedTask) -> None:
    """Measure the task's map, and add the verdicts of the three checks."""
    table = build_visibility_table(task)
    cameras = find_cue_cameras(task, table)
    report.tables["visibility"] = table
    report.tables["cue_cameras"] = cameras

    for kind, judge in ((HIDDEN_AT_DECISION, _judge_decision), (CUE_AGAINST_PIXELS, _judge_cue)):
        for answer in task.targets:
            answer_map = _AnswerMap(task, answer, table[table["answer"] == answer.name])
            outcome, lines = _explain_no_judgement(answer_map) or judge(answer_map)
            # No cue shows the slot order, which follows from the cue and the layout. Only its leak matters.
            is_slot_order = answer not in task.answers
            if not is_slot_order or outcome is CheckOutcome.FAILED:
                subject = answer.name if is_slot_order or len(task.answers) > 1 else ""
                report.add(kind, outcome, *lines, subject=subject)
    outcome, lines = judge_cameras(task, cameras)
    report.add(CAMERAS, outcome, *lines)


@dataclass(frozen=True)
class _AnswerMap:
    """One answer, with its rows of the map."""

    task: AuditedTask
    answer: AnswerValues
    cells: pd.DataFrame

    @property
    def may_show_in_scene(self) -> bool:
        """Whether the spec declares that the scene may show the answer, or narrow it down."""
        return self.answer.is_meant_to_show_in("pixels")

    @cached_property
    def before_decision(self) -> pd.DataFrame:
        """The cells before the decision."""
        return select_roles(self.cells, StretchRole.CUE, StretchRole.NEAR_CUE, StretchRole.OTHER)

    @cached_property
    def revealing(self) -> pd.DataFrame:
        """The cells that show more than a scene which merely narrows the answer down could explain."""
        clear = select_clear(self.cells)
        if self.may_show_in_scene:
            return clear[:0]
        shows_whole = measure_whole_gains(clear) >= CLEAR_GAIN
        if self.answer.rule.kind != "point":
            # A sequence's length often follows from the number of objects in the scene.
            return clear[shows_whole | (clear["part"] != LENGTH)]
        # Of scattered points, only the region is read, which the layout may tell.
        # But a layout stays visible, so it explains nothing in a camera that hides the answer at times.
        has_few_values = len(set(self.task.list_scene_values(self.answer))) <= MAX_DISTINCT_NUMBERS
        outside_cue = select_roles(self.cells, StretchRole.OTHER, StretchRole.DECISION)
        hidden = select_verdict(outside_cue, Visibility.HIDDEN)
        return clear[shows_whole & has_few_values | clear["camera"].isin(hidden["camera"])]


def _explain_no_judgement(answer_map: _AnswerMap) -> _Judgement | None:
    """Return why the answer's map cannot be judged, or None if it can."""
    name, cells = answer_map.answer.name, answer_map.cells
    if "all" in answer_map.answer.rule.intended:
        return CheckOutcome.INFO, [f"the spec declares that {name} is no secret"]
    if cells["accuracy"].isna().all():
        return CheckOutcome.UNDECIDED, [cells["reason"].iloc[0]]
    if select_roles(cells, StretchRole.UNKNOWN).empty:
        return None
    lines = [f"the spec's recalls do not say for enough scenes when the policy needs {name}"]
    visible = select_verdict(cells, Visibility.VISIBLE)
    if not visible.empty:
        lines.append(f"it is visible in {describe_places(visible)}")
    return CheckOutcome.SKIPPED, lines


def _judge_decision(answer_map: _AnswerMap) -> _Judgement:
    """Pass if the answer can be read before the decision, and no camera shows it at the decision."""
    name = answer_map.answer.name
    revealing = select_roles(answer_map.revealing, StretchRole.DECISION)
    if not revealing.empty:
        finding = f"{name} is visible when the policy decides, in {describe_places(revealing)}"
        return CheckOutcome.FAILED, [finding, describe_best_accuracy(revealing)]

    cells = select_roles(answer_map.cells, StretchRole.DECISION, StretchRole.FIRST_ACTION)
    visible = select_verdict(cells, Visibility.VISIBLE)
    if not select_roles(visible, StretchRole.FIRST_ACTION).empty:
        finding = f"the first recorded frame follows the first action, which already shows {name}"
        return CheckOutcome.UNDECIDED, [finding]
    if not visible.empty:
        finding = (
            f"the scene tells something about {name} when the policy decides, in {describe_places(visible)}"
        )
        advice = [] if answer_map.may_show_in_scene else [_NARROWING_ADVICE]
        return CheckOutcome.UNDECIDED, [finding, describe_best_accuracy(visible), *advice]
    if unsettled := _explain_undecided(cells):
        return unsettled
    earlier = select_verdict(answer_map.before_decision, Visibility.VISIBLE)
    if earlier.empty:
        finding = f"the audit cannot read {name} even in the cue, so it could miss it at the decision"
        return CheckOutcome.UNDECIDED, [finding]
    finding = f"no camera shows {name} when the policy decides, at step {cells['start'].min():,}"
    return CheckOutcome.PASSED, [finding, f"earlier, {describe_best_accuracy(earlier)}"]


def _judge_cue(answer_map: _AnswerMap) -> _Judgement:
    """Pass if the answer is visible in the spec's cue, and hidden in the other steps before the decision."""
    name = answer_map.answer.name
    revealing = _drop_lingering_parts(select_roles(answer_map.revealing, StretchRole.OTHER), answer_map.cells)
    if not revealing.empty:
        finding = f"{name} is visible outside the spec's cue, in {describe_places(revealing)}"
        return CheckOutcome.FAILED, [finding, describe_best_accuracy(revealing)]
    if too_long := _explain_hidden_cue(answer_map):
        return too_long

    in_cue = select_roles(answer_map.cells, StretchRole.CUE)
    visible_in_cue = select_verdict(in_cue, Visibility.VISIBLE)
    if visible_in_cue.empty:
        finding = f"{name} cannot be read in the spec's cue; it may be too small, or need reasoning"
        return _explain_undecided(in_cue) or (CheckOutcome.UNDECIDED, [finding])
    others = select_roles(answer_map.cells, StretchRole.OTHER)
    visible_elsewhere = select_verdict(others, Visibility.VISIBLE)
    if not visible_elsewhere.empty:
        finding = (
            f"the scene tells something about {name} outside the cue, in {describe_places(visible_elsewhere)}"
        )
        advice = [] if answer_map.may_show_in_scene else [_NARROWING_ADVICE]
        return CheckOutcome.UNDECIDED, [finding, describe_best_accuracy(visible_elsewhere), *advice]
    if unsettled := _explain_undecided(others):
        return unsettled
    visible = select_verdict(answer_map.before_decision, Visibility.VISIBLE)
    finding = f"{name} is visible where the spec says, in {describe_places(visible)}"
    return CheckOutcome.PASSED, [finding, describe_best_accuracy(visible_in_cue)]


def _drop_lingering_parts(revealing: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    """Drop the cells that show only a part of the answer, which has stayed visible since the cue.

    If a task covers its items one by one, the cue ends as soon as the rest leaves the answer open.
    """
    cue_start = select_roles(cells, StretchRole.CUE)["start"].min()
    hidden = select_verdict(cells[cells["start"] >= cue_start], Visibility.HIDDEN)
    first_hidden_steps = hidden.groupby("camera")["start"].min()
    was_hidden = revealing["start"] > revealing["camera"].map(first_hidden_steps.to_dict()).astype(float)
    return revealing[was_hidden | (measure_whole_gains(revealing) >= CLEAR_GAIN)]


def _explain_hidden_cue(answer_map: _AnswerMap) -> _Judgement | None:
    """Return a finding if the answer is clearly visible at some time, but not in most of the spec's cue.

    A count, or an answer with several cues, is exempt. One of its events may tell nothing on its own.
    """
    recalls = find_first_recalls(answer_map.task, answer_map.answer)
    has_one_cue = all(len(recall.cues) <= 1 for recall in recalls.values())
    clear = select_roles(answer_map.revealing, StretchRole.CUE, StretchRole.NEAR_CUE)
    if answer_map.answer.rule.kind == "count" or not has_one_cue or clear.empty:
        return None
    in_cue = select_roles(answer_map.cells, StretchRole.CUE)
    cue_steps = list_steps(in_cue)
    hidden_steps = cue_steps - list_steps(in_cue[in_cue["verdict"] != Visibility.HIDDEN.value])
    if len(hidden_steps) <= _MAX_HIDDEN_SHARE * len(cue_steps):
        return None
    is_certain = (measure_whole_gains(clear) >= _CERTAIN_GAIN).any()
    outcome = CheckOutcome.FAILED if is_certain else CheckOutcome.UNDECIDED
    return outcome, [
        f"no camera shows {answer_map.answer.name} at steps {format_ranges(hidden_steps)} of the spec's cue",
        f"it is visible in {describe_places(clear)}",
    ]


def _explain_undecided(cells: pd.DataFrame) -> _Judgement | None:
    """Return why some of these cells are undecided, or None if none is."""
    undecided = select_verdict(cells, Visibility.UNDECIDED)
    if undecided.empty:
        return None
    return CheckOutcome.UNDECIDED, [undecided["reason"].iloc[0], f"undecided: {describe_places(undecided)}"]
