"""Choose the `Normalization` of each joined dataset, for `Windows.normalized`.

Datasets are of one robot if they have the same robot type and action type, and the same names of state and
action. They share one normalisation, so that one buffer serves them all. Different robots never share one,
since the same dimension may be a gripper in one robot and a shoulder in another.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from fractions import Fraction
from typing import Any, NamedTuple, get_args

import numpy as np

from robomme_data.core import columns
from robomme_data.core.errors import UsageError, as_plain_scalar, make_choice_error
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.normalization import Normalization, NormalizationKind, Scaling
from robomme_data.history.robot import Robot
from robomme_data.loading.options import WindowOptions
from robomme_data.loading.samples import SampleReader
from robomme_data.loading.statistics import compute_statistics


class _Reference(NamedTuple):
    """A normalised robot of the argument `like`, and how many recorded steps each of its actions covers."""

    robot: Robot
    pace: Fraction
    normalization: Normalization


def add_normalization(
    reader: SampleReader, steps_by_episode: Mapping[int, range], kind: NormalizationKind | None, like: object
) -> WindowOptions:
    """Return the reader's options with a normalisation for each dataset.

    Args:
        reader: The reader of the windows to normalise.
        steps_by_episode: The steps at which those windows have samples.
        kind: As for `Windows.normalized`.
        like: The reader of normalised windows, or a normalised buffer. None measures the statistics.
    """
    if reader.options.normalization is not None:
        raise UsageError("these windows are already normalised; call normalized() on the original windows")
    kinds = get_args(NormalizationKind)
    if kind is not None and as_plain_scalar(kind) not in kinds:
        raise make_choice_error("kind of normalisation", kind, kinds)

    if like is None:
        by_dataset = _measure_each_robot(reader, steps_by_episode, as_plain_scalar(kind) or "standard")
    else:
        references = _list_references(like, kind, reader.options.action_horizon)
        datasets = {reader.episodes[episode].dataset for episode in steps_by_episode}
        by_dataset = {dataset: _copy_normalization(reader, dataset, references) for dataset in datasets}
    stored = {dataset: asdict(by_dataset[dataset]) for dataset in sorted(by_dataset)}
    return reader.options.model_copy(update={"normalization": stored})


def _is_same_robot(first: Robot, second: Robot) -> bool:
    has_same_names = first.state_names == second.state_names and first.action_names == second.action_names
    # Names such as "joint_0" fit many robots, and both targets and deltas.
    return has_same_names and first.action_space == second.action_space


def _measure_each_robot(
    reader: SampleReader, steps_by_episode: Mapping[int, range], kind: NormalizationKind
) -> dict[int, Normalization]:
    """Return the normalisation of each dataset whose robot has episodes in these windows."""
    robots = [assembly.robot for assembly in reader.assemblies]
    by_dataset: dict[int, Normalization] = {}
    for dataset, robot in enumerate(robots):
        if dataset in by_dataset:
            continue
        datasets_of_robot = {other for other in range(len(robots)) if _is_same_robot(robot, robots[other])}
        steps_of_robot = {
            episode: steps
            for episode, steps in steps_by_episode.items()
            if reader.episodes[episode].dataset in datasets_of_robot
        }
        if steps_of_robot:
            normalization = _measure_robot(reader, robot, steps_of_robot, kind)
            by_dataset |= dict.fromkeys(datasets_of_robot, normalization)
    return by_dataset


def _measure_robot(
    reader: SampleReader, robot: Robot, steps_by_episode: Mapping[int, range], kind: NormalizationKind
) -> Normalization:
    if not any(steps_by_episode.values()):
        raise UsageError(f"these windows have no sample of {', '.join(robot.datasets)} to take statistics of")
    statistics = compute_statistics(reader, steps_by_episode, exact=False)
    scalings = {
        key: _make_scaling(statistics[key], kind, width) for key, width in robot.normalized_widths.items()
    }
    if robot.past_actions and not robot.relative:
        # Both keys then hold recorded actions, and one action should give the same numbers in both.
        scalings[columns.HISTORY_ACTION] = scalings[columns.ACTION]
    return Normalization(kind, scalings)


def _make_scaling(statistics: Mapping[str, list[Any]], kind: NormalizationKind, width: int) -> Scaling:
    """Return the scaling of the first `width` dimensions. The others are the padding of `pad_to`."""
    unpadded = {name: np.array(values[:width]) for name, values in statistics.items()}
    if kind == "standard":
        center = unpadded["mean"]
        scale = unpadded["std"]
    else:
        center = (unpadded["q99"] + unpadded["q01"]) / 2
        scale = (unpadded["q99"] - unpadded["q01"]) / 2
    # Samples are float32. Storing the numbers at that precision makes the JSON show exactly what is used.
    return Scaling(tuple(center.astype(np.float32).tolist()), tuple(scale.astype(np.float32).tolist()))


def _list_references(like: object, kind: NormalizationKind | None, action_horizon: int) -> list[_Reference]:
    """Return the normalised robots of the argument `like`. Refuse another kind or another horizon."""
    if isinstance(like, HistoryBuffer):
        robots_and_paces = [(like.robot or Robot(), like.pace)]
    elif isinstance(like, SampleReader):
        robots_and_paces = [(assembly.robot, assembly.pace) for assembly in like.assemblies]
    else:
        raise UsageError(f"like takes normalised windows or their buffer, not a {type(like).__name__}")

    references = [
        _Reference(robot, pace, robot.normalization)
        for robot, pace in robots_and_paces
        if robot.normalization
    ]
    if not references:
        raise UsageError("like is not normalised; pass the result of normalized(), or its buffer")
    reference_kind = references[0].normalization.kind  # All robots of one loader have the same kind.
    if kind not in (None, reference_kind):
        raise UsageError(f"like is normalised by {reference_kind!r}, not by {kind!r}; leave out the kind")
    if isinstance(like, SampleReader) and like.options.action_horizon != action_horizon:
        raise UsageError("like was loaded with another action_horizon; load both with the same options")
    return references


def _copy_normalization(
    reader: SampleReader, dataset: int, references: Sequence[_Reference]
) -> Normalization:
    """Return the normalisation of the reference that has this dataset's robot and its action options."""
    assembly = reader.assemblies[dataset]
    robot = assembly.robot
    # The names of an action depend on `action_columns`, so that option must agree before robots are compared.
    if any(reference.robot.action_columns != robot.action_columns for reference in references):
        raise UsageError("like was loaded with other action_columns; load both with the same options")

    differing_options: list[str] = []
    for reference in references:
        if _is_same_robot(robot, reference.robot):
            differing_options = _list_differing_options(robot, assembly.pace, reference)
            if not differing_options:
                return reference.normalization
    if differing_options:
        raise UsageError(
            f"like differs in {' and '.join(differing_options)}; load both with the same options"
        )
    raise UsageError(
        f"like has no statistics of the robot of {', '.join(robot.datasets)}: none of its episodes has the "
        "same robot type, state, action and action type. If the windows come from a split, use by='task'"
    )


def _list_differing_options(robot: Robot, pace: Fraction, reference: _Reference) -> list[str]:
    agreement = {
        "relative_actions": robot.relative == reference.robot.relative,
        "past_actions": robot.past_actions == reference.robot.past_actions,
        "action_fps": pace == reference.pace,
    }
    return [option for option, agrees in agreement.items() if not agrees]
