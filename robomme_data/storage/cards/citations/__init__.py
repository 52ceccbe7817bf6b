"""Read the BibTeX entries of the works that a card cites. Each is a file in this folder: `RoboMME.bib`."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

# An entry gives its address as `arXiv:2603.04639`, or as `url={https://...}`.
_ARXIV_NUMBER = re.compile(r"arXiv:(\d{4}\.\d{4,5})")
_URL = re.compile(r"https://[^\s{}]+")


@cache
def load_citations() -> dict[str, str]:
    """Return the entry of every work that has one, by the work's name."""
    paths = sorted(Path(__file__).parent.glob("*.bib"))
    return {path.stem: path.read_text(encoding="utf-8").strip() for path in paths}


def find_address(work: str) -> str | None:
    """Return the address of a work's paper or repository, or None if no entry gives one."""
    entry = load_citations().get(work, "")
    if match := _ARXIV_NUMBER.search(entry):
        return f"https://arxiv.org/abs/{match[1]}"
    match = _URL.search(entry)
    return match[0] if match else None


def list_citations(works: Iterable[str]) -> list[str]:
    """Return the entries of these works. A work that has no file is left out."""
    citations = load_citations()
    return [citations[work] for work in works if work in citations]
