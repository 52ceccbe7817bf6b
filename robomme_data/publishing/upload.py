"""Bringing one repository up to date.

The order is what makes it safe. Access is restricted before any byte is sent. Blobs go up while the earlier
version is still served. The commit follows, and the tag that LeRobot reads moves last.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import RevisionNotFoundError

from robomme_data.cards.card import unfinished_card
from robomme_data.core.files import Checksum
from robomme_data.core.retries import retrying
from robomme_data.dataset.manifest import CARD_FILE, MANIFEST_FILE
from robomme_data.errors import DataError, Problem
from robomme_data.formats.lerobot import LEROBOT_INFO
from robomme_data.publishing.release import Release
from robomme_data.publishing.remote import DATASET, Remote

FILES_PER_COMMIT = 100  # the Hub's advice: larger commits may time out
_FILES_PER_TRANSFER = 16
_ENTRY_POINTS = (LEROBOT_INFO, CARD_FILE, MANIFEST_FILE)  # what readers open first, so they change last
_UNFINISHED_CARD = unfinished_card("publish")

_Item = TypeVar("_Item")
_Change = CommitOperationAdd | CommitOperationDelete


class Upload:
    def __init__(self, api: HfApi, release: Release) -> None:
        self._api, self._release, self._repo_id = api, release, release.place.repo_id

    def run(self, *, public: bool, advance: Callable[[int], None]) -> tuple[str, list[str], list[str]]:
        """The commit, and the files added or changed, and those removed. `advance` gets the bytes done."""
        remote = self._prepared(public=public)
        lacking, stale = remote.lacking(self._release), remote.stale(self._release)
        sizes = {name: file.size for name, file in self._release.files.items()}
        advance(sum(sizes.values()) - sum(sizes[name] for name in lacking))
        additions = []
        for names in _batches([name for name in lacking if name not in _ENTRY_POINTS], _FILES_PER_TRANSFER):
            batch = [self._addition(name) for name in names]
            send = partial(self._api.preupload_lfs_files, repo_type=DATASET, free_memory=False)
            retrying(partial(send, self._repo_id, batch))
            additions += batch
            advance(sum(sizes[name] for name in names))
        if lacking or stale:
            self._commit_all([*additions, *map(CommitOperationDelete, stale)], remote)
        commit = self._confirmed_commit()
        if self._release.tag:
            retrying(partial(self._move_tag, self._release.tag, commit))
        if public and remote.private:
            retrying(lambda: self._api.update_repo_settings(self._repo_id, private=False, repo_type=DATASET))
        advance(sum(sizes[name] for name in lacking if name in _ENTRY_POINTS))
        return commit, lacking, stale

    def _read(self) -> Remote:
        return retrying(lambda: Remote.read(self._api, self._repo_id))

    def _prepared(self, *, public: bool) -> Remote:
        api, repo_id, answers = self._api, self._repo_id, self._release.holds_answers
        if (remote := self._read()).commit is None:
            private = answers or not public
            retrying(lambda: api.create_repo(repo_id, private=private, repo_type=DATASET, exist_ok=True))
            remote = self._read()
        if answers and public and not remote.gated:
            retrying(lambda: api.update_repo_settings(repo_id, gated="manual", repo_type=DATASET))
            remote = self._read()
        # What the Hub reports counts, not what was asked of it.
        if not ((remote.gated or not answers) if public else remote.private):
            cause = f"the Hub did not make it {'gated' if public else 'private'}, so nothing was sent"
            raise DataError(Problem(Path(repo_id), cause, advice="Change that in its settings."))
        return remote

    def _addition(self, name: str) -> CommitOperationAdd:
        return CommitOperationAdd(name, self._release.content(name))

    def _commit_all(self, changes: list[_Change], remote: Remote) -> None:
        """One commit where that is small enough. Between several, every reader is told to wait."""
        entry_points = [self._addition(name) for name in _ENTRY_POINTS if name in self._release.files]
        *earlier, last = list(_batches(changes, FILES_PER_COMMIT - len(entry_points))) or [[]]
        if earlier:
            self._commit(self._unfinished_marks(remote), "Begin an upload")
        for part, batch in enumerate(earlier, 1):
            self._commit(batch, f"Upload part {part} of {len(earlier) + 1}")
        self._commit([*last, *entry_points], f"Publish fingerprint {self._release.manifest.fingerprint}")

    def _unfinished_marks(self, remote: Remote) -> list[_Change]:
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
                gone -= set(self._api.list_repo_files(self._repo_id, repo_type=DATASET))
            if pending := [each for each in changes if each.path_in_repo not in gone]:
                self._api.create_commit(self._repo_id, pending, commit_message=message, repo_type=DATASET)

        retrying(attempt)

    def _confirmed_commit(self) -> str:
        remote = self._read()
        if (differing := remote.lacking(self._release) + remote.stale(self._release)) or not remote.commit:
            cause = (
                f"after the upload it still differs from {self._release.folder} in {', '.join(differing[:3])}"
            )
            raise DataError(Problem(Path(self._repo_id), cause, advice="Run the same command again."))
        return remote.commit

    def _move_tag(self, tag: str, commit: str) -> None:
        """`create_tag(exist_ok=True)` would leave an old tag where it is."""
        with suppress(RevisionNotFoundError):
            if self._api.dataset_info(self._repo_id, revision=tag).sha == commit:
                return
            self._api.delete_tag(self._repo_id, tag=tag, repo_type=DATASET)
        self._api.create_tag(self._repo_id, tag=tag, revision=commit, repo_type=DATASET)


def _batches(items: Sequence[_Item], size: int) -> Iterator[Sequence[_Item]]:
    return (items[first : first + size] for first in range(0, len(items), size))
