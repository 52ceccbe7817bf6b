"""What only a data set's author can say of it."""

import re
from dataclasses import dataclass
from pathlib import Path

from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.writers.licenses import HUB_LICENSES, license_advice

_YAML_HEADER = re.compile(r"---\n.*?\n---(\n|$)", re.DOTALL)


@dataclass(frozen=True)
class Authorship:
    prose: str = ""  # Markdown, which goes on every card as it is
    license: str | None = None  # as the Hub spells it

    @classmethod
    def read(cls, card_file: Path | None, license: str | None) -> "Authorship":
        """From `--card` and `--license`."""
        identifier = None if license is None else license.strip().lower()
        if identifier is not None and identifier not in HUB_LICENSES:
            raise UsageError(f"the Hub knows no licence {license!r}. {license_advice(identifier)}")
        return cls("" if card_file is None else _read_prose(card_file), identifier)


def _read_prose(path: Path) -> str:
    try:
        prose = path.expanduser().read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise DataError(Problem(path, f"cannot read the card's prose ({error.strerror})")) from error
    except UnicodeDecodeError as error:
        raise DataError(Problem(path, "not UTF-8 text", advice="--card takes a Markdown file.")) from error
    if _YAML_HEADER.match(prose):
        advice = "Remove it: the header is generated, and --license sets the licence."
        raise DataError(Problem(path, "starts with a YAML header", advice=advice))
    return prose
