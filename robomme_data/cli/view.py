"""`robomme-data view`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from robomme_data.cli.output import JsonFlag, progress_bar, say, say_json
from robomme_data.core.wording import byte_size

_HISTORY_HELP = "Also show what a sampler holds, such as 'FrameSamp(32)' or 'Recent(seconds=60, fps=2)'."
_CAMERA_HELP = "The camera of those frames. The default is the main one."
_CLOCK_HELP = "For the sampler and for playing: declared, sim, video, or steps a second."


def view(
    path: Annotated[str, Argument(help="A converted folder, an output folder, or a dataset's name.")],
    *,
    episode: Annotated[int, Option(metavar="N", help="Its episode_index.")] = 0,
    history: Annotated[str | None, Option(metavar="SAMPLER", help=_HISTORY_HELP)] = None,
    history_camera: Annotated[str | None, Option(metavar="NAME", help=_CAMERA_HELP)] = None,
    clock: Annotated[str, Option(metavar="NAME|HZ", help=_CLOCK_HELP)] = "declared",
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Write a .rrd file, and open no window.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show an episode, with what a sampler holds at each step."""
    from robomme_data.auditing.viewing import view as run

    with progress_bar("Preparing", "images") as progress:
        result = run.view(
            path,
            episode,
            history=history,
            history_camera=history_camera,
            clock=clock,
            save=save,
            progress=progress,
        )
    if as_json:
        say_json(result)
    elif result.file:
        answers = " It shows the answers." if result.holds_answers else ""
        say(f"Wrote {result.file} ({byte_size(result.file.stat().st_size)}).{answers} Open it with `rerun`.")
