"""Mem-0's folder. Its label columns spell out the answer, so it is a labelled one."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

from robomme_data.answers.labels import episode_labels
from robomme_data.answers.writer import LabelledDataset, LabelledEpisode
from robomme_data.core.annotations import Segment
from robomme_data.core.episode import Schema
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.media.video_settings import VideoSettings
from robomme_data.core.wording import number_ranges
from robomme_data.storage.formats.lerobot import Columns
from robomme_data.storage.formats.mem0 import Mem0Layout
from robomme_data.storage.formats.target import FolderFiles

_UNDIVIDED_SUITE = "M(1)"  # Mem-0 clears its memory as a subtask ends, so it trains these as one subtask
_DIVIDED_SUITE = "M(n)"
_FPS = 30


class Mem0(Mem0Layout[LabelledDataset]):
    def refusals(self, features: Schema, video: VideoSettings) -> Iterator[tuple[str, str, str]]:
        yield from super().refusals(features, video)
        for names in (features.state_names, features.action_names):
            if not {"left_gripper", "right_gripper"} <= set(names) <= set(self.vector_names):
                cause = f"Mem-0 needs two arms of up to 7 joints and a gripper each, not {' '.join(names)}"
                yield cause, "", "Leave out --preset mem0."
                break
        if "cam_head" not in features.camera_names:
            cause = f"Mem-0 needs cam_head, and the cameras are {', '.join(features.camera_names)}"
            yield cause, "", "Add it to --cameras, or leave out --preset mem0."
        if video.fps > _FPS and video.fps % _FPS == 0:  # at any other rate, LeRobot stops Mem-0's loader
            cause = (
                f"Mem-0's loader assumes {_FPS} fps, so at {video.fps} it would skip actions with no error"
            )
            yield cause, "", f"Pass --fps {_FPS}."

    def cautions(self, features: Schema, clock: Fraction, longest: int) -> Iterator[str]:
        if (fps := round(clock)) != _FPS:
            yield (
                f"Mem-0's loader assumes {_FPS} fps, and this data is labelled {fps}. "
                f"Convert with --fps {_FPS}, or give its loader fps={fps}."
            )
        yield from super().cautions(features, clock, longest)

    def files(self, dataset: LabelledDataset) -> FolderFiles:
        _require_subtasks(dataset)
        return super().files(dataset)

    def more_columns(self, dataset: LabelledDataset, index: int) -> Columns:
        episode, recorded = dataset.labels[index], dataset.info.episodes[index]
        length, task = recorded.length, recorded.task
        segments = () if _is_undivided(episode) else episode.annotations.segments
        targets = episode_labels(length, segments or [Segment(0, length, task)], {}, None).targets
        return {
            "subtask": targets["label.subtask"],
            "global_task": np.full(length, task, object),
            "subtask_end": targets["label.subtask_end"],
            "episode_id": np.full(length, index, np.int32),
        }

    def notices(self, dataset: LabelledDataset) -> Iterator[str]:
        yield from super().notices(dataset)
        if numbers := [episode.source_episode or 0 for episode in dataset.labels if _lacks_labels(episode)]:
            yield (
                f"{dataset.info.name}, source episode {number_ranges(numbers)}: has no subtask labels, "
                "so for Mem-0 the instruction is its one subtask."
            )


def _require_subtasks(dataset: LabelledDataset) -> None:
    """Refuse an episode without labels, where its spec or another episode shows several subtasks."""
    divided = {episode.task_name for episode in dataset.labels if _has_subtasks(episode)}
    problems = [
        Problem(
            Path(episode.source_file),
            f"has no subtask labels, which Mem-0 needs for {episode.task_name}",
            advice="Add them to the source, or leave the episode out with --episodes.",
        )
        for episode in dataset.labels
        if _lacks_labels(episode) and episode.task_name in divided
    ]
    if problems:
        raise DataError(*problems)


def _has_subtasks(episode: LabelledEpisode) -> bool:
    suite = episode.spec.suite if episode.spec else None
    return suite == _DIVIDED_SUITE or len(episode.annotations.segments) > 1


def _lacks_labels(episode: LabelledEpisode) -> bool:
    return not (episode.annotations.segments or _is_undivided(episode))


def _is_undivided(episode: LabelledEpisode) -> bool:
    return episode.spec is not None and episode.spec.suite == _UNDIVIDED_SUITE
