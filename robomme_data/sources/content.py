"""Digests of a recording's content, which tell a file that was only touched from one that changed."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xxhash

from robomme_data.core import columns
from robomme_data.core.trajectory import Tables, Trajectory


class DigestedTrajectory:
    """Read each part of `trajectory` once and in order, in batches of any size, then ask for `digests`."""

    def __init__(self, recorded: Trajectory) -> None:
        self._hashes: dict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
        self.trajectory = replace(
            recorded,
            tables=partial(self._tables, recorded.tables),
            frames={
                camera: replace(series, read=partial(self._rows, columns.image(camera), series.read))
                for camera, series in recorded.frames.items()
            },
            extras={column: partial(self._rows, column, read) for column, read in recorded.extras.items()},
        )

    def digests(self) -> dict[str, str]:
        """By column, for the parts that were read."""
        return {column: content.hexdigest() for column, content in self._hashes.items()}

    def _tables(self, read: Callable[[], Tables]) -> Tables:
        tables = read()
        self._add(columns.STATE, tables.state)
        self._add(columns.ACTION, tables.action)
        self._add(columns.IS_VIDEO_DEMO, tables.is_video_demo)
        return tables

    def _rows(self, column: str, read: Callable[[int, int], Any], start: int, stop: int) -> Any:
        rows = read(start, stop)
        for part in [rows] if isinstance(rows, np.ndarray) else rows:
            self._add(column, part)
        return rows

    def _add(self, column: str, content: Any) -> None:
        self._hashes[column].update(content if isinstance(content, bytes) else np.ascontiguousarray(content))
