"""From samples to the model's tensors, in training and at rollout alike."""

import re
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.history.sampler import Sample
from robomme_data.training.baselines.record import Record

Batch = dict[str, Tensor]

SUBGOAL, SUBTASK = "subgoal", "label.subtask"
_BUCKETS = 1024
TEXT_WIDTH = _BUCKETS + 2

_POINT = re.compile(r"<\s*(\d{1,9})\s*,\s*(\d{1,9})\s*>")
_HALF_FRAME = 128  # of RoboMME's, in pixels
_SUBGOAL_LABELS = {
    "simple-subgoal": ("label.simple_subgoal", SUBTASK),
    "grounded-subgoal": ("label.grounded_subgoal",),
}


@lru_cache(maxsize=4096)
def text_vector(text: str) -> NDArray[np.float32]:
    """In place of a language model: hashed words and pairs of words, and the first point `<row, column>`."""
    vector, words = np.zeros(TEXT_WIDTH, np.float32), re.findall(r"\w+", _POINT.sub("", text).lower())
    terms = [*words, *map(" ".join, pairwise(words))]
    for term in terms:
        vector[zlib.crc32(term.encode()) % _BUCKETS] += 4 * len(terms) ** -0.5
    if point := _POINT.search(text):
        vector[_BUCKETS:] = [8 * (int(pixels) / _HALF_FRAME - 1) for pixels in point.groups()]
    return vector


def batch_of(samples: Sequence[Sample], record: Record, device: Any) -> Batch:
    """The keys that the model reads, and the targets of training if these samples have them."""
    cameras, memory = [columns.features(camera) for camera in record.cameras], record.settings.memory
    floats = [columns.STATE, *cameras, columns.history(cameras[0]), columns.ACTION, columns.ACTION_MASK]
    batch = {
        key: torch.from_numpy(np.stack([sample[key] for sample in samples])).to(device, dtype)
        for keys, dtype in (
            (floats, torch.float32),
            ([columns.HISTORY_STEPS, columns.HISTORY_POSITIONS], None),
        )
        for key in keys
        if key in samples[0]
    }
    if columns.TASK not in samples[0]:
        raise UsageError(f"a baseline reads the instruction, so push {columns.TASK!r} with the observation")
    texts = {columns.TASK: [sample[columns.TASK] for sample in samples]}
    if SUBTASK in samples[0]:
        texts[SUBTASK] = [sample[SUBTASK] for sample in samples]
    if memory in _SUBGOAL_LABELS:
        texts[SUBGOAL] = [_subgoal(sample, memory) for sample in samples]
    for key, own in texts.items():
        batch[key] = torch.from_numpy(np.stack([text_vector(str(text)) for text in own])).to(device)
    return batch


def _subgoal(sample: Sample, memory: str) -> str:
    for key in _SUBGOAL_LABELS[memory]:
        if key in sample:
            return str(sample[key]).lower()
    raise UsageError(
        f"{memory} is an oracle that needs {_SUBGOAL_LABELS[memory][0]}, and this sample has none. "
        "It comes from RoboMME's labels in training, and from MME-VLA's evaluator with `serve --oracle`"
    )
