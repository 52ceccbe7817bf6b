"""Refuse a size that cannot fit into this machine's memory, before anything is allocated."""

import os

from robomme_data.core.errors import UsageError
from robomme_data.core.wording import format_size

_ASSUMED_MEMORY_BYTES = 16 << 30


def require_memory(what: str, size: int, advice: str, share: float = 1) -> None:
    """Raise `UsageError` if `what`, which takes `size` bytes, needs more than this share of the memory."""
    memory = _measure_memory()
    if size > share * memory:
        raise UsageError(
            f"{what} takes {format_size(size)}, too large for {format_size(memory)} of memory; {advice}"
        )


def _measure_memory() -> int:
    if not hasattr(os, "sysconf"):  # Windows does not have this function.
        return _ASSUMED_MEMORY_BYTES
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
