"""A run's weights as safetensors, and the policy that they make."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import write_atomically
from robomme_data.core.media.pretrained import chosen_device
from robomme_data.history.sampler import Sample
from robomme_data.training.baselines.batches import batch_of
from robomme_data.training.baselines.model import Model
from robomme_data.training.baselines.record import WEIGHTS_FILE, Record

_STEP, _OPTIMIZER = "step", "optimizer."


def save(folder: Path, model: Model, step: int, optimizer: Any = None) -> None:
    """In one file, so that an interruption cannot part the weights from the optimizer's state."""
    tensors = {_STEP: torch.tensor(step), **model.state_dict()}
    for index, state in optimizer.state_dict()["state"].items() if optimizer else ():
        tensors |= {f"{_OPTIMIZER}{index}.{name}": value for name, value in state.items()}
    write_atomically(folder / WEIGHTS_FILE, safetensors.torch.save({k: v.cpu() for k, v in tensors.items()}))


def restore(folder: Path, model: Model, optimizer: Any = None) -> int:
    """Returns the steps that were trained."""
    path = folder / WEIGHTS_FILE
    if not path.exists():
        return 0
    try:
        tensors = safetensors.torch.load(path.read_bytes())
        step, states = int(tensors.pop(_STEP)), dict[int, dict[str, Any]]()
        for key in [key for key in tensors if key.startswith(_OPTIMIZER)]:
            _, index, name = key.split(".")
            states.setdefault(int(index), {})[name] = tensors.pop(key)
        model.load_state_dict(tensors)
    except (safetensors.SafetensorError, KeyError, ValueError, RuntimeError) as error:
        cause = "is damaged, or holds the weights of another model"
        raise DataError(Problem(path, cause, advice="Delete it and train again.")) from error
    if optimizer:
        optimizer.load_state_dict(optimizer.state_dict() | {"state": states})
    return step


class TrainedPolicy:
    """A finished run, as a function from a sample to a chunk of actions."""

    def __init__(self, folder: Path, record: Record, device: str | None = None) -> None:
        self._record, self._device = record, chosen_device(device)
        with torch.random.fork_rng(devices=[]):
            self._model = Model(record).to(self._device)
        if (step := restore(folder, self._model)) < record.settings.steps:
            cause = f"has trained {step:,} of {record.settings.steps:,} steps"
            raise DataError(Problem(folder, cause, advice="Run the same `robomme-data baseline` again."))

    def __call__(self, sample: Sample) -> NDArray[np.float32]:
        # The noise follows from the present alone, so that two histories are compared on the same draw.
        present = (np.asarray(sample[key]).tobytes() for key in (columns.STATE, *self._model.feature_keys))
        generator = torch.Generator().manual_seed(zlib.crc32(b"".join(present)))
        with torch.inference_mode():
            chunks = self._model.act(batch_of([sample], self._record, self._device), generator)
        actions: NDArray[np.float32] = chunks[0].cpu().numpy()
        return actions
