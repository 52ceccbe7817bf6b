"""Large arrays whose memory is used again, once nothing refers to them or to a view of them.

The allocator hands a freed batch back to the kernel, and faulting it in again takes three times as long as
copying frames into it. No lock is taken, since an array may be freed at any point of any thread.
"""

import math
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LINE_BYTES = 64
_MIN_BYTES = 1 << 20
_MAX_SPARE_BYTES = 256 << 20

_spare: dict[int, list[NDArray[np.uint8]]] = {}  # by size


def empty_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Like `np.empty`."""
    if (size := math.prod(shape) * dtype.itemsize) < _MIN_BYTES:
        return np.empty(shape, dtype)
    try:
        block = _spare[size].pop()
    except LookupError:
        block = aligned_bytes(size)
    lease = np.frombuffer(block.data, dtype)  # through a memoryview, so that every view refers to the lease
    weakref.finalize(lease, _take_back, block)
    return lease.reshape(shape)


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    """They start on a cache line. A copy between two such arrays is a tenth faster."""
    block = np.empty(size + _LINE_BYTES, np.uint8)
    return block[-block.ctypes.data % _LINE_BYTES :][:size]


def _take_back(block: NDArray[np.uint8]) -> None:
    held = {size: size * len(blocks) for size, blocks in _spare.copy().items()}
    if sum(held.values()) + block.size <= _MAX_SPARE_BYTES:
        _spare.setdefault(block.size, []).append(block)
    elif not held.get(block.size):  # full of sizes that may never be asked for again
        _spare.clear()


def keep_freed_blocks() -> None:
    """Once glibc has freed a block this large, it keeps smaller ones for reuse, away from the kernel."""
    np.empty(30 << 20, np.uint8)
