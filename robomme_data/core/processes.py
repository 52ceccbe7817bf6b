"""Worker processes that need no `__main__` guard and never outlive their parent, and progress callbacks."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

import loky

# A progress callback gets the amount that is done, and the total amount.
Progress = Callable[[int, int], None]

_PARENT_CHECK_SECONDS = 0.1
_WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # Without these, glibc returns each batch's buffers to the system, and the next batch must get them again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


def no_progress(done: int, total: int) -> None:
    """Ignore a report of progress."""


def count_usable_cores() -> int:
    """Return how many cores this process may use, given its CPU affinity and its container's quota."""
    return int(loky.cpu_count())


@contextmanager
def open_process_pool(workers: int | None, executor: Executor | None = None) -> Iterator[Executor]:
    """Yield the caller's `executor` if there is one, or else a pool of `workers` new processes.

    The default is one process for each core. An exception, such as Ctrl-C, kills the new processes at once.
    The caller's executor is left running.
    """
    if executor:
        yield executor
        return
    pool = _Pool(workers or count_usable_cores())
    try:
        yield pool
    except BaseException:
        pool.close(kill_workers=True)
        raise
    pool.close(kill_workers=False)


@contextmanager
def ignore_ctrl_c() -> Iterator[None]:
    """Ignore Ctrl-C during a short block. A process that is started in the block always ignores it.

    A terminal sends Ctrl-C to every process of a command, and only the parent should act on it.
    """
    handler = signal.getsignal(signal.SIGINT)
    can_set_handler = handler is not None and threading.current_thread() is threading.main_thread()
    if not can_set_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


class _Pool(loky.ProcessPoolExecutor):  # type: ignore[misc]
    """A loky pool whose workers start at once."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers, initializer=_start_worker, initargs=(os.getpid(),), env=_WORKER_ENVIRONMENT)
        other_children = set(multiprocessing.active_children())
        try:
            with ignore_ctrl_c():
                self.submit(os.getpid)  # loky starts all workers at the first submission.
        except OSError:
            # The system refused one of the workers, and loky would leave the earlier ones running.
            for worker in set(multiprocessing.active_children()) - other_children:
                worker.terminate()
                worker.join()
            raise

    def submit(self, *args: Any, **kwargs: Any) -> Any:
        """Return a future that cannot be cancelled.

        `map` cancels its futures after an error, and loky then crashes on them before it kills the workers.
        """
        future = super().submit(*args, **kwargs)
        future.cancel = lambda: False
        return future

    def close(self, *, kill_workers: bool) -> None:
        """Return once the workers have finished their tasks, or have been killed."""
        self.shutdown(kill_workers=kill_workers)


def _start_worker(parent_id: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent_id:
            time.sleep(_PARENT_CHECK_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A worker that loky replaces does not inherit this.
    threading.Thread(target=exit_with_parent, daemon=True).start()
