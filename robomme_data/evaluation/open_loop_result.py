"""Turn the errors that `evaluate` measured into tables and a verdict.

An *error* is the mean absolute error of one chunk, in the units of `action`. The *gap* is the error with the
cue masked, minus the error with as many other slots masked.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from robomme_data.core.wording import format_count

# These two parts exist beside the phases.
ALL_STEPS = "all"
MEMORY_NEEDED = "memory needed"

RECORDED_UNITS = "recorded"

USES_CUE = "uses the cue"
_IGNORES = "ignores the cue"
UNDECIDED = "undecided"
_NEVER_HELD = "never held the cue"
NO_RECALLS = "no recalls"

_CONFIDENCE = 0.95
# Both limits are shares of the error with the whole history.
_NEGLIGIBLE_CHANGE = 0.02
_ROUNDING_NOISE = 1e-5


@dataclass
class TrialErrors:
    """The errors at one step, and one row of `OpenLoopResult.steps`.

    Attributes:
        episode_index: The episode.
        step: The step in that episode.
        part: "all", "memory needed", or a phase such as "phase cue".
        error: The error with the whole history.
        cue_slots: How many slots of the history contain the cue. For a policy with `observe`, how many of
            the cue's steps it was shown. It is 0 if any cue is missing, such as one event of a count.
        error_without_cue: The error with those slots masked, or NaN if there are none.
        error_without_others: The error with as many other slots masked, or NaN if there are too few.
    """

    episode_index: int
    step: int
    part: str
    error: float
    cue_slots: int = 0
    error_without_cue: float = math.nan
    error_without_others: float = math.nan


@dataclass(frozen=True)
class OpenLoopResult:
    """The result of `evaluate`. An error is the mean absolute error of a chunk of actions.

    Attributes:
        verdict: "uses the cue", "ignores the cue", "never held the cue", "undecided" or "no recalls".
        reason: Why that verdict was given.
        errors: The error and its 95% interval, for all steps, each phase, and the steps that need memory.
        masking: The same for the whole history, the two masked histories, and the gap between those two.
        steps: The errors at each step that was tried.
        units: The units of all errors, which are those of the samples' `action`. This is "recorded", or for
            normalised windows "normalised (KIND)". With a transform, ", then transformed" follows.
    """

    verdict: str
    reason: str
    errors: pd.DataFrame = field(repr=False)
    masking: pd.DataFrame = field(repr=False)
    steps: pd.DataFrame = field(repr=False)
    units: str = RECORDED_UNITS

    def as_json(self) -> dict[str, Any]:
        """Return everything except `steps`, as plain values."""
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            "units": self.units,
            "errors": json.loads(self.errors.reset_index().to_json(orient="records")),
            "masking": json.loads(self.masking.reset_index().to_json(orient="records")),
        }

    def __str__(self) -> str:
        paragraphs = [
            table.reset_index().to_string(index=False, na_rep="", float_format="{:.4g}".format)
            for table in (self.errors, self.masking)
            if not table.empty
        ]
        if self.units != RECORDED_UNITS:
            paragraphs.append(f"Units of the errors: {self.units}.")
        return "\n\n".join([*paragraphs, f"{self.verdict}: {self.reason}"])


class _MeanInterval(NamedTuple):
    mean: float
    low: float
    high: float


def summarize_trials(
    trials: Sequence[TrialErrors], *, can_see_cue: bool, units: str, memory: str
) -> OpenLoopResult:
    """Return the tables and the verdict. `_decide_verdict` describes `can_see_cue` and `memory`."""
    table = pd.DataFrame(trials)
    by_episode = table.set_index("episode_index")
    needing_memory = by_episode[by_episode["part"] == MEMORY_NEEDED]
    compared = needing_memory.dropna(subset="error_without_others")

    errors_by_part = {}
    for part in table["part"].unique():
        if part != MEMORY_NEEDED:
            errors_by_part[part] = by_episode.loc[by_episode["part"] == part, "error"]
    if not needing_memory.empty:
        errors_by_part[MEMORY_NEEDED] = needing_memory["error"]

    errors_by_history = {}
    if not compared.empty:
        errors_by_history = {
            "whole": compared["error"],
            "cue masked": compared["error_without_cue"],
            "others masked": compared["error_without_others"],
            "gap": compared["error_without_cue"] - compared["error_without_others"],
        }
    verdict, reason = _decide_verdict(needing_memory, compared, can_see_cue=can_see_cue, memory=memory)
    errors = _tabulate_errors("part", errors_by_part)
    masking = _tabulate_errors("history", errors_by_history)
    return OpenLoopResult(verdict, reason, errors, masking, table, units)


def _estimate_mean(errors: pd.Series) -> _MeanInterval:
    """Return the mean and Student's interval of errors that are indexed by episode.

    Each episode counts once, because its steps are not independent.
    """
    from scipy.special import stdtrit

    episode_means = errors.dropna().groupby(level=0).mean()
    mean = episode_means.mean()
    if len(episode_means) < 2:
        return _MeanInterval(mean, math.nan, math.nan)
    critical_value = stdtrit(len(episode_means) - 1, (1 + _CONFIDENCE) / 2)
    margin = critical_value * episode_means.sem()
    return _MeanInterval(mean, mean - margin, mean + margin)


def _tabulate_errors(index_name: str, errors_by_row: dict[str, pd.Series]) -> pd.DataFrame:
    rows = []
    for name, errors in errors_by_row.items():
        episode_count = errors.dropna().index.nunique()
        rows.append((name, episode_count, errors.count(), *_estimate_mean(errors)))
    table = pd.DataFrame(rows, columns=[index_name, "episodes", "steps", "error", "low", "high"])
    return table.set_index(index_name)


def _decide_verdict(
    needing_memory: pd.DataFrame, compared: pd.DataFrame, *, can_see_cue: bool, memory: str
) -> tuple[str, str]:
    """Return the verdict and its reason.

    Args:
        needing_memory: The trials at the steps that need memory, indexed by episode.
        compared: The trials among those that have both masked errors.
        can_see_cue: Whether a camera of the memory can see the cue.
        memory: What the reason calls the past steps that the policy gets, such as "history".
    """
    if needing_memory.empty:
        return NO_RECALLS, "no task spec says where these episodes need memory."
    with_cue = needing_memory[needing_memory["cue_slots"] > 0]
    steps_tried = f"{format_count(len(needing_memory), 'step')} that need it"
    if with_cue.empty:
        return _NEVER_HELD, f"the {memory} held too little of the cue to answer at each of the {steps_tried}."
    coverage = f"The {memory} held enough of the cue to answer at {len(with_cue):,} of the {steps_tried}."
    if len(with_cue) > len(compared):
        coverage += f" At {len(with_cue) - len(compared):,} of those it held too few other frames to compare."

    error = _estimate_mean(with_cue["error"]).mean
    rise = _estimate_mean(with_cue["error_without_cue"] - with_cue["error"])
    gap = _estimate_mean(compared["error_without_cue"] - compared["error_without_others"])
    if gap.low > _ROUNDING_NOISE * error and rise.mean > 0:
        return USES_CUE, f"masking the cue hurts more than masking as many other frames. {coverage}"
    if not can_see_cue:
        return _NEVER_HELD, f"the {memory} has no camera that sees the cue."
    if max(-rise.low, rise.high) <= _NEGLIGIBLE_CHANGE * error:
        return _IGNORES, f"masking the cue changes the error by at most {_NEGLIGIBLE_CHANGE:.0%}. {coverage}"
    if compared.index.nunique() < 2:
        return UNDECIDED, f"an interval needs at least 2 episodes to compare. {coverage}"
    return UNDECIDED, f"masking the cue does not clearly hurt more than masking other frames. {coverage}"
