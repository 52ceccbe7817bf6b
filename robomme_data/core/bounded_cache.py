"""A cache whose memory levels off, and that is safe under threads, fork and pickling."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


class BoundedCache(Generic[_Value]):
    """Drops the least recently used entries past a total weight. A copy in another process starts empty."""

    def __init__(self, capacity: int, weigh: Callable[[_Value], int] | None = None) -> None:
        self._capacity, self._weigh = capacity, weigh
        self._start()

    def _start(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[_Value, int]] = OrderedDict()
        self._weight = 0

    def take(self, key: Hashable) -> _Value | None:
        """Remove an entry and return it, for values that one thread at a time may use."""
        if self._process != os.getpid():  # forked: open files would share their position with the parent
            self._start()
        with self._lock:
            value, weight = self._entries.pop(key, (None, 0))
            self._weight -= weight
        return value

    def put(self, key: Hashable, value: _Value) -> _Value:
        self.take(key)
        weight = self._weigh(value) if self._weigh else 1
        with self._lock:
            self._weight += weight - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = value, weight
            while self._weight > self._capacity and len(self._entries) > 1:
                self._weight -= self._entries.popitem(last=False)[1][1]
        return value

    def get(self, key: Hashable, load: Callable[[], _Value]) -> _Value:
        if self._process == os.getpid():
            with self._lock:
                if key in self._entries:
                    self._entries.move_to_end(key)
                    return self._entries[key][0]
        return self.put(key, load())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._capacity, self._weigh)
