"""The balance check, which fails if a blind guess, or a guess from the scene layout, is right too often."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from itertools import permutations
from typing import NamedTuple

import pandas as pd

from robomme_data.answers.values import SceneLayout
from robomme_data.auditing.checks.balance.statistics import (
    MAX_SHARE_OF_ONE_VALUE,
    BalanceResult,
    BalanceTests,
)
from robomme_data.auditing.report import CheckOutcome, DatasetReport
from robomme_data.auditing.task import (
    MIN_SCENES,
    AnswerValues,
    AuditedTask,
    describe_too_few_scenes,
    format_answer,
)
from robomme_data.core.tasks.rules import SLOT_ORDER
from robomme_data.core.wording import format_ranges

# With more orders than these (6 items, and 4 items), nearly every cell of the table would be empty.
_MAX_ORDERS = 720
MAX_ORDERS_BY_LAYOUT = 24

_AUDIT_TESTS = BalanceTests(alpha=0.001, accuracy=0.5, seed=0)
# A test with less power misses the bias more often than it finds it.
_MIN_POWER = 0.5
_ORDERS_TEST = "cue orders"


class _NamedResult(NamedTuple):
    """The result of one test, with the name that the table and the verdict show."""

    name: str
    result: BalanceResult


def check_balance(report: DatasetReport, task: AuditedTask) -> None:
    """Add a verdict for each test of each answer."""
    task.require_answers()
    results = list(_run_tests(task, _AUDIT_TESTS))
    report.tables["balance"] = _tabulate(results)
    without_answer = set(task.episodes.index) - set(task.scenes)
    if without_answer:
        detail = f"left out, because no answer could be read: episode {format_ranges(without_answer)}"
        report.add("labels", CheckOutcome.INFO, detail)
    for name, result in results:
        outcome, detail = _judge(result)
        report.add("balance", outcome, detail, subject=name)
    for name in _list_oversized_tests(task):
        report.add("balance", CheckOutcome.SKIPPED, "the items have too many orders to count", subject=name)
    for answer in task.answers:
        if _needs_no_test(answer):
            detail = "not tested, because the instruction gives this answer"
            report.add("balance", CheckOutcome.INFO, detail, subject=answer.name)


def _judge(result: BalanceResult) -> tuple[CheckOutcome, str]:
    if result.dof == 0:
        detail = "only one scene layout or only one answer occurs, so there is nothing to compare"
        return CheckOutcome.UNDECIDED, detail
    if math.isnan(result.statistic):
        evidence = f"its share is {result.best_guess:.0%}"
        fair_guess = f"at most {MAX_SHARE_OF_ONE_VALUE:.0%} is allowed"
    else:
        evidence = f"chi-square {result.statistic:.2f} (critical {result.critical:.3f})"
        fair_guess = f"{result.best_guess_by_chance:.0%} by chance"
    evidence += f", p={result.p_permutation:.2g}"
    if result.p_permutation <= _AUDIT_TESTS.alpha:
        guess = f"a guess gets {result.best_guess:.0%} right ({fair_guess})"
        return CheckOutcome.FAILED, f"bias detected at n={result.n}: {evidence};\n{guess}"
    if result.n < MIN_SCENES:
        return CheckOutcome.UNDECIDED, describe_too_few_scenes(result.n)
    if result.power < _MIN_POWER:
        bias = f"a bias that makes a guess right {result.power_accuracy:.0%} of the time"
        detail = f"at n={result.n}, the test has only a {result.power:.0%} chance to find {bias};\n{evidence}"
        return CheckOutcome.UNDECIDED, detail
    return CheckOutcome.PASSED, f"no bias detected at n={result.n}: {evidence}, power {result.power:.0%}"


def build_balance_table(task: AuditedTask, alpha: float, accuracy: float, seed: int) -> pd.DataFrame:
    """Return one task's table of `Analysis.balance`, which documents the arguments."""
    return _tabulate(list(_run_tests(task, BalanceTests(alpha, accuracy, seed))))


def _tabulate(results: Sequence[_NamedResult]) -> pd.DataFrame:
    rows = [{"test": name, **asdict(result)} for name, result in results]
    return pd.DataFrame(rows, columns=["test", *(field.name for field in fields(BalanceResult))])


def _run_tests(task: AuditedTask, tests: BalanceTests) -> Iterator[_NamedResult]:
    for answer in task.answers:
        if not _needs_no_test(answer):
            yield from _test_answer(task, answer, tests)
    if task.answer_with_layout and task.scene_layouts:
        yield from _test_scene_layouts(task, task.answer_with_layout, tests)


def _needs_no_test(answer: AnswerValues) -> bool:
    return answer.is_meant_to_show_in("instruction") and not answer.rule.even


def _test_answer(task: AuditedTask, answer: AnswerValues, tests: BalanceTests) -> Iterator[_NamedResult]:
    """Test for an even draw where the task promises one, and otherwise for one value that dominates."""
    rule = answer.rule
    values = task.list_scene_values(answer)
    if rule.permutation and rule.even:
        if _count_orders(answer) <= _MAX_ORDERS:
            orders = list(dict.fromkeys(permutations(rule.choices)))
            yield _NamedResult(_ORDERS_TEST, tests.test_evenness(values, orders))
        return
    # Nobody knows all the sequences that could occur, so only the first item is tested for evenness.
    is_sequence = rule.kind == "sequence"
    items = [value[0] for value in values] if is_sequence else values
    outcomes = rule.choices or list(dict.fromkeys(items))
    can_be_even = rule.even and rule.kind != "point" and len(outcomes) > 1
    if can_be_even:
        name = f"first of {answer.name}" if is_sequence else answer.name
        yield _NamedResult(name, tests.test_evenness(items, outcomes))
    if is_sequence or not can_be_even:
        yield _NamedResult(f"most common {answer.name}", tests.test_most_common(values))


def _test_scene_layouts(
    task: AuditedTask, answer: AnswerValues, tests: BalanceTests
) -> Iterator[_NamedResult]:
    """Test where the answer's first item starts, and whether the answer depends on the scene layout."""
    layouts = _find_layout_of_each_scene(task)
    slot_orders = [task.values[SLOT_ORDER][scene] for scene in layouts]
    first_positions = [slot_order[0] for slot_order in slot_orders]
    yield _NamedResult("first item's slot", tests.test_evenness(first_positions, _list_positions(layouts)))
    if _count_orders(answer) <= MAX_ORDERS_BY_LAYOUT:
        counts = count_answers_by_layout(task).to_numpy()
        yield _NamedResult(_name_layout_test(answer), tests.test_independence(counts))


def _list_oversized_tests(task: AuditedTask) -> Iterator[str]:
    """Yield the names of the tests that are left out because the items have too many orders."""
    for answer in task.answers:
        if answer.rule.permutation and _count_orders(answer) > _MAX_ORDERS:
            yield _ORDERS_TEST
        if answer.rule.slots and _count_orders(answer) > MAX_ORDERS_BY_LAYOUT:
            yield _name_layout_test(answer)


def _count_orders(answer: AnswerValues) -> int:
    return math.factorial(len(answer.rule.choices))


def _name_layout_test(answer: AnswerValues) -> str:
    return f"{answer.name} by layout"


def count_answers_by_layout(task: AuditedTask) -> pd.DataFrame:
    """Count the scenes, with a row for each scene layout and a column for each value of the answer.

    The table is empty if no answer has a scene layout.
    """
    answer = task.answer_with_layout
    if answer is None:
        return pd.DataFrame()
    layouts = _find_layout_of_each_scene(task)
    positions = _list_positions(layouts)
    layout_texts = [_format_layout(layout, positions) for layout in layouts.values()]
    answer_texts = [format_answer(answer.by_episode[scene]) for scene in layouts]
    return pd.crosstab(
        pd.Series(layout_texts, name="layout", dtype=object),
        pd.Series(answer_texts, name=answer.name, dtype=object),
    )


def _find_layout_of_each_scene(task: AuditedTask) -> dict[int, SceneLayout]:
    layouts = task.scene_layouts
    return {episode: layouts[episode] for episode in layouts if task.is_first_of_scene(episode)}


def _list_positions(layouts: dict[int, SceneLayout]) -> list[int]:
    """Return every start position that occurs in any of the layouts, in order."""
    return sorted({position for layout in layouts.values() for position in layout.values()})


def _format_layout(layout: SceneLayout, positions: Sequence[int]) -> str:
    """Name the items by position, as in "blue - green+red": "-" is empty, and "+" joins two items."""
    words = []
    for position in positions:
        items = sorted(str(item) for item in layout if layout[item] == position)
        words.append("+".join(items) or "-")
    return " ".join(words)
