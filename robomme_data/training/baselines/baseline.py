"""`baseline`, which chooses the windows, trains a policy and evaluates it."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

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
from robomme_data.history.normalization import Normalization
from robomme_data.history.sampler import Sample, Sampler
from robomme_data.loading.windows import Windows, load_windows
from robomme_data.training.baselines.defaults import choose_sampler, choose_settings, find_format
from robomme_data.training.baselines.options import BaselineOptions
from robomme_data.training.baselines.record import (
    EVALUATION_FILE,
    ORACLES,
    RECORD_FILE,
    BaselineRecord,
    BaselineSettings,
    require_torch,
)

# Training focuses on this many steps at the start of a recall. Later, the arm's motion reveals the answer.
_FOCUS_STEPS = 8


@dataclass(frozen=True)
class Baseline:
    """A policy that `baseline` trained, with its evaluation.

    Attributes:
        folder: The checkpoint, which `robomme-data serve` takes.
        policy: The trained function from a sample to a chunk of actions. Neither is normalised.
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
    run_format = find_format(folder)
    history = choose_sampler(options, run_format)
    settings = choose_settings(options, run_format)
    is_oracle = options.memory in ORACLES
    if subgoal is not None and not (is_oracle and callable(subgoal)):
        raise UsageError(f"subgoal must be a function from a sample to a text, for {' or '.join(ORACLES)}")
    require_torch()
    from robomme_data.training.baselines.checkpoint import TrainedPolicy
    from robomme_data.training.baselines.training import train

    choose_device(options.device)  # A wrong device is refused here, before anything is written.
    analysis = load_analysis(source)
    load = _make_loader(source, features, history, analysis, options)
    subgoals = None if subgoal is None else _SubgoalAdder(options.memory, subgoal)
    windows = load(transform=subgoals)
    if options.memory == "grounded-subgoal" and "label.grounded_subgoal" not in windows[0]:
        raise UsageError(f"{source} has no grounded subgoals. In Python, you can give them with `subgoal=`")
    trained_on, held_out = windows.split(options.validation, by="task")
    normalized = trained_on.normalized()
    normalization = _get_normalization(normalized)
    wanted = _make_record(settings, options.camera, trained_on, held_out, normalization)
    if subgoals is not None:
        transform = replace(subgoals, normalization=normalization)
        normalized = load(transform=transform, episodes=trained_on.episodes).normalized(like=normalized)
    _require_enough_memory(settings, trained_on[0])
    record = _start_or_resume(folder, wanted)

    weights = _weigh_samples(analysis, normalized, options.focus)
    train(folder, record, normalized, normalization, weights, options.device, training or no_progress)

    policy = TrainedPolicy(folder, record, options.device)
    evaluation = evaluate(
        policy, held_out, analysis, steps=options.evaluation_steps, oracle=is_oracle, progress=evaluating
    )
    report = {"oracle": is_oracle, **evaluation.as_json()}
    write_atomically(folder / EVALUATION_FILE, json.dumps(report, indent=2).encode())
    return Baseline(folder, policy, is_oracle, held_out, evaluation)


def _make_loader(
    source: str | os.PathLike[str],
    features: str | os.PathLike[str],
    history: Sampler | None,
    analysis: Analysis,
    options: BaselineOptions,
) -> Callable[..., Windows]:
    """Return `load_windows` for the features of every camera, the history of one camera, and labels."""
    with silence_demo_warning():
        single_frames = load_windows(source, features=features, index_only=True)
    history_camera, *_ = _order_cameras(single_frames[0], options.camera)

    def load(**more_options: Any) -> Windows:
        with silence_demo_warning():
            return load_windows(
                source,
                history,
                features=features,
                index_only=True,
                history_cameras=None if history is None else [history_camera],
                action_horizon=options.action_horizon,
                relative_actions=options.relative_actions,
                labels=analysis,
                **more_options,
            )

    return load


@dataclass(frozen=True)
class _SubgoalAdder:
    """A transform that adds the user's subgoal to a sample.

    Attributes:
        memory: The kind of oracle, which names the subgoal's label.
        make_subgoal: The user's function. It always gets a sample in recorded units.
        normalization: The normalisation of the samples, if they have one.
    """

    memory: str
    make_subgoal: Callable[[Sample], str]
    normalization: Normalization | None = None

    def __call__(self, sample: Sample) -> Sample:
        recorded = dict(sample)
        if self.normalization is not None:
            for key, scaling in self.normalization.scalings.items():
                recorded[key] = scaling.undo(sample[key])
        label = "label." + self.memory.replace("-", "_")
        return sample | {label: self.make_subgoal(recorded)}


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


def _get_normalization(normalized: Windows) -> Normalization:
    robot = normalized.buffer(encoder=no_encoder, transform=False).robot
    assert robot is not None
    assert robot.normalization is not None
    return robot.normalization


def _make_record(
    settings: BaselineSettings,
    camera: str | None,
    trained_on: Windows,
    held_out: Windows,
    normalization: Normalization,
) -> BaselineRecord:
    sample = trained_on[0]
    cameras = _order_cameras(sample, camera)
    buffer = trained_on.buffer(encoder=no_encoder, transform=False)
    return BaselineRecord(
        settings=settings,
        cameras={name: sample[columns.features(name)].shape for name in cameras},
        state_width=len(sample[columns.STATE]),
        action_width=sample[columns.ACTION].shape[1],
        held_out=held_out.episodes,
        buffer=json.loads(buffer.to_json()),
        normalization=normalization,
    )


def _require_enough_memory(settings: BaselineSettings, sample: Sample) -> None:
    """Raise `UsageError` if the model or a batch cannot fit into memory. Both estimates are lower bounds."""
    # An action layer has two feed-forward matrices of 4 * width**2 weights each, and at least as many others.
    weight_count = settings.depth * 16 * settings.width**2
    # Training keeps four float32 numbers for a weight: itself, its gradient and Adam's two averages.
    model_bytes = weight_count * 4 * 4
    model = f"a model of --width {settings.width:,} and --depth {settings.depth:,}"
    require_memory(model, model_bytes, "decrease them")

    arrays = [value for value in sample.values() if isinstance(value, np.ndarray)]
    numbers_per_sample = sum(array.size for array in arrays)
    # A number takes at least one byte in its sample, and four more in the float32 batch.
    batch_bytes = settings.batch_size * numbers_per_sample * 5
    require_memory(f"--batch-size {settings.batch_size:,}", batch_bytes, "decrease it")


def _start_or_resume(folder: Path, wanted: BaselineRecord) -> BaselineRecord:
    """Return the folder's record, which is written if the folder is new or empty. Refuse any other run."""
    is_empty_folder = folder.is_dir() and not any(folder.iterdir())
    if is_empty_folder or not folder.exists():
        write_atomically(folder / RECORD_FILE, wanted.model_dump_json(indent=2).encode())
    stored = BaselineRecord.read(folder)
    if differences := stored.describe_differences(wanted):
        cause = f"holds a run with {', '.join(differences)}"
        raise DataError(Problem(folder, cause, advice="Choose another --out, or delete this folder."))
    return stored


def _weigh_samples(analysis: Analysis, windows: Windows, focus: float) -> NDArray[np.float64]:
    """Return each sample's probability. The share `focus` goes to the first few steps of the recalls."""
    by_episode = []
    for episode in windows.episodes:
        _, execution = windows.recorded_steps(episode)
        is_focus_step = np.zeros(execution.stop, bool)
        for recall in analysis.recalls[analysis.recalls["episode_index"] == episode].itertuples():
            stop = min(recall.use_stop, recall.use_start + _FOCUS_STEPS)
            is_focus_step[recall.use_start : stop] = True
        by_episode.append(is_focus_step[execution.start :])
    is_focus = np.concatenate(by_episode)

    uniform = np.full(len(is_focus), 1 / len(is_focus))
    if not is_focus.any():
        return uniform
    weights: NDArray[np.float64] = (1 - focus) * uniform + focus * is_focus / is_focus.sum()
    return weights
