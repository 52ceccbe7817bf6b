"""Write tables for a terminal, Markdown, LaTeX or a spreadsheet. In each, names stay text."""

import html
import re
import unicodedata
from collections.abc import Mapping, Sequence

import pandas as pd

from robomme_data.core.wording import make_printable
from robomme_data.evaluation.comparison.report_tables import ReportTable
from robomme_data.storage.cards.card import escape_markdown

# A spreadsheet may split a line at semicolons, so a formula could also start after one.
_START_OF_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@])""")


def render_text(tables: Sequence[ReportTable]) -> str:
    """Return the tables with aligned columns, for a terminal."""
    blocks = []
    for table in tables:
        frame = pd.DataFrame([list(map(make_printable, row)) for row in table.rows]).set_index(0)
        label_heading, *other_headings = map(make_printable, table.headings)
        frame.index.name = None
        frame.columns = pd.Index(other_headings, name=label_heading)
        with pd.option_context("display.unicode.east_asian_width", True):  # noqa: FBT003
            lines = frame.to_string().split("\n")
        indented_lines = [f"  {line}".rstrip() for line in lines]
        blocks.append("\n".join([make_printable(table.title), *indented_lines]))
    return "\n\n".join(blocks)


def render_markdown(tables: Sequence[ReportTable], notices: Sequence[str]) -> str:
    """Return the tables and the notices as a Markdown document."""
    paragraphs = []
    for number, table in enumerate(tables, 1):
        alignment = "|---" + "|--:" * (len(table.headings) - 1) + "|"
        lines = [_render_markdown_row(table.headings), alignment, *map(_render_markdown_row, table.rows)]
        paragraphs.append(f"**Table {number}.** {escape_markdown(table.title)}.")
        paragraphs.append("\n".join(lines))
    for notice in notices:
        # Each word is escaped alone, because the escaping shortens a long text.
        words = map(escape_markdown, notice.split())
        paragraphs.append(f"**Notice.** {' '.join(words)}")
    return "\n\n".join(paragraphs) + "\n"


def _render_markdown_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(escape_markdown, cells))} |"


def escape_html(text: str) -> str:
    """Return a user's text as one line, which an HTML table shows literally, also inside Markdown."""
    return html.escape(make_printable(" ".join(text.split())))


def render_latex(tables: Sequence[ReportTable], notices: Sequence[str]) -> str:
    r"""Return the tables and the notices as LaTeX for `\input`. The text needs no package."""
    paragraphs = []
    for table in tables:
        alignment = "l" + "r" * (len(table.headings) - 1)
        lines = [
            r"\noindent{\footnotesize\begin{tabular}{" + alignment + "}",
            r"\hline",
            _render_latex_row(table.headings),
            r"\hline",
            *map(_render_latex_row, table.rows),
            r"\hline",
            r"\end{tabular}}\bigskip",
        ]
        paragraphs.append(rf"\noindent {_escape_latex(table.title)}.\par\nopagebreak\smallskip")
        paragraphs.append("\n".join(lines))
    for notice in notices:
        text = _escape_latex(notice).replace("/", r"/\allowbreak{}")  # A long path may break after a slash.
        paragraphs.append(rf"\noindent Notice: {text}")
    # The empty line ends the last paragraph, so that the document's next sentence does not join it.
    return "\n\n".join(paragraphs) + "\n\n"


def _render_latex_row(cells: Sequence[str]) -> str:
    return " & ".join(map(_escape_latex, cells)) + r" \\"


def _list_latex_escapes() -> dict[str, str]:
    escapes = {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
    }
    for sign in "&%$#_{}":
        escapes[sign] = "\\" + sign
    # At the start of a row, the `\\` of the row before would read these signs as its options.
    for sign in "[]*":
        escapes[sign] = "{" + sign + "}"
    # pdfLaTeX has no Greek letters in text, and policies have names such as π0.5.
    for letter in "αβγδεζηθικλμνξπρστυφχψω":
        name = unicodedata.name(letter).removeprefix("GREEK SMALL LETTER ").lower()
        escapes[letter] = "\\ensuremath{\\" + name.replace("lamda", "lambda") + "}"
    return escapes


_LATEX_ESCAPES = str.maketrans(_list_latex_escapes())


def _escape_latex(text: str) -> str:
    escaped = make_printable(text).translate(_LATEX_ESCAPES)
    escaped = re.sub(r"-(?=-)", "-{}", escaped)  # LaTeX would join the hyphens of `--files` into a dash.
    return re.sub(r"(^|[ (])-(?=\d)", r"\1$-$", escaped)  # A negative number gets a real minus sign.


def render_csv(frames: Mapping[str, pd.DataFrame], notices: Sequence[str]) -> str:
    """Return all DataFrames and the notices as one CSV table, unrounded. Its first column names the table."""
    frames = {**frames, "notices": pd.DataFrame({"notice": notices})}
    headings = ["table"]
    rows = []
    for name, frame in frames.items():
        headings += [column for column in frame.columns if column not in headings]
        for row in frame.to_dict("records"):
            cells = {column: _escape_formula(value) for column, value in row.items()}
            rows.append({"table": name, **cells})
    # With `dtype=object`, a whole number stays whole beside an empty cell.
    table = pd.DataFrame(rows, columns=headings, dtype=object)
    return str(table.to_csv(index=False, lineterminator="\n"))


def _escape_formula(value: object) -> object:
    """Return a cell's value, with an apostrophe before text that a spreadsheet would read as a formula."""
    if isinstance(value, str):
        return _START_OF_FORMULA.sub(r"\1'", make_printable(value))
    return value
