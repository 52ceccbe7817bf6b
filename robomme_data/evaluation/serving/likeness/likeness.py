"""`compare_with_training` examines each camera and the state, and words the result for the log."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from robomme_data.core import columns
from robomme_data.core.episode import Pixels
from robomme_data.core.media.resize import has_black_padding, remove_padding
from robomme_data.core.wording import format_count
from robomme_data.evaluation.serving.likeness.camera_faults import CameraFaultFinder
from robomme_data.evaluation.serving.likeness.finding import VERDICTS_BEST_FIRST, Finding, Verdict, examine
from robomme_data.evaluation.serving.likeness.state_faults import StateFaultFinder
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.first_observations import FirstObservations, make_thumbnail
from robomme_data.history.robot import Robot
from robomme_data.history.sampler import Sample

# Fewer episodes do not show how much one scene differs from another.
_MIN_EPISODES = 5


@dataclass(frozen=True)
class Likeness:
    """How a first observation compares with training.

    Attributes:
        findings: The finding for each key of the observation that was compared.
        reason: Why some keys, or all, were not compared. It is None if all were.
    """

    findings: Mapping[str, Finding] = field(default_factory=dict)
    reason: str | None = None

    @property
    def verdict(self) -> Verdict:
        """The worst verdict of any key. A key that was not compared counts as "undecided"."""
        verdicts = [finding.verdict for finding in self.findings.values()]
        if self.reason:
            verdicts.append("undecided")
        return max(verdicts, key=VERDICTS_BEST_FIRST.index)

    @property
    def error(self) -> str | None:
        """The message that stops the run, if a fault was found."""
        faults = [f"In {key}, {finding.fault}." for key, finding in self.findings.items() if finding.fault]
        if not faults:
            return None
        return (
            f"the first observation does not look like training, so the run stops. {' '.join(faults)} "
            "Correct the evaluator or the training data. If they differ by design, pass --no-likeness-check "
            "(in Python, check_likeness=False)"
        )

    @property
    def warnings(self) -> list[str]:
        """A message for each key that is unlike training for an unknown cause."""
        keys = [key for key, finding in self.findings.items() if finding.verdict == "differs"]
        return [
            f"an episode's first {key} is unlike training. The cause may be a new kind of scene, or another "
            "setup of the camera or the robot. The run continues"
            for key in keys
        ]

    def as_record(self) -> dict[str, Any]:
        """Return the value that an episode's record has under `likeness`."""
        findings = {key: finding.as_record() for key, finding in self.findings.items()}
        return {"verdict": self.verdict, "reason": self.reason, "findings": findings}


def compare_with_training(buffer: HistoryBuffer, observation: Sample) -> Likeness:
    """Compare an episode's first observation of execution with the first observations in the buffer.

    A value that is missing or malformed is not compared. The buffer refuses it with a more exact error.
    """
    training = buffer.first_observations
    robot = buffer.robot
    if training is None or robot is None:
        return Likeness(reason="the buffer has no first observations; get a new one from windows.buffer()")
    if len(training.states) < _MIN_EPISODES:
        episodes = format_count(len(training.states), "episode")
        return Likeness(reason=f"training had {episodes}, and the check needs {_MIN_EPISODES}")

    findings = {columns.STATE: _examine_state(observation, training, robot)}
    for camera in robot.cameras.values():
        findings[columns.image(camera)] = _examine_camera(camera, observation, training, robot)
    compared = {key: finding for key, finding in findings.items() if finding is not None}
    skipped = [key for key in findings if key not in compared]
    return Likeness(compared, f"{', '.join(skipped)} could not be compared" if skipped else None)


def _examine_state(observation: Sample, training: FirstObservations, robot: Robot) -> Finding | None:
    state = np.asarray(observation.get(columns.STATE))
    has_numbers = state.dtype.kind in "iuf" and bool(np.isfinite(state).all())
    if not has_numbers or state.shape != training.largest_state.shape:
        return None
    return examine(StateFaultFinder(training, robot.state_names), state.astype(np.float64))


def _examine_camera(
    camera: str, observation: Sample, training: FirstObservations, robot: Robot
) -> Finding | None:
    picture = _find_picture(observation.get(columns.image(camera)), robot.frame_shapes.get(camera, ()))
    if picture is None or camera not in training.thumbnails:
        return None
    return examine(CameraFaultFinder(camera, training.thumbnails), make_thumbnail(picture))


def _find_picture(value: object, recorded_shapes: tuple[tuple[int, int, int], ...]) -> Pixels | None:
    """Return a frame without the padding of a client that has resized it, or None if it is malformed."""
    frame = np.asarray(value)
    is_rgb = frame.ndim == 3 and frame.shape[2] == 3
    if frame.dtype != np.uint8 or not is_rgb or frame.size == 0:
        return None
    if frame.shape in recorded_shapes:
        return frame
    for shape in recorded_shapes:
        if has_black_padding(frame, shape):
            return remove_padding(frame, shape)
    return None
