"""The transformer of a baseline, with the three ways in which memory enters it.

The sequence is [memory, images, text, actions]. Its four groups share one attention in each layer:

    may attend to   memory  images  text  actions
    memory          yes
    images                  yes     yes
    text            yes     yes     yes
    actions         yes     yes     yes   yes

The *prefix* is everything before the actions. It does not attend to the actions, so it is computed only once
for each chunk, while the actions are computed in every denoising step.

The *integration* is the way in which memory enters:

- context: The memory tokens go through the same weights as the images and the text.
- expert: The memory tokens go through separate weights.
- modulator: Memory is not in the sequence. It scales and shifts what the actions' feed-forward layers read.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from robomme_data.training.baselines.layers import (
    Attention,
    KeysAndValues,
    Module,
    Rotation,
    make_feed_forward,
    make_linear,
    rms_norm,
)


@dataclass(frozen=True)
class Tokens:
    """A batch of token sequences, which may contain padding.

    Attributes:
        values: The tokens, with shape (batch, tokens, width). Padding is zero.
        is_real: False for padding, with shape (batch, tokens).
    """

    values: Tensor
    is_real: Tensor

    @classmethod
    def without_padding(cls, values: Tensor) -> "Tokens":
        """Return tokens that are all real."""
        return cls(values, values.new_ones(values.shape[:2], dtype=torch.bool))

    @classmethod
    def from_frames(cls, frames: Tensor, is_real: Tensor) -> "Tokens":
        """Join `frames` of shape (batch, frames, tokens, width). `is_real` has the shape (batch, frames)."""
        tokens_per_frame = frames.shape[2]
        return cls(frames.flatten(1, 2), is_real.repeat_interleave(tokens_per_frame, 1))


@dataclass(frozen=True)
class Prefix:
    """The start of the sequence, in the form in which later tokens attend to it.

    Attributes:
        keys_and_values: For each layer, a tensor of shape (batch, tokens, 2 * head width).
        is_real: False for padding, with shape (batch, tokens).
    """

    keys_and_values: list[Tensor]
    is_real: Tensor

    def make_rotation(self, following: Tokens) -> Rotation:
        """Return the rotation of the tokens that follow this prefix. Padding has no position."""
        first_position = self.is_real.sum(1, keepdim=True)
        positions = first_position + following.is_real.cumsum(1) - 1
        return Rotation(positions, following.values.shape[-1])


class PrefixEncoder(Module):
    """One set of weights for the tokens of the prefix.

    The last layer only makes keys and values, because nothing would read its output.
    """

    def __init__(self, width: int, depth: int, hidden_width: int) -> None:
        super().__init__()
        self.keys = nn.ModuleList(KeysAndValues(width) for _ in range(depth))
        self.attentions = nn.ModuleList(Attention(width) for _ in range(depth - 1))
        self.feed_forwards = nn.ModuleList(make_feed_forward(width, hidden_width) for _ in range(depth - 1))

    def forward(self, tokens: Tokens, earlier: Prefix | None = None, image_count: int = 0) -> Prefix:
        """Return the prefix `earlier`, extended by these tokens.

        The first `image_count` tokens are images, which do not attend to `earlier`.
        """
        if earlier is None:
            earlier = Prefix([], tokens.is_real[:, :0])
        rotation = earlier.make_rotation(tokens)
        is_real = torch.cat([earlier.is_real, tokens.is_real], 1)
        may_attend = is_real[:, None]
        if image_count:
            may_attend = may_attend.repeat(1, tokens.values.shape[1], 1)
            may_attend[:, :image_count, : earlier.is_real.shape[1]] = False

        x = tokens.values
        by_layer = []
        for layer, project in enumerate(self.keys):
            normed = rms_norm(x)
            keys_and_values = project(normed, rotation)
            if earlier.keys_and_values:
                keys_and_values = torch.cat([earlier.keys_and_values[layer], keys_and_values], 1)
            by_layer.append(keys_and_values)
            if layer < len(self.attentions):
                x = x + self.attentions[layer](normed, rotation, keys_and_values, may_attend)
                x = x + self.feed_forwards[layer](rms_norm(x))
        return Prefix(by_layer, is_real)


class Modulator(Module):
    """A layer in which each action token attends to the memory, and is scaled and shifted by the result."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # The actions and the memory share this one gain.
        self.norm = nn.Parameter(torch.ones(width))
        self.keys = KeysAndValues(width)
        self.attention = Attention(width)
        # As in RoboMME, the modulation starts small but not at zero, so that the memory gets a gradient.
        self.modulation = make_linear(width, 2 * width, std=0.002, bias=True)

    def forward(self, actions: Tensor, memory: Tokens) -> Tensor:
        """Return the modulated action tokens, with shape (batch, tokens, width)."""
        _, memory_length, width = memory.values.shape
        positions = torch.arange(memory_length + actions.shape[1], device=actions.device)[None]
        memory_rotation = Rotation(positions[:, :memory_length], width)
        action_rotation = Rotation(positions[:, memory_length:], width)

        keys_and_values = self.keys(rms_norm(memory.values) * self.norm, memory_rotation)
        queries = rms_norm(actions) * self.norm
        attended = self.attention(queries, action_rotation, keys_and_values, memory.is_real[:, None])
        scale, shift = self.modulation(attended).chunk(2, -1)
        return rms_norm(actions) * (1 + scale) + shift


class ActionLayer(Module):
    """One layer for the action tokens. The flow time scales, shifts and gates both of its halves."""

    def __init__(self, width: int, *, is_modulated: bool) -> None:
        super().__init__()
        self.adaptation = make_linear(width, 6 * width, std=0, bias=True)
        self.keys = KeysAndValues(width)
        self.attention = Attention(width)
        self.modulator = Modulator(width) if is_modulated else None
        self.feed_forward = make_feed_forward(width, 4 * width)

    def forward(
        self,
        actions: Tensor,
        time: Tensor,
        rotation: Rotation,
        prefix_keys_and_values: Tensor,
        may_attend: Tensor,
        memory: Tokens | None,
    ) -> Tensor:
        """Return the updated action tokens. `time` is the embedded flow time, with shape (batch, width)."""
        for_attention, for_feed_forward = self.adaptation(time)[:, None].chunk(2, -1)

        scale, shift, gate = for_attention.chunk(3, -1)
        normed = rms_norm(actions) * (1 + scale) + shift
        keys_and_values = torch.cat([prefix_keys_and_values, self.keys(normed, rotation)], 1)
        actions = actions + (1 + gate) * self.attention(normed, rotation, keys_and_values, may_attend)

        # The modulator changes only the input of the feed-forward layer, and not the residual.
        modulated = self.modulator(actions, memory) if self.modulator else actions
        scale, shift, gate = for_feed_forward.chunk(3, -1)
        return actions + (1 + gate) * self.feed_forward(rms_norm(modulated) * (1 + scale) + shift)


class Transformer(Module):
    """The whole transformer. `integration` is None for a policy without memory."""

    def __init__(self, width: int, depth: int, integration: str | None) -> None:
        super().__init__()
        self.integration = integration
        self.encoder = PrefixEncoder(width, depth, 4 * width)
        self.memory_expert = PrefixEncoder(width, depth, 2 * width) if integration == "expert" else None
        self.action_expert = nn.ModuleList(
            ActionLayer(width, is_modulated=integration == "modulator") for _ in range(depth)
        )

    def encode_prefix(self, memory: Tokens | None, images: Tensor, text: Tensor) -> Prefix:
        """Return the prefix. `images` and `text` have the shape (batch, tokens, width)."""
        memory_prefix = None
        if self.memory_expert is not None:
            memory_prefix = self.memory_expert(memory)
        elif self.integration == "context":
            memory_prefix = self.encoder(memory)
        present = Tokens.without_padding(torch.cat([images, text], 1))
        prefix: Prefix = self.encoder(present, memory_prefix, image_count=images.shape[1])
        return prefix

    def forward(self, actions: Tensor, time: Tensor, prefix: Prefix, memory: Tokens | None) -> Tensor:
        """Return the action tokens after the last layer, with shape (batch, tokens, width)."""
        tokens = Tokens.without_padding(actions)
        rotation = prefix.make_rotation(tokens)
        may_attend = torch.cat([prefix.is_real, tokens.is_real], 1)[:, None]
        for layer, keys_and_values in zip(self.action_expert, prefix.keys_and_values, strict=True):
            actions = layer(actions, time, rotation, keys_and_values, may_attend, memory)
        return rms_norm(actions)
