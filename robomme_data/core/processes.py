"""Worker processes that need no `__main__` guard in the caller's script, and never outlive it."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

_PARENT_CHECK_SECONDS = 0.1


def usable_cores() -> int:
    """The cores that affinity and container quotas leave to this process."""
    import loky

    return int(loky.cpu_count())


@contextmanager
def process_pool(workers: int | None, executor: Executor | None = None) -> Iterator[Executor]:
    """The caller's `executor`, left running; else `workers` processes of our own, by default one a core."""
    if executor:
        yield executor
        return
    import loky

    pool = loky.ProcessPoolExecutor(
        workers or usable_cores(),
        initializer=_start_worker,
        initargs=(os.getpid(),),
        env={"OPENBLAS_NUM_THREADS": "1"},
    )
    try:
        yield pool
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()


def _start_worker(parent: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_CHECK_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=exit_with_parent, daemon=True).start()
