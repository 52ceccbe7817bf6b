"""The `robomme-data verify` command."""

from dataclasses import asdict
from typing import Annotated, Any

import typer
from typer import Option

import robomme_data
from robomme_data.cli.flags import OutputArgument, WorkersFlag, with_flags
from robomme_data.cli.output import FAILED, JsonFlag, progress_bar, say, say_json, short_path
from robomme_data.core.errors import DataError
from robomme_data.core.wording import counted
from robomme_data.pipeline.conversion.options import Options

_REPAIR = "To repair a converted folder, run the same `robomme-data convert` with --overwrite."


@with_flags(Options, "reader")
def verify(
    out: OutputArgument,
    *,
    source: Annotated[
        str | None, Option(metavar="PATH", help="Also compare tables, pixels and labels with it.")
    ] = None,
    workers: WorkersFlag = None,
    as_json: JsonFlag = False,
    **flags: Any,
) -> None:
    """Check every checksum and decode every frame."""
    with progress_bar("Verifying", "checks") as progress:
        result = robomme_data.verify(out, source, workers=workers, progress=progress, **flags)
    for folder in result.of_other_sources:
        say(
            f"{short_path(folder)}: came from another source, so it was not compared with this one.", err=True
        )
    if as_json:
        say_json(asdict(result) | {"ok": result.ok, "problems": list(map(str, result.problems))})
    if result.problems:
        say(f"error: {DataError(*result.problems)}\n{_REPAIR}", err=True)
        raise typer.Exit(FAILED)
    if not as_json:
        checked = f"{counted(result.files, 'checksum')} match and {counted(result.frames, 'frame')} decode"
        compared = " Tables, pixels and labels agree with the source." if source else ""
        say(f"OK: in {counted(len(result.folders), 'folder')}, {checked}.{compared}")
