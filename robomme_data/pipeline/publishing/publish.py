"""`publish`: check every folder and every repository, and only then upload."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import HfApi, get_token

from robomme_data.auditing.analysis import Analysis
from robomme_data.auditing.checks.leak_scan import scan_policy_folder
from robomme_data.core.errors import DataError, Problem, UsageError, true_or_false
from robomme_data.core.processes import Progress, no_progress
from robomme_data.pipeline.conversion.options import as_path
from robomme_data.pipeline.publishing.privacy import PathCutter, key_problem
from robomme_data.pipeline.publishing.release import (
    Release,
    hub_place,
    license_problem,
    release_of,
    synthetic_problem,
)
from robomme_data.pipeline.publishing.upload import Upload
from robomme_data.pipeline.verification.verify import verify
from robomme_data.storage.dataset import Folder, datasets_of, folders_in, not_an_output
from robomme_data.storage.kinds import holds_answers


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
    allow_unscanned: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    executor: Executor | None = None,
    verifying: Progress | None = None,
    uploading: Progress | None = None,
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
        allow_unscanned: Publish a policy folder that has no analysis folder beside it. Its answers and the
            source's paths are then unknown, so the leak scan cannot search for them.
        dry_run: Only check, and list what would go up. Needs no token and no network.
        workers: Processes for verifying. The default is one a core.
        executor: Verifies, in place of those processes.
        verifying: Is called with the checks done and their total.
        uploading: Is called with the bytes done and their total.
    """
    out = as_path("out", out)
    public, with_analysis = true_or_false("public", public), true_or_false("with_analysis", with_analysis)
    overwrite, dry_run = true_or_false("overwrite", overwrite), true_or_false("dry_run", dry_run)
    allow_unscanned = true_or_false("allow_unscanned", allow_unscanned)
    if not isinstance(user, str) or not re.fullmatch(r"\w[\w.-]*", user, re.ASCII):
        raise UsageError(f"USER is a Hub user or organisation, with no repository's name; not {user!r}")
    if not (folders := folders_in(out)):
        raise not_an_output(out)
    chosen = [folder for folder in folders if with_analysis or not holds_answers(folder.kind)]
    if not chosen:
        raise UsageError(f"{out} holds only answers, which go up only with --with-analysis")
    for folder in chosen:
        hub_place(folder, user)  # a bad name should not wait for the long checks
    datasets = {folder.path: dataset for dataset in datasets_of(folders) for folder in dataset.folders}
    refusals = [datasets[folder.path].problem_with(folder) for folder in folders]
    for folder in chosen:
        refusals += [license_problem(folder), synthetic_problem(folder)]
        if not (datasets[folder.path].answers or allow_unscanned):
            refusals.append(_unscanned_problem(folder))
    if any(refusals):
        raise DataError(*filter(None, refusals))
    if not dry_run and get_token() is None:
        advice = "Run `hf auth login`, or set HF_TOKEN, with a token that may write."
        raise DataError(Problem(out, "cannot be published without a Hub token", advice=advice))

    if problems := verify(out, workers=workers, executor=executor, progress=verifying).problems:
        raise DataError(*problems)
    releases = []
    for folder in chosen:
        answers = datasets[folder.path].answers
        analysis = Analysis(answers) if answers else None
        problems += _leaks(folder, analysis)
        releases.append(release_of(folder, chosen, user, PathCutter.of(folder, analysis)))
    if problems:
        raise DataError(*problems)
    repositories = [_described(release, public=public) for release in releases]
    if not dry_run:
        api = HfApi(library_name="robomme-data")
        uploads = [Upload(api, release, public=public) for release in releases]
        if problems := [problem for each in uploads for problem in each.obstacles(overwrite=overwrite)]:
            raise DataError(*problems)
        repositories = list(_uploaded(uploads, repositories, uploading or no_progress))
    return Publication(repositories, [folder.path for folder in folders if folder not in chosen], dry_run)


def _unscanned_problem(folder: Folder) -> Problem | None:
    """Features are made from frames alone, and a folder of answers has nothing to hide."""
    if folder.is_features or holds_answers(folder.kind):
        return None
    cause = "has no analysis folder beside it, so it cannot be searched for its answers"
    return Problem(folder.path, cause, advice="Put that folder back, or pass --allow-unscanned.")


def _leaks(folder: Folder, analysis: Analysis | None) -> Iterator[Problem]:
    if not holds_answers(folder.kind):
        yield from scan_policy_folder(folder, analysis)
    if analysis and (problem := key_problem(folder, analysis)):
        yield problem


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
