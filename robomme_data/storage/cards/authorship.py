"""Read the two things on a card that only the dataset's author can give: the prose and the licence.

They come from `--card` and `--license`, or from a card that an earlier run stored.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.storage.cards.citations import load_citations
from robomme_data.storage.cards.licenses import HUB_LICENSES, suggest_license
from robomme_data.storage.cards.pictures import read_pictures


@dataclass(frozen=True)
class Authorship:
    """The prose and the licence of a dataset.

    Attributes:
        prose: Markdown that goes on every card unchanged.
        license: An identifier that the Hub knows, such as `cc-by-4.0`.
        pictures: The content of each picture that the prose names, by its relative path.
    """

    prose: str | None = None
    license: str | None = None
    pictures: Mapping[str, bytes] = field(default_factory=dict)

    @classmethod
    def read(cls, card_file: Path | None, license: str | None) -> "Authorship":
        """Read and check the values of `--card` and `--license`.

        Args:
            card_file: A Markdown file without a YAML header.
            license: An identifier that the Hub knows, in any letter case.
        """
        identifier = None if license is None else _check_license(license)
        if card_file is None:
            return cls(license=identifier)
        prose = _read_prose(card_file)
        return cls(prose, identifier, read_pictures(prose, card_file.expanduser()))


@dataclass(frozen=True)
class FixedSections:
    """The text of a stored card that names no folder, and so stays the same on the Hub.

    Attributes:
        opening: Everything before the Load section.
        details: Everything between the Load section and the list of sibling folders.
        ending: Everything after that list.
    """

    opening: str
    details: str
    ending: str


@dataclass(frozen=True)
class StoredCard:
    """A card that this release or an earlier one wrote. Its headings and comments mark its sections."""

    text: str

    @classmethod
    def read(cls, path: Path) -> "StoredCard":
        """Read the card at `path`. A missing file gives an empty card."""
        if not path.is_file():
            return cls("")
        return cls(path.read_text(encoding="utf-8", errors="replace"))

    @property
    def license(self) -> str | None:
        """The licence in the card's YAML header, if it states one."""
        header = self._read_header()
        return str(header["license"]) if "license" in header else None

    @property
    def cited_works(self) -> list[str]:
        """The works that the card cites. Each is one of its tags."""
        tags = self._read_header().get("tags")
        return [str(tag) for tag in tags if str(tag) in load_citations()] if isinstance(tags, list) else []

    @property
    def prose(self) -> str:
        """The text that the author gave with `--card`."""
        _, _, rest = self.text.partition("\n<!-- author -->\n")
        # The prose may itself contain the closing comment, so the last one ends it.
        prose, _, _ = rest.rpartition("\n<!-- /author -->\n")
        return prose.strip()

    def find_fixed_sections(self) -> FixedSections | None:
        """Return the text around the Load section and the list of siblings, or None if one is missing."""
        # The author's prose comes first and may contain any heading, so the last Load heading counts.
        opening, load_heading, rest = self.text.rpartition("\n## Load\n")
        _, next_heading, rest = rest.partition("\n## ")
        details, _, rest = rest.partition("\n<!-- siblings -->\n")
        _, end_of_siblings, ending = rest.partition("<!-- /siblings -->\n")
        if not load_heading or not end_of_siblings:
            return None
        return FixedSections(opening, next_heading.lstrip() + details, ending)

    def _read_header(self) -> dict[str, object]:
        try:
            header = yaml.safe_load(_find_yaml_header(self.text) or "")
        except yaml.YAMLError:  # `verify` reports a damaged card.
            return {}
        return header if isinstance(header, dict) else {}


def _check_license(license: str) -> str:
    identifier = license.strip().lower()
    if identifier not in HUB_LICENSES:
        raise UsageError(f"the Hub does not know the licence {license!r}. {suggest_license(identifier)}")
    return identifier


def _read_prose(path: Path) -> str:
    try:
        prose = path.expanduser().read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise DataError(Problem(path, f"cannot read the text for the card ({error.strerror})")) from error
    except UnicodeDecodeError as error:
        raise DataError(Problem(path, "is not UTF-8 text", advice="--card takes a Markdown file.")) from error
    if _find_yaml_header(prose):
        advice = "Remove the header. robomme-data generates it, and --license sets the licence."
        raise DataError(Problem(path, "starts with a YAML header", advice=advice))
    return prose


def _find_yaml_header(markdown: str) -> str | None:
    """Return the lines from the opening `---` up to the closing one, or None if there is no header."""
    header, closing_line, _ = f"{markdown}\n".partition("\n---\n")
    if closing_line and header.startswith("---\n"):
        return header
    return None
