"""A folder's card and Croissant file as they go to the Hub: with Hub ids where they named folders."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from robomme_data.cards.card import markdown_text, python_string
from robomme_data.cards.croissant import hosted_at
from robomme_data.dataset.manifest import CARD_FILE, CROISSANT_FILE

_AUTHORS_PART = re.compile(r"(<!-- author -->\n.*\n<!-- /author -->)", re.DOTALL)
_SIBLINGS = re.compile(r"(?<=<!-- siblings -->\n).*?(?=<!-- /siblings -->)", re.DOTALL)
_CODE = re.compile(r"^```python\n.*?^```|(?<![\\`])`[^`\n]+`", re.DOTALL | re.MULTILINE)
_LOCAL_HINT = re.compile(
    r"^From the folder that holds this one:\n\n|, from the folder that holds this one", re.MULTILINE
)


@dataclass(frozen=True)
class HubPlace:
    repo_id: str
    kind: str
    url: str
    contents: str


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
    lines = [f"- [{markdown_text(each.repo_id)}]({each.url}): {each.contents}\n" for each in siblings]
    return f"\nThese have the same episodes and row numbers.\n\n{''.join(lines)}\n"
