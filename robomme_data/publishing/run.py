"""`publish`: check every folder and every repository, and only then upload."""

import logging
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from huggingface_hub import HfApi, get_token

from robomme_data.analysis import Analysis
from robomme_data.auditing.leak_scan import scan_policy_folder
from robomme_data.core.processes import Progress, no_progress
from robomme_data.core.retries import retrying
from robomme_data.dataset.dataset import Dataset, Folder, datasets_of, folders_in
from robomme_data.errors import DataError, Problem, UsageError
from robomme_data.kinds import holds_answers
from robomme_data.publishing.failures import explained
from robomme_data.publishing.preflight import unknown_licenses
from robomme_data.publishing.release import Release, hub_place, release_of
from robomme_data.publishing.remote import obstacles
from robomme_data.publishing.upload import Upload
from robomme_data.verification.run import verify

_log = logging.getLogger("robomme_data")


@dataclass(frozen=True)
class PublishedRepository:
    id: str
    url: str
    folder: Path
    access: str  # "private", "public" or "gated"
    holds_answers: bool
    fingerprint: str
    tag: str | None
    files: dict[str, int]  # each with its size
    commit: str | None = None  # None in a dry run
    changed: int = 0
    removed: int = 0


@dataclass(frozen=True)
class Publication:
    repositories: list[PublishedRepository]
    withheld: list[Path]  # the folders of answers that stay here
    dry_run: bool


def publish(
    out: Path,
    user: str,
    *,
    public: bool = False,
    with_analysis: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    executor: Executor | None = None,
    verifying: Progress = no_progress,
    uploading: Progress = no_progress,
) -> Publication:
    """The arguments are the flags of `robomme-data publish`. Nothing under `out` is written."""
    if not re.fullmatch(r"\w[\w.-]*", user, re.ASCII):
        raise UsageError(f"USER is a Hub user or organisation, with no repository's name; not {user!r}")
    folders = folders_in(out)
    chosen = [folder for folder in folders if with_analysis or not holds_answers(folder.kind)]
    if folders and not chosen:
        raise UsageError(f"{out} holds only answers, which go up only with --with-analysis")
    for folder in chosen:
        hub_place(folder, user)  # a bad name should not wait for the long checks
    datasets = datasets_of(folders) if folders else []
    stale = [each.problem_with(folder) for each in datasets for folder in each.folders if folder in folders]
    if refused := [*filter(None, stale), *unknown_licenses(chosen)]:
        raise DataError(*refused)
    if chosen and not dry_run and get_token() is None:
        advice = "Run `hf auth login`, or set HF_TOKEN, with a token that may write."
        raise DataError(Problem(out, "cannot be published without a Hub token", advice=advice))

    problems = verify(out, workers=workers, executor=executor, progress=verifying).problems
    if problems := problems or list(_leaks(chosen, datasets)):
        raise DataError(*problems)
    releases = [release_of(folder, chosen, user) for folder in chosen]
    repositories = [_described(release, public=public) for release in releases]
    if not dry_run:
        api = HfApi(library_name="robomme-data")
        _refuse_obstacles(api, releases, public=public, overwrite=overwrite)
        repositories = list(_upload(api, releases, repositories, uploading, public=public))
    return Publication(repositories, [folder.path for folder in folders if folder not in chosen], dry_run)


def _leaks(chosen: Sequence[Folder], datasets: Sequence[Dataset]) -> Iterator[Problem]:
    for folder, answers in ((folder, dataset.answers) for dataset in datasets for folder in dataset.folders):
        if folder in chosen and not holds_answers(folder.kind):
            if answers is None:
                _log.warning(
                    "%s: no analysis folder beside it, so its answers cannot be searched for.", folder.path
                )
            yield from scan_policy_folder(folder, Analysis(answers) if answers else None)


def _described(release: Release, *, public: bool) -> PublishedRepository:
    return PublishedRepository(
        release.place.repo_id,
        release.place.url,
        release.folder,
        "private" if not public else "gated" if release.holds_answers else "public",
        release.holds_answers,
        release.manifest.fingerprint,
        release.tag,
        {name: file.size for name, file in sorted(release.files.items())},
    )


def _refuse_obstacles(api: HfApi, releases: Sequence[Release], *, public: bool, overwrite: bool) -> None:
    problems = []
    for release in releases:
        with explained(release.place.repo_id):
            problems += retrying(partial(obstacles, api, release, public=public, overwrite=overwrite))
    if problems:
        raise DataError(*problems)


def _upload(
    api: HfApi,
    releases: Sequence[Release],
    repositories: Sequence[PublishedRepository],
    progress: Progress,
    *,
    public: bool,
) -> Iterator[PublishedRepository]:
    done, total = 0, sum(sum(repository.files.values()) for repository in repositories)

    def advance(size: int) -> None:
        nonlocal done
        done += size
        progress(done, total)

    advance(0)
    for release, repository in zip(releases, repositories, strict=True):
        with explained(repository.id):
            commit, changed, removed = Upload(api, release).run(public=public, advance=advance)
        yield replace(repository, commit=commit, changed=len(changed), removed=len(removed))
