"""Writing a comparison's files. Each is signed, so that nothing of a user's is ever replaced."""

import hashlib
import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SIGNATURE = "Written by robomme-data compare"

_LAST_LINES = {".md": "<!-- {} -->\n", ".tex": "% {}\n", ".csv": "{}\n"}
_CREATOR_KEYS = {".png": "Software", ".pdf": "Creator", ".svg": "Creator"}
_DPI = 150


def require_writable(path: Path) -> None:
    if path.suffix.lower() not in (suffixes := [*_LAST_LINES, *_CREATOR_KEYS]):
        raise UsageError(f"{path} must end in one of {', '.join(suffixes)}")
    if path.is_symlink() or (path.exists() and not _is_ours(path)):
        cause = "exists, and was not written by robomme-data or has been edited since"
        raise DataError(Problem(path, cause, advice="Choose another name."))


def save_text(path: Path, text: str) -> None:
    _write(path, _signed(text.encode(), path))


def save_figure(path: Path, figure: "Figure") -> None:
    suffix, content = path.suffix.lower(), io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the font may lack a user's characters
        figure.savefig(content, format=suffix[1:], dpi=_DPI, metadata={_CREATOR_KEYS[suffix]: SIGNATURE})
    _write(path, content.getvalue())


def _signed(content: bytes, path: Path) -> bytes:
    """The last line holds a checksum of the rest, so an edited table no longer counts as ours."""
    signature = f"{SIGNATURE} {hashlib.sha256(content).hexdigest()[:16]}"
    if path.suffix.lower() == ".csv":  # a row like the notices, since some readers refuse a short one
        signature = "signature" + "," * content.partition(b"\n")[0].count(b",") + signature
    return content + _LAST_LINES[path.suffix.lower()].format(signature).encode()


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    content = path.read_bytes()
    if path.suffix.lower() in _CREATOR_KEYS:
        return SIGNATURE.encode() in content
    content = content.replace(b"\r\n", b"\n")  # as git may check it out
    return content == _signed(content[: content.rfind(b"\n", 0, -1) + 1], path)


def _write(path: Path, content: bytes) -> None:
    try:
        write_atomically(path, content)
    except OSError as error:
        raise DataError(Problem(path, f"cannot be written ({error.strerror})")) from error
