"""How commands speak: results on stdout; progress, notices and errors on stderr."""

import json
import logging
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import asdict
from datetime import timedelta
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from robomme_data.cli import INTERRUPTED, INTERRUPTED_MESSAGE
from robomme_data.core.errors import DataError, UsageError

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

FAILED, WRONG_CALL = 1, 2
_LOG_INTERVAL_SECONDS = 15


def say(text: str = "", *, err: bool = False) -> None:
    """Print text that may come from a user's files, with nothing left that a terminal would act on."""
    stream = sys.stderr if err else sys.stdout
    printable = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(printable.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def say_table(rows: Sequence[Sequence[object]], indent: str = "  ") -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say(indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def say_json(result: Any) -> None:
    say(json.dumps(result if isinstance(result, dict) else asdict(result), indent=2, default=str))


def short_path(path: Path) -> Path:
    """Return `path` relative to the current folder if it is inside it, and unchanged otherwise."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


@contextmanager
def progress_bar(verb: str, unit: str) -> Iterator[Callable[[int, int], None]]:
    """A bar with rate and time left, shown from the first call on. A log file gets a line now and then."""
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn
    from rich.progress import Progress as Bar

    console = Console(stderr=True)
    bar = Bar(TextColumn(verb), BarColumn(), TextColumn("{task.description}"), console=console)
    task = bar.add_task("")
    started = logged = time.monotonic()
    finished = False

    def update(done: int, total: int) -> None:
        nonlocal started, logged, finished
        now = time.monotonic()
        started = started if done else now
        rate = done / (now - started) if now > started else 0
        left = timedelta(seconds=round((total - done) / rate)) if rate else "?"
        text = f"{done:,}/{total:,} {unit}, {rate:,.{0 if rate > 10 else 1}f} {unit}/s, {left} left"
        if console.is_terminal and not finished:
            bar.update(task, completed=done, total=total, description=text)
            (bar.stop if done == total else bar.start)()
        elif not finished and (done == total or now - logged > _LOG_INTERVAL_SECONDS):
            logged = now
            say(f"{verb} {text}", err=True)
        finished = done == total

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"notice: {record.getMessage()}", err=True)


def reporting_failures(command: Callable[..., None]) -> Callable[..., None]:
    """Turns an expected failure into one message and an exit code."""

    @wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        def fail(message: str, code: int, problems: Sequence[object] = ()) -> NoReturn:
            say(f"error: {message}", err=True)
            if kwargs.get("as_json"):
                say_json({"error": message, "problems": [str(problem) for problem in problems]})
            raise typer.Exit(code)

        logger, handler = logging.getLogger("robomme_data"), _NoticeHandler()
        logger.addHandler(handler)
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say(f"notice: {message}", err=True)
                command(*args, **kwargs)
        except DataError as error:
            fail(str(error), FAILED, error.problems)
        except UsageError as error:
            fail(str(error), WRONG_CALL)
        except BrokenExecutor:
            fail("a worker died, perhaps for lack of memory. Try again with fewer --workers.", FAILED)
        except BrokenPipeError:
            raise  # the reader of our output left, which typer takes quietly
        except OSError as error:
            fail(f"{error.filename}: {error.strerror}." if error.filename else str(error), FAILED)
        except KeyboardInterrupt:
            fail(INTERRUPTED_MESSAGE, INTERRUPTED)
        finally:
            logger.removeHandler(handler)

    return run
