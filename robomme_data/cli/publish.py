"""`robomme-data publish`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from robomme_data.cli.convert import shown_path
from robomme_data.cli.output import JsonFlag, WorkersOption, say, say_json, say_table
from robomme_data.cli.progress import progress_bar
from robomme_data.core.wording import byte_size, counted

if TYPE_CHECKING:
    from robomme_data.publishing.run import Publication

_MEGABYTE = 1_000_000


def publish(
    out: Annotated[Path, Argument(help="An output folder, or one dataset folder in it.")],
    user: Annotated[str, Argument(help="The Hub user or organisation that gets a repository per folder.")],
    *,
    public: Annotated[bool, Option("--public", help="Open to everyone; answers are gated.")] = False,
    with_analysis: Annotated[
        bool, Option("--with-analysis", help="Also the answers: analysis and labelled folders.")
    ] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a repository that holds other files.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check, and list what would go up. Uses no network.")
    ] = False,
    workers: WorkersOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Upload to the Hugging Face Hub, privately by default. Run it again to resume or to update."""
    from huggingface_hub.utils.tqdm import disable_progress_bars

    from robomme_data.publishing import run

    disable_progress_bars()  # its bar for each file would tear ours
    with progress_bar("Verifying", "checks") as verifying, progress_bar("Uploading", "MB") as uploading:
        result = run.publish(
            out,
            user,
            public=public,
            with_analysis=with_analysis,
            overwrite=overwrite,
            dry_run=dry_run,
            workers=workers,
            verifying=verifying,
            # Rounded so that the two meet only at the end.
            uploading=lambda done, total: uploading(
                done // _MEGABYTE + (done == total), total // _MEGABYTE + 1
            ),
        )
    if as_json:
        say_json(result)
    else:
        _say_result(result)


def _say_result(result: "Publication") -> None:
    for repository in result.repositories:
        size = f"{counted(len(repository.files), 'file')}, {byte_size(sum(repository.files.values()))}"
        tag = f", tag {repository.tag}" if repository.tag else ""
        say(f"{repository.id}: {repository.access}, {size}{tag}")
        if result.dry_run:
            say_table([(name, byte_size(size)) for name, size in repository.files.items()])
        else:
            changes = f"{repository.changed:,} added or changed, {repository.removed:,} removed"
            say(f"  {repository.url}\n  revision {repository.commit}: {changes}")
    for folder in result.withheld:
        say(f"{shown_path(folder)}: holds answers, so it stays here. --with-analysis publishes it.")
    if result.dry_run:
        say("Dry run: nothing was sent.")
