"""The protocol that training, rollout and audit share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, fields, is_dataclass
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.clocks import exact
from robomme_data.errors import UsageError, plain_scalar, unknown_choice, whole_number

Steps = NDArray[np.int64]
PADDING = -1
MAX_STEPS = 1 << 40  # more than any episode has, and safe to compute with in 64 bits


@dataclass(frozen=True)
class Moment:
    """All that a sampler may know. It holds nothing of the future, not even the episode's length."""

    step: int
    clock: Fraction  # steps a second
    execution_start: int = 0  # earlier steps are a video demonstration
    subtask_starts: tuple[int, ...] = ()  # up to `step`; given only to an oracle
    patch_scores: NDArray[np.float32] | None = None  # up to `step`; given only to TokenDrop

    def __post_init__(self) -> None:
        starts = plain_scalar(self.subtask_starts)
        starts = starts if isinstance(starts, Iterable) else [starts]
        if (type(self.step), type(self.execution_start), type(self.clock)) != (int, int, Fraction):
            keep_whole_numbers(self, "step", "execution_start", minimum=0)
            object.__setattr__(self, "clock", exact("clock", self.clock))
        plain = tuple(whole_number("a subtask start", start, minimum=0) for start in starts)
        object.__setattr__(self, "subtask_starts", plain)


class Sampler(ABC):
    """Picks the steps of a history window. Subclass it as a frozen dataclass of its settings."""

    _by_name: ClassVar[dict[str, type["Sampler"]]] = {}

    def __init_subclass__(cls) -> None:
        known = Sampler._by_name.get(cls.__name__)
        if known and known.__module__ != cls.__module__ and known.__module__.startswith("robomme_data."):
            raise TypeError(f"{cls.__name__} names a built-in sampler, so its JSON would be ambiguous")
        Sampler._by_name[cls.__name__] = cls

    @property
    def oracle(self) -> bool:
        """Whether it needs labels, which a policy does not have at rollout."""
        return False

    @abstractmethod
    def slots(self, clock: Fraction) -> int:
        """K, the length of every window on this clock."""

    @abstractmethod
    def steps(self, now: Moment) -> Steps:
        """K steps at or before `now.step`, oldest first, with -1 for padding."""

    def retains(self, steps: Steps, now: Moment) -> NDArray[np.bool_]:
        """Which of `steps` it may still pick, now or later. A rollout buffer forgets the others."""
        return np.ones(len(steps), bool)

    def span(self, clock: Fraction) -> int | None:
        """How many steps back it reaches at most; None where that grows with the episode."""
        return None

    def to_json(self) -> str:
        try:
            return json.dumps(_encoded(self))
        except TypeError as error:
            raise UsageError(f"{self!r} cannot be written as JSON: {error}") from error

    @staticmethod
    def from_json(text: str) -> "Sampler":
        """Only looks the class up by name: a sampler of your own must be imported first."""
        try:
            sampler = json.loads(text, object_hook=_decoded)
        except (ValueError, TypeError, ZeroDivisionError) as error:
            raise UsageError(f"not a sampler's JSON: {error}") from error
        if not isinstance(sampler, Sampler):
            raise UsageError('not a sampler\'s JSON: it has no "sampler" key')
        return sampler


def keep_whole_numbers(frozen: object, *names: str, minimum: int = 1) -> None:
    """Store these fields as plain ints, so that equal settings compare, print and serialise alike."""
    for name in names:
        value = whole_number(name, getattr(frozen, name), minimum)
        if value > MAX_STEPS:
            raise UsageError(f"{name} must be at most {MAX_STEPS:,}, not {value:,}")
        object.__setattr__(frozen, name, value)


def checked_steps(sampler: Sampler, now: Moment) -> Steps:
    """The sampler's steps, once they are seen to keep the protocol."""
    steps, slots = np.asarray(sampler.steps(now)), sampler.slots(now.clock)
    if steps.shape != (slots,) or steps.dtype.kind not in "iu":
        raise UsageError(f"{sampler!r} must give {slots} whole numbers, not {steps.dtype} {steps.shape}")
    if slots and not PADDING <= steps.min() <= steps.max() <= now.step:
        raise UsageError(f"{sampler!r} picked steps from {steps.min()} to {steps.max()} at step {now.step}")
    return steps.astype(np.int64)


def padded_left(steps: Steps, slots: int) -> Steps:
    """The newest `slots` of `steps`."""
    return np.concatenate([np.full(max(0, slots - len(steps)), PADDING), steps[-slots:]]).astype(np.int64)


def padded_right(steps: Steps, slots: int) -> Steps:
    return np.concatenate([steps, np.full(slots - len(steps), PADDING)]).astype(np.int64)


def _encoded(value: Any) -> Any:
    if isinstance(value, Sampler):
        if not is_dataclass(value):
            raise TypeError("it is not a dataclass")
        settings = {field.name: _encoded(getattr(value, field.name)) for field in fields(value)}
        return {"sampler": type(value).__name__, **settings}
    if isinstance(value, Fraction):
        return {"fraction": [value.numerator, value.denominator]}
    if isinstance(value, tuple | list):
        return [_encoded(item) for item in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _decoded(content: dict[str, Any]) -> Any:
    if "sampler" not in content:
        return Fraction(*content["fraction"]) if list(content) == ["fraction"] else content
    name, known = content.pop("sampler"), Sampler._by_name  # noqa: SLF001
    if name not in known:
        raise unknown_choice("sampler", name, sorted(known))
    return known[name](
        **{key: tuple(value) if isinstance(value, list) else value for key, value in content.items()}
    )
