"""A source on the Hugging Face Hub. Its files are listed first, and downloaded only when they are needed."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.retries import retrying
from robomme_data.sources.archives import is_archive
from robomme_data.sources.files import File, FileNames, is_litter

# A URI that has been through `Path` has one slash left.
_URI = re.compile(
    r"hf://?datasets/(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>refs/pr/\d+|[^/]+))?(?P<inner>/.*)?"
)
HUB_ROOT = Path("hf:/datasets")
_DOWNLOADS_AT_ONCE = 4


def hub_uri(source: object) -> str | None:
    """The `hf://` address that `source` spells, or None for a local path."""
    text = str(source).replace("\\", "/")  # `Path` turns the slashes round on Windows
    return text if text.startswith("hf:/") else None


class HubSource:
    """`hf://datasets/USER/NAME[@revision][/subfolder]`, at the commit that it names now."""

    def __init__(self, uri: str, names: FileNames) -> None:
        from huggingface_hub import HfApi

        if (match := _URI.fullmatch(uri)) is None:
            raise UsageError(f"a Hub source is hf://datasets/USER/NAME[@revision][/subfolder], not {uri!r}")
        self._repo, inner = match["repo"], PurePosixPath((match["inner"] or "").strip("/"))
        self._root = HUB_ROOT / self._repo
        self.path = self._root / inner
        folder = inner.parent if names.role(inner) or is_archive(inner) else inner
        folder = folder.parent if folder.name == "data" else folder  # sidecars lie beside that one
        revision = match["revision"] and unquote(match["revision"])
        with self._explained():
            self.commit = retrying(lambda: HfApi().dataset_info(self._repo, revision=revision)).sha
            self.files = retrying(lambda: self._list(folder))  # sizes, by path

    def download(self, files: Sequence[File]) -> None:
        """Into huggingface_hub's cache, where each file is then read."""
        from huggingface_hub import hf_hub_download

        def download(file: File) -> None:
            name = file.path.relative_to(self._root).as_posix()
            file.copy = Path(
                retrying(lambda: hf_hub_download(self._repo, name, repo_type="dataset", revision=self.commit))
            )

        with self._explained(), ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            list(pool.map(download, files))

    def _list(self, folder: PurePosixPath) -> dict[Path, int]:
        """Page by page: the list that comes with a repository's info is cut short without a word."""
        from huggingface_hub import HfApi, errors
        from huggingface_hub.hf_api import RepoFile

        entries = HfApi().list_repo_tree(
            self._repo,
            "/".join(folder.parts) or None,
            recursive=True,
            revision=self.commit,
            repo_type="dataset",
        )
        try:
            sizes = {PurePosixPath(each.path): each.size for each in entries if isinstance(each, RepoFile)}
        except errors.EntryNotFoundError:
            return {}
        return {
            self._root / name: size
            for name, size in sizes.items()
            if not (name.is_absolute() or any(map(is_litter, name.parts)))
        }

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from huggingface_hub import errors

        repo = Path(self._repo)
        try:
            yield
        except errors.HFValidationError as error:
            raise UsageError(str(error)) from error
        except errors.RevisionNotFoundError as error:
            raise DataError(Problem(repo, "has no such revision")) from error
        except errors.RepositoryNotFoundError as error:
            advice = "If it is private or gated, get access and run `hf auth login`."
            raise DataError(Problem(repo, "no such dataset on the Hub for you", advice=advice)) from error
        except Exception as error:  # each release of the client has another HTTP library, with its own errors
            cause = f"could not be fetched ({' '.join(str(error).split())})"
            raise DataError(Problem(repo, cause, advice="Run the same command to go on.")) from error
