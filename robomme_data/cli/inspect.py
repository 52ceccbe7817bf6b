"""`robomme-data inspect`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from robomme_data.cli.convert import ColorOrderOption, DropOption, TaskOption, TaskSpecOption
from robomme_data.cli.output import FAILED, JsonFlag, say, say_json, say_table
from robomme_data.core.errors import DataError
from robomme_data.core.wording import byte_size

if TYPE_CHECKING:
    from robomme_data.checks.inspection import Description


def inspect(
    path: Annotated[Path, Argument(help="A source as `convert` takes it, or an output.")],
    *,
    preview: Annotated[Path | None, Option(metavar="FILE.png", help="Write a contact sheet.")] = None,
    every_frame: Annotated[
        bool, Option("--every-frame", help="Read the whole source for cut frames.")
    ] = False,
    task_spec: TaskSpecOption = None,
    task: TaskOption = None,
    drop: DropOption = None,
    color_order: ColorOrderOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what a source would give, or what an output holds."""
    from robomme_data.checks import inspection
    from robomme_data.checks.contact_sheet import write_contact_sheet
    from robomme_data.conversion.options import Options, parse_names

    options = Options(
        task_spec=task_spec,
        tasks=parse_names("--task", task or ""),
        drop=parse_names("--drop", drop or ""),
        color_order=color_order,  # type: ignore[arg-type]
    )
    found = inspection.inspect(path, options, every_frame=every_frame, preview=preview is not None)
    if preview and found.datasets:
        write_contact_sheet(found, preview)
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
            _describe(dataset, is_output=found.is_output)
    if found.problems:
        say(f"error: {DataError(*found.problems)}", err=True)
        raise typer.Exit(FAILED)


def _describe(dataset: "Description", *, is_output: bool) -> None:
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
