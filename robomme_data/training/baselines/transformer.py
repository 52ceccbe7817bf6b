"""The transformer, and the three ways in which memory enters it.

The sequence is [memory, images, text, actions], and its parts share one attention in each layer:

    query sees   memory  images  text  actions
    memory       yes
    images               yes     yes
    text         yes     yes     yes
    actions      yes     yes     yes   yes

No part sees a later one, so they run one after another, and all but the actions only once for each chunk.

- context: memory runs on the weights of the images and the text.
- expert: memory has weights of its own.
- modulator: memory is not in the sequence. It scales and shifts what the actions' feed-forward layers read.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from robomme_data.training.baselines.layers import (
    Attention,
    Keys,
    Module,
    Rotation,
    feed_forward,
    rms,
    small_linear,
)


@dataclass(frozen=True)
class Tokens:
    values: Tensor  # (batch, tokens, width). Zero for padding
    is_real: Tensor  # (batch, tokens)


@dataclass(frozen=True)
class Prefix:
    """The sequence so far, as later tokens see it."""

    keys: list[Tensor]  # of each layer
    is_real: Tensor

    def rotation_after(self, is_real: Tensor, width: int) -> Rotation:
        """For the tokens that follow. Positions do not count padding."""
        return Rotation(self.is_real.sum(1, keepdim=True) + is_real.cumsum(1) - 1, width)


class Encoder(Module):
    """One set of weights for the prefix. Its last layer gives only keys, since nothing reads its output."""

    def __init__(self, width: int, depth: int, hidden: int) -> None:
        super().__init__()
        self.keys = nn.ModuleList(Keys(width) for _ in range(depth))
        self.attentions = nn.ModuleList(Attention(width) for _ in range(depth - 1))
        self.feed_forwards = nn.ModuleList(feed_forward(width, hidden) for _ in range(depth - 1))

    def forward(self, tokens: Tokens, before: Prefix | None = None, blind: int = 0) -> Prefix:
        """`before` with these tokens added. The first `blind` of them do not see it."""
        x, is_real = tokens.values, tokens.is_real
        before = before or Prefix([], is_real[:, :0])
        rotation, joined = (
            before.rotation_after(is_real, x.shape[-1]),
            torch.cat([before.is_real, is_real], 1),
        )
        sees = joined[:, None].repeat(1, x.shape[1] if blind else 1, 1)
        sees[:, :blind, : before.is_real.shape[1]] = False
        keys = []
        for layer, own_keys in enumerate(self.keys):
            normed = rms(x)
            keys.append(torch.cat([*before.keys[layer : layer + 1], own_keys(normed, rotation)], 1))
            if layer < len(self.attentions):
                x = x + self.attentions[layer](normed, rotation, keys[-1], sees)
                x = x + self.feed_forwards[layer](rms(x))
        return Prefix(keys, joined)


class Modulator(Module):
    """Each action token reads the memory, and gets a scale and a shift of its own."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.Parameter(torch.ones(width))  # one for the actions and the memory
        self.keys, self.attention = Keys(width), Attention(width)
        self.modulation = small_linear(width, 2 * width, 0.002, bias=True)

    def forward(self, h: Tensor, memory: Tokens) -> Tensor:
        slots, width = memory.values.shape[1:]
        positions = torch.arange(slots + h.shape[1], device=h.device)[None]
        keys = self.keys(rms(memory.values) * self.norm, Rotation(positions[:, :slots], width))
        read = self.attention(
            rms(h) * self.norm, Rotation(positions[:, slots:], width), keys, memory.is_real[:, None]
        )
        scale, shift = self.modulation(read).chunk(2, -1)
        return rms(h) * (1 + scale) + shift


class ActionLayer(Module):
    """A layer of the action expert. The flow's time scales, shifts and gates both of its halves."""

    def __init__(self, width: int, *, is_modulated: bool) -> None:
        super().__init__()
        self.adaptation = small_linear(width, 6 * width, 0, bias=True)
        self.keys, self.attention = Keys(width), Attention(width)
        self.modulator = Modulator(width) if is_modulated else None
        self.feed_forward = feed_forward(width, 4 * width)

    def forward(
        self, h: Tensor, time: Tensor, rotation: Rotation, before: Tensor, sees: Tensor, memory: Tokens | None
    ) -> Tensor:
        scale, shift, gate, later_scale, later_shift, later_gate = self.adaptation(time)[:, None].chunk(6, -1)
        normed = rms(h) * (1 + scale) + shift
        keys = torch.cat([before, self.keys(normed, rotation)], 1)
        h = h + (1 + gate) * self.attention(normed, rotation, keys, sees)
        modulated = self.modulator(h, memory) if self.modulator else h  # the residual keeps h itself
        return h + (1 + later_gate) * self.feed_forward(rms(modulated) * (1 + later_scale) + later_shift)


class Transformer(Module):
    def __init__(self, width: int, depth: int, integration: str | None) -> None:
        super().__init__()
        self.integration = integration
        self.encoder = Encoder(width, depth, 4 * width)
        self.memory_expert = Encoder(width, depth, 2 * width) if integration == "expert" else None
        self.action_expert = nn.ModuleList(
            ActionLayer(width, is_modulated=integration == "modulator") for _ in range(depth)
        )

    def prefix(self, memory: Tokens | None, images: Tensor, text: Tensor) -> Prefix:
        is_in_sequence = self.integration in ("context", "expert")
        before = (self.memory_expert or self.encoder)(memory) if is_in_sequence else None
        present = torch.cat([images, text], 1)
        prefix: Prefix = self.encoder(Tokens(present, _all_real(present)), before, blind=images.shape[1])
        return prefix

    def forward(self, actions: Tensor, time: Tensor, prefix: Prefix, memory: Tokens | None) -> Tensor:
        is_real = _all_real(actions)
        rotation = prefix.rotation_after(is_real, actions.shape[-1])
        sees = torch.cat([prefix.is_real, is_real], 1)[:, None]
        for layer, before in zip(self.action_expert, prefix.keys, strict=True):
            actions = layer(actions, time, rotation, before, sees, memory)
        return rms(actions)


def _all_real(x: Tensor) -> Tensor:
    return x.new_ones(x.shape[:2], dtype=torch.bool)
