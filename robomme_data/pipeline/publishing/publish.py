"""Publish converted folders: check every folder and every repository, and only then upload."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import HfApi, get_token

from robomme_data.auditing.analysis import Analysis
from robomme_data.core.arguments import Flag, PathArgument, Unchecked, check_arguments
from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.processes import Progress, no_progress
from robomme_data.pipeline.publishing import checks
from robomme_data.pipeline.publishing.privacy import PathCutter
from robomme_data.pipeline.publishing.release import Release, choose_destination, plan_release
from robomme_data.pipeline.publishing.upload import Upload
from robomme_data.pipeline.verification.verify import verify
from robomme_data.storage.dataset import (
    Dataset,
    Folder,
    find_folders,
    group_into_datasets,
    make_not_an_output_error,
)
from robomme_data.storage.kinds import holds_answers


@dataclass(frozen=True)
class PublishedRepository:
    """One folder on the Hub.

    Attributes:
        id: The id of the repository, such as `me/cups_lerobot`.
        url: The address of its page.
        folder: The local folder.
        access: "private", "public" or "gated".
        holds_answers: Whether it is an analysis folder or a labelled folder.
        fingerprint: The fingerprint of the published files.
        tag: The revision that LeRobot reads, or None for a folder that is not for LeRobot.
        files: The size of each file in bytes, by its name.
        commit: The newest commit, or None in a dry run.
        changed: How many files this run added or changed.
        removed: How many files this run removed.
    """

    id: str
    url: str
    folder: Path
    access: str
    holds_answers: bool
    fingerprint: str
    tag: str | None
    files: dict[str, int]
    commit: str | None = None
    changed: int = 0
    removed: int = 0


@dataclass(frozen=True)
class Publication:
    """What `publish` uploaded, or would upload.

    Attributes:
        repositories: One repository for each published folder.
        withheld: The folders of answers that were not uploaded.
        dry_run: Whether this was a dry run, in which nothing is uploaded.
    """

    repositories: list[PublishedRepository]
    withheld: list[Path]
    dry_run: bool


@check_arguments
def publish(
    out: PathArgument,
    user: str,
    *,
    public: Flag = False,
    with_analysis: Flag = False,
    overwrite: Flag = False,
    allow_unscanned: Flag = False,
    dry_run: Flag = False,
    workers: Unchecked[int | None] = None,
    executor: Unchecked[Executor | None] = None,
    verifying: Unchecked[Progress | None] = None,
    uploading: Unchecked[Progress | None] = None,
) -> Publication:
    """Upload each folder to its own dataset repository on the Hugging Face Hub, privately by default.

    Nothing is sent until every check has passed, and `out` is not changed. Run it again to resume an upload
    or to update the repositories.

    Args:
        out: An output folder, or one dataset folder in it.
        user: The Hub user or organisation that gets the repositories.
        public: Open the repositories to everyone. Those with answers are gated.
        with_analysis: Also upload the answers, which are in the analysis folders and the labelled folders.
        overwrite: Replace a repository that has other files, or a card that was edited on the Hub.
        allow_unscanned: Publish a policy folder that has no analysis folder beside it. The leak scan then
            cannot search for its answers or for the paths of its source.
        dry_run: Only check the folders, and list what would be uploaded. This needs no token and no network.
        workers: How many processes verify the folders. The default is one for each core.
        executor: An executor to use instead of those processes.
        verifying: A function to call with the number of finished checks and their total.
        uploading: A function to call with the number of uploaded bytes and their total.

    Returns:
        The repositories, and the folders of answers that were withheld.

    Raises:
        DataError: A folder or a repository failed a check, or the upload stopped.
        UsageError: An argument is wrong.
    """
    out = Path(out)
    if not re.fullmatch(r"\w[\w.-]*", user, re.ASCII):
        raise UsageError(f"USER must be a Hub user or organisation, without a repository name, not {user!r}")
    folders = find_folders(out)
    chosen = _choose_folders(out, folders, with_analysis=with_analysis)
    datasets = {
        folder.path: dataset for dataset in group_into_datasets(folders) for folder in dataset.folders
    }

    # The quick checks come first, so that a wrong name or a missing token does not wait for `verify`.
    for folder in chosen:
        choose_destination(folder, user)
    _raise_if_any(_run_quick_checks(folders, chosen, datasets, allow_unscanned=allow_unscanned))
    if not dry_run:
        _require_token(out)
    _raise_if_any(verify(out, workers=workers, executor=executor, progress=verifying).problems)
    releases = _scan_and_plan(chosen, datasets, user)

    if dry_run:
        repositories = [_describe(release, public=public) for release in releases]
    else:
        repositories = _upload_all(releases, uploading or no_progress, public=public, overwrite=overwrite)
    withheld = [folder.path for folder in folders if folder not in chosen]
    return Publication(repositories, withheld, dry_run)


def _choose_folders(out: Path, folders: Sequence[Folder], *, with_analysis: bool) -> list[Folder]:
    if not folders:
        raise make_not_an_output_error(out)
    chosen = [folder for folder in folders if with_analysis or not holds_answers(folder.kind)]
    if not chosen:
        raise UsageError(f"{out} contains only answers, which are uploaded only with --with-analysis")
    return chosen


def _run_quick_checks(
    folders: Sequence[Folder],
    chosen: Sequence[Folder],
    datasets: Mapping[Path, Dataset],
    *,
    allow_unscanned: bool,
) -> list[Problem]:
    """Return the problems that show without reading any episode. No folder may be stale, chosen or not."""
    problems = []
    for folder in folders:
        if staleness := datasets[folder.path].find_conflict(folder):
            problems.append(staleness)
    for folder in chosen:
        problems += checks.check_license(folder)
        problems += checks.check_features_license(folder, datasets[folder.path])
        problems += checks.check_synthetic_name(folder)
        if not allow_unscanned:
            problems += checks.check_can_be_scanned(folder, datasets[folder.path].answers)
    return problems


def _require_token(out: Path) -> None:
    if get_token() is None:
        advice = "Run `hf auth login`, or set HF_TOKEN. The token needs write access."
        raise DataError(Problem(out, "cannot be published without a Hub token", advice=advice))


def _scan_and_plan(chosen: Sequence[Folder], datasets: Mapping[Path, Dataset], user: str) -> list[Release]:
    """Return the release of each folder. Raise `DataError` if any folder leaks an answer."""
    releases = []
    leaks: list[Problem] = []
    for folder in chosen:
        analysis_folder = datasets[folder.path].answers
        analysis = Analysis(analysis_folder) if analysis_folder else None
        leaks += checks.check_for_leaks(folder, analysis)
        releases.append(plan_release(folder, chosen, user, PathCutter.for_folder(folder, analysis)))
    _raise_if_any(leaks)
    return releases


def _upload_all(
    releases: Sequence[Release], progress: Progress, *, public: bool, overwrite: bool
) -> list[PublishedRepository]:
    """Check every repository first, and then upload one release after another."""
    api = HfApi(library_name="robomme-data")
    uploads = [Upload(api, release, public=public) for release in releases]
    _raise_if_any([problem for upload in uploads for problem in upload.find_obstacles(overwrite=overwrite)])

    total_bytes = sum(file.size for release in releases for file in release.files.values())
    sent_bytes = 0

    def report_bytes(size: int) -> None:
        nonlocal sent_bytes
        sent_bytes += size
        progress(sent_bytes, total_bytes)

    progress(0, total_bytes)
    repositories = []
    for release, upload in zip(releases, uploads, strict=True):
        result = upload.run(report_bytes)
        repository = _describe(release, public=public)
        repositories.append(
            replace(repository, commit=result.commit, changed=result.changed, removed=result.removed)
        )
    return repositories


def _describe(release: Release, *, public: bool) -> PublishedRepository:
    if not public:
        access = "private"
    elif release.holds_answers:
        access = "gated"
    else:
        access = "public"
    return PublishedRepository(
        id=release.repo_id,
        url=release.destination.url,
        folder=release.folder,
        access=access,
        holds_answers=release.holds_answers,
        fingerprint=release.manifest.fingerprint,
        tag=release.tag,
        files={name: release.files[name].size for name in sorted(release.files)},
    )


def _raise_if_any(problems: Sequence[Problem]) -> None:
    if problems:
        raise DataError(*problems)
