"""Give each sample a weight by its phase or by its task, for `batches` or torch's `WeightedRandomSampler`.

The samples of one phase or task form a *group*. Groups are numbered from 1, and 0 stands for no group.
"""

import math
from collections.abc import Mapping
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.errors import UsageError, as_plain_scalar, make_choice_error
from robomme_data.loading.episodes import Episodes

_PHASE_KEY = "label.phase"
_NO_PHASE = ""


def weigh_by_phase(
    episodes: Episodes, steps_by_episode: Mapping[int, range], weights: Mapping[str, float] | None
) -> NDArray[np.float64]:
    """Return the weight of the sample at each of these steps, by its phase."""
    groups = {_NO_PHASE: 0}
    group_of_sample = []
    for episode, steps in steps_by_episode.items():
        labels = episodes[episode].labels
        if labels is None:
            raise UsageError("phases are labels: pass labels=load_analysis(...) to load_windows")
        phases = labels.targets[_PHASE_KEY][steps.start : steps.stop : steps.step]
        for phase in phases.tolist():
            group_of_sample.append(groups.setdefault(phase, len(groups)))
    if list(groups) == [_NO_PHASE]:
        raise UsageError("no step has a phase: convert with a task spec that has [[recalls]]")
    return _weigh_samples("phase", groups, np.array(group_of_sample), weights)


def weigh_by_task(
    episodes: Episodes, steps_by_episode: Mapping[int, range], weights: Mapping[str, float] | None
) -> NDArray[np.float64]:
    """Return the weight of the sample at each of these steps, by its task."""
    groups: dict[str, int] = {}
    group_of_episode = []
    for episode in steps_by_episode:
        task = episodes[episode].task_or_instruction
        group_of_episode.append(groups.setdefault(task, len(groups) + 1))
    sample_counts = [len(steps) for steps in steps_by_episode.values()]
    return _weigh_samples("task", groups, np.repeat(group_of_episode, sample_counts), weights)


def _weigh_samples(
    what: str,
    groups: Mapping[str, int],
    group_of_sample: NDArray[np.int64],
    weights: Mapping[str, float] | None,
) -> NDArray[np.float64]:
    group_weights = np.ones(max(groups.values()) + 1)
    if weights is None:
        # Each group gets the same total, and all groups together keep the total that they had.
        sizes = np.bincount(group_of_sample, minlength=len(group_weights))[1:]
        mean_size = sizes[sizes > 0].mean()
        group_weights[1:] = mean_size / np.maximum(sizes, 1)
    else:
        for name, weight in _check_weights(what, groups, weights).items():
            group_weights[groups[name]] = weight
    return group_weights[group_of_sample]


def _check_weights(what: str, groups: Mapping[str, int], weights: Mapping[str, float]) -> dict[str, float]:
    if not hasattr(weights, "items"):  # A pandas Series has items too, though it is not a Mapping.
        example = {list(groups)[-1]: 5}
        raise UsageError(f"weights are given by {what}, such as {example!r}, not as {weights!r}")
    checked = {}
    for name, value in weights.items():
        if name not in groups:
            raise make_choice_error(what, name, [group for group in groups if group != _NO_PHASE])
        weight = as_plain_scalar(value)
        if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise UsageError(f"the weight of {name} must be 0 or more, not {value!r}")
        checked[name] = float(weight)
    return checked
