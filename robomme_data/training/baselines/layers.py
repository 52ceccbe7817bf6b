"""The small layers that the transformer and the memories share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# As in pi0.5, all query heads share a single head of keys and values.
QUERY_HEADS = 4

# This score is finite, so that a query that may attend to no key does not give NaN.
_MASKED_SCORE = -1e9
_ROTATION_BASE = 10_000  # This is the usual base of RoPE's frequencies, and also RoboMME's.


class Module(nn.Module):  # type: ignore[misc]
    """The base of our torch modules. mypy runs without torch, so only this class needs `type: ignore`."""


def rms_norm(x: Tensor, epsilon: float = 1e-6) -> Tensor:
    """Scale the last axis to a root mean square of 1."""
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + epsilon)


def embed_sinusoids(values: Tensor, count: int, base: float) -> Tensor:
    """Return `count` sines and then `count` cosines of each value, on a new last axis.

    The frequencies fall geometrically from 1 to 1 / `base`.
    """
    frequencies = base ** -torch.linspace(0, 1, count, device=values.device)
    angles = values[..., None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], -1)


def make_linear(inputs: int, outputs: int, *, std: float, bias: bool = False) -> nn.Linear:
    """Return a linear layer whose weights start with this standard deviation, and whose bias starts at 0."""
    layer = nn.Linear(inputs, outputs, bias=bias)
    nn.init.normal_(layer.weight, std=std)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def make_feed_forward(width: int, hidden_width: int) -> nn.Sequential:
    """Return two linear layers with a GELU between them."""
    return nn.Sequential(nn.Linear(width, hidden_width), nn.GELU(), nn.Linear(hidden_width, width))


class Rotation:
    """The rotary position embedding (RoPE) of some tokens.

    Args:
        positions: The position of each token, with shape (batch or 1, tokens).
        width: The width of a token, with all its heads.
    """

    def __init__(self, positions: Tensor, width: int) -> None:
        self._pairs = width // QUERY_HEADS // 2
        frequencies = _ROTATION_BASE ** (-torch.arange(self._pairs, device=positions.device) / self._pairs)
        angles = positions[..., None, None] * frequencies
        sin = angles.sin()
        cos = angles.cos()
        self._sin = torch.cat([-sin, sin], -1)
        self._cos = torch.cat([cos, cos], -1)

    def __call__(self, x: Tensor) -> Tensor:
        """Rotate queries or keys of shape (batch, tokens, heads, head width)."""
        return x * self._cos + x.roll(self._pairs, -1) * self._sin


class KeysAndValues(Module):
    """A layer that projects each token to its rotated key and its value, joined on the last axis."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, 2 * width // QUERY_HEADS, bias=False)

    def forward(self, x: Tensor, rotation: Rotation) -> Tensor:
        """Turn (batch, tokens, width) into (batch, tokens, 2 * head width)."""
        key, value = self.project(x).chunk(2, -1)
        rotated_key = rotation(key.unsqueeze(2)).squeeze(2)
        return torch.cat([rotated_key, value], -1)


class Attention(Module):
    """A layer of multi-query attention over keys and values that were projected before."""

    def __init__(self, width: int, output_std: float | None = None) -> None:
        super().__init__()
        if output_std is None:
            output_std = 0.5 * width**-0.5
        self.query = make_linear(width, width, std=width**-0.5)
        self.output = make_linear(width, width, std=output_std)

    def forward(
        self, x: Tensor, rotation: Rotation, keys_and_values: Tensor, may_attend: Tensor | None = None
    ) -> Tensor:
        """Return what each token of `x` reads, in the shape of `x`.

        Args:
            x: The tokens that attend, with shape (batch, tokens, width).
            rotation: The positions of those tokens.
            keys_and_values: The output of `KeysAndValues` for the tokens that are read.
            may_attend: A mask of shape (batch, tokens or 1, keys). The default allows every key.
        """
        key, value = keys_and_values.chunk(2, -1)
        query = self.query(x).unflatten(-1, (QUERY_HEADS, -1))  # (batch, tokens, heads, head width)
        # All heads read the same keys, so each head of each token counts as one query of a single head.
        queries = rotation(query).flatten(1, 2)  # (batch, tokens * heads, head width)
        score_offsets = None
        if may_attend is not None:
            if may_attend.shape[1] > 1:
                may_attend = may_attend.repeat_interleave(QUERY_HEADS, 1)
            score_offsets = _MASKED_SCORE * ~may_attend[:, None]  # (batch, 1, queries or 1, keys)
        attended = functional.scaled_dot_product_attention(
            queries[:, None], key[:, None], value[:, None], score_offsets
        )
        return self.output(attended.reshape(x.shape))
