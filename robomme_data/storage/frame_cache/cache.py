"""`FrameCache` decodes and resizes each frame once, and from then on reads it from a local disk."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.core.errors import warn_user
from robomme_data.core.processes import count_usable_cores
from robomme_data.core.wording import format_count, format_size
from robomme_data.storage.frame_cache.budget import LIMIT_VARIABLE, DiskBudget
from robomme_data.storage.frame_cache.building import TrackBuilder, choose_files_that_fit, make_room
from robomme_data.storage.frame_cache.progress import tell
from robomme_data.storage.frame_cache.reading import TrackReader
from robomme_data.storage.frame_cache.records import CacheRecord
from robomme_data.storage.frame_cache.root import PRIVATE_MODE, ROOT_VARIABLE, choose_root
from robomme_data.storage.frame_cache.tracks import Track, TrackFile
from robomme_data.storage.store import Store

# Each thread keeps up to five files open, and a process may often open only 1,024.
_MAX_DEFAULT_THREADS = 64
_ADVICE = (
    f"Set {ROOT_VARIABLE} to a folder on another disk, or {LIMIT_VARIABLE} to a higher limit. "
    "`robomme-data cache` lists and deletes caches."
)


class FrameCache:
    """The cached frames of any datasets at one image size. Threads and forked processes may share it.

    Args:
        folder: The root, which holds all caches. None chooses it as `choose_root` does.
        image_size: The height and the width to resize to. None keeps the recorded size.
        fast_resize: As in `load_windows`.

    Attributes:
        folder: The root, as an absolute path.
    """

    def __init__(self, folder: Path | None, image_size: tuple[int, int] | None, *, fast_resize: bool) -> None:
        self.folder = choose_root(folder)
        self._image_size = image_size
        self._fast_resize = fast_resize
        self._records: dict[Store, CacheRecord] = {}
        self._files: dict[Track, TrackFile] = {}
        self._reader = TrackReader()

    def build(self, tracks: Iterable[Track], threads: int | None = None) -> None:
        """Write the tracks that are missing. Warn of those that do not fit or cannot be written.

        Args:
            tracks: The tracks that will be read. If not all fit, the earlier ones are preferred.
            threads: How many threads decode. None takes one for each core, up to 64.
        """
        files = [self._locate(track) for track in dict.fromkeys(tracks)]
        missing_files = [file for file in files if not file.is_complete()]
        if not missing_files:
            with suppress(OSError):  # A complete cache may be read-only.
                self._write_records(files)
            return

        threads = threads or min(count_usable_cores(), _MAX_DEFAULT_THREADS)
        try:
            self._write_records(files)
            reason = self._write_files(missing_files, threads)
        except OSError as error:
            reason = f"writing to {self.folder} failed ({error.strerror})"
        _warn_of_uncached_files(files, reason)

    def read(self, track: Track, steps: NDArray[np.int64], out: Pixels) -> bool:
        """Fill `out` with a track's frames, and return True. If the track is not cached, return False.

        Args:
            track: The camera and the episode.
            steps: The steps, in any order. A negative step gives a black frame.
            out: A C-contiguous array of shape (len(steps), height, width, 3).
        """
        file = self._locate(track)
        if out.shape != (len(steps), *file.array.shape[1:]):
            raise ValueError(f"{len(steps)} frames of {file.path} do not fit an array of shape {out.shape}")
        if not out.flags.c_contiguous:
            raise ValueError("out must be C-contiguous")
        if steps.max(initial=0) >= file.frame_count:
            raise IndexError(f"episode {track.episode} has no step {steps.max()}")
        track.store.require_unchanged()
        return self._reader.read(file, steps, out)

    def _locate(self, track: Track) -> TrackFile:
        if track not in self._files:
            self._files[track] = TrackFile.locate(track, self._describe(track.store), self.folder)
        return self._files[track]

    def _describe(self, store: Store) -> CacheRecord:
        if store not in self._records:
            self._records[store] = CacheRecord.describe(
                store, self._image_size, fast_resize=self._fast_resize
            )
        return self._records[store]

    def _write_records(self, files: Sequence[TrackFile]) -> None:
        for store in dict.fromkeys(file.track.store for file in files):
            self.folder.mkdir(PRIVATE_MODE, parents=True, exist_ok=True)
            self._describe(store).write(self.folder)

    def _write_files(self, files: Sequence[TrackFile], threads: int) -> str:
        """Write the files that fit. Return the reason why any of them may still be missing."""
        caches_in_use = {self.folder / record.key.folder_name for record in self._records.values()}
        usage = make_room(self.folder, _add_sizes(files), caches_in_use)
        chosen_files = choose_files_that_fit(files, usage.room)
        if chosen_files:
            frames = format_count(sum(file.frame_count for file in chosen_files), "frame")
            tell(f"Caching {frames} ({format_size(_add_sizes(chosen_files))}) in {self.folder}")
            TrackBuilder(DiskBudget(self.folder, usage), threads).build(chosen_files)
        if len(chosen_files) < len(files):
            return f"the caches in {self.folder} may take only {format_size(usage.limit)}"
        return f"another run is writing to {self.folder}"


def _add_sizes(files: Iterable[TrackFile]) -> int:
    return sum(file.array.size for file in files)


def _warn_of_uncached_files(files: Sequence[TrackFile], reason: str) -> None:
    uncached_files = [file for file in files if not file.is_complete()]
    if not uncached_files:
        return
    warn_user(
        f"{_count_episodes(uncached_files):,} of {format_count(_count_episodes(files), 'episode')} "
        f"({format_size(_add_sizes(uncached_files))}) are not cached, because {reason}. Their frames are "
        f"decoded for each sample, which is slower and gives the same pixels. {_ADVICE}"
    )


def _count_episodes(files: Iterable[TrackFile]) -> int:
    return len({(file.track.store, file.track.episode) for file in files})
