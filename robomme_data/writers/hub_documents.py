"""A folder's card and Croissant file as they go to the Hub: with Hub ids where they named folders."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from robomme_data.core.manifest import (
    ANALYSIS,
    ARROW,
    CARD_FILE,
    CROISSANT_FILE,
    LEROBOT,
    LEROBOT_V21,
    holds_answers,
)
from robomme_data.writers.cards import markdown_text, python_string
from robomme_data.writers.croissant import hosted_at

_AUTHORS_PART = re.compile(r"(<!-- author -->\n.*\n<!-- /author -->)", re.DOTALL)
_SIBLINGS = re.compile(r"(?<=<!-- siblings -->\n).*?(?=<!-- /siblings -->)", re.DOTALL)
_CODE = re.compile(r"^```python\n.*?^```|(?<![\\`])`[^`\n]+`", re.DOTALL | re.MULTILINE)
_LOCAL_HINT = re.compile(
    r"^From the folder that holds this one:\n\n|, from the folder that holds this one", re.MULTILINE
)
_CONTENTS = {
    ARROW: "Arrow shards, for `datasets`",
    LEROBOT: "Parquet and video, in LeRobot's v3.0 format",
    LEROBOT_V21: "Parquet and video, in LeRobot's v2.1 format",
    ANALYSIS: "the answers",
}


@dataclass(frozen=True)
class HubPlace:
    repo_id: str
    kind: str
    url: str


def on_the_hub(
    documents: Mapping[str, bytes], own: HubPlace, siblings: list[HubPlace], ids: Mapping[str, str]
) -> dict[str, bytes]:
    """`ids` gives the Hub id for each folder name that loading code may mention."""
    parts = _AUTHORS_PART.split(documents[CARD_FILE].decode())
    for position in range(0, len(parts), 2):  # the odd one is the author's, and stays as written
        text = _CODE.sub(lambda code: _with_ids(code[0], ids), _LOCAL_HINT.sub("", parts[position]))
        parts[position] = _SIBLINGS.sub(lambda _: _sibling_list(siblings), text)
    hosted = {CARD_FILE: "".join(parts).encode()}
    if CROISSANT_FILE in documents:
        hosted[CROISSANT_FILE] = hosted_at(documents[CROISSANT_FILE], own.url)
    return hosted


def _with_ids(code: str, ids: Mapping[str, str]) -> str:
    """A folder's name is the first argument of a loader. A `root` would keep LeRobot from the Hub."""

    def replaced(call: re.Match[str]) -> str:
        return call[1] + python_string(ids[call[2]]) if call[2] in ids else call[0]

    return re.sub(r'(\(|repo_id=)"(?:[\w.-]+/)?([^"\n]+)"(?:, root="\2")?', replaced, code)


def _sibling_list(siblings: list[HubPlace]) -> str:
    if not siblings:
        return "\nNo other folder of this conversion was published with it.\n\n"
    lines = [f"- [{markdown_text(each.repo_id)}]({each.url}): {_contents(each.kind)}\n" for each in siblings]
    return f"\nThese have the same episodes and row numbers.\n\n{''.join(lines)}\n"


def _contents(kind: str) -> str:
    other = "rows with subtask labels" if holds_answers(kind) else f"Parquet and video, for {kind}"
    return _CONTENTS.get(kind, other) + (", private or gated" if holds_answers(kind) else "")
