"""The `robomme-data compare` command."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import robomme_data
from robomme_data.cli.output import JsonFlag, say, say_json
from robomme_data.core.errors import UsageError

_RUNS_HELP = (
    "A name for a run, and its result file, folder or server log. Repeat a name to add seeds to that run."
)
_OUT_HELP = "Also write the tables (.md, .tex, .csv) or a plot (.png, .pdf, .svg). May be repeated."
_SUBMISSION_HELP = "Also write the table for RoboMME's or RoboMME-Plus's leaderboard to this .md file."
_AGAINST_HELP = "Compare the other runs with this one. By default, each run is compared with every later one."
_CONFIDENCE_HELP = "The confidence level of the intervals."
_DIFFERENCE_HELP = "Report how many episodes are needed to find this difference in success."
_TASK_SPEC_HELP = (
    "A TOML file with the suite, partial scores, answers and chance of your own task. May be repeated."
)
_EPISODES_HELP = (
    "The number of episodes of a task whose file holds only a success rate, or is a server's log."
)
_FILES_HELP = (
    "What several files of one task are, if they do not say: seeds, or parts of one evaluation. "
    "Of several attempts in one log, only the latest of the most complete counts."
)
_COLUMN_HELP = (
    "What a heading of your own table means, as in level=task. HEADING=ignored drops a column. "
    "May be repeated."
)
_ACROSS_HELP = "Test two runs although this setting, such as max_steps, differs. May be repeated."
_ZERO_TASKS_HELP = (
    "What MME-VLA's tasks with only failures and no video are: tasks that failed, or tasks that never ran."
)


def compare(
    runs: Annotated[list[str], Argument(metavar="NAME=PATH...", help=_RUNS_HELP)],
    *,
    out: Annotated[list[Path] | None, Option(metavar="FILE", help=_OUT_HELP)] = None,
    submission: Annotated[Path | None, Option(metavar="FILE", help=_SUBMISSION_HELP)] = None,
    against: Annotated[str | None, Option(metavar="NAME", help=_AGAINST_HELP)] = None,
    confidence: Annotated[float, Option(metavar="LEVEL", help=_CONFIDENCE_HELP)] = 0.95,
    difference: Annotated[float, Option(metavar="FRACTION", help=_DIFFERENCE_HELP)] = 0.1,
    task_spec: Annotated[list[Path] | None, Option(metavar="FILE", help=_TASK_SPEC_HELP)] = None,
    episodes: Annotated[int | None, Option(metavar="N", help=_EPISODES_HELP)] = None,
    files: Annotated[str | None, Option(metavar="seeds|parts|attempts", help=_FILES_HELP)] = None,
    column: Annotated[list[str] | None, Option(metavar="HEADING=NAME", help=_COLUMN_HELP)] = None,
    across: Annotated[list[str] | None, Option(metavar="SETTING", help=_ACROSS_HELP)] = None,
    zero_tasks: Annotated[str | None, Option(metavar="failed|excluded", help=_ZERO_TASKS_HELP)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare the results of evaluations, with intervals and paired tests."""
    from robomme_data.evaluation.comparison.result import REPORT, SUBMISSION, require_output_path

    # The submission is written first, so that a run that cannot be submitted leaves no files.
    styles_by_path = {submission.expanduser(): SUBMISSION} if submission else {}
    for path in out or []:
        if styles_by_path.setdefault(path.expanduser(), REPORT) != REPORT:
            raise UsageError(f"--out and --submission both name {path}")
    for path, style in styles_by_path.items():
        require_output_path(path, style)

    comparison = robomme_data.compare(
        _parse_runs(runs),
        against=against,
        confidence=confidence,
        difference=difference,
        task_spec=task_spec,
        episodes=episodes,
        files=files,
        columns=_parse_columns(column or []),
        across=across or (),
        zero_tasks=zero_tasks,
    )
    for path, style in styles_by_path.items():
        comparison.save(path, style=style)
        say(f"Wrote {path}.", err=True)
    if as_json:
        say_json(comparison.as_json())
    else:
        say(str(comparison))


def _parse_runs(arguments: list[str]) -> dict[str, list[str]]:
    """Return the paths of each name. An argument that is only a path is also its own name."""
    paths_by_name: dict[str, list[str]] = {}
    for argument in arguments:
        name, equals_sign, path = argument.partition("=")
        # A path may itself hold `=`, as RoboDojo's folders do.
        is_only_a_path = not equals_sign or (os.path.lexists(argument) and not os.path.lexists(path))
        if is_only_a_path:
            name = path = argument
        elif not name.strip() or not path:
            raise UsageError(f"{argument!r} is not NAME=PATH")
        paths_by_name.setdefault(name, []).append(path)
    return paths_by_name


def _parse_columns(arguments: list[str]) -> dict[str, str]:
    columns = {}
    for argument in arguments:
        heading, _, column = argument.rpartition("=")
        if not heading:
            raise UsageError(f"{argument!r} is not HEADING=NAME")
        columns[heading] = column
    return columns
