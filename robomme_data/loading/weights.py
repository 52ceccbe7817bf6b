"""A weight for each sample, by its phase or its task."""

import math
from collections.abc import Mapping
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.errors import UsageError, plain_scalar, unknown_choice
from robomme_data.loading.episodes import Episodes

_PHASE = "label.phase"
_NO_PHASE = ""


def weigh_by_phase(
    episodes: Episodes, steps: Mapping[int, range], weights: Mapping[str, float] | None
) -> NDArray[np.float64]:
    """Weigh the samples at these steps of each episode."""
    codes = {_NO_PHASE: 0}
    coded = []
    for episode, sampled in steps.items():
        labels = episodes[episode].labels
        if labels is None:
            raise UsageError("phases are labels: pass labels=load_analysis(...) to load_windows")
        phases = labels.targets[_PHASE][sampled.start :: sampled.step].tolist()
        coded += [codes.setdefault(phase, len(codes)) for phase in phases]
    if len(codes) == 1:
        raise UsageError("no step has a phase: convert with a task spec that has [[recalls]]")
    return _weigh("phase", codes, np.array(coded), weights)


def weigh_by_task(
    episodes: Episodes, steps: Mapping[int, range], weights: Mapping[str, float] | None
) -> NDArray[np.float64]:
    """Weigh the samples at these steps of each episode."""
    codes: dict[str, int] = {}
    by_episode = [codes.setdefault(episodes[episode].task, len(codes) + 1) for episode in steps]
    sample_counts = [len(sampled) for sampled in steps.values()]
    return _weigh("task", codes, np.repeat(by_episode, sample_counts), weights)


def _weigh(
    what: str, codes: Mapping[str, int], coded: NDArray[np.int64], weights: Mapping[str, float] | None
) -> NDArray[np.float64]:
    """Give a weight per sample, from the code of its phase or task. Code 0 is for none, and weighs 1."""
    by_code = np.ones(max(codes.values()) + 1)
    if weights is None:
        counts = np.bincount(coded, minlength=len(by_code))[1:]
        by_code[1:] = counts[counts > 0].mean() / np.maximum(counts, 1)
        return by_code[coded]
    if not hasattr(weights, "items"):
        raise UsageError(
            f"weights are given by {what}, such as {{{list(codes)[-1]!r}: 5}}, not as {weights!r}"
        )
    for name, given in weights.items():
        if name not in codes:
            raise unknown_choice(what, name, filter(None, codes))
        weight = plain_scalar(given)
        if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise UsageError(f"the weight of {name} must be 0 or more, not {given!r}")
        by_code[codes[name]] = weight
    return by_code[coded]
