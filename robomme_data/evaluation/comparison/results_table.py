"""What the rows of one task say about their episodes, checked against its spec and against each other."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.tasks.rules import AnswerRule
from robomme_data.core.tasks.spec import Scoring, TaskSpec
from robomme_data.evaluation.comparison.result_file import PROBLEMS_SHOWN
from robomme_data.evaluation.comparison.rows import (
    ANSWER,
    COLUMNS,
    ERROR,
    EVENTS,
    SCORE,
    SUCCESS,
    Row,
    plain_heading,
)

_CUE_ORDER = "cue_order"


class Result(NamedTuple):
    row: Row
    success: bool
    score: float | None
    answers: tuple[tuple[str, str], ...]


def read_results(rows: Sequence[Row], spec: TaskSpec | None) -> list[Result]:
    results = []
    problems: list[Problem] = []
    for row in rows:
        try:
            success, score = _read_outcome(row, spec.scoring if spec else None)
            results.append(Result(row, success, score, tuple(_read_answers(row, spec))))
        except DataError as error:
            problems += error.problems
    if problems:
        raise DataError(*problems[:PROBLEMS_SHOWN])
    return results


def _read_outcome(row: Row, scoring: Scoring | None) -> tuple[bool, float | None]:
    success = False if row.text(SUCCESS).casefold() == ERROR else row.flag(SUCCESS)
    score = row.number(SCORE)
    if scoring:
        success, score = _apply_ladder(row, scoring, success=success, score=score)
    if row.has_error and success:
        raise row.error("is a success, and also has an error", "Keep the one that is true.")
    if success is not None or row.has_error:
        return bool(success), score
    if score is None:
        advice = "Events count only where the task's spec scores them."
        raise row.error("gives neither success nor score", advice)
    advice = "Add a success column, or give the task's ladder with --task-spec."
    raise row.error("has a score, but does not say if that is success", advice)


def _apply_ladder(
    row: Row, scoring: Scoring, *, success: bool | None, score: float | None
) -> tuple[bool | None, float | None]:
    """Events give the score, and the score gives success. What the row says twice must agree."""
    if row.words(EVENTS) or (EVENTS in row.cells and score is None and not success):
        try:
            earned = scoring.score(row.words(EVENTS))
        except UsageError as error:
            raise row.error(str(error)) from error
        if score not in (None, earned):
            raise row.error(f"its events score {earned:g}, not {score:g}")
        score = earned
    if score is None:
        return success, None
    if score not in scoring.scores:
        ladder = ", ".join(f"{rung:g}" for rung in scoring.scores)
        raise row.error(f"score {score:g} is not on the task's ladder ({ladder})")
    reached_top = score == scoring.scores[-1]
    if success not in (None, reached_top):
        raise row.error(f"success is {str(success).lower()}, and the score is {score:g}")
    return reached_top, score


def _read_answers(row: Row, spec: TaskSpec | None) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each answer. Its column is named as in the spec, or `answer`."""
    order = spec.order if spec else None
    rules: dict[str, AnswerRule | None] = {ANSWER: None, _CUE_ORDER: order}
    for each in spec.answers if spec else ():
        if each.kind != "point" and each.name not in COLUMNS:  # a column `method` names the run
            rules[each.name] = each
    for name, rule in rules.items():
        column = plain_heading(name)
        if not row.words(column):
            continue
        if rule and rule == order:
            yield name, _read_order(row, name, [str(item) for item in rule.choices])
        elif name == _CUE_ORDER or isinstance(row.cells[column], list) or (rule and rule.kind == "sequence"):
            yield name, " ".join(row.words(column)).casefold()
        else:
            yield name, row.name(column).casefold()


def _read_order(row: Row, name: str, items: Sequence[str]) -> str:
    """Read an order, however it is written: a list, `red-green-blue`, or initials such as `RGB`."""
    column = plain_heading(name)
    words = [word.casefold() for word in row.words(column)]
    if len(words) == 1:
        words = words[0].split("_") if "_" in words[0] else list(words[0])
    by_name = {item[:1].casefold(): item for item in items} | {item.casefold(): item for item in items}
    order = [by_name.get(word, word) for word in words]
    if sorted(order) != sorted(items):
        raise row.error(f"{name} {row.text(column)!r} is not an order of {', '.join(items)}")
    return " ".join(order)


def require_all_scores(results: Sequence[Result]) -> None:
    """An empty cell is often a crashed episode, and leaving those out would flatter the policy."""
    if all(result.score is None for result in results):
        return
    for result in results:
        if result.score is None and not result.row.has_error:
            advice = "Fill it in, or remove the row."
            raise result.row.error("has no score, though other rows of its task do", advice)


def require_one_scale(results: Sequence[Result]) -> None:
    """Refuse scores up to 1 beside scores up to 100, with a gap between them."""
    rows = {result.score: result.row for result in results if result.score}
    low = [score for score in rows if 0 < score <= 1]
    high = [score for score in rows if score > 1]
    is_percent = bool(high) and min(high) >= 5 and 10 < max(high) <= 100
    if low and is_percent and (min(low) < 1 or max(high) == 100):
        other = f"{max(high):g} of line {rows[max(high)].line}"
        cause = f"score {min(low):g} looks like a scale of 0-1, and {other} like 0-100"
        raise rows[min(low)].error(cause, "Use one scale, or declare the task's ladder in its spec.")
