"""Writing a comparison's files. A user's file is never replaced."""

import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from robomme_data.core.errors import UsageError
from robomme_data.core.reports import require_replaceable, write_report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = (".md", ".tex", ".csv", ".png", ".pdf", ".svg")
_DPI = 150


def require_writable(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"{path} must end in one of {', '.join(_SUFFIXES)}")
    require_replaceable(path)


def save_text(path: Path, text: str) -> None:
    write_report(path, text.encode())


def save_figure(path: Path, figure: "Figure") -> None:
    suffix, content = path.suffix.lower(), io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the font may lack a user's characters
        figure.savefig(content, format=suffix[1:], dpi=_DPI)
    write_report(path, content.getvalue())
