"""Dataset cards, for a local folder and for the Hub. Their `configs` make a folder load in `datasets`."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2
import yaml

from robomme_data.core.files import Checksum
from robomme_data.core.wording import byte_size, counted, visible
from robomme_data.storage.cards.authorship import Authorship, StoredCard
from robomme_data.storage.cards.croissant import croissant, hosted_at
from robomme_data.storage.cards.facts import Description, FolderFacts
from robomme_data.storage.dataset import Folder
from robomme_data.storage.kinds import ARROW, family
from robomme_data.storage.manifest import CARD_FILE, CROISSANT_FILE, WIDENED_SUFFIX

_LONGEST_TEXT = 600
_UNFINISHED_CARD = """---
configs:
- config_name: default
  data_files: UNFINISHED-run-robomme-data-{command}-again
---
This dataset is unfinished. Its owner can finish it by running the same `robomme-data {command}` again.
"""


def unfinished_card(command: str) -> bytes:
    """Stands in while files change. With no card at all, `datasets` would load the files so far."""
    return _UNFINISHED_CARD.format(command=command).encode()


def documents(
    kind: str, description: Description, files: Mapping[str, Checksum], authorship: Authorship
) -> dict[str, bytes]:
    """The card and the Croissant file of a local folder, by file name.

    Args:
        kind: The folder's kind, which names its template.
        description: What its target says about it.
        files: All its other files.
        authorship: The prose and the licence.
    """
    facts = FolderFacts(**vars(description), kind=kind, files=files, authorship=authorship)
    body = _render(
        kind,
        on_hub=False,
        source=facts.name,
        arrow_source=facts.info.name,
        info=facts.info,
        folder=facts.name,
        fingerprint=facts.fingerprint,
        holds_answers=facts.holds_answers,
        authorship=authorship,
        specs=facts.specs,
        size=byte_size(sum(file.size for file in files.values())),
        colors=Counter((episode.color_rule, episode.color_order) for episode in facts.info.episodes),
        origin=facts.origin,
        citations=facts.citations,
        widened=[name for name in sorted(files) if name.endswith(WIDENED_SUFFIX)],
        **facts.template_facts,
    )
    header = yaml.safe_dump(_header(facts), sort_keys=False, allow_unicode=True)
    return {CARD_FILE: f"---\n{header}---\n\n{body}".encode(), CROISSANT_FILE: croissant(facts)}


@dataclass(frozen=True)
class HubPlace:
    """The repository that a folder goes to."""

    repo_id: str
    kind: str
    url: str
    contents: str  # as its siblings' cards describe it


def hub_documents(
    folder: Folder, own: HubPlace, siblings: Sequence[HubPlace], loading: Mapping[str, Any]
) -> dict[str, bytes]:
    """The same files for the Hub. The card's loading code names Hub ids, and it links its siblings.

    Args:
        folder: The local folder, of any format.
        own: Where it goes.
        siblings: Where the other folders of its dataset go.
        loading: What its target adds for the Load section.
    """
    info, user = folder.info, own.repo_id.partition("/")[0]
    card = folder.file(CARD_FILE).read_bytes()
    if kept := StoredCard(card.decode()).kept_on_the_hub():
        ids = {place.kind: place.repo_id for place in siblings}
        card = _render(
            folder.kind,
            on_hub=True,
            source=own.repo_id,
            arrow_source=ids.get(ARROW, f"{user}/{info.name}"),
            info=info,
            kept=kept,
            siblings=siblings,
            **loading,
        ).encode()
    if CROISSANT_FILE not in folder.manifest.files:
        return {CARD_FILE: card}
    return {CARD_FILE: card, CROISSANT_FILE: hosted_at(folder.file(CROISSANT_FILE).read_bytes(), own.url)}


def _render(kind: str, **facts: Any) -> str:
    return _templates().get_template(f"{family(kind)}.md.jinja").render(kind=kind, **facts)


def _header(facts: FolderFacts) -> dict[str, Any]:
    configs = [
        {
            "config_name": table.name,
            "default": position == 0,
            # `datasets` keys its cache on this, and so cannot serve the rows of an earlier conversion.
            "description": f"fingerprint {facts.fingerprint}",
            "data_files": [{"split": "train", "path": table.pattern}],
        }
        for position, table in enumerate(facts.tables)
        if table.columns
    ]
    return {
        "pretty_name": visible(facts.name),
        **({"license": facts.authorship.license} if facts.authorship.license else {}),
        "task_categories": ["robotics"],
        "tags": facts.tags,
        **({"configs": configs} if configs else {"viewer": False}),
    }


def markdown_text(text: object) -> str:
    """Users' text on one line of bounded length, with nothing left that Markdown or HTML would act on."""
    line = " ".join(str(text).split())
    if len(line) > _LONGEST_TEXT:
        line = f"{line[:_LONGEST_TEXT]}... (shortened from {len(line):,} characters)"
    line = visible(line).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*\[\]|#~$]|(?<!\w)_|_(?!\w)|^[-+=]|(?<=\w):(?=//)", r"\\\g<0>", line)


def _as_shown(value: object) -> object:
    """Every value that a template prints passes here. Only the prose and a stored card's parts are `safe`."""
    if not isinstance(value, str) or hasattr(value, "__html__"):
        return value
    return "\n".join(map(visible, value.split("\n")))


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_as_shown,
    )
    environment.filters |= {"text": markdown_text, "python": python_string, "counted": counted}
    return environment


def python_string(text: object) -> str:
    """A literal to paste into Python, double-quoted where that needs no escape."""
    literal = repr(str(text))
    return literal if '"' in literal else f'"{literal[1:-1]}"'
