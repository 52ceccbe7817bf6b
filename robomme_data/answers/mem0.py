"""The writer of Mem-0's folder. Its subtask labels state the answer, so it is not a policy folder."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

from robomme_data.answers.labels import build_episode_labels
from robomme_data.answers.writer import LabelledDataset, LabelledEpisode
from robomme_data.core.annotations import Segment
from robomme_data.core.episode import Schema
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.media.video_settings import VideoSettings
from robomme_data.core.wording import format_ranges
from robomme_data.storage.formats.lerobot_tables import ColumnValues
from robomme_data.storage.formats.mem0 import Mem0Layout
from robomme_data.storage.formats.target import FolderFiles, TargetRefusal

# RMBench has two suites of tasks. Mem-0 clears its memory when a subtask ends, so it trains each episode of
# the suite M(1) as a single subtask.
_SINGLE_SUBTASK_SUITE = "M(1)"
_MANY_SUBTASKS_SUITE = "M(n)"
_LOADER_FPS = 30  # Mem-0's loader assumes this rate.
_GRIPPERS = {"left_gripper", "right_gripper"}


class Mem0Target(Mem0Layout[LabelledDataset]):
    """The folder that `--preset mem0` writes."""

    def find_refusals(self, schema: Schema, video: VideoSettings) -> Iterator[TargetRefusal]:
        yield from super().find_refusals(schema, video)
        for names in (schema.state_names, schema.action_names):
            fits_layout = _GRIPPERS.issubset(names) and set(names).issubset(self.vector_names)
            if not fits_layout:
                cause = f"Mem-0 needs two arms of up to 7 joints and a gripper each, not {' '.join(names)}"
                yield TargetRefusal(cause, advice="Leave out --preset mem0.")
                break
        if "cam_head" not in schema.camera_names:
            cause = f"Mem-0 needs cam_head, and the cameras are {', '.join(schema.camera_names)}"
            yield TargetRefusal(cause, advice="Add it to --cameras, or leave out --preset mem0.")
        # At any other wrong rate, LeRobot stops Mem-0's loader with an error, so a notice is enough.
        if video.fps > _LOADER_FPS and video.fps % _LOADER_FPS == 0:
            cause = (
                f"Mem-0's loader assumes {_LOADER_FPS} fps, "
                f"so at {video.fps} it would skip actions with no error"
            )
            yield TargetRefusal(cause, advice=f"Pass --fps {_LOADER_FPS}.")

    def list_early_notices(self, schema: Schema, clock: Fraction, max_rows: int) -> Iterator[str]:
        fps = round(clock)
        if fps != _LOADER_FPS:
            yield (
                f"Mem-0's loader assumes {_LOADER_FPS} fps, and this data is labelled {fps}. "
                f"Convert with --fps {_LOADER_FPS}, or give its loader fps={fps}."
            )
        yield from super().list_early_notices(schema, clock, max_rows)

    def files(self, dataset: LabelledDataset) -> FolderFiles:
        _require_subtasks(dataset)
        return super().files(dataset)

    def make_more_columns(self, dataset: LabelledDataset, episode: int) -> ColumnValues:
        labelled = dataset.labels[episode]
        length = dataset.info.episodes[episode].length
        instruction = dataset.info.episodes[episode].task
        segments = labelled.annotations.segments
        if _is_single_subtask(labelled) or not segments:
            segments = (Segment(0, length, instruction),)
        targets = build_episode_labels(length, segments, {}, None).targets
        return {
            "subtask": targets["label.subtask"],
            "global_task": np.full(length, instruction, object),
            "subtask_end": targets["label.subtask_end"],
            "episode_id": np.full(length, episode, np.int32),
        }

    def list_final_notices(self, dataset: LabelledDataset) -> Iterator[str]:
        yield from super().list_final_notices(dataset)
        unlabelled = [episode.source_episode or 0 for episode in dataset.labels if _lacks_labels(episode)]
        if unlabelled:
            yield (
                f"{dataset.info.name}, source episode {format_ranges(unlabelled)}: has no subtask labels, "
                "so for Mem-0 the instruction is its one subtask."
            )


def _require_subtasks(dataset: LabelledDataset) -> None:
    """Refuse an episode without labels if its spec, or another episode of its task, shows many subtasks."""
    tasks_with_subtasks = {episode.task_name for episode in dataset.labels if _has_many_subtasks(episode)}
    problems = []
    for episode in dataset.labels:
        if _lacks_labels(episode) and episode.task_name in tasks_with_subtasks:
            cause = f"has no subtask labels, which Mem-0 needs for {episode.task_name}"
            advice = "Add them to the source, or leave the episode out with --episodes."
            problems.append(Problem(Path(episode.source_file), cause, advice=advice))
    if problems:
        raise DataError(*problems)


def _is_single_subtask(episode: LabelledEpisode) -> bool:
    return episode.spec is not None and episode.spec.suite == _SINGLE_SUBTASK_SUITE


def _has_many_subtasks(episode: LabelledEpisode) -> bool:
    is_in_suite = episode.spec is not None and episode.spec.suite == _MANY_SUBTASKS_SUITE
    return is_in_suite or len(episode.annotations.segments) > 1


def _lacks_labels(episode: LabelledEpisode) -> bool:
    return not episode.annotations.segments and not _is_single_subtask(episode)
