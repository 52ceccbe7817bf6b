"""Where a conversion's work runs. None of this changes a byte of the output."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

from robomme_data.conversion.engine import Engine, LocalEngine
from robomme_data.conversion.slurm import SlurmEngine
from robomme_data.core.errors import UsageError, require_count, unknown_choice
from robomme_data.core.processes import usable_cores

_SLURM_WORKERS, _SLURM_JOBS, _SLURM_MINUTES = 1, 16, 120


@dataclass(frozen=True)
class Share:
    """Every `count`-th episode, from `index` on: the part of the plan that `--shard` asks for."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "Share":
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", str(text))
        if not match or int(match[1]) >= int(match[2]):
            raise UsageError(f"--shard takes I/N with I from 0 to N - 1, such as 0/4, not {text!r}")
        return cls(int(match[1]), int(match[2]))

    @property
    def claim(self) -> str:
        return f"{self.index}-of-{self.count}"

    def of(self, lengths: Sequence[int]) -> Iterator[range]:
        """Its episodes in each of several data sets, which are counted through."""
        earlier = 0
        for length in lengths:
            yield range((self.index - earlier) % self.count, length, self.count)
            earlier += length


def choose_engine(
    engine: str,
    workers: int | None,
    executor: Executor | None,
    partition: str | None,
    time: str | int | None,
    jobs: int | None,
    mem: str | None,
) -> Engine:
    if workers is not None:
        require_count("--workers", workers)
    if engine == "slurm":
        if executor is not None:
            raise UsageError("pass either an executor or engine='slurm'")
        limit = str(_SLURM_MINUTES if time is None else time)
        jobs = _SLURM_JOBS if jobs is None else jobs
        return SlurmEngine(
            workers or _SLURM_WORKERS, jobs, partition, limit, None if mem is None else str(mem)
        )
    if engine != "local":
        raise unknown_choice("--engine", engine, ("local", "slurm"))
    if (partition, time, jobs, mem) != (None, None, None, None):
        raise UsageError("--partition, --time, --jobs and --mem go with --engine slurm")
    return LocalEngine(workers or usable_cores(), executor)
