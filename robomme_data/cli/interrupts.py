"""Ctrl-C ends a command with one line and exit code 130, whenever and however often it is pressed."""

import _thread
import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from types import FrameType

INTERRUPTED = 130
INTERRUPTED_MESSAGE = "interrupted. Finished work is kept: run the same command to go on."

_REPEAT_SECONDS = 0.05
_PATIENCE_SECONDS = 15  # after which we exit without cleaning up, which a rerun takes like `kill -9`


@contextmanager
def ending_on_ctrl_c() -> Iterator[None]:
    """For the rest of the process's life. `KeyboardInterrupt` is raised only where it unwinds cleanly."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # as in a background job
        yield
        return
    presses: SimpleQueue[None] = SimpleQueue()
    pressed = ended = False

    def on_ctrl_c(_: int, frame: FrameType | None) -> None:
        nonlocal pressed
        pressed = True
        presses.put(None)
        if not (ended or _is_importing(frame) or _is_cleaning_up()):
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, on_ctrl_c)
    sys.unraisablehook = _report_unless_interrupt
    threading.Thread(target=_insist, args=(presses,), daemon=True).start()
    try:
        yield
    except BaseException as error:
        if not pressed or (isinstance(error, SystemExit) and not _is_typers_own_exit(error)):
            raise
        print(f"error: {INTERRUPTED_MESSAGE}", file=sys.stderr)  # C code may have made it another error
        sys.exit(INTERRUPTED)
    finally:
        ended = True
        atexit.register(signal.signal, signal.SIGINT, signal.SIG_IGN)


def _insist(presses: SimpleQueue[None]) -> None:
    """Repeats the first Ctrl-C, which may have come at a bad moment, or been swallowed by a library."""
    presses.get()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(_REPEAT_SECONDS)
        _thread.interrupt_main()
    os._exit(INTERRUPTED)


def _is_importing(frame: FrameType | None) -> bool:
    """Extension modules answer an exception during their import with a traceback of their own, or abort."""
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def _is_typers_own_exit(ending: SystemExit) -> bool:
    """It answers a Ctrl-C that comes before the command runs with an exit, and without our line."""
    return isinstance(ending.__context__ and ending.__context__.__cause__, KeyboardInterrupt)


def _is_cleaning_up() -> bool:
    error = sys.exc_info()[1]
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _report_unless_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    if unraisable.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(unraisable)
