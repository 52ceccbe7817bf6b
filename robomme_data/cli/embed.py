"""`robomme-data embed`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import robomme_data
from robomme_data.cli.output import JsonFlag, progress_bar, say, say_json, say_table
from robomme_data.core.errors import UsageError
from robomme_data.core.wording import counted

_ENCODER_HELP = (
    "A Hugging Face or timm model, by name or folder; or `resize`. "
    "[default: google/siglip-so400m-patch14-224]"
)
_SIZE_HELP = "The size for `resize`, or of a model's input in place of its own."


def embed(
    source: Annotated[str, Argument(help="A dataset's folder, name or Hub id, or an output folder for all.")],
    *,
    encoder: Annotated[str | None, Option(metavar="MODEL", help=_ENCODER_HELP)] = None,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="For features=. The default is the model's name.")
    ] = None,
    cameras: Annotated[str | None, Option(metavar="LIST", help="The default is all.")] = None,
    grid: Annotated[
        int | None, Option(metavar="N", help="Keep N x N tokens. TokenDrop needs 8. [default: 4]")
    ] = None,
    image_size: Annotated[str | None, Option(metavar="N|HxW", help=_SIZE_HELP)] = None,
    device: Annotated[
        str | None, Option(metavar="NAME", help="As in cuda:1. The default is a GPU where there is one.")
    ] = None,
    batch_size: Annotated[int, Option(metavar="N", help="Frames in one call of the model.")] = 32,
    threads: Annotated[
        int | None, Option(metavar="N", help="For decoding. The default is one a core.")
    ] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Encode one part. A run without it then finishes the folders.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FOLDER", help="The default is beside the dataset, or ./out for the Hub.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Encode everything again, and replace other features of this name.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Cache a frozen encoder's features of every frame. Run it again to resume or to update."""
    from robomme_data.core.media.pretrained import DEFAULT_MODEL
    from robomme_data.storage.cards.card import python_string

    with progress_bar("Embedding", "frames") as progress:
        result = robomme_data.embed(
            source,
            DEFAULT_MODEL if encoder is None else encoder,
            name=name,
            cameras=None if cameras is None else [camera.strip() for camera in cameras.split(",")],
            grid=grid,
            image_size=None if image_size is None else _size(image_size),
            device=device,
            batch_size=batch_size,
            threads=threads,
            shard=shard,
            out=out,
            overwrite=overwrite,
            progress=progress,
        )
    if as_json:
        say_json(result)
        return
    for folder in result.folders:
        say(str(folder))
    say_table([(camera, f"{result.dtype} {shape} a step") for camera, shape in result.shapes.items()])
    say(f"Encoded {counted(result.frames, 'frame')} in {result.seconds:.1f} s.")
    if shard:
        say("Once every shard is done, run the same command without --shard and --overwrite to finish.")
    else:
        features = python_string(result.name if out is None else result.folders[0])
        say(f"\nNext, in Python:\n  load_windows(DATASET, FrameSamp(32), features={features})")


def _size(text: str) -> tuple[int, int]:
    height, times, width = text.lower().partition("x")
    try:
        return int(height), int(width if times else height)
    except ValueError:
        raise UsageError(
            f"--image-size takes a number, or HEIGHTxWIDTH as in 120x160, not {text!r}"
        ) from None
