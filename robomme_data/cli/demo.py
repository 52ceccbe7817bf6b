"""`robomme-data demo`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from robomme_data.cli.audit import say_audit
from robomme_data.cli.convert import say_summary, shown_path
from robomme_data.cli.output import FAILED, JsonFlag, WorkersOption, say, say_json
from robomme_data.cli.progress import progress_bar

_CONFIG_HELP = (
    "demo_clean; demo_clean_chore0, _chore2 or _chore4 (shorter cleanup); demo_clean_onset2 (late cue)."
)
_REAL_EPISODES = 50

_NEXT = """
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
    workers: WorkersOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Draw a small synthetic recall collection, convert it and audit it."""
    from dataclasses import asdict, replace

    from robomme_data.auditing.run import audit
    from robomme_data.cards.card import python_string
    from robomme_data.conversion.run import convert
    from robomme_data.synthetic.collection import DemoSettings, draw_collection

    settings = DemoSettings(_REAL_EPISODES, config, speed=1) if full_size else DemoSettings(config=config)
    settings = settings if episodes is None else replace(settings, episodes=episodes)
    collection = folder / "source" / config
    with progress_bar("Drawing", "episodes") as progress:
        draw_collection(collection, settings, workers=workers, progress=progress)
    with progress_bar("Converting", "images") as progress:
        result = convert(collection, folder / "out", workers=workers, progress=progress)
    converted = shown_path(result.datasets[0].folders["arrow"])
    with progress_bar("Auditing", "checks") as progress:
        report = audit(converted, progress=progress)
    if as_json:
        say_json(asdict(result) | {"audit": report.as_json()})
    else:
        say(f"Drew a synthetic collection in {collection}.")
        say_summary(result)
        say()
        say_audit(report)
        paths = {"collection": shlex.quote(str(collection)), "converted": shlex.quote(str(converted))}
        say(_NEXT.format(source=python_string(converted), **paths))
    if not report.ok:
        raise typer.Exit(FAILED)
