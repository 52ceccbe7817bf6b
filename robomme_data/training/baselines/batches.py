"""This module turns samples into the model's tensors. Training and rollout both use it."""

import re
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.history.sampler import Sample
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
        vector[bucket] += 4 * len(terms) ** -0.5  # The counts then have a norm of about 4.
    if point := _POINT.search(text):
        # The edges of the frame become -8 and 8.
        vector[_HASH_BUCKETS:] = [8 * (int(pixels) / _FRAME_CENTER - 1) for pixels in point.groups()]
    return vector


def make_batch(samples: Sequence[Sample], record: BaselineRecord, device: torch.device) -> TensorBatch:
    """Stack the inputs of the model, and also the training targets if the samples have them."""
    if columns.TASK not in samples[0]:
        raise UsageError(f"a baseline reads the instruction, so push {columns.TASK!r} with the observation")
    feature_keys = [columns.features(camera) for camera in record.cameras]
    history_key = columns.history(feature_keys[0])

    batch = {}
    for key in (columns.STATE, *feature_keys, history_key, columns.ACTION, columns.ACTION_MASK):
        if key in samples[0]:
            batch[key] = _stack([sample[key] for sample in samples]).to(device, torch.float32)
    for key in (columns.HISTORY_STEPS, columns.HISTORY_POSITIONS):
        if key in samples[0]:
            batch[key] = _stack([sample[key] for sample in samples]).to(device)
    for key in (columns.TASK, SUBTASK):
        if key in samples[0]:
            batch[key] = _stack([encode_text(str(sample[key])) for sample in samples]).to(device)
    if record.settings.memory in _SUBGOAL_LABELS:
        subgoals = [_find_subgoal(sample, record.settings.memory) for sample in samples]
        batch[SUBGOAL] = _stack([encode_text(subgoal) for subgoal in subgoals]).to(device)
    return batch


def _stack(arrays: Sequence[NDArray[np.generic]]) -> Tensor:
    return torch.from_numpy(np.stack(arrays))


def _find_subgoal(sample: Sample, memory: str) -> str:
    keys = _SUBGOAL_LABELS[memory]
    for key in keys:
        if key in sample:
            return str(sample[key]).lower()
    raise UsageError(
        f"{memory} is an oracle that needs {keys[0]}, and this sample has none. In training, the subgoal "
        "comes from RoboMME's labels. At rollout, MME-VLA's evaluator sends it to `serve --oracle`"
    )
