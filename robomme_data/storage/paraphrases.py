"""The other wordings of each episode's instruction, which a policy folder holds beside its rows."""

import json
from collections.abc import Sequence
from typing import Literal

from robomme_data.core.episode import Paraphrases
from robomme_data.core.errors import DataError, Problem
from robomme_data.storage.dataset import Folder

PARAPHRASES_FILE = "meta/instructions.jsonl"


def paraphrases_file(episodes: Sequence[tuple[str, Paraphrases]]) -> bytes | None:
    """From each episode's instruction and its other wordings. None where there are no others."""
    lines = [
        {
            "episode_index": index,
            "seen": list(dict.fromkeys([task, *others.seen])),
            "unseen": list(dict.fromkeys(others.unseen)),
        }
        for index, (task, others) in enumerate(episodes)
    ]
    if all(
        line["seen"] == [task] and not line["unseen"] for line, (task, _) in zip(lines, episodes, strict=True)
    ):
        return None
    return "".join(f"{json.dumps(line)}\n" for line in lines).encode()


def read_paraphrases(folder: Folder, kind: Literal["seen", "unseen"]) -> list[list[str]]:
    """A list for each episode. The seen ones start with the episode's own instruction."""
    if PARAPHRASES_FILE not in folder.manifest.files:
        return [[episode.task] if kind == "seen" else [] for episode in folder.info.episodes]
    path = folder.file(PARAPHRASES_FILE)
    try:
        with path.open("rb") as lines:
            return [json.loads(line)[kind] for line in lines]
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(Problem(path, f"damaged ({error})", advice="Convert again.")) from error
