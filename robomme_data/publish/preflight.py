"""The quick checks of `publish`, which come before the folders are verified."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations

from robomme_data.core.errors import Problem
from robomme_data.core.manifest import ANALYSIS, CARD_FILE, FOLDER_SUFFIXES, read_manifest
from robomme_data.loaders.locate import Folder
from robomme_data.writers.licenses import HUB_LICENSES, license_advice

_LICENSE_IN_HEADER = re.compile(r"---\n(?:(?!---).*\n)*?license: '?(.*?)'?\n")


def unknown_licenses(folders: Sequence[Folder]) -> Iterator[Problem]:
    """The Hub would refuse the card only once all the data has been sent."""
    for card in (folder.path / CARD_FILE for folder in folders):
        stated = _LICENSE_IN_HEADER.match(card.read_text("utf-8", "replace")) if card.is_file() else None
        if stated and stated[1] not in HUB_LICENSES:
            advice = f"Convert again, which encodes nothing. {license_advice(stated[1])}"
            yield Problem(card, f"the Hub knows no licence {stated[1]!r}", advice=advice)


def require_one_conversion(folders: Sequence[Folder]) -> None:
    """Every conversion rewrites the analysis folder, so a folder that differs from it is the stale one.

    Without an analysis folder it is not known which one is stale, and every sibling must agree.
    """
    for folder in folders:
        beside = _folders_beside(folder)
        for sibling in [beside[ANALYSIS]] if ANALYSIS in beside else beside.values():
            folder.require_same_recordings(sibling)
    for folder, other in combinations(folders, 2):  # they may have a camera that the last conversion left out
        if folder.info.name == other.info.name:
            folder.require_same_recordings(other)


def _folders_beside(folder: Folder) -> dict[str, Folder]:
    """By kind, those of the same dataset, whether or not they are to be published."""
    stem = folder.path.name.removesuffix(FOLDER_SUFFIXES.get(folder.manifest.kind, ""))
    return {
        kind: Folder(path, manifest)
        for kind, suffix in FOLDER_SUFFIXES.items()
        if (manifest := read_manifest(path := folder.path.parent / (stem + suffix)))
        and (manifest.kind, manifest.dataset.name) == (kind, folder.info.name)
    }
