"""The options of `baseline`. Its keywords, its flags and their help are all made from them.

This module imports nothing slow, since `--help` reads it.
"""

import math
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, get_args

from robomme_data.core.errors import UsageError, as_plain_scalar, as_whole_number
from robomme_data.core.options import (
    Option,
    OptionSet,
    number_option,
    one_of,
    optional,
    optional_number_option,
    switch_option,
    text_option,
)

if TYPE_CHECKING:
    from robomme_data.history.sampler import Sampler

MemoryKind = Literal[
    "framesamp", "tokendrop", "ttt", "rmt", "simple-subgoal", "grounded-subgoal", "none", "recent"
]
Integration = Literal["context", "modulator", "expert"]
RECURRENT_MEMORIES = ("ttt", "rmt")

# A token is split among four heads, and each head's numbers are rotated in pairs.
WIDTH_MULTIPLE = 8
_MAX_SEED = 2**32 - 1


def _parse_sampler(flag: str, value: Any) -> "Sampler":
    from robomme_data.history.sampler import require_sampler
    from robomme_data.history.spelling import parse_sampler

    sampler: Sampler = parse_sampler(value) if isinstance(value, str) else value
    require_sampler(sampler)
    return sampler


def _parse_width(flag: str, value: Any) -> int:
    width = as_whole_number(flag, value)
    if width % WIDTH_MULTIPLE:
        raise UsageError(f"{flag} must be a multiple of {WIDTH_MULTIPLE}, not {width}")
    return width


def _parse_seed(flag: str, value: Any) -> int:
    seed = as_whole_number(flag, value, minimum=0)
    if seed > _MAX_SEED:
        raise UsageError(f"{flag} must be at most {_MAX_SEED}, not {seed}")
    return seed


def _parse_non_negative(flag: str, value: Any) -> float:
    number = as_plain_scalar(value)
    if not isinstance(number, Real) or not 0 <= float(number) < math.inf:
        raise UsageError(f"{flag} must be a number of at least 0, not {value!r}")
    return float(number)


def _parse_positive(flag: str, value: Any) -> float:
    number = _parse_non_negative(flag, value)
    if number == 0:
        raise UsageError(f"{flag} must be greater than 0")
    return number


def _parse_share(flag: str, value: Any) -> float:
    number = _parse_non_negative(flag, value)
    if number > 1:
        raise UsageError(f"{flag} must be between 0 and 1, not {value!r}")
    return number


class BaselineOptions(OptionSet):
    """The checked options of one call of `baseline`."""

    memory = Option(
        one_of(*get_args(MemoryKind)),
        "KIND",
        "The kind of memory: framesamp, tokendrop, ttt or rmt. The oracles are simple-subgoal and "
        "grounded-subgoal, and the controls are none and recent.",
        default="framesamp",
    )
    integration = Option(
        optional(one_of(*get_args(Integration))),
        "KIND",
        "How the memory enters the model. context joins it to the images and the text, and expert does "
        "so through separate weights. modulator, the default, scales and shifts the action tokens by it.",
    )
    history = Option(
        optional(_parse_sampler),
        "SAMPLER",
        "A sampler to use instead of the memory's default one, such as FrameSamp(16).",
    )
    camera = text_option("NAME", "The camera of the history. The default is the main one that has features.")
    action_horizon = number_option("Actions per chunk.", default=16)
    relative_actions = switch_option("Predict joint targets minus the current state.")
    grid = number_option("Join the features of a current frame into at most N x N tokens.", default=2)
    history_grid = optional_number_option(
        "Join the features of a past frame into at most N x N tokens. The default is 8 for ttt and rmt, and "
        "otherwise 4, which gives RoboMME's 512 memory tokens. A smaller grid trains much faster."
    )
    width = Option(_parse_width, "N", "The width of a token, a multiple of 8.", default=64, flag_type=int)
    depth = number_option("The number of layers.", default=2)
    steps = number_option("The number of batches to train on.", default=3000)
    batch_size = number_option("Samples per batch.", default=32)
    learning_rate = Option(_parse_positive, "RATE", "Peak learning rate.", default=0.002, flag_type=float)
    focus = Option(
        _parse_share,
        "SHARE",
        "The share of each batch that is drawn from the first steps at which a cue is needed.",
        default=0.25,
        flag_type=float,
    )
    history_noise = Option(
        _parse_non_negative,
        "STDS",
        "The noise that training adds to the history's features, in standard deviations.",
        default=1.5,
        flag_type=float,
    )
    subtask_weight = Option(
        _parse_non_negative,
        "WEIGHT",
        "The weight of a second loss, for naming the current subtask. With 0, actions are the only target.",
        default=0.3,
        flag_type=float,
    )
    validation = Option(
        _parse_share,
        "SHARE",
        "The share of each task's episodes to hold out. No other option changes which episodes these are.",
        default=0.2,
        flag_type=float,
    )
    evaluation_steps = number_option(
        "The most steps to evaluate in each phase and in each recall of a held-out episode.", default=8
    )
    seed = Option(
        _parse_seed,
        "N",
        "The training seed. It decides the initial weights, the batches and the noise.",
        default=0,
        flag_type=int,
    )
    device = text_option("NAME", "The torch device, such as cuda:1. The default is a GPU if there is one.")
