"""Drawn scenes in which only a small object moves, as in the benchmarks, and the faults of an evaluator."""

from dataclasses import dataclass

import numpy as np

from tests.fixtures.recording import Recording

SIZE = (48, 48)
HOME = np.array([0.1, -0.4, 0.2, -1.6, 0.0, 1.6, 0.8, 0.04], np.float32)
VIDEO_STEPS = 4
STATE, FRONT, WRIST = "observation.state", "observation.images.front", "observation.images.wrist"


def draw(camera, scene, *, table=(190, 110, 60), size=SIZE):
    """A table with a wall and a shadow for the front camera, or with one finger for the others."""
    frame = np.full((*size, 3), table, np.uint8)
    if camera in ("front", "cam_head"):
        frame[: size[0] // 4] = 40
        frame[:, : size[1] // 4] //= 2
    else:
        frame[size[0] // 2 :, -size[1] // 3 :] = 230
    row, column = np.random.default_rng(scene).integers(14, 28, 2)
    frame[row : row + 4, column : column + 4] = (30, 200, 30)
    return frame


def observe(scene, **options):
    return {STATE: HOME, FRONT: draw("front", scene, **options), WRIST: draw("wrist", scene, **options)}


@dataclass(frozen=True)
class SceneRecording(Recording):
    """Shows its scene, from the same pose, only at `first_step`. Its other steps are those of `Recording`."""

    first_step: int = 0

    def frame(self, camera, step):
        if step == self.first_step:
            return draw(camera, self.number, size=self.size)
        return super().frame(camera, step)

    def values(self, width, salt):
        values = super().values(width, salt)
        values[self.first_step] = np.resize(HOME, width) if width > 2 else 1
        return values


def robomme_scenes(numbers):
    return [SceneRecording(n, 8, ("front", "wrist"), SIZE, first_step=VIDEO_STEPS) for n in numbers]
