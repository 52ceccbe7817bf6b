"""Facts about RoboMME. Several evaluators can run it, and their readers share this module."""

from functools import cache

from robomme_data.core.tasks.spec import list_built_in_specs
from robomme_data.evaluation.comparison.episodes import BENCHMARK, SPLIT, EvaluatedEpisode, Origin
from robomme_data.evaluation.comparison.result_file import ResultFile

ROBOMME = "RoboMME"
ROBOMME_PLUS = "RoboMME-Plus"

# This run label names the model that told the policy its subgoals.
SUBGOALS = "subgoals"
NO_SUBGOALS = "no subgoals"
ORACLE = "oracle"

OOD_SPLIT = "ood_test"

# The episodes of the train and test splits repeat this order. The val split has exceptions.
_DIFFICULTY_CYCLE = ("easy", "easy", "medium", "hard")
_EPISODES_BY_SPLIT = {"train": 100, "test": 50}

_PLUS_FIRST_MEDIUM_EPISODE = 10
_PLUS_FIRST_HARD_EPISODE = 25


@cache
def list_robomme_tasks() -> frozenset[str]:
    """Return the names of RoboMME's tasks."""
    return frozenset(spec.name for spec in list_built_in_specs() if spec.benchmark == ROBOMME)


def make_robomme_origin(file: ResultFile, task: str, **stated_settings: object) -> Origin:
    """Return the `Origin`, which says what was evaluated and how, for the episodes of a RoboMME task.

    `stated_settings` are those that the file gives, such as `split="val"`. A missing or empty one gets its
    default: the original benchmark, its test split, and video demonstrations that are shown.
    """
    setting = {BENCHMARK: ROBOMME, SPLIT: "test", "demonstration": "shown"}
    setting.update({key: str(value) for key, value in stated_settings.items() if value})
    return Origin(file, task, run_labels={BENCHMARK: setting[BENCHMARK]}, setting=setting)


def make_robomme_episode(
    origin: Origin, number: int, *, success: bool, error: bool = False
) -> EvaluatedEpisode:
    """Return a RoboMME episode, with the scene and the difficulty that its number stands for.

    The benchmark fixes the scene seed of each episode, so every evaluator plays the same scenes.
    """
    return EvaluatedEpisode(
        origin,
        success,
        scene=f"{origin.setting[SPLIT]} episode {number}",
        number=str(number),
        error=error,
        difficulty=_find_difficulty(origin, number),
    )


def _find_difficulty(origin: Origin, episode_number: int) -> str:
    """Return the difficulty of an episode, or "" where its number does not tell."""
    benchmark = origin.setting[BENCHMARK]
    split = origin.setting[SPLIT]
    if benchmark == ROBOMME and episode_number < _EPISODES_BY_SPLIT.get(split, 0):
        return _DIFFICULTY_CYCLE[episode_number % len(_DIFFICULTY_CYCLE)]
    if benchmark == ROBOMME and split == OOD_SPLIT:
        return "ood"
    # In RoboMME-Plus, MoveCube's episodes have no difficulty. They are grouped by the method of moving.
    if benchmark == ROBOMME_PLUS and split == "test" and origin.task != "MoveCube":
        if episode_number < _PLUS_FIRST_MEDIUM_EPISODE:
            return "easy"
        return "medium" if episode_number < _PLUS_FIRST_HARD_EPISODE else "hard"
    return ""
