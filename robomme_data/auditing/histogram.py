"""Draw how often each value of a task's answers occurs."""

import math
from collections import Counter
from itertools import permutations

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from robomme_data.auditing.figures import WIDTH_INCHES, NotebookFigure, escape_math
from robomme_data.auditing.task import AnswerValues, AuditedTask, format_answer, make_skip_error
from robomme_data.core.wording import format_count

_BAR_COLOR = "#4a7fb5"
_MAX_COLUMNS = 3
# More bars, or longer labels, would not be readable in a third of the page's width.
_MAX_BARS = 12
_MAX_LABEL_LENGTH = 28
_INCHES_PER_BAR = 0.24
_CAPTIONS_INCHES = 0.9


def draw_answer_histograms(task: AuditedTask) -> Figure:
    """Draw a histogram of each answer's values, in which each scene counts once."""
    task.require_answers()
    if len(set(task.scenes.values())) == 1:
        raise make_skip_error(task.analysis, "the task has only one scene")
    answers = [answer for answer in task.targets if answer.by_episode]
    histograms = [_count_values(task, answer) for answer in answers]
    column_count = min(len(answers), _MAX_COLUMNS)
    row_count = math.ceil(len(answers) / column_count)
    bar_count = min(_MAX_BARS, max(len(histogram) for histogram in histograms))
    width_inches = min(WIDTH_INCHES, WIDTH_INCHES / 2 * column_count)
    height_inches = row_count * (_CAPTIONS_INCHES + _INCHES_PER_BAR * bar_count)
    figure = NotebookFigure((width_inches, height_inches), layout="constrained")
    for number, (answer, histogram) in enumerate(zip(answers, histograms, strict=True), 1):
        axes = figure.add_subplot(row_count, column_count, number)
        _draw_bars(axes, answer.name, histogram, bar_count)
    return figure


def _count_values(task: AuditedTask, answer: AnswerValues) -> Counter[str]:
    """Count the scenes by the answer's value. A value that could occur but never does has the count 0."""
    counts = Counter(task.list_scene_values(answer))
    values = sorted({*counts, *_list_possible_values(task, answer)}, key=_make_sort_key)
    return Counter({format_answer(value): counts[value] for value in values})


def _list_possible_values(task: AuditedTask, answer: AnswerValues) -> list[object]:
    """Return all values that the spec allows, or none if it does not list them or they are too many."""
    rule = answer.rule
    # The slot order has the rule of the cue order, but its items are positions and not the rule's choices.
    if answer not in task.answers:
        return []
    if rule.permutation and math.factorial(len(rule.choices)) <= _MAX_BARS:
        return list(permutations(rule.choices))
    return list(rule.choices) if rule.kind in ("class", "count") else []


def _make_sort_key(value: object) -> tuple[float, str]:
    """Sort counts by size, so that 10 comes after 9, and other values by their text."""
    return (value if isinstance(value, int | float) else 0, format_answer(value))


def _draw_bars(axes: Axes, name: str, histogram: Counter[str], bar_count: int) -> None:
    title = f"{name}, {format_count(histogram.total(), 'scene')}"
    shown = dict(histogram)
    if len(histogram) > _MAX_BARS:
        shown = dict(histogram.most_common(_MAX_BARS))
        title += f"\nthe {_MAX_BARS} most common of {len(histogram)} values"
    bars = axes.barh(range(len(shown)), list(shown.values()), color=_BAR_COLOR)
    axes.bar_label(bars, padding=3)
    axes.set_yticks(range(len(shown)), [escape_math(_shorten(label)) for label in shown])
    axes.set(ylim=(bar_count - 0.4, -0.6), xlabel="scenes")
    axes.margins(x=0.12)
    axes.xaxis.set_major_locator(MaxNLocator(nbins=5, integer=True))
    axes.set_title(escape_math(title), loc="left", fontsize="medium")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(left=False)


def _shorten(label: str) -> str:
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[: _MAX_LABEL_LENGTH - 3]}..."
