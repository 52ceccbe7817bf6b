"""Keep notices short, although a comparison may cover 50 tasks."""

from collections import defaultdict
from collections.abc import Iterable

_MAX_LISTED_NAMES = 6


class NoticeCollector:
    """A collection of notices that says each thing once, with a list of the cases that it applies to."""

    def __init__(self) -> None:
        self._cases: dict[str, list[str]] = defaultdict(list)

    def add(self, statement: str, *cases: str) -> None:
        """Record that `statement` applies to each of `cases`."""
        self._cases[statement].extend(cases)

    def format(self, subject: str) -> list[str]:
        """Return one sentence for each statement, such as "ours: unfinished tasks: BinFill, StopCube."."""
        return [f"{subject}: {statement}: {list_names(cases)}." for statement, cases in self._cases.items()]


def list_names(names: Iterable[object]) -> str:
    """Return the first few names, each once, as in "a, b, c, d, e, f and 3 more"."""
    unique_names = list(dict.fromkeys(map(str, names)))
    text = ", ".join(unique_names[:_MAX_LISTED_NAMES])
    if len(unique_names) > _MAX_LISTED_NAMES:
        text += f" and {len(unique_names) - _MAX_LISTED_NAMES:,} more"
    return text
