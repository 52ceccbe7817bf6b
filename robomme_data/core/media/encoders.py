"""Run the encoders that turn frames into features, and record them, so that a rollout can use the same one.

This module imports only NumPy at first, so that a policy server without a pretrained model needs no torch.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError
from robomme_data.core.media.probes import EncoderProbe, draw_test_frame, take_probe
from robomme_data.core.media.resize import resize_with_pad

# An encoder maps uint8 RGB of shape (N, H, W, 3) to an array of shape (N, ...).
FrameEncoder = Callable[[Pixels], Any]

# These are the types of encoder that a record can name.
RESIZE = "resize"
MODEL = "model"
CALLABLE = "callable"

_NUMERIC_KINDS = "biuf"  # These are NumPy's codes for boolean, signed, unsigned and floating dtypes.
_TOKEN_DROP_GRIDS = ((64,), (8, 8))
# Every encoder is also probed at this size, so that datasets with other frame sizes can be compared.
_COMMON_SHAPE = (224, 224, 3)


@dataclass(frozen=True)
class Resize:
    """The encoder that gives the same pixels as `load_windows(image_size=...)`."""

    height: int
    width: int

    def __call__(self, frames: Pixels) -> Pixels:
        resized = np.empty((len(frames), self.height, self.width, 3), np.uint8)
        for frame, out in zip(frames, resized, strict=True):
            resize_with_pad(frame, out)
        return resized


def no_encoder(frames: Pixels) -> NoReturn:
    """Raise an error. Pass this as the encoder of a buffer that is only made to be saved as JSON."""
    raise UsageError("this buffer has no encoder. Pass one to HistoryBuffer.from_json")


def describe_encoder(encoder: FrameEncoder) -> dict[str, Any]:
    """Return the settings that a record stores. They hold no path, nor a `repr`, which may show one."""
    from robomme_data.core.media.pretrained import PretrainedEncoder

    if isinstance(encoder, Resize):
        return {"type": RESIZE, "height": encoder.height, "width": encoder.width}
    if isinstance(encoder, PretrainedEncoder):
        return {"type": MODEL, **encoder.settings}
    return {"type": CALLABLE, "name": getattr(encoder, "__name__", type(encoder).__name__)}


def run_encoder(encoder: FrameEncoder, frames: Pixels) -> NDArray[Any]:
    """Run an encoder. Raise `UsageError` unless it gives a row of finite numbers for each frame."""
    values = _convert_to_numpy(encoder(frames))
    has_row_per_frame = values.ndim > 0 and len(values) == len(frames) and values.size > 0
    if not has_row_per_frame:
        raise UsageError(
            f"the encoder must return a row for each frame, but gave shape {values.shape} for {frames.shape}"
        )
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise UsageError(f"the encoder returned NaN or infinity, as {values.dtype}")
    return values


def _convert_to_numpy(output: Any) -> NDArray[Any]:
    is_torch_tensor = hasattr(output, "detach")
    if is_torch_tensor:
        output = output.detach().cpu()
    if "bfloat16" in str(getattr(output, "dtype", "")):  # NumPy has no such dtype.
        output = output.float() if is_torch_tensor else output.astype(np.float32)

    with suppress(TypeError, ValueError, RuntimeError):
        values = np.asarray(output)
        if values.dtype.kind in _NUMERIC_KINDS:
            return values
    output_type = getattr(output, "dtype", type(output).__name__)
    raise UsageError(f"the encoder must return one array of numbers, not {output_type}")


def _format_size(frame_shape: tuple[int, ...]) -> str:
    """Return the key under which a probe is stored, such as "240x320"."""
    height, width = frame_shape[:2]
    return f"{height}x{width}"


def _probe_encoder(encoder: FrameEncoder, frame_shape: tuple[int, ...]) -> EncoderProbe:
    height, width = frame_shape[:2]
    try:
        return take_probe(partial(run_encoder, encoder), height, width)
    except Exception as error:  # A user's code may raise anything.
        cause = error if isinstance(error, UsageError) else repr(error)
        raise UsageError(
            f"the encoder failed on a test frame of {_format_size(frame_shape)} pixels, by which it is "
            f"recognised later: {cause}"
        ) from error


def _parse_shapes(shapes: Any) -> dict[str, tuple[int, ...]]:
    return {camera: tuple(map(int, shape)) for camera, shape in shapes.items()}


@dataclass(frozen=True)
class EncoderRecord:
    """The description of the encoder that made some cached features.

    Attributes:
        settings: What `describe_encoder` gave for the encoder.
        dtype: The dtype of the features.
        shapes: For each camera, the shape of one step's features.
        frame_shapes: For each camera, the shape of the frames that the encoder was given.
        probes: For each frame size, the encoder's output on the fixed frame. Format 2 has none.
    """

    settings: Mapping[str, Any]
    dtype: str
    shapes: Mapping[str, tuple[int, ...]]
    frame_shapes: Mapping[str, tuple[int, ...]]
    probes: Mapping[str, EncoderProbe] = field(default_factory=dict)

    def as_dict(self) -> dict[str, Any]:
        """Return the record as it is stored in JSON."""
        content: dict[str, Any] = {
            "settings": dict(self.settings),
            "dtype": self.dtype,
            "shapes": {camera: list(shape) for camera, shape in self.shapes.items()},
            "frame_shapes": {camera: list(shape) for camera, shape in self.frame_shapes.items()},
        }
        if self.probes:
            content["probes"] = {
                size: {"sums": list(probe.sums), "norm": probe.norm, "rounding": probe.rounding}
                for size, probe in self.probes.items()
            }
        return content

    @classmethod
    def from_dict(cls, content: Any) -> "EncoderRecord":
        """Return the record that `as_dict` stored. Raise `UsageError` if it is damaged."""
        try:
            shapes = _parse_shapes(content["shapes"])
            frame_shapes = _parse_shapes(content["frame_shapes"])
            settings = dict(content["settings"])
            dtype = np.dtype(content["dtype"])
            if settings["type"] not in (RESIZE, MODEL, CALLABLE) or dtype.kind not in _NUMERIC_KINDS:
                raise ValueError(f"{settings['type']} giving {dtype}")
            probes = {
                size: EncoderProbe(tuple(probe["sums"]), probe["norm"], probe["rounding"])
                for size, probe in content.get("probes", {}).items()
            }
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UsageError(f"the record of the encoder is damaged ({error!r})") from error
        return cls(settings, dtype.name, shapes, frame_shapes, probes)

    def with_probes(self, encoder: FrameEncoder) -> "EncoderRecord":
        """Return the record with probes of `encoder`, at each recorded frame size and at a common one."""
        probes = self._take_probes(encoder)
        common_size = _format_size(_COMMON_SHAPE)
        if common_size not in probes:
            with suppress(UsageError):  # An encoder may accept only frames of the recorded size.
                probes[common_size] = _probe_encoder(encoder, _COMMON_SHAPE)
        return replace(self, probes=probes)

    def _take_probes(self, encoder: FrameEncoder) -> dict[str, EncoderProbe]:
        frame_shapes = sorted(set(self.frame_shapes.values()))
        return {_format_size(shape): _probe_encoder(encoder, shape) for shape in frame_shapes}

    def rounding(self, camera: str) -> float:
        """Return the encoder's rounding noise on frames of this camera's size, or 0 if none is recorded."""
        probe = self.probes.get(_format_size(self.frame_shapes[camera]))
        return probe.rounding if probe else 0

    def describe_change(self, other: "EncoderRecord") -> str | None:
        """Say how the two encoders differ. Return None if they agree, or if a record has no probes."""
        if not self.probes or not other.probes:
            return None
        shared_sizes = [size for size in self.probes if size in other.probes]
        if not shared_sizes:
            return "the encoders take frames of different sizes"
        for size in shared_sizes:
            if change := self.probes[size].describe_change(other.probes[size]):
                return f"the outputs on a test frame differ by {change}"
        return None

    def require_independent_rows(self, encoder: FrameEncoder) -> None:
        """Raise `UsageError` if the encoder's output for a frame depends on the other frames of its batch."""
        # One encoder serves all cameras, so any one of them is enough for this test.
        camera, frame_shape = next(iter(self.frame_shapes.items()))
        height, width = frame_shape[:2]
        frame = draw_test_frame(height, width)
        darker_frame = frame // 4
        output_in_batch, _ = self.encode(encoder, camera, np.array([frame, darker_frame]))
        probe_alone = self.probes[_format_size(frame_shape)]
        if change := probe_alone.describe_change(EncoderProbe.summarize(output_in_batch)):
            raise UsageError(
                f"the encoder's result for a frame changes by {change} with the other frames of its batch, "
                "which a rollout cannot repeat. Is it in training mode?"
            )

    @property
    def is_rebuildable(self) -> bool:
        """Whether the record is enough to build the encoder. A user's callable must be passed again."""
        return bool(self.settings["type"] != CALLABLE)

    def encoder(self, source: FrameEncoder | str | os.PathLike[str] | None = None) -> FrameEncoder:
        """Return the recorded encoder. Raise `UsageError` if its output is not the recorded one.

        Args:
            source: The user's callable, or the folder or Hub id where the recorded model is now. None
                builds the encoder from the record alone.
        """
        encoder = source if callable(source) else self._rebuild_encoder(source)
        if self.probes and encoder is not no_encoder:
            new_record = replace(self, probes=self._take_probes(encoder))
            if change := self.describe_change(new_record):
                raise UsageError(
                    f"this is not the encoder that made the features: {change}. Pass one with the same "
                    "weights, preprocessing and precision as encoder="
                )
        return encoder

    def _rebuild_encoder(self, source: object) -> FrameEncoder:
        settings = self.settings
        if settings["type"] == RESIZE and source in (None, RESIZE):
            return Resize(settings["height"], settings["width"])
        if settings["type"] == MODEL and isinstance(source, str | os.PathLike | None):
            from robomme_data.core.media.pretrained import PretrainedEncoder

            return PretrainedEncoder.rebuild(settings, source)
        if source is None:
            raise UsageError(
                f"the features were made by a callable ({settings.get('name')}), which is not stored. "
                "Pass the same one as encoder="
            )
        raise UsageError(f"encoder must be the callable that made the features, not {source!r}")

    def encode(self, encoder: FrameEncoder, camera: str, frames: Pixels) -> NDArray[Any]:
        """Return the features of `frames` as the cache stores them. The encoder may change `frames`."""
        values = run_encoder(encoder, frames)
        if values.shape[1:] != self.shapes[camera]:
            raise UsageError(
                f"the encoder gave shape {values.shape[1:]} for {camera}, not {self.shapes[camera]}. "
                f"The frame has shape {frames.shape[1:]}, and recorded ones {self.frame_shapes[camera]}"
            )
        if not np.can_cast(values.dtype, self.dtype, "same_kind"):
            raise UsageError(f"the encoder gave {values.dtype} for {camera}, not {self.dtype}")
        return np.array(values, self.dtype, order="C")  # This copies, since an encoder may reuse its output.

    def token_width(self, camera: str) -> int:
        """Return the width D of a token. Raise `UsageError` unless the features are an 8x8 grid."""
        shape = self.shapes[camera]
        if shape[:-1] not in _TOKEN_DROP_GRIDS:
            raise UsageError(
                f"TokenDrop picks from an 8x8 grid of shape (64, D) or (8, 8, D), and the features "
                f"of {camera} have shape {shape}. Embed with --grid 8"
            )
        return shape[-1]
