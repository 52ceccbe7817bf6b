"""The training loop of a baseline.

A checkpoint has the state of the batches, and the noise of a step depends only on the training seed and the
step's number. So a resumed run gives the same weights as a run that was never interrupted.
"""

import math
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.core.media.pretrained import choose_device
from robomme_data.core.processes import Progress
from robomme_data.history.normalization import Normalization
from robomme_data.history.sampler import Sample
from robomme_data.loading.windows import Windows
from robomme_data.training.baselines.checkpoint import (
    Checkpoint,
    as_rows,
    restore_checkpoint,
    save_checkpoint,
)
from robomme_data.training.baselines.model import BaselineModel
from robomme_data.training.baselines.record import BaselineRecord
from robomme_data.training.baselines.tensors import SUBTASK, TensorBatch, make_tensors

_STEPS_BETWEEN_SAVES = 100
_SAMPLES_FOR_STATISTICS = 256
# The learning rate rises during the first share of the steps, and falls to 0 during the last share.
_WARM_UP_SHARE = 0.05
_DECAY_SHARE = 1 / 3
# These are usual settings for a small transformer.
_ADAM_BETAS = (0.9, 0.98)
_WEIGHT_DECAY = 0.05
_MAX_GRADIENT_NORM = 1


def train(
    folder: Path,
    record: BaselineRecord,
    windows: Windows,
    normalization: Normalization,
    weights: NDArray[np.float64],
    device_name: str | None,
    progress: Progress,
) -> None:
    """Train the model that `record` describes, from the checkpoint in `folder` if there is one.

    Args:
        folder: The folder of the run.
        record: The record in that folder.
        windows: The normalised windows of the training episodes.
        normalization: The normalisation of those windows.
        weights: How often each sample is drawn.
        device_name: The torch device. None chooses one.
        progress: Is called with the steps trained in this call and their total.
    """
    settings = record.settings
    device = choose_device(device_name)
    model, optimizer = _make_model_and_optimizer(record, device)
    checkpoint = restore_checkpoint(folder, record, model)
    first_step = 0 if checkpoint is None else checkpoint.step
    if first_step >= settings.steps:
        return
    model_normalization = normalization if checkpoint is None else checkpoint.normalization

    batches = windows.batches(settings.batch_size, seed=settings.seed, weights=weights)
    if checkpoint is None:
        as_in_training = _read_for_statistics(model, record, windows, weights, device)
        uniform = _read_for_statistics(model, record, windows, None, device)
        model.fit_statistics(as_in_training, uniform)
    else:
        optimizer.load_state_dict(optimizer.state_dict() | {"state": checkpoint.optimizer_state})
        if checkpoint.batches_state:
            batches.load_state_dict(checkpoint.batches_state)

    steps = range(first_step, settings.steps)
    endless_batches = chain.from_iterable(repeat(batches))  # Each loop over `batches` gives the next epoch.
    progress(0, len(steps))
    for step, batch in zip(steps, endless_batches, strict=False):
        if model_normalization != normalization:
            _renormalize(batch, normalization, model_normalization)
        _take_step(model, optimizer, make_tensors(batch, record, device), step)
        steps_done = step + 1
        if steps_done == settings.steps:
            save_checkpoint(folder, record, model, Checkpoint(steps_done, model_normalization))
        elif steps_done % _STEPS_BETWEEN_SAVES == 0:
            optimizer_state = optimizer.state_dict()["state"]
            unfinished = Checkpoint(steps_done, model_normalization, optimizer_state, batches.state_dict())
            save_checkpoint(folder, record, model, unfinished)
        progress(steps_done - first_step, len(steps))


def _renormalize(batch: Sample, given: Normalization, wanted: Normalization) -> None:
    """Convert a batch's states and actions to the normalisation with which a run of format 1 started."""
    for key in (columns.STATE, columns.ACTION):
        recorded = given.scalings[key].undo(batch[key])
        scaling = wanted.scalings[key]
        batch[key] = scaling.apply(as_rows(recorded, scaling)).reshape(recorded.shape)


def _make_model_and_optimizer(
    record: BaselineRecord, device: torch.device
) -> tuple[BaselineModel, torch.optim.Optimizer]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(record.settings.seed)
        model = BaselineModel(record).to(device)
    can_fuse = torch.__version__ >= "2.4"
    optimizer = torch.optim.AdamW(
        model.parameters(), betas=_ADAM_BETAS, weight_decay=_WEIGHT_DECAY, fused=can_fuse
    )
    return model, optimizer


def _read_for_statistics(
    model: BaselineModel,
    record: BaselineRecord,
    windows: Windows,
    weights: NDArray[np.float64] | None,
    device: torch.device,
) -> TensorBatch:
    """Return the current features and the subtasks of some random samples."""
    # The histories of all these samples might not fit into memory, so the batches have the usual size.
    batch_size = record.settings.batch_size
    batch_count = math.ceil(_SAMPLES_FOR_STATISTICS / batch_size)
    parts: dict[str, list[torch.Tensor]] = {key: [] for key in (*model.feature_keys, SUBTASK)}
    for batch in islice(windows.batches(batch_size, seed=0, weights=weights), batch_count):
        tensors = make_tensors(batch, record, device)
        for key, values in parts.items():
            values.append(tensors[key])
    return {key: torch.cat(values) for key, values in parts.items()}


def _take_step(model: BaselineModel, optimizer: torch.optim.Optimizer, batch: TensorBatch, step: int) -> None:
    """Update the weights by the loss of one batch."""
    settings = model.settings
    (noise_seed,) = np.random.SeedSequence([settings.seed, step]).generate_state(1)
    loss = model.compute_loss(batch, torch.Generator().manual_seed(int(noise_seed)))
    if not loss.isfinite():
        raise UsageError(f"the loss is not finite at step {step}. Try a lower --learning-rate")

    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), _MAX_GRADIENT_NORM)
    share_done = (step + 0.5) / settings.steps  # The middle of the step is taken, so that no rate is 0.
    for group in optimizer.param_groups:
        group["lr"] = settings.learning_rate * _compute_rate_factor(share_done)
    optimizer.step()


def _compute_rate_factor(share_done: float) -> float:
    """Return the share of the peak learning rate."""
    warm_up = share_done / _WARM_UP_SHARE
    decay = (1 - share_done) / _DECAY_SHARE
    return min(warm_up, 1, decay)
