"""The parts that the transformer and the memories share."""

from typing import Any

import torch
from torch import Tensor, nn

HEADS = 4  # of queries. As in pi0.5, they share one head of keys and values

_UNSEEN = -1e9  # not infinite, so that a query that sees nothing gives no NaN


class Module(nn.Module):  # type: ignore[misc]
    """The type checker runs without torch."""


def rms(x: Tensor, epsilon: float = 1e-6) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + epsilon)


def waves(values: Tensor, count: int, longest: float) -> Tensor:
    """`count` sines and then `count` cosines of each value, at rates from 1 down to 1 / `longest`."""
    angles = values[..., None] * longest ** -torch.linspace(0, 1, count, device=values.device)
    return torch.cat([angles.sin(), angles.cos()], -1)


def small_linear(inputs: int, outputs: int, std: float, *, bias: bool = False) -> Any:
    layer = nn.Linear(inputs, outputs, bias=bias)
    nn.init.normal_(layer.weight, std=std)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def feed_forward(width: int, hidden: int) -> Any:
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))


class Rotation:
    """Rotary positions, for tokens at `positions` of shape (batch or 1, tokens)."""

    def __init__(self, positions: Tensor, width: int) -> None:
        self._pairs = width // HEADS // 2
        rates = 10_000 ** (-torch.arange(self._pairs, device=positions.device) / self._pairs)
        angles = positions[..., None, None] * rates
        sin, cos = angles.sin(), angles.cos()
        self._sin, self._cos = torch.cat([-sin, sin], -1), torch.cat([cos, cos], -1)

    def __call__(self, x: Tensor) -> Tensor:
        """Of shape (batch, tokens, heads, head width)."""
        return x * self._cos + x.roll(self._pairs, -1) * self._sin


class Keys(Module):
    """What tokens show to those that attend to them: a key and a value, side by side."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, 2 * width // HEADS, bias=False)

    def forward(self, x: Tensor, rotation: Rotation) -> Tensor:
        key, value = self.project(x).chunk(2, -1)
        return torch.cat([rotation(key[:, :, None])[:, :, 0], value], -1)


class Attention(Module):
    def __init__(self, width: int, output_std: float | None = None) -> None:
        super().__init__()
        self.query = small_linear(width, width, width**-0.5)
        self.output = small_linear(width, width, output_std or 0.5 * width**-0.5)

    def forward(self, x: Tensor, rotation: Rotation, keys: Tensor, sees: Tensor | None = None) -> Tensor:
        """`sees` has shape (batch, tokens or 1, keys)."""
        key, value = keys.chunk(2, -1)
        query = rotation(self.query(x).unflatten(-1, (HEADS, -1))) * key.shape[-1] ** -0.5
        scores = (query.flatten(1, 2) @ key.mT).unflatten(1, (-1, HEADS))
        if sees is not None:
            scores = scores + _UNSEEN * ~sees[:, :, None]
        return self.output((scores.softmax(-1).flatten(1, 2) @ value).view_as(x))
