"""The kinds of folder that one dataset may have, and how each folder is named.

A folder's name is the dataset's name and the suffix of its kind. For the dataset `swap_T`:

    kind              folder
    arrow             swap_T
    lerobot-v21       swap_T_lerobot_v21
    analysis          swap_T_analysis
    features_dino     swap_T_features_dino
"""

import re

ARROW = "arrow"
LEROBOT = "lerobot"
ANALYSIS = "analysis"
FEATURES = "features"  # `embed` writes these. Each name makes a separate kind, such as "features_dino".
LABELLED = "_labelled"  # This ends the kind of a trainer's folder that holds answers.

POLICY = (ARROW, LEROBOT, "lerobot-v21")  # `--to` takes these. `load_windows` prefers the earlier ones.
PRESETS = ("openpi", "groot", f"mem0{LABELLED}")
LEROBOT_V21 = ("lerobot-v21", *PRESETS)  # These all have the file layout of LeRobot v2.1.
ALL = (*POLICY, *PRESETS, ANALYSIS)  # `convert` can write these.

_UNSAFE_IN_NAMES = re.compile(
    r"""
    [\x00-\x1f\x7f-\x9f]              # Control characters.
    | [/\\:*?"<>|`\[\]]               # These leave the folder, or break the glob that `datasets` builds.
    | [\ud800-\udfff]                 # Lone surrogates cannot be encoded.
    | [\u202a-\u202e\u2066-\u2069]    # These reverse the direction of the text around them.
    | \$(?=[\w{])                     # $HOME and ${HOME} would be expanded.
    | ^[.\s~]+ | [.\s]+$              # These hide a folder, are expanded, or are dropped by Windows.
    """,
    re.VERBOSE,
)
_MAX_NAME_BYTES = 200
_FEATURE_NAME = re.compile(r"\w+([.-]\w+)*", re.ASCII)
_MAX_FEATURE_NAME_LENGTH = 44


def get_suffix(kind: str) -> str:
    """Return the text that follows the dataset's name in the name of a folder of this kind."""
    if kind == ARROW:
        return ""
    if is_features(kind):
        return f"_{kind}"
    return "_" + kind.replace("-", "_")


def features(name: str) -> str:
    """Return the kind of the folder that holds the features called `name`."""
    return f"{FEATURES}_{name}"


def is_features(kind: str) -> bool:
    """Return whether this is the kind of a feature folder."""
    return kind.startswith(f"{FEATURES}_")


def is_feature_name(name: str) -> bool:
    """Return whether `name` is valid in a folder's name and a Hub id, and does not look like another kind."""
    if len(name) > _MAX_FEATURE_NAME_LENGTH or not _FEATURE_NAME.fullmatch(name):
        return False
    reserved_endings = (LABELLED, *(get_suffix(kind) for kind in ALL if kind != ARROW))
    ending = f"_{name}"
    return not ending.endswith(reserved_endings) and f"_{FEATURES}_" not in ending


def get_family(kind: str) -> str:
    """Return the name of a kind's `Target` and card template. All feature folders share one."""
    return FEATURES if is_features(kind) else kind


def holds_answers(kind: str) -> bool:
    """Return whether a folder of this kind contains answers, so that a policy must not read it freely."""
    return kind == ANALYSIS or kind.endswith(LABELLED)


def make_safe_name(text: str) -> str:
    """Return `text` as a safe folder name: shortened, and with `_` in place of each unsafe character."""
    shortened = text.encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore")
    return _UNSAFE_IN_NAMES.sub("_", shortened) or "dataset"
