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
from robomme_data.core.wording import byte_size
from robomme_data.pipeline.conversion.options import Options

if TYPE_CHECKING:
    from robomme_data.pipeline.inspection import Description


@with_flags(
    Options,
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
    path: Annotated[Path, Argument(help="A source as `convert` takes it, or an output.")],
    *,
    preview: Annotated[Path | None, Option(metavar="FILE.png", help="Write a contact sheet.")] = None,
    every_frame: Annotated[
        bool, Option("--every-frame", help="Read the whole source for cut frames.")
    ] = False,
    as_json: JsonFlag = False,
    **flags: Any,
) -> None:
    """Show what a source would give, or what an output holds."""
    found = robomme_data.inspect(path, preview=preview, every_frame=every_frame, **flags)
    if preview and found.datasets:
        say(f"Wrote {preview}. It may show the cue, so keep it out of what a policy reads.", err=True)
    for notice in found.notices:
        say(f"notice: {notice}", err=True)
    if as_json:
        say_json(
            {
                "kind": "output" if found.is_output else "source",
                "datasets": [
                    asdict(dataset) | {"episodes": len(dataset.lengths)} for dataset in found.datasets
                ],
                "notices": found.notices,
                "problems": [str(problem) for problem in found.problems],
            }
        )
    else:
        for dataset in found.datasets:
            _say_description(dataset, is_output=found.is_output)
    if found.problems:
        say(f"error: {DataError(*found.problems)}", err=True)
        raise typer.Exit(FAILED)


def _say_description(dataset: "Description", *, is_output: bool) -> None:
    features, lengths = dataset.features, dataset.lengths
    widths = f"state {len(features.state_names)} wide, action {len(features.action_names)} wide"
    rows = f"{min(lengths):,} to {max(lengths):,} rows; {sum(lengths):,} in all"
    sizes = ", ".join(f"{kind} {byte_size(size)}" for kind, size in dataset.sizes.items())
    say(dataset.name + (" (synthetic)" if dataset.synthetic else ""))
    say_table(
        [
            ("layout", ", ".join(dataset.layouts) or "see the analysis folder"),
            ("task spec", ", ".join(dataset.specs) or "none"),
            ("episodes", f"{len(lengths):,}, of {rows}"),
            ("cameras", ", ".join(f"{each.name} {each.width}x{each.height}" for each in features.cameras)),
            ("robot", f"{features.robot_type}, {widths}"),
            ("clocks", ", ".join(f"{name} {rate}" for name, rate in dataset.clocks.items()) + " steps/s"),
            *(("colour order", str(color)) for color in dataset.colors),
            ("size" if is_output else "expected size", sizes),
        ]
    )
    if dataset.fields:
        say("  fields")
        say_table([(key, "->", destination) for key, destination in dataset.fields.items()], indent="    ")
