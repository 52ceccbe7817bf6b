"""The `robomme-data inspect` command."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import robomme_data
from robomme_data.cli.flags import with_flags
from robomme_data.cli.output import FAILED, JsonFlag, say, say_json, say_table
from robomme_data.core.errors import DataError
from robomme_data.core.wording import format_size
from robomme_data.pipeline.conversion.options import ConversionOptions

if TYPE_CHECKING:
    from robomme_data.pipeline.inspection import Description, Inspection


@with_flags(
    ConversionOptions,
    "task_spec",
    "task",
    "drop",
    "color_order",
    "action_alignment",
    "sidecar_numbers",
    "state",
    "action",
    "keep",
    "reader",
)
def inspect(
    path: Annotated[Path, Argument(help="A source as `convert` takes it, or an output folder.")],
    *,
    preview: Annotated[
        Path | None, Option(metavar="FILE.png", help="Draw six frames of each dataset's first episode.")
    ] = None,
    every_frame: Annotated[
        bool, Option("--every-frame", help="Read the whole source, to find empty and truncated frames.")
    ] = False,
    as_json: JsonFlag = False,
    **flags: Any,
) -> None:
    """Show what converting a source would give, or what an output folder holds."""
    inspection = robomme_data.inspect(path, preview=preview, every_frame=every_frame, **flags)
    if preview and inspection.datasets:
        say(f"Wrote {preview}. It may show the cue, so keep it out of what a policy reads.", err=True)
    for notice in inspection.notices:
        say(f"notice: {notice}", err=True)

    if as_json:
        say_json(_to_json(inspection))
    else:
        for dataset in inspection.datasets:
            _say_description(dataset, is_output=inspection.is_output)
    if inspection.problems:
        say(f"error: {DataError(*inspection.problems)}", err=True)
        raise typer.Exit(FAILED)


def _to_json(inspection: "Inspection") -> dict[str, Any]:
    return {
        "kind": "output" if inspection.is_output else "source",
        "datasets": [asdict(dataset) | {"episodes": len(dataset.lengths)} for dataset in inspection.datasets],
        "notices": inspection.notices,
        "problems": [str(problem) for problem in inspection.problems],
    }


def _say_description(dataset: "Description", *, is_output: bool) -> None:
    schema = dataset.features
    lengths = dataset.lengths
    episodes = f"{len(lengths):,}, of {min(lengths):,} to {max(lengths):,} rows; {sum(lengths):,} in all"
    cameras = ", ".join(f"{camera.name} {camera.width}x{camera.height}" for camera in schema.cameras)
    widths = f"state {len(schema.state_names)} wide, action {len(schema.action_names)} wide"
    clocks = ", ".join(f"{name} {rate}" for name, rate in dataset.clocks.items())
    sizes = ", ".join(f"{kind} {format_size(size)}" for kind, size in dataset.sizes.items())

    rows = [
        ("layout", ", ".join(dataset.layouts) or "see the analysis folder"),
        ("task spec", ", ".join(dataset.specs) or "none"),
        ("episodes", episodes),
        ("cameras", cameras),
        ("robot", f"{schema.robot_type}, {widths}"),
        ("clocks", f"{clocks} steps/s"),
    ]
    rows += [("colour order", str(finding)) for finding in dataset.colors]
    rows.append(("size" if is_output else "expected size", sizes))

    say(f"{dataset.name} (synthetic)" if dataset.synthetic else dataset.name)
    say_table(rows)
    if dataset.fields:
        say("  fields")
        say_table([(name, "->", destination) for name, destination in dataset.fields.items()], indent="    ")
