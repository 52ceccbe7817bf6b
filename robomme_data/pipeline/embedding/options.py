"""The options of `embed`. Its keywords, its flags and their help are all made from these declarations.

This module imports nothing slow, since `--help` reads it.
"""

import re
from typing import Any

from robomme_data.core.errors import UsageError
from robomme_data.core.options import (
    Option,
    OptionSet,
    name_list,
    number_option,
    optional,
    optional_number_option,
    path_option,
    switch_option,
    text_option,
)
from robomme_data.pipeline.share import shard_option
from robomme_data.storage import kinds

DEFAULT_GRID = 4
MAX_DEFAULT_THREADS = 16


def parse_feature_name(flag: str, name: object) -> str:
    """Return `name` if it can end the name of a feature folder."""
    if not (isinstance(name, str) and kinds.is_feature_name(name)):
        raise UsageError(
            f"the features need a name such as 'dino', not {name!r}. {flag} takes up to 44 letters, digits, "
            "'_', '-' and '.', and must not end like another kind of folder"
        )
    return name


def _parse_image_size(flag: str, size: Any) -> tuple[int, int]:
    """Return the height and the width from `224`, `(120, 160)`, `"224"` or `"120x160"`."""
    from robomme_data.core.limits import MAX_FRAME_SIDE
    from robomme_data.core.media.resize import as_image_size

    if isinstance(size, str):
        match = re.fullmatch(r"\s*(?P<height>\d{1,9})\s*([xX]\s*(?P<width>\d{1,9})\s*)?", size)
        if not match:
            raise UsageError(f"{flag} takes a number, or HEIGHTxWIDTH as in 120x160, not {size!r}")
        size = int(match["height"]), int(match["width"] or match["height"])
    height, width = as_image_size(size)
    if max(height, width) > MAX_FRAME_SIDE:
        raise UsageError(
            f"{flag} must be at most {MAX_FRAME_SIDE:,} pixels a side, not {max(height, width):,}"
        )
    return height, width


class EmbeddingOptions(OptionSet):
    """The options of one call of `embed`."""

    name = Option(
        optional(parse_feature_name),
        "NAME",
        "The name that load_windows(features=...) takes. The default is the model's name, or for a model in "
        "a folder its architecture. An encoder that is a function needs a name.",
    )
    cameras = Option(
        optional(name_list(may_be_empty=True)), "LIST", "The cameras to encode. The default is all of them."
    )
    grid = optional_number_option(
        f"Average a model's tokens to N x N. The default is {DEFAULT_GRID}, and TokenDrop needs 8."
    )
    image_size = Option(
        optional(_parse_image_size),
        "N|HxW",
        "The size of the frames that resize stores, or that a model gets in place of its usual size. "
        "Give one side, or the height and the width, up to 4,096.",
    )
    device = text_option(
        "NAME", "The torch device for a model, as in cuda:1. The default is a GPU if there is one."
    )
    batch_size = number_option("The largest number of frames in one call of the encoder.", default=32)
    threads = optional_number_option(
        f"The threads that decode frames. The default is one for each core, up to {MAX_DEFAULT_THREADS}."
    )
    shard = shard_option()
    out = path_option(
        "FOLDER",
        "The folder that gets the feature folders. The default is beside each dataset, and ./out for a "
        "dataset on the Hub. If you choose another, pass the feature folder's path as features=.",
    )
    overwrite = switch_option("Encode everything again, and replace another encoder's features of this name.")
