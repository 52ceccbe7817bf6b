"""Prepare a few results ahead of their consumer, on threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

Stage = Callable[[Any], Any]


def prefetch(items: Iterable[Any], stages: Sequence[Stage], ahead: int) -> Generator[Any, None, None]:
    """Pass each item through the stages, and yield the results in order.

    Each stage has one thread. So different stages work at the same time, but a single stage gets one item
    after the other, and need not be thread-safe. An error is raised when its item's turn comes. Once the
    generator has ended or is closed, its threads have ended too.

    Args:
        items: The arguments of the first stage.
        stages: Functions, each of which takes the result of the one before it.
        ahead: How many results are prepared while the consumer works.
    """
    threads = [ThreadPoolExecutor(1, "robomme-data-batches") for _ in stages]
    results: deque[Future[Any]] = deque()
    try:
        for item in items:
            results.append(_submit(item, stages, threads))
            if len(results) > ahead:
                yield results.popleft().result()
        while results:
            yield results.popleft().result()
    finally:
        for thread in threads:
            thread.shutdown(wait=False, cancel_futures=True)
        for thread in threads:
            thread.shutdown()


def _submit(item: object, stages: Sequence[Stage], threads: Sequence[ThreadPoolExecutor]) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(item)
    for stage, thread in zip(stages, threads, strict=True):
        future = thread.submit(_run_after, future, stage)
    return future


def _run_after(previous: Future[Any], stage: Stage) -> Any:
    return stage(previous.result())
