"""Find which steps a folder stores of an episode that starts with a video demonstration.

The steps after the demonstration are called the execution. Stock trainers take every row as a sample, so
from format 3 on, a LeRobot folder has rows only for the execution. The videos of LeRobot v3.0 still start
with the demonstration. The videos of v2.1 cannot.
"""

from dataclasses import dataclass

from robomme_data.storage import kinds
from robomme_data.storage.manifest import EpisodeInfo, Manifest

_FIRST_FORMAT_WITHOUT_DEMO_ROWS = 3


@dataclass(frozen=True)
class StoredSteps:
    """The steps of one episode that a folder stores as rows, and those that it stores as frames."""

    rows: range
    frames: range

    @property
    def before_rows(self) -> range:
        """The steps that have a frame but no row. Their states and actions are in the demo table."""
        return range(self.frames.start, self.rows.start)


def find_stored_steps(manifest: Manifest, episode: EpisodeInfo) -> StoredSteps:
    """Return the steps of `episode` that the manifest's folder stores."""
    all_steps = range(episode.length)
    execution = range(episode.execution_start, episode.length)
    if manifest.format >= _FIRST_FORMAT_WITHOUT_DEMO_ROWS:
        if manifest.kind in kinds.LEROBOT_V21:
            return StoredSteps(rows=execution, frames=execution)
        if manifest.kind == kinds.LEROBOT:
            return StoredSteps(rows=execution, frames=all_steps)
    return StoredSteps(rows=all_steps, frames=all_steps)


def lacks_demo_rows(manifest: Manifest) -> bool:
    """Return whether some episode has a video demonstration that is not among the folder's rows."""
    return any(find_stored_steps(manifest, episode).rows.start > 0 for episode in manifest.dataset.episodes)


def lacks_demo_frames(manifest: Manifest) -> bool:
    """Return whether some episode has a video demonstration that the folder does not store at all."""
    return manifest.kind in kinds.LEROBOT_V21 and lacks_demo_rows(manifest)
