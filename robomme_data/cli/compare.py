"""`robomme-data compare`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import robomme_data
from robomme_data.cli.output import JsonFlag, say, say_json
from robomme_data.errors import UsageError

_RUNS_HELP = "A name and its result file or folder. Repeat a name to add seeds."
_OUT_HELP = "Also write tables (.md, .tex, .csv) or a plot (.png, .pdf, .svg). May be repeated."
_AGAINST_HELP = "Compare the other runs with this one. By default, every pair is compared."
_DIFFERENCE_HELP = "Count the episodes needed to find this difference in success."
_SPEC_HELP = "The spec of a task of your own, for its suite, ladder and chance rate. May be repeated."


def compare(
    runs: Annotated[list[str], Argument(metavar="NAME=PATH...", help=_RUNS_HELP)],
    *,
    out: Annotated[list[Path] | None, Option(metavar="FILE", help=_OUT_HELP)] = None,
    against: Annotated[str | None, Option(metavar="NAME", help=_AGAINST_HELP)] = None,
    confidence: Annotated[float, Option(metavar="LEVEL", help="The level of the intervals.")] = 0.95,
    difference: Annotated[float, Option(metavar="FRACTION", help=_DIFFERENCE_HELP)] = 0.1,
    task_spec: Annotated[list[Path] | None, Option(metavar="FILE", help=_SPEC_HELP)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare the results of evaluations, with intervals and paired tests."""
    from robomme_data.comparison.saving import require_writable

    files = [file.expanduser() for file in out or []]
    for file in files:
        require_writable(file)
    paths: dict[str, list[str]] = {}
    for name, path in map(_name_and_path, runs):
        paths.setdefault(name, []).append(path)
    result = robomme_data.compare(
        paths, against=against, confidence=confidence, difference=difference, task_spec=task_spec
    )
    for file in files:
        result.save(file)
        say(f"Wrote {file}.", err=True)
    if as_json:
        say_json(result.as_json())
    else:
        say(str(result))


def _name_and_path(argument: str) -> tuple[str, str]:
    """A bare path is its own name. It may hold `=`, as RoboDojo's folders do."""
    name, separator, path = argument.partition("=")
    if not separator or (os.path.lexists(argument) and not os.path.lexists(path)):
        return argument, argument
    if not (name.strip() and path):
        raise UsageError(f"{argument!r} is not NAME=PATH")
    return name, path
