"""The `robomme-data convert` command."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

import robomme_data
from robomme_data.cli.flags import with_flags
from robomme_data.cli.output import (
    JsonFlag,
    explain_slow_reading,
    say,
    say_json,
    say_table,
    shorten_path,
    show_progress,
)
from robomme_data.core.wording import format_count, format_size
from robomme_data.pipeline.conversion.options import ConversionOptions

if TYPE_CHECKING:
    from robomme_data.pipeline.conversion.convert import Conversion
    from robomme_data.pipeline.conversion.converter import ConvertedDataset

_SOURCE_HELP = (
    "A folder of episodes, a LeRobot dataset, a tree of such folders, an archive, one episode file, or "
    "hf://datasets/USER/NAME."
)
_OUT_HELP = "The folder that gets NAME/, NAME_lerobot/ and NAME_analysis/."


@with_flags(ConversionOptions)
def convert(
    source: Annotated[str, Argument(help=_SOURCE_HELP)],
    out: Annotated[Path, Argument(help=_OUT_HELP)],
    *,
    as_json: JsonFlag = False,
    **flags: Any,
) -> None:
    """Convert episodes into dataset folders. Run it again to resume or to update.

    It reads RoboMME, RoboMME-Plus, RMBench, RoboTwin, RoboDojo, MIKASA-Robo, RoboMemArena, Code-as-Memory and
    LeRobot datasets as they are downloaded. For another format, see --reader.

    A LIST is separated by commas. A camera or column that is left out cannot stop a conversion, however bad
    its data is. Changing an option that affects the output needs --overwrite.
    """
    with explain_slow_reading() as end_reading, show_progress("Converting") as show:

        def progress(done: int, total: int) -> None:
            end_reading()
            show(done, total)

        result = robomme_data.convert(source, out, progress=progress, **flags)
    if as_json:
        say_json(result)
        return
    _say_conversion(result)
    if flags["shard"]:
        say("Once every shard is done, run the same command without --shard to finish the folders.")
    else:
        _say_next_step(result.datasets[0])


def _say_conversion(result: "Conversion") -> None:
    """Print the datasets with their folders, and how much this run encoded."""
    if len(result.datasets) == 1:
        _say_one_dataset(result.datasets[0])
    elif result.datasets:
        _say_several_datasets(result.datasets)
    if any(rule.endswith("(bgr)") for dataset in result.datasets for rule in dataset.color_rules):
        say("Where the source has the colour order bgr, red and blue were swapped back.")
    summary = f"Encoded {format_count(result.images, 'image')} in {result.seconds:.1f} s"
    if result.skipped:
        summary += f", skipping {format_count(len(result.skipped), 'fault')}"
    say(f"{summary}.")


def _say_one_dataset(dataset: "ConvertedDataset") -> None:
    from robomme_data.pipeline.targets import TARGETS

    episodes = format_count(dataset.episodes, "episode") + _describe_reuse(dataset)
    sizes = f"{episodes}, {format_count(dataset.rows, 'row')}, {format_count(len(dataset.cameras), 'camera')}"
    say(f"{dataset.name}: {sizes}; colour order: {', '.join(dataset.color_rules)}")
    rows = [
        (shorten_path(folder), format_size(dataset.sizes[kind]), TARGETS[kind].purpose)
        for kind, folder in dataset.folders.items()
    ]
    say_table(rows)


def _say_several_datasets(datasets: Sequence["ConvertedDataset"]) -> None:
    """Print a row for each dataset, and then a row for each kind of folder."""
    from robomme_data.pipeline.targets import TARGETS
    from robomme_data.storage.kinds import ANALYSIS, get_suffix

    headings = ("dataset", "episodes", "rows", "cameras", "size", "colour order")
    say_table([headings, *map(_format_row, datasets)], indent="")

    sizes = Counter[str]()
    for dataset in datasets:
        sizes.update(dataset.sizes)
    out = shorten_path(datasets[0].folders[ANALYSIS].parent)
    episodes = format_count(sum(dataset.episodes for dataset in datasets), "episode")
    say(f"\n{len(datasets):,} datasets with {episodes}, in these folders:")
    say_table(
        [
            (out / f"NAME{get_suffix(kind)}", format_size(size), TARGETS[kind].purpose)
            for kind, size in sizes.items()
        ]
    )


def _format_row(dataset: "ConvertedDataset") -> tuple[object, ...]:
    return (
        dataset.name,
        f"{dataset.episodes:,}{_describe_reuse(dataset)}",
        f"{dataset.rows:,}",
        len(dataset.cameras),
        format_size(sum(dataset.sizes.values())),
        ", ".join(dataset.color_rules),
    )


def _describe_reuse(dataset: "ConvertedDataset") -> str:
    """Return a text such as " (3 reused)", or an empty text if this run encoded every episode."""
    reused = dataset.episodes - dataset.encoded_episodes
    return f" ({reused:,} reused)" if reused else ""


def _say_next_step(dataset: "ConvertedDataset") -> None:
    """Print the Python line that loads the dataset's first folder."""
    from robomme_data.storage.cards.card import to_python_literal
    from robomme_data.storage.manifest import read_manifest
    from robomme_data.storage.names import is_found_by_name
    from robomme_data.storage.video_demos import lacks_demo_frames

    kind, folder = next(iter(dataset.folders.items()))
    manifest = read_manifest(folder)
    if manifest and lacks_demo_frames(manifest):
        return  # Our loaders refuse such a folder.
    loader = "load_dataset" if kind == "arrow" else "load_windows"
    source = dataset.name if is_found_by_name(dataset.name, kind, folder) else shorten_path(folder)
    say(
        f"\nNext, in Python:\n  from robomme_data import {loader}; ds = {loader}({to_python_literal(source)})"
    )
