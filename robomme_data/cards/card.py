"""Dataset cards. Their `configs` are what makes a folder load in `datasets`."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import Any

import jinja2
import yaml

from robomme_data.cards.authorship import Authorship
from robomme_data.cards.croissant import croissant
from robomme_data.cards.facts import Description, FolderFacts, citations
from robomme_data.core.files import Checksum
from robomme_data.core.wording import byte_size, counted, visible
from robomme_data.dataset.manifest import CARD_FILE, CROISSANT_FILE, WIDENED_SUFFIX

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
    """A folder's card and Croissant file."""
    facts, info = FolderFacts(kind, description, files, authorship), description.info
    template = _templates().get_template(f"{facts.kind}.md.jinja")
    body = template.render(
        info=info,
        kind=facts.kind,
        folder=facts.name,
        fingerprint=facts.fingerprint,
        holds_answers=facts.holds_answers,
        authorship=facts.authorship,
        specs=facts.specs,
        size=byte_size(sum(file.size for file in facts.files.values())),
        colors=Counter((episode.color_rule, episode.color_order) for episode in info.episodes),
        citations=citations(info, facts.specs),
        widened=[name for name in sorted(facts.files) if name.endswith(WIDENED_SUFFIX)],
        **description.template_facts,
    )
    header = yaml.safe_dump(_header(facts), sort_keys=False, allow_unicode=True)
    return {CARD_FILE: f"---\n{header}---\n\n{body}".encode(), CROISSANT_FILE: croissant(facts)}


def _header(facts: FolderFacts) -> dict[str, Any]:
    return {
        "pretty_name": visible(facts.name),
        **({"license": facts.authorship.license} if facts.authorship.license else {}),
        "task_categories": ["robotics"],
        "tags": facts.tags,
        "configs": [
            {
                "config_name": table.name,
                "default": position == 0,
                # `datasets` keys its cache on this, and so cannot serve the rows of an earlier conversion.
                "description": f"fingerprint {facts.fingerprint}",
                "data_files": [{"split": "train", "path": table.pattern}],
            }
            for position, table in enumerate(facts.tables)
        ],
    }


def markdown_text(text: object) -> str:
    """Users' text on one line of bounded length, with nothing left that Markdown or HTML would act on."""
    line = " ".join(str(text).split())
    if len(line) > _LONGEST_TEXT:
        line = f"{line[:_LONGEST_TEXT]}... (shortened from {len(line):,} characters)"
    line = visible(line).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*\[\]|#~$]|(?<!\w)_|_(?!\w)|^[-+=]|(?<=\w):(?=//)", r"\\\g<0>", line)


def _as_shown(value: object) -> object:
    """Every value that a template prints passes here. Only the author's prose is marked `safe`."""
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
