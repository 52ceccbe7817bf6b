"""What a sampler holds at each step of an episode, asked of the code that training and rollout run."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.auditing.viewing.episode import ShownEpisode
from robomme_data.core import columns
from robomme_data.core.episode import camera_rank
from robomme_data.core.errors import UsageError
from robomme_data.history.sample import Assembly
from robomme_data.history.sampler import PixelUse, Sample, Sampler, Steps

_MAX_SLOTS = 100_000


@dataclass(frozen=True)
class Window:
    steps: Steps  # distinct and rising, without padding
    patches: NDArray[np.bool_] | None  # for a sampler of patches: a row for each of those steps


@dataclass(frozen=True)
class Held:
    history: Sampler
    camera: str
    sees_cue: bool  # False where the task spec names other cameras
    windows: dict[int, Window]  # by the step from which it stands


def held_by(history: Sampler, episode: ShownEpisode, clock: Fraction, camera: str | None) -> Held:
    names = episode.features.camera_names
    assembly = Assembly.choose(history, clock, None, camera, names)
    if not assembly.history_cameras:
        raise UsageError(f"{episode.folder.path} has no camera, so there are no frames for {history!r}")
    shown = min(assembly.history_cameras, key=camera_rank)
    if camera not in (None, shown):
        raise UsageError(f"{history!r} holds patches of {shown}, and none of {camera}")
    if (slots := history.slots(clock)) > _MAX_SLOTS:
        raise UsageError(f"{history!r} has {slots:,} slots, and the viewer takes up to {_MAX_SLOTS:,}")
    if history.oracle and not episode.labels.segments:
        lacking = f"{episode.title} has none" if episode.has_analysis else "no analysis folder is there"
        raise UsageError(f"{history!r} is an oracle: it needs subtask labels, and {lacking}")

    values: Any = _Values(episode)
    windows, previous = {}, None
    for step in range(episode.info.length):
        indices = assembly.indices(values, step)
        if (picked := [each.tobytes() for each in indices.values()]) != previous:
            windows[step], previous = _window(indices, history.slots_per_frame), picked
    spec = episode.labels.spec
    return Held(history, shown, spec is None or spec.shows_cue([shown]), windows)


def _window(indices: Sample, slots_per_frame: int) -> Window:
    is_real = indices[columns.HISTORY_MASK]
    steps, rows = np.unique(indices[columns.HISTORY_STEPS][is_real], return_inverse=True)
    if columns.HISTORY_POSITIONS not in indices:
        return Window(steps, None)
    patches = np.zeros((len(steps), slots_per_frame), bool)
    patches[rows, indices[columns.HISTORY_POSITIONS][is_real]] = True
    return Window(steps, patches)


class _Values:
    """The part of `EpisodeValues` that a sampler chooses by."""

    def __init__(self, episode: ShownEpisode) -> None:
        self._episode = episode
        self._scores: NDArray[np.float32] | None = None
        self.execution_start = episode.info.execution_start

    def states(self) -> NDArray[np.float32]:
        return self._episode.tables.state

    def scores(self, pixels: PixelUse) -> NDArray[np.float32]:
        if self._scores is None:
            steps = pixels.scored_steps(self._episode.info.length - 1).tolist()
            self._scores = np.stack(list(map(pixels.scorer(), self._episode.frames(pixels.camera, steps))))
        return self._scores

    def subtask_starts(self) -> Sequence[int]:
        return [each.start for each in self._episode.labels.segments if each.start < each.stop]
