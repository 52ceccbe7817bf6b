"""Encoders of frames, and the record from which a rollout gets the same one again. NumPy alone."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError
from robomme_data.core.media.probes import Probe, fixed_frame, take_probe
from robomme_data.core.media.resize import resize_with_pad

Encoder = Callable[[Pixels], Any]  # from (N, H, W, 3) uint8 to an array of shape (N, ...)

RESIZE, MODEL, CALLABLE = "resize", "model", "callable"  # the types of encoder

_TOKEN_DROP_GRIDS = ((64,), (8, 8))
_COMMON_SHAPE = (224, 224, 3)  # lets a join compare the encoders of datasets whose frames differ in size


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


def no_encoder(frames: Pixels) -> NoReturn:
    """Stands for the encoder in a buffer that is only made for its JSON."""
    raise UsageError("this buffer has no encoder. Pass one to HistoryBuffer.from_json")


def settings_of(encoder: Encoder) -> dict[str, Any]:
    """What a record says of it. Never a path, nor the `repr` of a callable, which may hold one."""
    from robomme_data.core.media.pretrained import PretrainedEncoder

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


def _size_name(shape: tuple[int, ...]) -> str:
    return f"{shape[0]}x{shape[1]}"


def _probe(encoder: Encoder, shape: tuple[int, ...]) -> Probe:
    try:
        return take_probe(partial(encoded, encoder), shape[0], shape[1])
    except Exception as error:  # a user's code may raise anything
        cause = error if isinstance(error, UsageError) else repr(error)
        raise UsageError(
            f"the encoder failed on a test frame of {_size_name(shape)} pixels, by which it is "
            f"recognised later: {cause}"
        ) from error


@dataclass(frozen=True)
class EncoderRecord:
    """Which encoder made a cache, and what it takes and gives."""

    settings: Mapping[str, Any]
    dtype: str
    shapes: Mapping[str, tuple[int, ...]]  # by camera, of one step's features
    frame_shapes: Mapping[str, tuple[int, ...]]  # by camera, of the frames that it was given
    probes: Mapping[str, Probe] = field(default_factory=dict)  # by frame size. Format 2 has none

    def as_dict(self) -> dict[str, Any]:
        content = {
            "settings": dict(self.settings),
            "dtype": self.dtype,
            "shapes": {camera: list(shape) for camera, shape in self.shapes.items()},
            "frame_shapes": {camera: list(shape) for camera, shape in self.frame_shapes.items()},
        }
        probes = {size: asdict(probe) | {"sums": list(probe.sums)} for size, probe in self.probes.items()}
        return content | {"probes": probes} if probes else content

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
            probes = {
                size: Probe(tuple(probe["sums"]), probe["norm"], probe["rounding"])
                for size, probe in content.get("probes", {}).items()
            }
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UsageError(f"the record of the encoder is damaged ({error!r})") from error
        return cls(settings, dtype.name, shapes, frame_shapes, probes)

    def with_probes(self, encoder: Encoder) -> "EncoderRecord":
        """Record the encoder's output on the fixed frame, at each recorded size and at a common one."""
        probes = self._take_probes(encoder)
        if _size_name(_COMMON_SHAPE) not in probes:
            with suppress(UsageError):  # an encoder may take frames of the recorded size only
                probes[_size_name(_COMMON_SHAPE)] = _probe(encoder, _COMMON_SHAPE)
        return replace(self, probes=probes)

    def rounding(self, camera: str) -> float:
        """The encoder's rounding noise on frames of this camera's size. It is 0 where none is recorded."""
        probe = self.probes.get(_size_name(self.frame_shapes[camera]))
        return probe.rounding if probe else 0

    def describe_change(self, other: "EncoderRecord") -> str | None:
        """Say how the two encoders differ. Return None if they agree, or if a record has no probes."""
        if not (self.probes and other.probes):
            return None
        sizes = [size for size in self.probes if size in other.probes]
        if not sizes:
            return "the encoders take frames of different sizes"
        for size in sizes:
            if change := self.probes[size].describe_change(other.probes[size]):
                return f"the outputs on a test frame differ by {change}"
        return None

    def require_independent_rows(self, encoder: Encoder) -> None:
        """Refuse an encoder whose result for a frame depends on the other frames of its batch."""
        camera, shape = next(iter(self.frame_shapes.items()))
        frame = fixed_frame(shape[0], shape[1])
        in_a_batch = self.encode(encoder, camera, np.array([frame, frame // 4]))[0]
        if change := self.probes[_size_name(shape)].describe_change(Probe.summarize(in_a_batch)):
            raise UsageError(
                f"the encoder's result for a frame changes by {change} with the other frames of its batch, "
                "which a rollout cannot repeat. Is it in training mode?"
            )

    def _take_probes(self, encoder: Encoder) -> dict[str, Probe]:
        shapes = sorted(set(self.frame_shapes.values()))
        return {_size_name(shape): _probe(encoder, shape) for shape in shapes}

    @property
    def is_rebuildable(self) -> bool:
        return bool(self.settings["type"] != CALLABLE)

    def encoder(self, given: Encoder | str | os.PathLike[str] | None = None) -> Encoder:
        """Find the encoder, and refuse it if its output is not the recorded one."""
        encoder = self._find_encoder(given)
        if self.probes and encoder is not no_encoder:
            found = replace(self, probes=self._take_probes(encoder))
            if change := self.describe_change(found):
                raise UsageError(
                    f"this is not the encoder that made the features: {change}. Pass one with the same "
                    "weights, preprocessing and precision as encoder="
                )
        return encoder

    def _find_encoder(self, given: Encoder | str | os.PathLike[str] | None) -> Encoder:
        """A callable as it is. Else the recorded encoder, whose model may now lie at `given`."""
        settings = self.settings
        if callable(given):
            return given
        if settings["type"] == RESIZE and given in (None, RESIZE):
            return Resize(settings["height"], settings["width"])
        if settings["type"] == MODEL and isinstance(given, str | os.PathLike | None):
            from robomme_data.core.media.pretrained import PretrainedEncoder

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
