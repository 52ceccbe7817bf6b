"""Test one candidate shortcut against one answer, and apply Holm's correction for multiple testing.

If a test finds nothing, that means something only if it could have found a shortcut. So the test is then
repeated with a *planted* shortcut: artificial columns that reveal a part of the answer. If the test misses
those too, the result is undecided.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from robomme_data.auditing.checks.shortcuts.candidates import Candidate
from robomme_data.auditing.checks.shortcuts.classifier import Accuracies, measure_accuracies
from robomme_data.auditing.checks.shortcuts.columns import ScaledColumns, prepare_columns, scale_columns
from robomme_data.auditing.checks.shortcuts.parts import ClassLabels, get_whole_part_name, split_into_parts
from robomme_data.auditing.checks.shortcuts.permutation import PermutationTest
from robomme_data.auditing.task import MIN_SCENES, AnswerValues, describe_too_few_scenes
from robomme_data.core.p_values import holm_correct

# The scatter of a planted mark is this share of the distance between a marked and an unmarked scene.
_PLANTED_SCATTER = 0.8

# With n shuffles, no p-value is below 1 / (n + 1). That minimum must lie well below the levels that decide.
_ALPHA_MARGIN = 60  # The minimum is at least this many times smaller than `alpha`.
_STRICTEST_LEVEL_MARGIN = 5  # It is also at least this many times smaller than the strictest level.
_DEFAULT_ALPHA = 0.01  # A larger `alpha` does not lower the number of shuffles that `_ALPHA_MARGIN` gives.


class Detection(Enum):
    """How the test of one candidate against one answer ended. The values are the column `outcome`."""

    DETECTED = "detected"
    NOT_DETECTED = "not detected"
    UNDECIDED = "undecided"
    SKIPPED = "skipped"
    INTENDED = "intended"


@dataclass(frozen=True)
class ShortcutResult:
    """The result of testing one candidate against one answer.

    Attributes:
        detection: How the test ended.
        reason: Why it is undecided, skipped or intended.
        scene_count: The number of scenes that have both the candidate and the answer.
        candidate: The candidate's name.
        target: The answer's name.
        p_value: The p-value of the permutation test. It is NaN if no test ran.
        p_corrected: That p-value after Holm's correction over all tests of the task.
        accuracies: How well the candidate predicts the answer. It is None if no test ran.
    """

    detection: Detection
    reason: str = ""
    scene_count: int = 0
    candidate: str = ""
    target: str = ""
    p_value: float = math.nan
    p_corrected: float = math.nan
    accuracies: Accuracies | None = None


@dataclass(frozen=True)
class SharedSignificance:
    """The significance level that a task's tests share.

    Attributes:
        alpha: The allowed chance of any false alarm in the task.
        test_count: The number of tests that the task may have.
    """

    alpha: float
    test_count: int

    @property
    def strictest_level(self) -> float:
        """The largest p-value that is significant after Holm's correction, whatever the other tests give."""
        return self.alpha / self.test_count

    @property
    def max_shuffles(self) -> int:
        """The most shuffles that one test may use."""
        for_alpha = _ALPHA_MARGIN / min(self.alpha, _DEFAULT_ALPHA)
        for_strictest_level = _STRICTEST_LEVEL_MARGIN / self.strictest_level
        return round(max(for_alpha, for_strictest_level)) - 1


class _PlantedShortcut(NamedTuple):
    """Artificial columns that reveal one part of the answer. `part` is the name of that part."""

    part: str
    columns: ScaledColumns


def examine_candidate(
    candidate: Candidate,
    answer: AnswerValues,
    scenes: Mapping[int, int],
    significance: SharedSignificance,
    seed: int,
) -> ShortcutResult:
    """Test whether a candidate predicts an answer. Only `correct_results` marks a result as detected.

    Args:
        candidate: The candidate's numbers in each episode.
        answer: The answer's value in each episode.
        scenes: The scene of each episode.
        significance: The level that this test shares with the task's other tests.
        seed: The random seed of the shuffles, the folds and the planted shortcuts.
    """
    by_scene = _average_by_scene(candidate, answer, scenes)
    scene_count = len(by_scene.episodes)
    if scene_count < MIN_SCENES:
        return ShortcutResult(Detection.UNDECIDED, describe_too_few_scenes(scene_count), scene_count)
    # A scene is named by its first episode, and all its episodes have the same answer.
    values = [answer.by_episode[first_episode] for first_episode in by_scene.episodes]
    parts = split_into_parts(values, answer.rule.kind)
    if not parts:
        return ShortcutResult(Detection.UNDECIDED, "every episode has the same answer", scene_count)

    columns = prepare_columns(by_scene.values, candidate.noise)
    # A candidate that never varies reveals nothing, however few scenes there are.
    result = ShortcutResult(Detection.NOT_DETECTED, scene_count=scene_count, p_value=1.0)
    if columns.size:
        p_value = PermutationTest(columns, parts).compute_p_value(significance.max_shuffles, seed)
        result = replace(result, p_value=p_value)
        if p_value > significance.strictest_level:
            planted = _choose_hardest(_plant_shortcuts(candidate, parts, seed), parts)
            if not _can_detect(planted, columns, parts, significance, seed):
                reason = f"at n={scene_count}, the test misses a planted shortcut that reveals {planted.part}"
                result = replace(result, detection=Detection.UNDECIDED, reason=reason)

    if result.p_value > significance.alpha:
        # Without a finding, the best of many parts would only show luck.
        whole = get_whole_part_name(parts)
        parts = {whole: parts[whole]}
    return replace(result, accuracies=measure_accuracies(columns, parts, seed))


def correct_results(results: Sequence[ShortcutResult], alpha: float) -> list[ShortcutResult]:
    """Apply Holm's correction to all results of a task, and mark the significant ones as detected."""
    corrected = []
    for result, p_corrected in zip(results, holm_correct([item.p_value for item in results]), strict=True):
        if p_corrected <= alpha:
            result = replace(result, detection=Detection.DETECTED, reason="")
        corrected.append(replace(result, p_corrected=p_corrected))
    return corrected


def _average_by_scene(candidate: Candidate, answer: AnswerValues, scenes: Mapping[int, int]) -> Candidate:
    """Return one row for each scene that has the answer. Repeats of a scene are not independent evidence."""
    rows_by_scene = defaultdict(list)
    for row, episode in enumerate(candidate.episodes):
        if episode in answer.by_episode:
            rows_by_scene[scenes[episode]].append(row)
    means = [candidate.values[rows].mean(axis=0) for rows in rows_by_scene.values()]
    return replace(candidate, episodes=list(rows_by_scene), values=np.array(means))


def _plant_shortcuts(
    like: Candidate, parts: Mapping[str, ClassLabels], seed: int
) -> Iterator[_PlantedShortcut]:
    """Yield perfect shortcuts to each part, in the forms that this candidate could have."""
    rng = np.random.default_rng(seed)
    scatter = 0 if like.is_exact else _PLANTED_SCATTER
    for name, labels in parts.items():
        label_count = labels.max() + 1
        # Each label gets its own range of numbers in one column, as lengths might.
        numbers = rng.permutation(label_count)[labels] + rng.random(len(labels))  # (scenes,)
        yield _PlantedShortcut(name, scale_columns(numbers[:, None]))
        if like.values.shape[1] > 1:
            # Each label marks its own column, as words or joints might.
            marks = np.eye(label_count)[labels]  # (scenes, labels)
            yield _PlantedShortcut(name, scale_columns(marks + scatter * rng.random(marks.shape)))


def _choose_hardest(
    shortcuts: Iterator[_PlantedShortcut], parts: Mapping[str, ClassLabels]
) -> _PlantedShortcut:
    """Return the planted shortcut that is hardest to detect: the one with the highest approximate p-value."""
    return max(shortcuts, key=lambda planted: PermutationTest(planted.columns, parts).score)


def _can_detect(
    planted: _PlantedShortcut,
    columns: ScaledColumns,
    parts: Mapping[str, ClassLabels],
    significance: SharedSignificance,
    seed: int,
) -> bool:
    """Return whether the test finds the planted shortcut among the candidate's real columns."""
    # The level is halved, so that unlucky shuffles could not hide a real shortcut of this strength.
    level = significance.strictest_level / 2
    test = PermutationTest(np.hstack([columns, planted.columns]), parts)
    return test.compute_p_value(max_shuffles=math.ceil(1 / level), seed=seed) <= level
