"""The `robomme-data embed` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import robomme_data
from robomme_data.cli.flags import with_flags
from robomme_data.cli.output import JsonFlag, say, say_json, say_table, shorten_path, show_progress
from robomme_data.core.wording import format_count
from robomme_data.pipeline.embedding.options import EmbeddingOptions

if TYPE_CHECKING:
    from robomme_data.pipeline.embedding.embed import Embedding

_SOURCE_HELP = "A dataset's folder, name or Hub id. An output folder stands for all of its datasets."
# The default is written out, because importing it would make --help slow. A test keeps the two alike.
_ENCODER_HELP = (
    "A Hugging Face or timm model, by its name or its folder. Or resize, which stores resized pixels. "
    "The default is google/siglip-so400m-patch14-224."
)


@with_flags(EmbeddingOptions)
def embed(
    source: Annotated[str, Argument(help=_SOURCE_HELP)],
    *,
    encoder: Annotated[str | None, Option(metavar="MODEL", help=_ENCODER_HELP)] = None,
    as_json: JsonFlag = False,
    **flags: Any,
) -> None:
    """Store a frozen encoder's features of every frame. Run it again to resume or to update."""
    from robomme_data.core.media.pretrained import DEFAULT_MODEL

    if encoder is None:
        encoder = DEFAULT_MODEL
    with show_progress("Embedding", "frames") as progress:
        result = robomme_data.embed(source, encoder, progress=progress, **flags)
    if as_json:
        say_json(result)
        return
    _say_folders(result)
    say(f"Encoded {format_count(result.frames, 'frame')} in {result.seconds:.1f} s.")
    if flags["shard"]:
        say("Once every shard is done, run the same command without --shard and --overwrite to finish.")
    else:
        _say_next_step(source, result, is_elsewhere=flags["out"] is not None)


def _say_folders(result: "Embedding") -> None:
    first = shorten_path(result.folders[0])
    others = len(result.folders) - 1
    say(f"{first} and {format_count(others, 'more folder')}" if others else str(first))
    say_table([(camera, f"{result.dtype} {shape} for each step") for camera, shape in result.shapes.items()])


def _say_next_step(source: str, result: "Embedding", *, is_elsewhere: bool) -> None:
    """Print the Python line that loads the features of the first dataset."""
    from robomme_data.storage.cards.card import to_python_literal
    from robomme_data.storage.finding import expand_sources

    dataset = expand_sources([source])[0]
    if isinstance(dataset, Path):
        dataset = shorten_path(dataset)
    features = shorten_path(result.folders[0]) if is_elsewhere else result.name
    say("\nNext, in Python:\n  from robomme_data import FrameSamp, load_windows")
    say(
        f"  load_windows({to_python_literal(dataset)}, FrameSamp(32), features={to_python_literal(features)})"
    )
