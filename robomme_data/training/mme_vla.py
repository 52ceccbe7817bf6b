"""Give windows to the data loader of MME-VLA, RoboMME's memory policies.

It replaces MME-VLA's preprocessed pickles. The keys and the arithmetic follow its `RoboMMEDataset`.
"""

import math
import os
import random
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.auditing.analysis import load_analysis
from robomme_data.core import columns
from robomme_data.core.errors import UsageError, as_flag, make_choice_error
from robomme_data.core.exports import exported
from robomme_data.history.sampler import Sample, Sampler, Steps
from robomme_data.history.samplers import FrameSamp, Recurrent
from robomme_data.history.token_drop import GRID, TokenDrop
from robomme_data.training.openpi import OpenpiDataset

_FRONT = "front"
_WRIST = "wrist"
_SUBGOAL_KEYS = ("simple_subgoal", "grounded_subgoal")
# Every sample has all these keys. Those that its kind of memory does not use are None.
_MEMORY_KEYS = (
    *("static_image_emb", "static_pos_emb", "static_state_emb", "static_mask"),
    *("recur_image_emb", "recur_pos_emb", "recur_state_emb", "recur_mask"),
    *_SUBGOAL_KEYS,
)
# Rows and columns are counted in SigLIP's 16x16 patches, whatever the grid of the tokens is.
_SIGLIP_GRID = 16
# A grounded subgoal names a pixel, as in "pick up the cube at <102, 87>".
_POINT = re.compile(r"at <(\d+), (\d+)>")
_MAX_JITTER_PIXELS = 8


@exported
class MmeVlaDataset(OpenpiDataset):
    """A replacement for MME-VLA's `RoboMMEDataset`, with the same arguments and samples.

    Args:
        dataset_path: The folder, name or Hub id of a converted RoboMME dataset.
        data_config: MME-VLA's data config. Its statistics normalise the past states.
        history_config: MME-VLA's history config, which chooses the sampler. None gives no memory.
        action_horizon: The number of actions in the model's chunk.
        compute_norm_stats: Leave the past states as recorded. Then no `data_config` is needed.
        features: The name that `embed` gave the tokens of the front camera.
        cache: Decode each frame now, once, into the cache of `Windows.cached`. False decodes the frames of
            each sample when it is read. The samples are the same.
        options: Further options of `load_windows`.
    """

    def __init__(
        self,
        dataset_path: str | os.PathLike[str],
        data_config: Any,
        history_config: Mapping[str, Any] | None,
        action_horizon: int,
        compute_norm_stats: bool = False,  # noqa: FBT001, FBT002 - MME-VLA may pass it by position.
        *,
        features: str = "siglip",
        cache: bool = True,
        **options: Any,
    ) -> None:
        if options.get("future") is not None:
            raise UsageError("leave out future: MME-VLA's samples have no key for future targets")
        self._config = history_config or {}
        self._memory_kind = self._config.get("representation_type")
        history = None
        if self._memory_kind == "symbolic":
            if "labels" not in options:
                options["labels"] = load_analysis(dataset_path)
        elif self._memory_kind is not None:
            history = _choose_sampler(self._config)
            options |= {"features": features, "history_cameras": [_FRONT]}
            self._state_center_and_scale = (0, 1) if compute_norm_stats else _read_state_scale(data_config)
        cameras = [_FRONT, _WRIST]
        super().__init__(
            dataset_path, history, action_horizon=action_horizon, cache=False, cameras=cameras, **options
        )
        self[0]  # Features that do not fit the model fail here, before the cache is built.
        if as_flag("cache", cache):
            self._windows = self._windows.cached()

    def _reshape(self, sample: Sample) -> Sample:
        item = dict.fromkeys(_MEMORY_KEYS) | {
            "image": sample[columns.image(_FRONT)],
            "wrist_image": sample[columns.image(_WRIST)],
            "state": sample[columns.STATE],
            "actions": sample[columns.ACTION],
            "prompt": sample[columns.TASK].lower(),
        }
        if self._memory_kind == "symbolic":
            return item | _draw_subgoals(sample)
        if self._memory_kind == "recurrent":
            return item | self._make_recurrent_memory(sample)
        if self._memory_kind == "perceptual":
            return item | self._make_perceptual_memory(sample)
        return item

    def _make_recurrent_memory(self, sample: Sample) -> Sample:
        """Return the memory frame by frame, with tokens of shape (frames, 1 view, tokens, width)."""
        tokens = _pool_tokens(self._read_tokens(sample), GRID)
        positions = self._embed_positions(sample, np.arange(GRID * GRID)[None], GRID)
        return {
            "recur_image_emb": tokens[:, None],
            "recur_pos_emb": positions[:, None],
            "recur_state_emb": self._normalize_states(sample),
            "recur_mask": sample[columns.HISTORY_MASK],
        }

    def _make_perceptual_memory(self, sample: Sample) -> Sample:
        """Return the memory as one flat sequence, in which each token has its position, state and mask."""
        if isinstance(self.windows.history, TokenDrop):  # Each slot is a single token.
            grid = GRID
            tokens = self._read_tokens(sample)[:, None].astype(np.float32)
            cells = sample[columns.HISTORY_POSITIONS][:, None]
        else:
            grid = math.isqrt(self._config["token_per_image"])
            tokens = _pool_tokens(self._read_tokens(sample), grid)
            cells = np.arange(grid * grid)[None]
        positions = self._embed_positions(sample, cells, grid)
        tokens_per_slot = tokens.shape[1]
        return {
            "static_image_emb": tokens.reshape(-1, tokens.shape[-1]),
            "static_pos_emb": positions.reshape(-1, positions.shape[-1]),
            "static_state_emb": self._normalize_states(sample).repeat(tokens_per_slot, axis=0),
            "static_mask": sample[columns.HISTORY_MASK].repeat(tokens_per_slot),
        }

    def _read_tokens(self, sample: Sample) -> NDArray[Any]:
        tokens: NDArray[Any] = sample[columns.history(columns.features(_FRONT))]
        expected_width = self._config["memory_feature"]["img"]["input_dim"]
        if tokens.shape[-1] != expected_width:
            raise UsageError(
                f"the cached tokens are {tokens.shape[-1]} wide, but memory_feature.img.input_dim is "
                f"{expected_width}"
            )
        return tokens

    def _embed_positions(self, sample: Sample, cells: Steps, grid: int) -> NDArray[np.float32]:
        """Return a position for each token, with shape (slots, tokens per slot, width). Padding is zero.

        A third of the width embeds the step, a third the row of the token's cell, and a third its column.

        Args:
            sample: The sample with the history.
            cells: The cell of each token in reading order, with shape (slots or 1, tokens per slot).
            grid: The number of cells along each side of a frame.
        """
        steps = sample[columns.HISTORY_STEPS]
        width = self._config["memory_feature"]["pos"]["input_dim"]
        positions = np.empty((len(steps), cells.shape[1], width), np.float32)
        positions[..., : width // 3] = _embed_sinusoids(steps, 10_000, width // 6)[:, None]
        positions[..., width // 3 :] = _embed_cells(grid, width // 6)[cells]
        positions[~sample[columns.HISTORY_MASK]] = 0
        return positions

    def _normalize_states(self, sample: Sample) -> NDArray[np.float32]:
        """Return the normalised past states. As in MME-VLA, the zeros of the padding are normalised too."""
        center, scale = self._state_center_and_scale
        states: NDArray[np.float32] = ((sample[columns.HISTORY_STATE] - center) / scale).astype(np.float32)
        return states


def _choose_sampler(config: Mapping[str, Any]) -> Sampler:
    """Return the sampler that picks the same steps as this history config."""
    kind = config["representation_type"]
    _require_setting(config, "num_views", 1)
    if kind == "recurrent":
        _require_setting(config["recurrent_memory"], "max_pretraj_steps", 40)
        return Recurrent(config["streaming_obs_horizon"], config["recurrent_memory"]["max_recur_steps"])
    if kind != "perceptual":
        raise make_choice_error("representation_type", kind, ["perceptual", "recurrent", "symbolic"])
    if config["perceptual_memory"]["type"] == "token_dropping":
        _require_setting(config, "streaming_obs_horizon", 16)
        return TokenDrop(config["budget"], _FRONT)
    return FrameSamp.from_tokens(config["budget"], tokens_per_frame=config["token_per_image"])


def _require_setting(config: Mapping[str, Any], name: str, supported: int) -> None:
    if config[name] != supported:
        raise UsageError(f"history_config has {name}: {config[name]}, but only {supported} is supported")


def _read_state_scale(data_config: Any) -> tuple[Any, Any]:
    """Return what openpi's `Normalize` subtracts from a state, and what it then divides by."""
    if not getattr(data_config, "norm_stats", None):
        raise UsageError(
            "data_config has no norm stats. Write them with "
            "MmeVlaDataset(path, None, None, action_horizon).save_norm_stats(folder)"
        )
    state = data_config.norm_stats["state"]
    if not data_config.use_quantile_norm:
        return state.mean, state.std + 1e-6
    half_range = (state.q99 - state.q01 + 1e-6) / 2
    return state.q01 + half_range, half_range


def _pool_tokens(tokens: NDArray[Any], grid: int) -> NDArray[np.float32]:
    """Average each frame's cached tokens down to `grid` x `grid`, with shape (frames, grid * grid, width)."""
    frame_count, *cached_grid, width = tokens.shape
    cached_count = math.prod(cached_grid)
    block = math.isqrt(cached_count) // grid
    if (block * grid) ** 2 != cached_count:
        raise UsageError(
            f"this memory takes {grid}x{grid} tokens of a frame, and the cache has {cached_count}. "
            f"Embed with a grid of {grid}, or a multiple of it"
        )
    pooled = tokens.astype(np.float32)
    if block > 1:
        pooled = pooled.reshape(frame_count, grid, block, grid, block, width).mean(axis=(2, 4))
    return pooled.reshape(frame_count, grid * grid, width)


@lru_cache
def _embed_cells(grid: int, frequency_count: int) -> NDArray[np.float32]:
    """Embed the row and the column of each cell's centre, with shape (grid * grid, 4 * frequency_count)."""
    rows, cell_columns = np.divmod(np.arange(grid * grid), grid)
    y = (rows + 0.5) * _SIGLIP_GRID / grid
    x = (cell_columns + 0.5) * _SIGLIP_GRID / grid
    return np.hstack(
        [_embed_sinusoids(y, 1_000, frequency_count), _embed_sinusoids(x, 1_000, frequency_count)]
    )


def _embed_sinusoids(values: NDArray[Any], base: int, frequency_count: int) -> NDArray[np.float32]:
    """Return the sines and then the cosines of each value, at frequencies from 1 down to 1 / `base`."""
    frequencies = base ** -np.linspace(0, 1, frequency_count)
    angles = np.outer(values, frequencies).astype(np.float32)
    return np.hstack([np.sin(angles), np.cos(angles)])


def _draw_subgoals(sample: Sample) -> Sample:
    """Return both subgoals, with MME-VLA's augmentation.

    Half of the samples get RoboMME's "online" subgoals, which change earlier. If a subgoal names exactly one
    point, that point is moved by a few pixels.
    """
    suffix = random.choice(["", "_online"])
    subgoals = {}
    for name in _SUBGOAL_KEYS:
        if f"label.{name}" not in sample:
            raise UsageError(f"symbolic memory needs RoboMME's subgoals, and these labels have no {name}")
        text = sample.get(f"label.{name}{suffix}") or sample[f"label.{name}"]
        if len(_POINT.findall(text)) == 1:
            text = _POINT.sub(_jitter_point, text)
        subgoals[name] = text
    return subgoals


def _jitter_point(point: re.Match[str]) -> str:
    row = int(point[1]) + _draw_jitter()
    column = int(point[2]) + _draw_jitter()
    return f"at <{row}, {column}>"


def _draw_jitter() -> int:
    pixels = round(random.gauss(0, _MAX_JITTER_PIXELS / 2.5))
    return max(-_MAX_JITTER_PIXELS, min(pixels, _MAX_JITTER_PIXELS))
