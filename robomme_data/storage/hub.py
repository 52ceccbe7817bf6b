"""Our folders on the Hugging Face Hub. Files go to huggingface_hub's cache, and are read there."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.retries import retrying, status_of
from robomme_data.storage.kinds import ALL, ANALYSIS, LABELLED, features, suffix
from robomme_data.storage.manifest import MANIFEST_FILE

_HUB_ID = re.compile(r"(hf://datasets/)?(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>.+))?", re.ASCII)
_ANSWER_SUFFIXES = (suffix(ANALYSIS), LABELLED)
_DOWNLOADS_AT_ONCE = 8


@dataclass(frozen=True)
class Repository:
    id: str
    revision: str | None = None

    @classmethod
    def parse(cls, source: object, revision: str | None) -> "Repository | None":
        """None unless `source` is spelled `user/name`, with or without `hf://datasets/` and `@revision`."""
        match = _HUB_ID.fullmatch(source) if isinstance(source, str) else None
        if match is None:
            if revision is not None:
                raise UsageError(f"revision is for a Hub id such as user/name, not for {str(source)!r}")
            return None
        named = match["revision"] and unquote(match["revision"])
        if named and revision not in (None, named):
            raise UsageError(f"{source} names a revision already, so leave out revision={revision!r}")
        return cls(match["repo"], named or revision)

    @property
    def feature_kind(self) -> str | None:
        """The kind of feature folder that it is named like."""
        _, found, name = self.id.partition("/")[2].rpartition(suffix(features("")))
        return features(name) if found else None

    def candidates(self, kinds: Sequence[str]) -> list["Repository"]:
        """Where a folder of `kinds` may be, by name alone: answers are not even asked for unless wanted."""
        named = ALL if (own := self.feature_kind) is None else (*ALL, own)
        ending = max((each for each in map(suffix, named) if self.id.endswith(each)), key=len)
        # A dataset's own name may end like a kind, and a repository may have been renamed.
        as_given = [] if self.id.endswith(_ANSWER_SUFFIXES) else [self.id]
        stems = [*as_given, self.id.removesuffix(ending)]
        ids = [stem + suffix(kind) for stem in stems for kind in kinds] + as_given
        return [Repository(each, self.revision) for each in dict.fromkeys(ids)]

    def snapshot(self) -> Path | None:
        """The cache's folder for this revision, named by its commit, with the manifest. None without one."""
        from huggingface_hub import constants, errors

        with self._explained():
            try:
                return self._newest_manifest().parent
            except errors.LocalEntryNotFoundError:
                if not constants.HF_HUB_OFFLINE:
                    raise  # an outage must not look like a missing repository
            except errors.GatedRepoError:
                raise
            except (errors.RepositoryNotFoundError, errors.EntryNotFoundError, errors.HFValidationError):
                pass
        return None

    def download(self, names: Iterable[str]) -> None:
        from concurrent.futures import ThreadPoolExecutor

        with self._explained(), ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            list(pool.map(self._download, names))

    def _newest_manifest(self) -> Path:
        """After one failed request the client would serve its cached copy, which may be out of date."""
        import huggingface_hub as hub

        cached = hub.try_to_load_from_cache(
            self.id, MANIFEST_FILE, repo_type="dataset", revision=self.revision
        )
        is_pinned = isinstance(cached, str) and Path(cached).parent.name == self.revision
        if not isinstance(cached, str) or is_pinned or hub.constants.HF_HUB_OFFLINE:
            return self._download(MANIFEST_FILE)
        url = hub.hf_hub_url(self.id, MANIFEST_FILE, repo_type="dataset", revision=self.revision)
        try:
            newest = retrying(lambda: hub.get_hf_file_metadata(url)).commit_hash
        except Exception as error:
            if status_of(error) in (401, 403, 404):
                raise
            cause = "the Hub does not answer, so the cached version may be out of date"
            advice = "Set HF_HUB_OFFLINE=1 to use it all the same."
            raise DataError(Problem(Path(self.id), cause, advice=advice)) from error
        manifest = self._download(MANIFEST_FILE)  # by the revision's name, which offline mode then knows
        if manifest.parent.name != newest:
            return self._download(MANIFEST_FILE, newest)
        return manifest

    def _download(self, name: str, commit: str | None = None) -> Path:
        from huggingface_hub import hf_hub_download

        revision = commit or self.revision
        return Path(retrying(lambda: hf_hub_download(self.id, name, repo_type="dataset", revision=revision)))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
        except DataError:
            raise
        except errors.GatedRepoError as error:
            advice = "Ask for access on its Hub page, then run `hf auth login`."
            raise DataError(Problem(Path(self.id), "is gated", advice=advice)) from error
        except errors.RevisionNotFoundError as error:
            advice = "A commit belongs to one repository, so name that one in full."
            cause = f"has no revision {self.revision!r}"
            raise DataError(Problem(Path(self.id), cause, advice=advice)) from error
        except Exception as error:  # each release of the client has another HTTP library, with its own errors
            cause = f"is no local folder, and the Hub did not deliver it ({' '.join(str(error).split())})"
            raise DataError(Problem(Path(self.id), cause)) from error


def files_of_episodes(files: Mapping[str, object], episodes: Collection[int]) -> list[str]:
    """In every kind of policy folder, the rows and each camera have a file per episode, sorted by name."""
    series: dict[str, list[str]] = {}
    for name in sorted(files):
        if name.startswith(("data/", "videos/")):
            series.setdefault(re.sub(r"/chunk-\d+|/[^/]*$", "", name), []).append(name)
    return [names[episode] for names in series.values() for episode in episodes]
