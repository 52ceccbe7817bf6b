"""How commands speak: results on stdout; progress, notices and errors on stderr."""

import json
import logging
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import asdict
from functools import wraps
from typing import Annotated, Any, NoReturn, ParamSpec

import typer

from robomme_data.cli.interrupts import INTERRUPTED, INTERRUPTED_MESSAGE
from robomme_data.errors import DataError, UsageError

WorkersOption = Annotated[int | None, typer.Option(metavar="N", help="Processes. The default is one a core.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

FAILED, WRONG_CALL = 1, 2

_Arguments = ParamSpec("_Arguments")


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


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"notice: {record.getMessage()}", err=True)


def reporting_failures(command: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
    """Turns an expected failure into one message and an exit code."""

    @wraps(command)
    def run(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> None:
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
