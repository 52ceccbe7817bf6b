"""What each repository is to hold. Nothing here uses the network or writes a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from huggingface_hub import constants
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from robomme_data.cards.authorship import HUB_LICENSES, StoredCard, license_advice
from robomme_data.cards.card import HubPlace, hub_documents
from robomme_data.core.files import Checksum
from robomme_data.dataset.dataset import Folder
from robomme_data.dataset.manifest import CARD_FILE, MANIFEST_FILE, Manifest
from robomme_data.errors import DataError, Problem
from robomme_data.kinds import holds_answers
from robomme_data.targets import target_of


@dataclass(frozen=True)
class Release:
    """One folder as it goes up. Its manifest is the allow-list: no other file is ever read."""

    place: HubPlace
    folder: Path
    manifest: Manifest  # with the checksums of the rewritten documents
    rewritten: Mapping[str, bytes]  # what goes up in place of the folder's own
    tag: str | None  # the revision that LeRobot reads

    @property
    def holds_answers(self) -> bool:
        return holds_answers(self.manifest.kind)

    @cached_property
    def files(self) -> dict[str, Checksum]:
        return self.manifest.files | {MANIFEST_FILE: Checksum.of_bytes(self.rewritten[MANIFEST_FILE])}

    def content(self, name: str) -> bytes | Path:
        return self.rewritten.get(name, self.folder / name)


def hub_place(folder: Folder, user: str) -> HubPlace:
    """The repository of `user` that is named after `folder`."""
    repo_id = f"{user}/{folder.path.name}"
    try:
        validate_repo_id(repo_id)
        is_valid = repo_id.isascii()
    except HFValidationError:
        is_valid = False
    if not is_valid:
        advice = "Convert with a --name of letters, digits, '-', '_' and '.', 96 at most with its suffix."
        raise DataError(Problem(folder.path, f"{repo_id!r} cannot name a Hub repository", advice=advice))
    return HubPlace(
        repo_id, folder.kind, f"{constants.ENDPOINT}/datasets/{repo_id}", target_of(folder.kind).contents
    )


def license_problem(folder: Folder) -> Problem | None:
    """The Hub would refuse an unknown licence only once all the data has been sent."""
    stated = StoredCard.at(card := folder.path / CARD_FILE).license
    if stated is None or stated in HUB_LICENSES:
        return None
    advice = f"Convert again, which encodes nothing. {license_advice(stated)}"
    return Problem(card, f"the Hub knows no licence {stated!r}", advice=advice)


def release_of(folder: Folder, published: Sequence[Folder], user: str) -> Release:
    """What goes up for one folder.

    Args:
        folder: A verified folder.
        published: Every folder that goes up with it.
        user: The Hub user or organisation.
    """
    info, target, own = folder.info, target_of(folder.kind), hub_place(folder, user)
    siblings = [
        hub_place(each, user) for each in published if each.info.name == info.name and each is not folder
    ]
    documents = hub_documents(folder, own, siblings, target.describe_loading(info.features))
    checksums = {name: Checksum.of_bytes(content) for name, content in documents.items()}
    manifest = folder.manifest.model_copy(update={"files": folder.manifest.files | checksums})
    return Release(
        own, folder.path, manifest, documents | {MANIFEST_FILE: manifest.to_bytes()}, target.hub_tag
    )
