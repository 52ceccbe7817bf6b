"""What each repository is to hold. Nothing here uses the network or writes a file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from huggingface_hub import constants
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import Checksum
from robomme_data.core.tasks.spec import built_in_specs
from robomme_data.pipeline.publishing.privacy import PathCutter, public_copies
from robomme_data.pipeline.targets import target_of
from robomme_data.storage.cards.authorship import StoredCard
from robomme_data.storage.cards.licenses import HUB_LICENSES, suggest_license
from robomme_data.storage.cards.card import HubDestination, render_hub_documents
from robomme_data.storage.dataset import Folder
from robomme_data.storage.kinds import ANALYSIS, holds_answers
from robomme_data.storage.manifest import CARD_FILE, MANIFEST_FILE, Manifest

_BENCHMARKS = ("RMBench", "RoboTwin", "RoboDojo", "RoboMME")


@dataclass(frozen=True)
class Release:
    """One folder as it goes up. Its manifest is the allow-list: no other file is ever read."""

    place: HubDestination
    folder: Path
    manifest: Manifest  # with the checksums of the rewritten files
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


def hub_place(folder: Folder, user: str) -> HubDestination:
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
    return HubDestination(
        repo_id, folder.kind, f"{constants.ENDPOINT}/datasets/{repo_id}", target_of(folder.kind).contents
    )


def license_problem(folder: Folder) -> Problem | None:
    """The Hub would refuse an unknown licence only once all the data has been sent."""
    stated = StoredCard.at(card := folder.path / CARD_FILE).license
    if stated is None or stated in HUB_LICENSES:
        return None
    advice = f"Convert again, which encodes nothing. {suggest_license(stated)}"
    return Problem(card, f"the Hub knows no licence {stated!r}", advice=advice)


def synthetic_problem(folder: Folder) -> Problem | None:
    """Refuse demo data under the name of a benchmark or of its task, unless the name says "synthetic"."""
    if not folder.info.synthetic:
        return None
    for name in (folder.path.name, folder.info.name):  # the repository's, and the one on its card
        is_taken = any(_has_words(name, real) for real in (*_BENCHMARKS, *built_in_specs()))
        if is_taken and not _has_words(name, "synthetic"):
            cause = f"is synthetic demo data, and the name {name} would pass it off as a benchmark's"
            advice = f"Convert the demo's source with --name {folder.info.name}_synthetic, and publish that."
            return Problem(folder.path, cause, advice=advice)
    return None


def _has_words(name: str, words: str) -> bool:
    """Whether `words` are in `name`, whatever the letter case and the separators."""
    whole, part = (re.sub(r"[\W_]+", " ", text.lower()) for text in (name, words))
    return f" {part} " in f" {whole} "


def release_of(folder: Folder, published: Sequence[Folder], user: str, paths: PathCutter) -> Release:
    """What goes up for one folder.

    Args:
        folder: A verified folder.
        published: Every folder that goes up with it.
        user: The Hub user or organisation.
        paths: Cuts the paths of this machine.
    """
    info, target, own = folder.info, target_of(folder.kind), hub_place(folder, user)
    copies = public_copies(folder, paths) if folder.kind == ANALYSIS else {}
    manifest = _with_files(folder.manifest, copies)
    rewritten = {name: content for name, content in copies.items() if content is not None}

    siblings = [
        hub_place(each, user) for each in published if each.info.name == info.name and each is not folder
    ]
    documents = render_hub_documents(folder, own, siblings, target.describe_loading(info.features))
    for name, content in documents.items():
        text = paths.cut(content.decode())
        rewritten[name] = text.replace(folder.manifest.fingerprint, manifest.fingerprint).encode()
    manifest = _with_files(manifest, rewritten)
    rewritten[MANIFEST_FILE] = manifest.to_bytes()
    return Release(own, folder.path, manifest, rewritten, target.hub_tag)


def _with_files(manifest: Manifest, contents: Mapping[str, bytes | None]) -> Manifest:
    """The manifest with these files in place of its own. None removes one."""
    files = dict(manifest.files)
    for name, content in contents.items():
        if content is None:
            del files[name]
        else:
            files[name] = Checksum.of_bytes(content)
    return manifest.model_copy(update={"files": files})
