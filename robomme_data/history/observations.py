"""Check and copy the observations that are pushed at rollout.

Simulators reuse their arrays, so a buffer must never keep an array of the caller's.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError
from robomme_data.core.media.resize import has_black_padding, resize_with_pad
from robomme_data.history.sample import Assembly
from robomme_data.history.sampler import Sample


def as_array(name: str, value: object, dtype: Any = None) -> NDArray[Any]:
    """Return a caller's value as an array, or raise `UsageError`. It may share the caller's memory."""
    if value is None:  # NumPy would read it as NaN.
        raise UsageError(f"{name} must be an array of numbers, not None")
    try:
        return np.asarray(value, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"{name} must be an array of numbers: {error}") from error


def make_unencoded_key(recorded_camera: str) -> str:
    """Return the key under which a frame waits, at its recorded size, until a sample needs its features."""
    return f"unencoded.{recorded_camera}"


class ObservationCopier:
    """The checker and copier of one episode's observations.

    Args:
        assembly: The assembly, which lists the required keys.
        image_size: The height and width to resize frames to, if any.
        encoded_shapes: The shape of the frames that the encoder was given in training, by recorded camera.
        fast_resize: As in `load_windows`.

    Attributes:
        shapes: The shape that each key must have. It comes from training, or else from the first observation.
    """

    def __init__(
        self,
        assembly: Assembly,
        image_size: tuple[int, int] | None,
        encoded_shapes: Mapping[str, tuple[int, ...]],
        *,
        fast_resize: bool,
    ) -> None:
        robot = assembly.robot
        self._assembly = assembly
        self._image_size = image_size
        self._fast_resize = fast_resize
        self._encoded_shapes = encoded_shapes
        self._encoded_cameras = {robot.cameras[name] for name in robot.features if name in robot.cameras}
        self._keys_in_samples = set(robot.to_robot_keys([*assembly.current_keys, *assembly.history_keys]))

        self.shapes = {key: column.shape for key, column in robot.columns.items()}
        if robot.datasets:  # A buffer that was made by hand knows nothing of its robot.
            self.shapes[columns.STATE] = (len(robot.state_names),)
            self.shapes[columns.PREVIOUS_ACTION] = (len(robot.action_names),)

    def copy_values(self, observation: Mapping[str, Any]) -> Sample:
        """Return checked copies of the state, the frames and the further columns of an observation."""
        required = self._assembly.required_keys
        for key in required.every_step:
            if key not in observation:
                raise UsageError(f"the observation lacks {key!r}; it has {', '.join(map(str, observation))}")

        values: Sample = {}
        for key in (*required.every_step, *required.sampled_step):
            if key not in observation:
                continue
            if key.startswith(columns.IMAGE_PREFIX):
                values |= self._copy_frame(key, observation[key])
            else:
                values[key] = self.copy_numbers(key, observation[key])
        return values

    def copy_numbers(self, key: str, value: object) -> NDArray[Any]:
        """Return a checked copy of a state, an action or a further column."""
        column = self._assembly.robot.columns.get(key)
        array = as_array(key, value, column.dtype if column else np.float32).copy()
        self._require_same_shape(key, array)
        return array

    def remember_shapes(self, values: Sample) -> None:
        """Make later observations keep the shapes of these copied values."""
        self.shapes |= {key: value.shape for key, value in values.items()}

    def _copy_frame(self, key: str, value: object) -> dict[str, Pixels]:
        frame = as_array(key, value)
        is_rgb = frame.ndim == 3 and frame.shape[2] == 3
        if frame.dtype != np.uint8 or not is_rgb or frame.size == 0:
            raise UsageError(f"{key} must be (H, W, 3) uint8, not {frame.shape} {frame.dtype}")
        camera = key.removeprefix(columns.IMAGE_PREFIX)
        self._require_training_size(camera, frame)

        copies = {}
        is_encoded = camera in self._encoded_cameras
        if key in self._keys_in_samples or not is_encoded:
            copies[key] = self._resize(frame)
            self._require_same_shape(key, copies[key])
        if is_encoded:
            copies[make_unencoded_key(camera)] = frame.copy()
        return copies

    def _resize(self, frame: Pixels) -> Pixels:
        if self._image_size is None:
            return frame.copy()
        resized = np.empty((*self._image_size, 3), np.uint8)
        resize_with_pad(frame, resized, fast=self._fast_resize)
        return resized

    def _require_training_size(self, camera: str, frame: Pixels) -> None:
        """Refuse a frame of another size. Resizing it would hide that it comes from another camera setup."""
        key = columns.image(camera)
        encoded_shape = tuple(self._encoded_shapes.get(camera, frame.shape))
        if camera in self._encoded_cameras and frame.shape != encoded_shape:
            raise UsageError(f"{key} has shape {frame.shape}, but the cached frames had {encoded_shape}")

        recorded_shapes = self._assembly.robot.frame_shapes.get(camera)
        if not recorded_shapes or frame.shape in recorded_shapes:
            return
        # The client may have resized the frame just as training did. openpi's clients do that.
        has_final_size = frame.shape[:2] == self._image_size
        if has_final_size and any(has_black_padding(frame, shape) for shape in recorded_shapes):
            return
        raise UsageError(
            f"{key} has shape {frame.shape}, but the frames in training had "
            f"{' or '.join(map(str, recorded_shapes))}. Send frames of that size"
        )

    def _require_same_shape(self, key: str, value: NDArray[Any]) -> None:
        expected = self.shapes.get(key, value.shape)
        if value.shape != expected:
            raise UsageError(f"{key} has shape {value.shape}, but earlier or in training it had {expected}")
