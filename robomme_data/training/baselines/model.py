"""The whole network of a baseline. It predicts a chunk of actions by flow matching.

At flow time t, the noisy chunk is t * noise + (1 - t) * clean chunk. So t = 1 is pure noise.
States and actions are normalised before they come here.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from robomme_data.core import columns
from robomme_data.training.baselines.layers import Module, embed_sinusoids, make_feed_forward, make_linear
from robomme_data.training.baselines.memory import CameraTokenizer, Memory
from robomme_data.training.baselines.record import ORACLES, BaselineRecord
from robomme_data.training.baselines.tensors import SUBGOAL, SUBTASK, TEXT_WIDTH, TensorBatch
from robomme_data.training.baselines.transformer import Prefix, Tokens, Transformer

_EULER_STEPS = 10  # This is RoboMME's number of denoising steps.
_MAX_ACTION_TOKENS = 4  # A token for each action would cost more time than a small model needs.
# The learned position embeddings start at about the size of the tokens to which they are added.
_POSITION_STD = 0.3
# The frequencies that embed the flow time fall from _TIME_SCALE to _TIME_SCALE / _TIME_BASE.
_TIME_SCALE = 10
_TIME_BASE = 100
# Flow times follow Beta(_TIME_ALPHA, 1) and are at least _MIN_TIME, as in RoboMME. We also stretch them.
_TIME_ALPHA = 1.5
_MIN_TIME = 0.001
_TIME_STRETCH = 1.5


@dataclass(frozen=True)
class Conditioning:
    """Everything that the model computes before it sees the noisy actions."""

    prefix: Prefix
    memory: Tokens | None


class BaselineModel(Module):
    """The network of a baseline, with the statistics of its features."""

    def __init__(self, record: BaselineRecord) -> None:
        super().__init__()
        settings = record.settings
        width = settings.width
        feature_shapes = list(record.cameras.values())
        self.settings = settings
        self.chunk_shape = (settings.action_horizon, record.action_width)
        self.feature_keys = [columns.features(camera) for camera in record.cameras]
        self.history_camera_key = columns.features(record.history_camera)
        self.history_key = columns.history(self.history_camera_key)

        self.cameras = nn.ModuleList(CameraTokenizer(shape, settings.grid) for shape in feature_shapes)
        self.memory: Memory | None = None
        if settings.integration:
            # TokenDrop's tokens are single cells, so it has no grid.
            tokenizer = CameraTokenizer(record.cameras[record.history_camera], settings.history_grid or 1)
            self.memory = Memory(settings.memory, tokenizer, width)

        image_tokens = sum(camera.token_count for camera in self.cameras)
        text_keys = [columns.TASK, SUBGOAL] if settings.memory in ORACLES else [columns.TASK]
        self.embed_images = nn.ModuleList(nn.Linear(camera.token_width, width) for camera in self.cameras)
        self.image_places = nn.Parameter(_POSITION_STD * torch.randn(image_tokens, width))
        self.embed_texts = nn.ModuleDict({key: nn.Linear(TEXT_WIDTH, width) for key in text_keys})
        self.embed_state = nn.Linear(record.state_width, width)

        # Each action token stands for several consecutive actions of the chunk.
        action_tokens = math.gcd(settings.action_horizon, _MAX_ACTION_TOKENS)
        numbers_per_token = math.prod(self.chunk_shape) // action_tokens
        self.embed_actions = nn.Linear(numbers_per_token, width)
        self.action_places = nn.Parameter(_POSITION_STD * torch.randn(action_tokens, width))
        self.embed_time = make_feed_forward(width, width)
        self.transformer = Transformer(width, settings.depth, settings.integration)
        self.read_actions = nn.Linear(width, numbers_per_token)
        self.read_subtask = make_linear(width, TEXT_WIDTH, std=0, bias=True)
        self.register_buffer("subtask_variance", torch.ones(()))

    def fit_statistics(self, training_batch: TensorBatch, uniform_batch: TensorBatch) -> None:
        """Set the means and stds of the features and of the subtask, before the first training step.

        Args:
            training_batch: Samples that were drawn as training draws them.
            uniform_batch: Samples that were drawn equally from all steps, as the frames of a history are.
        """
        self.read_subtask.bias.data.copy_(training_batch[SUBTASK].mean(0))
        self.subtask_variance.copy_(training_batch[SUBTASK].var(0).sum().clamp(min=1))
        for key, camera in zip(self.feature_keys, self.cameras, strict=True):
            camera.fit(training_batch[key])
        if self.memory:
            self.memory.camera.fit(uniform_batch[self.history_camera_key])

    def encode(self, batch: TensorBatch) -> Conditioning:
        """Encode the images, the texts, the state and the history."""
        by_camera = []
        for key, camera, embed in zip(self.feature_keys, self.cameras, self.embed_images, strict=True):
            tokens = camera.tokenize_frames(batch[key], frame_count=1).squeeze(1)
            by_camera.append(embed(tokens))
        # The state is one more token of the text.
        text_tokens = [embed(batch[key]) for key, embed in self.embed_texts.items()]
        text_tokens.append(self.embed_state(batch[columns.STATE]))

        memory = None
        if self.memory:
            steps = batch[columns.HISTORY_STEPS]
            memory = self.memory(batch[self.history_key], steps, batch.get(columns.HISTORY_POSITIONS))
        images = torch.cat(by_camera, 1) + self.image_places
        prefix = self.transformer.encode_prefix(memory, images, torch.stack(text_tokens, 1))
        return Conditioning(prefix, memory)

    def denoise(self, noisy: Tensor, time: Tensor, conditioning: Conditioning) -> tuple[Tensor, Tensor]:
        """Return the predicted clean chunk, and the action tokens that it was read from.

        Flow matching usually predicts the velocity, noise - clean chunk. A narrow model cannot carry all that
        noise through its layers, so this one predicts the clean chunk, from which the velocity follows.

        Args:
            noisy: The noisy chunk, with shape (batch, horizon, joints).
            time: The flow time, with shape (batch, 1, 1).
            conditioning: The result of `encode`.
        """
        # This is the best linear estimate of a clean chunk that has unit variance.
        estimate = noisy * (1 - time) / (time**2 + (1 - time) ** 2)
        token_count, width = self.action_places.shape
        tokens = self.embed_actions(estimate.reshape(len(noisy), token_count, -1)) + self.action_places
        sinusoids = embed_sinusoids(_TIME_SCALE * time.flatten(), width // 2, _TIME_BASE)
        embedded_time = self.embed_time(sinusoids)
        tokens = self.transformer(tokens, embedded_time, conditioning.prefix, conditioning.memory)
        return self.read_actions(tokens).view_as(noisy), tokens

    def compute_loss(self, batch: TensorBatch, generator: torch.Generator) -> Tensor:
        """Return the flow-matching loss, plus the weighted loss for naming the subtask."""
        batch = self._add_history_noise(batch, generator)
        clean = batch[columns.ACTION]
        time = _draw_flow_times(clean, generator)
        noisy = time * _draw_noise(clean, generator) + (1 - time) * clean
        predicted, tokens = self.denoise(noisy, time, self.encode(batch))

        is_real = batch[columns.ACTION_MASK]
        squared_errors = (predicted - clean).square().mean(-1)
        flow_loss = (squared_errors * is_real).sum() / is_real.sum()
        # The subtask's words are a second target. They stand in for what a pretrained model knows of objects.
        predicted_subtask = self.read_subtask(tokens.mean(1))
        subtask_loss = (predicted_subtask - batch[SUBTASK]).square().sum(-1).mean()
        return flow_loss + self.settings.subtask_weight * subtask_loss / self.subtask_variance

    def _add_history_noise(self, batch: TensorBatch, generator: torch.Generator) -> TensorBatch:
        """Add noise to the history, so that the model cannot recognise an episode by small details."""
        if not self.memory or self.settings.history_noise == 0:
            return batch
        history = batch[self.history_key]
        std = self.settings.history_noise * self.memory.camera.std
        return batch | {self.history_key: history.addcmul(_draw_noise(history, generator), std)}

    def predict_actions(self, batch: TensorBatch, generator: torch.Generator) -> Tensor:
        """Follow the flow from noise to actions, and return them with shape (batch, horizon, joints)."""
        state = batch[columns.STATE]
        conditioning = self.encode(batch)
        chunk = torch.randn(len(state), *self.chunk_shape, generator=generator).to(state.device)
        for steps_left in range(_EULER_STEPS, 0, -1):
            time = chunk.new_full((len(chunk), 1, 1), steps_left / _EULER_STEPS)
            clean, _ = self.denoise(chunk, time, conditioning)
            velocity = (chunk - clean) / time
            chunk = chunk - velocity / _EULER_STEPS
        return chunk


def _draw_noise(like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.randn(like.shape, generator=generator).to(like.device)


def _draw_flow_times(chunks: Tensor, generator: torch.Generator) -> Tensor:
    """Draw a flow time for each chunk, with shape (batch, 1, 1).

    The times follow Beta(1.5, 1), stretched so that nearly half of them are 1. A chunk of pure noise cannot
    reveal the answer, so the model must then use its memory.
    """
    uniform = torch.rand(len(chunks), 1, 1, generator=generator).to(chunks.device)
    beta = uniform ** (1 / _TIME_ALPHA)
    return (_TIME_STRETCH * beta).clamp(_MIN_TIME, 1)
