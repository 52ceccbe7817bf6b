"""What only a dataset's author can say: its prose and its licence, as given and as a card stores them."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import yaml

from robomme_data.core.errors import DataError, Problem, UsageError

HUB_LICENSES = (
    *("apache-2.0", "mit", "bsd", "bsd-2-clause", "bsd-3-clause", "bsd-3-clause-clear", "isc", "zlib"),
    *("cc", "cc0-1.0", "cc-by-2.0", "cc-by-2.5", "cc-by-3.0", "cc-by-4.0", "cc-by-sa-3.0", "cc-by-sa-4.0"),
    *("cc-by-nc-2.0", "cc-by-nc-3.0", "cc-by-nc-4.0", "cc-by-nd-4.0", "cc-by-nc-nd-3.0", "cc-by-nc-nd-4.0"),
    *("cc-by-nc-sa-2.0", "cc-by-nc-sa-3.0", "cc-by-nc-sa-4.0"),
    *("cdla-sharing-1.0", "cdla-permissive-1.0", "cdla-permissive-2.0", "c-uda", "odc-by", "odbl", "pddl"),
    *("gpl", "gpl-2.0", "gpl-3.0", "agpl-3.0", "lgpl", "lgpl-2.1", "lgpl-3.0", "lgpl-lr", "gfdl"),
    *("afl-3.0", "artistic-2.0", "bsl-1.0", "ecl-2.0", "epl-1.0", "epl-2.0", "etalab-2.0", "eupl-1.1"),
    *("eupl-1.2", "lppl-1.3c", "mpl-2.0", "ms-pl", "ncsa", "ofl-1.1", "osl-3.0", "postgresql", "wtfpl"),
    *("openrail", "openrail++", "bigscience-openrail-m", "bigscience-bloom-rail-1.0", "bigcode-openrail-m"),
    *("creativeml-openrail-m", "openmdw-1.0", "openmdw-1.1", "apple-amlr", "apple-ascl", "h-research"),
    *("intel-research", "deepfloyd-if-license", "fair-noncommercial-research-license", "grok2-community"),
    *("gemma", "llama2", "llama3", "llama3.1", "llama3.2", "llama3.3", "llama4"),
    *("unlicense", "unknown", "other"),
)


def license_advice(unknown: str) -> str:
    """What to pass in place of an identifier that the Hub does not know."""
    by_letters = {_letters(identifier): identifier for identifier in HUB_LICENSES}
    nearest = get_close_matches(_letters(unknown), by_letters, n=1)
    question = f"Did you mean {by_letters[nearest[0]]}? " if nearest else ""
    return (
        f"{question}Pass --license an identifier such as cc-by-4.0 or mit, or `other` for terms of your own."
    )


def _letters(identifier: str) -> str:
    """Without what people write in several ways: `Apache License 2.0` and `apache2` are the same."""
    return re.sub(r"\blicen[cs]e\b|\.0\b|[\W_](?<!\+)", "", identifier.lower())


def _yaml_header(markdown: str) -> str | None:
    header, end, _ = f"{markdown}\n".partition("\n---\n")
    return header if end and header.startswith("---\n") else None


@dataclass(frozen=True)
class StoredCard:
    """A card that this or an earlier release wrote. It is read at its header, headings and comments."""

    text: str

    @classmethod
    def at(cls, path: Path) -> "StoredCard":
        """Empty where there is no such file."""
        return cls(path.read_text("utf-8", "replace") if path.is_file() else "")

    @property
    def license(self) -> str | None:
        try:
            header = yaml.safe_load(_yaml_header(self.text) or "")
        except yaml.YAMLError:  # a damaged card is for `verify` to report
            return None
        return str(header["license"]) if isinstance(header, dict) and "license" in header else None

    @property
    def prose(self) -> str:
        """The author's text. It may itself hold any comment, so it ends at the last closing one."""
        _, _, rest = self.text.partition("\n<!-- author -->\n")
        prose, _, _ = rest.rpartition("\n<!-- /author -->\n")
        return prose.strip()

    def kept_on_the_hub(self) -> dict[str, str] | None:
        """The parts around its Load section and its list of siblings. None where it lacks one of those."""
        # The prose may hold any heading or comment. It comes first, so the last Load heading is ours.
        opening, load, rest = self.text.rpartition("\n## Load\n")
        _, heading, rest = rest.partition("\n## ")
        details, _, rest = rest.partition("\n<!-- siblings -->\n")
        _, siblings, ending = rest.partition("<!-- /siblings -->\n")
        parts = {"opening": opening, "details": heading.lstrip() + details, "ending": ending}
        return parts if load and siblings else None


@dataclass(frozen=True)
class Authorship:
    """What `--card` and `--license` give."""

    prose: str | None = None  # Markdown, which goes on every card as it is
    license: str | None = None  # as the Hub spells it

    @classmethod
    def read(cls, card_file: Path | None, license: str | None) -> "Authorship":
        """Check both before any work is done.

        Args:
            card_file: Markdown without a YAML header.
            license: An identifier that the Hub knows, in any case.
        """
        identifier = None if license is None else license.strip().lower()
        if identifier is not None and identifier not in HUB_LICENSES:
            raise UsageError(f"the Hub knows no licence {license!r}. {license_advice(identifier)}")
        return cls(None if card_file is None else _read_prose(card_file), identifier)


def _read_prose(path: Path) -> str:
    try:
        prose = path.expanduser().read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise DataError(Problem(path, f"cannot read the card's prose ({error.strerror})")) from error
    except UnicodeDecodeError as error:
        raise DataError(Problem(path, "not UTF-8 text", advice="--card takes a Markdown file.")) from error
    if _yaml_header(prose):
        advice = "Remove it: the header is generated, and --license sets the licence."
        raise DataError(Problem(path, "starts with a YAML header", advice=advice))
    return prose
