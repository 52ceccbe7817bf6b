"""The entry point of the `robomme-data` command. It imports nothing slow before it can handle Ctrl-C."""

import atexit
import math
import signal
import sys
import time

INTERRUPTED = 130  # Shells report this exit code for Ctrl-C.
INTERRUPTED_MESSAGE = "interrupted. Finished work is kept: run the same command to continue."

_CLEANUP_SECONDS = 5


def main() -> None:
    """Run the command line. Ctrl-C ends it with one line and exit code 130."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # A background job ignores Ctrl-C.
        _ignore_repeated_ctrl_c()
    try:
        from robomme_data.cli.commands import app

        app(prog_name="robomme-data")
    except KeyboardInterrupt:
        print(f"error: {INTERRUPTED_MESSAGE}", file=sys.stderr)
        sys.exit(INTERRUPTED)


def _ignore_repeated_ctrl_c() -> None:
    """Give a command a few seconds after Ctrl-C to stop its workers and cancel its SLURM jobs."""
    interrupted_at = -math.inf

    def interrupt(*_: object) -> None:
        nonlocal interrupted_at
        if time.monotonic() - interrupted_at > _CLEANUP_SECONDS:
            interrupted_at = time.monotonic()
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    # Python drops our handler as it exits, and a late Ctrl-C would then replace the exit code.
    atexit.register(signal.signal, signal.SIGINT, signal.SIG_IGN)


def __getattr__(name: str) -> object:
    """Import `app`, the Typer application, only when someone asks for it."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from robomme_data.cli.commands import app

    return app
