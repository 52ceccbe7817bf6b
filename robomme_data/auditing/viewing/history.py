"""Find the window that a sampler picks at each step of an episode.

It runs the same code as training and rollout, so the viewer shows exactly what a policy gets.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from robomme_data.auditing.checks.coverage.measure import find_whole_frames
from robomme_data.auditing.viewing.episode import ShownEpisode
from robomme_data.core import columns
from robomme_data.core.episode import rank_camera
from robomme_data.core.errors import UsageError
from robomme_data.history.robot import Robot
from robomme_data.history.sample import Assembly
from robomme_data.history.sampler import PixelUse, Sample, Sampler, Steps

_MAX_SLOTS = 100_000


@dataclass(frozen=True)
class ShownWindow:
    """The content of one window.

    Attributes:
        steps: The steps in the window. They are distinct and rising, without padding.
        whole_steps: Those of the steps whose frames it contains completely.
        patches: For a sampler of patches, which patches it picked, with shape (steps, patches of a frame).
    """

    steps: Steps
    whole_steps: Steps
    patches: NDArray[np.bool_] | None


@dataclass(frozen=True)
class ShownHistory:
    """The windows of one sampler over a whole episode.

    Attributes:
        sampler: The sampler that picked the windows.
        camera: The camera whose frames are shown.
        can_see_cue: False if the task spec says that the cue appears only in other cameras.
        windows: Each window, by the first step that has it. It lasts until the next one.
    """

    sampler: Sampler
    camera: str
    can_see_cue: bool
    windows: dict[int, ShownWindow]


def trace_history(
    sampler: Sampler, episode: ShownEpisode, clock: Fraction, camera: str | None
) -> ShownHistory:
    """Return the sampler's window at every step. The default `camera` is the main one."""
    schema = episode.store.schema
    robot = Robot(robot_type=schema.robot_type, state_names=schema.state_names)
    assembly = replace(Assembly.choose(sampler, clock, None, camera, schema.camera_names), robot=robot)
    if not assembly.history_cameras:
        raise UsageError(f"{episode.folder.path} has no camera, so there are no frames for {sampler!r}")
    shown_camera = min(assembly.history_cameras, key=rank_camera)
    if camera is not None and camera != shown_camera:
        raise UsageError(f"{sampler!r} picks patches of {shown_camera}, and none of {camera}")
    _require_showable(sampler, episode, clock)

    values = _StoredSamplerValues(episode)
    windows = {}
    previous_picks = None
    for step in range(episode.info.length):
        indices = assembly.indices(values, step)
        picks = [array.tobytes() for array in indices.values()]
        if picks != previous_picks:
            windows[step] = _make_window(indices, sampler)
        previous_picks = picks
    spec = episode.labels.spec
    can_see_cue = spec is None or spec.shows_cue([shown_camera])
    return ShownHistory(sampler, shown_camera, can_see_cue, windows)


def _require_showable(sampler: Sampler, episode: ShownEpisode, clock: Fraction) -> None:
    slots = sampler.slots(clock)
    if slots > _MAX_SLOTS:
        raise UsageError(f"{sampler!r} has {slots:,} slots, and the viewer takes up to {_MAX_SLOTS:,}")
    if sampler.oracle and not episode.labels.segments:
        cause = f"{episode.title} has none" if episode.has_analysis else "no analysis folder was found"
        raise UsageError(f"{sampler!r} is an oracle: it needs subtask labels, and {cause}")


def _make_window(indices: Sample, sampler: Sampler) -> ShownWindow:
    is_real = indices[columns.HISTORY_MASK]
    steps, frame_of_slot = np.unique(indices[columns.HISTORY_STEPS][is_real], return_inverse=True)
    whole_steps = find_whole_frames(sampler, indices[columns.HISTORY_STEPS])
    if columns.HISTORY_POSITIONS not in indices:
        return ShownWindow(steps, whole_steps, None)
    patches = np.zeros((len(steps), sampler.slots_per_frame), bool)
    patches[frame_of_slot, indices[columns.HISTORY_POSITIONS][is_real]] = True
    return ShownWindow(steps, whole_steps, patches)


class _StoredSamplerValues:
    """The `SamplerValues` of the shown episode: all that a sampler needs to pick steps."""

    def __init__(self, episode: ShownEpisode) -> None:
        self._episode = episode
        self._scores: NDArray[np.float32] | None = None
        self.execution_start = episode.info.execution_start

    def states(self) -> NDArray[np.float32]:
        """Return the state at every step."""
        return self._episode.tables.state

    def scores(self, pixels: PixelUse) -> NDArray[np.float32]:
        """Return the score of each patch, in every frame that the sampler scores."""
        if self._scores is None:
            steps = pixels.scored_steps(self._episode.info.length - 1).tolist()
            score = pixels.scorer()
            self._scores = np.stack(
                [score(frame) for frame in self._episode.read_frames(pixels.camera, steps)]
            )
        return self._scores

    def subtask_starts(self) -> Sequence[int]:
        """Return the first step of each subtask that is not empty."""
        return [segment.start for segment in self._episode.labels.segments if segment.start < segment.stop]
