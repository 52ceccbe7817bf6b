"""The limit on the disk space that all caches in a root take together."""

import math
import os
import threading
from dataclasses import dataclass
from pathlib import Path

from robomme_data.core.errors import UsageError
from robomme_data.core.files import measure_free_space
from robomme_data.storage.frame_cache.inventory import list_caches

LIMIT_VARIABLE = "ROBOMME_DATA_CACHE_GB"

_BYTES_PER_GB = 10**9
# A build measures the caches again each time it has written this share of the limit.
_SHARE_BETWEEN_MEASUREMENTS = 0.01


@dataclass(frozen=True)
class DiskUsage:
    """The bytes that the caches in a root take, and the bytes that they may take."""

    taken: int
    limit: int

    @classmethod
    def measure(cls, root: Path) -> "DiskUsage":
        """Measure a root. The limit is `$ROBOMME_DATA_CACHE_GB`, or half of the space without the caches."""
        taken = sum(cache.measure_size() for cache in list_caches(root))
        available = measure_free_space(root) + taken
        chosen_limit = _read_chosen_limit()
        limit = available // 2 if chosen_limit is None else min(chosen_limit, available)
        return cls(taken, limit)

    @property
    def room(self) -> int:
        """The bytes that may still be added."""
        return max(0, self.limit - self.taken)


class DiskBudget:
    """The room that is left during a build, while other runs may fill other caches in the same root."""

    def __init__(self, root: Path, usage: DiskUsage) -> None:
        self._root = root
        self._usage = usage
        self._bytes_since_measurement = 0
        self._lock = threading.Lock()

    def try_spend(self, size: int) -> bool:
        """Count `size` bytes as taken if they fit, and return whether they do."""
        with self._lock:
            if self._bytes_since_measurement > _SHARE_BETWEEN_MEASUREMENTS * self._usage.limit:
                self._usage = DiskUsage.measure(self._root)
                self._bytes_since_measurement = 0
            if self._bytes_since_measurement + size > self._usage.room:
                return False
            self._bytes_since_measurement += size
            return True


def _read_chosen_limit() -> int | None:
    text = os.environ.get(LIMIT_VARIABLE)
    if not text:
        return None
    try:
        gigabytes = float(text)
    except ValueError:
        gigabytes = math.nan
    if not 0 <= gigabytes < math.inf:
        raise UsageError(f"{LIMIT_VARIABLE} must be a number of gigabytes, such as 200, not {text!r}")
    return round(gigabytes * _BYTES_PER_GB)
