"""`robomme-data verify`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from robomme_data.cli.output import FAILED, JsonFlag, WorkersOption, say, say_json
from robomme_data.cli.progress import progress_bar
from robomme_data.core.wording import counted
from robomme_data.errors import DataError

_REPAIR = "To repair damaged or missing files, run the same `robomme-data convert` with --overwrite."


def verify(
    out: Annotated[Path, Argument(help="An output folder, or one dataset folder in it.")],
    *,
    source: Annotated[
        str | None, Option(metavar="PATH", help="Also compare tables, pixels and labels with it.")
    ] = None,
    workers: WorkersOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Check every checksum and decode every frame."""
    from robomme_data.verification import run as checks

    with progress_bar("Verifying", "checks") as progress:
        result = checks.verify(out, source, workers=workers, progress=progress)
    if as_json:
        say_json(asdict(result) | {"ok": not result.problems, "problems": list(map(str, result.problems))})
    if result.problems:
        say(f"error: {DataError(*result.problems)}\n{_REPAIR}", err=True)
        raise typer.Exit(FAILED)
    if not as_json:
        checked = f"{counted(result.files, 'checksum')} match and {counted(result.frames, 'frame')} decode"
        compared = " Tables, pixels and labels agree with the source." if source else ""
        say(f"OK: in {counted(len(result.folders), 'folder')}, {checked}.{compared}")
