"""`baseline`: choose the windows, train, and evaluate on the held-out episodes."""

import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from robomme_data.answers.reader import as_path, quiet_about_demo_data
from robomme_data.auditing.analysis import Analysis, load_analysis
from robomme_data.core import columns
from robomme_data.core.episode import camera_rank
from robomme_data.core.errors import (
    DataError,
    Problem,
    UsageError,
    true_or_false,
    unknown_choice,
    whole_number,
)
from robomme_data.core.files import write_atomically
from robomme_data.core.media.encoders import no_encoder
from robomme_data.core.media.pretrained import chosen_device
from robomme_data.core.memory import require_memory
from robomme_data.core.processes import Progress, no_progress
from robomme_data.evaluation.evaluate import OpenLoopResult, evaluate
from robomme_data.history.sampler import Sample, Sampler, require_sampler
from robomme_data.history.samplers import FrameSamp, Recent, Recurrent
from robomme_data.history.token_drop import TokenDrop
from robomme_data.loading.windows import Windows, load_windows
from robomme_data.training.baselines.record import (
    EVALUATION_FILE,
    ORACLES,
    RECORD_FILE,
    Record,
    Settings,
    require_torch,
)

_SAMPLERS: dict[str, Sampler] = {
    "framesamp": FrameSamp(32),
    "tokendrop": TokenDrop(128),
    "ttt": Recurrent(),
    "rmt": Recurrent(),
    "recent": Recent(frames=32, stride=4),
}
_DECISION_STEPS = 8  # soon after a use of the cue starts, the arm's own motion tells the answer


@dataclass(frozen=True)
class Baseline:
    """What `baseline` trained."""

    folder: Path
    policy: Callable[[Sample], ArrayLike]
    is_oracle: bool
    held_out: Windows  # with labels, of which only an oracle's policy reads any
    evaluation: OpenLoopResult


def baseline(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    features: str | os.PathLike[str],
    memory: str = "framesamp",
    integration: str | None = None,
    history: Sampler | None = None,
    camera: str | None = None,
    action_horizon: int = 16,
    relative_actions: bool = False,
    grid: int = 2,
    width: int = 64,
    depth: int = 2,
    steps: int = 3000,
    batch_size: int = 32,
    learning_rate: float = 0.002,
    focus: float = 0.25,
    history_noise: float = 1.5,
    subtask_weight: float = 0.3,
    validation: float = 0.2,
    evaluation_steps: int = 8,
    seed: int = 0,
    device: str | None = None,
    subgoal: Callable[[Sample], str] | None = None,
    training: Progress | None = None,
    evaluating: Progress | None = None,
) -> Baseline:
    """Train a small version of one of RoboMME's memory policies on cached features, and `evaluate` it.

    Run it again to resume. For a finished run, that only loads and evaluates it.

    Args:
        source: A dataset's folder, name or Hub id.
        out: The folder for the checkpoint, which `robomme-data serve` takes.
        features: The name of features from `embed`, or their folder.
        memory: "framesamp", "tokendrop", "ttt" or "rmt"; the oracles "simple-subgoal" and
            "grounded-subgoal"; or the controls "none" and "recent".
        integration: How a history enters the model: "context", "modulator" (the default) or "expert".
        history: Replaces the memory's usual sampler.
        camera: The history's camera. The default is the main one of those that are cached.
        action_horizon: Actions in a chunk.
        relative_actions: Predict joint targets minus the current state.
        grid: A frame's features are joined into this many tokens a side.
        width: Of a token, a multiple of 8.
        depth: The layers.
        steps: The batches to train on.
        batch_size: The samples in each.
        learning_rate: At its highest.
        focus: The share of each batch that is drawn from the first steps at which a cue is needed.
        history_noise: In training, noise of this many deviations is added to the history's features.
        subtask_weight: Of a second loss, for naming the current subtask. With 0, actions are the only target.
        validation: The share of each task's episodes to hold out. No other argument changes which they are.
        evaluation_steps: The `steps` of `evaluate`.
        seed: Decides the first weights, the batches and the noise.
        device: As torch spells it. The default is a GPU where there is one.
        subgoal: For an oracle, gives the subgoal of a sample with labels, in place of the dataset's own.
        training: Is called with the steps trained in this call and their total.
        evaluating: Is called with the steps evaluated and their total.
    """
    settings = Settings.checked(
        memory=memory,
        integration=integration or ("modulator" if str(memory) in _SAMPLERS else None),
        action_horizon=action_horizon,
        grid=grid,
        width=width,
        depth=depth,
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        focus=focus,
        history_noise=history_noise,
        subtask_weight=subtask_weight,
        seed=seed,
    )
    folder, history = as_path("out", out), _sampler(settings, history)
    evaluation_steps, is_oracle = whole_number("--evaluation-steps", evaluation_steps), memory in ORACLES
    if subgoal is not None and not (is_oracle and callable(subgoal)):
        raise UsageError(f"subgoal is a function from a sample to a text, for {' or '.join(ORACLES)}")
    require_torch()
    from robomme_data.training.baselines.checkpoint import TrainedPolicy
    from robomme_data.training.baselines.training import train

    chosen_device(device)
    analysis = load_analysis(source)
    with quiet_about_demo_data():
        load = partial(load_windows, source, features=features, index_only=True)
        cameras = _cameras(load()[0], camera)
        windows = load(
            history,
            history_cameras=None if history is None else list(cameras)[:1],
            action_horizon=settings.action_horizon,
            relative_actions=true_or_false("relative_actions", relative_actions),
            labels=analysis,
            transform=partial(_with_subgoal, memory, subgoal) if subgoal else None,
        )
    if memory == "grounded-subgoal" and "label.grounded_subgoal" not in windows[0]:
        raise UsageError(f"{source} has no grounded subgoals. In Python, `subgoal=` can give them")
    trained_on, held_out = windows.split(validation, by="task")
    record = _record(settings, cameras, trained_on, held_out)
    _require_room(settings, trained_on[0])
    _claim(folder, record)
    train(folder, record, trained_on, _decisions(analysis, trained_on), device, training or no_progress)

    policy = TrainedPolicy(folder, record, device)
    result = evaluate(
        policy, held_out, analysis, steps=evaluation_steps, oracle=is_oracle, progress=evaluating
    )
    report = {"oracle": is_oracle, **result.as_json()}
    write_atomically(folder / EVALUATION_FILE, json.dumps(report, indent=2).encode())
    return Baseline(folder, policy, is_oracle, held_out, result)


def _sampler(settings: Settings, given: Sampler | None) -> Sampler | None:
    if (usual := _SAMPLERS.get(settings.memory)) is None:
        if given is not None or settings.integration:
            raise UsageError(
                f"--memory {settings.memory} has no history, so leave out --history and --integration"
            )
        return None
    require_sampler(history := usual if given is None else given)
    if history.needs_pixels != usual.needs_pixels:
        raise UsageError(f"--memory {settings.memory} takes a sampler such as {usual!r}, not {history!r}")
    return history


def _cameras(sample: Sample, first: str | None) -> dict[str, tuple[int, ...]]:
    """The shape of each camera's features, with the history's camera first."""
    prefix = columns.FEATURES_PREFIX
    names = sorted((key.removeprefix(prefix) for key in sample if key.startswith(prefix)), key=camera_rank)
    if first is not None and first not in names:
        raise unknown_choice("camera with features", first, names)
    return {name: sample[prefix + name].shape for name in sorted(names, key=lambda name: name != first)}


def _with_subgoal(memory: str, subgoal: Callable[[Sample], str], sample: Sample) -> Sample:
    return sample | {f"label.{memory.replace('-', '_')}": subgoal(sample)}


def _record(settings: Settings, cameras: dict[str, Any], trained_on: Windows, held_out: Windows) -> Record:
    buffer = json.loads(trained_on.buffer(encoder=no_encoder, transform=False).to_json())
    sample = trained_on[0]
    return Record(
        settings=settings,
        cameras=cameras,
        state_width=len(sample[columns.STATE]),
        action_width=sample[columns.ACTION].shape[1],
        held_out=held_out.episodes,
        buffer=buffer,
    )


def _require_room(settings: Settings, sample: Sample) -> None:
    """Refuse a model or a batch that cannot fit into memory. Both sizes are lower bounds."""
    # A layer has over 16 * width**2 weights. Each has a gradient and Adam's two averages, all in float32.
    model = settings.depth * 16 * settings.width**2 * 4 * 4
    what = f"a model of --width {settings.width:,} and --depth {settings.depth:,}"
    require_memory(what, model, "lower them")
    numbers = sum(math.prod(getattr(value, "shape", ())) for value in sample.values())
    # The samples, and their copy as float32.
    require_memory(f"--batch-size {settings.batch_size:,}", settings.batch_size * numbers * 5, "lower it")


def _claim(folder: Path, record: Record) -> None:
    """Start a run in a new or empty folder, or go on with the same run."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        write_atomically(folder / RECORD_FILE, record.model_dump_json(indent=2).encode())
    if differences := Record.read(folder).differences(record):
        cause = f"holds a run with {', '.join(differences)}"
        raise DataError(Problem(folder, cause, advice="Choose another --out, or delete it."))


def _decisions(analysis: Analysis, windows: Windows) -> list[tuple[int, int]]:
    uses = analysis.recalls[["episode_index", "use_start", "use_stop"]].drop_duplicates()
    return [
        (episode, step)
        for episode, start, stop in uses[uses["episode_index"].isin(windows.episodes)].to_numpy().tolist()
        for step in range(start, stop)[:_DECISION_STEPS]
    ]
