"""The label columns of the Mem-0 export. They spell out the answer, so its folder is a labelled one."""

from collections.abc import Iterator, Sequence

import numpy as np

from robomme_data.analysis.tables import LabelledEpisode
from robomme_data.analysis.targets import episode_labels
from robomme_data.core.annotations import Segment
from robomme_data.core.manifest import DatasetInfo
from robomme_data.core.wording import number_ranges
from robomme_data.writers.lerobot_tables import Columns

_UNDIVIDED_SUITE = "M(1)"  # Mem-0 clears its memory as a subtask ends, so it trains these as one subtask


class Mem0Labels:
    def __init__(self, info: DatasetInfo, episodes: Sequence[LabelledEpisode]) -> None:
        self._info = info
        self._episodes = episodes

    def columns(self, index: int) -> Columns:
        episode, recorded = self._episodes[index], self._info.episodes[index]
        length, task = recorded.length, recorded.task
        segments = () if _is_undivided(episode) else episode.annotations.segments
        targets = episode_labels(length, segments or [Segment(0, length, task)], {}, None).targets
        return {
            "subtask": targets["label.subtask"],
            "global_task": np.full(length, task, object),
            "subtask_end": targets["label.subtask_end"],
            "episode_id": np.full(length, index, np.int32),
        }

    def notices(self) -> Iterator[str]:
        if numbers := [
            episode.source_episode or 0
            for episode in self._episodes
            if not (episode.annotations.segments or _is_undivided(episode))
        ]:
            yield (
                f"{self._info.name}, source episode {number_ranges(numbers)}: has no subtask labels, "
                "so for Mem-0 the instruction is its one subtask."
            )


def _is_undivided(episode: LabelledEpisode) -> bool:
    return episode.spec is not None and episode.spec.suite == _UNDIVIDED_SUITE
