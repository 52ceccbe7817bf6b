"""`robomme-data baseline`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from robomme_data.cli.output import JsonFlag, progress_bar, say, say_json
from robomme_data.core.wording import counted

_MEMORY_HELP = (
    "framesamp, tokendrop, ttt or rmt; the oracles simple-subgoal and grounded-subgoal; "
    "the controls none and recent."
)
_HISTORY_HELP = 'Replaces the memory\'s usual sampler, as in "FrameSamp(16)".'
_FOCUS_HELP = "Of each batch, drawn from the first steps at which a cue is needed."


def baseline(
    source: Annotated[str, Argument(help="A dataset's folder, name or Hub id.")],
    *,
    features: Annotated[str, Option(metavar="NAME", help="From `embed`: their name, or their folder.")],
    out: Annotated[Path, Option(metavar="FOLDER", help="For the checkpoint, which `serve` takes.")],
    memory: Annotated[str, Option(metavar="KIND", help=_MEMORY_HELP)] = "framesamp",
    integration: Annotated[
        str | None, Option(metavar="KIND", help="context, modulator or expert. [default: modulator]")
    ] = None,
    history: Annotated[str | None, Option(metavar="SAMPLER", help=_HISTORY_HELP)] = None,
    camera: Annotated[
        str | None, Option(metavar="NAME", help="The history's camera. The default is the main one.")
    ] = None,
    action_horizon: Annotated[int, Option(metavar="N", help="Actions in a chunk.")] = 16,
    relative_actions: Annotated[
        bool, Option("--relative-actions", help="Predict joint targets minus the current state.")
    ] = False,
    grid: Annotated[int, Option(metavar="N", help="Join a frame's features into N x N tokens.")] = 2,
    width: Annotated[int, Option(metavar="N", help="Of a token, a multiple of 8.")] = 64,
    depth: Annotated[int, Option(metavar="N", help="Layers.")] = 2,
    steps: Annotated[int, Option(metavar="N", help="Batches to train on.")] = 3000,
    batch_size: Annotated[int, Option(metavar="N", help="Samples in each.")] = 32,
    learning_rate: Annotated[float, Option(metavar="RATE", help="At its highest.")] = 0.002,
    focus: Annotated[float, Option(metavar="SHARE", help=_FOCUS_HELP)] = 0.25,
    history_noise: Annotated[
        float, Option(metavar="STDS", help="Added to the history's features in training.")
    ] = 1.5,
    subtask_weight: Annotated[
        float, Option(metavar="WEIGHT", help="Of a second loss, for naming the current subtask.")
    ] = 0.3,
    validation: Annotated[float, Option(metavar="SHARE", help="Of each task's episodes, held out.")] = 0.2,
    evaluation_steps: Annotated[
        int, Option(metavar="N", help="Tried in each phase, and in each use of a cue, of a held-out episode.")
    ] = 8,
    seed: Annotated[int, Option(metavar="N", help="For the weights, the batches and the noise.")] = 0,
    device: Annotated[
        str | None, Option(metavar="NAME", help="As in cuda:1. The default is a GPU where there is one.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a small memory policy on cached features, and test it on held-out episodes. It resumes."""
    from robomme_data.history.spelling import parse_sampler
    from robomme_data.training.baselines import baseline as run

    with progress_bar("Training", "steps") as training, progress_bar("Evaluating", "steps") as evaluating:
        result = run.baseline(
            source,
            out,
            features=features,
            memory=memory,
            integration=integration,
            history=None if history is None else parse_sampler(history),
            camera=camera,
            action_horizon=action_horizon,
            relative_actions=relative_actions,
            grid=grid,
            width=width,
            depth=depth,
            steps=steps,
            batch_size=batch_size,
            learning_rate=learning_rate,
            focus=focus,
            history_noise=history_noise,
            subtask_weight=subtask_weight,
            validation=validation,
            evaluation_steps=evaluation_steps,
            seed=seed,
            device=device,
            training=training,
            evaluating=evaluating,
        )
    episodes = result.held_out.episodes
    if as_json:
        facts = {"folder": result.folder, "oracle": result.is_oracle, "held_out": episodes}
        say_json(facts | result.evaluation.as_json())
        return
    say(f"Action error on {counted(len(episodes), 'held-out episode')}, with 95% intervals:\n")
    say(str(result.evaluation))
    if result.is_oracle:
        say("It is given the subgoal, which can hold the answer. Report it as an oracle.")
    say(f"\nNext:\n  robomme-data serve {shlex.quote(str(result.folder))}{' --oracle' * result.is_oracle}")
