"""What a policy is, for `serve` and `evaluate` alike.

A *policy* is a callable from a sample without targets to actions of shape (n, D). It may instead return
`{"actions": ..., "subtask_start": True}`. A *stateful* policy also has one or both of the first two methods:

    reset()          is called before each episode.
    observe(sample)  gets each sample of the episode's stream, in order, before any call at that step.
                     It may return `{"subtask_start": True}`.
    fork()           returns another policy with the same weights and a separate state.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from robomme_data.core.errors import UsageError, as_flag
from robomme_data.history.sampler import Sample

Policy = Callable[[Sample], ArrayLike | Mapping[str, Any]]

_ACTIONS = "actions"
_SUBTASK_START = "subtask_start"


class PolicyResult(NamedTuple):
    """What a call of a policy returned.

    Attributes:
        actions: The chunk, which has not been checked yet.
        is_subtask_start: Whether this step starts a subtask, or None if the policy did not say.
    """

    actions: Any
    is_subtask_start: bool | None


def can_observe(policy: object) -> bool:
    """Return whether the policy has the method `observe`."""
    return callable(getattr(policy, "observe", None))


def is_stateful(policy: object) -> bool:
    """Return whether the policy carries a state from step to step."""
    return can_observe(policy) or callable(getattr(policy, "reset", None))


def reset_policy(policy: object) -> None:
    """Call the policy's `reset`, if it has one."""
    reset = getattr(policy, "reset", None)
    if callable(reset):
        reset()


def require_policy(policy: object) -> None:
    """Raise `UsageError` if this is not a policy, or if it hides the methods of a stateful policy."""
    if not callable(policy):
        raise UsageError(
            "a policy is a function from a sample to actions, or an object with __call__, "
            f"not a {type(policy).__name__}"
        )
    if inspect.isclass(policy):
        raise UsageError(f"{policy.__name__} is a class, so pass an instance of it as the policy")
    if inspect.ismethod(policy) and is_stateful(policy.__self__):
        raise UsageError(
            f"{policy.__qualname__} is a method of an object that has reset or observe, which would never be "
            "called. Give the object a __call__, and pass the object. If it has no state, wrap the method "
            "in a function"
        )


def read_result(result: object) -> PolicyResult:
    """Split what a call of a policy returned into its actions and its mark."""
    if not isinstance(result, Mapping):
        return PolicyResult(result, is_subtask_start=None)
    if _ACTIONS not in result:
        raise UsageError(f"the policy returned a dict without {_ACTIONS!r}; its keys are {list(result)}")
    return PolicyResult(result[_ACTIONS], read_subtask_start(result))


def read_subtask_start(result: object) -> bool | None:
    """Return whether a result of a call or of `observe` starts a subtask, or None if it does not say."""
    if isinstance(result, Mapping) and _SUBTASK_START in result:
        return as_flag(_SUBTASK_START, result[_SUBTASK_START])
    return None
