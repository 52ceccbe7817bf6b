"""An audit as one HTML page that needs no other file and runs no script."""

import base64
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from robomme_data.answers import figures
from robomme_data.answers.analysis import Analysis
from robomme_data.answers.requirements import quiet_about_demo_data
from robomme_data.answers.views import views_at_recall
from robomme_data.auditing.memory_checks import audited_clocks, audited_histories
from robomme_data.auditing.report import Report, shown_rows
from robomme_data.core.clocks import Clock
from robomme_data.core.files import write_atomically
from robomme_data.dataset.manifest import MANIFEST_FILE
from robomme_data.errors import DataError, Problem, UsageError

_SIGNATURE = '<meta name="generator" content="robomme-data audit">'
_HEAD_BYTES = 512
_DPI = 130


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
    if folder := next((each for each in path.resolve().parents if (each / MANIFEST_FILE).exists()), None):
        raise UsageError(f"--html: the page shows answers, so it must not lie inside the dataset {folder}")
    if path.is_symlink() or (path.exists() and not _is_ours(path)):
        raise DataError(Problem(path, "exists, and is no audit page of ours", advice="Choose another name."))


def write_page(report: Report, path: Path, clock: Clock) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["rows"] = shown_rows
    with quiet_about_demo_data():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        pictures = [
            list(_pictures(each.analysis, clock)) if each.analysis else [] for each in report.datasets
        ]
    page = environment.get_template("page.html.jinja").render(report=report, pictures=pictures)
    require_writable(path)
    try:
        write_atomically(path, page.encode(errors="replace"))
    except OSError as error:
        raise DataError(Problem(path, f"cannot be written ({error.strerror})")) from error


def _pictures(analysis: Analysis, clock: Clock) -> Iterator[_Picture]:
    def timeline() -> Figure:
        views = views_at_recall(analysis, audited_histories(analysis), audited_clocks(analysis, clock), None)
        return figures.timeline_figure(analysis, views)

    def film_strip() -> Figure:
        return analysis.plot_film_strip(*audited_histories(analysis), clock=clock)

    drawings: dict[str, Callable[[], Figure]] = {
        "Windows over the timeline": timeline,
        "What each sampler sees at recall": film_strip,
        "Cue order by layout": analysis.plot_cue_by_layout,
    }
    for title, draw in drawings.items():
        try:
            figure = draw()
        except DataError as error:
            yield _Picture(title, why_not=error.problems[0].cause)
        else:
            png = base64.b64encode(figures.png_of(figure, _DPI)).decode()
            yield _Picture(title, png, round(96 * figure.get_figwidth()))


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _SIGNATURE.encode() in file.read(_HEAD_BYTES)
