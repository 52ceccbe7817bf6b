"""A conclusion never claims more than its checks showed."""

from types import SimpleNamespace

import pandas as pd
import pytest

from robomme_data import FrameSamp, Recent
from robomme_data.auditing.conclusions import draw_conclusions, is_other_failure
from robomme_data.auditing.report import CheckOutcome, DatasetReport, Verdict

HIDDEN, CUE = "hidden at decision", "cue against pixels"
ONE_SAMPLER = (FrameSamp(8),)
FAIR = dict.fromkeys(
    [HIDDEN, CUE, "balance: orders", "shortcut: length", "shortcut: state", "leak scan"], "pass"
)


def make_verdict(check, outcome):
    kind, _, subject = check.partition(": ")
    if outcome == "damaged":
        return Verdict(kind, CheckOutcome.FAILED, "could not run: a file is cut", subject)
    return Verdict(kind, CheckOutcome(outcome), f"why {check}\np=0.5", subject)


def conclude(changes, sees_cue=("yes",), histories=ONE_SAMPLER):
    verdicts = [make_verdict(check, outcome) for check, outcome in (FAIR | changes).items() if outcome]
    rows = [{"window": "It", "sees_cue": result, "sentence": f"It says {result}."} for result in sees_cue]
    report = DatasetReport(SimpleNamespace(name="data"), [], None, verdicts, {"coverage": pd.DataFrame(rows)})
    return draw_conclusions("task", report, [], histories)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "yes yes no"),
        ({HIDDEN: "FAIL"}, "no yes yes"),
        ({HIDDEN: "FAIL", "task spec": "FAIL"}, "no undecided yes"),
        ({f"{HIDDEN}: second": "FAIL"}, "no yes yes"),
        ({f"{HIDDEN}: second": "undecided"}, "undecided yes undecided"),
        ({f"{HIDDEN}: second": "info"}, "yes yes no"),
        ({HIDDEN: "info"}, "undecided yes no"),
        ({HIDDEN: "skipped"}, "undecided yes undecided"),
        ({HIDDEN: None, CUE: None, "visibility": "damaged"}, "undecided yes undecided"),
        ({CUE: "FAIL"}, "yes undecided undecided"),
        ({"shortcut: length": "FAIL"}, "yes yes yes"),
        ({"shortcut: state": "FAIL"}, "undecided yes yes"),
        ({"shortcut: state": "undecided"}, "yes yes undecided"),
        ({"shortcut: state": "skipped"}, "yes yes undecided"),
        ({"shortcut: state": "info", "shortcut: length": "info"}, "undecided yes undecided"),
        ({"shortcut: instruction": "info"}, "undecided yes no"),
        ({"shortcuts": "damaged"}, "yes yes undecided"),
        ({"balance: orders": "FAIL"}, "undecided yes yes"),
        ({"balance: orders": "undecided"}, "yes yes undecided"),
        ({"leak scan": "FAIL"}, "yes yes undecided"),
        ({"sibling folders": "FAIL"}, "undecided undecided undecided"),
        ({"task spec": "FAIL"}, "undecided undecided undecided"),
        ({"pixels against labels": "FAIL"}, "undecided undecided undecided"),
    ],
)
def test_the_three_results_follow_the_verdicts(changes, expected):
    task = conclude(changes)
    conclusions = [task.needs_memory, task.sees_cue, task.has_shortcut]
    assert " ".join(conclusion.result for conclusion in conclusions) == expected
    assert not any("p=" in conclusion.reason for conclusion in conclusions)


@pytest.mark.parametrize(
    ("sees_cue", "expected"),
    [(("yes", "yes"), "yes"), (("yes", "partly"), "no"), (("undecided", "yes"), "undecided")],
)
def test_the_worst_sampler_counts(sees_cue, expected):
    task = conclude({}, sees_cue, histories=[FrameSamp(8), Recent(frames=8)])
    assert task.sees_cue.result == expected
    assert list(task.sees_cue_by_sampler) == ["FrameSamp(frames=8)", "Recent(frames=8)"]


def test_the_default_samplers_are_not_the_users_memory():
    task = conclude({}, ["yes"] * 3, histories=[])
    assert (task.sees_cue.result, task.sees_cue.reason) == ("undecided", "name your sampler with --history")
    assert [conclusion.result for conclusion in task.sees_cue_by_sampler.values()] == ["yes"] * 3


def test_one_shortcut_does_not_hide_another():
    reason = conclude({"shortcut: length": "FAIL", "balance: orders": "FAIL"}).has_shortcut.reason
    assert reason == "the answer is predictable from the length; a guess is right too often (orders)"


def test_a_cue_that_only_the_spec_states_is_marked():
    assert conclude({}).sees_cue.reason == "FrameSamp(frames=8) says yes"
    assert conclude({CUE: "undecided"}).sees_cue.reason.endswith("the frames did not confirm them)")


@pytest.mark.parametrize(
    ("check", "outcome", "expected"),
    [
        ("leak scan", "FAIL", True),
        ("a check of tomorrow", "FAIL", True),
        ("balance", "damaged", True),
        (CUE, "FAIL", True),
        ("leak scan", "undecided", False),
        ("shortcut: state", "FAIL", False),
    ],
)
def test_a_failure_that_no_conclusion_states_is_listed_apart(check, outcome, expected):
    assert is_other_failure(make_verdict(check, outcome)) is expected
