"""The kinds of folder that a dataset may have, and their names. `targets.py` has the `Target` of each."""

import re

ARROW, LEROBOT, ANALYSIS = "arrow", "lerobot", "analysis"
LABELLED = "_labelled"  # ends the kind of an export that holds answers

POLICY = (ARROW, LEROBOT, "lerobot-v21")  # what --to takes and `load_windows` reads, the best first
PRESETS = ("openpi", "groot", f"mem0{LABELLED}")
LEROBOT_V21 = ("lerobot-v21", *PRESETS)  # all that are in that format
ALL = (*POLICY, *PRESETS, ANALYSIS)  # what `convert` writes
FEATURES = "features"  # what `embed` writes. Each name is a kind of its own, such as features_dino

# What would leave the output folder, break the glob that `datasets` makes of a path, or be expanded in one.
_UNSAFE_IN_NAMES = re.compile(
    r"""[\x00-\x1f\x7f-\x9f/\\:*?"<>|`\[\]\ud800-\udfff\u202a-\u202e\u2066-\u2069]|\$(?=[\w{])|^[.\s~]+|[.\s]+$"""
)
_MAX_NAME_BYTES = 200
_FEATURE_NAME = re.compile(r"(?=.{1,44}$)\w+([.-]\w+)*", re.ASCII)


def suffix(kind: str) -> str:
    """What follows the dataset's name in the folder's."""
    return "" if kind == ARROW else f"_{kind if is_features(kind) else kind.replace('-', '_')}"


def features(name: str) -> str:
    """The kind of the folder that holds the features of this name."""
    return f"{FEATURES}_{name}"


def is_features(kind: str) -> bool:
    return kind.startswith(features(""))


def is_feature_name(name: str) -> bool:
    """Whether it can end the name of a folder and of a Hub repository, and be told from other kinds."""
    reserved = (LABELLED, *filter(None, map(suffix, ALL)))
    return bool(_FEATURE_NAME.fullmatch(name)) and not (
        f"_{name}".endswith(reserved) or suffix(features("")) in f"_{name}"
    )


def family(kind: str) -> str:
    """What names its `Target` and its card template."""
    return FEATURES if is_features(kind) else kind


def holds_answers(kind: str) -> bool:
    return kind == ANALYSIS or kind.endswith(LABELLED)


def safe_name(text: str) -> str:
    shortened = text.encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore")
    return _UNSAFE_IN_NAMES.sub("_", shortened) or "dataset"
