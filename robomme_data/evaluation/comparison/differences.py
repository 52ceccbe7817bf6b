"""The table of differences between runs. A difference is tested only where that is fair."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from robomme_data.core.p_values import holm_correct
from robomme_data.evaluation.comparison.episodes import listed
from robomme_data.evaluation.comparison.runs import MEAN, Run, Task, find_shared_tasks
from robomme_data.evaluation.comparison.seeds import Notes
from robomme_data.evaluation.comparison.statistics import Contrast, Difference, mean_success

NO_TEST = "none"

_COLUMNS = [
    *("run", "against", "task", "difference", "low", "high", "p_value", "paired"),
    *("p_uncorrected", "test", "pairs", "tasks", "episodes_needed", "untested"),
]


class _Match(NamedTuple):
    contrast: Contrast
    untested: str = ""  # why it has no test


@dataclass(frozen=True)
class Differences:
    confidence: float
    wanted: float  # the difference for which the episodes are counted
    across: Collection[str]  # the settings that may differ in a test
    notices: list[str]

    def table(self, pairs: Sequence[tuple[Run, Run]]) -> pd.DataFrame:
        rows = []
        for run, against in pairs:
            for task, row in self._compare(run, against).items():
                rows.append({"run": run.name, "against": against.name, "task": task, **row})
        return pd.DataFrame(rows, columns=_COLUMNS)

    def _compare(self, run: Run, against: Run) -> dict[str, dict[str, Any]]:
        """Give a row for each task that both have, and one for their mean."""
        notes: Notes = defaultdict(list)
        shared = find_shared_tasks([run.tasks, against.tasks])
        for name in run.tasks:
            if name in against.tasks and name not in shared:
                notes["tasks of different benchmarks are not compared"].append(name)
        matches = {name: self._match(name, run.tasks[name], against.tasks[name], notes) for name in shared}
        for kind, cases in notes.items():
            self.notices.append(f"{run.name} and {against.name}: {kind}: {listed(cases)}.")
        if not matches:
            return {}

        alpha = 1 - self.confidence
        tested = [name for name, match in matches.items() if not match.untested]
        rows = {name: self._row([match], alpha / max(len(tested), 1)) for name, match in matches.items()}
        for name, p_value in zip(
            tested, holm_correct([rows[name]["p_value"] for name in tested]), strict=True
        ):
            rows[name]["p_value"] = p_value
        rows[MEAN] = self._row(list(matches.values()), alpha)
        return rows

    def _match(self, name: str, first: Task, second: Task, notes: Notes) -> _Match:
        """Choose the episodes to compare. They are paired if most scenes of each run are in the other."""
        whole = Contrast(first.seeds, second.seeds, paired=False)
        unlike = [key for key, value in first.setting.items() if second.setting.get(key, value) != value]
        for key in unlike:
            values = f"{key} is {first.setting[key]} and {second.setting[key]}"
            if key in self.across:
                notes[f"{values}, and that is part of the difference in"].append(name)
            else:
                notes[f"{values}, so without --across {key} there is no test in"].append(name)
        forbidden = [key for key in unlike if key not in self.across]
        if forbidden:
            return _Match(whole, f"unlike {' and '.join(forbidden)}")
        if not (first.is_counted and second.is_counted):
            return _Match(whole, "no count of episodes")

        scenes = _list_scenes(first), _list_scenes(second)
        shared = {scene for scene in scenes[0] & scenes[1] if isinstance(scene, str)}
        sizes = f"{name} ({len(scenes[0])} and {len(scenes[1])} scenes, {len(shared)} known to be in both)"
        is_paired = 2 * len(shared) > max(map(len, scenes))
        if is_paired:
            if scenes[0] != scenes[1]:
                notes["the differences use only the scenes that are in both, for"].append(sizes)
            sound = shared - {each.scene for each in [*first.episodes, *second.episodes] if each.error}
            first, second = (task.where(lambda each: each.scene in sound) for task in (first, second))
        else:
            notes["the scenes differ or have no names, so the differences are not paired for"].append(sizes)
            first, second = first.without_errors(), second.without_errors()
        if not (first.seeds and second.seeds):
            return _Match(whole, "only errors")
        return _Match(Contrast(first.seeds, second.seeds, is_paired))

    def _row(self, matches: Sequence[_Match], alpha: float) -> dict[str, Any]:
        contrasts = [match.contrast for match in matches]
        untested = listed(match.untested for match in matches if match.untested)
        row = {"tasks": len(matches), "untested": untested}
        if untested:
            first = mean_success([(each.first, 1) for each in contrasts])
            second = mean_success([(each.second, 1) for each in contrasts])
            return row | {"difference": first - second, "test": NO_TEST, "paired": False, "pairs": 0}

        difference = Difference(contrasts)
        value, low, high = map(float, difference.interval(self.confidence))
        test, p_value = difference.test()
        return row | {
            "difference": value,
            "low": low,
            "high": high,
            "test": test,
            "p_value": p_value,
            "p_uncorrected": p_value,
            "paired": all(each.paired for each in contrasts),
            "pairs": sum(map(_count_pairs, contrasts)),
            "episodes_needed": difference.episodes_needed(self.wanted, alpha),
        }


def _list_scenes(task: Task) -> set[str | int]:
    """An episode whose scene is unknown stands under its position, and matches nothing."""
    return {each.scene or index for episodes in task.seeds.values() for index, each in enumerate(episodes)}


def _count_pairs(contrast: Contrast) -> int:
    if not contrast.paired:
        return 0
    return len({each.scene for episodes in contrast.first.values() for each in episodes})
