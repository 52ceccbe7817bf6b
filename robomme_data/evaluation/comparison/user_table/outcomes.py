"""Read the success, the score and the answers of each row, and check them against the spec.

A task's spec may list *partial scores*: the scores that an episode can earn, each with the events that it
needs. The highest of them is success.
"""

from collections.abc import Sequence
from typing import NamedTuple

from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.tasks.rules import AnswerRule
from robomme_data.core.tasks.scoring import Scoring
from robomme_data.core.tasks.spec import TaskSpec
from robomme_data.evaluation.comparison.result_file import MAX_PROBLEMS_SHOWN
from robomme_data.evaluation.comparison.user_table.columns import (
    ANSWER,
    COLUMNS,
    EVENTS,
    SCORE,
    SUCCESS,
    simplify_heading,
)
from robomme_data.evaluation.comparison.user_table.rows import TableRow

_CUE_ORDER = "cue_order"


class RowOutcome(NamedTuple):
    """What one row says about the outcome of its episode, and about the scene's right answers."""

    row: TableRow
    success: bool
    score: float | None
    answers: dict[str, str]


def read_outcomes(rows: Sequence[TableRow], spec: TaskSpec | None) -> list[RowOutcome]:
    """Return the outcome of each row of one task, or raise a `DataError` that lists the first wrong rows."""
    outcomes = []
    problems: list[Problem] = []
    for row in rows:
        try:
            outcomes.append(_read_outcome(row, spec))
        except DataError as error:
            problems += error.problems
    if problems:
        raise DataError(*problems[:MAX_PROBLEMS_SHOWN])
    return outcomes


def require_all_scores(outcomes: Sequence[RowOutcome]) -> None:
    """Raise a `DataError` if only some rows have a score.

    An empty cell is often an episode that crashed, and leaving those out would overrate the policy.
    """
    if all(outcome.score is None for outcome in outcomes):
        return
    for outcome in outcomes:
        if outcome.score is None and not outcome.row.has_error:
            advice = "Fill it in, or remove the row."
            raise outcome.row.make_error("has no score, though other rows of its task do", advice)


def require_one_scale(outcomes: Sequence[RowOutcome]) -> None:
    """Raise a `DataError` if some scores look like fractions, as 0.85 does, and others like percentages."""
    rows_by_score = {outcome.score: outcome.row for outcome in outcomes if outcome.score}
    small_scores = [score for score in rows_by_score if 0 < score <= 1]
    large_scores = [score for score in rows_by_score if score > 1]
    if not small_scores or not large_scores:
        return

    lowest = min(small_scores)
    highest = max(large_scores)
    # Scores such as 1, 2, 3 or 1, 15, 30 are plausible on one scale.
    look_like_percentages = min(large_scores) >= 5 and 10 < highest <= 100
    look_like_fractions = lowest < 1 or highest == 100
    if look_like_percentages and look_like_fractions:
        other = f"{highest:g} of {rows_by_score[highest].location}"
        cause = f"score {lowest:g} looks like a scale of 0-1, and {other} like 0-100"
        advice = "Use one scale, or list the task's partial scores in its spec."
        raise rows_by_score[lowest].make_error(cause, advice)


def _read_outcome(row: TableRow, spec: TaskSpec | None) -> RowOutcome:
    success = False if row.read_text(SUCCESS).casefold() == "error" else row.read_flag(SUCCESS)
    score = row.read_number(SCORE)
    if spec and spec.scoring:
        # An empty cell of events scores 0, unless the row gives a score or says that it is a success.
        is_empty_episode = EVENTS in row.cells and score is None and not success
        if row.read_words(EVENTS) or is_empty_episode:
            score = _score_events(row, spec.scoring, stated_score=score)
        if score is not None:
            success = _is_top_score(row, spec.scoring, score, stated_success=success)

    if success and row.has_error:
        raise row.make_error("is a success, and also has an error", "Keep the one that is true.")
    if success is None and not row.has_error:
        if score is None:
            advice = "Events count only where the task's spec scores them."
            raise row.make_error("gives neither success nor score", advice)
        advice = "Add a success column, or list the task's partial scores in a --task-spec."
        raise row.make_error("has a score, but does not say whether that is success", advice)
    return RowOutcome(row, bool(success), score, _read_answers(row, spec))


def _score_events(row: TableRow, scoring: Scoring, stated_score: float | None) -> float:
    """Return the score that the row's events earn. A score that the row states must agree."""
    try:
        score = scoring.score(row.read_words(EVENTS))
    except UsageError as error:
        raise row.make_error(str(error)) from error
    if stated_score not in (None, score):
        raise row.make_error(f"its events score {score:g}, not {stated_score:g}")
    return score


def _is_top_score(row: TableRow, scoring: Scoring, score: float, *, stated_success: bool | None) -> bool:
    """Return whether the score is success. A success that the row states must agree."""
    if score not in scoring.scores:
        possible_scores = ", ".join(f"{possible:g}" for possible in scoring.scores)
        raise row.make_error(f"score {score:g} is not one of the task's scores ({possible_scores})")
    is_top_score = score == scoring.scores[-1]
    if stated_success not in (None, is_top_score):
        raise row.make_error(f"success is {str(stated_success).lower()}, and the score is {score:g}")
    return is_top_score


def _read_answers(row: TableRow, spec: TaskSpec | None) -> dict[str, str]:
    """Return each answer that the row gives, in lower case. A list is joined with spaces."""
    answers = {}
    for name, rule in _list_answer_columns(spec).items():
        column = simplify_heading(name)
        words = row.read_words(column)
        if not words:
            continue
        is_sequence = name == _CUE_ORDER or (rule is not None and rule.kind == "sequence")
        if spec and rule and rule == spec.order:
            answers[name] = _read_order(row, name, [str(choice) for choice in rule.choices])
        elif is_sequence or isinstance(row.cells[column], list):
            answers[name] = " ".join(words).casefold()
        else:
            answers[name] = row.read_name(column).casefold()
    return answers


def _list_answer_columns(spec: TaskSpec | None) -> dict[str, AnswerRule | None]:
    """Return the name of each column that may hold an answer, with the spec's rule for it."""
    rules: dict[str, AnswerRule | None] = {ANSWER: None, _CUE_ORDER: None}
    if spec is None:
        return rules
    rules[_CUE_ORDER] = spec.order
    for rule in spec.answers:
        # A known column keeps its meaning: `method` names the run, even if an answer has that name.
        if rule.kind != "point" and rule.name not in COLUMNS:
            rules[rule.name] = rule
    return rules


def _read_order(row: TableRow, name: str, items: Sequence[str]) -> str:
    """Return an order as "red green blue". The cell may hold a list, `red_green_blue`, or initials: `RGB`."""
    column = simplify_heading(name)
    words = [word.casefold() for word in row.read_words(column)]
    if len(words) == 1:
        (word,) = words
        words = word.split("_") if "_" in word else list(word)

    items_by_initial = {item[:1].casefold(): item for item in items}
    items_by_spelling = items_by_initial | {item.casefold(): item for item in items}
    order = [items_by_spelling.get(word, word) for word in words]
    if sorted(order) != sorted(items):
        raise row.make_error(f"{name} {row.read_text(column)!r} is not an order of {', '.join(items)}")
    return " ".join(order)
