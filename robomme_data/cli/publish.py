"""The `robomme-data publish` command."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import robomme_data
from robomme_data.cli.flags import OutputArgument, WorkersFlag
from robomme_data.cli.output import JsonFlag, say, say_json, say_table, shorten_path, show_progress
from robomme_data.core.notices import merge_notices
from robomme_data.core.wording import format_count, format_size

if TYPE_CHECKING:
    from robomme_data.pipeline.publishing.publish import Publication, PublishedRepository

_Repositories = Sequence["PublishedRepository"]

_MEGABYTE = 1_000_000

_USER_HELP = "The Hub user or organisation. It gets one repository for each folder."
_PUBLIC_HELP = (
    "Open the repositories to everyone, including those that were private. Repositories of answers are "
    "gated. Without this flag, a repository that is public already is refused."
)
_WITH_ANALYSIS_HELP = "Also upload the answers, which are in the analysis folders and the labelled folders."
_OVERWRITE_HELP = (
    "Replace a repository that has other files, or a card that was edited on the Hub. "
    "The old files stay in the repository's history."
)
_ALLOW_UNSCANNED_HELP = (
    "Publish a policy folder that has no analysis folder beside it. "
    "The leak scan then knows none of its answers, and searches only for field names."
)
_DRY_RUN_HELP = "Run the local checks, and show what would be uploaded. Needs no token or network."
_LIST_FILES_HELP = "Show every repository with each of its files."


def publish(
    out: OutputArgument,
    user: Annotated[str, Argument(help=_USER_HELP)],
    *,
    public: Annotated[bool, Option("--public", help=_PUBLIC_HELP)] = False,
    with_analysis: Annotated[bool, Option("--with-analysis", help=_WITH_ANALYSIS_HELP)] = False,
    overwrite: Annotated[bool, Option("--overwrite", help=_OVERWRITE_HELP)] = False,
    allow_unscanned: Annotated[bool, Option("--allow-unscanned", help=_ALLOW_UNSCANNED_HELP)] = False,
    dry_run: Annotated[bool, Option("--dry-run", help=_DRY_RUN_HELP)] = False,
    list_files: Annotated[bool, Option("--list-files", help=_LIST_FILES_HELP)] = False,
    workers: WorkersFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Upload converted folders to the Hugging Face Hub, privately by default.

    Run the same command again to resume an upload or to update the repositories.
    """
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    disable_progress_bars()  # The client's bar for each file would interrupt the bar for the whole upload.
    with show_progress("Verifying", "checks") as verifying, show_progress("Uploading", "MB") as uploading:

        def show_megabytes(sent_bytes: int, total_bytes: int) -> None:
            # The total is rounded up and the rest down, so that the bar is full only at the end.
            total = total_bytes // _MEGABYTE + 1
            sent = total if sent_bytes == total_bytes else sent_bytes // _MEGABYTE
            uploading(sent, total)

        publication = robomme_data.publish(
            out,
            user,
            public=public,
            with_analysis=with_analysis,
            overwrite=overwrite,
            allow_unscanned=allow_unscanned,
            dry_run=dry_run,
            workers=workers,
            verifying=verifying,
            uploading=show_megabytes,
        )
    if as_json:
        say_json(publication)
    else:
        _say_publication(publication, list_files=list_files)


def _say_publication(publication: "Publication", *, list_files: bool) -> None:
    repositories_by_stem = _group_by_dataset(publication.repositories)
    if len(repositories_by_stem) > 1 and not list_files:
        _say_several_datasets(repositories_by_stem, dry_run=publication.dry_run)
    else:
        for repository in publication.repositories:
            _say_repository(repository, list_files=list_files)

    statement = "not published, because of the answers inside. To publish them, pass --with-analysis."
    for line in merge_notices(f"{shorten_path(folder)}: {statement}" for folder in publication.withheld):
        say(line)
    if publication.dry_run:
        say("Dry run: nothing was sent." + ("" if list_files else " --list-files shows each file."))


def _say_repository(repository: "PublishedRepository", *, list_files: bool) -> None:
    say(_summarize(repository))
    if repository.commit:
        changes = f"{repository.changed:,} added or changed, {repository.removed:,} removed"
        say(f"  {repository.url}\n  revision {repository.commit}: {changes}")
    if list_files:
        say_table([(name, format_size(size)) for name, size in repository.files.items()])


def _group_by_dataset(repositories: _Repositories) -> dict[Path, _Repositories]:
    """Return the repositories by the stem of their folders, such as `out/cups`."""
    from robomme_data.storage.dataset import Folder

    repositories_by_stem = defaultdict[Path, list["PublishedRepository"]](list)
    for repository in repositories:
        folder = Folder.at(repository.folder)
        stem = folder.stem if folder else repository.folder
        repositories_by_stem[stem].append(repository)
    return dict(repositories_by_stem)


def _say_several_datasets(repositories_by_stem: dict[Path, _Repositories], *, dry_run: bool) -> None:
    """Print a row for each dataset, and then a row for each kind of repository."""
    rows = [["dataset", "repositories", "files", "size"]]
    if not dry_run:
        rows[0] += ["added or changed", "removed"]
    repositories_by_pattern = defaultdict[tuple[str, str], list["PublishedRepository"]](list)
    for stem, repositories in repositories_by_stem.items():
        rows.append(_format_row(stem.name, repositories, dry_run=dry_run))
        for repository in repositories:
            owner_url, _, _ = repository.url.rpartition("/")
            suffix = repository.folder.name.removeprefix(stem.name)
            repositories_by_pattern[f"{owner_url}/NAME{suffix}", repository.access].append(repository)
    say_table(rows, indent="")

    say("\nThe repositories:")
    say_table(
        [
            (pattern, f"{len(repositories):,} {access}", format_size(_count_bytes(repositories)))
            for (pattern, access), repositories in repositories_by_pattern.items()
        ]
    )


def _format_row(name: str, repositories: _Repositories, *, dry_run: bool) -> list[str]:
    files = sum(len(repository.files) for repository in repositories)
    row = [name, str(len(repositories)), f"{files:,}", format_size(_count_bytes(repositories))]
    if not dry_run:
        row.append(f"{sum(repository.changed for repository in repositories):,}")
        row.append(f"{sum(repository.removed for repository in repositories):,}")
    return row


def _count_bytes(repositories: _Repositories) -> int:
    return sum(sum(repository.files.values()) for repository in repositories)


def _summarize(repository: "PublishedRepository") -> str:
    facts = [
        repository.access,
        format_count(len(repository.files), "file"),
        format_size(sum(repository.files.values())),
    ]
    if repository.tag:
        facts.append(f"tag {repository.tag}")
    return f"{repository.id}: {', '.join(facts)}"
