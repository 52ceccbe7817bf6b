"""The epoch that paraphrases are drawn by, kept where a DataLoader's workers see it change."""

from ctypes import c_int64
from multiprocessing.context import get_spawning_popen
from multiprocessing.sharedctypes import RawValue
from typing import Any


class Epoch:
    """A number in shared memory. Workers keep their dataset from epoch to epoch, so a copy would go stale."""

    def __init__(self, number: int = 0, shared: c_int64 | None = None) -> None:
        self._shared = RawValue(c_int64, number) if shared is None else shared
        self._followers: list[Epoch] = []

    @property
    def number(self) -> int:
        return self._shared.value

    def set(self, number: int) -> None:
        self._shared.value = number
        for follower in self._followers:
            follower.set(number)

    def add_follower(self) -> "Epoch":
        """Make an epoch that changes with this one. Setting the follower leaves this one as it is."""
        follower = Epoch(self.number)
        self._followers.append(follower)
        return follower

    def __reduce__(self) -> tuple[Any, ...]:
        # Shared memory can be handed only to a process that is being started. Any other copy gets the number.
        is_for_a_worker = get_spawning_popen() is not None
        return Epoch, (self.number, self._shared if is_for_a_worker else None)
