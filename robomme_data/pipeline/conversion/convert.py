"""The public function `convert`, and its result."""

import errno
import logging
import os
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robomme_data.core.errors import DataError, Problem, UsageError, as_path
from robomme_data.core.options import with_keywords
from robomme_data.core.processes import Progress, count_usable_cores, no_progress
from robomme_data.pipeline.conversion.converter import ConvertedDataset, Converter
from robomme_data.pipeline.conversion.engines import Engine, LocalEngine
from robomme_data.pipeline.conversion.options import ConversionOptions
from robomme_data.pipeline.conversion.preflight import require_output_apart
from robomme_data.pipeline.conversion.scheduler import Scheduler
from robomme_data.pipeline.conversion.slurm import SlurmEngine
from robomme_data.pipeline.conversion.staged_progress import StagedProgress
from robomme_data.pipeline.conversion.workspace import PRIVATE_FOLDER
from robomme_data.sources.discovery import open_tree
from robomme_data.sources.survey import Surveyor
from robomme_data.sources.tree import Tree
from robomme_data.storage.cards.authorship import Authorship

_log = logging.getLogger("robomme_data")


@dataclass(frozen=True)
class Conversion:
    """The result of `convert`.

    Attributes:
        datasets: A `ConvertedDataset` for each dataset. A run with `shard` finishes none.
        skipped: What `skip_bad` left out, and why.
        notices: Things that are right but may surprise. They were also logged, with similar ones merged.
        images: The number of images that this run encoded.
        seconds: The duration of this run.
    """

    datasets: list[ConvertedDataset]
    skipped: list[str]
    notices: list[str]
    images: int
    seconds: float


@with_keywords(ConversionOptions)
def convert(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    executor: Executor | None = None,
    progress: Progress | None = None,
    **flags: Any,
) -> Conversion:
    """Convert episodes into dataset folders. Run it again to resume or to update.

    Each flag of `robomme-data convert` is a keyword, such as `skip_bad=True` for `--skip-bad`. An option that
    takes several values takes a list, or one text with commas. A camera or column that is left out cannot
    stop a conversion, however bad its data is. Changing an option that affects the output needs `overwrite`.

    Args:
        source: A folder of episodes, a LeRobot dataset, a tree of such folders, an archive, one episode
            file, or `hf://datasets/USER/NAME`.
        out: The folder that gets NAME/, NAME_lerobot/ and NAME_analysis/.
        executor: Any `concurrent.futures.Executor`, to run the episodes instead of local processes.
        progress: A function that is called with the number of images done and their total. The total
            never changes. The images in archives cannot be counted in advance, so both are then estimates.

    Returns:
        A `Conversion`, with the folders of each dataset.

    Raises:
        DataError: If files are bad, or if the run would lose something.
        UsageError: If an argument is wrong.
    """
    started = time.monotonic()
    options = ConversionOptions(**flags)
    authorship = Authorship.read(options.card, options.license)
    engine = _choose_engine(options, executor)
    out = as_path("out", out).absolute()
    require_output_apart(out, as_path("source", source))

    with _explaining_write_errors(out), open_tree(source, out / PRIVATE_FOLDER, options.reader) as tree:
        if options.overwrite:
            _invalidate_custom_readers(tree)
        surveyor = Surveyor(tree, out / PRIVATE_FOLDER, options.workers, executor)
        scheduler = Scheduler(out, engine, tree.unpacker)
        staged_progress = StagedProgress(progress or no_progress)
        converter = Converter(tree, out, options, authorship, surveyor, scheduler, staged_progress)
        datasets, problems = converter.convert()

    has_result = bool(datasets or options.shard)
    if not has_result or (problems and not options.skip_bad):
        raise DataError(*problems)
    skipped = [str(problem) for problem in problems]
    for line in skipped:
        _log.warning("skipped: %s", line)
    return Conversion(
        datasets, skipped, converter.notices, scheduler.images_encoded, time.monotonic() - started
    )


def _choose_engine(options: ConversionOptions, executor: Executor | None) -> Engine:
    if options.engine == "local":
        return LocalEngine(options.workers or count_usable_cores(), executor)
    if executor is not None:
        raise UsageError("pass either an executor or engine='slurm'")
    return SlurmEngine.from_options(options)


def _invalidate_custom_readers(tree: Tree) -> None:
    """Make a user's `Reader` read its source again. Its version ignores the modules that it imports."""
    for source in tree.names.sources:
        if source.version:
            source.version += uuid.uuid4().hex


@contextmanager
def _explaining_write_errors(out: Path) -> Iterator[None]:
    """Report any `OSError` as a fault of the output. The sources never raise one, only `DataError`."""
    try:
        yield
    except OSError as error:
        code = error.errno or 0
        reason = os.strerror(code) if code > 0 else str(error)  # PyAV has negative codes of its own.
        is_full = code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some disk space" if is_full else "Fix that"
        advice = f"{remedy}, then run the same command to resume."
        raise DataError(Problem(out, f"cannot write the output ({reason})", advice=advice)) from error
