"""Give each episode its weight in a mean over episodes, then over seeds, then over tasks."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomme_data.evaluation.comparison.episodes import EvaluatedEpisode

EpisodesBySeed = Mapping[str, Sequence[EvaluatedEpisode]]


class WeightedTask(NamedTuple):
    """The episodes of one task in one run, with the weight that the task has in a mean."""

    seeds: EpisodesBySeed
    weight: float


@dataclass(frozen=True)
class WeightedOutcomes:
    """The outcomes that enter a mean, as three arrays of shape (n,).

    For example, take one task with 2 seeds of 50 episodes. Then n is 100, each weight is 1/100, and each
    scene weight is 1/50.

    Attributes:
        values: The success of each episode. For pairs of episodes, it is the difference in success.
        weights: The weight of each value in the mean.
        scene_weights: The weight that each value's scene would have if there were one seed. A variance has
            `weights * scene_weights` where the textbook has `weights ** 2`, so neither more seeds nor repeats
            of a scene make it smaller.
    """

    values: NDArray[np.float64]
    weights: NDArray[np.float64]
    scene_weights: NDArray[np.float64]

    @classmethod
    def from_tasks(cls, tasks: Sequence[WeightedTask]) -> "WeightedOutcomes":
        """Return the success of every episode of the tasks, with its weights."""
        values = []
        weights = []
        scene_weights = []
        for task in tasks:
            for episodes in task.seeds.values():
                weight_in_one_seed = task.weight / len(episodes)
                plays_by_scene = Counter(episode.scene for episode in episodes)
                for episode in episodes:
                    plays = plays_by_scene[episode.scene] if episode.scene else 1
                    plays_with_copies = min(max(plays, episode.mean_copies), len(episodes))
                    values.append(episode.success)
                    weights.append(weight_in_one_seed / len(task.seeds))
                    scene_weights.append(weight_in_one_seed * plays_with_copies)
        return cls(np.array(values, float), np.array(weights, float), np.array(scene_weights, float))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_unweighted(self) -> bool:
        """Whether every outcome weighs the same and every scene counts once, as an exact test needs."""
        return bool(np.allclose([self.weights, self.scene_weights], self.weights[0], rtol=1e-9, atol=0))


def compute_seed_rate(episodes: Sequence[EvaluatedEpisode]) -> float:
    """Return the success rate of one seed's episodes."""
    return sum(episode.success for episode in episodes) / len(episodes)


def compute_mean_success(tasks: Sequence[WeightedTask]) -> float:
    """Return the success rate, averaged over each task's seeds and then over the tasks."""
    weighted_rates = []
    for task in tasks:
        seed_rates = [compute_seed_rate(episodes) for episodes in task.seeds.values()]
        weighted_rates.append(task.weight * math.fsum(seed_rates) / len(seed_rates))
    return math.fsum(weighted_rates) / math.fsum(task.weight for task in tasks)
