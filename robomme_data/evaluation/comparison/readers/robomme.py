"""These facts about RoboMME are shared by the readers of all evaluators that can run it."""

from functools import cache

from robomme_data.core.tasks.spec import load_built_in_specs
from robomme_data.evaluation.comparison.episodes import BENCHMARK, SPLIT, EvaluatedEpisode, Origin
from robomme_data.evaluation.comparison.result_file import ResultFile

ROBOMME = "RoboMME"
ROBOMME_PLUS = "RoboMME-Plus"

# This run label names the model that told the policy its subgoals.
SUBGOALS = "subgoals"
NO_SUBGOALS = "no subgoals"

# The episodes of the train and test splits repeat this order. The val split has exceptions.
_DIFFICULTY_CYCLE = ("easy", "easy", "medium", "hard")

_PLUS_FIRST_MEDIUM_EPISODE = 10
_PLUS_FIRST_HARD_EPISODE = 25


@cache
def list_robomme_tasks() -> frozenset[str]:
    """Return the names of RoboMME's tasks."""
    return frozenset(spec.name for spec in load_built_in_specs().values() if spec.benchmark == ROBOMME)


def make_robomme_origin(file: ResultFile, task: str, **known_setting: object) -> Origin:
    """Return the origin of a RoboMME task.

    Where `known_setting` has no value, the default holds: the test split of the original benchmark, with its
    video demonstrations.
    """
    setting = {BENCHMARK: ROBOMME, SPLIT: "test", "demonstration": "shown"}
    setting.update({key: str(value) for key, value in known_setting.items() if value})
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
    if benchmark == ROBOMME and split in ("test", "train"):
        return _DIFFICULTY_CYCLE[episode_number % len(_DIFFICULTY_CYCLE)]
    if benchmark == ROBOMME_PLUS and split == "test" and origin.task != "MoveCube":
        if episode_number < _PLUS_FIRST_MEDIUM_EPISODE:
            return "easy"
        return "medium" if episode_number < _PLUS_FIRST_HARD_EPISODE else "hard"
    return ""
