"""The file with the other wordings of each episode's instruction.

It has one line for each episode. The first seen wording is the episode's instruction:

    {"episode_index": 0, "seen": ["Swap the blocks.", "Exchange them."], "unseen": ["Trade places."]}
"""

import json
from collections.abc import Sequence
from typing import Literal

from robomme_data.core.episode import Paraphrases
from robomme_data.core.errors import DataError, Problem
from robomme_data.storage.dataset import Folder

PARAPHRASES_FILE = "meta/instructions.jsonl"


def build_paraphrases_file(episodes: Sequence[tuple[str, Paraphrases]]) -> bytes | None:
    """Return the file's content, given each episode's instruction and paraphrases.

    Return None if no episode has a second wording.
    """
    lines = []
    has_paraphrases = False
    for index, (instruction, paraphrases) in enumerate(episodes):
        seen = list(dict.fromkeys([instruction, *paraphrases.seen]))
        unseen = list(dict.fromkeys(paraphrases.unseen))
        if len(seen) > 1 or unseen:
            has_paraphrases = True
        lines.append(json.dumps({"episode_index": index, "seen": seen, "unseen": unseen}) + "\n")
    return "".join(lines).encode() if has_paraphrases else None


def read_paraphrases(folder: Folder, kind: Literal["seen", "unseen"]) -> list[list[str]]:
    """Return the seen or the unseen wordings of each episode."""
    if PARAPHRASES_FILE not in folder.manifest.files:
        return [[episode.task] if kind == "seen" else [] for episode in folder.info.episodes]
    path = folder.file(PARAPHRASES_FILE)
    try:
        with path.open("rb") as lines:
            return [json.loads(line)[kind] for line in lines]
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(Problem(path, f"damaged ({error})", advice="Convert again.")) from error
