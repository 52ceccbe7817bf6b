"""Turn a batch of arrays and texts into the model's tensors, in training and at rollout."""

import re
import zlib
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.training.baselines.options import RECURRENT_MEMORIES
from robomme_data.training.baselines.record import BaselineRecord

TensorBatch = dict[str, Tensor]

SUBGOAL = "subgoal"
SUBTASK = "label.subtask"

# A text becomes a count for each hash bucket, followed by the row and the column of a point.
_HASH_BUCKETS = 1024
TEXT_WIDTH = _HASH_BUCKETS + 2

# A grounded subgoal names a pixel, as in "pick up the cube at <102, 87>".
_POINT = re.compile(r"<\s*(\d{1,9})\s*,\s*(\d{1,9})\s*>")
_FRAME_CENTER = 128  # RoboMME's frames have 256x256 pixels.
# The layer that embeds a text starts with small weights. These sizes make a text and its point count anyway.
_COUNTS_NORM = 4
_POINT_AT_EDGE = 8

# An oracle takes its subgoal from the first of these labels that a sample has.
_SUBGOAL_LABELS = {
    "simple-subgoal": ("label.simple_subgoal", SUBTASK),
    "grounded-subgoal": ("label.grounded_subgoal",),
}


@lru_cache(maxsize=4096)
def encode_text(text: str) -> NDArray[np.float32]:
    """Return a vector of the text's hashed words, hashed word pairs and first point.

    This stands in for a language model.
    """
    words = re.findall(r"\w+", _POINT.sub("", text).lower())
    word_pairs = [" ".join(pair) for pair in pairwise(words)]
    terms = words + word_pairs
    vector = np.zeros(TEXT_WIDTH, np.float32)
    for term in terms:
        bucket = zlib.crc32(term.encode()) % _HASH_BUCKETS
        vector[bucket] += _COUNTS_NORM * len(terms) ** -0.5
    if point := _POINT.search(text):
        vector[_HASH_BUCKETS:] = [
            _POINT_AT_EDGE * (int(pixel) / _FRAME_CENTER - 1) for pixel in point.groups()
        ]
    return vector


def make_tensors(batch: Mapping[str, Any], record: BaselineRecord, device: torch.device) -> TensorBatch:
    """Return the inputs of the model, and also the training targets if the batch has them.

    Args:
        batch: For each key of a sample, an array or a list with one entry for each sample.
        record: The description of the model.
        device: Where the tensors go.
    """
    if columns.TASK not in batch:
        raise UsageError(f"a baseline reads the instruction, so push {columns.TASK!r} with the observation")
    memory = record.settings.memory
    feature_keys = [columns.features(camera) for camera in record.cameras]
    history_key = columns.history(columns.features(record.history_camera))
    float_keys = [columns.STATE, *feature_keys, history_key, columns.ACTION, columns.ACTION_MASK]
    integer_keys = [columns.HISTORY_STEPS, columns.HISTORY_POSITIONS]

    arrays = {key: np.asarray(batch[key]) for key in float_keys + integer_keys if key in batch}
    if memory in RECURRENT_MEMORIES:
        slots = _find_used_slots(arrays[columns.HISTORY_STEPS])
        for key in (history_key, columns.HISTORY_STEPS):
            arrays[key] = arrays[key][:, slots]
    for key in (columns.TASK, SUBTASK):
        if key in batch:
            arrays[key] = np.stack([encode_text(str(text)) for text in batch[key]])
    if memory in _SUBGOAL_LABELS:
        arrays[SUBGOAL] = np.stack([encode_text(text) for text in _find_subgoals(batch, memory)])

    tensors = {}
    for key, array in arrays.items():
        dtype = torch.int64 if key in integer_keys else torch.float32
        tensors[key] = torch.from_numpy(array).to(device, dtype)
    return tensors


def _find_used_slots(steps: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the slots that are not padding in every sample, and at least one. `steps` is (batch, slots).

    Padding does not change a recurrent memory, but a slot of padding costs as much time as a frame.
    """
    is_used = (steps >= 0).any(axis=0)
    return np.flatnonzero(is_used) if is_used.any() else np.zeros(1, np.int64)


def _find_subgoals(batch: Mapping[str, Any], memory: str) -> list[str]:
    keys = _SUBGOAL_LABELS[memory]
    for key in keys:
        if key in batch:
            return [str(text).lower() for text in batch[key]]
    raise UsageError(
        f"{memory} is an oracle that needs {keys[0]}, and this sample has none. In training, the subgoal "
        "comes from RoboMME's labels. At rollout, MME-VLA's evaluator sends it to `serve --oracle`"
    )
