"""The two recurrent memories. Each starts from a learned state and runs over the whole window in every call.

Both take frames of shape (batch, frames, tokens, width), in which padding is zero and comes first.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from robomme_data.training.baselines.layers import Attention, Keys, Module, Rotation, rms, small_linear
from robomme_data.training.baselines.transformer import Tokens

KEPT_FRAMES = 8  # the memory has as many tokens as this many frames

_TTT_HEADS = 2
_FIRST_RATE, _HIGHEST_RATE = 0.01, 0.1
_LONGEST_STEP = 5
_EPSILON = 1e-8


class RecurrentMemoryTransformer(Module):
    """RMT: slots that attend to each frame and to themselves."""

    def __init__(self, width: int, tokens_per_frame: int) -> None:
        super().__init__()
        self.start = nn.Parameter(torch.randn(KEPT_FRAMES * tokens_per_frame, width) * width**-0.5)
        self.keys, self.attention = Keys(width), Attention(width, output_std=0.005)
        self.input_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.output = nn.Linear(width, width)

    def forward(self, frames: Tensor, is_real: Tensor) -> Tokens:
        batch, _, tokens, width = frames.shape
        slots = self.start.expand(batch, -1, -1)
        positions = torch.arange(tokens + slots.shape[1], device=frames.device)[None]
        of_all, of_slots = Rotation(positions, width), Rotation(positions[:, tokens:], width)
        for frame, is_frame in zip(frames.unbind(1), is_real.unbind(1), strict=True):
            joined = self.input_norm(torch.cat([frame, slots], 1))
            read = self.attention(joined[:, tokens:], of_slots, self.keys(joined, of_all))
            slots = torch.where(is_frame[:, None, None], self.output_norm(slots + read), slots)
        return Tokens(self.output(slots), is_real.new_ones(slots.shape[:2]))


class TestTimeTraining(Module):
    """TTT: a linear layer for each head, which takes one gradient step on each frame."""

    def __init__(self, width: int) -> None:
        super().__init__()
        head = width // _TTT_HEADS
        self.weight = nn.Parameter(torch.randn(_TTT_HEADS, head, head) * head**-0.5)
        self.bias, self.scale, self.shift = (nn.Parameter(torch.zeros(_TTT_HEADS, 1, head)) for _ in range(3))
        self.query, self.key = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)
        self.value, self.mix = small_linear(width, width, 0.01), small_linear(width, width, 0.01)
        self.query_norm, self.key_norm, self.value_norm = (nn.LayerNorm(head) for _ in range(3))
        self.rate = small_linear(width, _TTT_HEADS, 0.02, bias=True)
        self.mix_norm, self.output = nn.LayerNorm(width), nn.Linear(width, width)

    def forward(self, frames: Tensor, is_real: Tensor) -> Tokens:
        def by_head(x: Tensor) -> Tensor:
            """To (frames, batch, heads, tokens, ...)."""
            return x.unflatten(-1, (_TTT_HEADS, -1)).permute(1, 0, 3, 2, 4)

        kept, is_kept = frames[:, -KEPT_FRAMES:], is_real[:, -KEPT_FRAMES:]
        keys = self.key_norm(by_head(self.key(frames)))
        targets = self.value_norm(by_head(self.value(frames))) - keys
        rates = functional.softplus(self.rate(frames) + math.log(math.expm1(_FIRST_RATE)))
        rates = by_head(rates.clamp(max=_HIGHEST_RATE) * is_real[:, :, None, None])
        states = [(self.weight, self.bias)]
        for key, target, rate in zip(keys, targets, rates, strict=True):
            states.append(self.step(*states[-1], key, target, rate))

        # Each of the last frames is read with the weights just after it. Older ones act only through those.
        weights, biases = map(torch.stack, zip(*states[-kept.shape[1] :], strict=True))
        queries = self.query_norm(by_head(self.query(kept)))
        read = (self.normed(queries @ weights + biases) + queries).permute(1, 0, 3, 2, 4).flatten(3)
        tokens = self.output(kept + self.mix(self.mix_norm(read))) * is_kept[:, :, None, None]
        return Tokens(tokens.flatten(1, 2), is_kept.repeat_interleave(frames.shape[2], 1))

    def normed(self, z: Tensor) -> Tensor:
        return rms(z, _EPSILON) * (1 + self.scale) + self.shift

    def step(
        self, weight: Tensor, bias: Tensor, key: Tensor, target: Tensor, rate: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Descend on the sum over tokens of rate / 2 * |normed(key @ weight + bias) - target|^2.

        The gradient is written out, so that training can differentiate through it at little cost.
        """
        z = key @ weight + bias
        inverse_size = torch.rsqrt(z.square().mean(-1, keepdim=True) + _EPSILON)
        unit, gain = z * inverse_size, 1 + self.scale
        by_unit = rate * (unit * gain + self.shift - target) * gain
        by_z = (by_unit - unit * (by_unit * unit).mean(-1, keepdim=True)) * inverse_size
        return weight - _clipped(key.mT @ by_z), bias - _clipped(by_z.sum(-2, keepdim=True))


def _clipped(gradient: Tensor) -> Tensor:
    size = torch.linalg.vector_norm(gradient, dim=(-2, -1), keepdim=True)
    return gradient * (_LONGEST_STEP / size.clamp(min=_LONGEST_STEP))
