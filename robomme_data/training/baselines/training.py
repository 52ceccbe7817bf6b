"""This is the training loop of a baseline.

The random numbers of a training step depend only on the training seed and the step's number. So a resumed run
gives the same weights as a run that was never interrupted.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from robomme_data.core.errors import UsageError
from robomme_data.core.media.pretrained import choose_device
from robomme_data.core.processes import Progress
from robomme_data.history.sampler import Sample
from robomme_data.loading.windows import Windows
from robomme_data.training.baselines.batches import make_batch
from robomme_data.training.baselines.checkpoint import restore_checkpoint, save_checkpoint
from robomme_data.training.baselines.model import BaselineModel
from robomme_data.training.baselines.record import BaselineRecord

_STEPS_BETWEEN_SAVES = 100
_SAMPLES_FOR_STATISTICS = 256
_WARM_UP_SHARE = 0.05


@dataclass(frozen=True)
class TrainingSamples:
    """The samples that a baseline trains on.

    Attributes:
        windows: The windows of the training episodes.
        focus_steps: The episode and the step of each sample at which the policy must decide from memory.
        focus: The share of each batch that is drawn from those samples.
    """

    windows: Windows
    focus_steps: Sequence[tuple[int, int]]
    focus: float

    def draw(self, count: int, rng: np.random.Generator) -> list[Sample]:
        """Draw samples at random, with replacement."""
        focus_count = rng.binomial(count, self.focus) if self.focus_steps else 0
        samples = self.windows[rng.integers(len(self.windows), size=count - focus_count)]
        for _ in range(focus_count):
            episode, step = self.focus_steps[int(rng.integers(len(self.focus_steps)))]
            samples.append(self.windows.at(episode, step))
        return samples


def train(
    folder: Path,
    record: BaselineRecord,
    samples: TrainingSamples,
    device_name: str | None,
    progress: Progress,
) -> None:
    """Train the model that `record` describes, from the checkpoint in `folder` if there is one."""
    settings = record.settings
    device = choose_device(device_name)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        model = BaselineModel(record).to(device)
    can_fuse = torch.__version__ >= "2.4"
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), weight_decay=0.05, fused=can_fuse)
    first_step = restore_checkpoint(folder, model, optimizer)
    if first_step == 0:
        _fit_statistics(model, record, samples, device)

    step_count = settings.steps - first_step
    for step in range(first_step, settings.steps):
        progress(step - first_step, step_count)
        rng = np.random.default_rng([settings.seed, step])
        batch = make_batch(samples.draw(settings.batch_size, rng), record, device)
        generator = torch.Generator().manual_seed(int(rng.integers(1 << 32)))
        loss = model.compute_loss(batch, generator)
        if not loss.isfinite():
            raise UsageError(f"the loss is not finite at step {step}. Try a lower --learning-rate")
        learning_rate = settings.learning_rate * _compute_rate_factor((step + 0.5) / settings.steps)
        _update_weights(model, optimizer, loss, learning_rate)

        steps_done = step + 1
        if steps_done == settings.steps:
            save_checkpoint(folder, model, steps_done)
            progress(step_count, step_count)
        elif steps_done % _STEPS_BETWEEN_SAVES == 0:
            save_checkpoint(folder, model, steps_done, optimizer)


def _fit_statistics(
    model: BaselineModel, record: BaselineRecord, samples: TrainingSamples, device: torch.device
) -> None:
    as_in_training = samples.draw(_SAMPLES_FOR_STATISTICS, np.random.default_rng(0))
    stride = math.ceil(len(samples.windows) / _SAMPLES_FOR_STATISTICS)
    evenly_spaced = samples.windows[::stride]
    model.fit_statistics(
        make_batch(as_in_training, record, device), make_batch(evenly_spaced, record, device)
    )


def _update_weights(
    model: BaselineModel, optimizer: torch.optim.Optimizer, loss: torch.Tensor, learning_rate: float
) -> None:
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    for group in optimizer.param_groups:
        group["lr"] = learning_rate
    optimizer.step()


def _compute_rate_factor(share_done: float) -> float:
    """Return the share of the peak learning rate. It rises to 1, and falls to 0 over the last third."""
    warm_up = share_done / _WARM_UP_SHARE
    decay = 3 * (1 - share_done)
    return min(warm_up, 1, decay)
