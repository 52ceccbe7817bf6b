"""The protocol that training, rollout and audit share."""

import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from fractions import Fraction
from typing import Any, ClassVar, NoReturn, Protocol

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.clocks import exact
from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError, plain_scalar, unknown_choice, whole_number

Steps = NDArray[np.int64]
Sample = dict[str, Any]
PADDING = -1
MAX_STEPS = 1 << 40  # more than any episode has, and safe to compute with in 64 bits


@dataclass(frozen=True)
class _Undeclared:
    """Stands in a `Moment` for what the sampler did not declare. Any use of it is an error.

    An empty value would let a sampler pick wrong steps in silence.
    """

    _message: str

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise UsageError(self._message)

    __len__ = __iter__ = __getitem__ = __array__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # pickle and NumPy look for optional methods
            raise AttributeError(name)
        self._refuse()


_NO_STARTS: Any = _Undeclared(
    "the sampler reads `subtask_starts`, which only an oracle gets. "
    "Set `oracle = True` in its class, or in the class that wraps it"
)
_NO_STATES: Any = _Undeclared(
    "the sampler reads `states` without declaring it. "
    "Set `needs_state = True` in its class, or in the class that wraps it"
)
_NO_SCORES: Any = _Undeclared("a sampler that depends on pixels, such as TokenDrop, cannot be wrapped")


@dataclass(frozen=True)
class Moment:
    """All that a sampler may know. It holds nothing of the future, not even the episode's length.

    Args:
        step: The current step.
        clock: Steps a second.
        execution_start: Steps before this one are a video demonstration.
        subtask_starts: The first step of each subtask so far. Given only to an `oracle`.
        patch_scores: A row for each frame scored so far. Given only if the sampler `needs_pixels`.
        states: `observation.state` of steps 0 to `step`, a row each. Given only if the sampler `needs_state`.
    """

    step: int
    clock: Fraction
    execution_start: int = 0
    subtask_starts: tuple[int, ...] = ()
    patch_scores: NDArray[np.float32] | None = None
    states: NDArray[np.float32] | None = None

    def __post_init__(self) -> None:
        if (type(self.step), type(self.execution_start), type(self.clock)) != (int, int, Fraction):
            keep_whole_numbers(self, "step", "execution_start", minimum=0)
            object.__setattr__(self, "clock", exact("clock", self.clock))
        if not isinstance(self.subtask_starts, _Undeclared):
            starts = plain_scalar(self.subtask_starts)
            starts = starts if isinstance(starts, Iterable) else [starts]
            plain = tuple(whole_number("a subtask start", start, minimum=0) for start in starts)
            object.__setattr__(self, "subtask_starts", plain)


class PixelUse(Protocol):
    """How a sampler that needs pixels scores the frames of one camera, and what it takes from them."""

    name: ClassVar[str]  # of the folder where a loader caches the scores

    @property
    def camera(self) -> str: ...

    @property
    def sampler(self) -> "Sampler":
        """The same sampler, with its camera named."""

    def scored_steps(self, last: int) -> Steps:
        """The steps up to `last` that `Moment.patch_scores` has a row for."""

    def scorer(self) -> Callable[[Pixels], NDArray[np.float32]]:
        """A new function for one episode. Given the frames of those steps in order, it returns their rows."""

    def indices(self, now: Moment) -> Sample:
        """`history.steps`, and whatever else tells what the sampler picks."""

    def images(self, indices: Sample, frames: Mapping[int, Pixels]) -> Sample:
        """What a sample holds in place of history images, from the frames of the picked steps."""


class Sampler(ABC):
    """Picks the steps of a history window. Subclass it as a frozen dataclass of its settings."""

    _by_name: ClassVar[dict[str, list[type["Sampler"]]]] = {}  # the classes of each name, oldest first
    _json_name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        # A built-in sampler keeps its name in JSON. The prefix is not the module, which may be `__main__`.
        namesakes = Sampler._by_name.get(cls.__name__, [])
        is_taken = any(_is_built_in(each) for each in namesakes) and not _is_built_in(cls)
        cls._json_name = f"user.{cls.__name__}" if is_taken else cls.__name__
        Sampler._by_name[cls._json_name] = [*Sampler._by_name.get(cls._json_name, []), cls]

    @property
    def oracle(self) -> bool:
        """Whether it needs labels, which a policy does not have at rollout."""
        return False

    @property
    def needs_state(self) -> bool:
        """Whether it reads `Moment.states`. Set `needs_state = True` in your class to get them."""
        return False

    @property
    def needs_pixels(self) -> bool:
        """Whether its choice depends on frames. It then has a `pixel_use`."""
        return False

    @property
    def reads_episode(self) -> bool:
        """Whether it needs labels, state or pixels, and so picks other steps in each episode."""
        return self.oracle or self.needs_state or self.needs_pixels

    @property
    def slots_per_frame(self) -> int:
        """How many slots one whole frame takes: more than 1 where a slot holds a patch."""
        return 1

    @abstractmethod
    def slots(self, clock: Fraction) -> int:
        """K, the length of every window.

        Args:
            clock: Steps a second.
        """

    @abstractmethod
    def steps(self, now: Moment) -> Steps:
        """K steps at or before `now.step`, oldest first, with -1 for padding.

        Args:
            now: The current step, and what is known up to it.
        """

    def retains(self, steps: Steps, now: Moment) -> NDArray[np.bool_]:
        """Which steps it may still pick, now or later. A rollout buffer forgets the others.

        Args:
            steps: The steps that the buffer holds.
            now: The current step, and what is known up to it.
        """
        return np.ones(len(steps), bool)

    def span(self, clock: Fraction) -> int | None:
        """How many steps back it reaches at most; None where that grows with the episode.

        Args:
            clock: Steps a second.
        """
        return None

    def pixel_use(self, history_cameras: Sequence[str], available: Sequence[str]) -> PixelUse | None:
        """Which camera it looks at, and how. None unless it `needs_pixels`.

        Args:
            history_cameras: The cameras that were asked for in the history. May be empty.
            available: All cameras.
        """
        return None

    def to_json(self) -> str:
        """Its class name and settings, for a checkpoint to carry."""
        try:
            return json.dumps(_encoded(self))
        except TypeError as error:
            raise UsageError(f"{self!r} cannot be written as JSON: {error}") from error

    @staticmethod
    def from_json(text: str) -> "Sampler":
        """Rebuild a sampler. Its class is looked up by name, so import your own class first.

        Args:
            text: What `to_json` returned.
        """
        try:
            sampler = json.loads(text, object_hook=_decoded)
        except UsageError:
            raise
        except (ValueError, TypeError, ZeroDivisionError) as error:
            raise UsageError(f"not a sampler's JSON: {error}") from error
        if not isinstance(sampler, Sampler):
            raise UsageError('not a sampler\'s JSON: it has no "sampler" key')
        return sampler


def require_sampler(history: object) -> None:
    if not isinstance(history, Sampler):
        raise UsageError(f"history must be a sampler such as Recent(seconds=60, fps=2), not {history!r}")


def keep_whole_numbers(frozen: object, *names: str, minimum: int = 1) -> None:
    """Store these fields as plain ints, so that equal settings compare, print and serialise alike."""
    for name in names:
        value = whole_number(name, getattr(frozen, name), minimum)
        if value > MAX_STEPS:
            raise UsageError(f"{name} must be at most {MAX_STEPS:,}, not {value:,}")
        object.__setattr__(frozen, name, value)


def only_declared(sampler: Sampler, now: Moment) -> Moment:
    """The same moment, in which it is an error to read what the sampler did not declare."""
    return Moment(
        now.step,
        now.clock,
        now.execution_start,
        now.subtask_starts if sampler.oracle else _NO_STARTS,
        now.patch_scores if sampler.needs_pixels else _NO_SCORES,
        now.states if sampler.needs_state else _NO_STATES,
    )


def checked_steps(sampler: Sampler, now: Moment) -> Steps:
    """The sampler's steps, checked for their number and for lying in the past."""
    steps, slots = np.asarray(sampler.steps(only_declared(sampler, now))), sampler.slots(now.clock)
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


def _is_built_in(kind: type[Sampler]) -> bool:
    return kind.__module__.startswith("robomme_data.")


def _full_name(kind: type[Sampler]) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _was_defined_again(kind: type[Sampler]) -> bool:
    """Whether a later class has taken its place, as when a notebook runs a cell again."""
    namesakes = Sampler._by_name[kind._json_name]  # noqa: SLF001
    latest = {_full_name(each): each for each in namesakes}
    return latest[_full_name(kind)] is not kind


def _find_class(name: str) -> type[Sampler]:
    """Find the one class of this name. Of several definitions in one place, the latest counts."""
    known = Sampler._by_name  # noqa: SLF001
    if name not in known:
        raise unknown_choice("sampler", name, sorted(known))
    by_place = {}
    for kind in known[name]:
        # By file, since a script may run as `__main__` and be imported under its name too.
        file = getattr(sys.modules.get(kind.__module__), "__file__", kind.__module__)
        by_place[file, kind.__qualname__] = kind
    if len(by_place) > 1:
        listed = " and ".join(map(_full_name, by_place.values()))
        raise UsageError(f"{listed} have the same name. Rename the class that is not meant")
    return known[name][-1]


def _encoded(value: Any) -> Any:
    if isinstance(value, Sampler):
        if not is_dataclass(value):
            raise TypeError("it is not a dataclass")
        if _was_defined_again(type(value)):
            raise TypeError(f"its class {type(value).__name__} was defined again. Create the sampler again")
        settings = {field.name: _encoded(getattr(value, field.name)) for field in fields(value)}
        return {"sampler": value._json_name, **settings}  # noqa: SLF001
    if isinstance(value, Fraction):
        return {"fraction": [value.numerator, value.denominator]}
    if isinstance(value, tuple | list):
        return [_encoded(item) for item in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _decoded(content: dict[str, Any]) -> Any:
    if "sampler" not in content:
        return Fraction(*content["fraction"]) if list(content) == ["fraction"] else content
    kind = _find_class(content.pop("sampler"))
    return kind(**{key: tuple(value) if isinstance(value, list) else value for key, value in content.items()})
