"""The `robomme-data inspect` command."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import robomme_data
from robomme_data.cli.flags import with_flags
from robomme_data.cli.output import (
    FAILED,
    JsonFlag,
    explain_slow_reading,
    say,
    say_json,
    say_notices,
    say_problems,
    say_table,
)
from robomme_data.core.wording import format_count, format_size
from robomme_data.pipeline.conversion.options import ConversionOptions

if TYPE_CHECKING:
    from robomme_data.pipeline.inspection import Description, Inspection

# These rows, each a label and a text, describe how a dataset was recorded.
_Setup = tuple[tuple[str, str], ...]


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
    details: Annotated[
        bool, Option("--details", help="Describe each of several datasets in full, with its fields.")
    ] = False,
    as_json: JsonFlag = False,
    **flags: Any,
) -> None:
    """Show what converting a source would give, or what an output folder holds."""
    with explain_slow_reading():
        inspection = robomme_data.inspect(path, preview=preview, every_frame=every_frame, **flags)
    if preview and inspection.datasets:
        say(f"Wrote {preview}, in the colours that a policy would get. It may show the cue.", err=True)
    say_notices(inspection.notices)

    if as_json:
        say_json(_to_json(inspection))
    elif len(inspection.datasets) > 1 and not details:
        _say_overview(inspection.datasets, is_output=inspection.is_output)
    else:
        for dataset in inspection.datasets:
            _say_description(dataset, is_output=inspection.is_output)
    if inspection.problems:
        say_problems(inspection.problems)
        raise typer.Exit(FAILED)


def _to_json(inspection: "Inspection") -> dict[str, Any]:
    return {
        "kind": "output" if inspection.is_output else "source",
        "datasets": [asdict(dataset) | {"episodes": len(dataset.lengths)} for dataset in inspection.datasets],
        "notices": inspection.notices,
        "problems": [str(problem) for problem in inspection.problems],
    }


def _say_description(dataset: "Description", *, is_output: bool) -> None:
    lengths = dataset.lengths
    episodes = f"{len(lengths):,}, of {min(lengths):,} to {max(lengths):,} rows; {sum(lengths):,} in all"
    sizes = ", ".join(f"{kind} {format_size(size)}" for kind, size in dataset.sizes.items())
    rows = [("episodes", episodes), ("task spec", _list_specs(dataset)), *_describe_setup(dataset)]
    rows += [("colour order", str(finding)) for finding in dataset.colors]
    rows.append((_name_size(is_output=is_output), sizes))

    say(_make_title(dataset))
    say_table(rows)
    if dataset.fields:
        say("  fields")
        say_table([(name, "->", destination) for name, destination in dataset.fields.items()], indent="    ")


def _say_overview(datasets: Sequence["Description"], *, is_output: bool) -> None:
    """Print a row for each dataset. A layout, cameras and robot that several share are printed once."""
    datasets_by_setup = defaultdict[_Setup, list["Description"]](list)
    for dataset in datasets:
        datasets_by_setup[_describe_setup(dataset)].append(dataset)

    headings = ("dataset", "episodes", "rows", _name_size(is_output=is_output), "colour order", "task spec")
    for setup, group in datasets_by_setup.items():
        say(f"{format_count(len(group), 'dataset')} with")
        say_table(setup)
        say_table([headings, *map(_format_row, group)], indent="")
        say()
    say("`inspect --details` shows each dataset's fields, and the evidence for its colour order.")


def _format_row(dataset: "Description") -> tuple[str, ...]:
    return (
        _make_title(dataset),
        f"{len(dataset.lengths):,}",
        f"{sum(dataset.lengths):,}",
        format_size(sum(dataset.sizes.values())),
        ", ".join(f"{finding.rule} ({finding.order})" for finding in dataset.colors),
        _list_specs(dataset),
    )


def _describe_setup(dataset: "Description") -> _Setup:
    schema = dataset.features
    cameras = ", ".join(f"{camera.name} {camera.width}x{camera.height}" for camera in schema.cameras)
    widths = (
        f"state {len(schema.state_names)} wide, action {len(schema.action_names)} wide ({schema.action_type})"
    )
    clocks = ", ".join(f"{name} {rate}" for name, rate in dataset.clocks.items())
    return (
        ("layout", ", ".join(dataset.layouts) or "see the analysis folder"),
        ("cameras", cameras),
        ("robot", f"{schema.robot_type}, {widths}"),
        ("clocks", f"{clocks} steps/s"),
    )


def _make_title(dataset: "Description") -> str:
    return f"{dataset.name} (synthetic)" if dataset.synthetic else dataset.name


def _list_specs(dataset: "Description") -> str:
    return ", ".join(dataset.specs) or "none"


def _name_size(*, is_output: bool) -> str:
    return "size" if is_output else "rough size"
