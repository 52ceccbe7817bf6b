"""Call a policy at the steps that `evaluate` has chosen, and measure its error.

A *trial* is one step of a recorded episode at which the policy is called. To *mask* a slot of the history is
to turn it into padding.
"""

import copy
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.evaluation.open_loop_result import TrialErrors
from robomme_data.evaluation.policy import Policy, read_result
from robomme_data.history.observations import as_array
from robomme_data.history.sample import Transform, apply_transform
from robomme_data.history.sampler import PADDING, Sample, Steps
from robomme_data.loading.samples import SampleReader


@dataclass(frozen=True)
class Trial:
    """One call of the policy.

    Attributes:
        episode: The episode's index in the windows.
        step: The step in that episode.
        part: The row of `OpenLoopResult.errors` in which the trial counts.
        cues: The steps of each cue that the policy needs at this step.
    """

    episode: int
    step: int
    part: str
    cues: Sequence[range] = ()

    @property
    def cue_steps(self) -> list[int]:
        """The steps of all the cues."""
        return list(chain.from_iterable(self.cues))

    def is_answerable_from(self, steps: Set[int]) -> bool:
        """Return whether these steps include one of each cue. With less, no policy can be sure to answer."""
        return bool(self.cues) and not any(steps.isdisjoint(cue) for cue in self.cues)

    def __str__(self) -> str:
        return f"episode {self.episode}, step {self.step}"


class StatelessRunner:
    """A runner of the trials of a policy whose only memory is the history in its sample."""

    def __init__(self, policy: Policy, reader: SampleReader, *, is_oracle: bool, seed: int) -> None:
        self._caller = PolicyCaller(policy, reader.transform, is_oracle=is_oracle)
        self._reader = reader
        self._seed = seed
        # A step can be a trial of several parts, so its unmasked error is stored by episode and step.
        self._unmasked_errors: dict[tuple[int, int], float] = {}

    def measure_episode(self, trials: Sequence[Trial]) -> Iterator[TrialErrors]:
        """Yield the errors of one episode's trials."""
        return map(self._measure, trials)

    def _measure(self, trial: Trial) -> TrialErrors:
        """Return the error with the whole history, and the masked errors if the history has every cue."""
        position = (trial.episode, trial.step)
        if position in self._unmasked_errors and not trial.cues:
            return TrialErrors(trial.episode, trial.step, trial.part, self._unmasked_errors[position])
        (sample,) = self._reader.read([position])
        if position not in self._unmasked_errors:
            self._unmasked_errors[position] = self._compute_error(sample, trial, masked_slots=[])
        errors = TrialErrors(trial.episode, trial.step, trial.part, self._unmasked_errors[position])

        history_steps = sample.get(columns.HISTORY_STEPS, np.empty(0, np.int64))
        if not trial.is_answerable_from(set(history_steps.tolist())):
            return errors
        cue_slots = np.flatnonzero(np.isin(history_steps, trial.cue_steps)).tolist()
        errors.cue_slots = len(cue_slots)
        errors.error_without_cue = self._compute_error(sample, trial, cue_slots)
        other_slots = self._shuffle_other_slots(history_steps, trial)
        if len(other_slots) >= len(cue_slots):
            errors.error_without_others = self._compute_error(sample, trial, other_slots[: len(cue_slots)])
        return errors

    def _shuffle_other_slots(self, history_steps: Steps, trial: Trial) -> list[int]:
        """Return the slots of past frames outside the cue. The patches of one frame stay together."""
        # The current frame is not memory, so it is never masked for comparison.
        other_steps = np.setdiff1d(history_steps, [PADDING, trial.step, *trial.cue_steps])
        rng = np.random.default_rng([self._seed, trial.episode, trial.step])
        slots: list[int] = []
        for step in rng.permutation(other_steps):
            slots += np.flatnonzero(history_steps == step).tolist()
        return slots

    def _compute_error(self, sample: Sample, trial: Trial, masked_slots: Sequence[int]) -> float:
        return self._caller.compute_error(mask_slots(sample, masked_slots), trial)


class PolicyCaller:
    """A wrapper that applies the windows' transform to a sample, and gives the policy only its inputs."""

    def __init__(self, policy: Policy, transform: Transform | None, *, is_oracle: bool) -> None:
        self._policy: Any = policy
        self._transform = transform
        self._is_oracle = is_oracle

    def observe(self, sample: Sample) -> None:
        """Show the policy a step. As at rollout, not even an oracle observes labels."""
        sample = apply_transform(sample, self._transform)
        self._policy.observe({key: value for key, value in sample.items() if not columns.is_target(key)})

    def compute_error(self, sample: Sample, trial: Trial) -> float:
        """Return the mean absolute error of the policy's chunk, over the actions that were recorded."""
        sample = apply_transform(sample, self._transform)
        if columns.ACTION not in sample:
            raise UsageError(f"the windows' transform must keep {columns.ACTION!r}, which is the target")
        target = as_array(columns.ACTION, sample[columns.ACTION], np.float64)
        horizon, padded_width = target.shape
        is_recorded = np.array(sample.get(columns.ACTION_MASK, np.ones(horizon)), bool)
        robot_width = int(np.asarray(sample.get(columns.ACTION_DIMENSIONS, np.ones(padded_width))).sum())
        inputs = {key: value for key, value in sample.items() if self._is_input(key)}

        chunk = _check_chunk(read_result(self._policy(inputs)).actions, {robot_width, padded_width}, trial)
        rows = np.flatnonzero(is_recorded[: len(chunk)])
        if len(rows) == 0:
            return np.nan
        return float(np.abs(chunk[rows, :robot_width] - target[rows, :robot_width]).mean())

    def _is_input(self, key: str) -> bool:
        """Return whether the policy gets this key. An oracle gets the labels, but no other target."""
        if key.startswith(columns.LABEL_PREFIX):
            return self._is_oracle
        return not columns.is_target(key)


def mask_slots(sample: Sample, slots: Sequence[int]) -> Sample:
    """Return a copy of the sample in which these slots of the history look like the loader's padding."""
    sample = copy.deepcopy(sample)
    for key, values in sample.items():
        if key.startswith(columns.HISTORY_PREFIX):
            for slot in slots:
                values[slot] = _choose_padding(key, values)
    return sample


def _choose_padding(key: str, values: object) -> int | bytes:
    if key in (columns.HISTORY_STEPS, columns.HISTORY_POSITIONS):
        return PADDING
    is_encoded_frames = isinstance(values, list)
    return b"" if is_encoded_frames else 0


def _check_chunk(actions: Any, valid_widths: set[int], trial: Trial) -> NDArray[np.float64]:
    """Return the policy's result as an array. Raise `UsageError` if it is not a chunk of finite actions."""
    if hasattr(actions, "detach"):  # It is a torch tensor, perhaps on a GPU.
        actions = actions.detach().cpu().float()
    chunk = as_array("the policy's result", actions, np.float64)
    if chunk.ndim != 2 or len(chunk) == 0 or chunk.shape[1] not in valid_widths:
        expected = " or ".join(f"(n, {width})" for width in sorted(valid_widths))
        raise UsageError(f"the policy must return actions of shape {expected}, not {chunk.shape} ({trial})")
    if not np.isfinite(chunk).all():
        raise UsageError(f"the policy returned NaN or infinity ({trial})")
    return chunk
