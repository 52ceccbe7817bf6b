"""`robomme-data compare`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import robomme_data
from robomme_data.cli.output import JsonFlag, say, say_json
from robomme_data.core.errors import UsageError

_RUNS_HELP = "A name and its result file or folder. Repeat a name to add seeds."
_OUT_HELP = "Also write tables (.md, .tex, .csv) or a plot (.png, .pdf, .svg). May be repeated."
_AGAINST_HELP = "Compare the other runs with this one. By default, every pair is compared."
_DIFFERENCE_HELP = "Count the episodes needed to find this difference in success."
_SPEC_HELP = "The spec of a task of your own, for its suite, ladder and chance rate. May be repeated."
_EPISODES_HELP = "The number of episodes of a task whose file holds only a rate."
_FILES_HELP = "What several files of one task are, where nothing in them tells."
_COLUMN_HELP = "What a heading of your own table means, as in level=task. May be repeated."
_ACROSS_HELP = "Test two runs although this setting, such as max_steps, differs. May be repeated."
_ZERO_TASKS_HELP = "What MME-VLA's tasks with only failures and no video are."


def compare(
    runs: Annotated[list[str], Argument(metavar="NAME=PATH...", help=_RUNS_HELP)],
    *,
    out: Annotated[list[Path] | None, Option(metavar="FILE", help=_OUT_HELP)] = None,
    against: Annotated[str | None, Option(metavar="NAME", help=_AGAINST_HELP)] = None,
    confidence: Annotated[float, Option(metavar="LEVEL", help="The level of the intervals.")] = 0.95,
    difference: Annotated[float, Option(metavar="FRACTION", help=_DIFFERENCE_HELP)] = 0.1,
    task_spec: Annotated[list[Path] | None, Option(metavar="FILE", help=_SPEC_HELP)] = None,
    episodes: Annotated[int | None, Option(metavar="N", help=_EPISODES_HELP)] = None,
    files: Annotated[str | None, Option(metavar="seeds|parts", help=_FILES_HELP)] = None,
    column: Annotated[list[str] | None, Option(metavar="HEADING=NAME", help=_COLUMN_HELP)] = None,
    across: Annotated[list[str] | None, Option(metavar="SETTING", help=_ACROSS_HELP)] = None,
    zero_tasks: Annotated[str | None, Option(metavar="failed|excluded", help=_ZERO_TASKS_HELP)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare the results of evaluations, with intervals and paired tests."""
    from robomme_data.evaluation.comparison.saving import require_writable

    outputs = [file.expanduser() for file in out or []]
    for file in outputs:
        require_writable(file)
    paths: dict[str, list[str]] = {}
    for name, path in map(_name_and_path, runs):
        paths.setdefault(name, []).append(path)
    result = robomme_data.compare(
        paths,
        against=against,
        confidence=confidence,
        difference=difference,
        task_spec=task_spec,
        episodes=episodes,
        files=files,
        columns=dict(map(_heading_and_name, column or [])),
        across=across or (),
        zero_tasks=zero_tasks,
    )
    for file in outputs:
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


def _heading_and_name(argument: str) -> tuple[str, str]:
    heading, _, name = argument.rpartition("=")
    if not heading:
        raise UsageError(f"{argument!r} is not HEADING=NAME")
    return heading, name
