"""Present windows as the rows of a LeRobot dataset, with the metadata that LeRobot reads."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.core.statistics import Statistics, compute_image_statistics
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.sampler import Sample, Sampler
from robomme_data.loading.windows import Windows
from robomme_data.training.lerobot.inputs import PolicyInputs, PolicyRequest

# Each of LeRobot's normalisation modes turns the mean of these statistics into zero.
_CENTER_STATISTICS = {
    "MEAN_STD": ("mean",),
    "MIN_MAX": ("min", "max"),
    "QUANTILES": ("q01", "q99"),
    "QUANTILE10": ("q10", "q90"),
}
_FRAMES_FOR_STATISTICS = 100


@dataclass(frozen=True)
class EpisodeRowRange:
    """The row numbers of one episode, with its instruction."""

    instruction: str
    rows: range


class LeRobotRows:
    """The samples of some windows, as one LeRobot row each.

    Args:
        load: `load_windows`, with the source and the user's options filled in.
        history: The sampler. None picks the steps that the policy asks for.
        make_request: A function from the dataset's keys to what the policy asks of them.
        normalization: The policy's normalisation mode for the state, such as "MIN_MAX".

    Attributes:
        windows: The samples, in the order of the rows.
        episodes: The rows of each chosen episode, by its index.
        buffers: The rollout buffer under the key None, or with different robots one for each dataset's name.
        inputs: How a sample's observations are reshaped for the policy.
        fps: The `fps` of LeRobot's `info.json`.
        features: The `features` of LeRobot's `info.json`.
        statistics: The content of LeRobot's `stats.json`.
    """

    def __init__(
        self,
        load: Callable[..., Windows],
        history: Sampler | None,
        make_request: Callable[[Collection[str]], PolicyRequest],
        normalization: str,
    ) -> None:
        single_frames = load(None)
        example = single_frames[0]
        observation_keys = [key for key in example if key.startswith(columns.OBSERVATION_PREFIX)]
        request = make_request([*observation_keys, columns.ACTION])
        clocks = [buffer.clock for buffer in _make_buffers(single_frames).values()]
        if history is None:
            history = request.make_default_sampler()
        if history is not None:
            request.require_matching_slots(history, clocks)

        self._action_offsets = np.array(request.action_offsets)
        self._earliest_offset = min(0, *request.action_offsets)
        horizon = max(request.action_offsets) - self._earliest_offset + 1
        has_past_images = any(key.startswith(columns.IMAGE_PREFIX) for key in request.history_keys)
        camera_options: dict[str, Any] = {} if has_past_images else {"history_cameras": []}
        self.windows = load(history, action_horizon=horizon, **camera_options)
        self._without_images = load(None, action_horizon=horizon, index_only=True, instructions=None)

        self.episodes = self._list_episodes()
        self.buffers = _make_buffers(self.windows)
        self.fps = max(1, round(clocks[0]))
        self.features = _describe_features(example, observation_keys, self.buffers.get(None))
        number_statistics = _measure_numbers(self.windows)
        self.statistics = number_statistics | _measure_images(single_frames)
        self.inputs = _describe_inputs(observation_keys, request, number_statistics, normalization)
        # A sampler that does not fit the policy fails here, and not later in a worker.
        self.read([0, len(self.windows) - 1])

    @property
    def instructions(self) -> list[str]:
        """The distinct instructions. LeRobot calls them tasks, and numbers them in this order."""
        return sorted({episode.instruction for episode in self.episodes.values()})

    def _list_episodes(self) -> dict[int, EpisodeRowRange]:
        row_counts = Counter(self.windows.locate(row)[0] for row in range(len(self.windows)))
        episodes = {}
        start = 0
        for episode, row_count in row_counts.items():
            instruction = self._without_images[start][columns.TASK]
            episodes[episode] = EpisodeRowRange(instruction, range(start, start + row_count))
            start += row_count
        return episodes

    def find_copies(self) -> list[int]:
        """Return the episodes that repeat an earlier one. Formats 1 and 2 do not store what shows this."""
        stored_episodes = self.windows._reader.episodes  # noqa: SLF001
        seen_contents = set()
        copies = []
        for episode in self.episodes:
            content = stored_episodes[episode].info.content
            if content is not None and content in seen_contents:
                copies.append(episode)
            seen_contents.add(content)
        return copies

    def read(self, rows: Sequence[int]) -> list[Sample]:
        """Return these rows as LeRobot's items, with NumPy arrays."""
        items = []
        for row, sample in zip(rows, self.windows[rows], strict=True):
            episode, step = self.windows.locate(row)
            if columns.HISTORY_STEPS in sample:
                self._require_current_step_last(sample, step)
            items.append(self.inputs.reshape(sample) | self._read_actions(sample, episode, step))
        return items

    def _require_current_step_last(self, sample: Sample, step: int) -> None:
        real_steps = sample[columns.HISTORY_STEPS][sample[columns.HISTORY_MASK]].tolist()
        if not real_steps or real_steps[-1] != step:
            raise UsageError(
                f"a LeRobot policy takes its last frame as the current one, but at step {step} "
                f"{self.windows.history!r} picks the steps {real_steps}"
            )

    def _read_actions(self, sample: Sample, episode: int, step: int) -> Sample:
        """Return the actions that the policy asks for, and which of them are padding.

        Diffusion Policy's chunk starts before the current step. Where that is before the execution, the first
        executed action is repeated, because the actions of a video demonstration are the answer.
        """
        _, execution = self.windows.recorded_steps(episode)
        first_step = max(execution.start, step + self._earliest_offset)
        chunk = sample if first_step == step else self._without_images.at(episode, first_step)
        # At step 5, with an execution from step 4 and the offsets [-2, -1, 0, 1], these are [-1, 0, 1, 2].
        positions = step + self._action_offsets - first_step
        is_before_execution = positions < 0
        positions = positions.clip(min=0)
        return {
            columns.ACTION: chunk[columns.ACTION][positions],
            f"{columns.ACTION}_is_pad": is_before_execution | ~chunk[columns.ACTION_MASK][positions],
        }


def _make_buffers(windows: Windows) -> dict[str | None, HistoryBuffer]:
    """Return one buffer under the key None, or where the robots differ, one for each dataset's name."""
    try:
        return {None: windows.buffer()}
    except UsageError:
        pass  # If the cause was not that the robots differ, the calls below raise it again.
    buffers: dict[str | None, HistoryBuffer] = {}
    for robot in windows._robots():  # noqa: SLF001
        for name in robot.datasets:
            buffers[name] = windows.buffer(dataset=name)
    return buffers


def _describe_features(
    example: Sample, observation_keys: Sequence[str], buffer: HistoryBuffer | None
) -> dict[str, dict[str, Any]]:
    """Return the type, the shape and the dimensions' names of each key, as LeRobot's `info.json` has them."""
    dimension_names = {}
    # Joined or padded robots have no single list of names.
    if buffer is not None and buffer.robot and buffer.robot.pad_to is None:
        dimension_names = {columns.STATE: buffer.robot.state_names, columns.ACTION: buffer.robot.action_names}
    values = {key: example[key] for key in observation_keys}
    values[columns.ACTION] = example[columns.ACTION][0]

    features = {}
    for key, value in values.items():
        if key.startswith(columns.IMAGE_PREFIX):
            features[key] = {"dtype": "video", "shape": value.shape, "names": ["height", "width", "channels"]}
        else:
            shape = np.atleast_1d(value).shape
            features[key] = {"dtype": value.dtype.name, "shape": shape, "names": dimension_names.get(key)}
    return features


def _describe_inputs(
    observation_keys: Sequence[str],
    request: PolicyRequest,
    statistics: Mapping[str, Statistics],
    normalization: str,
) -> PolicyInputs:
    frames = {key: len(request.offsets[key]) if key in request.offsets else None for key in observation_keys}
    padding = {}
    for key in statistics:
        if key in request.history_keys and normalization in _CENTER_STATISTICS:
            bounds = [statistics[key][name] for name in _CENTER_STATISTICS[normalization]]
            padding[key] = np.mean(bounds, axis=0).tolist()
    return PolicyInputs(frames, padding)


def _measure_numbers(windows: Windows) -> dict[str, Statistics]:
    statistics = {}
    for key, lists in windows.statistics().items():
        statistics[key] = {name: np.array(values) for name, values in lists.items()}
    return statistics


def _measure_images(windows: Windows) -> dict[str, Statistics]:
    """Return the statistics of each camera, from evenly spaced samples."""
    samples = windows[np.unique(np.linspace(0, len(windows) - 1, _FRAMES_FOR_STATISTICS, dtype=int))]
    statistics = {}
    for key in samples[0]:
        if key.startswith(columns.IMAGE_PREFIX):
            pixels = np.stack([sample[key] for sample in samples]).reshape(-1, 3)
            histograms = np.stack([np.bincount(channel, minlength=256) for channel in pixels.T])
            statistics[key] = compute_image_statistics(histograms, len(pixels) // len(samples))
    return statistics
