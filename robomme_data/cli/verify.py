"""The `robomme-data verify` command."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

import robomme_data
from robomme_data.cli.flags import OutputArgument, WorkersFlag, with_flags
from robomme_data.cli.output import (
    FAILED,
    JsonFlag,
    say,
    say_json,
    say_notices,
    say_problems,
    shorten_path,
    show_progress,
)
from robomme_data.core.wording import format_count
from robomme_data.pipeline.conversion.options import ConversionOptions

if TYPE_CHECKING:
    from robomme_data.pipeline.verification.verify import Verification

_REPAIR = "To repair a converted folder, run the same `robomme-data convert` with --overwrite."


@with_flags(ConversionOptions, "reader")
def verify(
    out: OutputArgument,
    *,
    source: Annotated[
        str | None, Option(metavar="PATH", help="Also compare tables, pixels and labels with this source.")
    ] = None,
    workers: WorkersFlag = None,
    as_json: JsonFlag = False,
    **flags: Any,
) -> None:
    """Check every checksum and decode every frame of converted folders."""
    with show_progress("Verifying", "checks") as progress:
        result = robomme_data.verify(out, source, workers=workers, progress=progress, **flags)
    statement = "came from another source, and cannot be compared with this one."
    say_notices(f"{shorten_path(folder)}: {statement}" for folder in result.of_other_sources)

    if as_json:
        problems = [str(problem) for problem in result.problems]
        say_json(asdict(result) | {"ok": result.ok, "problems": problems})
    elif result.ok:
        say(_summarize_success(result))
    if not result.ok:
        say_problems(result.problems)
        say(_REPAIR, err=True)
        raise typer.Exit(FAILED)


def _summarize_success(result: "Verification") -> str:
    folders = format_count(len(result.folders), "folder")
    checksums = format_count(result.files, "checksum")
    frames = format_count(result.frames, "frame")
    summary = f"OK: in {folders}, {checksums} match and {frames} decode."
    if result.compared_with_source:
        summary += " Tables, pixels and labels agree with the source."
    return summary
