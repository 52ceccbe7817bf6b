"""`publish`: check every folder and every repository, and only then upload."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import HfApi, get_token

from robomme_data.analysis import Analysis
from robomme_data.auditing.leak_scan import scan_policy_folder
from robomme_data.conversion.options import as_path
from robomme_data.core.processes import Progress, no_progress
from robomme_data.dataset.dataset import Dataset, Folder, datasets_of, folders_in, not_an_output
from robomme_data.errors import DataError, Problem, UsageError, true_or_false
from robomme_data.kinds import holds_answers
from robomme_data.publishing.release import Release, hub_place, license_problem, release_of
from robomme_data.publishing.upload import Upload
from robomme_data.verification.run import verify

_log = logging.getLogger("robomme_data")


@dataclass(frozen=True)
class PublishedRepository:
    """One folder on the Hub."""

    id: str
    url: str
    folder: Path
    access: str  # "private", "public" or "gated"
    holds_answers: bool
    fingerprint: str
    tag: str | None
    files: dict[str, int]  # each with its size
    commit: str | None = None  # None in a dry run
    changed: int = 0  # files that were added or changed
    removed: int = 0


@dataclass(frozen=True)
class Publication:
    """What `publish` sent, or would send."""

    repositories: list[PublishedRepository]
    withheld: list[Path]  # the folders of answers that stay here
    dry_run: bool


def publish(
    out: str | os.PathLike[str],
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
    """Upload each folder to its own dataset repository on the Hugging Face Hub, privately by default.

    Nothing is sent until every check has passed, and `out` is not changed. Run it again to resume or to
    update. The result lists the `repositories`, and the folders of answers that were `withheld`.
    Raises `DataError` for a bad folder or a failed upload, and `UsageError` for bad arguments.

    Args:
        out: An output folder, or one dataset folder in it.
        user: The Hub user or organisation that gets the repositories.
        public: Open them to everyone. Those that hold answers are gated.
        with_analysis: Also upload the answers: the analysis and labelled folders.
        overwrite: Replace a repository that holds other files, or a card that was edited on the Hub.
        dry_run: Only check, and list what would go up. Needs no token and no network.
        workers: Processes for verifying. The default is one a core.
        executor: Verifies, in place of those processes.
        verifying: Is called with the checks done and their total.
        uploading: Is called with the bytes done and their total.
    """
    out = as_path("out", out)
    public, with_analysis = true_or_false("public", public), true_or_false("with_analysis", with_analysis)
    overwrite, dry_run = true_or_false("overwrite", overwrite), true_or_false("dry_run", dry_run)
    if not isinstance(user, str) or not re.fullmatch(r"\w[\w.-]*", user, re.ASCII):
        raise UsageError(f"USER is a Hub user or organisation, with no repository's name; not {user!r}")
    if not (folders := folders_in(out)):
        raise not_an_output(out)
    chosen = [folder for folder in folders if with_analysis or not holds_answers(folder.kind)]
    if not chosen:
        raise UsageError(f"{out} holds only answers, which go up only with --with-analysis")
    for folder in chosen:
        hub_place(folder, user)  # a bad name should not wait for the long checks
    datasets = datasets_of(folders)
    stale = [each.problem_with(folder) for each in datasets for folder in each.folders if folder in folders]
    if refused := list(filter(None, [*stale, *map(license_problem, chosen)])):
        raise DataError(*refused)
    if not dry_run and get_token() is None:
        advice = "Run `hf auth login`, or set HF_TOKEN, with a token that may write."
        raise DataError(Problem(out, "cannot be published without a Hub token", advice=advice))

    problems = verify(out, workers=workers, executor=executor, progress=verifying).problems
    if problems := problems or list(_leaks(chosen, datasets)):
        raise DataError(*problems)
    releases = [release_of(folder, chosen, user) for folder in chosen]
    repositories = [_described(release, public=public) for release in releases]
    if not dry_run:
        api = HfApi(library_name="robomme-data")
        uploads = [Upload(api, release, public=public) for release in releases]
        if problems := [problem for each in uploads for problem in each.obstacles(overwrite=overwrite)]:
            raise DataError(*problems)
        repositories = list(_uploaded(uploads, repositories, uploading))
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


def _uploaded(
    uploads: Sequence[Upload], repositories: Sequence[PublishedRepository], progress: Progress
) -> Iterator[PublishedRepository]:
    done, total = 0, sum(sum(repository.files.values()) for repository in repositories)

    def advance(size: int) -> None:
        nonlocal done
        done += size
        progress(done, total)

    advance(0)
    for upload, repository in zip(uploads, repositories, strict=True):
        commit, changed, removed = upload.run(advance)
        yield replace(repository, commit=commit, changed=changed, removed=removed)
