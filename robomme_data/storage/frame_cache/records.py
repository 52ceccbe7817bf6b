"""What a cache holds. Its key decides the name of its folder, and its record is stored in that folder."""

import platform
from functools import cached_property
from importlib import import_module, metadata
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from robomme_data.core.digests import digest_values
from robomme_data.core.files import ENCODING_VERSION, write_atomically
from robomme_data.core.wording import make_printable
from robomme_data.storage import kinds
from robomme_data.storage.manifest import StoredModel
from robomme_data.storage.store import Store

RECORD_FILE = "cache.json"
FOLDER_PREFIX = "frames-"

_DIGEST_LENGTH = 16


class CacheKey(StoredModel):
    """Everything that decides a cached pixel. It has no path and no list of episodes.

    So copies, splits and subsets of a dataset share one cache, and a new conversion gets a new one.

    Attributes:
        fingerprint: The digest of all files in the dataset's folder.
        kind: The kind of that folder, as in `kinds.py`.
        image_size: The height and the width of the frames. None is the recorded size.
        fast_resize: As in `load_windows`.
        versions: The version of each piece of code that decodes or resizes the frames.
    """

    fingerprint: str
    kind: str
    image_size: tuple[int, int] | None
    fast_resize: bool
    versions: dict[str, str]

    @cached_property
    def folder_name(self) -> str:
        """The name of the cache's folder."""
        return FOLDER_PREFIX + digest_values(self.model_dump())[:_DIGEST_LENGTH]


class CacheRecord(StoredModel):
    """The content of `cache.json`.

    Attributes:
        tool: The mark that tells this file from another program's file of the same name.
        key: What decides the pixels.
        dataset: The dataset's name.
        source: The dataset's folder when the cache was last used.
        cameras: All cameras of the dataset, whether they are cached or not.
    """

    tool: Literal["robomme-data"]
    key: CacheKey
    dataset: str
    source: str
    cameras: tuple[str, ...]

    @classmethod
    def describe(
        cls, store: Store, image_size: tuple[int, int] | None, *, fast_resize: bool
    ) -> "CacheRecord":
        """Return the record of the cache for a store's frames."""
        key = CacheKey(
            fingerprint=store.fingerprint,
            kind=store.folder.kind,
            image_size=image_size,
            fast_resize=fast_resize,
            versions=_list_versions(store.folder.kind, fast_resize=fast_resize),
        )
        return cls(
            tool="robomme-data",
            key=key,
            dataset=store.info.name,
            source=make_printable(str(store.folder.path)),  # JSON cannot hold every byte of a path.
            cameras=tuple(store.schema.camera_names),
        )

    @classmethod
    def read(cls, folder: Path) -> "CacheRecord | None":
        """Return the record in a folder, or None if the folder is not a cache."""
        try:
            return cls.model_validate_json((folder / RECORD_FILE).read_bytes())
        except (OSError, ValidationError):
            return None

    def write(self, root: Path) -> None:
        """Make the cache's folder, and store this record in it unless it is there already."""
        folder = root / self.key.folder_name
        stored = self.read(folder)
        if stored is None or stored.source != self.source:
            write_atomically(folder / RECORD_FILE, self.model_dump_json(indent=1).encode())


def _list_versions(kind: str, *, fast_resize: bool) -> dict[str, str]:
    """Return what could make two installations round a pixel differently."""
    versions = {"encoding": str(ENCODING_VERSION), "processor": platform.machine()}
    versions["pillow"] = import_module("PIL").__version__
    if kind == kinds.ARROW:
        versions["simplejpeg"] = import_module("simplejpeg").__version__
    else:
        versions["ffmpeg"] = str(import_module("av").library_versions)
    if fast_resize:
        versions["cykooz-resizer"] = metadata.version("cykooz-resizer")
    return versions
