"""Read samples as one *stack*: a dict whose values have leading axes for the batch, for time, or for both.

A stack equals the stacked samples. Only its frames and features are not copied from them, since the samples
have views of the stack's arrays from the start.
"""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.history.sample import Transform, apply_transform
from robomme_data.history.sampler import Sample
from robomme_data.loading.samples import SampleReader, StackedRows, StartedSamples

# Batches, sequences and streams add these keys.
VALID = "valid"
STEP_MASK = "step_mask"


class FlaggedStep(NamedTuple):
    """Where a sample comes from, and what a batch, a sequence or a stream changes in it.

    Attributes:
        episode: The sample's episode.
        step: The sample's step.
        is_repeat: Whether the sample only fills a batch or a sequence, and so must not count in a loss.
        flags: Further keys for the sample.
    """

    episode: int
    step: int
    is_repeat: bool
    flags: Mapping[str, bool]

    def finish(self, sample: Sample, transform: Transform | None) -> Sample:
        """Add the flags to the sample, clear a repeat's target masks, and return the transformed sample."""
        for key, flag in self.flags.items():
            sample[key] = np.bool_(flag)
        if self.is_repeat:
            for key in sample.keys() & columns.TARGET_MASKS:
                sample[key][:] = False
        return apply_transform(sample, transform)


class StackPlan(NamedTuple):
    """The content of a stack.

    Attributes:
        steps: The samples, with the last of the leading axes changing fastest.
        shape: The leading axes: (batch,), (time,) or (batch, time).
        masks: Further keys of the stack. They are added after the transform, so it cannot drop them.
    """

    steps: Sequence[FlaggedStep]
    shape: tuple[int, ...]
    masks: Sample


class StartedStack(NamedTuple):
    """A stack whose frames and features are not read yet."""

    plan: StackPlan
    samples: StartedSamples
    transform: Transform | None


class FilledStack(NamedTuple):
    """A stack whose samples are read, but not transformed and not stacked yet."""

    plan: StackPlan
    samples: list[Sample]
    stacked: Mapping[str, StackedRows]
    transform: Transform | None


def read_stack(reader: SampleReader, plan: StackPlan) -> Sample:
    """Return a stack. `Batches` calls the same three functions, each on another thread."""
    return finish_stack(fill_stack(start_stack(reader, plan)))


def start_stack(reader: SampleReader, plan: StackPlan) -> StartedStack:
    """Run the sampler, and read the numbers and texts."""
    locations = [(flagged.episode, flagged.step) for flagged in plan.steps]
    return StartedStack(plan, reader.start(locations, stack=True), reader.transform)


def fill_stack(started: StartedStack) -> FilledStack:
    """Read the frames and the features."""
    return FilledStack(started.plan, started.samples.finish(), started.samples.stacked, started.transform)


def finish_stack(filled: FilledStack) -> Sample:
    """Transform each sample, and return the stack."""
    plan = filled.plan
    pairs = zip(plan.steps, filled.samples, strict=True)
    samples = [flagged.finish(sample, filled.transform) for flagged, sample in pairs]
    return _stack_dicts(samples, plan.shape, filled.stacked) | plan.masks


def _stack_dicts(
    samples: Sequence[Mapping[str, Any]], shape: tuple[int, ...], stacked: Mapping[str, StackedRows]
) -> Sample:
    keys = samples[0].keys()
    for sample in samples:
        if sample.keys() != keys:
            odd_keys = ", ".join(sorted(map(repr, sample.keys() ^ keys)))
            raise UsageError(f"samples cannot be stacked, since only some of them have {odd_keys}")

    stack = {}
    for key in keys:
        values = [sample[key] for sample in samples]
        rows = stacked.get(key)
        # A transform may have replaced the views. If it has changed them in place, the array has the change.
        if rows and all(value is view for value, view in zip(values, rows.views, strict=True)):
            stack[key] = rows.array.reshape((*shape, *rows.array.shape[1:]))
        else:
            stack[key] = _stack_values(key, values, shape)
    return stack


def _stack_values(key: str, values: list[Any], shape: tuple[int, ...]) -> Any:
    """Return numbers and arrays as one array, dicts as a dict, and all else, such as texts, as a list."""
    if all(isinstance(value, Mapping) for value in values):
        return _stack_dicts(values, shape, stacked={})
    if not all(map(_is_numeric, values)):
        row_length = shape[-1]
        rows = [values[first : first + row_length] for first in range(0, len(values), row_length)]
        return values if len(shape) == 1 else rows

    arrays = [np.asarray(value) for value in values]
    shapes = sorted({array.shape for array in arrays})
    if len(shapes) > 1:
        raise UsageError(
            f"samples cannot be stacked, since {key!r} has the shapes {shapes[0]} and {shapes[1]}"
        )
    return np.array(arrays).reshape((*shape, *shapes[0]))


def _is_numeric(value: object) -> bool:
    # NumPy's texts have `__array__` too. A torch tensor has it, and becomes an array.
    return not isinstance(value, str | bytes) and (hasattr(value, "__array__") or isinstance(value, Number))
