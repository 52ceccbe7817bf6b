"""This module saves and restores a baseline's weights, and runs a finished checkpoint as a policy."""

import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim import Optimizer

from robomme_data.core import columns
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import write_atomically
from robomme_data.core.media.pretrained import choose_device
from robomme_data.history.sampler import Sample
from robomme_data.training.baselines.batches import make_batch
from robomme_data.training.baselines.model import BaselineModel
from robomme_data.training.baselines.record import WEIGHTS_FILE, BaselineRecord

_STEP_KEY = "step"
# The optimizer's state is stored by the position of its weight, as in "optimizer.3.exp_avg".
_OPTIMIZER_PREFIX = "optimizer."


def save_checkpoint(
    folder: Path, model: BaselineModel, step: int, optimizer: Optimizer | None = None
) -> None:
    """Write the weights, the number of steps trained and the optimizer's state.

    They share one file, so that after an interruption they still belong to the same step.
    """
    tensors = {_STEP_KEY: torch.tensor(step), **model.state_dict()}
    if optimizer is not None:
        for position, state in optimizer.state_dict()["state"].items():
            for name, tensor in state.items():
                tensors[f"{_OPTIMIZER_PREFIX}{position}.{name}"] = tensor
    on_cpu = {key: tensor.cpu() for key, tensor in tensors.items()}
    write_atomically(folder / WEIGHTS_FILE, safetensors.torch.save(on_cpu))


def restore_checkpoint(folder: Path, model: BaselineModel, optimizer: Optimizer | None = None) -> int:
    """Load the checkpoint, if there is one, and return the number of steps that it was trained for."""
    path = folder / WEIGHTS_FILE
    if not path.exists():
        return 0
    try:
        tensors = safetensors.torch.load(path.read_bytes())
        step = int(tensors.pop(_STEP_KEY))
        optimizer_state = _pop_optimizer_state(tensors)
        model.load_state_dict(tensors)
    except (safetensors.SafetensorError, KeyError, ValueError, RuntimeError) as error:
        cause = "is damaged, or contains the weights of another model"
        raise DataError(Problem(path, cause, advice="Delete it and train again.")) from error
    if optimizer is not None:
        optimizer.load_state_dict(optimizer.state_dict() | {"state": optimizer_state})
    return step


def _pop_optimizer_state(tensors: dict[str, Tensor]) -> dict[int, dict[str, Tensor]]:
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key in list(tensors):
        if key.startswith(_OPTIMIZER_PREFIX):
            _, position, name = key.split(".")
            state[int(position)][name] = tensors.pop(key)
    return dict(state)


class TrainedPolicy:
    """A finished baseline, as a function from a sample to a chunk of actions."""

    def __init__(self, folder: Path, record: BaselineRecord, device: str | None = None) -> None:
        self._record = record
        self._device = choose_device(device)
        # Building a model draws random weights, which must not advance the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            self._model = BaselineModel(record).to(self._device)
        steps_trained = restore_checkpoint(folder, self._model)
        if steps_trained < record.settings.steps:
            cause = f"has trained {steps_trained:,} of {record.settings.steps:,} steps"
            raise DataError(Problem(folder, cause, advice="Run the same `robomme-data baseline` again."))

    def __call__(self, sample: Sample) -> NDArray[np.float32]:
        """Return the actions for one sample, with shape (horizon, joints)."""
        batch = make_batch([sample], self._record, self._device)
        with torch.inference_mode():
            chunks = self._model.predict_actions(batch, self._make_generator(sample))
        actions: NDArray[np.float32] = chunks[0].cpu().numpy()
        return actions

    def _make_generator(self, sample: Sample) -> torch.Generator:
        """Seed the noise by the current observation, so that two histories are compared on the same noise."""
        keys = [columns.STATE, *self._model.feature_keys]
        observation = b"".join(np.asarray(sample[key]).tobytes() for key in keys)
        return torch.Generator().manual_seed(zlib.crc32(observation))
