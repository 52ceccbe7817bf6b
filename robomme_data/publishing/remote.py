"""What a repository holds now, and whether we may replace it."""

import hashlib
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import HfApi
from huggingface_hub.errors import RepositoryNotFoundError
from huggingface_hub.hf_api import RepoFile

from robomme_data.core.files import Checksum
from robomme_data.core.wording import counted
from robomme_data.dataset.manifest import CARD_FILE, MANIFEST_FILE, Manifest, read_manifest
from robomme_data.errors import DataError, Problem
from robomme_data.publishing.release import Release

DATASET = "dataset"
_THE_HUBS_OWN = ".gitattributes"


@dataclass(frozen=True)
class Remote:
    commit: str | None = None  # None where there is no repository
    private: bool = True
    gated: bool = False
    files: Mapping[str, RepoFile] = field(default_factory=dict)

    @classmethod
    def read(cls, api: HfApi, repo_id: str) -> "Remote":
        try:
            info = api.dataset_info(repo_id)
        except RepositoryNotFoundError:
            return cls()
        entries = api.list_repo_tree(repo_id, recursive=True, revision=info.sha, repo_type=DATASET)
        files = {each.path: each for each in entries if isinstance(each, RepoFile)}
        files.pop(_THE_HUBS_OWN, None)
        return cls(info.sha, bool(info.private), bool(info.gated), files)

    def lacking(self, release: Release) -> list[str]:
        """By the Hub's own checksums, so that a damaged copy is replaced too."""
        return [name for name, wanted in release.files.items() if not self._has(name, wanted, release)]

    def stale(self, release: Release) -> list[str]:
        return sorted(self.files.keys() - release.files.keys())

    def _has(self, name: str, wanted: Checksum, release: Release) -> bool:
        file = self.files.get(name)
        if file is None or file.size != wanted.size:
            return False
        if file.lfs:
            return file.lfs.sha256 == wanted.sha256
        content = release.content(name)
        blob = b"blob %d\0" % wanted.size + (content if isinstance(content, bytes) else content.read_bytes())
        return file.blob_id == hashlib.sha1(blob, usedforsecurity=False).hexdigest()


def obstacles(api: HfApi, release: Release, *, public: bool, overwrite: bool) -> list[Problem]:
    repo_id, problems = release.place.repo_id, []
    remote = Remote.read(api, repo_id)
    if not (remote.private or public):
        advice = "Pass --public, or make it private on the Hub first."
        problems.append(Problem(Path(repo_id), "is public already", advice=advice))
    if not overwrite and (foreign := _foreign_files(api, remote, release)):
        shown = ", ".join(foreign[:3]) + (", ..." if len(foreign) > 3 else "")
        cause = (
            f"holds {counted(len(foreign), 'file')} that publishing this dataset did not put there ({shown})"
        )
        advice = "Convert with another --name, or pass --overwrite to remove them from all but its history."
        problems.append(Problem(Path(repo_id), cause, advice=advice))
    return problems


def _foreign_files(api: HfApi, remote: Remote, release: Release) -> list[str]:
    """Those that the repository's own manifest does not list, and its card if that was edited on the Hub."""
    with tempfile.TemporaryDirectory() as scratch:
        for name in remote.files.keys() & {MANIFEST_FILE, CARD_FILE}:
            api.hf_hub_download(
                release.place.repo_id, name, repo_type=DATASET, revision=remote.commit, local_dir=scratch
            )
        manifest, card = _manifest_in(Path(scratch)), Path(scratch, CARD_FILE)
        ours = release.manifest
        if manifest is None or (manifest.kind, manifest.dataset.name) != (ours.kind, ours.dataset.name):
            return sorted(remote.files)
        is_edited = card.exists() and Checksum.of_file(card) != manifest.files.get(CARD_FILE)
    unlisted = sorted(remote.files.keys() - manifest.files.keys() - {MANIFEST_FILE})
    return [f"an edited {CARD_FILE}", *unlisted] if is_edited else unlisted


def _manifest_in(folder: Path) -> Manifest | None:
    try:
        return read_manifest(folder)
    except DataError:  # damaged, or of a later format
        return None
