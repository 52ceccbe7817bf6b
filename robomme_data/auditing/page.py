"""An audit as one HTML page that needs no other file and runs no script."""

import base64
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from robomme_data.answers.task import Task, tasks_of
from robomme_data.auditing import overview
from robomme_data.auditing.checks.coverage import audited_clocks, audited_histories
from robomme_data.auditing.figures import cue_by_layout_figure, film_strip_figure, png_of, timeline_figure
from robomme_data.auditing.report import Report, shown_rows
from robomme_data.core.clocks import Clock
from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.files import write_atomically
from robomme_data.storage.dataset import require_place_for_answers

_SIGNATURE = '<meta name="generator" content="robomme-data audit">'
_HEAD_BYTES = 512
_DPI = 130
_MOST_TASKS_IN_FULL = 3  # a film strip takes seconds to draw, and megabytes


@dataclass(frozen=True)
class _Picture:
    title: str
    png: str = ""  # in base64
    width: int = 0  # in CSS pixels
    why_not: str = ""


def require_writable(path: Path) -> None:
    """Asked before the audit too, so that a wrong name costs no time."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--html writes a web page, so {path} must end in .html")
    require_place_for_answers("--html", path, _is_audit_page)


def write_page(report: Report, path: Path, clock: Clock) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["rows"] = shown_rows
    pictures = [
        [
            picture
            for task in (tasks_of(dataset.analysis) if dataset.analysis else ())
            for picture in _pictures(task, clock, in_brief=len(report.tasks) > _MOST_TASKS_IN_FULL)
        ]
        for dataset in report.datasets
    ]
    page = environment.get_template("page.html.jinja").render(
        report=report, pictures=pictures, overview=overview
    )
    require_writable(path)
    try:
        write_atomically(path, page.encode(errors="replace"))
    except OSError as error:
        raise DataError(Problem(path, f"cannot be written ({error.strerror})")) from error


def _pictures(task: Task, clock: Clock, *, in_brief: bool) -> Iterator[_Picture]:
    analysis, clocks = task.analysis, audited_clocks(task.analysis, clock)
    drawings: dict[str, Callable[[], Figure]] = {
        "Windows over the timeline": lambda: timeline_figure(
            [task], audited_histories(analysis), clocks, None
        ),
        "What each sampler sees at recall": lambda: film_strip_figure(
            [task], audited_histories(analysis), clock, None
        ),
    }
    if in_brief:
        drawings = dict([next(iter(drawings.items()))])
    elif any(rule.slots for rule in task.spec.answers):
        drawings["The answer by layout"] = lambda: cue_by_layout_figure(task)
    for name, draw in drawings.items():
        title = name if len(task.episodes) == len(analysis.episodes) else f"{task.name}: {name}"
        try:
            figure = draw()
        except DataError as error:
            yield _Picture(title, why_not=error.problems[0].cause)
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # matplotlib's font may lack a user's characters
            png = base64.b64encode(png_of(figure, _DPI)).decode()
        yield _Picture(title, png, round(96 * figure.get_figwidth()))


def _is_audit_page(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _SIGNATURE.encode() in file.read(_HEAD_BYTES)
