"""The `robomme-data embed` command."""

from typing import Annotated, Any

from typer import Argument, Option

import robomme_data
from robomme_data.cli.flags import with_flags
from robomme_data.cli.output import JsonFlag, say, say_json, say_table, show_progress
from robomme_data.core.wording import format_count
from robomme_data.pipeline.embedding.options import EmbeddingOptions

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
    from robomme_data.storage.cards.card import to_python_literal

    if encoder is None:
        encoder = DEFAULT_MODEL
    with show_progress("Embedding", "frames") as progress:
        result = robomme_data.embed(source, encoder, progress=progress, **flags)
    if as_json:
        say_json(result)
        return
    for folder in result.folders:
        say(str(folder))
    say_table([(camera, f"{result.dtype} {shape} for each step") for camera, shape in result.shapes.items()])
    say(f"Encoded {format_count(result.frames, 'frame')} in {result.seconds:.1f} s.")
    if flags["shard"]:
        say("Once every shard is done, run the same command without --shard and --overwrite to finish.")
    else:
        features = result.folders[0] if flags["out"] else result.name
        call = f"load_windows(DATASET, FrameSamp(32), features={to_python_literal(features)})"
        say(f"\nNext, in Python:\n  {call}")
