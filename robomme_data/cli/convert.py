"""`robomme-data convert`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from robomme_data.cli.output import JsonFlag, say, say_json, say_table
from robomme_data.cli.progress import progress_bar
from robomme_data.core.wording import byte_size, counted

if TYPE_CHECKING:
    from robomme_data.conversion.result import Conversion

SOURCE_HELP = "A collection, a tree of collections, an archive (zip or tar) or one episode file."
TaskOption = Annotated[str | None, Option(metavar="LIST", help="Only these tasks of a tree, as in BinFill.")]
DropOption = Annotated[str | None, Option(metavar="LIST", help="Leave out any of depth, poses, matrices.")]
TaskSpecOption = Annotated[Path | None, Option(metavar="FILE", help="A task spec of your own, in TOML.")]
ColorOrderOption = Annotated[
    str | None, Option(metavar="rgb|bgr", help="What a standard decoder gives for unmarked frames.")
]
WorkersOption = Annotated[int | None, Option(metavar="N", help="Processes. [default: one a core]")]

_FOLDER_NOTES = {
    "arrow": "for datasets and load_windows",
    "lerobot": "for LeRobot",
    "lerobot-v21": "for LeRobot up to 0.3",
    "openpi": "for openpi",
    "groot": "for GR00T",
    "mem0_labelled": "for Mem-0; its subtasks hold the answers",
    "analysis": "the answers: keep them from the policy",
}


def convert(
    source: Annotated[str, Argument(help=f"{SOURCE_HELP} On the Hub: hf://datasets/USER/NAME.")],
    out: Annotated[Path, Argument(help="Gets NAME/, NAME_lerobot/ and NAME_analysis/.")],
    *,
    to: Annotated[str, Option(metavar="LIST", help="Of arrow, lerobot, lerobot-v21.")] = "arrow,lerobot",
    preset: Annotated[
        str | None, Option(metavar="LIST", help="Add a folder for a trainer: openpi, groot, mem0.")
    ] = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="[default: the task's]")] = None,
    merge: Annotated[str | None, Option(metavar="NAME", help="Join all collections in one data set.")] = None,
    task_spec: TaskSpecOption = None,
    task: TaskOption = None,
    episodes: Annotated[str | None, Option(metavar="LIST", help="Source numbers, as in 0-9,12.")] = None,
    cameras: Annotated[str | None, Option(metavar="LIST", help="As in cam_head,cam_left_wrist.")] = None,
    drop: DropOption = None,
    color_order: ColorOrderOption = None,
    image_codec: Annotated[str, Option(metavar="png|jpeg", help="For raw frames in the shards.")] = "png",
    fps: Annotated[
        int | None, Option(metavar="N", help="Relabel the declared clock. No frame is added or dropped.")
    ] = None,
    video_codec: Annotated[str, Option(metavar="h264|av1", help="av1 is smaller and slower.")] = "h264",
    crf: Annotated[
        int | None, Option(metavar="N", help="Higher is smaller and coarser. [default: 21, for av1 30]")
    ] = None,
    card: Annotated[Path | None, Option(metavar="FILE", help="Your Markdown for the cards.")] = None,
    license: Annotated[str | None, Option(metavar="ID", help="For the cards, as in cc-by-4.0.")] = None,
    blind: Annotated[bool, Option("--blind", help="Renumber the episodes by a secret key.")] = False,
    blind_key: Annotated[str | None, Option(metavar="KEY", help="That key. [default: random]")] = None,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Leave out bad episodes and labels.")] = False,
    overwrite: Annotated[
        bool,
        Option(
            "--overwrite", help="Replace a conversion of another source, with other options, or with edits."
        ),
    ] = False,
    workers: WorkersOption = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Encode one part; a plain run finalizes.")
    ] = None,
    engine: Annotated[str, Option(metavar="local|slurm", help="Where the episodes are encoded.")] = "local",
    partition: Annotated[str | None, Option(metavar="NAME", help="SLURM partition.")] = None,
    time: Annotated[
        str | None, Option(metavar="LIMIT", help="For each SLURM job. [default: 120 min]")
    ] = None,
    jobs: Annotated[int | None, Option(metavar="N", help="SLURM jobs at most. [default: 16]")] = None,
    mem: Annotated[
        str | None,
        Option(metavar="SIZE|none", help="Memory for each SLURM job, as in 8G. [default: 1G a process]"),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Convert HDF5 episodes. Run it again to resume or to update."""
    from robomme_data.conversion import run

    with progress_bar("Converting", "images") as progress:
        result = run.convert(
            source,
            out,
            to=to,
            preset=preset,
            name=name,
            merge=merge,
            task_spec=task_spec,
            task=task,
            episodes=episodes,
            cameras=cameras,
            drop=drop,
            color_order=color_order,  # type: ignore[arg-type]
            image_codec=image_codec,  # type: ignore[arg-type]
            fps=fps,
            video_codec=video_codec,  # type: ignore[arg-type]
            crf=crf,
            card=card,
            license=license,
            blind=blind,
            blind_key=blind_key,
            skip_bad=skip_bad,
            overwrite=overwrite,
            workers=workers,
            shard=shard,
            engine=engine,
            partition=partition,
            time=time,
            jobs=jobs,
            mem=mem,
            progress=progress,
        )
    if as_json:
        say_json(result)
    elif shard:
        say_summary(result)
        say("Once every shard is done, run the same command without --shard to finalize.")
    else:
        say_summary(result)
        say_next_step(result)


def say_summary(result: "Conversion") -> None:
    for dataset in result.datasets:
        reused = dataset.episodes - dataset.encoded_episodes
        episodes = counted(dataset.episodes, "episode") + (f" ({reused:,} reused)" if reused else "")
        sizes = f"{episodes}, {counted(dataset.rows, 'row')}, {counted(len(dataset.cameras), 'camera')}"
        say(f"{dataset.name}: {sizes}; colour order: {', '.join(dataset.color_rules)}")
        say_table(
            [
                (shown_path(folder), byte_size(dataset.sizes[kind]), _FOLDER_NOTES.get(kind, ""))
                for kind, folder in dataset.folders.items()
            ]
        )
    skipped = f", skipping {counted(len(result.skipped), 'fault')}" if result.skipped else ""
    say(f"Encoded {counted(result.images, 'image')} in {result.seconds:.1f} s{skipped}.")


def say_next_step(result: "Conversion") -> None:
    from robomme_data.loaders.locate import name_leads_to
    from robomme_data.writers.cards import python_string

    dataset = result.datasets[0]
    kind, folder = next(iter(dataset.folders.items()))
    loader = "load_dataset" if kind == "arrow" else "load_windows"
    source = dataset.name if name_leads_to(dataset.name, kind, folder) else shown_path(folder)
    say(f"\nNext, in Python:\n  from robomme_data import {loader}; ds = {loader}({python_string(source)})")


def shown_path(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
