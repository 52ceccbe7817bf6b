"""A pretrained image model of transformers or timm, as an encoder that gives a grid of tokens.

The whole frame is resized, with no crop and no padding. So nothing at its edge is lost, and each token
covers the same part of it as TokenDrop's patch of that number.
"""

import inspect
import logging
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.core.errors import DataError, UsageError, missing_extra
from robomme_data.core.media.model_files import WEIGHTS, ModelFiles
from robomme_data.core.memory import require_memory

DEFAULT_MODEL = "google/siglip-so400m-patch14-224"  # what pi0.5's encoder, and so RoboMME's, started from

_Size = tuple[int, int]
_MAX_LEADING_TOKENS = 16  # class, distillation and register tokens
_UNUSED_WEIGHTS = ("pooler.", "mask_token", "num_batches_tracked")
_PILLOW_BILINEAR = 2
_OWN_CALLABLE = "Pass `embed` a callable of your own that runs it."

_log = logging.getLogger("robomme_data")


@dataclass(frozen=True)
class _Backbone:
    module: Any
    feature_map: Callable[[Any], Any]  # from (N, 3, H, W) to (N, D, rows, columns)
    settings: dict[str, Any]  # its architecture, and how its input is prepared


class PretrainedEncoder:
    """From frames to float16 of shape (N, grid * grid, D): means of the last layer's patches, row by row."""

    def __init__(self, backbone: _Backbone, settings: Mapping[str, Any], device: str | None) -> None:
        import torch

        self.settings, self._feature_map = settings, backbone.feature_map
        self._device = chosen_device(device)
        try:
            self._mean, self._std = (
                torch.tensor(settings[key], device=self._device).view(-1, 1, 1) for key in ("mean", "std")
            )
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise UsageError(f"the record of the encoder is damaged ({error!r})") from error
        backbone.module.float().eval().to(self._device)

    @classmethod
    def load(
        cls, model: str | os.PathLike[str], grid: int, size: _Size | None = None, device: str | None = None
    ) -> "PretrainedEncoder":
        """By its name or folder. `size` replaces the size of input that it was trained on."""
        _require_extra()
        files = ModelFiles.find(model)
        backbone = _backbone(files, size)
        identity = {"model": files.repository, "revision": files.revision, "weights": files.digest}
        encoder = cls(backbone, {"grid": grid, **identity, **backbone.settings}, device)
        with _explained(files, "cannot encode a frame"):
            width, rows, columns = encoder._maps(np.zeros((1, 8, 8, 3), np.uint8), half=False).shape[1:]
        # Pooled in float32, and copied twice in float16.
        require_memory(f"one frame with --grid {grid:,}", grid * grid * width * 8, "lower it", share=0.25)
        if grid > min(rows, columns):
            _log.warning(
                "the model gives only %dx%d patches, so tokens of --grid %d overlap. "
                "A larger --image-size gives more.",
                *(rows, columns, grid),
            )
        files.remember()
        return encoder

    @classmethod
    def rebuilt(
        cls, settings: Mapping[str, Any], place: str | os.PathLike[str] | None
    ) -> "PretrainedEncoder":
        """The one that has these settings, from the recorded commit, or from `place`."""
        _require_extra()
        if place is not None or settings["model"]:
            files = ModelFiles.find(place or f"{settings['model']}@{settings['revision']}")
        elif found := ModelFiles.remembered(settings["weights"]):
            files = found
        else:
            raise UsageError(
                f"the features were made with a {settings['architecture']} model from a folder, whose path "
                "is not recorded. Pass that folder as the encoder"
            )
        if files.digest != settings["weights"]:
            raise files.problem(
                "is not the model that made the features: its weights or configuration differ"
            )
        files.remember()
        backbone = _backbone(files, (settings["height"], settings["width"]))
        return cls(backbone, {key: value for key, value in settings.items() if key != "type"}, None)

    @property
    def name(self) -> str:
        """Never its folder's, since no path may show in the features."""
        return str(self.settings["model"] or self.settings["architecture"]).rpartition("/")[2]

    def __call__(self, frames: Pixels) -> NDArray[np.float16]:
        import torch

        try:
            maps = self._maps(frames, half=self._device.type == "cuda")
            if not maps.isfinite().all():  # some models overflow in half precision
                maps = self._maps(frames, half=False)
        except torch.cuda.OutOfMemoryError as error:
            raise UsageError("the GPU ran out of memory. Try a smaller --batch-size") from error
        # Apple's GPUs pool only where the grid divides the map.
        maps = maps.cpu() if self._device.type == "mps" else maps
        tokens = torch.nn.functional.adaptive_avg_pool2d(maps.float(), self.settings["grid"])
        return np.asarray(tokens.flatten(2).transpose(1, 2).half().contiguous().cpu())

    def _maps(self, frames: Pixels, *, half: bool) -> Any:
        import torch

        settings = self.settings
        with torch.inference_mode(), torch.autocast("cuda", torch.float16) if half else torch.no_grad():
            pixels = torch.tensor(np.ascontiguousarray(frames))
            pixels = pixels if self._device.type == "mps" else pixels.to(self._device)  # lacks antialiasing
            pixels = torch.nn.functional.interpolate(
                pixels.permute(0, 3, 1, 2).float() / 255,
                (settings["height"], settings["width"]),
                mode=settings["interpolation"],
                antialias=True,
            )
            return self._feature_map((pixels.clamp(0, 1).to(self._device) - self._mean) / self._std)


def chosen_device(name: str | None) -> Any:
    """The named one, or the fastest there is, once torch has put a tensor on it."""
    import torch

    fastest = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name or fastest).device
    except Exception as error:  # each backend has its own
        raise UsageError(f"torch cannot use the device {name!r} ({_first_line(error)})") from error


def _require_extra() -> None:
    if not all(map(find_spec, ("torch", "timm", "transformers"))):
        raise missing_extra("a pretrained model", "torch")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def _explained(files: ModelFiles, cause: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # a model's code may raise anything
        raise files.problem(f"{cause} ({_first_line(error)})", _OWN_CALLABLE) from error


def _backbone(files: ModelFiles, size: _Size | None) -> _Backbone:
    with _explained(files, "cannot be loaded"):
        load = _of_timm if "architecture" in files.config else _of_transformers
        _ = files.weights  # refuses pickles before a library looks for any
        return load(files, size)


def _preprocessing(size: _Size, mean: Any, std: Any, *, is_bilinear: bool) -> dict[str, Any]:
    return {
        "height": size[0],
        "width": size[1],
        "resizing": "the whole frame, antialiased",
        "interpolation": "bilinear" if is_bilinear else "bicubic",
        "mean": np.broadcast_to(mean, 3).astype(float).tolist(),  # of pixels from 0 to 1
        "std": np.broadcast_to(std, 3).astype(float).tolist(),
    }


def _as_map(tokens: Any, rows: int, columns: int) -> Any:
    """Without the class and register tokens, which come first."""
    if not 0 <= tokens.shape[1] - rows * columns <= _MAX_LEADING_TOKENS:
        raise ValueError(f"its {tokens.shape[1]} tokens are no grid of {rows}x{columns} patches")
    return tokens[:, -rows * columns :].transpose(1, 2).unflatten(2, (rows, columns))


def _of_timm(files: ModelFiles, size: _Size | None) -> _Backbone:
    import timm

    architecture, config = files.config["architecture"], files.config.get("pretrained_cfg", files.config)
    arguments = dict(files.config.get("model_args", {}))
    if not timm.is_model(architecture) or ":" in architecture or "checkpoint_path" in arguments:
        raise files.problem(
            f"timm {timm.__version__} has no model {architecture!r} to load these weights into"
        )
    size = size or (config["input_size"][1], config["input_size"][2])
    if config.get("fixed_input_size"):
        arguments["img_size"] = size
    # Only keys that describe the model: others could name a second source of weights.
    described = ("input_size", "fixed_input_size", "num_classes", "first_conv", "classifier")
    source = {key: config[key] for key in described if key in config} | {"file": str(files.folder / WEIGHTS)}
    module = timm.create_model(
        architecture, pretrained=True, pretrained_cfg=source, **arguments | {"num_classes": 0}
    )

    def feature_map(pixels: Any) -> Any:
        found = module.forward_features(pixels)
        if found.ndim == 4:
            is_channels_last = (
                getattr(module, "output_fmt", "") == "NHWC" or found.shape[1] != module.num_features
            )
            return found.permute(0, 3, 1, 2) if is_channels_last else found
        patches = found.shape[1] - getattr(module, "num_prefix_tokens", 0)
        stride = round(math.sqrt(size[0] * size[1] / patches))
        grid = getattr(getattr(module, "patch_embed", None), "grid_size", None)
        is_its_grid = grid and 0 <= found.shape[1] - grid[0] * grid[1] <= _MAX_LEADING_TOKENS
        return _as_map(found, *(grid if grid and is_its_grid else (size[0] // stride, size[1] // stride)))

    is_bilinear = config.get("interpolation") == "bilinear"
    preprocessing = _preprocessing(size, config["mean"], config["std"], is_bilinear=is_bilinear)
    return _Backbone(module, feature_map, {"library": "timm", "architecture": architecture, **preprocessing})


def _of_transformers(files: ModelFiles, size: _Size | None) -> _Backbone:
    module, processor = _vision_tower(files), files.preprocessor
    if not processor:
        advice = "Save the model's image processor beside it, with `save_pretrained`."
        raise files.problem("has no preprocessor_config.json, so its input is unknown", advice)
    config, own_size = module.config, _input_size(processor)
    size = size or own_size
    can_interpolate = "interpolate_pos_encoding" in inspect.signature(module.forward).parameters
    options = {"interpolate_pos_encoding": True} if size != own_size and can_interpolate else {}

    def feature_map(pixels: Any) -> Any:
        found = module(pixel_values=pixels, **options).last_hidden_state
        if found.ndim == 4:
            return found
        stride = config.patch_size * 2 ** (len(getattr(config, "depths", [0])) - 1)  # each later stage halves
        return _as_map(found, size[0] // stride, size[1] // stride)

    scale = 255 * processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 255
    normalizes = processor.get("do_normalize", True)
    mean, std = (processor["image_mean"], processor["image_std"]) if normalizes else (0, 1)
    if (
        processor.get("do_flip_channel_order")
        or processor.get("rescale_offset")
        or processor.get("include_top")
    ):
        raise files.problem("prepares its input in a way of its own", _OWN_CALLABLE)
    mean, std = (np.round(np.divide(values, scale), 10) for values in (mean, std))
    preprocessing = _preprocessing(size, mean, std, is_bilinear=processor.get("resample") == _PILLOW_BILINEAR)
    return _Backbone(
        module, feature_map, {"library": "transformers", "architecture": config.model_type, **preprocessing}
    )


def _input_size(processor: Mapping[str, Any]) -> _Size:
    crops = processor.get("do_center_crop", True) and processor.get("crop_size")
    size = crops or processor["size"]
    if isinstance(size, int):
        return size, size
    return (size["height"], size["width"]) if "height" in size else (size["shortest_edge"],) * 2


def _vision_tower(files: ModelFiles) -> Any:
    import transformers

    kind = files.config.get("model_type", "")
    if kind not in transformers.CONFIG_MAPPING:
        cause = f"is of the type {kind!r}, which transformers {transformers.__version__} does not have"
        raise files.problem(cause, f"Code that comes with a model is never run. {_OWN_CALLABLE}")
    # A detector's tokens are no patches, and a masked autoencoder's are shuffled.
    if files.config.get("is_encoder_decoder") or kind == "vit_mae":
        raise files.problem(f"is a {kind} model, which gives no grid of patches", _OWN_CALLABLE)
    if (files.folder / "adapter_config.json").exists() or "transformers_weights" in files.config:
        raise files.problem(f"names other weights than {WEIGHTS}", _OWN_CALLABLE)
    with _quiet(transformers.logging):
        module, loading = transformers.AutoModel.from_pretrained(
            files.folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    # transformers would leave these random.
    if missing := sorted(key for key in loading["missing_keys"] if not any(map(key.count, _UNUSED_WEIGHTS))):
        raise files.problem(f"lacks {len(missing)} of the model's weights, such as {missing[0]}")
    tower = getattr(module, "vision_model", None) or getattr(module, "vision_tower", module)
    if "pixel_values" not in inspect.signature(tower.forward).parameters:
        raise files.problem(f"is a {kind} model, which takes no images")
    return tower


@contextmanager
def _quiet(log: Any) -> Iterator[None]:
    """transformers reports each weight of a head that is not used here."""
    verbosity, has_bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(verbosity)
        if has_bars:
            log.enable_progress_bar()
