"""Refusing a size that cannot fit into this machine's memory, before anything is allocated."""

import os

from robomme_data.core.errors import UsageError
from robomme_data.core.wording import byte_size

_ASSUMED_MEMORY = 16 << 30  # on Windows, which has no sysconf


def require_memory(what: str, size: int, advice: str, share: float = 1) -> None:
    """Refuse `what` if its `size` in bytes is more than this share of the memory."""
    memory = _ASSUMED_MEMORY
    if hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if size > share * memory:
        raise UsageError(
            f"{what} takes {byte_size(size)}, too large for {byte_size(memory)} of memory; {advice}"
        )
