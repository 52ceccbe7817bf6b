"""The `robomme-data baseline` command."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import robomme_data
from robomme_data.cli.flags import with_flags
from robomme_data.cli.output import JsonFlag, say, say_json, show_progress
from robomme_data.core.wording import format_count
from robomme_data.training.baselines.options import BaselineOptions

if TYPE_CHECKING:
    from robomme_data.training.baselines.baseline import Baseline

_FEATURES_HELP = "The name of features from `embed`, or their folder."
_OUT_HELP = "The folder for the checkpoint, which `serve` takes."


@with_flags(BaselineOptions)
def baseline(
    source: Annotated[str, Argument(help="A dataset's folder, name or Hub id.")],
    *,
    features: Annotated[str, Option(metavar="NAME", help=_FEATURES_HELP)],
    out: Annotated[Path, Option(metavar="FOLDER", help=_OUT_HELP)],
    as_json: JsonFlag = False,
    **flags: Any,
) -> None:
    """Train a small memory policy on cached features, and evaluate it. Run it again to resume."""
    with show_progress("Training", "steps") as training, show_progress("Evaluating", "steps") as evaluating:
        result = robomme_data.baseline(
            source, out, features=features, training=training, evaluating=evaluating, **flags
        )
    if as_json:
        summary = {"folder": result.folder, "oracle": result.is_oracle, "held_out": result.held_out.episodes}
        say_json(summary | result.evaluation.as_json())
    else:
        _say_baseline(result)


def _say_baseline(result: "Baseline") -> None:
    episodes = format_count(len(result.held_out.episodes), "held-out episode")
    say(f"Action error on {episodes}, with 95% intervals:\n")
    say(str(result.evaluation))
    serve_command = ["robomme-data", "serve", str(result.folder)]
    if result.is_oracle:
        say("This policy is given the subgoal, which can contain the answer. Report it as an oracle.")
        serve_command.append("--oracle")
    say(f"\nNext:\n  {shlex.join(serve_command)}")
