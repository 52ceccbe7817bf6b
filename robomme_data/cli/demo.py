"""The `robomme-data demo` command."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import robomme_data
from robomme_data.cli.audit import say_audit
from robomme_data.cli.convert import say_conversion
from robomme_data.cli.flags import WorkersFlag
from robomme_data.cli.output import FAILED, JsonFlag, say, say_json, shorten_path, show_progress

if TYPE_CHECKING:
    from robomme_data.pipeline.demo.demo import Demo

_FOLDER_HELP = "The folder in which source/ and out/ are made."
_FULL_SIZE_HELP = "Draw 50 episodes of the real length, about 2,920 frames."
_EPISODES_HELP = "The number of episodes. The default is 12, or 50 at full size."
_CONFIG_HELP = (
    "The task's config. demo_clean_chore0, demo_clean_chore2 and demo_clean_chore4 have a shorter cleanup, "
    "and demo_clean_onset2 has a late cue."
)
_NEXT_STEPS = """
Try next, in Python:
  from robomme_data import FrameSamp, Recent, load_analysis, load_dataset, load_windows

  source = {source}
  load_dataset(source)["train"][60]["observation.images.cam_head"].save("cue.png")
  load_analysis(source).episodes[["cue_order", "cue_stop", "recall_start"]]
  load_windows(source, history=Recent(seconds=15, fps=2), clock="sim")

and in the shell:
  robomme-data audit {converted} --html audit.html
  robomme-data inspect {collection} --preview sheet.png
  robomme-data convert YOUR_COLLECTION out/"""


def demo(
    folder: Annotated[Path, Argument(help=_FOLDER_HELP)] = Path("demo"),
    *,
    full_size: Annotated[bool, Option("--full-size", help=_FULL_SIZE_HELP)] = False,
    episodes: Annotated[int | None, Option(metavar="N", help=_EPISODES_HELP)] = None,
    config: Annotated[str, Option(metavar="NAME", help=_CONFIG_HELP)] = "demo_clean",
    workers: WorkersFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Draw a small synthetic collection of a memory task, convert it and audit it."""
    with (
        show_progress("Drawing", "episodes") as drawing,
        show_progress("Converting") as converting,
        show_progress("Auditing", "checks") as auditing,
    ):
        result = robomme_data.demo(
            folder,
            full_size=full_size,
            episodes=episodes,
            config=config,
            workers=workers,
            drawing=drawing,
            converting=converting,
            auditing=auditing,
        )
    if as_json:
        say_json(asdict(result.conversion) | {"audit": result.audit.as_json()})
    else:
        _say_demo(result)
    if not result.ok:
        raise typer.Exit(FAILED)


def _say_demo(result: "Demo") -> None:
    from robomme_data.storage.cards.card import to_python_literal

    say(f"Drew a synthetic collection in {result.source}.")
    say_conversion(result.conversion)
    say()
    say_audit(result.audit)
    converted = shorten_path(result.folder)
    next_steps = _NEXT_STEPS.format(
        source=to_python_literal(converted),
        converted=shlex.quote(str(converted)),
        collection=shlex.quote(str(result.source)),
    )
    say(next_steps)
