"""Report several stages of work as one, so that a progress bar never restarts or changes its total."""

from robomme_data.core.processes import Progress


class StagedProgress:
    """The progress of work whose later stages cannot be counted yet.

    The first stage that has work sets the total: its own total, divided by its share. With a single stage,
    `progress` therefore gets that stage's own numbers. Only `finish` reports that the total is reached.
    """

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._total = 0
        self._done = 0

    def start_stage(self, share: float) -> Progress:
        """Return the callback for the next stage, which is this share (0 to 1) of the remaining work."""
        done_before = self._done

        def report(stage_done: int, stage_total: int) -> None:
            if not stage_total:
                return
            if not self._total:
                self._total = round(stage_total / share)
            stage_size = share * (self._total - done_before)
            done = done_before + round(stage_size * stage_done / stage_total)
            # A job that fails loses its count for a moment, and the bar must not move back.
            self._done = min(max(done, self._done), self._total - 1)
            self._progress(self._done, self._total)

        return report

    def finish(self) -> None:
        """Report that all work is done, unless there was none."""
        if self._total:
            self._progress(self._total, self._total)
