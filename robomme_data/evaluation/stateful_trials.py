"""`StatefulRunner`, which measures the trials of a stateful policy by playing it each episode from the start.

A state cannot be masked afterwards. So to mask some steps, the episode is played again without them: the
policy does not observe them, and they are padding in every history. The three plays that are compared have
the same calls, since a call may change the state too.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from robomme_data.core import columns
from robomme_data.evaluation.open_loop_result import TrialErrors
from robomme_data.evaluation.policy import Policy, can_observe, reset_policy
from robomme_data.evaluation.trials import PolicyCaller, Trial, mask_slots
from robomme_data.history.sampler import PADDING, Sample
from robomme_data.loading.samples import SampleReader
from robomme_data.loading.streams import list_streamed_episodes

_SAMPLES_PER_READ = 8  # A few samples share decoding, and a whole episode's would fill the memory.


class StatefulRunner:
    """A runner of the trials of a policy that has `reset` or `observe`. Only the latter gets masked plays."""

    def __init__(self, policy: Policy, reader: SampleReader, *, is_oracle: bool, seed: int) -> None:
        self._policy = policy
        self._caller = PolicyCaller(policy, reader.transform, is_oracle=is_oracle)
        self._reader = reader
        self._seed = seed

    def measure_episode(self, trials: Sequence[Trial]) -> Iterator[TrialErrors]:
        """Yield the errors of one episode's trials, which must be at steps of its stream."""
        episode = trials[0].episode
        first_shown_at = self._find_when_shown(episode) if can_observe(self._policy) else {}
        trials_by_cue: dict[frozenset[int], list[Trial]] = defaultdict(list)
        for trial in trials:
            shown = _list_shown_before(trial.step, first_shown_at)
            shown_cue = shown.intersection(trial.cue_steps) if trial.is_answerable_from(shown) else set()
            trials_by_cue[frozenset(shown_cue)].append(trial)

        for cue, similar_trials in trials_by_cue.items():
            yield from self._measure_with_same_cue(similar_trials, cue, first_shown_at)

    def _measure_with_same_cue(
        self, trials: Sequence[Trial], cue: Collection[int], first_shown_at: dict[int, int]
    ) -> Iterator[TrialErrors]:
        """Yield the errors of trials that share up to three plays, because the same steps are masked."""
        episode = trials[0].episode
        first_trial_step = min(trial.step for trial in trials)
        whole = self._play(trials, masked_steps=())
        without_cue = self._play(trials, cue) if cue else {}
        candidates = sorted(_list_shown_before(first_trial_step, first_shown_at).difference(cue))
        without_others = {}
        if cue and len(candidates) >= len(cue):
            rng = np.random.default_rng([self._seed, episode, first_trial_step])
            without_others = self._play(trials, rng.choice(candidates, len(cue), replace=False).tolist())

        for trial in trials:
            yield TrialErrors(
                episode,
                trial.step,
                trial.part,
                whole[trial.step],
                cue_slots=len(cue),
                error_without_cue=without_cue.get(trial.step, np.nan),
                error_without_others=without_others.get(trial.step, np.nan),
            )

    def _play(self, trials: Sequence[Trial], masked_steps: Collection[int]) -> dict[int, float]:
        """Reset the policy, and play it the episode up to the last trial. Return the error at each trial."""
        episode = trials[0].episode
        trials_by_step = {trial.step: trial for trial in trials}
        observes = can_observe(self._policy)
        steps = sorted(trials_by_step)
        if observes:
            unmasked_steps = set(self._list_stream_steps(episode)).difference(masked_steps)
            steps = sorted(step for step in unmasked_steps if step <= max(trials_by_step))

        reset_policy(self._policy)
        execution_start = self._reader.episodes[episode].info.execution_start
        errors = {}
        for step, sample in self._read_samples(episode, steps):
            if observes:
                sample[columns.IS_FIRST] = np.bool_(step == steps[0])
                sample[columns.IS_VIDEO_DEMO] = np.bool_(step < execution_start)
            is_masked = np.isin(sample.get(columns.HISTORY_STEPS, []), list(masked_steps))
            masked_slots = np.flatnonzero(is_masked).tolist()
            if observes:
                self._caller.observe(mask_slots(sample, masked_slots))
            if step in trials_by_step:
                errors[step] = self._caller.compute_error(
                    mask_slots(sample, masked_slots), trials_by_step[step]
                )
        return errors

    def _read_samples(self, episode: int, steps: Sequence[int]) -> Iterator[tuple[int, Sample]]:
        for start in range(0, len(steps), _SAMPLES_PER_READ):
            next_steps = steps[start : start + _SAMPLES_PER_READ]
            samples = self._reader.read([(episode, step) for step in next_steps])
            yield from zip(next_steps, samples, strict=True)

    def _list_stream_steps(self, episode: int) -> list[int]:
        info = self._reader.episodes[episode].info
        execution_steps = range(info.execution_start, info.length, self._reader.options.stride)
        (streamed,) = list_streamed_episodes({episode: execution_steps})
        return [*streamed.demo_steps, *streamed.execution_steps]

    def _find_when_shown(self, episode: int) -> dict[int, int]:
        """Return, for each step whose frame a sample of the stream has, the step of the first such sample."""
        first_shown_at: dict[int, int] = {}
        for sample_step in self._list_stream_steps(episode):
            for step in [sample_step, *self._reader.pick_history_steps(episode, sample_step).tolist()]:
                first_shown_at.setdefault(step, sample_step)
        first_shown_at.pop(PADDING, None)
        return first_shown_at


def _list_shown_before(current_step: int, first_shown_at: dict[int, int]) -> set[int]:
    """Return the earlier steps that the policy has been shown by the time of its call at this step."""
    return {
        step for step, shown_at in first_shown_at.items() if step < current_step and shown_at <= current_step
    }
