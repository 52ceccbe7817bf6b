"""Read the BibTeX entries of the works that a card cites. Each is a file in this folder: `RoboMME.bib`."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path


@cache
def load_citations() -> dict[str, str]:
    """Return the entry of every work that has one, by the work's name."""
    paths = sorted(Path(__file__).parent.glob("*.bib"))
    return {path.stem: path.read_text(encoding="utf-8").strip() for path in paths}


def list_citations(works: Iterable[str]) -> list[str]:
    """Return the entries of these works. A work that has no file is left out."""
    citations = load_citations()
    return [citations[work] for work in works if work in citations]
