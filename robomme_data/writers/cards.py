"""Data set cards. Their `configs` are what makes a folder load in `datasets`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import jinja2
import yaml

from robomme_data.core import columns, paths
from robomme_data.core.digests import Checksum
from robomme_data.core.features import Features
from robomme_data.core.manifest import ARROW, CARD_FILE, CROISSANT_FILE, DatasetInfo
from robomme_data.core.wording import byte_size, counted
from robomme_data.specs.spec import TaskSpec
from robomme_data.writers.authorship import Authorship
from robomme_data.writers.citations import citations
from robomme_data.writers.croissant import croissant
from robomme_data.writers.folder_facts import Column, FolderFacts, Table
from robomme_data.writers.openpi import OpenpiConfig
from robomme_data.writers.safe_statistics import WIDENED_SUFFIX
from robomme_data.writers.visible_text import visible

_LONGEST_TEXT = 600
_UNFINISHED_CARD = """---
configs:
- config_name: default
  data_files: UNFINISHED-run-robomme-data-{command}-again
---
This data set is unfinished. Its owner can finish it by running the same `robomme-data {command}` again.
"""


def unfinished_card(command: str) -> bytes:
    """Stands in while files change. With no card at all, `datasets` would load the files so far."""
    return _UNFINISHED_CARD.format(command=command).encode()


def policy_documents(
    kind: str,
    info: DatasetInfo,
    files: Mapping[str, Checksum],
    authorship: Authorship,
    specs: Iterable[TaskSpec],
    **template_facts: Any,
) -> dict[str, bytes]:
    """The card and Croissant file of a folder of rows. No argument may depend on an annotation or a path."""
    pattern = paths.SHARD_PATTERN if kind == ARROW else "data/chunk-*/*.parquet"
    rows = Table("default", pattern, list(_row_columns(kind, info.features)))
    distinct_specs = list({spec.name: spec for spec in specs}.values())
    return documents(FolderFacts(kind, info, files, authorship, distinct_specs, [rows]), **template_facts)


def documents(facts: FolderFacts, **template_facts: Any) -> dict[str, bytes]:
    info = facts.info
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
        openpi=OpenpiConfig(info.features),
        widened=[name for name in sorted(facts.files) if name.endswith(WIDENED_SUFFIX)],
        **template_facts,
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


def _row_columns(kind: str, features: Features) -> Iterator[Column]:
    """Those that every folder of the kind has."""
    yield from (Column(name, "float", is_list=True) for name in (columns.STATE, columns.ACTION))
    yield from (Column(name, "integer") for name in (columns.EPISODE_INDEX, columns.FRAME_INDEX))
    yield Column(columns.TIMESTAMP, "float")
    if kind == ARROW:
        yield Column(columns.TASK, "text")
        yield from (Column(columns.image(camera), "image") for camera in features.camera_names)
    else:
        yield from (Column(name, "integer") for name in ("index", "task_index"))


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
