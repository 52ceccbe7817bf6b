"""`FirstObservations`: how some training episodes start, in a form that is small enough for a checkpoint.

An episode's *first observation* is its first step of execution, after any video demonstration. A server
compares each rollout's first observation with these. No policy gets them.
"""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels

# At this size a thumbnail shows the table, the wall and the robot, and a small object changes it little.
# Stored buffers have this size, so it cannot change.
THUMBNAIL_SHAPE = (12, 12, 3)


@dataclass(frozen=True, eq=False)
class FirstObservations:
    """The first observations of N training episodes.

    Attributes:
        thumbnails: (N, 12, 12, 3) for each camera that all these episodes have, by its recorded name.
            Cameras that the policy does not use are included, so that a server can recognise their views.
        states: (N, D) first states, in recorded units.
        largest_state: (D,) the largest absolute value of each dimension, over all steps of these episodes.
    """

    JSON_KEY: ClassVar[str] = "first_observations"

    thumbnails: Mapping[str, Pixels]
    states: NDArray[np.float32]
    largest_state: NDArray[np.float32]

    def as_dict(self) -> dict[str, Any]:
        """Return the value that a buffer's JSON has under `JSON_KEY`. Thumbnails are raw bytes in base64."""
        thumbnails = {}
        for camera, pixels in self.thumbnails.items():
            thumbnails[camera] = base64.b64encode(pixels.tobytes()).decode()
        return {
            "thumbnails": thumbnails,
            "states": self.states.tolist(),
            "largest_state": self.largest_state.tolist(),
        }

    @classmethod
    def from_buffer_json(cls, buffer_json: Mapping[str, Any]) -> "FirstObservations | None":
        """Read them from a buffer's parsed JSON. Return None if the buffer has none.

        Damaged content raises `KeyError`, `TypeError` or `ValueError`.
        """
        content = buffer_json.get(cls.JSON_KEY)
        if content is None:
            return None
        states = np.array(content["states"], np.float32)
        episode_count, state_width = states.shape
        largest_state = np.array(content["largest_state"], np.float32).reshape(state_width)
        thumbnails = {}
        for camera, text in dict(content["thumbnails"]).items():
            pixels = np.frombuffer(base64.b64decode(text), np.uint8)
            thumbnails[camera] = pixels.reshape(episode_count, *THUMBNAIL_SHAPE)
        return cls(thumbnails, states, largest_state)


def remove_first_observations(buffer_json: Mapping[str, Any]) -> dict[str, Any]:
    """Return a buffer's parsed JSON without the first observations, which change no input of a policy."""
    return {key: value for key, value in buffer_json.items() if key != FirstObservations.JSON_KEY}


def make_thumbnail(frame: Pixels) -> Pixels:
    """Return the mean colour of each cell of a 12x12 grid over an (H, W, 3) frame."""
    from PIL import Image

    return np.asarray(Image.fromarray(frame).resize(THUMBNAIL_SHAPE[:2], Image.Resampling.BOX))
