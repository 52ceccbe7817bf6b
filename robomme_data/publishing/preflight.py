"""The quick checks of `publish`, which come before the folders are verified."""

import re
from collections.abc import Iterator, Sequence

from robomme_data.cards.authorship import HUB_LICENSES, license_advice
from robomme_data.dataset.dataset import Folder
from robomme_data.dataset.manifest import CARD_FILE
from robomme_data.errors import Problem

_LICENSE_IN_HEADER = re.compile(r"---\n(?:(?!---).*\n)*?license: '?(.*?)'?\n")


def unknown_licenses(folders: Sequence[Folder]) -> Iterator[Problem]:
    """The Hub would refuse the card only once all the data has been sent."""
    for card in (folder.path / CARD_FILE for folder in folders):
        stated = _LICENSE_IN_HEADER.match(card.read_text("utf-8", "replace")) if card.is_file() else None
        if stated and stated[1] not in HUB_LICENSES:
            advice = f"Convert again, which encodes nothing. {license_advice(stated[1])}"
            yield Problem(card, f"the Hub knows no licence {stated[1]!r}", advice=advice)
