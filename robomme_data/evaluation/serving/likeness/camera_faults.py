"""Find a camera's faults: swapped colours, a flipped or turned image, another camera, or a blank image."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from robomme_data.core.episode import Pixels
from robomme_data.evaluation.serving.likeness.examples import Metric, TrainingExamples, Values

# Distances are in levels of 255. Compression and the noise of a renderer change a thumbnail by about 1 level.
# RoboMME's training scenes are up to 6 levels from each other.
_METRIC = Metric(np.mean, noise=1.5, tolerance=8)

_SWAPPED_COLORS = "red and blue are swapped"
_BLANK = "the image is blank"


class _Orientation(NamedTuple):
    """A wrong orientation of an image, as the function that causes it and the function that undoes it."""

    apply: Callable[[Values], Values]
    undo: Callable[[Values], Values]


_ORIENTATIONS = {
    "the image is flipped top to bottom": _Orientation(np.flipud, np.flipud),
    "the image is flipped left to right": _Orientation(np.fliplr, np.fliplr),
    "the image is turned by 180 degrees": _Orientation(partial(np.rot90, k=2), partial(np.rot90, k=2)),
    "the image is turned to the left": _Orientation(partial(np.rot90, k=1), partial(np.rot90, k=-1)),
    "the image is turned to the right": _Orientation(partial(np.rot90, k=-1), partial(np.rot90, k=1)),
}


class CameraFaultFinder:
    """The `FaultFinder` of one camera. Its values are thumbnails.

    Args:
        camera: The camera's recorded name.
        thumbnails: The first thumbnails of every camera in training.
    """

    def __init__(self, camera: str, thumbnails: Mapping[str, Pixels]) -> None:
        self.examples = TrainingExamples(thumbnails[camera], _METRIC)
        self._thumbnails = thumbnails[camera]
        self._other_thumbnails = {other: pixels for other, pixels in thumbnails.items() if other != camera}
        self._other_examples = {
            other: TrainingExamples(pixels, _METRIC) for other, pixels in self._other_thumbnails.items()
        }

    def find_fault(self, value: Values) -> str | None:
        """Return the name of the fault that a thumbnail surely has, or None."""
        if _is_blank(value) and not any(map(_is_blank, self._thumbnails)):
            return _BLANK
        distance = self.examples.measure(value)

        # One fault is a likelier cause than two, so the swap is combined with a wrong view only afterwards.
        swapped = _swap_colors(value)
        single_faults = {_SWAPPED_COLORS: self.examples.measure(swapped)} | self._undo_wrong_views(value)
        double_faults = {}
        for view, distance_without_fault in self._undo_wrong_views(swapped).items():
            double_faults[f"{view}, and {_SWAPPED_COLORS}"] = distance_without_fault
        for distances in (single_faults, double_faults):
            fault = min(distances, key=distances.__getitem__)
            if self.examples.is_explained(distance, distances[fault]):
                return fault
        return None

    def simulate_faults(self, value: Values) -> dict[str, Values]:
        """Return what the thumbnail would be with each fault, by the fault's name."""
        faulty = {_SWAPPED_COLORS: _swap_colors(value), _BLANK: np.zeros_like(value)}
        for name, orientation in _ORIENTATIONS.items():
            faulty[name] = orientation.apply(value)
        for other, thumbnails in self._other_thumbnails.items():
            # The other camera's view of this scene may not have been sent. Its median view stands for it.
            faulty[_name_other_camera(other)] = np.median(thumbnails, axis=0)
        return faulty

    def _undo_wrong_views(self, thumbnail: Values) -> dict[str, float]:
        """Return, for each wrong view, the distance that the thumbnail has once that view is undone."""
        distances = {}
        for name, orientation in _ORIENTATIONS.items():
            distances[name] = self.examples.measure(orientation.undo(thumbnail))
        for other, examples in self._other_examples.items():
            distances[_name_other_camera(other)] = examples.measure(thumbnail)
        return distances


def _name_other_camera(camera: str) -> str:
    return f"the image is from the camera {camera}"


def _swap_colors(thumbnail: Values) -> Values:
    return thumbnail[..., ::-1]


def _is_blank(thumbnail: Values) -> bool:
    """Return whether the thumbnail has one colour. Floats from 0 to 1 that were cast to uint8 count too."""
    return bool(np.ptp(thumbnail, axis=(0, 1)).max() <= 1)
