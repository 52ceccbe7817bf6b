"""The `robomme-data convert` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

import robomme_data
from robomme_data.cli.flags import with_flags
from robomme_data.cli.output import JsonFlag, progress_bar, say, say_json, say_table, short_path
from robomme_data.core.wording import byte_size, counted
from robomme_data.pipeline.conversion.options import Options

if TYPE_CHECKING:
    from robomme_data.pipeline.conversion.convert import Conversion


_SOURCE_HELP = "A collection or LeRobot dataset, a tree of them, an archive, one episode file, or hf://datasets/USER/NAME."


@with_flags(Options)
def convert(
    source: Annotated[str, Argument(help=_SOURCE_HELP)],
    out: Annotated[Path, Argument(help="Gets NAME/, NAME_lerobot/ and NAME_analysis/.")],
    *,
    as_json: JsonFlag = False,
    **flags: Any,
) -> None:
    """Convert episodes. Run it again to resume or to update."""
    with progress_bar("Converting", "images") as progress:
        result = robomme_data.convert(source, out, progress=progress, **flags)
    if as_json:
        say_json(result)
    elif flags["shard"]:
        say_conversion(result)
        say("Once every shard is done, run the same command without --shard to finalize.")
    else:
        say_conversion(result)
        _say_next_step(result)


def say_conversion(result: "Conversion") -> None:
    from robomme_data.pipeline.targets import TARGETS

    for dataset in result.datasets:
        reused = dataset.episodes - dataset.encoded_episodes
        episodes = counted(dataset.episodes, "episode") + (f" ({reused:,} reused)" if reused else "")
        sizes = f"{episodes}, {counted(dataset.rows, 'row')}, {counted(len(dataset.cameras), 'camera')}"
        say(f"{dataset.name}: {sizes}; colour order: {', '.join(dataset.color_rules)}")
        say_table(
            [
                (short_path(folder), byte_size(dataset.sizes[kind]), TARGETS[kind].purpose)
                for kind, folder in dataset.folders.items()
            ]
        )
    skipped = f", skipping {counted(len(result.skipped), 'fault')}" if result.skipped else ""
    say(f"Encoded {counted(result.images, 'image')} in {result.seconds:.1f} s{skipped}.")


def _say_next_step(result: "Conversion") -> None:
    from robomme_data.storage.cards.card import python_string
    from robomme_data.storage.finding import name_leads_to
    from robomme_data.storage.manifest import read_manifest
    from robomme_data.storage.video_demos import lacks_demo_frames

    dataset = result.datasets[0]
    kind, folder = next(iter(dataset.folders.items()))
    if (manifest := read_manifest(folder)) and lacks_demo_frames(manifest):
        return  # our loaders refuse such a folder
    loader = "load_dataset" if kind == "arrow" else "load_windows"
    source = dataset.name if name_leads_to(dataset.name, kind, folder) else short_path(folder)
    say(f"\nNext, in Python:\n  from robomme_data import {loader}; ds = {loader}({python_string(source)})")
