"""The `robomme-data demo` command."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import robomme_data
from robomme_data.cli.audit import say_audit
from robomme_data.cli.convert import say_conversion
from robomme_data.cli.flags import WorkersFlag
from robomme_data.cli.output import FAILED, JsonFlag, progress_bar, say, say_json, short_path

_CONFIG_HELP = (
    "demo_clean; demo_clean_chore0, _chore2 or _chore4 (shorter cleanup); demo_clean_onset2 (late cue)."
)
_AFTER_THE_DEMO = """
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
    folder: Annotated[Path, Argument(help="Gets source/ and out/.")] = Path("demo"),
    *,
    full_size: Annotated[bool, Option("--full-size", help="50 episodes of about 2,920 frames.")] = False,
    episodes: Annotated[int | None, Option(metavar="N", help="[default: 12, or 50 at full size]")] = None,
    config: Annotated[str, Option(metavar="NAME", help=_CONFIG_HELP)] = "demo_clean",
    workers: WorkersFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Draw a small synthetic recall collection, convert it and audit it."""
    from robomme_data.storage.cards.card import python_string

    with (
        progress_bar("Drawing", "episodes") as drawing,
        progress_bar("Converting", "images") as converting,
        progress_bar("Auditing", "checks") as auditing,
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
        say(f"Drew a synthetic collection in {result.source}.")
        say_conversion(result.conversion)
        say()
        say_audit(result.audit)
        converted = short_path(result.folder)
        paths = {"collection": shlex.quote(str(result.source)), "converted": shlex.quote(str(converted))}
        say(_AFTER_THE_DEMO.format(source=python_string(converted), **paths))
    if not result.ok:
        raise typer.Exit(FAILED)
