"""Format numbers, lists and users' text for messages and cards."""

import unicodedata
from collections.abc import Iterable
from itertools import groupby


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun, as in `1 row` or `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_size(size: float) -> str:
    """Return a number of bytes in decimal units, as in `1.5 MB`."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "bytes" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def format_ranges(numbers: Iterable[int]) -> str:
    """Return whole numbers as ranges: `0-2,5` for 0, 1, 2, 5."""
    spans = []
    # Within a run of consecutive numbers, each number minus its position is the same.
    numbers_by_position = enumerate(sorted(set(numbers)))
    for _, pairs in groupby(numbers_by_position, key=lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        spans.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}")
    return ",".join(spans)


def format_excerpt(value: object, width: int = 60) -> str:
    """Return the `repr` of a value, shortened to at most `width` characters."""
    text = repr(value)
    return text if len(text) <= width else f"{text[: width - 3]}..."


# These are Unicode's control, format, surrogate, line separator and paragraph separator characters.
# Unassigned characters are not hidden, because each version of Python has a different set of them.
_HIDDEN_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")
_JOINERS = "\u200c\u200d"  # Persian, Indic scripts and emoji are spelled with these.


def make_printable(text: str) -> str:
    """Return the text with its control and format characters escaped, as in a Python string."""
    return "".join(ascii(character)[1:-1] if _is_hidden(character) else character for character in text)


def _is_hidden(character: str) -> bool:
    return unicodedata.category(character) in _HIDDEN_CATEGORIES and character not in _JOINERS
