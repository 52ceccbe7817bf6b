"""One episode as an Arrow IPC stream, the format that `datasets` maps without a copy."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.features import Extra, Features
from robomme_data.core.trajectory import Tables, Trajectory
from robomme_data.media.png import encode_png
from robomme_data.writers.arrow_columns import image_array, number_array, record_batch, text_array


@dataclass(frozen=True)
class Stamp:
    """The part of a shard that can change without touching a pixel."""

    episode_index: int
    task: str
    fps: int

    def arrays(self, start: int, stop: int) -> dict[str, pa.Array]:
        steps = np.arange(start, stop, dtype=np.int64)
        return {
            columns.TASK: text_array([self.task] * len(steps)),
            columns.EPISODE_INDEX: number_array(np.full_like(steps, self.episode_index)),
            columns.FRAME_INDEX: number_array(steps),
            columns.TIMESTAMP: number_array((steps / self.fps).astype(np.float32)),
        }


def shard_batch(
    trajectory: Trajectory,
    tables: Tables,
    features: Features,
    stamp: Stamp,
    rows: range,
    images: Mapping[str, Sequence[bytes]],
) -> pa.RecordBatch:
    arrays = {columns.image(camera): image_array(frames) for camera, frames in images.items()}
    arrays[columns.STATE] = number_array(tables.state[rows.start : rows.stop])
    arrays[columns.ACTION] = number_array(tables.action[rows.start : rows.stop])
    arrays |= stamp.arrays(rows.start, rows.stop)
    if features.has_video_demo:
        arrays[columns.IS_VIDEO_DEMO] = number_array(tables.is_video_demo[rows.start : rows.stop])
    for extra in features.extras:
        arrays[extra.column] = _extra_array(extra, trajectory.extras[extra.column](rows.start, rows.stop))
    return record_batch(arrays)


def is_stored_as_png(extra: Extra) -> bool:
    return extra.column.startswith(columns.DEPTH_PREFIX) and extra.dtype in ("int16", "uint16")


def _extra_array(extra: Extra, values: NDArray[Any]) -> pa.Array:
    if is_stored_as_png(extra):
        return image_array([encode_png(depth) for depth in values.view(np.uint16)])
    return number_array(values)


def write_shard(path: Path, batches: Iterable[pa.RecordBatch]) -> None:
    with pa.OSFile(str(path), "wb") as file:
        stream = None
        for batch in batches:
            stream = stream or pa.ipc.new_stream(file, batch.schema)
            stream.write_batch(batch)
        if stream:
            stream.close()


def restamp_shard(source: Path, target: Path, stamp: Stamp) -> None:
    """Copy a shard under another stamp, giving the bytes that a fresh conversion would."""

    def restamped(batches: Iterable[pa.RecordBatch]) -> Iterable[pa.RecordBatch]:
        start = 0
        for batch in batches:
            arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
            yield record_batch(arrays | stamp.arrays(start, start + len(batch)))
            start += len(batch)

    with pa.OSFile(str(source)) as file:
        write_shard(target, restamped(pa.ipc.open_stream(file)))
