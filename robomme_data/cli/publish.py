"""The `robomme-data publish` command."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import robomme_data
from robomme_data.cli.flags import OutputArgument, WorkersFlag
from robomme_data.cli.output import JsonFlag, say, say_json, say_table, shorten_path, show_progress
from robomme_data.core.wording import format_count, format_size

if TYPE_CHECKING:
    from robomme_data.pipeline.publishing.publish import Publication, PublishedRepository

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
_DRY_RUN_HELP = "Run the local checks, and list the files that would be uploaded. Needs no token or network."


def publish(
    out: OutputArgument,
    user: Annotated[str, Argument(help=_USER_HELP)],
    *,
    public: Annotated[bool, Option("--public", help=_PUBLIC_HELP)] = False,
    with_analysis: Annotated[bool, Option("--with-analysis", help=_WITH_ANALYSIS_HELP)] = False,
    overwrite: Annotated[bool, Option("--overwrite", help=_OVERWRITE_HELP)] = False,
    allow_unscanned: Annotated[bool, Option("--allow-unscanned", help=_ALLOW_UNSCANNED_HELP)] = False,
    dry_run: Annotated[bool, Option("--dry-run", help=_DRY_RUN_HELP)] = False,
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
        _say_publication(publication)


def _say_publication(publication: "Publication") -> None:
    for repository in publication.repositories:
        say(_summarize(repository))
        if publication.dry_run:
            say_table([(name, format_size(size)) for name, size in repository.files.items()])
        else:
            changes = f"{repository.changed:,} added or changed, {repository.removed:,} removed"
            say(f"  {repository.url}\n  revision {repository.commit}: {changes}")
    for folder in publication.withheld:
        say(
            f"{shorten_path(folder)}: contains answers, so it stays here. Pass --with-analysis to publish it."
        )
    if publication.dry_run:
        say("Dry run: nothing was sent.")


def _summarize(repository: "PublishedRepository") -> str:
    facts = [
        repository.access,
        format_count(len(repository.files), "file"),
        format_size(sum(repository.files.values())),
    ]
    if repository.tag:
        facts.append(f"tag {repository.tag}")
    return f"{repository.id}: {', '.join(facts)}"
