"""The encoder that runs a pretrained image model, and gives a grid of tokens for each frame.

The whole frame is resized, with no crop and no padding. So nothing at its edge is lost, and each token covers
the same area of the frame as TokenDrop's patch with the same number.
"""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.core.errors import DataError, UsageError, make_missing_extra_error
from robomme_data.core.media.backbones import OWN_CALLABLE_ADVICE, Backbone, InputSize, load_backbone
from robomme_data.core.media.model_files import ModelFiles
from robomme_data.core.memory import require_memory

# The image encoder of pi0.5, and so of RoboMME's policies, was trained from these weights.
DEFAULT_MODEL = "google/siglip-so400m-patch14-224"

_PEAK_BYTES_PER_FEATURE = 8  # A feature is pooled in float32, and then copied twice in float16.

_log = logging.getLogger("robomme_data")


class PretrainedEncoder:
    """An encoder from frames to float16 tokens of shape (N, grid * grid, D).

    Each token is the mean of the last layer's patches in one cell of the grid. The cells go row by row.

    Attributes:
        settings: The grid, the model's identity and its preprocessing, for the encoder's record.
    """

    def __init__(self, backbone: Backbone, settings: Mapping[str, Any], device: str | None) -> None:
        import torch

        self.settings = settings
        self._feature_map = backbone.feature_map
        self._device = choose_device(device)
        try:
            self._mean = torch.tensor(settings["mean"], device=self._device).view(-1, 1, 1)
            self._std = torch.tensor(settings["std"], device=self._device).view(-1, 1, 1)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise UsageError(f"the record of the encoder is damaged ({error!r})") from error
        backbone.module.float().eval().to(self._device)

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str],
        grid: int,
        size: InputSize | None = None,
        device: str | None = None,
    ) -> "PretrainedEncoder":
        """Load a model by its name or folder. `size` replaces the input size that it was trained on."""
        _require_extra()
        files = ModelFiles.find(model)
        with _explaining_failure(files, "cannot be loaded"):
            backbone = load_backbone(files, size)
        identity = {"model": files.repository, "revision": files.revision, "weights": files.digest}
        encoder = cls(backbone, {"grid": grid, **identity, **backbone.settings}, device)

        with _explaining_failure(files, "cannot encode a frame"):
            black_frame = np.zeros((1, 8, 8, 3), np.uint8)
            _, width, rows, columns = encoder._compute_maps(black_frame, half=False).shape
        peak_bytes = grid * grid * width * _PEAK_BYTES_PER_FEATURE
        require_memory(f"one frame with --grid {grid:,}", peak_bytes, "lower it", share=0.25)
        if grid > min(rows, columns):
            _log.warning(
                f"the model gives only {rows}x{columns} patches, so tokens of --grid {grid} overlap. "
                "A larger --image-size gives more patches."
            )
        files.remember()
        return encoder

    @classmethod
    def rebuild(
        cls, settings: Mapping[str, Any], model: str | os.PathLike[str] | None
    ) -> "PretrainedEncoder":
        """Load the encoder that a record describes. `model` says where its files are now, if they moved."""
        _require_extra()
        files = _find_recorded_files(settings) if model is None else ModelFiles.find(model)
        if files.digest != settings["weights"]:
            cause = "is not the model that made the features: its weights or configuration differ"
            raise files.make_error(cause)
        files.remember()
        with _explaining_failure(files, "cannot be loaded"):
            backbone = load_backbone(files, (settings["height"], settings["width"]))
        without_type = {key: value for key, value in settings.items() if key != "type"}
        return cls(backbone, without_type, device=None)

    @property
    def name(self) -> str:
        """The default name of the features. It is never the folder's name, since features store no path."""
        model: str = self.settings["model"] or self.settings["architecture"]
        return model.split("/")[-1]

    def __call__(self, frames: Pixels) -> NDArray[np.float16]:
        import torch

        try:
            maps = self._compute_maps(frames, half=self._device.type == "cuda")
            if not maps.isfinite().all():  # Some models overflow in half precision.
                maps = self._compute_maps(frames, half=False)
        except torch.cuda.OutOfMemoryError as error:
            raise UsageError("the GPU ran out of memory. Try a smaller --batch-size") from error
        if self._device.type == "mps":  # Apple's GPUs can pool only if the grid divides the map.
            maps = maps.cpu()
        pooled = torch.nn.functional.adaptive_avg_pool2d(maps.float(), self.settings["grid"])
        tokens = pooled.flatten(2).transpose(1, 2)  # (N, D, grid, grid) becomes (N, grid * grid, D).
        return np.asarray(tokens.half().contiguous().cpu())

    def _compute_maps(self, frames: Pixels, *, half: bool) -> Any:
        """Return the last layer's patches, of shape (N, D, rows, columns)."""
        import torch

        precision = torch.autocast("cuda", torch.float16) if half else nullcontext()
        with torch.inference_mode(), precision:
            pixels = torch.tensor(np.ascontiguousarray(frames))
            if self._device.type != "mps":  # Apple's GPUs cannot antialias, so there the CPU resizes.
                pixels = pixels.to(self._device)
            resized = torch.nn.functional.interpolate(
                pixels.permute(0, 3, 1, 2).float() / 255,
                (self.settings["height"], self.settings["width"]),
                mode=self.settings["interpolation"],
                antialias=True,
            )
            normalized = (resized.clamp(0, 1).to(self._device) - self._mean) / self._std
            return self._feature_map(normalized)


def choose_device(name: str | None) -> Any:
    """Return the torch device with this name, or the fastest one. Raise `UsageError` if it does not work."""
    import torch

    try:
        return torch.zeros(1, device=name or _find_fastest_device()).device
    except Exception as error:  # Each backend raises another kind of error.
        raise UsageError(f"torch cannot use the device {name!r} ({_get_first_line(error)})") from error


def _find_fastest_device() -> str:
    import torch

    if torch.cuda.is_available():
        return "cuda"
    if torch.backends.mps.is_available():
        return "mps"
    return "cpu"


def _find_recorded_files(settings: Mapping[str, Any]) -> ModelFiles:
    if settings["model"]:
        return ModelFiles.find(f"{settings['model']}@{settings['revision']}")
    if files := ModelFiles.find_remembered(settings["weights"]):
        return files
    raise UsageError(
        f"the features were made with a {settings['architecture']} model from a folder, whose path "
        "is not recorded. Pass that folder as the encoder"
    )


def _require_extra() -> None:
    if not all(find_spec(package) for package in ("torch", "timm", "transformers")):
        raise make_missing_extra_error("a pretrained model", "torch")


def _get_first_line(error: Exception) -> str:
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


@contextmanager
def _explaining_failure(files: ModelFiles, cause: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # A model's code may raise anything.
        raise files.make_error(f"{cause} ({_get_first_line(error)})", OWN_CALLABLE_ADVICE) from error
