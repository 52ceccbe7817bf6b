"""From cached features to tokens: those of the present, and those of the memory."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from robomme_data.training.baselines.layers import Module, waves
from robomme_data.training.baselines.recurrent import (
    KEPT_FRAMES,
    RecurrentMemoryTransformer,
    TestTimeTraining,
)
from robomme_data.training.baselines.transformer import Tokens

_WAVES = 8  # rates for each of step, row and column
_SIDE = 16  # of a frame, in the units of the position embedding


class Camera(Module):
    """Normalises a camera's features, and joins neighbours into at most `grid` tokens a side."""

    def __init__(self, shape: Sequence[int], grid: int) -> None:
        super().__init__()
        count, self.channels = math.prod(shape[:-1]), math.prod(shape[-1:])
        is_square = math.isqrt(count) ** 2 == count
        self.rows = shape[0] if len(shape) == 3 else math.isqrt(count) if is_square else 1
        self.columns = count // self.rows
        self.grid = math.gcd(self.rows, grid), math.gcd(self.columns, grid)
        self.tokens = math.prod(self.grid)
        self.token_width = count // self.tokens * self.channels
        # A mean for each place takes the background away. One deviation for all keeps faint noise faint.
        self.register_buffer("mean", torch.zeros(count, self.channels))
        self.register_buffer("std", torch.ones(()))

    def measure(self, frames: Tensor) -> None:
        frames = frames.reshape(-1, *self.mean.shape)
        self.mean.copy_(frames.mean(0))
        self.std.fill_((frames - self.mean).square().mean().sqrt().item() or 1)

    def frames(self, features: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """As (batch, count, tokens, token_width), and the place of each token."""
        rows, columns = self.grid
        normal = (features.reshape(-1, *self.mean.shape) - self.mean) / self.std
        blocks = normal.view(-1, rows, self.rows // rows, columns, self.columns // columns, self.channels)
        tokens = blocks.transpose(2, 3).reshape(-1, count, self.tokens, self.token_width)
        return tokens, _places(torch.arange(self.tokens, device=features.device), rows, columns)

    def patches(self, features: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The same for TokenDrop, whose every slot is one token."""
        normal = (features - self.mean[positions]) / self.std
        return normal[:, :, None], _places(positions[:, :, None], self.rows, self.columns)


def _places(positions: Tensor, rows: int, columns: int) -> Tensor:
    y, x = (positions // columns + 0.5) * _SIDE / rows, (positions % columns + 0.5) * _SIDE / columns
    return torch.cat([waves(y, _WAVES, 1000), waves(x, _WAVES, 1000)], -1)


class Memory(Module):
    """FrameSamp and TokenDrop are their tokens and nothing else. TTT and RMT run over those."""

    def __init__(self, kind: str, camera: Camera, width: int) -> None:
        super().__init__()
        self.camera = camera
        self.position = nn.Linear(6 * _WAVES, 6 * _WAVES)
        self.embed_features = nn.Linear(camera.channels if kind == "tokendrop" else camera.token_width, width)
        self.embed_position = nn.Linear(6 * _WAVES, width, bias=False)
        self.recurrence = None
        if kind in ("ttt", "rmt"):
            is_ttt = kind == "ttt"
            self.recurrence = (
                TestTimeTraining(width) if is_ttt else RecurrentMemoryTransformer(width, camera.tokens)
            )

    def forward(self, features: Tensor, steps: Tensor, positions: Tensor | None) -> Tokens:
        """`steps` count from the episode's start, and are negative for padding."""
        if positions is None:
            features, places = self.camera.frames(features, steps.shape[1])
        else:
            features, places = self.camera.patches(features, positions)
        is_real, shape = steps >= 0, (*features.shape[:3], -1)
        position = torch.cat(
            [waves(steps[:, :, None], _WAVES, 10_000).expand(shape), places.expand(shape)], -1
        )
        frames = self.embed_features(features) + self.embed_position(functional.silu(self.position(position)))
        frames = frames * is_real[:, :, None, None]
        if self.recurrence is None:
            return Tokens(frames.flatten(1, 2), is_real.repeat_interleave(frames.shape[2], 1))
        # Padding goes first, wherever the sampler has it, and what no row needs of it is cut.
        order = is_real.int().argsort(dim=1, stable=True)[:, -max(KEPT_FRAMES, int(is_real.sum(1).max())) :]
        ordered = frames.take_along_dim(order[:, :, None, None], 1)
        tokens: Tokens = self.recurrence(ordered, is_real.gather(1, order))
        return tokens
