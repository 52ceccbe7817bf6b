"""Windows in the shape that a LeRobot policy asks for, with the metadata that LeRobot reads."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.core.statistics import Statistics, image_statistics
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.sampler import Sample, Sampler
from robomme_data.loading.windows import Windows
from robomme_data.training.lerobot.inputs import PolicyInputs, Request

_CENTERS = {  # by LeRobot's normalisation mode, the statistics whose mean it turns into zero
    "MEAN_STD": ("mean",),
    "MIN_MAX": ("min", "max"),
    "QUANTILES": ("q01", "q99"),
    "QUANTILE10": ("q10", "q90"),
}
_MEASURED_FRAMES = 100


class Rows:
    """A row for each sample.

    Args:
        load: `load_windows`, with the source and the user's options filled in.
        history: None for the steps that the policy asks for.
        ask: Tells what the policy asks of some keys.
        normalisation: The policy's mode for the state.
    """

    def __init__(
        self,
        load: Callable[..., Windows],
        history: Sampler | None,
        ask: Callable[[Collection[str]], Request],
        normalisation: str,
    ) -> None:
        single = load(None)
        observed = {
            key: each for key, each in single[0].items() if key.startswith(columns.OBSERVATION_PREFIX)
        }
        self.request = ask([*observed, columns.ACTION])
        history = history or self.request.own_sampler()
        clocks = [buffer.clock for buffer in _buffers(single).values()]
        if history is not None:
            self.request.require_slots(history, clocks)
        self._offsets = np.array(self.request.actions)
        horizon = int(self._offsets.max() - self._offsets.min(initial=0)) + 1
        has_past_images = any(key.startswith(columns.IMAGE_PREFIX) for key in self.request.history_keys)
        cameras: dict[str, Any] = {} if has_past_images else {"history_cameras": []}
        self.windows = load(history, action_horizon=horizon, **cameras)
        self._targets = load(None, action_horizon=horizon, index_only=True, instructions=None)
        self.fps = max(1, round(clocks[0]))
        self.buffers = _buffers(self.windows)
        self.episodes = self._episodes()
        self.tasks = sorted({task for task, _ in self.episodes.values()})

        self.statistics = {
            key: {name: np.array(values) for name, values in own.items()}
            for key, own in self.windows.statistics().items()
        }
        padding = {
            key: np.mean([each[name] for name in _CENTERS[normalisation]], axis=0).tolist()
            for key, each in self.statistics.items()
            if key in self.request.history_keys and normalisation in _CENTERS
        }
        self.inputs = PolicyInputs.of(observed, self.request, padding)
        self.features = _features(
            observed | {columns.ACTION: single[0][columns.ACTION][0]}, self.buffers.get(None)
        )
        self.statistics |= _image_statistics(single)
        self.read([0, len(self.windows) - 1])  # a sampler that does not fit fails here, before any worker

    def _episodes(self) -> dict[int, tuple[str, range]]:
        """By episode index, its instruction and the indices of its samples."""
        counts = Counter(self.windows.locate(index)[0] for index in range(len(self.windows)))
        return {
            episode: (self._targets[stop - 1][columns.TASK], range(stop - count, stop))
            for (episode, count), stop in zip(counts.items(), accumulate(counts.values()), strict=True)
        }

    def copies(self) -> list[int]:
        """Return the episodes that repeat an earlier one. Folders of formats 1 and 2 do not tell."""
        stored = self.windows._reader.episodes  # noqa: SLF001
        seen, copies = set(), []
        for episode in self.episodes:
            content = stored[episode].info.content
            if content is not None and content in seen:
                copies.append(episode)
            seen.add(content)
        return copies

    def read(self, indices: Sequence[int]) -> list[Sample]:
        items = []
        for index, sample in zip(indices, self.windows[indices], strict=True):
            episode, step = self.windows.locate(index)
            if columns.HISTORY_STEPS in sample:
                picked = sample[columns.HISTORY_STEPS][sample[columns.HISTORY_MASK]]
                if picked[-1:].tolist() != [step]:
                    raise UsageError(
                        f"a LeRobot policy takes its last frame as the current one, and at step {step} "
                        f"{self.windows.history!r} ends with {picked[-1:].tolist()}"
                    )
            items.append(self.inputs.arrange(sample) | self._actions(sample, episode, step))
        return items

    def _actions(self, sample: Sample, episode: int, step: int) -> Sample:
        """Diffusion Policy's chunk starts before now. It never reaches into a video demonstration."""
        start = self.windows.recorded_steps(episode)[1].start
        first = max(start, step + int(self._offsets.min(initial=0)))
        chunk = sample if first == step else self._targets.at(episode, first)
        slots = step + self._offsets - first
        held = slots.clip(min=0)
        return {
            columns.ACTION: chunk[columns.ACTION][held],
            f"{columns.ACTION}_is_pad": (slots < 0) | ~chunk[columns.ACTION_MASK][held],
        }


def _buffers(windows: Windows) -> dict[str | None, HistoryBuffer]:
    """One for all datasets, or where their robots differ, one by the name of each."""
    try:
        return {None: windows.buffer()}
    except UsageError:  # any other cause is raised again
        names = [name for robot in windows._robots() for name in robot.datasets]  # noqa: SLF001
        return {name: windows.buffer(dataset=name) for name in names}


def _features(values: Mapping[str, Any], buffer: HistoryBuffer | None) -> dict[str, dict[str, Any]]:
    robot = buffer.robot if buffer is not None else None
    names = {}
    if robot and robot.pad_to is None:
        names = {columns.STATE: robot.state_names, columns.ACTION: robot.action_names}
    return {
        key: {"dtype": "video", "shape": each.shape, "names": ["height", "width", "channels"]}
        if key.startswith(columns.IMAGE_PREFIX)
        else {"dtype": each.dtype.name, "shape": each.shape or (1,), "names": names.get(key)}
        for key, each in values.items()
    }


def _image_statistics(windows: Windows) -> dict[str, Statistics]:
    samples = windows[np.unique(np.linspace(0, len(windows) - 1, _MEASURED_FRAMES, dtype=int))]
    statistics = {}
    for key in (key for key in samples[0] if key.startswith(columns.IMAGE_PREFIX)):
        pixels = np.stack([sample[key] for sample in samples]).reshape(-1, 3)
        histograms = np.stack([np.bincount(channel, minlength=256) for channel in pixels.T])
        statistics[key] = image_statistics(histograms, len(pixels) // len(samples))
    return statistics
