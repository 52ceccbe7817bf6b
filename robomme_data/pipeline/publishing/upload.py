"""Update one repository on the Hub.

The order of the steps makes this safe:

1. Restrict access, before any byte is sent.
2. Send the large files. Readers still get the earlier version.
3. Commit.
4. Move the tag that LeRobot reads.

If a step fails, a second run starts from what the Hub then has.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import RevisionNotFoundError
from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status  # type: ignore[attr-defined]

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import Checksum
from robomme_data.core.hub import explain_hub_errors
from robomme_data.core.wording import format_count
from robomme_data.pipeline.publishing.release import Release
from robomme_data.pipeline.publishing.remote import RemoteState, find_foreign_files
from robomme_data.storage.cards.card import render_unfinished_card
from robomme_data.storage.formats.lerobot import LEROBOT_INFO
from robomme_data.storage.manifest import CARD_FILE, MANIFEST_FILE

# The Hub allows about 128 commits an hour, so we use the largest commit size that its client uses.
FILES_PER_COMMIT = 1000
_FILES_PER_TRANSFER = 16
# Readers open these files first, so they change in the last commit.
_ENTRY_POINTS = (LEROBOT_INFO, CARD_FILE, MANIFEST_FILE)
_FAILURE = "the upload stopped"

_Item = TypeVar("_Item")
_Change = CommitOperationAdd | CommitOperationDelete


@dataclass(frozen=True)
class UploadResult:
    """The newest commit of a repository after an upload, and how many files the upload touched."""

    commit: str
    changed: int
    removed: int


class Upload:
    """The upload of one release to its repository.

    Args:
        api: The Hub's client.
        release: What the repository must contain afterwards.
        public: Open the repository to everyone. A repository of answers is then gated.
    """

    def __init__(self, api: HfApi, release: Release, *, public: bool) -> None:
        self._api = api
        self._release = release
        self._public = public
        self._repo_id = release.repo_id

    def find_obstacles(self, *, overwrite: bool) -> list[Problem]:
        """Return the reasons not to write to the repository. With `overwrite`, foreign files are allowed."""
        with explain_hub_errors(self._repo_id, _FAILURE):
            remote = self._read_remote()
            foreign_files = [] if overwrite else find_foreign_files(self._api, remote, self._release)

        problems = []
        if not remote.is_private and not self._public:
            advice = "Pass --public, or make it private on the Hub first."
            problems.append(self._make_problem("is public already", advice))
        if foreign_files:
            count = format_count(len(foreign_files), "file")
            cause = f"has {count} that `publish` did not put there ({_list_a_few(foreign_files)})"
            advice = (
                "Convert with another --name, or pass --overwrite to remove them. "
                "They would stay in the repository's history."
            )
            problems.append(self._make_problem(cause, advice))
        return problems

    def run(self, report_bytes: Callable[[int], None]) -> UploadResult:
        """Upload the release. Call `report_bytes` with the size of the files that each step finishes."""
        with explain_hub_errors(self._repo_id, _FAILURE):
            remote = self._create_and_restrict()
            to_send = remote.find_files_to_send(self._release)
            to_remove = remote.find_files_to_remove(self._release)
            report_bytes(self._sum_sizes(list(self._release.files)) - self._sum_sizes(to_send))

            additions = self._transfer([name for name in to_send if name not in _ENTRY_POINTS], report_bytes)
            deletions = [CommitOperationDelete(name) for name in to_remove]
            if to_send or to_remove:
                self._commit_changes([*additions, *deletions], remote)
            commit = self._confirm_commit()

            if self._release.tag:
                self._move_tag(self._release.tag, commit)
            if self._public and remote.is_private:
                self._make_public()
        report_bytes(self._sum_sizes([name for name in to_send if name in _ENTRY_POINTS]))
        return UploadResult(commit, changed=len(to_send), removed=len(to_remove))

    def _create_and_restrict(self) -> RemoteState:
        """Create the repository if it is missing, restrict access to it, and return its state."""
        has_answers = self._release.holds_answers
        remote = self._read_remote()
        if remote.commit is None:
            starts_private = has_answers or not self._public
            self._api.create_repo(self._repo_id, repo_type="dataset", private=starts_private, exist_ok=True)
            remote = self._read_remote()

        must_be_gated = has_answers and self._public
        if must_be_gated and not remote.is_gated:
            self._api.update_repo_settings(self._repo_id, repo_type="dataset", gated="manual")
            remote = self._read_remote()

        # The Hub may accept a request and not apply it, so only the state that it reports counts.
        if must_be_gated and not remote.is_gated:
            raise self._make_access_error("gated")
        if not self._public and not remote.is_private:
            raise self._make_access_error("private")
        return remote

    def _transfer(self, names: list[str], report_bytes: Callable[[int], None]) -> list[CommitOperationAdd]:
        """Send the content of the large files ahead of the commit. Return the operations that add all."""
        additions = []
        for batch in _split_into_batches(names, _FILES_PER_TRANSFER):
            operations = [self._make_addition(name) for name in batch]
            self._api.preupload_lfs_files(self._repo_id, operations, repo_type="dataset", free_memory=False)
            additions += operations
            report_bytes(self._sum_sizes(batch))
        return additions

    def _commit_changes(self, changes: list[_Change], remote: RemoteState) -> None:
        """Make one commit if the changes fit in one. Else mark the dataset unfinished until the last."""
        entry_points = [self._make_addition(name) for name in _ENTRY_POINTS if name in self._release.files]
        batches = _split_into_batches(changes, FILES_PER_COMMIT - len(entry_points))
        last_batch = batches.pop() if batches else []
        if batches:
            self._commit(self._mark_as_unfinished(remote), "Begin an upload")
        for number, batch in enumerate(batches, start=1):
            self._commit(batch, f"Upload part {number} of {len(batches) + 1}")
        fingerprint = self._release.manifest.fingerprint
        self._commit([*last_batch, *entry_points], f"Publish fingerprint {fingerprint}")

    def _mark_as_unfinished(self, remote: RemoteState) -> list[_Change]:
        """Return the changes that make every reader stop with an error."""
        card = render_unfinished_card("publish")
        files = self._release.manifest.files | {CARD_FILE: Checksum.of_bytes(card)}
        # The manifest lists the old files too, so that a second run does not treat them as foreign files.
        for name in remote.find_files_to_remove(self._release):
            files[name] = Checksum(sha256="", size=remote.files[name].size)
        manifest = self._release.manifest.model_copy(update={"finished": False, "files": files})

        changes: list[_Change] = [
            CommitOperationAdd(MANIFEST_FILE, manifest.to_bytes()),
            CommitOperationAdd(CARD_FILE, card),
        ]
        if LEROBOT_INFO in remote.files and LEROBOT_INFO in self._release.files:
            changes.append(CommitOperationDelete(LEROBOT_INFO))
        return changes

    def _commit(self, changes: Sequence[_Change], message: str) -> None:
        self._api.create_commit(self._repo_id, changes, commit_message=message, repo_type="dataset")

    def _confirm_commit(self) -> str:
        """Return the newest commit. Raise `DataError` if its files are not those of the release."""
        remote = self._read_remote()
        differing = remote.find_files_to_send(self._release) + remote.find_files_to_remove(self._release)
        if differing or remote.commit is None:
            folder = self._release.folder
            cause = f"after the upload it still differs from {folder} in {_list_a_few(differing)}"
            raise DataError(self._make_problem(cause, "Run the same command again."))
        return remote.commit

    def _move_tag(self, tag: str, commit: str) -> None:
        # `create_tag(exist_ok=True)` would leave an old tag where it is.
        with suppress(RevisionNotFoundError):
            if self._api.dataset_info(self._repo_id, revision=tag).sha == commit:
                return
            self._api.delete_tag(self._repo_id, tag=tag, repo_type="dataset")
        self._api.create_tag(self._repo_id, tag=tag, revision=commit, repo_type="dataset")

    def _make_public(self) -> None:
        # No method of the client does this both in its release 0.25, which RMBench pins, and in 1.0.
        url = f"{self._api.endpoint}/api/datasets/{self._repo_id}/settings"
        response = get_session().put(url, json={"private": False}, headers=build_hf_headers())
        hf_raise_for_status(response)

    def _read_remote(self) -> RemoteState:
        return RemoteState.read(self._api, self._repo_id)

    def _make_addition(self, name: str) -> CommitOperationAdd:
        return CommitOperationAdd(name, self._release.get_content(name))

    def _sum_sizes(self, names: Sequence[str]) -> int:
        return sum(self._release.files[name].size for name in names)

    def _make_access_error(self, access: str) -> DataError:
        cause = f"the Hub did not make it {access}, so nothing was sent"
        return DataError(self._make_problem(cause, "Change that in its settings on the Hub."))

    def _make_problem(self, cause: str, advice: str) -> Problem:
        return Problem(Path(self._repo_id), cause, advice=advice)


def _list_a_few(names: Sequence[str]) -> str:
    first_three = ", ".join(names[:3])
    return f"{first_three}, ..." if len(names) > 3 else first_three


def _split_into_batches(items: list[_Item], size: int) -> list[list[_Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
