"""The `robomme-data demo` command."""

import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import robomme_data
from robomme_data.cli.flags import WorkersFlag
from robomme_data.cli.output import FAILED, JsonFlag, say, say_json, say_table, shorten_path, show_progress
from robomme_data.core.wording import format_count

if TYPE_CHECKING:
    from robomme_data.auditing.report import DatasetReport, Report
    from robomme_data.pipeline.demo.demo import Demo

_FOLDER_HELP = "The folder in which source/, out/ and audit.html are made."
_FULL_SIZE_HELP = "Match the real collection: 50 episodes, four cameras of 320x240. Also write LeRobot."
_EPISODES_HELP = "The number of episodes. The default is 110, or 50 at full size."
_CONFIG_HELP = (
    "The task's config. demo_clean_chore0, demo_clean_chore2 and demo_clean_chore4 have a shorter cleanup, "
    "and demo_clean_onset2 has a late cue."
)

_FOLDER_CONTENTS = {
    "arrow": "what a policy may see",
    "lerobot": "the same, for LeRobot",
    "analysis": "the answers, kept apart",
}
# The keys are the values of the column `sees_cue`, in the audit's table of coverage.
_HOW_OFTEN = {"yes": "always sees", "no": "never sees", "partly": "sometimes sees", "undecided": "may see"}


def demo(
    folder: Annotated[Path, Argument(help=_FOLDER_HELP)] = Path("demo"),
    *,
    full_size: Annotated[bool, Option("--full-size", help=_FULL_SIZE_HELP)] = False,
    episodes: Annotated[int | None, Option(metavar="N", help=_EPISODES_HELP)] = None,
    config: Annotated[str, Option(metavar="NAME", help=_CONFIG_HELP)] = "demo_clean",
    workers: WorkersFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Draw a synthetic collection of a memory task, convert it and audit it."""
    with (
        show_progress("Drawing", "episodes") as drawing,
        show_progress("Converting") as converting,
        show_progress("Auditing", "checks") as auditing,
    ):
        result = robomme_data.demo(
            folder,
            full_size=full_size,
            episodes=episodes,
            config=config,
            workers=workers,
            drawing=drawing,
            converting=converting,
            auditing=auditing,
        )
    if as_json:
        say_json(asdict(result.conversion) | {"audit": result.audit.as_json()})
    else:
        _say_demo(result)
    if not result.ok:
        raise typer.Exit(FAILED)


def _say_demo(result: "Demo") -> None:
    (dataset,) = result.audit.datasets
    _say_folders(result)
    say()
    # A check that failed may have left no table. `_say_audit` then names the failure.
    if {"timeline", "coverage"} <= dataset.tables.keys():
        _say_task(dataset)
        _say_coverage(dataset)
        say()
    _say_audit(result.audit)
    say(f"The report, with pictures, is {result.page}.")
    say()
    _say_next_lines(result.folder)


def _say_folders(result: "Demo") -> None:
    (dataset,) = result.conversion.datasets
    episodes = format_count(dataset.episodes, "synthetic episode")
    say(f"Made {episodes} of a memory task, with {format_count(dataset.rows, 'step')} in all:")
    rows = [(result.source, "HDF5 files in RMBench's layout")]
    for kind, folder in dataset.folders.items():
        rows.append((shorten_path(folder), _FOLDER_CONTENTS.get(kind, kind)))
    say_table(rows)


def _say_task(dataset: "DatasetReport") -> None:
    timeline = dataset.tables["timeline"]
    gap = f"{timeline['gap_frames'].mean():,.0f} steps ({timeline['gap_seconds_declared'].mean():.0f} s)"
    say(f"A display shows three colours, the cue. The robot must repeat their order {gap} later.")


def _say_coverage(dataset: "DatasetReport") -> None:
    from robomme_data.auditing.wording import format_sampler
    from robomme_data.pipeline.demo.demo import LAST_MINUTE, WHOLE_PAST

    # The table has its rows in the order in which `demo` names the samplers.
    names = [f"A {LAST_MINUTE.seconds}-second window", format_sampler(WHOLE_PAST)]
    for name, row in zip(names, dataset.tables["coverage"].itertuples(), strict=True):
        count = f"{row.held} of {format_count(row.decisions, 'episode')}"
        caveat = ", but only in frame 0" if 0 < row.held == row.held_by_frame_0 else ""
        say(f"  {name} {_HOW_OFTEN[row.sees_cue]} the cue at that time ({count}){caveat}.")


def _say_audit(report: "Report") -> None:
    from robomme_data.auditing.overview import HAS_SHORTCUT, NEEDS_MEMORY

    (conclusions,) = report.conclusions
    replies = {NEEDS_MEMORY: conclusions.needs_memory, HAS_SHORTCUT: conclusions.has_shortcut}
    for question, conclusion in replies.items():
        say(f"{question.text} {conclusion.result.capitalize()}: {conclusion.reason}.")
    for verdict in report.other_failures:
        say(f'The check "{verdict.check}" failed: {verdict.detail}')
    say(report.summary)


def _say_next_lines(folder: Path) -> None:
    say("Next, type these three lines:")
    say(f"  cd {shlex.quote(str(shorten_path(folder.parent)))}")
    # The `python` on the user's path may be another one, which lacks this package.
    say(f"  {shlex.quote(sys.executable)}")
    say(f'  from robomme_data import load_dataset; load_dataset("{folder.name}")')
