"""Measure the map of some answers that share their scenes, cues and decisions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robomme_data.auditing.checks.shortcuts.parts import ClassLabels, get_whole_part_name
from robomme_data.auditing.checks.visibility.descriptors import (
    PooledFrames,
    join_scenes,
    pool_frames,
    pool_stretches,
)
from robomme_data.auditing.checks.visibility.frames import ThumbnailSource
from robomme_data.auditing.checks.visibility.readout import (
    AnswerReadout,
    CellResult,
    CellScores,
    Visibility,
    judge_cells,
    make_columns,
    measure_gain,
)
from robomme_data.auditing.checks.visibility.sampling import SamplingPlan, plan_sampling
from robomme_data.auditing.checks.visibility.scenes import SceneTimes
from robomme_data.auditing.checks.visibility.stretches import Cell, Interval, Stretch, cut_into_intervals

# This is the allowed chance of any false alarm in a task's map.
_ALPHA = 0.02
# An interval replaces its stretches if its gain is this much higher than theirs. Less could be luck.
_MIN_INTERVAL_ADVANTAGE = 0.25

_Parts = Mapping[str, ClassLabels]


class MeasuredCell(NamedTuple):
    """One cell of the map, with its verdict."""

    camera: str
    stretch: Stretch
    result: CellResult


def measure_map(
    source: ThumbnailSource,
    scenes: Sequence[SceneTimes],
    answers: Mapping[str, _Parts],
    answers_in_task: int,
    seed: int,
) -> dict[str, list[MeasuredCell]]:
    """Return the cells of each answer, ordered by camera and time.

    Args:
        source: Gives the frames.
        scenes: The scenes to read.
        answers: The parts of each answer, by its name.
        answers_in_task: The number of answers that share the allowed chance of a false alarm.
        seed: The random seed of the shuffles and the folds.
    """
    intervals = cut_into_intervals(scenes)
    whole_answers = [parts[get_whole_part_name(parts)].tolist() for parts in answers.values()]
    plan = plan_sampling(source, scenes, intervals, list(zip(*whole_answers, strict=True)))
    readouts = {name: AnswerReadout(parts, _ALPHA / answers_in_task, seed) for name, parts in answers.items()}

    scores: dict[str, dict[Cell, CellScores]] = {name: {} for name in answers}
    for camera in source.cameras:
        for stretch, pooled in _pool_camera(source, camera, scenes, intervals, plan).items():
            columns = make_columns(pooled)
            for name, readout in readouts.items():
                scores[name][camera, stretch] = readout.score(pooled, columns)

    cells: dict[str, list[MeasuredCell]] = {name: [] for name in answers}
    for name, by_cell in scores.items():
        results = dict(zip(by_cell, judge_cells(list(by_cell.values()), len(scenes)), strict=True))
        for camera in source.cameras:
            for interval in intervals:
                cells[name] += _list_cells(camera, interval, results, plan)
    return cells


def _pool_camera(
    source: ThumbnailSource,
    camera: str,
    scenes: Sequence[SceneTimes],
    intervals: Sequence[Interval],
    plan: SamplingPlan,
) -> dict[Stretch, PooledFrames]:
    """Return one camera's pooled frames for each stretch, and for each whole interval."""
    stretches = [stretch for interval in intervals for stretch in interval.stretches]
    chosen_steps = [plan.choose_steps(camera, stretch) for stretch in stretches]
    by_scene = []
    for scene, steps_by_stretch in zip(scenes, zip(*chosen_steps, strict=True), strict=True):
        by_scene.append(list(_pool_scene(source, scene.episode, camera, steps_by_stretch)))
    pooled = {}
    for stretch, of_all_scenes in zip(stretches, zip(*by_scene, strict=True), strict=True):
        pooled[stretch] = join_scenes(of_all_scenes)
    for interval in intervals:
        pooled[interval.whole] = pool_stretches([pooled[stretch] for stretch in interval.stretches])
    return pooled


def _pool_scene(
    source: ThumbnailSource, episode: int, camera: str, steps_by_stretch: Sequence[Sequence[int]]
) -> Iterator[PooledFrames]:
    """Yield the pooled frames of each stretch. All are read in one pass, since a video seeks slowly."""
    all_steps = sorted(set[int]().union(*steps_by_stretch))
    thumbnails = source.read_thumbnails(episode, camera, all_steps)
    embeddings = source.read_embeddings(episode, camera, all_steps)
    step_array = np.array(all_steps)
    for steps in steps_by_stretch:
        rows = step_array.searchsorted(steps)
        yield pool_frames(thumbnails[rows], embeddings[rows])


def _list_cells(
    camera: str, interval: Interval, results: Mapping[Cell, CellResult], plan: SamplingPlan
) -> list[MeasuredCell]:
    """Return the cells of an interval's stretches, or one cell if the whole interval shows much more.

    That is the case for a count of events, and for a short cue whose time differs from scene to scene.
    """
    cells = []
    for stretch in interval.stretches:
        result = results[camera, stretch]
        if result.verdict is Visibility.HIDDEN and (camera, stretch) in plan.unread_cells:
            reason = "something flashes between the frames that were read, and too often to read them all"
            result = replace(result, verdict=Visibility.UNDECIDED, reason=reason)
        cells.append(MeasuredCell(camera, stretch, result))
    whole = results[camera, interval.whole]
    gains = [_measure_part_gain(cell.result) for cell in cells if cell.result.verdict is Visibility.VISIBLE]
    shows_more = not gains or _measure_part_gain(whole) >= max(gains) + _MIN_INTERVAL_ADVANTAGE
    if whole.verdict is Visibility.VISIBLE and shows_more:
        return [MeasuredCell(camera, interval.whole, whole)]
    return cells


def _measure_part_gain(result: CellResult) -> float:
    return measure_gain(result.accuracies.part_accuracy, result.accuracies.part_majority_accuracy)
