"""The sibling check, which finds the folders of each dataset, and fails if they hold different recordings."""

from pathlib import Path

from robomme_data.auditing.report import CheckOutcome, DatasetReport
from robomme_data.storage.dataset import (
    Dataset,
    Folder,
    find_folders,
    group_into_datasets,
    make_not_an_output_error,
)
from robomme_data.storage.finding import locate
from robomme_data.storage.kinds import ANALYSIS, POLICY


def check_siblings(report: DatasetReport, dataset: Dataset) -> None:
    """Add a failed verdict if one of the dataset's folders does not belong with the others."""
    problems = []
    for folder in dataset.folders:
        problems += [str(problem) for problem in dataset.list_folder_problems(folder)]
    if problems:
        report.add("sibling folders", CheckOutcome.FAILED, *problems)


def find_datasets(path: Path) -> list[Dataset]:
    """Return the datasets in an output folder, or the one dataset whose folder or name `path` is."""
    folders = find_folders(path)
    if not folders:
        could_be_a_name = len(path.parts) <= 1 and not path.exists()
        if not could_be_a_name:
            raise make_not_an_output_error(path)
        folders = [locate(path.name, ANALYSIS, *POLICY)]
    datasets = _group_into_datasets(folders) if len(folders) > 1 else [_find_dataset_around(folders[0])]
    for dataset in datasets:
        for folder in dataset.folders:
            folder.require_finished()
    return datasets


def _find_dataset_around(folder: Folder) -> Dataset:
    # Every folder beside it is considered, because a sibling may have been renamed.
    neighbours = find_folders(folder.path.parent) or [folder]
    for dataset in _group_into_datasets(neighbours):
        if any(member.path == folder.path for member in dataset.folders):
            return dataset
    return Dataset([folder])


def _group_into_datasets(folders: list[Folder]) -> list[Dataset]:
    # `embed` may take hours to finish a feature folder, and no check needs to wait for it.
    return group_into_datasets(
        [folder for folder in folders if folder.manifest.finished or not folder.is_features]
    )
