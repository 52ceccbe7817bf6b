"""A progress bar with rate and time left. In a log file it is a line now and then."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from robomme_data.cli.output import say
from robomme_data.core.processes import Progress

_LOG_INTERVAL_SECONDS = 15


@contextmanager
def progress_bar(verb: str, unit: str) -> Iterator[Progress]:
    """Yields a function to call with the amount done and the total. Nothing shows before its first call."""
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn
    from rich.progress import Progress as Bar

    console = Console(stderr=True)
    bar = Bar(TextColumn(verb), BarColumn(), TextColumn("{task.description}"), console=console)
    task = bar.add_task("")
    started = logged = time.monotonic()
    finished = False

    def update(done: int, total: int) -> None:
        nonlocal started, logged, finished
        now = time.monotonic()
        started = started if done else now
        rate = done / (now - started) if now > started else 0
        left = timedelta(seconds=round((total - done) / rate)) if rate else "?"
        text = f"{done:,}/{total:,} {unit}, {rate:,.{0 if rate > 10 else 1}f} {unit}/s, {left} left"
        if console.is_terminal and not finished:
            bar.update(task, completed=done, total=total, description=text)
            (bar.stop if done == total else bar.start)()
        elif not finished and (done == total or now - logged > _LOG_INTERVAL_SECONDS):
            logged = now
            say(f"{verb} {text}", err=True)
        finished = done == total

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()
