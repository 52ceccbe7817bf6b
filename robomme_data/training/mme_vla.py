"""Windows for the data loader of MME-VLA, RoboMME's memory policies, with no preprocessed pickles."""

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
from robomme_data.core.errors import UsageError, unknown_choice
from robomme_data.history.sampler import Sample, Sampler, Steps
from robomme_data.history.samplers import FrameSamp, Recurrent
from robomme_data.history.token_drop import GRID, TokenDrop
from robomme_data.training.openpi import OpenpiDataset

_FRONT, _WRIST = "front", "wrist"
_PARTS = ("image_emb", "pos_emb", "state_emb", "mask")
_SUBGOALS = ("simple_subgoal", "grounded_subgoal")
_UNUSED = dict.fromkeys([*(f"{kind}_{part}" for kind in ("static", "recur") for part in _PARTS), *_SUBGOALS])
_ENCODER_GRID = 16  # positions count the patches of SigLIP
_POINT = re.compile(r"at <(\d+), (\d+)>")
_POINT_NOISE = 8  # pixels at most


class MmeVlaDataset(OpenpiDataset):
    """Takes the place of MME-VLA's `RoboMMEDataset`, with the same arguments and samples.

    Args:
        dataset_path: A converted RoboMME dataset: its folder, name or Hub id.
        data_config: MME-VLA's. Its statistics normalise the past states.
        history_config: MME-VLA's. It chooses the sampler. None gives no memory.
        action_horizon: That of the model.
        compute_norm_stats: True leaves the past states as recorded, and needs no `data_config`.
        features: The name that `embed` gave the tokens of the front camera.
        options: Further options of `load_windows`.
    """

    def __init__(
        self,
        dataset_path: str | os.PathLike[str],
        data_config: Any,
        history_config: Mapping[str, Any] | None,
        action_horizon: int,
        compute_norm_stats: bool = False,  # noqa: FBT001, FBT002
        *,
        features: str = "siglip",
        **options: Any,
    ) -> None:
        self._config = history_config or {}
        self._kind = self._config.get("representation_type")
        history = None if self._kind in (None, "symbolic") else _sampler(self._config)
        if history is not None:
            options |= {"features": features, "history_cameras": [_FRONT]}
            self._state_scale = (0, 1) if compute_norm_stats else _state_scale(data_config)
        elif self._kind == "symbolic" and "labels" not in options:
            options["labels"] = load_analysis(dataset_path)
        super().__init__(
            dataset_path, history, action_horizon=action_horizon, cameras=[_FRONT, _WRIST], **options
        )
        self[0]  # features that do not fit the model fail here, and not in a worker

    def _arranged(self, sample: Sample) -> Sample:
        item = _UNUSED | {
            "image": sample[columns.image(_FRONT)],
            "wrist_image": sample[columns.image(_WRIST)],
            "state": sample[columns.STATE],
            "actions": sample[columns.ACTION],
            "prompt": sample[columns.TASK].lower(),
        }
        if self._kind == "symbolic":
            return item | _subgoals(sample)
        return item if self._kind is None else item | self._memory(sample)

    def _memory(self, sample: Sample) -> Sample:
        steps, mask = sample[columns.HISTORY_STEPS], sample[columns.HISTORY_MASK]
        tokens, sizes = sample[columns.history(columns.features(_FRONT))], self._config["memory_feature"]
        if tokens.shape[-1] != sizes["img"]["input_dim"]:
            raise UsageError(
                f"the cached tokens are {tokens.shape[-1]} wide, and memory_feature.img.input_dim is "
                f"{sizes['img']['input_dim']}"
            )
        if isinstance(self.windows.history, TokenDrop):
            grid, cells = GRID, sample[columns.HISTORY_POSITIONS][:, None]
            tokens = tokens[:, None].astype(np.float32)
        else:
            grid = GRID if self._kind == "recurrent" else math.isqrt(self._config["token_per_image"])
            tokens, cells = _pooled(tokens, grid), np.arange(grid * grid)[None]
        positions = _position_embedding(steps, cells, grid, sizes["pos"]["input_dim"])
        positions[~mask] = 0
        offset, scale = self._state_scale
        states = ((sample[columns.HISTORY_STATE] - offset) / scale).astype(np.float32)  # padding too

        if self._kind == "recurrent":  # (frames, views, tokens, width)
            values = tokens[:, None], positions[:, None], states, mask
            return {f"recur_{part}": each for part, each in zip(_PARTS, values, strict=True)}
        count = tokens.shape[1]
        values = (
            tokens.reshape(-1, tokens.shape[-1]),
            positions.reshape(-1, positions.shape[-1]),
            states.repeat(count, axis=0),
            mask.repeat(count),
        )
        return {f"static_{part}": each for part, each in zip(_PARTS, values, strict=True)}


def _sampler(config: Mapping[str, Any]) -> Sampler:
    def require(settings: Mapping[str, Any], name: str, value: int) -> None:
        if settings[name] != value:
            raise UsageError(f"history_config has {name}: {settings[name]}, and only {value} is supported")

    require(config, "num_views", 1)
    if config["representation_type"] == "recurrent":
        require(config["recurrent_memory"], "max_pretraj_steps", 40)
        return Recurrent(config["streaming_obs_horizon"], config["recurrent_memory"]["max_recur_steps"])
    if config["representation_type"] != "perceptual":
        kinds = ["perceptual", "recurrent", "symbolic"]
        raise unknown_choice("representation_type", config["representation_type"], kinds)
    if config["perceptual_memory"]["type"] == "token_dropping":
        require(config, "streaming_obs_horizon", 16)
        return TokenDrop(config["budget"], _FRONT)
    return FrameSamp.from_tokens(config["budget"], tokens_per_frame=config["token_per_image"])


def _state_scale(data_config: Any) -> tuple[Any, Any]:
    """What openpi's `Normalize` subtracts from a state, and what it then divides by."""
    if not getattr(data_config, "norm_stats", None):
        raise UsageError(
            "data_config has no norm stats. Write them with "
            "MmeVlaDataset(path, None, None, action_horizon).save_norm_stats(folder)"
        )
    state = data_config.norm_stats["state"]
    if not data_config.use_quantile_norm:
        return state.mean, state.std + 1e-6
    half = (state.q99 - state.q01 + 1e-6) / 2
    return state.q01 + half, half


def _pooled(tokens: NDArray[Any], grid: int) -> NDArray[np.float32]:
    """(frames, grid * grid, width), as means over the cached grid, which may be finer."""
    frames, width, cached = len(tokens), tokens.shape[-1], math.prod(tokens.shape[1:-1])
    block = math.isqrt(cached) // grid
    if (block * grid) ** 2 != cached:
        raise UsageError(
            f"this memory takes {grid}x{grid} tokens of a frame, and the cache has {cached}. "
            f"Embed with a grid of {grid}, or a multiple of it"
        )
    blocks = tokens.astype(np.float32).reshape(frames, grid, block, grid, block, width)
    return (blocks if block == 1 else blocks.mean(axis=(2, 4))).reshape(frames, grid * grid, width)


def _position_embedding(steps: Steps, cells: Steps, grid: int, width: int) -> NDArray[np.float32]:
    """(steps, cells, width): waves of the absolute step, then of the cell's row and of its column."""
    embedding = np.empty((len(steps), cells.shape[1], width), np.float32)
    embedding[..., : width // 3] = _waves(steps, 10_000, width)[:, None]
    embedding[..., width // 3 :] = _cell_waves(grid, width)[cells]
    return embedding


@lru_cache
def _cell_waves(grid: int, width: int) -> NDArray[np.float32]:
    centers = (np.array(np.divmod(np.arange(grid * grid), grid)) + 0.5) * _ENCODER_GRID / grid
    return np.hstack([_waves(each, 1_000, width) for each in centers])


def _waves(positions: NDArray[Any], base: int, width: int) -> NDArray[np.float32]:
    angles = np.outer(positions, base ** -np.linspace(0, 1, width // 6)).astype(np.float32)
    return np.hstack([np.sin(angles), np.cos(angles)])


def _subgoals(sample: Sample) -> Sample:
    """With MME-VLA's augmentation: half are those that change earlier, and a single point is jittered."""

    def jittered(point: re.Match[str]) -> str:
        noise = np.clip([random.gauss(0, _POINT_NOISE / 2.5) for _ in "yx"], -_POINT_NOISE, _POINT_NOISE)
        return "at <{}, {}>".format(*(np.array(point.groups(), int) + noise.round().astype(int)))

    suffix, subgoals = random.choice(["", "_online"]), {}
    for name in _SUBGOALS:
        if f"label.{name}" not in sample:
            raise UsageError(f"symbolic memory needs RoboMME's subgoals, and these labels have no {name}")
        text = sample.get(f"label.{name}{suffix}") or sample[f"label.{name}"]
        subgoals[name] = _POINT.sub(jittered, text) if len(_POINT.findall(text)) == 1 else text
    return subgoals
