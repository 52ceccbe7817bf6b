"""The whole policy: tokens in, a chunk of actions out, by flow matching."""

import math

import torch
from torch import Tensor, nn

from robomme_data import columns
from robomme_data.baselines.batches import SUBGOAL, TEXT_WIDTH, Batch
from robomme_data.baselines.layers import Module, feed_forward, waves
from robomme_data.baselines.memory import Camera, Memory
from robomme_data.baselines.record import ORACLES, Record, Scale
from robomme_data.baselines.transformer import Prefix, Tokens, Transformer

_EULER_STEPS = 10
_MOST_ACTION_TOKENS = 4
_SMALLEST_STD = 0.01  # of the largest, so that the noise of a joint that rests is not blown up


class Normaliser(Module):
    def __init__(self, scale: Scale) -> None:
        super().__init__()
        floor = _SMALLEST_STD * max(scale.std) or 1
        self.register_buffer("mean", torch.tensor(scale.mean), persistent=False)
        self.register_buffer("std", torch.tensor(scale.std).clamp(min=floor), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std


class Model(Module):
    def __init__(self, record: Record) -> None:
        super().__init__()
        settings, width = record.settings, record.settings.width
        self.state = Normaliser(record.statistics["observation.state"])
        self.action = Normaliser(record.statistics["action"])
        self.chunk_shape = settings.action_horizon, len(self.action.mean)
        self.feature_keys = [columns.features(camera) for camera in record.cameras]
        self.cameras = nn.ModuleList(Camera(shape, settings.grid) for shape in record.cameras.values())
        self.memory = Memory(settings.memory, self.cameras[0], width) if settings.integration else None

        self.embed_images = nn.ModuleList(nn.Linear(camera.token_width, width) for camera in self.cameras)
        self.image_places = nn.Parameter(0.3 * torch.randn(sum(each.tokens for each in self.cameras), width))
        texts = [columns.TASK, SUBGOAL] if settings.memory in ORACLES else [columns.TASK]
        self.embed_texts = nn.ModuleDict({key: nn.Linear(TEXT_WIDTH, width) for key in texts})
        self.embed_state = nn.Linear(len(self.state.mean), width)

        tokens = math.gcd(settings.action_horizon, _MOST_ACTION_TOKENS)  # each holds consecutive actions
        self.embed_actions = nn.Linear(math.prod(self.chunk_shape) // tokens, width)
        self.action_places = nn.Parameter(0.3 * torch.randn(tokens, width))
        self.embed_time = feed_forward(width, width)
        self.transformer = Transformer(width, settings.depth, settings.integration)
        self.read_actions = nn.Linear(width, self.embed_actions.in_features)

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
            features, steps = batch[columns.history(self.feature_keys[0])], batch[columns.HISTORY_STEPS]
            memory = self.memory(self.cameras[0], features, steps, batch.get(columns.HISTORY_POSITIONS))
        present = torch.cat(images, 1) + self.image_places, torch.stack(text, 1)
        return self.transformer.prefix(memory, *present), memory

    def denoise(self, noisy: Tensor, time: Tensor, prefix: Prefix, memory: Tokens | None) -> Tensor:
        """The clean chunk a, from `time` * noise + (1 - `time`) * a. `time` has shape (batch, 1, 1).

        The velocity, noise - a, follows from it. A narrow model could not pass all that noise on itself.
        """
        guess = noisy * (1 - time) / (time**2 + (1 - time) ** 2)  # the best linear one, for unit variance
        tokens = self.embed_actions(guess.reshape(len(noisy), len(self.action_places), -1)) + self.action_places
        when = self.embed_time(waves(10 * time.flatten(), tokens.shape[-1] // 2, 100))
        return self.read_actions(self.transformer(tokens, when, prefix, memory)).view_as(noisy)

    def loss(self, batch: Batch, generator: torch.Generator) -> Tensor:
        clean, is_real = self.action(batch[columns.ACTION]), batch[columns.ACTION_MASK]
        noise = torch.randn(clean.shape, generator=generator).to(clean.device)
        beta = torch.rand(len(clean), 1, 1, generator=generator).to(clean.device) ** (1 / 1.5)  # Beta(1.5, 1)
        time = 0.001 + 0.999 * beta
        predicted = self.denoise(time * noise + (1 - time) * clean, time, *self.observe(batch))
        return ((predicted - clean).square().mean(-1) * is_real).sum() / is_real.sum()

    def act(self, batch: Batch, generator: torch.Generator) -> Tensor:
        """Follow the flow from noise at time 1 to actions at time 0."""
        state, observed = batch[columns.STATE], self.observe(batch)
        chunk = torch.randn(len(state), *self.chunk_shape, generator=generator).to(state.device)
        for left in range(_EULER_STEPS, 0, -1):
            time = chunk.new_full((len(chunk), 1, 1), left / _EULER_STEPS)
            velocity = (chunk - self.denoise(chunk, time, *observed)) / time
            chunk = chunk - velocity / _EULER_STEPS
        return chunk * self.action.std + self.action.mean
