"""Read what a repository on the Hub contains, and compare it with what is to be published."""

import hashlib
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import HfApi
from huggingface_hub.errors import RepositoryNotFoundError
from huggingface_hub.hf_api import RepoFile

from robomme_data.core.errors import DataError
from robomme_data.core.files import Checksum
from robomme_data.pipeline.publishing.release import Release
from robomme_data.storage.manifest import CARD_FILE, MANIFEST_FILE, Manifest, read_manifest

_ADDED_BY_THE_HUB = ".gitattributes"


@dataclass(frozen=True)
class RemoteState:
    """The settings and the files of a repository at one moment. The defaults describe a missing one."""

    commit: str | None = None
    is_private: bool = True
    is_gated: bool = False
    files: Mapping[str, RepoFile] = field(default_factory=dict)

    @classmethod
    def read(cls, api: HfApi, repo_id: str) -> "RemoteState":
        """Ask the Hub for the present state of a repository."""
        try:
            info = api.dataset_info(repo_id)
        except RepositoryNotFoundError:
            return cls()
        entries = api.list_repo_tree(repo_id, recursive=True, revision=info.sha, repo_type="dataset")
        files = {entry.path: entry for entry in entries if isinstance(entry, RepoFile)}
        files.pop(_ADDED_BY_THE_HUB, None)
        return cls(info.sha, bool(info.private), bool(info.gated), files)

    def find_files_to_send(self, release: Release) -> list[str]:
        """Return the files of `release` that are missing here, or that differ.

        The Hub's checksums decide, and not the published manifest, so a damaged copy is replaced too.
        """
        return [name for name in release.files if not self._has_same_file(name, release)]

    def find_files_to_remove(self, release: Release) -> list[str]:
        """Return the files that are here, but not in `release`."""
        return sorted(self.files.keys() - release.files.keys())

    def _has_same_file(self, name: str, release: Release) -> bool:
        remote_file = self.files.get(name)
        wanted = release.files[name]
        if remote_file is None or remote_file.size != wanted.size:
            return False
        if remote_file.lfs:
            return remote_file.lfs.sha256 == wanted.sha256
        return remote_file.blob_id == _compute_git_blob_id(release.get_content(name))


def find_foreign_files(api: HfApi, remote: RemoteState, release: Release) -> list[str]:
    """Return the files of a repository that no earlier `publish` of the same dataset put there.

    A card that was edited on the Hub counts as one.
    """
    with tempfile.TemporaryDirectory() as scratch:
        for name in remote.files.keys() & {MANIFEST_FILE, CARD_FILE}:
            api.hf_hub_download(
                release.repo_id, name, repo_type="dataset", revision=remote.commit, local_dir=scratch
            )
        published = _read_manifest_if_valid(Path(scratch))
        if published is None or not _is_same_folder(published, release.manifest):
            return sorted(remote.files)
        card = Path(scratch, CARD_FILE)
        is_card_edited = card.exists() and Checksum.of_file(card) != published.files.get(CARD_FILE)

    foreign_files = sorted(remote.files.keys() - published.files.keys() - {MANIFEST_FILE})
    if is_card_edited:
        foreign_files.insert(0, f"an edited {CARD_FILE}")
    return foreign_files


def _is_same_folder(one: Manifest, other: Manifest) -> bool:
    return one.kind == other.kind and one.dataset.name == other.dataset.name


def _read_manifest_if_valid(folder: Path) -> Manifest | None:
    try:
        return read_manifest(folder)
    except DataError:  # It is damaged, or a later release wrote it.
        return None


def _compute_git_blob_id(content: bytes | Path) -> str:
    """Return the checksum that git gives a file. The Hub reports it for files that are not in LFS."""
    if isinstance(content, Path):
        content = content.read_bytes()
    header = b"blob %d\0" % len(content)
    return hashlib.sha1(header + content, usedforsecurity=False).hexdigest()
