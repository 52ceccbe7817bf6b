"""Bringing one repository up to date.

The order is what makes it safe. Access is restricted before any byte is sent. Blobs go up while the earlier
version is still served. The commit follows, and the tag that LeRobot reads moves last.
"""

import hashlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import OfflineModeIsEnabled, RepositoryNotFoundError, RevisionNotFoundError
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status  # type: ignore[attr-defined]

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import Checksum
from robomme_data.core.retries import retrying, status_of
from robomme_data.core.wording import counted
from robomme_data.pipeline.publishing.release import Release
from robomme_data.storage.cards.card import unfinished_card
from robomme_data.storage.formats.lerobot import LEROBOT_INFO
from robomme_data.storage.manifest import CARD_FILE, MANIFEST_FILE, Manifest, read_manifest

# The Hub takes about 128 commits an hour. This is the largest commit that its own client makes.
FILES_PER_COMMIT = 1000
_FILES_PER_TRANSFER = 16
_ENTRY_POINTS = (LEROBOT_INFO, CARD_FILE, MANIFEST_FILE)  # what readers open first, so they change last
_UNFINISHED_CARD = unfinished_card("publish")
_DATASET = "dataset"
_THE_HUBS_OWN = ".gitattributes"

_Item = TypeVar("_Item")
_Change = CommitOperationAdd | CommitOperationDelete


@dataclass(frozen=True)
class _Remote:
    """What a repository holds now."""

    commit: str | None = None  # None where there is no repository
    private: bool = True
    gated: bool = False
    files: Mapping[str, RepoFile] = field(default_factory=dict)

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


class Upload:
    """One release on its way to its repository.

    Args:
        api: The Hub's client.
        release: What the repository is to hold.
        public: Whether it is to be open to everyone. Answers are then gated.
    """

    def __init__(self, api: HfApi, release: Release, *, public: bool) -> None:
        self._api, self._release, self._public = api, release, public
        self._repo_id = release.place.repo_id

    def obstacles(self, *, overwrite: bool) -> list[Problem]:
        """Why the repository must not be written to. With `overwrite`, other people's files are no reason."""
        with self._explained():
            remote, problems = retrying(self._read), []
            foreign = [] if overwrite else retrying(partial(self._foreign_files, remote))
        if not (remote.private or self._public):
            advice = "Pass --public, or make it private on the Hub first."
            problems.append(self._problem("is public already", advice))
        if foreign:
            shown = ", ".join(foreign[:3]) + (", ..." if len(foreign) > 3 else "")
            cause = f"holds {counted(len(foreign), 'file')} that publishing this dataset did not put there"
            advice = (
                "Convert with another --name, or pass --overwrite to remove them from all but its history."
            )
            problems.append(self._problem(f"{cause} ({shown})", advice))
        return problems

    def run(self, advance: Callable[[int], None]) -> tuple[str, int, int]:
        """The commit, and how many files were added or changed, and removed. `advance` gets bytes as sent."""
        with self._explained():
            remote = self._prepared()
            lacking, stale = remote.lacking(self._release), remote.stale(self._release)
            sizes = {name: file.size for name, file in self._release.files.items()}
            advance(sum(sizes.values()) - sum(sizes[name] for name in lacking))
            additions = []
            for names in _batches(
                [name for name in lacking if name not in _ENTRY_POINTS], _FILES_PER_TRANSFER
            ):
                batch = [self._addition(name) for name in names]
                self._ask(self._api.preupload_lfs_files, additions=batch, free_memory=False)
                additions += batch
                advance(sum(sizes[name] for name in names))
            if lacking or stale:
                self._commit_all([*additions, *map(CommitOperationDelete, stale)], remote)
            commit = self._confirmed_commit()
            if self._release.tag:
                retrying(partial(self._move_tag, self._release.tag, commit))
            if self._public and remote.private:
                retrying(self._make_public)
            advance(sum(sizes[name] for name in lacking if name in _ENTRY_POINTS))
        return commit, len(lacking), len(stale)

    def _ask(self, request: Callable[..., object], **arguments: Any) -> None:
        retrying(partial(request, self._repo_id, repo_type=_DATASET, **arguments))

    def _read(self) -> _Remote:
        try:
            info = self._api.dataset_info(self._repo_id)
        except RepositoryNotFoundError:
            return _Remote()
        entries = self._api.list_repo_tree(
            self._repo_id, recursive=True, revision=info.sha, repo_type=_DATASET
        )
        files = {each.path: each for each in entries if isinstance(each, RepoFile)}
        files.pop(_THE_HUBS_OWN, None)
        return _Remote(info.sha, bool(info.private), bool(info.gated), files)

    def _foreign_files(self, remote: _Remote) -> list[str]:
        """Those that the repository's own manifest does not list, and its card if it was edited there."""
        with tempfile.TemporaryDirectory() as scratch:
            for name in remote.files.keys() & {MANIFEST_FILE, CARD_FILE}:
                self._api.hf_hub_download(
                    self._repo_id, name, repo_type=_DATASET, revision=remote.commit, local_dir=scratch
                )
            manifest, card = _manifest_in(Path(scratch)), Path(scratch, CARD_FILE)
            ours = self._release.manifest
            if manifest is None or (manifest.kind, manifest.dataset.name) != (ours.kind, ours.dataset.name):
                return sorted(remote.files)
            is_edited = card.exists() and Checksum.of_file(card) != manifest.files.get(CARD_FILE)
        unlisted = sorted(remote.files.keys() - manifest.files.keys() - {MANIFEST_FILE})
        return [f"an edited {CARD_FILE}", *unlisted] if is_edited else unlisted

    def _prepared(self) -> _Remote:
        public, answers = self._public, self._release.holds_answers
        if (remote := retrying(self._read)).commit is None:
            self._ask(self._api.create_repo, private=answers or not public, exist_ok=True)
            remote = retrying(self._read)
        if answers and public and not remote.gated:
            self._ask(self._api.update_repo_settings, gated="manual")
            remote = retrying(self._read)
        # What the Hub reports counts, not what was asked of it.
        if not ((remote.gated or not answers) if public else remote.private):
            cause = f"the Hub did not make it {'gated' if public else 'private'}, so nothing was sent"
            raise DataError(self._problem(cause, "Change that in its settings."))
        return remote

    def _addition(self, name: str) -> CommitOperationAdd:
        return CommitOperationAdd(name, self._release.content(name))

    def _commit_all(self, changes: list[_Change], remote: _Remote) -> None:
        """One commit where that is small enough. Between several, every reader is told to wait."""
        entry_points = [self._addition(name) for name in _ENTRY_POINTS if name in self._release.files]
        *earlier, last = list(_batches(changes, FILES_PER_COMMIT - len(entry_points))) or [[]]
        if earlier:
            self._commit(self._unfinished_marks(remote), "Begin an upload")
        for part, batch in enumerate(earlier, 1):
            self._commit(batch, f"Upload part {part} of {len(earlier) + 1}")
        self._commit([*last, *entry_points], f"Publish fingerprint {self._release.manifest.fingerprint}")

    def _unfinished_marks(self, remote: _Remote) -> list[_Change]:
        """The manifest lists old and new files alike, so that a rerun knows all of them for ours."""
        manifest = self._release.manifest
        leaving = {name: Checksum("", remote.files[name].size) for name in remote.stale(self._release)}
        files = manifest.files | leaving | {CARD_FILE: Checksum.of_bytes(_UNFINISHED_CARD)}
        unfinished = manifest.model_copy(update={"finished": False, "files": files})
        return [
            CommitOperationAdd(MANIFEST_FILE, unfinished.to_bytes()),
            CommitOperationAdd(CARD_FILE, _UNFINISHED_CARD),
            CommitOperationDelete(LEROBOT_INFO),
        ]

    def _commit(self, changes: Sequence[_Change], message: str) -> None:
        def attempt() -> None:
            # The Hub refuses to delete what is gone, as it is after an attempt that only seemed to fail.
            gone = {each.path_in_repo for each in changes if isinstance(each, CommitOperationDelete)}
            if gone:
                gone -= set(self._api.list_repo_files(self._repo_id, repo_type=_DATASET))
            if pending := [each for each in changes if each.path_in_repo not in gone]:
                self._api.create_commit(self._repo_id, pending, commit_message=message, repo_type=_DATASET)

        retrying(attempt)

    def _confirmed_commit(self) -> str:
        remote = retrying(self._read)
        if (differing := remote.lacking(self._release) + remote.stale(self._release)) or not remote.commit:
            cause = (
                f"after the upload it still differs from {self._release.folder} in {', '.join(differing[:3])}"
            )
            raise DataError(self._problem(cause, "Run the same command again."))
        return remote.commit

    def _make_public(self) -> None:
        """The client's method for this has another name in huggingface-hub 0.25, which RMBench pins."""
        url = f"{self._api.endpoint}/api/datasets/{self._repo_id}/settings"
        hf_raise_for_status(get_session().put(url, json={"private": False}, headers=build_hf_headers()))

    def _move_tag(self, tag: str, commit: str) -> None:
        """`create_tag(exist_ok=True)` would leave an old tag where it is."""
        with suppress(RevisionNotFoundError):
            if self._api.dataset_info(self._repo_id, revision=tag).sha == commit:
                return
            self._api.delete_tag(self._repo_id, tag=tag, repo_type=_DATASET)
        self._api.create_tag(self._repo_id, tag=tag, revision=commit, repo_type=_DATASET)

    def _problem(self, cause: str, advice: str) -> Problem:
        return Problem(Path(self._repo_id), cause, advice=advice)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except DataError:
            raise
        except Exception as error:  # each release of the client has another HTTP library, with its own errors
            raise DataError(self._problem(*_explanation(error, self._repo_id.partition("/")[0]))) from error


def _explanation(error: Exception, user: str) -> tuple[str, str]:
    """The cause and the advice for a request that failed for good."""
    status = status_of(error)
    detail = " ".join(str(error).split())
    if isinstance(error, OfflineModeIsEnabled):
        return "cannot be reached in offline mode", "Unset HF_HUB_OFFLINE, or pass --dry-run."
    if status == 401:
        return "the Hub does not accept your token", "Run `hf auth login`, or set HF_TOKEN."
    if status == 403:
        advice = f"Log in with a token that has write access to {user}, and check its storage quota."
        return f"you may not write here ({detail})", advice
    if status == 429:
        advice = "Run the same command in an hour: what has arrived is not sent again."
        return f"the Hub's rate limit is reached ({detail})", advice
    if status == 400:
        advice = "If it names the licence, convert with another --license."
        return f"the Hub refused the upload ({detail})", advice
    return (
        f"the upload stopped ({detail})",
        "Run the same command to go on: what has arrived is not sent again.",
    )


def _manifest_in(folder: Path) -> Manifest | None:
    try:
        return read_manifest(folder)
    except DataError:  # damaged, or of a later format
        return None


def _batches(items: Sequence[_Item], size: int) -> Iterator[Sequence[_Item]]:
    return (items[first : first + size] for first in range(0, len(items), size))
