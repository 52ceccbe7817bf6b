"""The kinds of folder that a dataset may have, and their names. `targets.py` has the `Target` of each."""

import re

ARROW, ANALYSIS = "arrow", "analysis"
LABELLED = "_labelled"  # ends the kind of an export that holds answers

POLICY = (ARROW, "lerobot", "lerobot-v21")  # what --to takes and `load_windows` reads, the best first
PRESETS = ("openpi", "groot", f"mem0{LABELLED}")
ALL = (*POLICY, *PRESETS, ANALYSIS)

# What would leave the output folder, break the glob that `datasets` makes of a path, or be expanded in one.
_UNSAFE_IN_NAMES = re.compile(
    r"""[\x00-\x1f\x7f-\x9f/\\:*?"<>|`\[\]\ud800-\udfff\u202a-\u202e\u2066-\u2069]|\$(?=[\w{])|^[.\s~]+|[.\s]+$"""
)
_MAX_NAME_BYTES = 200


def suffix(kind: str) -> str:
    """What follows the dataset's name in the folder's."""
    return "" if kind == ARROW else f"_{kind.replace('-', '_')}"


def holds_answers(kind: str) -> bool:
    return kind == ANALYSIS or kind.endswith(LABELLED)


def safe_name(text: str) -> str:
    shortened = text.encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore")
    return _UNSAFE_IN_NAMES.sub("_", shortened) or "dataset"
