"""Save and restore a baseline's weights and the state of its training, and run a finished checkpoint."""

import json
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from robomme_data.core import columns
from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.files import write_atomically
from robomme_data.core.media.pretrained import choose_device
from robomme_data.history.normalization import Normalization, Scaling
from robomme_data.history.sampler import Sample
from robomme_data.training.baselines.model import BaselineModel
from robomme_data.training.baselines.record import WEIGHTS_FILE, BaselineRecord
from robomme_data.training.baselines.tensors import make_tensors

_STEP_KEY = "step"
# The state of the batches is stored as the bytes of its JSON.
_BATCHES_KEY = "batches"
# The optimizer's state is stored by the position of its weight, as in "optimizer.3.exp_avg".
_OPTIMIZER_PREFIX = "optimizer."
# Format 1 stores the normalisation among the weights, as "state.mean", "state.std" and so on.
_FORMAT_1_NAMES = {columns.STATE: "state", columns.ACTION: "action"}


@dataclass(frozen=True)
class Checkpoint:
    """What a checkpoint has besides the weights.

    Attributes:
        step: The number of steps trained.
        normalization: The numbers by which the model's states and actions are normalised.
        optimizer_state: The optimizer's state for each weight, by its position. It is empty after training.
        batches_state: The `state_dict` of the batches. It is empty after training, and if a release with
            format 1 wrote the file.
    """

    step: int
    normalization: Normalization
    optimizer_state: dict[int, dict[str, Tensor]] = field(default_factory=dict)
    batches_state: dict[str, Any] = field(default_factory=dict)


def save_checkpoint(
    folder: Path, record: BaselineRecord, model: BaselineModel, checkpoint: Checkpoint
) -> None:
    """Write the weights and the rest. They share one file, so they are always of the same step."""
    tensors = {_STEP_KEY: torch.tensor(checkpoint.step), **model.state_dict()}
    for position, state in checkpoint.optimizer_state.items():
        for name, tensor in state.items():
            tensors[f"{_OPTIMIZER_PREFIX}{position}.{name}"] = tensor
    if checkpoint.batches_state:
        content = json.dumps(checkpoint.batches_state).encode()
        tensors[_BATCHES_KEY] = torch.tensor(list(content), dtype=torch.uint8)
    if record.format == 1:
        for key, name in _FORMAT_1_NAMES.items():
            scaling = checkpoint.normalization.scalings[key]
            tensors[f"{name}.mean"] = torch.tensor(scaling.center)
            tensors[f"{name}.std"] = torch.tensor(scaling.scale)
    on_cpu = {key: tensor.cpu() for key, tensor in tensors.items()}
    write_atomically(folder / WEIGHTS_FILE, safetensors.torch.save(on_cpu))


def restore_checkpoint(folder: Path, record: BaselineRecord, model: BaselineModel) -> Checkpoint | None:
    """Load the weights into `model`, and return the rest. Return None if nothing has been saved yet."""
    path = folder / WEIGHTS_FILE
    if not path.exists():
        return None
    try:
        tensors = safetensors.torch.load(path.read_bytes())
        checkpoint = Checkpoint(
            step=int(tensors.pop(_STEP_KEY)),
            normalization=record.normalization or _pop_format_1_normalization(tensors),
            optimizer_state=_pop_optimizer_state(tensors),
            batches_state=_pop_batches_state(tensors),
        )
        model.load_state_dict(tensors)
    except (safetensors.SafetensorError, KeyError, ValueError, RuntimeError, UsageError) as error:
        cause = "is damaged, or contains the weights of another model"
        raise DataError(Problem(path, cause, advice="Delete it and train again.")) from error
    return checkpoint


def _pop_format_1_normalization(tensors: dict[str, Tensor]) -> Normalization:
    """Return the normalisation that format 1 stored among the weights.

    Each action of a chunk had its own mean. So the scaling of the actions is that of a flattened chunk.
    """
    scalings = {}
    for key, name in _FORMAT_1_NAMES.items():
        mean = tensors.pop(f"{name}.mean")
        std = tensors.pop(f"{name}.std").expand_as(mean)
        scalings[key] = Scaling(tuple(mean.flatten().tolist()), tuple(std.flatten().tolist()))
    return Normalization("standard", scalings)


def as_rows(values: NDArray[np.float32], scaling: Scaling) -> NDArray[np.float32]:
    """Return the values as rows that fit the scaling. In format 1, a row of actions is a whole chunk."""
    return values.reshape(-1, len(scaling.center))


def _pop_batches_state(tensors: dict[str, Tensor]) -> dict[str, Any]:
    if _BATCHES_KEY not in tensors:
        return {}
    state: dict[str, Any] = json.loads(tensors.pop(_BATCHES_KEY).numpy().tobytes())
    return state


def _pop_optimizer_state(tensors: dict[str, Tensor]) -> dict[int, dict[str, Tensor]]:
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key in list(tensors):
        if key.startswith(_OPTIMIZER_PREFIX):
            _, position, name = key.split(".")
            state[int(position)][name] = tensors.pop(key)
    return dict(state)


class TrainedPolicy:
    """A finished baseline, as a function from a sample to a chunk of actions.

    Both are in recorded units. The policy applies the normalisation of its training, and undoes it.
    """

    def __init__(self, folder: Path, record: BaselineRecord, device: str | None = None) -> None:
        self._record = record
        self._device = choose_device(device)
        # Building a model draws random weights, which must not advance the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            self._model = BaselineModel(record).to(self._device)
        checkpoint = restore_checkpoint(folder, record, self._model)
        if checkpoint is None or checkpoint.step < record.settings.steps:
            steps_trained = 0 if checkpoint is None else checkpoint.step
            cause = f"has trained {steps_trained:,} of {record.settings.steps:,} steps"
            raise DataError(Problem(folder, cause, advice="Run the same `robomme-data baseline` again."))
        self._state_scaling = checkpoint.normalization.scalings[columns.STATE]
        self._action_scaling = checkpoint.normalization.scalings[columns.ACTION]

    def __call__(self, sample: Sample) -> NDArray[np.float32]:
        """Return the actions for one sample, with shape (horizon, joints)."""
        batch: Sample = {key: [value] for key, value in sample.items()}
        batch[columns.STATE] = self._state_scaling.apply(np.asarray(batch[columns.STATE]))
        tensors = make_tensors(batch, self._record, self._device)
        with torch.inference_mode():
            (chunk,) = self._model.predict_actions(tensors, self._make_generator(sample)).cpu().numpy()
        rows = as_rows(chunk, self._action_scaling)
        return self._action_scaling.undo(rows).reshape(self._model.chunk_shape)

    def _make_generator(self, sample: Sample) -> torch.Generator:
        """Seed the noise by the current observation, so that two histories are compared on the same noise."""
        keys = [columns.STATE, *self._model.feature_keys]
        observation = b"".join(np.asarray(sample[key]).tobytes() for key in keys)
        return torch.Generator().manual_seed(zlib.crc32(observation))
