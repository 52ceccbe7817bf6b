"""The tables for a terminal, Markdown, LaTeX or a spreadsheet. Names stay text in each."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from robomme_data.core.wording import counted, visible
from robomme_data.evaluation.comparison.runs import MEAN
from robomme_data.evaluation.comparison.statistics import POWER
from robomme_data.storage.cards.card import markdown_text

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # or the `\\` before them would take them for its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    "\N{GREEK SMALL LETTER LAMDA}": r"\ensuremath{\lambda}",
    **{  # pdfLaTeX has no Greek in text, and policies have names like π0.5
        letter: rf"\ensuremath{{\{unicodedata.name(letter).split()[-1].lower()}}}"
        for letter in "αβγδεζηθικμνξπρστυφχψω"
    },
}


class Section(NamedTuple):
    title: str
    rows: list[list[str]]  # the headings first


def sections(frames: Mapping[str, pd.DataFrame], confidence: float, wanted: float) -> Iterator[Section]:
    level = f"{100 * confidence:g}% intervals"
    summary, difficulties = frames["summary"], frames["difficulties"]
    summary = name_the_mean(summary)
    yield Section(f"Success by task, in percent, with {level}", _side_by_side(summary, "task"))
    if summary["p_chance"].notna().any():
        title = "Is success above chance? One-sided p-values, not corrected over tasks"
        yield Section(title, _one_column(summary, "p_chance", _p_value))
    if frames["suites"]["suite"].nunique() > 1:
        yield Section("Success by suite", _side_by_side(frames["suites"], "suite"))
    means = difficulties[difficulties["task"] == MEAN]
    if len(means):
        yield Section("Success by difficulty", _side_by_side(means, "difficulty"))
    for (task, answer), frame in frames["answers"].groupby(["task", "answer"], sort=False):
        yield Section(f"Success in {task}, by {answer}", _side_by_side(frame, "value"))
    if summary["score"].notna().any():
        yield Section("Mean score", _one_column(summary, "score", "{:.4g}".format))
    for (run, against), frame in frames["differences"].groupby(["run", "against"], sort=False):
        title = (
            f"{run} minus {against}, in points, with {level}. The tasks' p-values are corrected (Holm). "
            f"Episodes needed: to find {100 * wanted:g} points with {POWER:.0%} power"
        )
        headings = ["task", "difference", "p-value", "test", "episodes needed"]
        yield Section(title, [headings, *map(_difference_row, frame.itertuples())])


def name_the_mean(summary: pd.DataFrame) -> pd.DataFrame:
    """Say so where the mean leaves tasks out. Drop the mean of a single task, which only repeats it."""
    is_mean = summary["task"] == MEAN
    tasks = summary.loc[~is_mean, "task"]
    if tasks.nunique() == 1:
        return summary[~is_mean]
    shown = pd.concat([summary[~is_mean], summary[is_mean]]) if is_mean.any() else summary
    if (summary.loc[is_mean, "tasks"] < tasks.nunique()).any():
        return shown.replace({"task": {MEAN: "mean of shared tasks"}})
    return shown


def _one_column(summary: pd.DataFrame, column: str, spell: Callable[[float], str]) -> list[list[str]]:
    """Show one figure for each task and run, without the tasks that lack it."""
    runs, known = list(summary["run"].unique()), summary.dropna(subset=column)
    cells = {(row.run, row.task): spell(getattr(row, column)) for row in known.itertuples()}
    rows = [[task, *(cells.get((run, task), "") for run in runs)] for task in known["task"].unique()]
    return [["task", *runs], *rows]


def _side_by_side(frame: pd.DataFrame, by: str) -> list[list[str]]:
    """A column for each run. Their episodes share one column where they are the same."""
    names = list(frame[by].unique())
    runs = {
        run: {getattr(row, by): row for row in rows.itertuples()}
        for run, rows in frame.groupby("run", sort=False)
    }
    episodes = {
        run: [_episodes(rows[name]) if name in rows else "" for name in names] for run, rows in runs.items()
    }
    are_same = len(set(map(tuple, episodes.values()))) == 1
    columns = [[by, *names]]
    for index, (run, rows) in enumerate(runs.items(), 1):
        columns.append(
            [
                run,
                *(
                    _interval(rows[name], rows[name].success, "") if name in rows else "not run"
                    for name in names
                ),
            ]
        )
        if not are_same or index == len(runs):
            columns.append(["episodes", *episodes[run]])
    if "chance" in frame and frame["chance"].notna().any():
        chances = frame.round({"chance": 9}).groupby(by)["chance"].unique()
        known = {
            name: f"{100 * each[0]:.1f}" for name, each in chances.items() if len(each) == 1 and each[0] >= 0
        }
        columns.append(["chance", *(known.get(name, "") for name in names)])
    return [list(row) for row in zip(*columns, strict=True)]


def _interval(row: Any, value: float, sign: str) -> str:
    value, low, high = (round(100 * each, 1) + 0.0 for each in (value, row.low, row.high))  # never -0.0
    if math.isnan(low):
        return f"{value:{sign}.1f}"
    return f"{value:{sign}.1f} ({low:{sign}.1f}, {high:{sign}.1f})"


def _episodes(row: Any) -> str:
    text = "unknown" if math.isnan(row.episodes) else f"{row.episodes:,.0f}"
    if row.tasks > 1:
        text += f" in {row.tasks} tasks"
    if row.seeds > 1:
        text += f" x {row.seeds} seeds"
    if row.errors:
        text += f", {counted(row.errors, 'error')}"
    if not row.finished:
        text += ", unfinished"
    return text


def _p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def _difference_row(row: Any) -> list[str]:
    task = f"{MEAN} of {counted(row.tasks, 'task')}" if row.task == MEAN else row.task
    difference = _interval(row, row.difference, "+")
    if row.untested:
        return [task, difference, "", f"{row.test}: {row.untested}", ""]
    pairs = counted(row.pairs, "pair") if row.paired else "partly paired" if row.pairs else "unpaired"
    return [task, difference, _p_value(row.p_value), f"{row.test}, {pairs}", f"{row.episodes_needed:,.0f}"]


def as_text(tables: Sequence[Section]) -> str:
    blocks: list[str] = []
    for title, rows in tables:
        headings, *cells = (list(map(visible, row)) for row in rows)
        frame = pd.DataFrame([row[1:] for row in cells], [row[0] for row in cells], headings[1:])
        with pd.option_context("display.unicode.east_asian_width", True):  # noqa: FBT003
            text = frame.rename_axis(columns=headings[0]).to_string()
        blocks.append("\n".join([visible(title), *(f"  {line}".rstrip() for line in text.split("\n"))]))
    return "\n\n".join(blocks)


def as_markdown(tables: Sequence[Section], notices: Sequence[str]) -> str:
    blocks: list[str] = []
    for title, rows in tables:
        lines = [f"| {' | '.join(map(markdown_text, row))} |" for row in rows]
        lines.insert(1, "|---" + "|--:" * (len(rows[0]) - 1) + "|")
        blocks += [f"**Table {len(blocks) // 2 + 1}.** {markdown_text(title)}.", "\n".join(lines)]
    blocks += [f"**Notice.** {' '.join(map(markdown_text, notice.split()))}" for notice in notices]
    return "\n\n".join(blocks) + "\n\n"


def as_latex(tables: Sequence[Section], notices: Sequence[str]) -> str:
    """To `\\input` into a document. It needs no package."""
    blocks: list[str] = []
    for title, rows in tables:
        headings, *lines = (" & ".join(map(_latex_text, row)) + r" \\" for row in rows)
        begin = rf"\noindent{{\footnotesize\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
        table = [begin, r"\hline", headings, r"\hline", *lines, r"\hline", r"\end{tabular}}\bigskip"]
        blocks += [rf"\noindent {_latex_text(title)}.\par\nopagebreak\smallskip", "\n".join(table)]
    blocks += [
        rf"\noindent Notice: {_latex_text(notice)}".replace("/", r"/\allowbreak{}") for notice in notices
    ]
    return "\n\n".join(blocks) + "\n\n"


def _latex_text(text: str) -> str:
    escaped = visible(text).translate(str.maketrans(_LATEX))
    return re.sub(r"(?<![^ (])-(?=\d)", "$-$", re.sub(r"-(?=-)", "-{}", escaped))


def as_csv(frames: Mapping[str, pd.DataFrame], notices: Sequence[str]) -> str:
    """All tables, unrounded, under one header. The first column names the table."""
    tables = {**frames, "notices": pd.DataFrame({"notice": notices})}
    cells = pd.concat({name: frame.astype(object) for name, frame in tables.items()}, names=["table", None])
    return str(cells.droplevel(1).replace({math.nan: ""}).map(_csv_cell).to_csv(lineterminator="\n"))


def _csv_cell(value: object) -> object:
    """An apostrophe keeps text from being a formula, also in a spreadsheet that splits at semicolons."""
    if isinstance(value, str):
        return re.sub(r"""(^|;)(?=[\s"]*[=+\-@])""", r"\1'", visible(value))
    return "" if pd.isna(value) else value
