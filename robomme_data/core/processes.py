"""Worker processes that need no `__main__` guard and never outlive their caller, and their progress."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from multiprocessing import resource_tracker
from queue import SimpleQueue
from types import FrameType
from typing import Any

import loky

Progress = Callable[[int, int], None]  # the amount done, and the amount in all


def no_progress(done: int, total: int) -> None:
    pass


_PARENT_CHECK_SECONDS = 0.1
_WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # Else glibc returns each batch's buffers to the system, and the next batch faults every page in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


def usable_cores() -> int:
    """The cores that affinity and container quotas leave to this process."""
    return int(loky.cpu_count())


@contextmanager
def process_pool(workers: int | None, executor: Executor | None = None) -> Iterator[Executor]:
    """The caller's `executor`, left running; else `workers` processes of our own, by default one a core.

    Ctrl-C kills our own workers, which fails every future. `KeyboardInterrupt` follows once they are gone.
    """
    if executor:
        yield executor
        return
    orders: SimpleQueue[bool] = SimpleQueue()  # the one queue that a signal handler may write to
    with deferred_ctrl_c(lambda: orders.put(item=True)):
        pool = _Pool(workers or usable_cores())
        closer = threading.Thread(target=lambda: pool.close(kill_workers=orders.get()), daemon=True)
        closer.start()
        failed = True
        try:
            yield pool
            failed = False
        finally:
            orders.put(failed)
            closer.join()


@contextmanager
def deferred_ctrl_c(on_ctrl_c: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Raises `KeyboardInterrupt` only at the end of the block. Raised inside, it could leave a lock held."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    raised: list[BaseException] = []

    def defer(number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as error:
            raised.append(error)
            on_ctrl_c()

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if raised:
            raise raised[0] from None


@contextmanager
def children_without_ctrl_c() -> Iterator[None]:
    """A terminal sends Ctrl-C to every process of a command. Those started in this block never get it."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class _Pool(loky.ProcessPoolExecutor):  # type: ignore[misc]
    def __init__(self, workers: int) -> None:
        if os.name == "posix":
            resource_tracker.ensure_running()  # started along with a worker, it would unblock Ctrl-C
        super().__init__(workers, initializer=_start_worker, initargs=(os.getpid(),), env=_WORKER_ENVIRONMENT)

    def submit(self, *args: Any, **kwargs: Any) -> Any:
        with children_without_ctrl_c():
            future = super().submit(*args, **kwargs)
        # `map` cancels futures after an error, and loky crashes on those before it kills the workers.
        future.cancel = lambda: False
        return future

    def close(self, *, kill_workers: bool) -> None:
        self.shutdown(kill_workers=kill_workers)
        for worker in self._processes.values():  # left over where the system refused to start them all
            worker.terminate()
            worker.join()


def _start_worker(parent: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_CHECK_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=exit_with_parent, daemon=True).start()
