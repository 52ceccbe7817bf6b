"""Render the dataset card of a folder, for the local disk and for the Hub.

The card is the folder's `README.md`. The `configs` in its YAML header make the folder load in `datasets`.
"""

import html
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any

import jinja2
import yaml

from robomme_data.core.files import Checksum
from robomme_data.core.wording import format_count, format_size, make_printable
from robomme_data.storage.cards.authorship import Authorship, StoredCard
from robomme_data.storage.cards.citations import find_address
from robomme_data.storage.cards.croissant import add_hub_url, render_croissant
from robomme_data.storage.cards.facts import FolderDescription, FolderFacts
from robomme_data.storage.cards.film_strip import FilmStrip
from robomme_data.storage.dataset import Folder
from robomme_data.storage.kinds import ARROW, LEROBOT, get_family, get_suffix
from robomme_data.storage.manifest import CARD_FILE, CROISSANT_FILE, FILM_STRIP_FILE, WIDENED_SUFFIX

_MAX_TEXT_LENGTH = 600
_MARKDOWN_SYNTAX = re.compile(
    r"""
    [\\`*\[\]|#~$]          # These characters have a meaning anywhere.
    | (?<!\w)_ | _(?!\w)    # An underscore has one only at the edge of a word.
    | ^[-+=]                # These start a list or underline a heading.
    | (?<=\w):(?=//)        # This colon would make a link.
    """,
    re.VERBOSE,
)
_UNFINISHED_CARD = """---
configs:
- config_name: default
  data_files: UNFINISHED-run-robomme-data-{command}-again
---
This dataset is unfinished. Its owner can finish it by running the same `robomme-data {command}` again.
"""


@dataclass(frozen=True)
class HubDestination:
    """The repository that a folder is published to.

    Attributes:
        repo_id: The id of the repository, such as `me/cups_lerobot`.
        kind: The kind of the folder.
        url: The address of the repository's page.
        contents: The few words with which the cards of its siblings describe it.
    """

    repo_id: str
    kind: str
    url: str
    contents: str


def render_unfinished_card(command: str) -> bytes:
    """Return the card of a folder whose files are changing. It makes `datasets` stop with an error.

    Without any card, `datasets` would load the files that are there so far.
    """
    return _UNFINISHED_CARD.format(command=command).encode()


def render_local_documents(
    kind: str,
    description: FolderDescription,
    files: Mapping[str, Checksum],
    authorship: Authorship,
    strip: FilmStrip | None = None,
) -> dict[str, bytes]:
    """Return the card and the Croissant file of a local folder, by file name.

    Args:
        kind: The kind of the folder, which chooses its template.
        description: What the folder's writer says about it.
        files: The folder's data files.
        authorship: The prose and the licence.
        strip: The folder's film strip, if it has one.
    """
    facts = FolderFacts(**vars(description), kind=kind, files=files, authorship=authorship)
    header = yaml.safe_dump(_build_header(facts), sort_keys=False, allow_unicode=True)
    card = f"---\n{header}---\n\n{_render_local_body(facts, strip)}"
    return {CARD_FILE: card.encode(), CROISSANT_FILE: render_croissant(facts)}


def render_hub_documents(
    folder: Folder,
    destination: HubDestination,
    siblings: Sequence[HubDestination],
    loading_facts: Mapping[str, Any],
) -> dict[str, bytes]:
    """Return the card and the Croissant file for the Hub, by file name.

    The card's example code names Hub ids instead of folders, and the card links its siblings.

    Args:
        folder: The local folder, which any release may have written.
        destination: The repository that the folder goes to.
        siblings: The repositories that the other folders of its dataset go to.
        loading_facts: More values for the Load section of the folder's template.
    """
    card = folder.file(CARD_FILE).read_bytes()
    if fixed_sections := StoredCard(card.decode()).find_fixed_sections():
        user, _, _ = destination.repo_id.partition("/")
        sibling_ids = {sibling.kind: sibling.repo_id for sibling in siblings}
        card = _render_template(
            folder.kind,
            on_hub=True,
            source=destination.repo_id,
            arrow_source=sibling_ids.get(ARROW),
            lerobot_source=sibling_ids.get(LEROBOT),
            dataset_source=sibling_ids.get(ARROW, f"{user}/{folder.info.name}"),
            info=folder.info,
            fixed_sections=fixed_sections,
            siblings=siblings,
            **loading_facts,
        ).encode()

    hub_documents = {CARD_FILE: card}
    if CROISSANT_FILE in folder.manifest.files:
        croissant = folder.file(CROISSANT_FILE).read_bytes()
        hub_documents[CROISSANT_FILE] = add_hub_url(croissant, destination.url)
    return hub_documents


def escape_markdown(text: object) -> str:
    """Return a user's text as one line of limited length, which Markdown and HTML show literally."""
    line = " ".join(str(text).split())
    if len(line) > _MAX_TEXT_LENGTH:
        line = f"{line[:_MAX_TEXT_LENGTH]}... (shortened from {len(line):,} characters)"
    line = html.escape(make_printable(line), quote=False)
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", line)


def to_python_literal(text: object) -> str:
    """Return `text` as a Python string literal, in double quotes unless it contains one."""
    literal = repr(str(text))
    if '"' in literal:
        return literal
    return f'"{literal[1:-1]}"'


def _build_header(facts: FolderFacts) -> dict[str, Any]:
    header: dict[str, Any] = {"pretty_name": make_printable(facts.name)}
    if facts.authorship.license:
        header["license"] = facts.authorship.license
    header["task_categories"] = ["robotics"]
    header["tags"] = facts.tags
    header["size_categories"] = [facts.size_category]
    if configs := _build_configs(facts):
        header["configs"] = configs
    else:
        header["viewer"] = False
    return header


def _build_configs(facts: FolderFacts) -> list[dict[str, Any]]:
    return [
        {
            "config_name": table.name,
            "default": position == 0,
            # The cache key of `datasets` includes this text, so it never serves an earlier conversion.
            "description": f"fingerprint {facts.fingerprint}",
            "data_files": [{"split": "train", "path": table.pattern}],
        }
        for position, table in enumerate(facts.tables)
        if table.columns
    ]


def _render_local_body(facts: FolderFacts, strip: FilmStrip | None) -> str:
    return _render_template(
        facts.kind,
        on_hub=False,
        source=facts.name,
        arrow_source=facts.info.name,
        lerobot_source=facts.info.name + get_suffix(LEROBOT),
        dataset_source=facts.info.name,
        strip=strip,
        strip_file=FILM_STRIP_FILE,
        clock_names=_group_clocks(facts.info.rates),
        info=facts.info,
        folder=facts.name,
        fingerprint=facts.fingerprint,
        holds_answers=facts.holds_answers,
        authorship=facts.authorship,
        specs=facts.specs,
        size=format_size(sum(file.size for file in facts.files.values())),
        colors=Counter((episode.color_rule, episode.color_order) for episode in facts.info.episodes),
        origin=facts.origin,
        addresses={work: find_address(work) for work in facts.credits},
        citations=facts.citations,
        exact_statistics_files=[name for name in sorted(facts.files) if name.endswith(WIDENED_SUFFIX)],
        **facts.template_facts,
    )


def _group_clocks(rates: Mapping[str, Fraction]) -> dict[Fraction, str]:
    """Return the names of the clocks that have each rate, such as `{20: "declared, sim", 30: "video"}`."""
    names_by_rate: dict[Fraction, list[str]] = {}
    for name, rate in rates.items():
        names_by_rate.setdefault(rate, []).append(name)
    return {rate: ", ".join(names) for rate, names in names_by_rate.items()}


def _format_span(values: Iterable[float], decimals: int = 0) -> str:
    """Return the lowest and the highest value, as in `2,899 to 2,942`. Equal ends are given once."""
    ordered = sorted(values)
    ends = [f"{float(end):,.{decimals}f}" for end in (ordered[0], ordered[-1])]
    return " to ".join(dict.fromkeys(ends))


def _render_template(kind: str, **values: Any) -> str:
    template = _load_templates().get_template(f"{get_family(kind)}.md.jinja")
    return template.render(kind=kind, **values)


@cache
def _load_templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_escape_hidden_characters,
    )
    environment.filters |= {
        "text": escape_markdown,
        "python": to_python_literal,
        "counted": format_count,
        "span": _format_span,
    }
    return environment


def _escape_hidden_characters(value: object) -> object:
    """Make control characters visible. Jinja passes every value that a template prints through here."""
    # The templates mark only the author's prose and the sections of a stored card as `safe`.
    is_marked_safe = hasattr(value, "__html__")
    if not isinstance(value, str) or is_marked_safe:
        return value
    return "\n".join(make_printable(line) for line in value.split("\n"))
