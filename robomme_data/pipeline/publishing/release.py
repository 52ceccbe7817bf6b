"""Plan what each repository must contain. Nothing here uses the network or writes a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from huggingface_hub import constants
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import Checksum
from robomme_data.pipeline.publishing.privacy import PathCutter, make_public_copies
from robomme_data.pipeline.targets import get_target
from robomme_data.storage.cards.card import HubDestination, render_hub_documents
from robomme_data.storage.dataset import Folder
from robomme_data.storage.kinds import ANALYSIS, holds_answers
from robomme_data.storage.manifest import MANIFEST_FILE, Manifest


@dataclass(frozen=True)
class Release:
    """One folder as it will be on the Hub.

    Attributes:
        destination: The repository that it goes to.
        folder: The local folder.
        manifest: The manifest to publish. A file that it does not list is never read or sent.
        rewritten: The content of each file that is published in another form than the local one.
        tag: The revision that LeRobot reads, or None for a folder that is not for LeRobot.
    """

    destination: HubDestination
    folder: Path
    manifest: Manifest
    rewritten: Mapping[str, bytes]
    tag: str | None

    @property
    def repo_id(self) -> str:
        """The id of the repository, such as `me/cups_lerobot`."""
        return self.destination.repo_id

    @property
    def holds_answers(self) -> bool:
        """Whether this is an analysis folder or a labelled folder."""
        return holds_answers(self.manifest.kind)

    @cached_property
    def files(self) -> dict[str, Checksum]:
        """The checksum of every file to publish, the manifest included."""
        return self.manifest.files | {MANIFEST_FILE: Checksum.of_bytes(self.rewritten[MANIFEST_FILE])}

    def get_content(self, name: str) -> bytes | Path:
        """Return the bytes of a rewritten file, or else the path of the local file."""
        return self.rewritten.get(name, self.folder / name)


def choose_destination(folder: Folder, user: str) -> HubDestination:
    """Return the repository of `user` that is named after `folder`, if the Hub allows that name."""
    repo_id = f"{user}/{folder.path.name}"
    if not _is_valid_repo_id(repo_id):
        advice = (
            "Convert with a --name of letters, digits, '-', '_' and '.'. "
            "With the folder's suffix, it may have 96 characters."
        )
        raise DataError(Problem(folder.path, f"{repo_id!r} cannot name a Hub repository", advice=advice))
    url = f"{constants.ENDPOINT}/datasets/{repo_id}"
    return HubDestination(repo_id, folder.kind, url, get_target(folder.kind).contents)


def plan_release(folder: Folder, all_folders: Sequence[Folder], user: str, cutter: PathCutter) -> Release:
    """Return what to publish for one folder.

    Args:
        folder: A folder that has passed `verify`.
        all_folders: Every folder that is being published. The card links those of the same dataset.
        user: The Hub user or organisation.
        cutter: Removes the paths of this machine from the published files.
    """
    copies = make_public_copies(folder, cutter) if folder.kind == ANALYSIS else {}
    rewritten = {name: content for name, content in copies.items() if content is not None}
    manifest = _replace_files(folder.manifest, copies)

    target = get_target(folder.kind)
    destination = choose_destination(folder, user)
    siblings = [
        choose_destination(other, user)
        for other in all_folders
        if other.info.name == folder.info.name and other is not folder
    ]
    loading_facts = target.describe_loading(folder.info.features)
    for name, content in render_hub_documents(folder, destination, siblings, loading_facts).items():
        text = cutter.cut_known_folders(content.decode())
        # Cutting paths out of an analysis folder changes the fingerprint that its documents cite.
        text = text.replace(folder.manifest.fingerprint, manifest.fingerprint)
        rewritten[name] = text.encode()

    manifest = _replace_files(manifest, rewritten)
    rewritten[MANIFEST_FILE] = manifest.to_bytes()
    return Release(destination, folder.path, manifest, rewritten, target.hub_tag)


def _is_valid_repo_id(repo_id: str) -> bool:
    try:
        validate_repo_id(repo_id)
    except HFValidationError:
        return False
    return repo_id.isascii()  # The client allows other letters, but the Hub does not.


def _replace_files(manifest: Manifest, contents: Mapping[str, bytes | None]) -> Manifest:
    """Return a manifest with the checksums of these contents. A content of None removes the file."""
    files = dict(manifest.files)
    for name, content in contents.items():
        if content is None:
            del files[name]
        else:
            files[name] = Checksum.of_bytes(content)
    return manifest.model_copy(update={"files": files})
