"""Define the records with which every reader of result files describes an episode.

Some files hold only a success rate, without the number of episodes. Such a rate is called a *bare rate*.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from robomme_data.evaluation.comparison.result_file import ResultFile

NOT_GIVEN = "(not given)"

_ROUNDING_TOLERANCE = 1e-4  # A rate times its number of episodes may miss a whole number by this much.

# These keys of `Origin.run_labels` and `Origin.setting` have a meaning outside their reader.
BENCHMARK = "benchmark"
BUFFER = "buffer"
CHECKPOINT = "checkpoint"
HISTORY = "history"
SPLIT = "split"


@dataclass(frozen=True)
class Origin:
    """The evaluation that an episode comes from. An empty text, 0 or None means that the file does not say.

    Attributes:
        file: The file that holds the episode.
        task: The name of the task.
        run_labels: The names that distinguish runs, such as the policy and the checkpoint.
        setting: The conditions that must be equal for a fair test, such as the split and the step limit.
        seed: The training seed, or the seed of the whole evaluation. It is never a scene seed.
        suite: The group of tasks that the task belongs to.
        expected_episodes: The number of episodes that the task has when it is finished.
        finished: Whether the evaluator finished all its tasks.
        attempts_folder: The folder in which the evaluator keeps each attempt, under its starting time.
        top_score: The score of a perfect episode.
    """

    file: ResultFile
    task: str
    run_labels: Mapping[str, str] = field(default_factory=dict)
    setting: Mapping[str, str] = field(default_factory=dict)
    seed: str = ""
    suite: str = ""
    expected_episodes: int = 0
    finished: bool = True
    attempts_folder: Path | None = None
    top_score: float | None = None


@dataclass(frozen=True, slots=True)
class EvaluatedEpisode:
    """The outcome of one episode of an evaluation.

    Attributes:
        origin: What was evaluated, and how.
        success: 0 or 1. For a bare rate, it is the rate.
        scene: A name that is equal, in any evaluation, for episodes that start alike. Runs are paired by it.
        number: A name that is unique within one evaluation, but says nothing about the scene.
        error: Whether the evaluation itself failed, which says nothing about the policy.
        score: The partial score, if the task has one.
        difficulty: The difficulty of the scene, such as "easy".
        answers: The scene's right answers, by name.
        is_bare_rate: Whether this record stands for an unknown number of episodes.
        mean_copies: How often its evaluation played each scene on average, if many seeds draw one scene.
    """

    origin: Origin
    success: float
    scene: str = ""
    number: str = ""
    error: bool = False
    score: float | None = None
    difficulty: str = ""
    answers: Mapping[str, str] = field(default_factory=dict)
    is_bare_rate: bool = False
    mean_copies: float = 1


def expand_totals(origin: Origin, successes: int, episode_count: int) -> list[EvaluatedEpisode]:
    """Return `episode_count` episodes of unknown scenes, of which `successes` succeeded."""
    return [EvaluatedEpisode(origin, index < successes, number=str(index)) for index in range(episode_count)]


def expand_rate(origin: Origin, rate: float, video_numbers: Iterable[int] = ()) -> list[EvaluatedEpisode]:
    """Return the episodes behind a success rate, or one bare rate if their number is unknown.

    The episodes are counted by their videos, if those are numbered 0, 1, 2 and so on without a gap.
    Otherwise the user's `--episodes` counts. Either count is taken only if it can give the rate.
    """
    file = origin.file
    filmed = set(video_numbers)
    has_all_videos = bool(filmed) and filmed == set(range(len(filmed)))
    if has_all_videos and _is_possible_rate(rate, len(filmed)):
        file.add_notice("holds only rates, so the episodes are counted by their videos")
        return expand_totals(origin, round(rate * len(filmed)), len(filmed))

    count = file.options.episodes
    if count is None:
        file.add_notice("does not say how many episodes there were. An interval and a test need --episodes")
    elif _is_possible_rate(rate, count):
        return expand_totals(origin, round(rate * count), count)
    else:
        file.add_notice(f"{count} episodes cannot give the rate {rate:g}, so it has no interval and no test")
    return [EvaluatedEpisode(origin, rate, number="all", is_bare_rate=True)]


def _is_possible_rate(rate: float, episode_count: int) -> bool:
    successes = rate * episode_count
    return abs(successes - round(successes)) < _ROUNDING_TOLERANCE
