"""The `robomme-data view` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import robomme_data
from robomme_data.cli.output import JsonFlag, say, say_json, show_progress
from robomme_data.core.wording import format_size

_PATH_HELP = "A converted folder of any kind, an output folder with one dataset, or a dataset's name."
_HISTORY_HELP = (
    "Also show the frames that a sampler picks, such as 'FrameSamp(32)' or 'Recent(seconds=60, fps=2)'."
)
_CAMERA_HELP = "The camera of the history's frames. The default is the main one."
_CLOCK_HELP = "The steps per second, for the sampler and for playing: declared, sim, video or a number."
_SAVE_HELP = "Write a .rrd file instead of opening a window."


def view(
    path: Annotated[str, Argument(help=_PATH_HELP)],
    *,
    episode: Annotated[int, Option(metavar="N", help="The episode_index of the episode to show.")] = 0,
    history: Annotated[str | None, Option(metavar="SAMPLER", help=_HISTORY_HELP)] = None,
    history_camera: Annotated[str | None, Option(metavar="NAME", help=_CAMERA_HELP)] = None,
    clock: Annotated[str, Option(metavar="NAME|HZ", help=_CLOCK_HELP)] = "declared",
    save: Annotated[Path | None, Option(metavar="FILE", help=_SAVE_HELP)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show an episode in Rerun, with the frames that a sampler picks at each step."""
    with show_progress("Preparing", "images") as progress:
        result = robomme_data.view(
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
    elif result.file is not None:
        say(f"Wrote {result.file} ({format_size(result.file.stat().st_size)}). Open it with `rerun`.")
        if result.holds_answers:
            say("It shows the answers, so share it only as you would share the analysis folder.")
