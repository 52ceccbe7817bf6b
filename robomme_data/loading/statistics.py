"""Compute statistics of the numbers in samples. They come from the tables alone, so no image is read.

They are computed one dimension at a time. Chunks of actions overlap, so all dimensions at once would take
`action_horizon` times the memory of the tables.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.statistics import STATISTIC_NAMES, Statistics, compute_exact_statistics
from robomme_data.history.normalization import Scaling
from robomme_data.history.sampler import Steps
from robomme_data.loading.action_types import require_one_kind_of_action
from robomme_data.loading.extras import is_image_like
from robomme_data.loading.samples import SampleReader
from robomme_data.loading.stored_episode import StoredEpisode
from robomme_data.storage.formats.safe_statistics import SafeStatistics

# An example is {"action": {"mean": [0.1, 0.4], "std": [1.2, 0.9], ...}, ...}.
PlainStatistics = dict[str, dict[str, list[Any]]]


class _EpisodeNumbers(NamedTuple):
    """The numbers that one key has in the samples of one episode."""

    width: int
    read_dimension: Callable[[int], NDArray[Any]]


def compute_statistics(
    reader: SampleReader, steps_by_episode: Mapping[int, range], *, exact: bool
) -> PlainStatistics:
    """Return the statistics of each numeric key, over the samples at these steps."""
    datasets = {reader.episodes[episode].dataset for episode in steps_by_episode}
    robots = [reader.assemblies[dataset].robot for dataset in datasets]
    is_normalized = reader.options.normalization is not None
    if not is_normalized:
        require_one_kind_of_action(robots)
    has_deltas = not is_normalized and any(robot.has_delta_actions for robot in robots)

    robot = reader.assemblies[0].robot
    column_shapes = {
        key: column.shape for key, column in robot.columns.items() if not is_image_like(key, column.shape)
    }
    numbers_by_key: dict[str, list[_EpisodeNumbers]] = {}
    for episode, steps in steps_by_episode.items():
        stored = reader.open_numbers(episode)
        for key, numbers in _list_numbers(stored, np.array(steps, np.int64), list(column_shapes)).items():
            numbers_by_key.setdefault(key, []).append(numbers)

    result = {}
    for key, episode_numbers in numbers_by_key.items():
        widths = [numbers.width for numbers in episode_numbers]
        vector_shape = (robot.pad_to or widths[0],)
        shape = column_shapes.get(key, vector_shape) or (1,)  # A single number is given as a list of one.
        statistics = _compute_exact(episode_numbers, shape)
        if not exact:
            is_delta = has_deltas and key in (columns.ACTION, columns.HISTORY_ACTION)
            statistics = _make_safe_to_divide_by(statistics, first_padded=min(widths), is_delta=is_delta)
        result[key] = {name: values.tolist() for name, values in statistics.items()}
    return result


def _list_numbers(
    stored: StoredEpisode, steps: Steps, column_keys: Sequence[str]
) -> dict[str, _EpisodeNumbers]:
    numbers = {
        columns.STATE: _wrap_rows(stored.states()[steps]),
        columns.ACTION: _wrap_chunks(stored, steps),
    }
    for key in column_keys:
        numbers[key] = _wrap_rows(stored.read_rows(key, steps))
    robot = stored.assembly.robot
    if robot.past_actions:
        # Past actions are never relative, and may come from any step of execution but the last.
        numbers[columns.HISTORY_ACTION] = _wrap_rows(stored.read_all_actions()[stored.execution_start : -1])
    if robot.normalization is not None:
        for key, scaling in robot.normalization.scalings.items():
            numbers[key] = _wrap_normalized(numbers[key], scaling)
    return numbers


def _wrap_normalized(numbers: _EpisodeNumbers, scaling: Scaling) -> _EpisodeNumbers:
    def read_dimension(dimension: int) -> NDArray[np.float32]:
        of_dimension = Scaling((scaling.center[dimension],), (scaling.scale[dimension],))
        return of_dimension.apply(numbers.read_dimension(dimension))

    return _EpisodeNumbers(numbers.width, read_dimension)


def _wrap_rows(rows: NDArray[Any]) -> _EpisodeNumbers:
    width = math.prod(rows.shape[1:])
    flat_rows = rows.reshape(len(rows), width)
    return _EpisodeNumbers(width, lambda dimension: flat_rows[:, dimension])


def _wrap_chunks(stored: StoredEpisode, steps: Steps) -> _EpisodeNumbers:
    """Return the entries of the chunks at these steps, without those past the end of the episode."""
    actions = stored.read_all_actions()
    origins = stored.assembly.robot.compute_action_origin(stored.states()[steps])

    def read_dimension(dimension: int) -> NDArray[np.float32]:
        rows = steps[:, None] + stored.chunk_offsets  # Its shape is (samples, action_horizon).
        absolute = actions[:, dimension].take(rows, mode="clip")
        chunks: NDArray[np.float32] = absolute - origins[:, dimension, None]
        return chunks[rows < len(actions)]

    return _EpisodeNumbers(actions.shape[1], read_dimension)


def _compute_exact(episode_numbers: Sequence[_EpisodeNumbers], shape: tuple[int, ...]) -> Statistics:
    """Describe each dimension over the episodes that have it. A dimension that none has is zero."""
    statistics = {name: np.zeros(shape) for name in STATISTIC_NAMES}
    count = 0
    for dimension in range(max(numbers.width for numbers in episode_numbers)):
        values = np.concatenate(
            [numbers.read_dimension(dimension) for numbers in episode_numbers if dimension < numbers.width]
        )
        if len(values) == 0:
            continue
        count = max(count, len(values))
        of_dimension = compute_exact_statistics(values)
        for name in STATISTIC_NAMES:
            statistics[name].flat[dimension] = of_dimension[name].item()
    return statistics | {"count": np.array([count])}


def _make_safe_to_divide_by(exact: Statistics, first_padded: int, *, is_delta: bool) -> Statistics:
    """Give a minimum range to dimensions that hardly move.

    From `first_padded` on, `pad_to` gives a narrower robot zeros, so the range must include zero there.
    """
    lowest = exact["min"].copy()
    highest = exact["max"].copy()
    lowest[first_padded:] = lowest[first_padded:].clip(max=0)
    highest[first_padded:] = highest[first_padded:].clip(min=0)
    empty_names = np.full(lowest.shape, "").tolist()
    return SafeStatistics.of(empty_names, exact | {"min": lowest, "max": highest}, is_delta=is_delta).safe
