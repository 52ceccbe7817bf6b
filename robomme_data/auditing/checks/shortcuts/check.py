"""The shortcut check, which fails if something other than the cue predicts an answer.

A task with a scene layout has two things to protect. The arm needs the order of the start positions, and the
layout is always visible. So a shortcut can reveal that *slot order* while it says nothing of the cue order.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import groupby

import numpy as np
import pandas as pd

from robomme_data.auditing.checks.shortcuts.candidates import CANDIDATE_READERS
from robomme_data.auditing.checks.shortcuts.classifier import Accuracies
from robomme_data.auditing.checks.shortcuts.detection import (
    Detection,
    SharedSignificance,
    ShortcutResult,
    correct_results,
    examine_candidate,
)
from robomme_data.auditing.checks.shortcuts.parts import WHOLE_ANSWER, WHOLE_ORDER
from robomme_data.auditing.report import CheckOutcome, DatasetReport
from robomme_data.auditing.task import AuditedTask, NotApplicableError
from robomme_data.core.errors import DatasetNotFoundError

_ALPHA = 0.01
_MAX_EPISODES = 500
_COLUMNS = (
    "clue",
    "target",
    "n",
    "accuracy",
    "majority_accuracy",
    "p_value",
    "p_corrected",
    "detected",
    "finding",
    "outcome",
    "part",
    "part_accuracy",
    "part_majority_accuracy",
)


def check_shortcuts(report: DatasetReport, task: AuditedTask) -> None:
    """Add one verdict for each candidate shortcut."""
    results = find_shortcuts(task, _ALPHA, seed=0)
    report.tables["shortcuts"] = build_shortcut_table(results)
    for candidate, candidate_results in groupby(results, lambda result: result.candidate):
        outcome, detail = _judge_candidate(list(candidate_results))
        report.add("shortcut", outcome, detail, subject=candidate)


def find_shortcuts(task: AuditedTask, alpha: float, seed: int) -> list[ShortcutResult]:
    """Test every candidate against every answer of the task."""
    task.require_answers()
    episodes = _draw_episodes(task.scenes, seed)
    significance = SharedSignificance(alpha, test_count=len(CANDIDATE_READERS) * len(task.targets))
    results: list[ShortcutResult] = []
    for name in CANDIDATE_READERS:
        results += _examine_against_targets(name, task, episodes, significance, seed)
    return correct_results(results, alpha)


def _draw_episodes(scenes: Mapping[int, int], seed: int) -> list[int]:
    """Draw whole scenes at random. If answers repeat in a cycle, evenly spaced scenes could all have one."""
    priorities = np.random.default_rng(seed).permutation(max(scenes) + 1)
    by_priority = sorted(scenes, key=lambda episode: priorities[scenes[episode]])
    return sorted(by_priority[:_MAX_EPISODES])


def _examine_against_targets(
    name: str, task: AuditedTask, episodes: Sequence[int], significance: SharedSignificance, seed: int
) -> Iterator[ShortcutResult]:
    """Yield the result of the candidate of this name against each answer."""
    candidate = None
    skip_reason = ""
    if not all(answer.is_meant_to_show_in(name) for answer in task.targets):
        try:
            candidate = CANDIDATE_READERS[name](task, episodes)
        except (NotApplicableError, DatasetNotFoundError) as error:
            skip_reason = error.problems[0].cause
    for answer in task.targets:
        if answer.is_meant_to_show_in(name):
            result = ShortcutResult(Detection.INTENDED, "the spec declares it")
        elif candidate is None:
            result = ShortcutResult(Detection.SKIPPED, skip_reason)
        else:
            result = examine_candidate(candidate, answer, task.scenes, significance, seed)
        yield replace(result, candidate=name, target=answer.name)


def build_shortcut_table(results: Iterable[ShortcutResult]) -> pd.DataFrame:
    """Return one task's table of `Analysis.shortcuts`, which explains the columns."""
    rows = []
    for result in results:
        row = {
            "clue": result.candidate,
            "target": result.target,
            "n": result.scene_count,
            "p_value": result.p_value,
            "p_corrected": result.p_corrected,
            "detected": result.detection is Detection.DETECTED,
            "finding": _describe_finding(result),
            "outcome": result.detection.value,
        }
        if result.accuracies:
            row |= asdict(result.accuracies)
        rows.append(row)
    return pd.DataFrame(rows, columns=_COLUMNS)


def _describe_finding(result: ShortcutResult) -> str:
    if result.reason:
        return f"{result.detection.value}: {result.reason}"
    return f"{result.detection.value} at n={result.scene_count}"


def _judge_candidate(results: Sequence[ShortcutResult]) -> tuple[CheckOutcome, str]:
    """Pass a candidate only if it passes for every answer that it is not meant to reveal."""
    results = [result for result in results if result.detection is not Detection.INTENDED]
    if not results:
        return CheckOutcome.INFO, "intended by the task"
    detected = [result for result in results if result.detection is Detection.DETECTED]
    if detected:
        return CheckOutcome.FAILED, "\n".join(_describe_detection(result) for result in detected)
    unsettled = [result for result in results if result.detection is not Detection.NOT_DETECTED]
    if unsettled:
        first = unsettled[0]
        outcome = CheckOutcome.SKIPPED if first.detection is Detection.SKIPPED else CheckOutcome.UNDECIDED
        if len(unsettled) < len(results):
            return outcome, f"{first.target}: {first.reason}"
        return outcome, first.reason
    scene_count = min(result.scene_count for result in results)
    accuracies = ", ".join(f"{result.target} {_get_accuracies(result).accuracy:.0%}" for result in results)
    return CheckOutcome.PASSED, f"not detected at n={scene_count}; held-out accuracy: {accuracies}"


def _describe_detection(result: ShortcutResult) -> str:
    accuracies = _get_accuracies(result)
    predicted = "it" if accuracies.part in (WHOLE_ORDER, WHOLE_ANSWER) else accuracies.part
    return (
        f"{result.target} {_describe_finding(result)}: {predicted} is predicted in "
        f"{accuracies.part_accuracy:.0%} of held-out scenes "
        f"(a blind guess gets {accuracies.part_majority_accuracy:.0%}), corrected p={result.p_corrected:.2g}"
    )


def _get_accuracies(result: ShortcutResult) -> Accuracies:
    assert result.accuracies, "every result with a p-value has accuracies"
    return result.accuracies
