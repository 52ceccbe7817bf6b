"""Read a source that is on the Hugging Face Hub.

Its files are listed first, and each is downloaded only when it is needed.
"""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from robomme_data.core.errors import UsageError
from robomme_data.core.hub import download_files, explain_hub_errors
from robomme_data.sources.archives import is_archive
from robomme_data.sources.files import File, FileNames, is_ignored

# For example "hf://datasets/me/cups@v1/data/swap_T". `Path` reduces the double slash to a single one.
_ADDRESS = re.compile(
    r"hf://?datasets/(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>refs/pr/\d+|[^/]+))?(?P<subpath>/.*)?"
)
_FAILURE = "the download stopped"

HUB_ROOT = Path("hf:/datasets")  # The path of every file on the Hub starts with this.


def as_hub_address(source: object) -> str | None:
    """Return `source` as an `hf://` address, or None if it is a local path."""
    text = str(source).replace("\\", "/")  # On Windows, `Path` turns the slashes into backslashes.
    return text if text.startswith("hf:/") else None


class HubSource:
    """The files at `hf://datasets/USER/NAME[@revision][/subfolder]`.

    They all come from the commit that the address named when this object was made.

    Attributes:
        path: The address as a path, without its revision.
        sizes: The size of each file, by its path. Sidecars that lie just outside `path` are included.
    """

    def __init__(self, address: str, names: FileNames) -> None:
        from huggingface_hub import HfApi

        match = _ADDRESS.fullmatch(address)
        if match is None:
            raise UsageError(
                f"a Hub source is hf://datasets/USER/NAME[@revision][/subfolder], not {address!r}"
            )
        revision = unquote(match["revision"]) if match["revision"] else None
        subpath = PurePosixPath((match["subpath"] or "").strip("/"))
        self._repo_id = match["repo"]
        self._root = HUB_ROOT / self._repo_id
        self.path = self._root / subpath
        with explain_hub_errors(self._repo_id, _FAILURE, revision):
            self._commit = HfApi().dataset_info(self._repo_id, revision=revision).sha
            self.sizes = self._list_sizes(_choose_folder_to_list(subpath, names))

    def download(self, files: Sequence[File]) -> None:
        """Download these files into the cache of huggingface_hub, and point each `File` at its copy."""
        names = [file.path.relative_to(self._root).as_posix() for file in files]
        with explain_hub_errors(self._repo_id, _FAILURE):
            copies = download_files(self._repo_id, names, self._commit)
        for file, copy in zip(files, copies, strict=True):
            file.copy = copy

    def _list_sizes(self, folder: PurePosixPath) -> dict[Path, int]:
        from huggingface_hub import HfApi, errors
        from huggingface_hub.hf_api import RepoFile

        # `dataset_info` lists files too, but the Hub cuts that list short without saying so.
        entries = HfApi().list_repo_tree(
            self._repo_id,
            "/".join(folder.parts) or None,
            recursive=True,
            revision=self._commit,
            repo_type="dataset",
        )
        try:
            files = [entry for entry in entries if isinstance(entry, RepoFile)]
        except errors.EntryNotFoundError:
            return {}

        sizes = {}
        for file in files:
            name = PurePosixPath(file.path)
            if not name.is_absolute() and not any(is_ignored(part) for part in name.parts):
                sizes[self._root / name] = file.size
        return sizes


def _choose_folder_to_list(subpath: PurePosixPath, names: FileNames) -> PurePosixPath:
    """Return the folder that has both the named files and their sidecars."""
    is_file = names.role(subpath) is not None or is_archive(subpath)
    folder = subpath.parent if is_file else subpath
    # The sidecars of a collection lie beside its `data` or `h5` folder.
    return folder.parent if folder.name in ("data", "h5") else folder
