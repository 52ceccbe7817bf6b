"""The training loop. Each step's draws follow from its number, so a resumed run equals an unbroken one."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from robomme_data.core.errors import UsageError
from robomme_data.core.media.pretrained import chosen_device
from robomme_data.core.processes import Progress
from robomme_data.history.sampler import Sample
from robomme_data.loading.windows import Windows
from robomme_data.training.baselines.batches import batch_of
from robomme_data.training.baselines.checkpoint import restore, save
from robomme_data.training.baselines.model import Model
from robomme_data.training.baselines.record import Record

_STEPS_BETWEEN_SAVES = 100
_MEASURED_SAMPLES = 256
_WARM_UP = 0.05  # of the steps


def train(
    folder: Path,
    record: Record,
    windows: Windows,
    decisions: Sequence[tuple[int, int]],
    device_name: str | None,
    progress: Progress,
) -> None:
    """`decisions` are the episodes and steps that get the share `focus` of each batch."""
    settings, device = record.settings, chosen_device(device_name)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        model = Model(record).to(device)
    is_fused = torch.__version__ >= "2.4"
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), weight_decay=0.05, fused=is_fused)
    first = restore(folder, model, optimizer)
    if not first:
        drawn = _drawn(windows, decisions, _MEASURED_SAMPLES, settings.focus, np.random.default_rng(0))
        spread = windows[:: math.ceil(len(windows) / _MEASURED_SAMPLES)]
        model.measure(batch_of(drawn, record, device), batch_of(spread, record, device))

    for step in range(first, settings.steps):
        progress(step - first, settings.steps - first)
        draws = np.random.default_rng([settings.seed, step])
        batch = batch_of(
            _drawn(windows, decisions, settings.batch_size, settings.focus, draws), record, device
        )
        loss = model.loss(batch, torch.Generator().manual_seed(int(draws.integers(1 << 32))))
        if not loss.isfinite():
            raise UsageError(f"the loss is not finite at step {step}. Try a lower --learning-rate")
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.param_groups[0]["lr"] = settings.learning_rate * _schedule((step + 0.5) / settings.steps)
        optimizer.step()
        if step + 1 == settings.steps:
            save(folder, model, step + 1)
            progress(step + 1 - first, settings.steps - first)
        elif (step + 1) % _STEPS_BETWEEN_SAVES == 0:
            save(folder, model, step + 1, optimizer)


def _drawn(
    windows: Windows,
    decisions: Sequence[tuple[int, int]],
    count: int,
    focus: float,
    draws: np.random.Generator,
) -> list[Sample]:
    focused = draws.binomial(count, focus) if decisions else 0
    samples = windows[draws.integers(len(windows), size=count - focused)]
    return samples + [windows.at(*decisions[int(draws.integers(len(decisions)))]) for _ in range(focused)]


def _schedule(done: float) -> float:
    """Up, level, and down to zero over the last third."""
    return min(done / _WARM_UP, 1, 3 * (1 - done))
