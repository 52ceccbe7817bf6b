"""Which folders of an output are one dataset, and whether they still hold the same recordings."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, product
from pathlib import Path

from robomme_data.auditing.report import DatasetReport, Outcome
from robomme_data.dataset.dataset import Folder, folders_in, not_an_output
from robomme_data.dataset.finding import locate
from robomme_data.errors import DataError
from robomme_data.kinds import ANALYSIS, POLICY, suffix


def datasets_at(path: Path) -> list[list[Folder]]:
    """The folders of each dataset in an output folder, or of the one that `path` names."""
    named = folders_in(path)
    if not named and (path.exists() or len(path.parts) > 1):
        raise not_an_output(path)
    first, *others = named or [locate(path.name, ANALYSIS, *POLICY)]
    datasets = _grouped(named if others else folders_in(first.path.parent))
    if not others:
        datasets = [each for each in datasets if first.path in [own.path for own in each]] or [[first]]
    for folder in (folder for dataset in datasets for folder in dataset):
        folder.require_finished()
    return datasets


def answers_among(folders: Sequence[Folder]) -> Folder | None:
    return next((folder for folder in folders if folder.kind == ANALYSIS), None)


def check_siblings(report: DatasetReport, folders: Sequence[Folder]) -> None:
    """Fails on each folder that is stale. The answers are compared first, as every conversion writes them."""
    stale: dict[Path, str] = {}
    for earlier, later in combinations(sorted(folders, key=lambda each: each.kind != ANALYSIS), 2):
        try:
            later.require_same_recordings(earlier)
        except DataError as error:
            if earlier.path not in stale:
                stale.setdefault(later.path, str(error))
    if stale:
        report.add("sibling folders", Outcome.FAILED, *stale.values())


def _grouped(folders: Sequence[Folder]) -> list[list[Folder]]:
    """Loaders pair folders by their names, whatever they hold. A renamed one joins those that it fits."""
    by_name = defaultdict(list)
    for folder in folders:
        by_name[folder.path.name.removesuffix(suffix(folder.kind))].append(folder)
    datasets: list[list[Folder]] = []
    for group in by_name.values():
        if fitting := next((dataset for dataset in datasets if _fit(group, dataset)), None):
            fitting += group
        else:
            datasets.append(group)
    return datasets


def _fit(some: Sequence[Folder], others: Sequence[Folder]) -> bool:
    return not (answers_among(some) and answers_among(others)) and all(
        one.info.name == other.info.name and not one.mismatch(other) for one, other in product(some, others)
    )
