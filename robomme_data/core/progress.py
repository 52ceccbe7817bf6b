"""How long work tells its caller how far it is."""

from collections.abc import Callable

Progress = Callable[[int, int], None]  # the amount done, and the amount in all


def no_progress(done: int, total: int) -> None:
    pass
