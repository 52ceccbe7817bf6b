"""The layers that turn cached features into tokens, for the current frame and for the history.

The cached features of a frame are a grid of *cells*, such as 8x8 cells with 384 channels each. A *token* is a
block of neighbouring cells, whose channels are joined. A *slot* is one entry of a history: a frame, or for
TokenDrop a single cell.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from robomme_data.training.baselines.layers import Module, embed_sinusoids
from robomme_data.training.baselines.options import MemoryKind
from robomme_data.training.baselines.recurrent import (
    RecurrentMemoryTransformer,
    TestTimeTraining,
)
from robomme_data.training.baselines.transformer import Tokens

# A position is a step, a row and a column. Each gets a sine and a cosine at each frequency.
_FREQUENCIES = 8
_POSITION_WIDTH = 3 * 2 * _FREQUENCIES
# Rows and columns are scaled as if every frame had this many of them.
_FRAME_SIDE = 16
# The lowest frequency is 1 / base. These are RoboMME's bases, for steps and for rows and columns.
_STEP_BASE = 10_000
_LOCATION_BASE = 1000


class CameraTokenizer(Module):
    """A layer that normalises the features of one camera, and joins neighbouring cells into tokens.

    For example, features of shape (64, 384) with `grid=2` give 4 tokens, each of 16 * 384 numbers.

    Args:
        shape: The shape of one frame's features. The last axis is the channels.
        grid: The most tokens along each side of a frame.
    """

    def __init__(self, shape: Sequence[int], grid: int) -> None:
        super().__init__()
        cell_count = math.prod(shape[:-1])
        self.channels = shape[-1] if shape else 1
        self.cell_rows = _count_cell_rows(shape)
        self.cell_columns = cell_count // self.cell_rows
        # All tokens must have equally many cells, so 6 rows of cells with `grid=4` give 2 rows of tokens.
        self.token_rows = math.gcd(self.cell_rows, grid)
        self.token_columns = math.gcd(self.cell_columns, grid)
        self.token_count = self.token_rows * self.token_columns
        self.token_width = cell_count // self.token_count * self.channels
        # A mean for each cell removes the background. All cells share one std, since dividing a nearly
        # constant cell by its own std would amplify its noise.
        self.register_buffer("mean", torch.zeros(cell_count, self.channels))
        self.register_buffer("std", torch.ones(()))

    def fit(self, features: Tensor) -> None:
        """Set the mean and the std from the features of many frames."""
        features = features.reshape(-1, *self.mean.shape)
        self.mean.copy_(features.mean(0))
        variance = (features - self.mean).square().mean()
        std = variance.sqrt().item()
        self.std.fill_(std if std > 0 else 1)

    def tokenize_frames(self, features: Tensor, frame_count: int) -> Tensor:
        """Return the tokens of whole frames, with shape (batch, frames, tokens, token width)."""
        normalized = (features.reshape(-1, *self.mean.shape) - self.mean) / self.std
        block_height = self.cell_rows // self.token_rows
        block_width = self.cell_columns // self.token_columns
        blocks = normalized.view(
            -1, self.token_rows, block_height, self.token_columns, block_width, self.channels
        )
        by_token = blocks.transpose(2, 3)  # (frames, token rows, token columns, height, width, channels)
        return by_token.reshape(-1, frame_count, self.token_count, self.token_width)

    def tokenize_cells(self, features: Tensor, cells: Tensor) -> Tensor:
        """Return one token for each cell that TokenDrop picked, with shape (batch, slots, 1, channels)."""
        normalized = (features - self.mean[cells]) / self.std
        return normalized[:, :, None]


def _count_cell_rows(shape: Sequence[int]) -> int:
    """Return the rows of the grid: 6 for shape (6, 8, C), 8 for (64, C), and 1 for a non-square count."""
    if len(shape) == 3:
        return shape[0]
    cell_count = math.prod(shape[:-1])
    side = math.isqrt(cell_count)
    return side if side**2 == cell_count else 1


def _embed_locations(indices: Tensor, rows: int, columns: int) -> Tensor:
    """Embed the centres of these squares of a grid, which are numbered in reading order."""
    y = (indices // columns + 0.5) * _FRAME_SIDE / rows
    x = (indices % columns + 0.5) * _FRAME_SIDE / columns
    embedded_y = embed_sinusoids(y, _FREQUENCIES, _LOCATION_BASE)
    embedded_x = embed_sinusoids(x, _FREQUENCIES, _LOCATION_BASE)
    return torch.cat([embedded_y, embedded_x], -1)


class Memory(Module):
    """A layer that turns a history into memory tokens.

    For FrameSamp and TokenDrop, the memory is the embedded history itself. TTT and RMT read the embedded
    history one frame at a time, and compress it.
    """

    def __init__(self, kind: MemoryKind, camera: CameraTokenizer, width: int) -> None:
        super().__init__()
        feature_width = camera.channels if kind == "tokendrop" else camera.token_width
        self.camera = camera
        # A position passes through two layers: first `position`, and then `embed_position`.
        self.position = nn.Linear(_POSITION_WIDTH, _POSITION_WIDTH)
        self.embed_features = nn.Linear(feature_width, width)
        self.embed_position = nn.Linear(_POSITION_WIDTH, width, bias=False)
        self.recurrence: Module | None = None
        if kind == "ttt":
            self.recurrence = TestTimeTraining(width)
        elif kind == "rmt":
            self.recurrence = RecurrentMemoryTransformer(width, camera.token_count)

    def forward(self, features: Tensor, steps: Tensor, cells: Tensor | None) -> Tokens:
        """Return the memory tokens.

        Args:
            features: The history's features, with shape (batch, slots, ...).
            steps: The step of each slot, counted from the start of the episode. Padding is negative.
            cells: For TokenDrop, the cell of each slot. Otherwise None.
        """
        is_real = steps >= 0  # (batch, slots)
        frames = self._embed(features, steps, cells) * is_real[:, :, None, None]
        if self.recurrence is None:
            return Tokens.from_frames(frames, is_real)

        # A recurrent memory needs the padding first, and some samplers put it last.
        order = is_real.int().argsort(dim=1, stable=True)  # (batch, slots)
        ordered_frames = frames.take_along_dim(order[:, :, None, None], 1)
        ordered_is_real = is_real.take_along_dim(order, 1)
        tokens: Tokens = self.recurrence(ordered_frames, ordered_is_real)
        return tokens

    def _embed(self, features: Tensor, steps: Tensor, cells: Tensor | None) -> Tensor:
        """Return the tokens with their positions added, with shape (batch, slots, tokens, width)."""
        camera = self.camera
        if cells is None:
            tokens = camera.tokenize_frames(features, steps.shape[1])
            indices = torch.arange(camera.token_count, device=features.device)
            locations = _embed_locations(indices, camera.token_rows, camera.token_columns)
        else:
            tokens = camera.tokenize_cells(features, cells)
            locations = _embed_locations(cells[:, :, None], camera.cell_rows, camera.cell_columns)
        times = embed_sinusoids(steps[:, :, None], _FREQUENCIES, _STEP_BASE)
        shape = (*tokens.shape[:-1], -1)  # (batch, slots, tokens, any width)
        positions = torch.cat([times.expand(shape), locations.expand(shape)], -1)
        hidden_positions = functional.silu(self.position(positions))
        return self.embed_features(tokens) + self.embed_position(hidden_positions)
