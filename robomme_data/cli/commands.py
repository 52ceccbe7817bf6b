"""The list of commands."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import robomme_data
from robomme_data.cli.audit import audit, say_audit
from robomme_data.cli.baseline import baseline
from robomme_data.cli.compare import compare
from robomme_data.cli.convert import convert, say_conversion
from robomme_data.cli.embed import embed
from robomme_data.cli.flags import OutputArgument, WorkersFlag, with_flags
from robomme_data.cli.output import (
    FAILED,
    JsonFlag,
    progress_bar,
    reporting_failures,
    say,
    say_json,
    say_table,
    short_path,
)
from robomme_data.cli.serve import serve
from robomme_data.cli.view import view
from robomme_data.core.errors import DataError
from robomme_data.core.wording import byte_size, counted
from robomme_data.pipeline.conversion.options import Options

_CONFIG_HELP = (
    "demo_clean; demo_clean_chore0, _chore2 or _chore4 (shorter cleanup); demo_clean_onset2 (late cue)."
)
_AFTER_THE_DEMO = """
Try next, in Python:
  from robomme_data import FrameSamp, Recent, load_analysis, load_dataset, load_windows

  source = {source}
  load_dataset(source)["train"][60]["observation.images.cam_head"].save("cue.png")
  load_analysis(source).episodes[["cue_order", "cue_stop", "recall_start"]]
  load_windows(source, history=Recent(seconds=15, fps=2), clock="sim")

and in the shell:
  robomme-data audit {converted} --html audit.html
  robomme-data inspect {collection} --preview sheet.png
  robomme-data convert YOUR_COLLECTION out/"""


def demo(
    folder: Annotated[Path, Argument(help="Gets source/ and out/.")] = Path("demo"),
    *,
    full_size: Annotated[bool, Option("--full-size", help="50 episodes of about 2,920 frames.")] = False,
    episodes: Annotated[int | None, Option(metavar="N", help="[default: 12, or 50 at full size]")] = None,
    config: Annotated[str, Option(metavar="NAME", help=_CONFIG_HELP)] = "demo_clean",
    workers: WorkersFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Draw a small synthetic recall collection, convert it and audit it."""
    from robomme_data.storage.cards.card import python_string

    with (
        progress_bar("Drawing", "episodes") as drawing,
        progress_bar("Converting", "images") as converting,
        progress_bar("Auditing", "checks") as auditing,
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
        say(f"Drew a synthetic collection in {result.source}.")
        say_conversion(result.conversion)
        say()
        say_audit(result.audit)
        converted = short_path(result.folder)
        paths = {"collection": shlex.quote(str(result.source)), "converted": shlex.quote(str(converted))}
        say(_AFTER_THE_DEMO.format(source=python_string(converted), **paths))
    if not result.ok:
        raise typer.Exit(FAILED)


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


if TYPE_CHECKING:
    from robomme_data.pipeline.publishing.publish import Publication


_MEGABYTE = 1_000_000


def publish(
    out: OutputArgument,
    user: Annotated[str, Argument(help="The Hub user or organisation that gets a repository per folder.")],
    *,
    public: Annotated[bool, Option("--public", help="Open to everyone; answers are gated.")] = False,
    with_analysis: Annotated[
        bool, Option("--with-analysis", help="Also the answers: analysis and labelled folders.")
    ] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a repository that holds other files.")
    ] = False,
    allow_unscanned: Annotated[
        bool, Option("--allow-unscanned", help="Publish a folder with no analysis folder to scan it against.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check, and list what would go up. Uses no network.")
    ] = False,
    workers: WorkersFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Upload to the Hugging Face Hub, privately by default. Run it again to resume or to update."""
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()  # its bar for each file would tear ours
    with progress_bar("Verifying", "checks") as verifying, progress_bar("Uploading", "MB") as uploading:
        result = robomme_data.publish(
            out,
            user,
            public=public,
            with_analysis=with_analysis,
            overwrite=overwrite,
            allow_unscanned=allow_unscanned,
            dry_run=dry_run,
            workers=workers,
            verifying=verifying,
            # Rounded so that the two meet only at the end.
            uploading=lambda done, total: uploading(
                done // _MEGABYTE + (done == total), total // _MEGABYTE + 1
            ),
        )
    if as_json:
        say_json(result)
    else:
        _say_publication(result)


def _say_publication(result: "Publication") -> None:
    for repository in result.repositories:
        size = f"{counted(len(repository.files), 'file')}, {byte_size(sum(repository.files.values()))}"
        tag = f", tag {repository.tag}" if repository.tag else ""
        say(f"{repository.id}: {repository.access}, {size}{tag}")
        if result.dry_run:
            say_table([(name, byte_size(size)) for name, size in repository.files.items()])
        else:
            changes = f"{repository.changed:,} added or changed, {repository.removed:,} removed"
            say(f"  {repository.url}\n  revision {repository.commit}: {changes}")
    for folder in result.withheld:
        say(f"{short_path(folder)}: holds answers, so it stays here. --with-analysis publishes it.")
    if result.dry_run:
        say("Dry run: nothing was sent.")


COMMANDS = (demo, convert, inspect, verify, audit, view, embed, publish, baseline, serve, compare)

app = typer.Typer(
    help="Convert robot memory benchmarks to Arrow and LeRobot, with the answer kept apart.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in COMMANDS:
    app.command()(reporting_failures(command))
