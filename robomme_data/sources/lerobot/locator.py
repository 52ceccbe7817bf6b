"""Record everything that is needed to open one episode of a LeRobot dataset, in any process."""

from collections.abc import Mapping
from dataclasses import dataclass

from robomme_data.core.episode import Paraphrases
from robomme_data.sources.files import File
from robomme_data.sources.lerobot.layout import LeRobotLayout
from robomme_data.sources.lerobot.metadata import EpisodeEntry
from robomme_data.sources.lerobot.timeline import VideoTimeline

LOCATOR_NOTE = "locator"  # The key of the locator in the `notes` of a file set and of a location.


@dataclass(frozen=True)
class EpisodeLocator:
    """Where the files of one episode are, and how to read them.

    Attributes:
        layout: The layout of the dataset.
        entry: The episode's corrected entry.
        tables: The Parquet files that have its rows.
        tasks_file: The table of instructions.
        is_task_index_a_position: Whether a `task_index` is a position in that table.
        subtasks_file: The table of subtasks, if the dataset has one.
        cameras: The features of the selected cameras.
        videos: The video of each selected camera that has one, by feature.
        timelines: The timeline of each of those videos that holds other episodes too, by feature.
        kept_columns: The columns of `--keep`.
        more_wordings: Further wordings of the instruction, if robomme-data wrote the dataset.
    """

    layout: LeRobotLayout
    entry: EpisodeEntry
    tables: tuple[File, ...]
    tasks_file: File
    is_task_index_a_position: bool
    subtasks_file: File | None
    cameras: tuple[str, ...]
    videos: Mapping[str, File]
    timelines: Mapping[str, VideoTimeline]
    kept_columns: tuple[str, ...]
    more_wordings: Paraphrases

    @property
    def name(self) -> str:
        """How messages name the episode."""
        return f"episode {self.entry.number}"
