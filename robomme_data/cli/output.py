"""Print the output of commands. Results go to stdout. Progress, notices and errors go to stderr."""

import json
import logging
import re
import sys
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import asdict
from datetime import timedelta
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from robomme_data.cli import INTERRUPTED, INTERRUPTED_MESSAGE
from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.notices import merge_notices

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

FAILED = 1  # This is the exit code for bad data or a failed check.
WRONG_CALL = 2  # This is the exit code for a bad argument.

_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")  # A line break is allowed.
_LOG_INTERVAL_SECONDS = 15
_MAX_REPEATED_CAUSES = 3  # Up to this many problems with one cause are each printed in full.


def say(text: str = "", *, err: bool = False) -> None:
    """Print a line. Control characters are escaped, since the text may come from a user's files."""
    stream = sys.stderr if err else sys.stdout
    printable = _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    encoding = stream.encoding or "utf-8"
    print(printable.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def say_table(rows: Sequence[Sequence[object]], indent: str = "  ") -> None:
    """Print rows with their columns aligned."""
    texts = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    for row in texts:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        say(indent + "  ".join(cells).rstrip())


def say_notices(notices: Iterable[str]) -> None:
    """Print notices. One that applies to many datasets is printed once."""
    for notice in merge_notices(notices):
        say(f"notice: {notice}", err=True)


def say_problems(problems: Sequence[Problem]) -> None:
    """Print an error that names every file. A cause that many files share is printed once, above them."""
    if len(problems) == 1:
        say(f"error: {problems[0]}", err=True)
        return
    problems_by_statement = defaultdict[str, list[Problem]](list)
    for problem in problems:
        problems_by_statement[f"{problem.cause}. {problem.advice}".strip()].append(problem)

    lines = [f"error: {len(problems):,} problems:"]
    for statement, alike in problems_by_statement.items():
        if len(alike) <= _MAX_REPEATED_CAUSES:
            lines += [f"  {problem}" for problem in alike]
        else:
            lines.append(f"  Each of these {len(alike):,}: {statement}")
            lines += [f"    {problem.file}: {problem.key}".removesuffix(": ") for problem in alike]
    say("\n".join(lines), err=True)


def say_json(result: Any) -> None:
    """Print a dict or a dataclass as JSON."""
    content = result if isinstance(result, dict) else asdict(result)
    say(json.dumps(content, indent=2, default=str))


def shorten_path(path: Path) -> Path:
    """Return `path` relative to the current folder if it is inside it, and unchanged otherwise."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


@contextmanager
def explain_slow_reading() -> Iterator[Callable[[], None]]:
    """Say that the source is being read, unless the block ends soon or calls the function that it gets."""
    text = "Still reading the source. An archive is read to its end, which can take minutes."
    timer = threading.Timer(_LOG_INTERVAL_SECONDS, say, [text], {"err": True})
    timer.start()
    try:
        yield timer.cancel
    finally:
        timer.cancel()


@contextmanager
def show_progress(verb: str, unit: str | None = None) -> Iterator[Callable[[int, int], None]]:
    """Yield a progress callback that counts in `unit`, or in percent without one.

    A terminal shows a bar from the first call until the work is done. A log gets a line every few seconds.
    """
    bar = _ProgressBar(verb, unit)
    try:
        yield bar.update
    finally:
        bar.close()


class _ProgressBar:
    """A line such as `Embedding 120/852 frames, 60 frames/s, 0:00:12 left`."""

    def __init__(self, verb: str, unit: str | None) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        self._verb = verb
        self._unit = unit
        columns = TextColumn(verb), BarColumn(), TextColumn("{task.description}")
        self._bar = Progress(*columns, console=Console(stderr=True), transient=True)
        self._task = self._bar.add_task("")
        self._started_at: float | None = None
        self._intervals_logged = 0

    def update(self, done: int, total: int) -> None:
        """Show the progress. The first call starts the clock."""
        if self._started_at is None:
            self._started_at = time.monotonic()
        seconds = time.monotonic() - self._started_at
        if done >= total:
            self.close()
        elif self._bar.console.is_interactive:
            text = self._describe(done, total, seconds)
            self._bar.update(self._task, completed=done, total=total, description=text)
            self._bar.start()
        elif seconds // _LOG_INTERVAL_SECONDS > self._intervals_logged:
            self._intervals_logged = int(seconds // _LOG_INTERVAL_SECONDS)
            say(f"{self._verb} {self._describe(done, total, seconds)}", err=True)

    def close(self) -> None:
        """Remove the bar."""
        if self._bar.live.is_started:
            self._bar.stop()

    def _describe(self, done: int, total: int, seconds: float) -> str:
        amount = f"{done:,}/{total:,} {self._unit}" if self._unit else f"{100 * done // total}%"
        if not (done and seconds):
            return amount
        rate = done / seconds
        time_left = timedelta(seconds=round((total - done) / rate))
        if self._unit:
            decimals = 0 if rate > 10 else 1
            amount += f", {rate:,.{decimals}f} {self._unit}/s"
        return f"{amount}, {time_left} left"


def reporting_failures(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command, so that an expected failure gives one message and an exit code, and no traceback."""

    @wraps(command)
    def wrapper(*args: Any, **kwargs: Any) -> None:
        def fail(message: str, code: int, problems: Sequence[Problem] = ()) -> NoReturn:
            if problems:
                say_problems(problems)
            else:
                say(f"error: {message}", err=True)
            if kwargs.get("as_json"):
                say_json({"error": message, "problems": [str(problem) for problem in problems]})
            raise typer.Exit(code)

        try:
            with _printing_notices():
                command(*args, **kwargs)
        except DataError as error:
            fail(str(error), FAILED, error.problems)
        except UsageError as error:
            fail(str(error), WRONG_CALL)
        except BrokenExecutor:
            fail("a worker died, perhaps for lack of memory. Try again with fewer --workers.", FAILED)
        except BrokenPipeError:
            raise  # The program that read our output has ended, and Typer exits quietly.
        except OSError as error:
            fail(f"{error.filename}: {error.strerror}." if error.filename else str(error), FAILED)
        except KeyboardInterrupt:
            fail(INTERRUPTED_MESSAGE, INTERRUPTED)

    return wrapper


@contextmanager
def _printing_notices() -> Iterator[None]:
    """Print Python's warnings and the package's log messages as notices."""
    logger = logging.getLogger("robomme_data")
    handler = _NoticeHandler()
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"notice: {message}", err=True)
            yield
    finally:
        logger.removeHandler(handler)


class _NoticeHandler(logging.Handler):
    """A logging handler that prints each message as a notice."""

    def emit(self, record: logging.LogRecord) -> None:
        say(f"notice: {record.getMessage()}", err=True)
