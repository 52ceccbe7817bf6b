"""Which steps of an episode a folder holds, when the episode starts with a video demonstration.

Stock trainers take every row for a sample. So from format 3 on, a LeRobot folder has rows only for the
execution. The videos of v3.0 still start with the demonstration. Those of v2.1 cannot.
"""

from dataclasses import dataclass

from robomme_data.storage import kinds
from robomme_data.storage.manifest import EpisodeInfo, Manifest

_FIRST_FORMAT_WITHOUT_DEMO_ROWS = 3


@dataclass(frozen=True)
class HeldSteps:
    rows: range
    frames: range

    @property
    def before_rows(self) -> range:
        """The steps that have a frame and no row. Their states and actions are in `meta/`."""
        return range(self.frames.start, self.rows.start)


def held_steps(manifest: Manifest, episode: EpisodeInfo) -> HeldSteps:
    """Return the steps that this folder of rows has as rows, and those that it has as frames."""
    whole = range(episode.length)
    execution = range(episode.execution_start, episode.length)
    if manifest.format >= _FIRST_FORMAT_WITHOUT_DEMO_ROWS:
        if manifest.kind in kinds.LEROBOT_V21:
            return HeldSteps(rows=execution, frames=execution)
        if manifest.kind == kinds.LEROBOT:
            return HeldSteps(rows=execution, frames=whole)
    return HeldSteps(rows=whole, frames=whole)


def lacks_demo_rows(manifest: Manifest) -> bool:
    """Whether some episode has a video demonstration that is not among the folder's rows."""
    return any(held_steps(manifest, episode).rows.start for episode in manifest.dataset.episodes)


def lacks_demo_frames(manifest: Manifest) -> bool:
    """Whether some episode has a video demonstration that the folder does not hold at all."""
    return manifest.kind in kinds.LEROBOT_V21 and lacks_demo_rows(manifest)
