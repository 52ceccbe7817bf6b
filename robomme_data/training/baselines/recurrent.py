"""The two recurrent memories, RMT and TTT.

Each starts from a learned state, and reads the whole window in every call. Both take `frames` of shape
(batch, frames, tokens, width) and `is_real` of shape (batch, frames). Padding is zero and comes first.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from robomme_data.training.baselines.layers import (
    Attention,
    KeysAndValues,
    Module,
    Rotation,
    make_linear,
    rms_norm,
)
from robomme_data.training.baselines.transformer import Tokens

# Both memories give as many tokens as this number of frames has. With 8x8 tokens a frame, that is 512.
OUTPUT_FRAMES = 8

# These numbers, and the stds with which the weights start, are those of RoboMME's models.
_TTT_HEADS = 2
_INITIAL_RATE = 0.01
_MAX_RATE = 0.1
_MAX_GRADIENT_NORM = 5
_EPSILON = 1e-8


class RecurrentMemoryTransformer(Module):
    """RMT: some memory tokens, which attend to one frame after another and to themselves."""

    def __init__(self, width: int, tokens_per_frame: int) -> None:
        super().__init__()
        self.start = nn.Parameter(torch.randn(OUTPUT_FRAMES * tokens_per_frame, width) * width**-0.5)
        self.keys = KeysAndValues(width)
        self.attention = Attention(width, output_std=0.005)
        self.input_norm = nn.LayerNorm(width)
        self.output_norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, width)

    def forward(self, frames: Tensor, is_real: Tensor) -> Tokens:
        """Return the memory tokens after the last frame."""
        batch_size, _, tokens_per_frame, width = frames.shape
        memory = self.start.expand(batch_size, -1, -1)
        # In each update, the sequence is [the frame's tokens, the memory tokens].
        positions = torch.arange(tokens_per_frame + memory.shape[1], device=frames.device)[None]
        sequence_rotation = Rotation(positions, width)
        memory_rotation = Rotation(positions[:, tokens_per_frame:], width)

        for frame, is_real_frame in zip(frames.unbind(1), is_real.unbind(1), strict=True):
            sequence = self.input_norm(torch.cat([frame, memory], 1))
            queries = sequence[:, tokens_per_frame:]
            attended = self.attention(queries, memory_rotation, self.keys(sequence, sequence_rotation))
            updated = self.output_norm(memory + attended)
            memory = torch.where(is_real_frame[:, None, None], updated, memory)
        return Tokens.without_padding(self.output(memory))


class TestTimeTraining(Module):
    """TTT: a small linear layer for each head, which takes one gradient step on each frame.

    The weight and the bias of that layer are called the *fast weights*.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        head_width = width // _TTT_HEADS
        self.weight = nn.Parameter(torch.randn(_TTT_HEADS, head_width, head_width) * head_width**-0.5)
        self.bias = nn.Parameter(torch.zeros(_TTT_HEADS, 1, head_width))
        self.scale = nn.Parameter(torch.zeros(_TTT_HEADS, 1, head_width))
        self.shift = nn.Parameter(torch.zeros(_TTT_HEADS, 1, head_width))
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = make_linear(width, width, std=0.01)
        self.mix = make_linear(width, width, std=0.01)
        self.query_norm = nn.LayerNorm(head_width)
        self.key_norm = nn.LayerNorm(head_width)
        self.value_norm = nn.LayerNorm(head_width)
        self.rate = make_linear(width, _TTT_HEADS, std=0.02, bias=True)
        self.mix_norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, width)

    def forward(self, frames: Tensor, is_real: Tensor) -> Tokens:
        """Return the tokens of the last frames, each read with the fast weights just after its own step.

        Older frames affect the result only through the fast weights.
        """
        last_frames = frames[:, -OUTPUT_FRAMES:]
        last_is_real = is_real[:, -OUTPUT_FRAMES:]
        weights, biases = self._train_fast_weights(frames, is_real)
        last_weights = torch.stack(weights[-OUTPUT_FRAMES:])
        last_biases = torch.stack(biases[-OUTPUT_FRAMES:])

        queries = self.query_norm(_split_heads(self.query(last_frames)))
        predicted = rms_norm(queries @ last_weights + last_biases, _EPSILON) * (1 + self.scale) + self.shift
        recalled = _join_heads(predicted + queries)
        tokens = self.output(last_frames + self.mix(self.mix_norm(recalled)))
        tokens = tokens * last_is_real[:, :, None, None]
        return Tokens.from_frames(tokens, last_is_real)

    def _train_fast_weights(self, frames: Tensor, is_real: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Return the fast weight and the fast bias after each frame."""
        keys = self.key_norm(_split_heads(self.key(frames)))
        targets = self.value_norm(_split_heads(self.value(frames))) - keys
        # This offset is the inverse of softplus, so the rates start near the initial rate.
        offset = math.log(math.expm1(_INITIAL_RATE))
        rates = functional.softplus(self.rate(frames) + offset).clamp(max=_MAX_RATE)
        # Padding gets a rate of zero, so it leaves the fast weights unchanged.
        rates = _split_heads(rates * is_real[:, :, None, None])

        weight = self.weight
        bias = self.bias
        weights = []
        biases = []
        for key, target, rate in zip(keys, targets, rates, strict=True):
            weight, bias = self.take_gradient_step(weight, bias, key, target, rate)
            weights.append(weight)
            biases.append(bias)
        return weights, biases

    def take_gradient_step(
        self, weight: Tensor, bias: Tensor, key: Tensor, target: Tensor, rate: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the fast weight and bias after one step of gradient descent on one frame.

        With z = key @ weight + bias, the loss is the sum over the tokens of

            rate / 2 * |rms_norm(z) * (1 + scale) + shift - target|^2

        The gradient is computed explicitly, so that training can differentiate through it at little cost.
        """
        z = key @ weight + bias
        inverse_rms = torch.rsqrt(z.square().mean(-1, keepdim=True) + _EPSILON)
        normed = z * inverse_rms
        gain = 1 + self.scale
        normed_gradient = rate * (normed * gain + self.shift - target) * gain
        along_normed = normed * (normed_gradient * normed).mean(-1, keepdim=True)
        z_gradient = (normed_gradient - along_normed) * inverse_rms
        new_weight = weight - _clip_norm(key.mT @ z_gradient)
        new_bias = bias - _clip_norm(z_gradient.sum(-2, keepdim=True))
        return new_weight, new_bias


def _split_heads(x: Tensor) -> Tensor:
    """Turn (batch, frames, tokens, width) into (frames, batch, heads, tokens, head width)."""
    return x.unflatten(-1, (_TTT_HEADS, -1)).permute(1, 0, 3, 2, 4)


def _join_heads(x: Tensor) -> Tensor:
    """Undo `_split_heads`."""
    return x.permute(1, 0, 3, 2, 4).flatten(3)


def _clip_norm(gradient: Tensor) -> Tensor:
    norm = torch.linalg.vector_norm(gradient, dim=(-2, -1), keepdim=True)
    return gradient * (_MAX_GRADIENT_NORM / norm.clamp(min=_MAX_GRADIENT_NORM))
