"""`Sampler`, which picks the past steps of a window, and `Moment`, which is all that it may know.

A window has a fixed number of *slots*. Each slot holds the number of one past step, or padding.
To add a built-in sampler, write its class in `samplers.py` and list it in `robomme_data/__init__.pyi`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar, NoReturn, Protocol

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.clocks import as_fraction
from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError, as_plain_scalar, as_whole_number
from robomme_data.history import sampler_json

Steps = NDArray[np.int64]
Sample = dict[str, Any]

PADDING = -1  # The step of an empty slot.
MAX_STEPS = 1 << 40  # This is more than any episode has, and still safe to compute with in 64 bits.


@dataclass(frozen=True)
class Moment:
    """All that a sampler may know at one step. It tells nothing of the future, not even the episode's length.

    Args:
        step: The current step.
        clock: Steps per second.
        execution_start: The first step after the video demonstration. During the demonstration it is `step`.
        subtask_starts: The first step of each subtask so far. Only an `oracle` gets it.
        patch_scores: A row for each frame that was scored so far. Only a sampler that `needs_pixels` gets it.
        states: The state at each step from 0 to `step`. Only a sampler that `needs_state` gets it.
        robot_type: The kind of robot, as its dataset names it. It is empty if the robot is unknown.
        state_names: The name of each column of `states`. It is empty if the robot is unknown.
    """

    step: int
    clock: Fraction
    execution_start: int = 0
    subtask_starts: tuple[int, ...] = ()
    patch_scores: NDArray[np.float32] | None = None
    states: NDArray[np.float32] | None = None
    robot_type: str = ""
    state_names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # The loader makes a moment for every sample, so values of the exact types skip the conversion.
        are_python_ints = type(self.step) is int and type(self.execution_start) is int
        if not (are_python_ints and type(self.clock) is Fraction):
            check_and_store_ints(self, "step", "execution_start", minimum=0)
            object.__setattr__(self, "clock", as_fraction("clock", self.clock))
        if not isinstance(self.subtask_starts, _Undeclared):
            object.__setattr__(self, "subtask_starts", _as_subtask_starts(self.subtask_starts))


def _as_subtask_starts(value: object) -> tuple[int, ...]:
    starts = as_plain_scalar(value)
    if not isinstance(starts, Iterable):
        starts = [starts]
    return tuple(as_whole_number("a subtask start", start, minimum=0) for start in starts)


class Sampler(ABC):
    """The base class of all samplers, which pick the steps of a history window.

    Write a subclass as a frozen dataclass of its settings, and define `slots` and `steps`.
    """

    def __init_subclass__(cls) -> None:
        sampler_json.register(cls)

    @property
    def oracle(self) -> bool:
        """Whether the sampler needs subtask starts: labels in training, and a policy's marks at rollout."""
        return False

    @property
    def needs_state(self) -> bool:
        """Whether the sampler reads `Moment.states`. Set `needs_state = True` in your class to get them."""
        return False

    @property
    def needs_pixels(self) -> bool:
        """Whether the sampler's choice depends on the frames."""
        return False

    @property
    def reads_episode(self) -> bool:
        """Whether the sampler needs labels, states or pixels, so that its steps differ between episodes."""
        return self.oracle or self.needs_state or self.needs_pixels

    @property
    def slots_per_frame(self) -> int:
        """How many slots one whole frame takes. It is more than 1 if a slot holds an image patch."""
        return 1

    @abstractmethod
    def slots(self, clock: Fraction) -> int:
        """Return the number of slots, which is the same for every window.

        Args:
            clock: Steps per second.
        """

    @abstractmethod
    def steps(self, now: Moment) -> Steps:
        """Return a step for each slot, oldest first, with -1 for padding. No step may be after `now.step`.

        Args:
            now: The current step, and what is known up to it.
        """

    def retains(self, steps: Steps, now: Moment) -> NDArray[np.bool_]:
        """Return, for each of `steps`, whether the sampler may still pick it now or later.

        A rollout buffer forgets each step for which this is False. By default it keeps every step.

        Args:
            steps: The steps that the buffer has in memory.
            now: The current step, and what is known up to it.
        """
        return np.ones(len(steps), bool)

    def span(self, clock: Fraction) -> int | None:
        """Return how many steps a window goes back at most, or None if that grows with the episode.

        Args:
            clock: Steps per second.
        """
        return None

    def pixel_use(self, history_cameras: Sequence[str], available: Sequence[str]) -> "PixelUse | None":
        """Return how the sampler scores one camera's frames. Return None unless it `needs_pixels`.

        Args:
            history_cameras: The cameras that were asked for in the history. The list may be empty.
            available: All cameras.
        """
        return None

    def to_json(self) -> str:
        """Return the sampler's class name and settings as JSON, for a checkpoint to carry."""
        return sampler_json.write(self)

    @staticmethod
    def from_json(text: str) -> "Sampler":
        """Rebuild a sampler from its JSON. The class is found by name, so import a class of your own first.

        Args:
            text: What `to_json` returned.
        """
        sampler = sampler_json.read(text)
        if not isinstance(sampler, Sampler):
            raise UsageError('this is not a sampler\'s JSON: it has no "sampler" key')
        return sampler


class PixelUse(Protocol):
    """The extra methods of a sampler that chooses by pixels, such as `TokenDrop`, bound to one camera.

    Such a sampler works in three stages. It scores the camera's frames, picks patches by those scores, and
    cuts the picked patches out of the frames.
    """

    cache_name: ClassVar[str]  # A loader caches the scores in a folder of this name.

    @property
    def camera(self) -> str:
        """The camera whose frames are scored."""

    @property
    def sampler(self) -> Sampler:
        """The same sampler, with its camera named."""

    def scored_steps(self, last: int) -> Steps:
        """Return the steps up to `last` for which `Moment.patch_scores` has a row."""

    def scorer(self) -> Callable[[Pixels], NDArray[np.float32]]:
        """Return a new function that scores one episode's frames at `scored_steps`, one call each, in order.

        A frame's scores may depend only on that frame and on the one that was scored before it.
        """

    def pick(self, now: Moment) -> Sample:
        """Return a dict with the key "history.steps", and any further keys that describe the picks."""

    def cut_images(self, picks: Sample, frames: Mapping[int, Pixels]) -> Sample:
        """Return what a sample has in place of history images. `frames` has the frame of each picked step."""


def require_sampler(history: object) -> None:
    """Raise `UsageError` if the argument `history` is not a sampler."""
    if not isinstance(history, Sampler):
        raise UsageError(f"history must be a sampler such as Recent(seconds=60, fps=2), not {history!r}")


def pick_checked_steps(sampler: Sampler, now: Moment) -> Steps:
    """Ask a sampler for its steps. Raise `UsageError` if their number is wrong or one is in the future."""
    steps = np.asarray(sampler.steps(hide_undeclared(sampler, now)))
    slots = sampler.slots(now.clock)
    are_integers = steps.dtype.kind in "iu"
    if steps.shape != (slots,) or not are_integers:
        raise UsageError(f"{sampler!r} must give {slots} whole numbers, not {steps.dtype} {steps.shape}")
    if slots > 0 and (steps.min() < PADDING or steps.max() > now.step):
        raise UsageError(f"{sampler!r} picked steps from {steps.min()} to {steps.max()} at step {now.step}")
    return steps.astype(np.int64)


def hide_undeclared(sampler: Sampler, now: Moment) -> Moment:
    """Return a copy of the moment in which it is an error to read what the sampler did not declare."""
    return Moment(
        now.step,
        now.clock,
        now.execution_start,
        subtask_starts=now.subtask_starts if sampler.oracle else _UNDECLARED_STARTS,
        patch_scores=now.patch_scores if sampler.needs_pixels else _UNDECLARED_SCORES,
        states=now.states if sampler.needs_state else _UNDECLARED_STATES,
        robot_type=now.robot_type,
        state_names=now.state_names,
    )


@dataclass(frozen=True)
class _Undeclared:
    """A stand-in for a field of `Moment` that the sampler did not declare. Any use of it raises an error.

    With an empty value in its place, the sampler would silently pick wrong steps.
    """

    _message: str

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise UsageError(self._message)

    __len__ = __iter__ = __getitem__ = __array__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # pickle and NumPy look for optional methods with such names.
            raise AttributeError(name)
        self._refuse()


_UNDECLARED_STARTS: Any = _Undeclared(
    "the sampler reads `subtask_starts`, which only an oracle gets. "
    "Set `oracle = True` in its class, or in the class that wraps it"
)
_UNDECLARED_STATES: Any = _Undeclared(
    "the sampler reads `states` without declaring it. "
    "Set `needs_state = True` in its class, or in the class that wraps it"
)
_UNDECLARED_SCORES: Any = _Undeclared(
    "a sampler that depends on pixels, such as TokenDrop, cannot be wrapped in another sampler"
)


def check_and_store_ints(frozen: object, *names: str, minimum: int = 1) -> None:
    """Check that these fields of a frozen dataclass are whole numbers, and store each as a Python `int`.

    Equal settings then compare, print and serialise alike, whether they came from NumPy or not.
    """
    for name in names:
        object.__setattr__(frozen, name, as_step_count(name, getattr(frozen, name), minimum))


def as_step_count(name: str, value: object, minimum: int) -> int:
    """Return the argument called `name` as an int from `minimum` to `MAX_STEPS`, or raise `UsageError`."""
    count = as_whole_number(name, value, minimum)
    if count > MAX_STEPS:
        raise UsageError(f"{name} must be at most {MAX_STEPS:,}, not {count:,}")
    return count


def pad_left(steps: Steps, slots: int) -> Steps:
    """Return the newest steps that fit into `slots`, with padding before them."""
    newest = steps[-slots:]
    padding = np.full(slots - len(newest), PADDING)
    return np.concatenate([padding, newest]).astype(np.int64)


def pad_right(steps: Steps, slots: int) -> Steps:
    """Return the steps with padding after them, up to `slots`."""
    padding = np.full(slots - len(steps), PADDING)
    return np.concatenate([steps, padding]).astype(np.int64)
