"""`SampleIndex`: the episodes and steps at which some windows have a sample."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.wording import format_count
from robomme_data.loading.episodes import Episodes


class SampleIndex:
    """The samples of some episodes, numbered from 0. A video demonstration has none.

    Args:
        all_episodes: The episodes of the joined datasets.
        episodes: The episodes to use.
        stride: Every `stride`-th step of execution has a sample.
    """

    def __init__(self, all_episodes: Episodes, episodes: Sequence[int], stride: int) -> None:
        self._all_episodes = all_episodes
        self._episodes = episodes
        self._stride = stride

    @cached_property
    def steps_by_episode(self) -> dict[int, range]:
        """The steps of each episode at which there is a sample."""
        steps_by_episode = {}
        for episode in self._episodes:
            info = self._all_episodes[episode].info
            steps_by_episode[episode] = range(info.execution_start, info.length, self._stride)
        return steps_by_episode

    def __len__(self) -> int:
        return int(self._first_samples[-1])

    def find_step(self, index: int) -> tuple[int, int]:
        """Return the episode and the step of a sample."""
        position = int(self._first_samples.searchsorted(index, side="right")) - 1
        episode = self._episodes[position]
        index_in_episode = index - int(self._first_samples[position])
        return episode, self.steps_by_episode[episode][index_in_episode]

    def require_episode(self, episode: int) -> None:
        """Raise `IndexError` if the episode is not among these."""
        if episode not in self.steps_by_episode:
            raise IndexError(
                f"episode {episode} is not among these {format_count(len(self._episodes), 'episode')}"
            )

    def require_step(self, episode: int, step: int) -> None:
        """Raise `IndexError` unless one of these episodes has this step."""
        self.require_episode(episode)
        length = self._all_episodes[episode].info.length
        if not 0 <= step < length:
            raise IndexError(f"no step {step} in episode {episode}, which has 0 to {length - 1}")

    def require_execution_step(self, episode: int, step: int) -> None:
        """Raise `IndexError` unless one of these episodes has this step after its video demonstration."""
        self.require_step(episode, step)
        first_step = self.steps_by_episode[episode].start
        if step < first_step:
            raise IndexError(
                f"step {step} is in the video demonstration, which is history only; "
                f"samples start at step {first_step}"
            )

    @cached_property
    def _first_samples(self) -> NDArray[np.int64]:
        """The index of each episode's first sample, and then the number of all samples."""
        sample_counts = [len(steps) for steps in self.steps_by_episode.values()]
        return np.cumsum([0, *sample_counts], dtype=np.int64)
