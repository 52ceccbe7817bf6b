"""The whole policy: tokens in, a chunk of actions out, by flow matching."""

import math

import torch
from torch import Tensor, nn

from robomme_data.core import columns
from robomme_data.training.baselines.batches import SUBGOAL, SUBTASK, TEXT_WIDTH, Batch
from robomme_data.training.baselines.layers import Module, feed_forward, small_linear, waves
from robomme_data.training.baselines.memory import Camera, Memory
from robomme_data.training.baselines.record import ORACLES, Record
from robomme_data.training.baselines.transformer import Prefix, Tokens, Transformer

_EULER_STEPS = 10
_MOST_ACTION_TOKENS = 4
_SMALLEST_STD = 0.05  # of the largest, so that the noise of a joint that rests is not blown up


class Normaliser(Module):
    """With a mean for each entry, and a deviation for each dimension of the last axis."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("std", torch.ones(shape[-1]))

    def measure(self, values: Tensor) -> None:
        self.mean.copy_(values.mean(0))
        std = (values - self.mean).square().flatten(0, -2).mean(0).sqrt()
        self.std.copy_(std.clamp(min=_SMALLEST_STD * std.max().item() if std.max() > 1e-6 else 1))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std


class Model(Module):
    def __init__(self, record: Record) -> None:
        super().__init__()
        self.settings = settings = record.settings
        width, shapes = settings.width, list(record.cameras.values())
        self.chunk_shape = settings.action_horizon, record.action_width
        self.state, self.action = Normaliser(record.state_width), Normaliser(*self.chunk_shape)
        self.feature_keys = [columns.features(camera) for camera in record.cameras]
        self.history_key = columns.history(self.feature_keys[0])
        self.cameras = nn.ModuleList(Camera(shape, settings.grid) for shape in shapes)
        self.memory = (
            Memory(settings.memory, Camera(shapes[0], settings.grid), width) if settings.integration else None
        )

        self.embed_images = nn.ModuleList(nn.Linear(camera.token_width, width) for camera in self.cameras)
        self.image_places = nn.Parameter(0.3 * torch.randn(sum(each.tokens for each in self.cameras), width))
        texts = [columns.TASK, SUBGOAL] if settings.memory in ORACLES else [columns.TASK]
        self.embed_texts = nn.ModuleDict({key: nn.Linear(TEXT_WIDTH, width) for key in texts})
        self.embed_state = nn.Linear(record.state_width, width)

        tokens = math.gcd(settings.action_horizon, _MOST_ACTION_TOKENS)  # each holds consecutive actions
        self.embed_actions = nn.Linear(math.prod(self.chunk_shape) // tokens, width)
        self.action_places = nn.Parameter(0.3 * torch.randn(tokens, width))
        self.embed_time = feed_forward(width, width)
        self.transformer = Transformer(width, settings.depth, settings.integration)
        self.read_actions = nn.Linear(width, self.embed_actions.in_features)
        self.read_subtask = small_linear(width, TEXT_WIDTH, 0, bias=True)
        self.register_buffer("subtask_variance", torch.ones(()))

    def measure(self, drawn: Batch, spread: Batch) -> None:
        """Set the statistics, from samples as training draws them and from samples of all steps."""
        self.action.measure(drawn[columns.ACTION])
        self.read_subtask.bias.data.copy_(drawn[SUBTASK].mean(0))
        self.subtask_variance.copy_(drawn[SUBTASK].var(0).sum().clamp(min=1))
        self.state.measure(spread[columns.STATE])
        for key, camera in zip(self.feature_keys, self.cameras, strict=True):
            camera.measure(drawn[key])
        if self.memory:
            self.memory.camera.measure(spread[self.feature_keys[0]])

    def observe(self, batch: Batch) -> tuple[Prefix, Tokens | None]:
        """All that does not depend on the noisy actions."""
        images = [
            embed(camera.frames(batch[key], 1)[0][:, 0])
            for key, camera, embed in zip(self.feature_keys, self.cameras, self.embed_images, strict=True)
        ]
        text = [embed(batch[key]) for key, embed in self.embed_texts.items()]
        text.append(self.embed_state(self.state(batch[columns.STATE])))
        memory = None
        if self.memory:
            slots = batch[columns.HISTORY_STEPS], batch.get(columns.HISTORY_POSITIONS)
            memory = self.memory(batch[self.history_key], *slots)
        present = torch.cat(images, 1) + self.image_places, torch.stack(text, 1)
        return self.transformer.prefix(memory, *present), memory

    def denoise(
        self, noisy: Tensor, time: Tensor, prefix: Prefix, memory: Tokens | None
    ) -> tuple[Tensor, Tensor]:
        """The clean chunk a and the last tokens, from `time` * noise + (1 - `time`) * a.

        The velocity, noise - a, follows from a. A narrow model could not pass all that noise on itself.
        """
        guess = noisy * (1 - time) / (time**2 + (1 - time) ** 2)  # the best linear one, for unit variance
        tokens = (
            self.embed_actions(guess.reshape(len(noisy), len(self.action_places), -1)) + self.action_places
        )
        when = self.embed_time(waves(10 * time.flatten(), tokens.shape[-1] // 2, 100))
        tokens = self.transformer(tokens, when, prefix, memory)
        return self.read_actions(tokens).view_as(noisy), tokens

    def loss(self, batch: Batch, generator: torch.Generator) -> Tensor:
        def noise(like: Tensor) -> Tensor:
            return torch.randn(like.shape, generator=generator).to(like.device)

        if self.memory and self.settings.history_noise:  # or small details would tell the episodes apart
            past, std = batch[self.history_key], self.settings.history_noise * self.memory.camera.std
            batch = batch | {self.history_key: past.addcmul(noise(past), std)}
        clean, is_real = self.action(batch[columns.ACTION]), batch[columns.ACTION_MASK]
        # Beta(1.5, 1), stretched so that nearly half are pure noise, which cannot give the answer away.
        beta = torch.rand(len(clean), 1, 1, generator=generator).to(clean.device) ** (1 / 1.5)
        time = (1.5 * beta).clamp(0.001, 1)
        predicted, tokens = self.denoise(time * noise(clean) + (1 - time) * clean, time, *self.observe(batch))
        flow = ((predicted - clean).square().mean(-1) * is_real).sum() / is_real.sum()
        # The subtask's words are a second target. They stand in for what a pretrained model knows of objects.
        naming = (self.read_subtask(tokens.mean(1)) - batch[SUBTASK]).square().sum(-1).mean()
        return flow + self.settings.subtask_weight * naming / self.subtask_variance

    def act(self, batch: Batch, generator: torch.Generator) -> Tensor:
        """Follow the flow from noise at time 1 to actions at time 0."""
        state, observed = batch[columns.STATE], self.observe(batch)
        chunk = torch.randn(len(state), *self.chunk_shape, generator=generator).to(state.device)
        for left in range(_EULER_STEPS, 0, -1):
            time = chunk.new_full((len(chunk), 1, 1), left / _EULER_STEPS)
            velocity = (chunk - self.denoise(chunk, time, *observed)[0]) / time
            chunk = chunk - velocity / _EULER_STEPS
        return chunk * self.action.std + self.action.mean
