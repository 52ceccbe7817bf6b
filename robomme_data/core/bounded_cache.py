"""A cache of limited size that is safe under threads, `fork` and pickling."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


class BoundedCache(Generic[_Value]):
    """A cache that drops its least recently used entries once their total weight exceeds the capacity.

    The newest entry always stays. A forked or unpickled copy starts empty.

    Args:
        capacity: The highest total weight.
        weigh: Returns the weight of a value, such as its size in bytes. By default each value weighs 1.
    """

    def __init__(self, capacity: int, weigh: Callable[[_Value], int] | None = None) -> None:
        self._capacity = capacity
        self._weigh = weigh
        self._start_empty()

    def get(self, key: Hashable, load: Callable[[], _Value]) -> _Value:
        """Return the value for `key`. If there is none, call `load` and keep its result."""
        self._start_empty_if_forked()
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
                return self._values[key]
        return self.put(key, load())

    def put(self, key: Hashable, value: _Value) -> _Value:
        """Keep `value` under `key`, and return it."""
        self._start_empty_if_forked()
        weight = self._weigh(value) if self._weigh else 1
        with self._lock:
            self._remove(key)
            self._values[key] = value
            self._weights[key] = weight
            self._total_weight += weight
            while self._total_weight > self._capacity and len(self._values) > 1:
                oldest_key = next(iter(self._values))
                self._remove(oldest_key)
        return value

    def take(self, key: Hashable) -> _Value | None:
        """Remove the value for `key` and return it, so that only one thread at a time can use it."""
        self._start_empty_if_forked()
        with self._lock:
            return self._remove(key)

    def _remove(self, key: Hashable) -> _Value | None:
        self._total_weight -= self._weights.pop(key, 0)
        return self._values.pop(key, None)

    def _start_empty(self) -> None:
        self._process_id = os.getpid()
        self._lock = threading.Lock()
        self._values: OrderedDict[Hashable, _Value] = OrderedDict()
        self._weights: dict[Hashable, int] = {}
        self._total_weight = 0

    def _start_empty_if_forked(self) -> None:
        # A value may be an open file, which would share its read position with the parent process.
        if self._process_id != os.getpid():
            self._start_empty()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._capacity, self._weigh)
