"""Encoders of frames, and the record from which a rollout gets the same one again. NumPy alone."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.episode import Pixels
from robomme_data.errors import UsageError
from robomme_data.media.resize import resize_with_pad

Encoder = Callable[[Pixels], Any]  # from (N, H, W, 3) uint8 to an array of shape (N, ...)

RESIZE, MODEL, CALLABLE = "resize", "model", "callable"  # the types of encoder

_TOKEN_DROP_GRIDS = ((64,), (8, 8))


@dataclass(frozen=True)
class Resize:
    """Gives the pixels of `load_windows(image_size=...)`."""

    height: int
    width: int

    def __call__(self, frames: Pixels) -> Pixels:
        resized = np.empty((len(frames), self.height, self.width, 3), np.uint8)
        for frame, out in zip(frames, resized, strict=True):
            resize_with_pad(frame, out)
        return resized


def settings_of(encoder: Encoder) -> dict[str, Any]:
    """What a record says of it. Never a path, nor the `repr` of a callable, which may hold one."""
    from robomme_data.media.pretrained import PretrainedEncoder

    if isinstance(encoder, Resize):
        return {"type": RESIZE, "height": encoder.height, "width": encoder.width}
    if isinstance(encoder, PretrainedEncoder):
        return {"type": MODEL, **encoder.settings}
    return {"type": CALLABLE, "name": getattr(encoder, "__name__", type(encoder).__name__)}


def encoded(encoder: Encoder, frames: Pixels) -> NDArray[Any]:
    """Its result as a NumPy array of finite numbers, with a row for each frame."""
    result = encoder(frames)
    if hasattr(result, "detach"):  # a torch tensor
        result = result.detach().cpu()
    if "bfloat16" in str(getattr(result, "dtype", "")):  # which NumPy lacks
        result = result.float() if hasattr(result, "detach") else result.astype(np.float32)
    try:
        values = np.asarray(result)
    except (TypeError, ValueError, RuntimeError):
        values = np.asarray(None)
    if values.dtype.kind not in "biuf":
        found = getattr(result, "dtype", type(result).__name__)
        raise UsageError(f"the encoder must return one array of numbers, not {found}")
    if values.shape[:1] != (len(frames),) or not values.size:
        raise UsageError(
            f"the encoder must return a row for each frame, but gave shape {values.shape} for {frames.shape}"
        )
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise UsageError(f"the encoder returned NaN or infinity, as {values.dtype}")
    return values


@dataclass(frozen=True)
class EncoderRecord:
    """Which encoder made a cache, and what it takes and gives."""

    settings: Mapping[str, Any]
    dtype: str
    shapes: Mapping[str, tuple[int, ...]]  # by camera, of one step's features
    frame_shapes: Mapping[str, tuple[int, ...]]  # by camera, of the frames that it was given

    def as_dict(self) -> dict[str, Any]:
        return {
            "settings": dict(self.settings),
            "dtype": self.dtype,
            "shapes": {camera: list(shape) for camera, shape in self.shapes.items()},
            "frame_shapes": {camera: list(shape) for camera, shape in self.frame_shapes.items()},
        }

    @classmethod
    def from_dict(cls, content: Any) -> "EncoderRecord":
        try:
            shapes, frame_shapes = (
                {camera: tuple(map(int, shape)) for camera, shape in content[key].items()}
                for key in ("shapes", "frame_shapes")
            )
            settings, dtype = dict(content["settings"]), np.dtype(content["dtype"])
            if settings["type"] not in (RESIZE, MODEL, CALLABLE) or dtype.kind not in "biuf":
                raise ValueError(f"{settings['type']} giving {dtype}")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UsageError(f"the record of the encoder is damaged ({error!r})") from error
        return cls(settings, dtype.name, shapes, frame_shapes)

    @property
    def is_rebuildable(self) -> bool:
        return bool(self.settings["type"] != CALLABLE)

    def encoder(self, given: Encoder | str | os.PathLike[str] | None = None) -> Encoder:
        """A callable as it is. Else the recorded encoder, whose model may now lie at `given`."""
        settings = self.settings
        if callable(given):
            return given
        if settings["type"] == RESIZE and given in (None, RESIZE):
            return Resize(settings["height"], settings["width"])
        if settings["type"] == MODEL and isinstance(given, str | os.PathLike | None):
            from robomme_data.media.pretrained import PretrainedEncoder

            return PretrainedEncoder.rebuilt(settings, given)
        if given is None:
            raise UsageError(
                f"the features were made by a callable ({settings.get('name')}), which is not stored. "
                "Pass the same one as encoder="
            )
        raise UsageError(f"encoder must be the callable that made the features, not {given!r}")

    def encode(self, encoder: Encoder, camera: str, frames: Pixels) -> NDArray[Any]:
        """What the cache holds for these frames. The encoder may change `frames`, and reuse its result."""
        values = encoded(encoder, frames)
        if values.shape[1:] != self.shapes[camera]:
            raise UsageError(
                f"the encoder gave shape {values.shape[1:]} for {camera}, not {self.shapes[camera]}. "
                f"The frame has shape {frames.shape[1:]}, and recorded ones {self.frame_shapes[camera]}"
            )
        if not np.can_cast(values.dtype, self.dtype, "same_kind"):
            raise UsageError(f"the encoder gave {values.dtype} for {camera}, not {self.dtype}")
        return np.array(values, self.dtype, order="C")

    def token_width(self, camera: str) -> int:
        """The width of the tokens that TokenDrop picks."""
        shape = self.shapes[camera]
        if shape[:-1] not in _TOKEN_DROP_GRIDS:
            raise UsageError(
                f"TokenDrop picks from an 8x8 grid of shape (64, D) or (8, 8, D), and the features "
                f"of {camera} have shape {shape}. Embed with --grid 8"
            )
        return shape[-1]
