"""Load a model of timm or transformers as a backbone: a function from pixels to a map of patch features."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from robomme_data.core.media.model_files import WEIGHTS, ModelFiles

OWN_CALLABLE_ADVICE = "Pass `embed` a callable of your own that runs it."

InputSize = tuple[int, int]  # This is a height and a width, in pixels.

_MAX_LEADING_TOKENS = 16  # Class, distillation and register tokens come before the patches.
_UNUSED_WEIGHTS = ("pooler.", "mask_token", "num_batches_tracked")
_PILLOW_BILINEAR = 2
# Only these keys of timm's pretrained config are passed on. Others could name a second source of weights.
_TIMM_CONFIG_KEYS = ("input_size", "fixed_input_size", "num_classes", "first_conv", "classifier")
_UNSUPPORTED_PREPROCESSING = ("do_flip_channel_order", "rescale_offset", "include_top")


@dataclass(frozen=True)
class Backbone:
    """A loaded image model.

    Attributes:
        module: The torch module.
        feature_map: Maps normalised pixels of shape (N, 3, H, W) to features of shape (N, D, rows, columns).
        settings: The library, the architecture and the preprocessing, for the encoder's record.
    """

    module: Any
    feature_map: Callable[[Any], Any]
    settings: dict[str, Any]


def load_backbone(files: ModelFiles, size: InputSize | None) -> Backbone:
    """Load a model. `size` replaces the input size that it was trained on."""
    load = _load_timm if files.is_timm else _load_transformers
    files.list_weight_files()  # This refuses pickles before a library can look for one.
    return load(files, size)


def _describe_preprocessing(size: InputSize, mean: Any, std: Any, *, is_bilinear: bool) -> dict[str, Any]:
    """Return the settings for the record. `mean` and `std` are for pixels from 0 to 1."""
    height, width = size
    return {
        "height": height,
        "width": width,
        "resizing": "the whole frame, antialiased",
        "interpolation": "bilinear" if is_bilinear else "bicubic",
        "mean": np.broadcast_to(mean, 3).astype(float).tolist(),
        "std": np.broadcast_to(std, 3).astype(float).tolist(),
    }


def _fits_grid(token_count: int, rows: int, columns: int) -> bool:
    leading_tokens = token_count - rows * columns
    return 0 <= leading_tokens <= _MAX_LEADING_TOKENS


def _arrange_patches(tokens: Any, rows: int, columns: int) -> Any:
    """Turn tokens of shape (N, leading + rows * columns, D) into a map of shape (N, D, rows, columns)."""
    token_count = tokens.shape[1]
    if not _fits_grid(token_count, rows, columns):
        raise ValueError(f"its {token_count} tokens are not a grid of {rows}x{columns} patches")
    patches = tokens[:, -rows * columns :]
    return patches.transpose(1, 2).unflatten(2, (rows, columns))


def _load_timm(files: ModelFiles, size: InputSize | None) -> Backbone:
    architecture = files.config["architecture"]
    config = files.config.get("pretrained_cfg", files.config)
    if size is None:
        _, height, width = config["input_size"]
        size = (height, width)
    module = _create_timm_module(files, config, size)

    def feature_map(pixels: Any) -> Any:
        features = module.forward_features(pixels)
        if features.ndim == 3:  # A transformer gives tokens.
            rows, columns = _find_timm_grid(module, features.shape[1], size)
            return _arrange_patches(features, rows, columns)
        declares_channels_last = getattr(module, "output_fmt", "") == "NHWC"
        if declares_channels_last or features.shape[1] != module.num_features:
            return features.permute(0, 3, 1, 2)
        return features

    is_bilinear = config.get("interpolation") == "bilinear"
    preprocessing = _describe_preprocessing(size, config["mean"], config["std"], is_bilinear=is_bilinear)
    return Backbone(module, feature_map, {"library": "timm", "architecture": architecture, **preprocessing})


def _create_timm_module(files: ModelFiles, config: Mapping[str, Any], size: InputSize) -> Any:
    import timm

    architecture = files.config["architecture"]
    arguments = dict(files.config.get("model_args", {}))
    names_other_weights = ":" in architecture or "checkpoint_path" in arguments
    if names_other_weights or not timm.is_model(architecture):
        raise files.make_error(f"timm {timm.__version__} has no model {architecture!r} for these weights")
    arguments["num_classes"] = 0
    if config.get("fixed_input_size"):
        arguments["img_size"] = size
    pretrained_config = {key: config[key] for key in _TIMM_CONFIG_KEYS if key in config}
    pretrained_config["file"] = str(files.folder / WEIGHTS)
    return timm.create_model(architecture, pretrained=True, pretrained_cfg=pretrained_config, **arguments)


def _find_timm_grid(module: Any, token_count: int, size: InputSize) -> tuple[int, int]:
    """Return the rows and columns of a timm transformer's last layer."""
    patch_embedding = getattr(module, "patch_embed", None)
    if declared_grid := getattr(patch_embedding, "grid_size", None):
        rows, columns = declared_grid
        if _fits_grid(token_count, rows, columns):
            return rows, columns
    # The model merges patches, or takes any input size. We then assume that patches are square.
    height, width = size
    patch_count = token_count - getattr(module, "num_prefix_tokens", 0)
    stride = round(math.sqrt(height * width / patch_count))
    return height // stride, width // stride


def _load_transformers(files: ModelFiles, size: InputSize | None) -> Backbone:
    module = _load_vision_tower(files)
    processor = files.preprocessor
    if not processor:
        advice = "Save the model's image processor beside it, with `save_pretrained`."
        raise files.make_error("has no preprocessor_config.json, so its input is unknown", advice)
    if any(processor.get(key) for key in _UNSUPPORTED_PREPROCESSING):
        raise files.make_error("prepares its input in a way that is not supported", OWN_CALLABLE_ADVICE)

    trained_size = _read_input_size(processor)
    size = size or trained_size
    options = {}
    if size != trained_size and _takes_argument(module, "interpolate_pos_encoding"):
        options["interpolate_pos_encoding"] = True

    def feature_map(pixels: Any) -> Any:
        features = module(pixel_values=pixels, **options).last_hidden_state
        if features.ndim == 4:  # A convolutional network gives a map already.
            return features
        # In a model with several stages, such as Swin, each stage after the first halves the grid.
        stages = len(getattr(module.config, "depths", [0]))
        stride = module.config.patch_size * 2 ** (stages - 1)
        height, width = size
        return _arrange_patches(features, height // stride, width // stride)

    mean, std = _read_normalization(processor)
    is_bilinear = processor.get("resample") == _PILLOW_BILINEAR
    settings = {"library": "transformers", "architecture": module.config.model_type}
    settings |= _describe_preprocessing(size, mean, std, is_bilinear=is_bilinear)
    return Backbone(module, feature_map, settings)


def _read_input_size(processor: Mapping[str, Any]) -> InputSize:
    """Return the size that an image processor gives to the model, which is that of its crop if it crops."""
    does_crop = processor.get("do_center_crop", True) and processor.get("crop_size")
    size = processor["crop_size"] if does_crop else processor["size"]
    if isinstance(size, int):
        return size, size
    if "height" in size:
        return size["height"], size["width"]
    return size["shortest_edge"], size["shortest_edge"]


def _read_normalization(processor: Mapping[str, Any]) -> tuple[Any, Any]:
    """Return an image processor's mean and standard deviation, converted for pixels from 0 to 1."""
    white = 255  # This is the value that the processor gives to a white pixel before it normalises.
    if processor.get("do_rescale", True):
        white *= processor.get("rescale_factor", 1 / 255)
    does_normalize = processor.get("do_normalize", True)
    mean = processor["image_mean"] if does_normalize else 0
    std = processor["image_std"] if does_normalize else 1
    return np.round(np.divide(mean, white), 10), np.round(np.divide(std, white), 10)


def _load_vision_tower(files: ModelFiles) -> Any:
    """Load a transformers model. Of a model for images and text, return the half for images."""
    import transformers

    _require_supported_model(files)
    with _silencing(transformers.logging):
        module, report = transformers.AutoModel.from_pretrained(
            files.folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    # transformers would leave missing weights random, with only a warning.
    missing = sorted(key for key in report["missing_keys"] if not _is_unused_weight(key))
    if missing:
        raise files.make_error(f"lacks {len(missing)} of the model's weights, such as {missing[0]}")
    tower = getattr(module, "vision_model", None) or getattr(module, "vision_tower", module)
    if not _takes_argument(tower, "pixel_values"):
        raise files.make_error(f"is a {files.config['model_type']} model, which takes no images")
    return tower


def _require_supported_model(files: ModelFiles) -> None:
    import transformers

    model_type = files.config.get("model_type", "")
    if model_type not in transformers.CONFIG_MAPPING:
        cause = f"is of the type {model_type!r}, which transformers {transformers.__version__} does not have"
        raise files.make_error(cause, f"Code that comes with a model is never run. {OWN_CALLABLE_ADVICE}")
    # A detector's tokens are not patches, and a masked autoencoder shuffles its patches.
    if files.config.get("is_encoder_decoder") or model_type == "vit_mae":
        raise files.make_error(
            f"is a {model_type} model, which gives no grid of patches", OWN_CALLABLE_ADVICE
        )
    if (files.folder / "adapter_config.json").exists() or "transformers_weights" in files.config:
        raise files.make_error(f"names other weights than {WEIGHTS}", OWN_CALLABLE_ADVICE)


def _is_unused_weight(key: str) -> bool:
    return any(name in key for name in _UNUSED_WEIGHTS)


def _takes_argument(module: Any, name: str) -> bool:
    return name in inspect.signature(module.forward).parameters


@contextmanager
def _silencing(logging: Any) -> Iterator[None]:
    """Stop transformers from listing each weight of a classification head, which is not loaded here."""
    verbosity = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()
