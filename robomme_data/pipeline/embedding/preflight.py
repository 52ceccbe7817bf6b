"""Checks that `embed`'s batches fit into memory, and that its features fit on the disk."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from robomme_data.core.files import require_disk_space
from robomme_data.core.media.encoders import MODEL, RESIZE, EncoderRecord
from robomme_data.core.memory import require_memory
from robomme_data.pipeline.embedding.feature_writer import FeatureWriter
from robomme_data.storage.store import Store

_FLOAT32_PIXEL_BYTES = 3 * 4
_DISK_ADVICE = "Free some, choose another disk with --out, or write less with --cameras or --grid."


def require_memory_for_batches(record: EncoderRecord, store: Store, batch_size: int, threads: int) -> None:
    """Raise `UsageError` if the batches cannot fit into memory. What a model needs inside is not counted."""
    lengths = [episode.length for episode in store.info.episodes]
    batch_frames = min(batch_size, max(lengths))
    prefetched_frames = min(threads * batch_frames, sum(lengths) * len(record.shapes))
    frame_bytes = max(map(math.prod, record.frame_shapes.values()))
    feature_bytes = max(map(math.prod, record.shapes.values())) * np.dtype(record.dtype).itemsize

    needed = prefetched_frames * frame_bytes + 2 * batch_frames * feature_bytes
    if record.settings["type"] == RESIZE:  # It runs on the decoding threads, so its results wait too.
        needed += prefetched_frames * feature_bytes
    if record.settings["type"] == MODEL:  # Its input exists twice, before and after it is normalised.
        input_bytes = record.settings["height"] * record.settings["width"] * _FLOAT32_PIXEL_BYTES
        needed += 2 * batch_frames * input_bytes
    work = f"encoding {store.info.name} with --batch-size {batch_size:,} and --threads {threads:,}"
    require_memory(work, needed, "lower those, --image-size or --grid")


def require_space_for_features(writers: Sequence[FeatureWriter]) -> None:
    """Raise `DataError` if some disk cannot hold the features of all the folders on it."""
    bytes_by_disk: Counter[int] = Counter()
    folder_by_disk = {}
    for writer in writers:
        folder = writer.path if writer.path.exists() else writer.path.parent
        disk = folder.stat().st_dev
        bytes_by_disk[disk] += writer.count_bytes_to_add()
        folder_by_disk[disk] = folder
    for disk, folder in folder_by_disk.items():
        require_disk_space(folder, bytes_by_disk[disk], _DISK_ADVICE)
