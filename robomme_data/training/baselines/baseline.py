"""This module has `baseline`, which chooses the windows, trains a policy and evaluates it."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from robomme_data.answers.reader import silence_demo_warning
from robomme_data.auditing.analysis import Analysis, load_analysis
from robomme_data.core import columns
from robomme_data.core.episode import rank_camera
from robomme_data.core.errors import DataError, Problem, UsageError, as_path, make_choice_error
from robomme_data.core.files import write_atomically
from robomme_data.core.media.encoders import no_encoder
from robomme_data.core.media.pretrained import choose_device
from robomme_data.core.memory import require_memory
from robomme_data.core.options import with_keywords
from robomme_data.core.processes import Progress, no_progress
from robomme_data.evaluation.evaluate import evaluate
from robomme_data.evaluation.open_loop_result import OpenLoopResult
from robomme_data.history.sampler import Sample, Sampler
from robomme_data.history.samplers import FrameSamp, Recent, Recurrent
from robomme_data.history.token_drop import TokenDrop
from robomme_data.loading.windows import Windows, load_windows
from robomme_data.training.baselines.options import BaselineOptions
from robomme_data.training.baselines.record import (
    EVALUATION_FILE,
    ORACLES,
    RECORD_FILE,
    BaselineRecord,
    BaselineSettings,
    require_torch,
)

# The kinds of memory that are not listed here have no history.
_DEFAULT_SAMPLERS: dict[str, Sampler] = {
    "framesamp": FrameSamp(32),
    "tokendrop": TokenDrop(128),
    "ttt": Recurrent(),
    "rmt": Recurrent(),
    "recent": Recent(frames=32, stride=4),
}
# Training focuses on this many steps at the start of a recall. Later, the arm's motion tells the answer.
_FOCUS_STEPS = 8


@dataclass(frozen=True)
class Baseline:
    """A policy that `baseline` trained, with its evaluation.

    Attributes:
        folder: The checkpoint, which `robomme-data serve` takes.
        policy: The trained function from a sample to a chunk of actions.
        is_oracle: Whether the policy is given the subgoal, which can contain the answer.
        held_out: The windows of the held-out episodes. They have labels, which only an oracle reads.
        evaluation: The result of `evaluate` on those windows.
    """

    folder: Path
    policy: Callable[[Sample], ArrayLike]
    is_oracle: bool
    held_out: Windows
    evaluation: OpenLoopResult


@with_keywords(BaselineOptions)
def baseline(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    features: str | os.PathLike[str],
    subgoal: Callable[[Sample], str] | None = None,
    training: Progress | None = None,
    evaluating: Progress | None = None,
    **flags: Any,
) -> Baseline:
    """Train a small version of one of RoboMME's memory policies on cached features, and evaluate it.

    Call it again to resume. If the run is finished, that only loads and evaluates it.

    Args:
        source: A dataset's folder, name or Hub id.
        out: The folder for the checkpoint, which `robomme-data serve` takes.
        features: The name of features from `embed`, or their folder.
        subgoal: For an oracle, a function from a sample with labels to its subgoal. It replaces the
            dataset's subgoals.
        training: Is called with the steps trained in this call and their total.
        evaluating: Is called with the steps evaluated and their total.

    Returns:
        The policy, its checkpoint and its evaluation on the held-out episodes.
    """
    options = BaselineOptions(**flags)
    folder = as_path("out", out)
    history = _choose_sampler(options)
    is_oracle = options.memory in ORACLES
    if subgoal is not None and not (is_oracle and callable(subgoal)):
        raise UsageError(f"subgoal must be a function from a sample to a text, for {' or '.join(ORACLES)}")
    require_torch()
    from robomme_data.training.baselines.checkpoint import TrainedPolicy
    from robomme_data.training.baselines.training import TrainingSamples, train

    choose_device(options.device)  # A wrong device is refused here, before anything is written.
    analysis = load_analysis(source)
    windows = _load_labelled_windows(source, features, history, analysis, options, subgoal)
    trained_on, held_out = windows.split(options.validation, by="task")
    record = _make_record(options, trained_on, held_out)
    _require_enough_memory(record.settings, trained_on[0])
    _start_or_resume(folder, record)

    samples = TrainingSamples(trained_on, _find_focus_steps(analysis, trained_on), options.focus)
    train(folder, record, samples, options.device, training or no_progress)

    policy = TrainedPolicy(folder, record, options.device)
    evaluation = evaluate(
        policy, held_out, analysis, steps=options.evaluation_steps, oracle=is_oracle, progress=evaluating
    )
    report = {"oracle": is_oracle, **evaluation.as_json()}
    write_atomically(folder / EVALUATION_FILE, json.dumps(report, indent=2).encode())
    return Baseline(folder, policy, is_oracle, held_out, evaluation)


def _choose_sampler(options: BaselineOptions) -> Sampler | None:
    """Return the sampler of the history, or None for a kind of memory that has no history."""
    memory = options.memory
    default = _DEFAULT_SAMPLERS.get(memory)
    if default is None:
        if options.history is not None or options.integration is not None:
            raise UsageError(f"--memory {memory} has no history, so leave out --history and --integration")
        return None
    history = default if options.history is None else options.history
    if history.needs_pixels != default.needs_pixels:
        raise UsageError(f"--memory {memory} takes a sampler such as {default!r}, not {history!r}")
    return history


def _load_labelled_windows(
    source: str | os.PathLike[str],
    features: str | os.PathLike[str],
    history: Sampler | None,
    analysis: Analysis,
    options: BaselineOptions,
    subgoal: Callable[[Sample], str] | None,
) -> Windows:
    """Return windows that have the features of every camera, the history of one camera, and labels."""
    subgoal_key = "label." + options.memory.replace("-", "_")
    transform = None if subgoal is None else partial(_add_subgoal, subgoal_key, subgoal)
    with silence_demo_warning():
        single_frames = load_windows(source, features=features, index_only=True)
        history_camera = _order_cameras(single_frames[0], options.camera)[0]
        windows = load_windows(
            source,
            history,
            features=features,
            index_only=True,
            history_cameras=None if history is None else [history_camera],
            action_horizon=options.action_horizon,
            relative_actions=options.relative_actions,
            labels=analysis,
            transform=transform,
        )
    if options.memory == "grounded-subgoal" and subgoal_key not in windows[0]:
        raise UsageError(f"{source} has no grounded subgoals. In Python, you can give them with `subgoal=`")
    return windows


def _add_subgoal(key: str, subgoal: Callable[[Sample], str], sample: Sample) -> Sample:
    return sample | {key: subgoal(sample)}


def _order_cameras(sample: Sample, history_camera: str | None) -> list[str]:
    """Return the cameras that have features, starting with the history's camera or else the main one."""
    prefix = columns.FEATURES_PREFIX
    cameras = [key.removeprefix(prefix) for key in sample if key.startswith(prefix)]
    cameras.sort(key=rank_camera)
    if history_camera is None:
        return cameras
    if history_camera not in cameras:
        raise make_choice_error("camera with features", history_camera, cameras)
    cameras.remove(history_camera)
    return [history_camera, *cameras]


def _make_record(options: BaselineOptions, trained_on: Windows, held_out: Windows) -> BaselineRecord:
    settings = {name: options.values[name] for name in BaselineSettings.model_fields}
    if trained_on.history is not None and options.integration is None:
        settings["integration"] = "modulator"
    sample = trained_on[0]
    cameras = _order_cameras(sample, options.camera)
    buffer = trained_on.buffer(encoder=no_encoder, transform=False)
    return BaselineRecord(
        settings=BaselineSettings(**settings),
        cameras={camera: sample[columns.features(camera)].shape for camera in cameras},
        state_width=len(sample[columns.STATE]),
        action_width=sample[columns.ACTION].shape[1],
        held_out=held_out.episodes,
        buffer=json.loads(buffer.to_json()),
    )


def _require_enough_memory(settings: BaselineSettings, sample: Sample) -> None:
    """Raise `UsageError` if the model or a batch cannot fit into memory. Both estimates are lower bounds."""
    weight_count = settings.depth * 16 * settings.width**2
    # Training keeps four float32 numbers for a weight: itself, its gradient and Adam's two averages.
    model_bytes = weight_count * 4 * 4
    model = f"a model of --width {settings.width:,} and --depth {settings.depth:,}"
    require_memory(model, model_bytes, "lower them")

    arrays = [value for value in sample.values() if isinstance(value, np.ndarray)]
    numbers_per_sample = sum(array.size for array in arrays)
    # A number takes at least one byte in its sample, and four more in the float32 batch.
    batch_bytes = settings.batch_size * numbers_per_sample * 5
    require_memory(f"--batch-size {settings.batch_size:,}", batch_bytes, "lower it")


def _start_or_resume(folder: Path, record: BaselineRecord) -> None:
    """Write the record into a new or empty folder. Raise `DataError` if it has anything but this run."""
    is_empty_folder = folder.is_dir() and not any(folder.iterdir())
    if is_empty_folder or not folder.exists():
        write_atomically(folder / RECORD_FILE, record.model_dump_json(indent=2).encode())
    if differences := BaselineRecord.read(folder).describe_differences(record):
        cause = f"holds a run with {', '.join(differences)}"
        raise DataError(Problem(folder, cause, advice="Choose another --out, or delete this folder."))


def _find_focus_steps(analysis: Analysis, windows: Windows) -> list[tuple[int, int]]:
    """Return the episode and the step of the first few steps of every recall in these windows."""
    recalls = analysis.recalls[analysis.recalls["episode_index"].isin(windows.episodes)]
    spans = recalls[["episode_index", "use_start", "use_stop"]].drop_duplicates()
    focus_steps = []
    for episode, start, stop in spans.to_numpy().tolist():
        focus_steps += [(episode, step) for step in range(start, stop)[:_FOCUS_STEPS]]
    return focus_steps
