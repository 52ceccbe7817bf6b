"""Find and read the pictures that the author's text names.

A picture keeps its relative path in each folder, so the text needs no change, on disk or on the Hub.
"""

import io
import posixpath
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt
from PIL import Image

from robomme_data.core.errors import DataError, Problem
from robomme_data.storage.manifest import DATA_FOLDERS, FILM_STRIP_FILE, PICTURE_SUFFIXES

_PICTURE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_WEB_PREFIXES = ("http:", "https:", "data:", "//")


class _ImageTagParser(HTMLParser):
    """A parser that collects the address of every `<img>`."""

    def __init__(self) -> None:
        super().__init__()
        self.addresses: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        address = dict(attrs).get("src")
        if tag == "img" and address:
            self.addresses.append(address.strip())


def list_picture_names(markdown: str) -> list[str]:
    """Return the path of each local picture that the text shows: `a b.png` for `![](./a%20b.png)`."""
    # Rendering covers every way to name a picture, and leaves out the examples in code blocks.
    parser = _ImageTagParser()
    parser.feed(MarkdownIt().render(markdown))
    local = [address for address in parser.addresses if not address.lower().startswith(_WEB_PREFIXES)]
    return sorted({posixpath.normpath(unquote(urlsplit(address).path)) for address in local})


def read_pictures(markdown: str, card_file: Path) -> dict[str, bytes]:
    """Return the pictures that the text of `card_file` names, by their path relative to its folder.

    Raises:
        DataError: A picture is missing, is no picture, or has a path that a dataset folder cannot hold.
    """
    pictures = {}
    problems = []
    for name in list_picture_names(markdown):
        try:
            pictures[name] = _read_picture(card_file.parent, name)
        except ValueError as error:
            advice = "Put a PNG, JPEG, GIF or WebP file beside the text, and name it by its relative path."
            problems.append(Problem(card_file, f"the picture {name!r} {error}", advice=advice))
    if problems:
        raise DataError(*problems)
    return pictures


def _read_picture(folder: Path, name: str) -> bytes:
    """Raise `ValueError` with words that follow the picture's name, if it cannot be copied."""
    _require_usable_name(name)
    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()):
        raise ValueError("is a link that leaves the text's folder")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ValueError(f"cannot be read ({error.strerror})") from error
    try:
        Image.open(io.BytesIO(content), formats=_PICTURE_FORMATS).load()
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError("is damaged, or is not a picture") from error
    return content


def _require_usable_name(name: str) -> None:
    parts = name.split("/")
    if name.startswith(("/", "../")) or "\\" in name:
        raise ValueError("is not under the text's folder")
    if not name.lower().endswith(PICTURE_SUFFIXES):
        raise ValueError(f"does not end in {', '.join(PICTURE_SUFFIXES)}")
    if any(part.startswith(".") for part in parts):
        raise ValueError("has a hidden name")
    # Some file systems ignore letter case.
    if f"{name}/".lower().startswith((*DATA_FOLDERS, f"{FILM_STRIP_FILE}/")):
        raise ValueError(f"cannot be copied, because robomme-data uses the name {parts[0]!r}")
