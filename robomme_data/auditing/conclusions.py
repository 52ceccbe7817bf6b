"""Turn the verdicts on one task into the three conclusions with which every report starts.

A conclusion never claims more than its checks showed. It is in the task's favour only if all those checks
passed, and no check on which they depend has failed.
"""

from collections.abc import Iterable, Iterator, Sequence

from robomme_data.auditing.checks.coverage.windows import DEFAULT_HISTORIES
from robomme_data.auditing.checks.task_spec import UNKNOWN_INTRODUCTION
from robomme_data.auditing.checks.visibility.check import CUE_AGAINST_PIXELS, HIDDEN_AT_DECISION
from robomme_data.auditing.report import (
    COULD_NOT_RUN,
    CheckOutcome,
    Conclusion,
    DatasetReport,
    TaskConclusions,
    Verdict,
)
from robomme_data.auditing.wording import format_sampler
from robomme_data.core.wording import format_count
from robomme_data.history.sampler import Sampler

# Each candidate's verdict has the first kind. A check that could not start has the second.
SHORTCUT_KINDS = ("shortcut", "shortcuts")
# The second kind is that of the visibility check if it could not start.
_DECISION_KINDS = (HIDDEN_AT_DECISION, "visibility")
_BALANCE = "balance"
_LEAK_SCAN = "leak scan"
# After one of these has failed, the frames, the answers or the spans that the other checks read may be wrong.
_KINDS_ABOUT_INPUTS = ("sibling folders", "task spec", "pixels against labels")
# A policy is given these candidate shortcuts. It is never given an episode's length, for example.
_POLICY_INPUTS = ("instruction", "state")
_WORST_FIRST = ("no", "undecided", "yes")
_MAX_NAMES = 3


def draw_conclusions(
    task_name: str, report: DatasetReport, folder_verdicts: Sequence[Verdict], histories: Sequence[Sampler]
) -> TaskConclusions:
    """Return the conclusions about one task.

    Args:
        task_name: The task's name.
        report: The verdicts and tables of this task alone.
        folder_verdicts: The verdicts on the dataset's folders, such as the leak scan's.
        histories: The user's samplers.
    """
    verdicts = [*folder_verdicts, *report.verdicts]
    by_sampler = _conclude_by_sampler(report, verdicts, histories or DEFAULT_HISTORIES)
    return TaskConclusions(
        dataset=report.info.name,
        task=task_name,
        needs_memory=_conclude_on_memory(verdicts),
        sees_cue=_conclude_on_cue(verdicts, by_sampler, has_user_samplers=bool(histories)),
        has_shortcut=_conclude_on_shortcuts(verdicts),
        sees_cue_by_sampler=by_sampler,
    )


def is_other_failure(verdict: Verdict) -> bool:
    """Return whether a check failed for a cause that none of the three conclusions states."""
    if verdict.outcome is not CheckOutcome.FAILED:
        return False
    return not (_is_finding(verdict) and verdict.kind in (HIDDEN_AT_DECISION, _BALANCE, *SHORTCUT_KINDS))


def _conclude_on_memory(verdicts: Sequence[Verdict]) -> Conclusion:
    tests = _select(verdicts, _DECISION_KINDS)
    if findings := list(filter(_is_finding, tests)):
        return Conclusion("no", _get_first_reason(findings))
    if doubt := _doubt_after_failure(verdicts, _KINDS_ABOUT_INPUTS):
        return doubt
    passed = [verdict for verdict in tests if verdict.outcome is CheckOutcome.PASSED]
    # One hidden answer is not enough, because another may be the same answer in a form that is visible.
    if unsettled := list(filter(_is_unsettled, tests)):
        progress = f"{len(passed)} of {len(passed) + len(unsettled)} answers passed, but " if passed else ""
        return Conclusion("undecided", progress + _get_first_reason(unsettled))
    if not passed:
        return Conclusion("undecided", "the spec lets the policy know every answer, so none was tested")
    if other_source := _describe_other_source(verdicts):
        return Conclusion("undecided", f"no camera shows the answer at the decision, but {other_source}")
    if len(passed) == 1:
        return Conclusion("yes", _get_first_reason(passed))
    return Conclusion("yes", f"no camera shows any of the {len(passed)} answers when the policy decides")


def _describe_other_source(verdicts: Sequence[Verdict]) -> str:
    """Return how a policy could get the answer with neither memory nor cameras, or an empty text."""
    for verdict in _select(verdicts, SHORTCUT_KINDS):
        if verdict.subject in _POLICY_INPUTS and _is_finding(verdict):
            return f"the {verdict.subject} predicts it"
        if verdict.subject in _POLICY_INPUTS and verdict.outcome is CheckOutcome.INFO:
            return f"the spec declares that the {verdict.subject} may reveal it"
    if _list_failed_subjects(verdicts, [_BALANCE]):
        return "a guess is right too often"
    return ""


def _conclude_by_sampler(
    report: DatasetReport, verdicts: Sequence[Verdict], histories: Sequence[Sampler]
) -> dict[str, Conclusion]:
    """Return a conclusion for each sampler, or none if coverage could not be measured."""
    if "coverage" not in report.tables:
        return {}
    doubt = _doubt_after_failure(verdicts, [*_KINDS_ABOUT_INPUTS, CUE_AGAINST_PIXELS])
    conclusions = {}
    for history, row in zip(histories, report.tables["coverage"].itertuples(), strict=True):
        reason = row.sentence.removeprefix(row.window).strip(" .")
        measured = Conclusion("no" if row.sees_cue == "partly" else row.sees_cue, reason)
        conclusions[format_sampler(history)] = doubt or measured
    return conclusions


def _conclude_on_cue(
    verdicts: Sequence[Verdict], by_sampler: dict[str, Conclusion], *, has_user_samplers: bool
) -> Conclusion:
    if not by_sampler:
        return Conclusion("undecided", _get_first_reason(_select(verdicts, ["coverage"])))
    if doubt := _doubt_after_failure(verdicts, [*_KINDS_ABOUT_INPUTS, CUE_AGAINST_PIXELS]):
        return doubt
    caveat = _describe_doubts_about_cue(verdicts)
    if not has_user_samplers:
        return Conclusion("undecided", f"name your sampler with --history{caveat}")
    name = min(by_sampler, key=lambda name: _WORST_FIRST.index(by_sampler[name].result))
    worst = by_sampler[name]
    if worst.result == "yes" and len(by_sampler) > 1:
        return Conclusion("yes", f"each of your {len(by_sampler)} samplers does{caveat}")
    return Conclusion(worst.result, f"{name} {worst.reason}{caveat}")


def _describe_doubts_about_cue(verdicts: Sequence[Verdict]) -> str:
    """Return, in brackets, why the spec's cue may not be the true one. The text is empty if it is certain."""
    doubts = []
    if any(verdict.detail.startswith(UNKNOWN_INTRODUCTION) for verdict in verdicts):
        doubts.append("the spec has gaps, which --details names")
    outcomes = {verdict.outcome for verdict in _select(verdicts, [CUE_AGAINST_PIXELS])}
    is_confirmed = CheckOutcome.PASSED in outcomes and outcomes <= {CheckOutcome.PASSED, CheckOutcome.INFO}
    if not is_confirmed:
        doubts.append("the cue's steps are the spec's, and the frames did not confirm them")
    return f" ({'; '.join(doubts)})" if doubts else ""


def _conclude_on_shortcuts(verdicts: Sequence[Verdict]) -> Conclusion:
    if shortcuts := list(_describe_shortcuts(verdicts)):
        return Conclusion("yes", "; ".join(shortcuts))
    if doubt := _doubt_after_failure(verdicts, [*_KINDS_ABOUT_INPUTS, _LEAK_SCAN, CUE_AGAINST_PIXELS]):
        return doubt
    tests = _select(verdicts, [*SHORTCUT_KINDS, _BALANCE, *_DECISION_KINDS, CUE_AGAINST_PIXELS])
    passed = [verdict for verdict in tests if verdict.outcome is CheckOutcome.PASSED]
    unsettled = list(filter(_is_unsettled, tests))
    if passed and unsettled:
        count = f"{len(unsettled)} of {len(passed) + len(unsettled)} checks"
        return Conclusion("undecided", f"none was found, but {count} could have missed one")
    if unsettled:
        return Conclusion("undecided", _get_first_reason(unsettled))
    if not _select(passed, SHORTCUT_KINDS):
        return Conclusion("undecided", "the spec declares every candidate as intended, so none was tested")
    return Conclusion("no", f"{format_count(len(passed), 'check')} found none, and could have detected one")


def _describe_shortcuts(verdicts: Sequence[Verdict]) -> Iterator[str]:
    """Yield a few words on each kind of shortcut that a check found."""
    if candidates := _list_failed_subjects(verdicts, SHORTCUT_KINDS):
        yield f"the answer is predictable from the {_format_names(candidates)}"
    if biases := _list_failed_subjects(verdicts, [_BALANCE]):
        yield f"a guess is right too often ({_format_names(biases)})"
    if _list_failed_subjects(verdicts, [HIDDEN_AT_DECISION]):
        yield "a camera shows the answer when the policy has to decide"


def _list_failed_subjects(verdicts: Sequence[Verdict], kinds: Sequence[str]) -> list[str]:
    """Return the subject of each check of these kinds that found a fault."""
    return [verdict.subject for verdict in _select(verdicts, kinds) if _is_finding(verdict)]


def _doubt_after_failure(verdicts: Sequence[Verdict], kinds: Sequence[str]) -> Conclusion | None:
    """Return "undecided" if a check of one of these kinds failed."""
    for verdict in _select(verdicts, kinds):
        if verdict.outcome is CheckOutcome.FAILED:
            return Conclusion("undecided", f'the check "{verdict.kind}" failed')
    return None


def _select(verdicts: Iterable[Verdict], kinds: Sequence[str]) -> list[Verdict]:
    return [verdict for verdict in verdicts if verdict.kind in kinds]


def _is_finding(verdict: Verdict) -> bool:
    """Return whether a check ran and found a fault. A damaged file also fails a check, but shows nothing."""
    return verdict.outcome is CheckOutcome.FAILED and not verdict.detail.startswith(COULD_NOT_RUN)


def _is_unsettled(verdict: Verdict) -> bool:
    """Return whether a check could have missed a fault. Call it only where no verdict is a finding."""
    return verdict.outcome not in (CheckOutcome.PASSED, CheckOutcome.INFO)


def _get_first_reason(verdicts: Sequence[Verdict]) -> str:
    """Return the first line of the first verdict. Its later lines have the statistics."""
    first_line, _, _ = verdicts[0].detail.partition("\n")
    return first_line.rstrip(".;")


def _format_names(names: Sequence[str]) -> str:
    """Return a text such as "length and state", or "a, b, c and 2 more"."""
    if len(names) > _MAX_NAMES:
        names = [*names[:_MAX_NAMES], f"{len(names) - _MAX_NAMES} more"]
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
