"""Frames in batches, decoded on threads while the encoder works, and written as arrays."""

import hashlib
import io
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Camera, Pixels
from robomme_data.core.files import Checksum
from robomme_data.storage.formats.features import ArrayFile
from robomme_data.storage.formats.target import Store

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def decoded(store: Store, episode: int, camera: Camera, steps: Sequence[int]) -> Pixels:
    frames = np.empty((len(steps), *camera.shape), np.uint8)
    store.decode(episode, camera.name, list(steps), list(frames), scaled=False)
    return frames


def ahead(
    work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int
) -> Generator[_Result, None, None]:
    """The results in order. Each thread works at most one item ahead, so that memory stays bounded."""
    remaining, pool = iter(items), ThreadPoolExecutor(threads, "robomme-data-decode")
    try:
        pending: deque[Future[_Result]] = deque(
            pool.submit(work, item) for item in islice(remaining, threads)
        )
        while pending:
            result = pending.popleft().result()
            pending.extend(pool.submit(work, item) for item in islice(remaining, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)


def write_array(path: Path, file: ArrayFile, parts: Iterable[NDArray[Any]]) -> Checksum:
    """Write consecutive rows as they come, since an episode's features need not fit into memory."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": np.dtype(file.dtype).str, "fortran_order": False, "shape": file.shape}
    )
    digest = hashlib.sha256(header.getvalue())
    with path.open("wb") as opened:
        opened.write(header.getvalue())
        for part in parts:
            opened.write(part.data)
            digest.update(part.data)
        return Checksum(digest.hexdigest(), opened.tell())
