"""Find and download converted folders that were published on the Hugging Face Hub.

The files go to the cache of huggingface_hub, and are read there.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote

from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.hub import download_files, explain_hub_errors, get_http_status
from robomme_data.storage.kinds import ALL, ANALYSIS, LABELLED, features, get_suffix
from robomme_data.storage.manifest import MANIFEST_FILE

# For example "me/cups", "me/cups@v3.0" or "hf://datasets/me/cups".
_HUB_ID = re.compile(r"(hf://datasets/)?(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>.+))?", re.ASCII)
_ANSWER_SUFFIXES = (get_suffix(ANALYSIS), LABELLED)
_FAILURE = "is not a local folder, and the Hub did not deliver it"
_REFUSALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


@dataclass(frozen=True)
class Repository:
    """A dataset repository on the Hub, at a commit, tag or branch. No revision means `main`."""

    id: str
    revision: str | None = None

    @classmethod
    def parse(cls, source: object, revision: str | None) -> "Repository | None":
        """Return the repository that `source` names, or None if `source` is not a Hub id."""
        match = _HUB_ID.fullmatch(source) if isinstance(source, str) else None
        if match is None:
            if revision is not None:
                raise UsageError(f"revision is for a Hub id such as user/name, not for {str(source)!r}")
            return None
        if match["revision"] is None:
            return cls(match["repo"], revision)
        revision_in_id = unquote(match["revision"])
        if revision not in (None, revision_in_id):
            raise UsageError(f"{source} names a revision already, so leave out revision={revision!r}")
        return cls(match["repo"], revision_in_id)

    @property
    def feature_kind(self) -> str | None:
        """The kind of feature folder that the name suggests: `features_dino` for `me/cups_features_dino`."""
        _, _, repository_name = self.id.partition("/")
        _, separator, feature_name = repository_name.rpartition(get_suffix(features("")))
        return features(feature_name) if separator else None

    def list_candidates(self, kinds: Sequence[str]) -> list["Repository"]:
        """Return the repositories in which a folder of one of these kinds may be, the likeliest first.

        This uses names alone, so a policy loader never sends a request for a repository of answers.
        """
        known_kinds = ALL if self.feature_kind is None else (*ALL, self.feature_kind)
        endings = [get_suffix(kind) for kind in known_kinds if self.id.endswith(get_suffix(kind))]
        stem = self.id.removesuffix(max(endings, key=len))

        ids = [stem + get_suffix(kind) for kind in kinds]
        if not self.id.endswith(_ANSWER_SUFFIXES):
            # The name of the dataset itself may end like a kind, as in "cups_lerobot".
            ids = [self.id + get_suffix(kind) for kind in kinds] + ids
            # A repository may also have been renamed, so that its name no longer shows its kind.
            ids.append(self.id)
        return [Repository(repo_id, self.revision) for repo_id in dict.fromkeys(ids)]

    def download_manifest(self) -> Path | None:
        """Download the manifest, and return its folder in the cache. The folder is named after the commit.

        Return None if there is no such repository, or if it has no manifest.
        """
        from huggingface_hub import constants, errors

        with explain_hub_errors(self.id, _FAILURE, self.revision):
            try:
                return self._download_newest_manifest().parent
            except errors.LocalEntryNotFoundError:
                if constants.HF_HUB_OFFLINE:
                    return None
                raise  # An outage must not look like a missing repository.
            except errors.GatedRepoError:
                raise
            except (errors.RepositoryNotFoundError, errors.EntryNotFoundError, errors.HFValidationError):
                return None

    def download(self, names: Iterable[str]) -> None:
        """Download these files into the cache."""
        with explain_hub_errors(self.id, _FAILURE, self.revision):
            download_files(self.id, names, self.revision)

    def _download_newest_manifest(self) -> Path:
        """Download the manifest, and never return an outdated copy.

        After a failed request the client silently returns its cached copy. So where that copy may be
        outdated, the Hub must first tell its newest commit.
        """
        newest_commit = self._ask_for_newest_commit() if self._may_cache_be_outdated() else None
        # Asking by the name of the revision makes the cache remember its commit, for offline mode.
        [manifest] = download_files(self.id, [MANIFEST_FILE], self.revision)
        if newest_commit is not None and manifest.parent.name != newest_commit:
            [manifest] = download_files(self.id, [MANIFEST_FILE], newest_commit)
        return manifest

    def _may_cache_be_outdated(self) -> bool:
        from huggingface_hub import constants, try_to_load_from_cache

        if constants.HF_HUB_OFFLINE:  # The user has asked for the cached version.
            return False
        cached = try_to_load_from_cache(self.id, MANIFEST_FILE, repo_type="dataset", revision=self.revision)
        if not isinstance(cached, str):
            return False
        is_revision_a_commit = Path(cached).parent.name == self.revision
        return not is_revision_a_commit

    def _ask_for_newest_commit(self) -> str | None:
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        url = hf_hub_url(self.id, MANIFEST_FILE, repo_type="dataset", revision=self.revision)
        try:
            return get_hf_file_metadata(url).commit_hash
        except Exception as error:
            if get_http_status(error) in _REFUSALS:
                raise
            cause = "the Hub does not answer, so the cached version may be out of date"
            advice = "Try again, or set HF_HUB_OFFLINE=1 to use the cached version."
            raise DataError(Problem(Path(self.id), cause, advice=advice)) from error


def list_episode_files(files: Mapping[str, object], episodes: Collection[int]) -> list[str]:
    """Return the names of those files of a policy folder that belong to these episodes.

    In every kind of policy folder, the rows have one file for each episode, and so does each camera.
    Sorting the names of such a series puts them in the order of the episodes.
    """
    series: dict[str, list[str]] = defaultdict(list)
    for name in sorted(files):
        if name.startswith(("data/", "videos/")):
            # "videos/top/chunk-000/file-001.mp4" belongs to the series "videos/top".
            series_name = re.sub(r"/chunk-\d+|/[^/]*$", "", name)
            series[series_name].append(name)
    return [names[episode] for names in series.values() for episode in episodes]
