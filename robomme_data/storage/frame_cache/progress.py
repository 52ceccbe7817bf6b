"""The lines that a build prints to stderr."""

import sys
import time

from robomme_data.core.wording import format_count, make_printable

_LOG_INTERVAL_SECONDS = 15


def tell(text: str) -> None:
    """Print a line to stderr."""
    print(make_printable(text), file=sys.stderr, flush=True)


class BuildProgress:
    """A count of the cached frames. A terminal shows it in one line, and a log gets a line now and then."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._done = 0
        self._is_terminal = sys.stderr.isatty()
        self._started_at = time.monotonic()
        self._logged_at = self._started_at

    def add(self, frame_count: int) -> None:
        """Count more frames as cached."""
        self._done += frame_count
        text = f"Cached {self._done:,}/{self._total:,} frames"
        if self._is_terminal:  # The cursor returns to the start, so that the next line replaces this one.
            print(text, end="\r", file=sys.stderr, flush=True)
        elif time.monotonic() - self._logged_at > _LOG_INTERVAL_SECONDS:
            self._logged_at = time.monotonic()
            tell(text)

    def finish(self) -> None:
        """Print the last line."""
        seconds = time.monotonic() - self._started_at
        tell(f"Cached {self._done:,}/{format_count(self._total, 'frame')} in {seconds:.1f} s.")
