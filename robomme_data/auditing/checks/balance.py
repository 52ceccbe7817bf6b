"""The balance check: whether the answers are drawn evenly, and independently of the layout.

Each test works on a table of counts with a row per condition and a column per outcome. A test of
evenness has one row. An answer that is not meant to be even is only tested for one value that dominates.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import filterfalse, permutations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special, stats

from robomme_data.answers.task import MIN_SCENES, AnswerValues, Task, classes_of, spell_answer, too_few_scenes
from robomme_data.auditing.report import DatasetReport, Outcome
from robomme_data.core.tasks.rules import SLOT_ORDER
from robomme_data.core.wording import number_ranges

ORDERS, FIRST_SLOT = "cue orders", "first item's slot"
MAX_ORDERS, MAX_ORDERS_BY_LAYOUT = 720, 24  # beyond these, nearly every cell is empty

_ALPHA, _FAULTY_ACCURACY = 0.001, 0.5
_MIN_POWER = 0.5  # a weaker test would miss that fault more often than not
_TOO_MANY_ORDERS = "the items have too many orders to count"
_MIN_DRAWS, _POWER_DRAWS = 9_999, 2_000
_MOST_COMMON_SHARE = 0.5  # a value may be this frequent in an answer that is not meant to be even
_TIE = 1e-9
_COLUMNS = (
    *("test", "n", "statistic", "dof", "critical", "p_value", "p_permutation", "power"),
    *("best_guess", "best_guess_by_chance", "cramers_v", "cramers_v_by_chance", "bits", "bits_by_chance"),
    "power_accuracy",
)

Counts = NDArray[np.int64]  # (..., conditions, outcomes)
Values = NDArray[np.float64]
_Layout = dict[str | int, int]  # the slot of each item


def check_balance(report: DatasetReport, task: Task) -> None:
    task.require_answers()
    table = report.tables["balance"] = balance_table(task, _ALPHA, _FAULTY_ACCURACY, seed=0)
    if lacking := set(task.episodes.index) - set(task.scenes):
        report.add("labels", Outcome.INFO, f"no usable answer, so left out: episode {number_ranges(lacking)}")
    for row in table.itertuples():
        report.add("balance", *_verdict(row), subject=row.test)
    for test in _left_out_tests(task):
        report.add("balance", Outcome.SKIPPED, _TOO_MANY_ORDERS, subject=test)
    for answer in filter(_is_given, task.answers):
        report.add("balance", Outcome.INFO, "not tested, as the instruction gives it", subject=answer.name)


def _is_given(answer: AnswerValues) -> bool:
    return answer.intends("instruction") and not answer.rule.even


def _verdict(row: Any) -> tuple[Outcome, str]:
    if not row.dof:
        return Outcome.UNDECIDED, "one layout or one answer occurs, so there is nothing to compare"
    if pd.isna(row.statistic):
        figures, by_chance = (
            f"its share is {row.best_guess:.0%}",
            f"at most {_MOST_COMMON_SHARE:.0%} is allowed",
        )
    else:
        figures = f"chi-square {row.statistic:.2f} (critical {row.critical:.3f})"
        by_chance = f"{row.best_guess_by_chance:.0%} by chance"
    figures += f", p={row.p_permutation:.2g}"
    if row.p_permutation <= _ALPHA:
        guess = f"a guess gets {row.best_guess:.0%} right ({by_chance})"
        return Outcome.FAILED, f"detected at n={row.n}: {figures};\n{guess}"
    if row.n < MIN_SCENES:
        return Outcome.UNDECIDED, too_few_scenes(row.n)
    if row.power < _MIN_POWER:
        fault = f"a fault that makes a guess right {row.power_accuracy:.0%} of the time"
        return Outcome.UNDECIDED, f"power {row.power:.0%} at n={row.n} is too low against {fault};\n{figures}"
    return Outcome.PASSED, f"not detected at n={row.n}: {figures}, power {row.power:.0%}"


def balance_table(task: Task, alpha: float, accuracy: float, seed: int) -> pd.DataFrame:
    rows, left_out = [], _left_out_tests(task)

    def add_test(name: str, counts: Counts, dof: int) -> None:
        result = _test(counts, dof, alpha, accuracy, np.random.default_rng(seed)) if dof else {}
        rows.append({"test": name, "n": int(counts.sum()), "dof": dof, **result})

    def add_evenness_test(name: str, drawn: Iterable[Any], outcomes: Iterable[Any]) -> None:
        counter = Counter(drawn)
        counts = [counter[outcome] for outcome in outcomes]
        add_test(name, np.array([counts]), len(counts) - 1)

    for answer in filterfalse(_is_given, task.answers):
        rule, values = answer.rule, classes_of(task.in_scenes(answer), answer.rule.kind)
        if rule.permutation and rule.even:
            if ORDERS not in left_out:
                add_evenness_test(ORDERS, values, dict.fromkeys(permutations(rule.choices)))
            continue
        is_sequence = rule.kind == "sequence"
        drawn = [value[0] if is_sequence else value for value in values]
        outcomes = rule.choices or dict.fromkeys(drawn)
        is_even = rule.even and rule.kind != "point" and len(outcomes) > 1
        if is_even:
            add_evenness_test(f"first of {answer.name}" if is_sequence else answer.name, drawn, outcomes)
        if is_sequence or not is_even:
            rows.append({"test": f"most common {answer.name}", **_dominance(values, alpha, accuracy)})
    if task.placed_answer and task.layouts:
        layouts = _scene_layouts(task)
        first_slots = [task.values[SLOT_ORDER][scene][0] for scene in layouts]
        add_evenness_test(FIRST_SLOT, first_slots, _slots_of(layouts))
        if _by_layout(task.placed_answer) not in left_out:
            counts = cue_by_layout(task).to_numpy()
            add_test(_by_layout(task.placed_answer), counts, (counts.shape[0] - 1) * (counts.shape[1] - 1))
    return pd.DataFrame(rows, columns=_COLUMNS)


def _dominance(values: Sequence[Any], alpha: float, accuracy: float) -> dict[str, Any]:
    """An exact binomial test of the most common value. Doubled, as two values may have that share."""
    count, most = len(values), max(Counter(values).values())
    if accuracy <= _MOST_COMMON_SHARE:  # which is no fault, so there would be nothing to detect
        accuracy = (1 + _MOST_COMMON_SHARE) / 2
    p_values = np.minimum(2 * stats.binom.sf(np.arange(count + 1) - 1, count, _MOST_COMMON_SHARE), 1)
    return {
        "n": count,
        "dof": 1,
        **dict.fromkeys(("p_value", "p_permutation"), p_values[most]),
        "power": stats.binom.pmf(np.flatnonzero(p_values <= alpha), count, accuracy).sum(),
        "power_accuracy": accuracy,
        "best_guess": most / count,
    }


def cue_by_layout(task: Task) -> pd.DataFrame:
    """Count the scenes by layout (the items from the lowest slot up) and by answer. Empty without slots."""
    answer, layouts = task.placed_answer, _scene_layouts(task)
    if answer is None:
        return pd.DataFrame()
    slots = _slots_of(layouts)
    rows = [_spell_layout(layout, slots) for layout in layouts.values()]
    columns = [spell_answer(answer.by_episode[scene]) for scene in layouts]
    return pd.crosstab(
        pd.Series(rows, name="layout", dtype=object), pd.Series(columns, name=answer.name, dtype=object)
    )


def _scene_layouts(task: Task) -> dict[int, _Layout]:
    """Return the layout of one episode of each scene: a repeat is no new evidence."""
    return {episode: layout for episode, layout in task.layouts.items() if task.scenes[episode] == episode}


def _slots_of(layouts: dict[int, _Layout]) -> list[int]:
    return sorted({slot for layout in layouts.values() for slot in layout.values()})


def _spell_layout(layout: _Layout, slots: Sequence[int]) -> str:
    words = []
    for slot in slots:
        items = sorted(str(item) for item in layout if layout[item] == slot)
        words.append("+".join(items) or "-")
    return " ".join(words)


def _by_layout(answer: AnswerValues) -> str:
    return f"{answer.name} by layout"


def _left_out_tests(task: Task) -> list[str]:
    """Name the tests for which the items have too many orders."""
    tests = []
    for answer in task.answers:
        orders = math.factorial(len(answer.rule.choices))
        if answer.rule.permutation and orders > MAX_ORDERS:
            tests.append(ORDERS)
        if answer.rule.slots and orders > MAX_ORDERS_BY_LAYOUT:
            tests.append(_by_layout(answer))
    return tests


def _test(
    counts: Counts, dof: int, alpha: float, accuracy: float, rng: np.random.Generator
) -> dict[str, Any]:
    draws = max(_MIN_DRAWS, math.ceil(10 / alpha) - 1)
    if len(counts) == 1:
        by_chance = _drawn(counts, 1 / counts.shape[1], draws, rng)
    else:  # tables with these margins, as shuffling the orders among the scenes gives them
        tables = stats.random_table(counts.sum(1), counts.sum(0))
        by_chance = tables.rvs(draws, method="patefield", random_state=rng)
    chance = 1 / counts.shape[1]
    if accuracy <= chance + _TIE:  # which is no fault, so there would be nothing to detect
        accuracy = (1 + chance) / 2
    statistic = float(_chi_square(counts))
    result = {
        "statistic": statistic,
        "critical": stats.chi2.isf(alpha, dof),
        "p_value": stats.chi2.sf(statistic, dof),
        "p_permutation": (1 + np.sum(_chi_square(by_chance) >= statistic - _TIE)) / (1 + draws),
        "power": _power(counts, alpha, accuracy, draws, rng),
        "power_accuracy": accuracy,
    }
    for name, measure in (("best_guess", _best_guess), ("cramers_v", _cramers_v), ("bits", _bits)):
        result |= {name: float(measure(counts)), f"{name}_by_chance": measure(by_chance).mean()}
    return result


def _power(like: Counts, alpha: float, accuracy: float, draws: int, rng: np.random.Generator) -> float:
    """How often the test fails a collection of this size in which one guess is right with `accuracy`."""
    threshold = np.quantile(_chi_square(_drawn(like, 1 / like.shape[1], draws, rng)), 1 - alpha)
    return float(np.mean(_chi_square(_drawn(like, accuracy, _POWER_DRAWS, rng)) > threshold + _TIE))


def _drawn(like: Counts, accuracy: float, draws: int, rng: np.random.Generator) -> Counts:
    """Tables in which each condition has its own outcome with probability `accuracy`."""
    conditions, outcomes = like.shape
    odds = np.full(like.shape, (1 - accuracy) / (outcomes - 1))
    odds[np.arange(conditions), np.arange(conditions) % outcomes] = accuracy
    return rng.multinomial(int(like.sum()), odds.ravel() / conditions, draws).reshape(draws, *like.shape)


def _expected(counts: Counts) -> Values:
    by_condition, by_outcome = counts.sum(-1, keepdims=True), counts.sum(-2, keepdims=True)
    is_evenness = counts.shape[-2] == 1
    shares = 1 / counts.shape[-1] if is_evenness else by_outcome / by_outcome.sum(-1, keepdims=True)
    return np.maximum(by_condition * shares, _TIE)  # a drawn table may have an empty row or column


def _chi_square(counts: Counts) -> Values:
    expected = _expected(counts)
    return np.asarray(((counts - expected) ** 2 / expected).sum((-2, -1)))


def _best_guess(counts: Counts) -> Values:
    """In sample: each condition's most frequent outcome."""
    return np.asarray(counts.max(-1).sum(-1) / counts.sum((-2, -1)))


def _cramers_v(counts: Counts) -> Values:
    sides = [side for side in counts.shape[-2:] if side > 1]
    return np.asarray(np.sqrt(_chi_square(counts) / counts.sum((-2, -1)) / (min(sides) - 1)))


def _bits(counts: Counts) -> Values:
    """The plug-in mutual information; with one row, the distance from an even draw."""
    nats = special.xlogy(counts, counts / _expected(counts)).sum((-2, -1)) / counts.sum((-2, -1))
    return np.asarray(nats / math.log(2))
