"""The sibling check: which folders are one dataset, and whether they still hold the same recordings."""

from pathlib import Path

from robomme_data.auditing.report import DatasetReport, Outcome
from robomme_data.storage.dataset import Dataset, datasets_of, folders_in, not_an_output
from robomme_data.storage.finding import locate
from robomme_data.storage.kinds import ANALYSIS, POLICY, is_features


def datasets_at(path: Path) -> list[Dataset]:
    """The datasets of an output folder, or the one that `path` names."""
    named = folders_in(path)
    if not named and (path.exists() or len(path.parts) > 1):
        raise not_an_output(path)
    first, *others = named or [locate(path.name, ANALYSIS, *POLICY)]
    # All the folders beside it are looked at, since a sibling may have been renamed.
    beside = named if others else folders_in(first.path.parent) or [first]
    # `embed` may be running for hours, and no check waits for it.
    embedding = {each.path for each in beside if is_features(each.kind) and not each.manifest.finished}
    datasets = datasets_of([each for each in beside if each.path not in embedding])
    if not others:
        datasets = [each for each in datasets if first.path in [own.path for own in each.folders]] or [
            Dataset([first])
        ]
    for folder in (folder for dataset in datasets for folder in dataset.folders):
        folder.require_finished()
    return datasets


def check_siblings(report: DatasetReport, dataset: Dataset) -> None:
    if problems := [problem for folder in dataset.folders for problem in dataset.problems_of(folder)]:
        report.add("sibling folders", Outcome.FAILED, *map(str, problems))
