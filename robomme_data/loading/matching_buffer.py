"""Make the `HistoryBuffer` that gives a policy at rollout the inputs that it had in training."""

from collections.abc import Sequence
from dataclasses import replace

from robomme_data.core.errors import UsageError, as_flag, as_plain_scalar, as_whole_number, make_choice_error
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.rollout import EncoderArgument
from robomme_data.history.sample import Assembly, Transform
from robomme_data.loading.first_observations import read_first_observations
from robomme_data.loading.samples import SampleReader


def make_buffer(
    reader: SampleReader,
    datasets: Sequence[int],
    *,
    episodes: Sequence[int],
    encoder: EncoderArgument,
    transform: Transform | bool | None,
    dataset: str | int | None,
) -> HistoryBuffer:
    """Return the buffer for these episodes, which come from the datasets at these positions.

    `Windows.buffer` describes the other keywords.
    """
    served = _choose_datasets(reader, datasets, as_plain_scalar(dataset))
    rollout_transform = _choose_transform(reader.transform, argument=transform)
    fingerprints: dict[str, str] = {}
    for position in served:
        fingerprints |= reader.assemblies[position].robot.datasets

    first, *others = served
    if not all(_have_same_inputs(reader, first, other) for other in others):
        raise UsageError(
            "these datasets differ in their robot, cameras or clock, and a buffer serves one of them. "
            f"Pass dataset=, with a position in the list or one of: {', '.join(fingerprints)}"
        )
    assembly = reader.assemblies[first]
    feature_stores = reader.episodes.feature_stores
    record = feature_stores[first].record if feature_stores else None

    buffer = _make_buffer_without_robot(reader, assembly)
    buffer.match_dataset(replace(assembly.robot, datasets=fingerprints), record, encoder, rollout_transform)
    refs = [reader.episodes[episode] for episode in episodes]
    served_refs = [ref for ref in refs if ref.dataset in served]
    buffer.first_observations = read_first_observations(
        served_refs, with_cameras=bool(assembly.robot.cameras)
    )
    return buffer


def _choose_datasets(reader: SampleReader, datasets: Sequence[int], wanted: object) -> Sequence[int]:
    if wanted is None:
        return datasets
    names = {position: reader.episodes.stores[position].info.name for position in datasets}
    name_or_position = wanted if isinstance(wanted, str) else as_whole_number("dataset", wanted, minimum=0)
    chosen = [position for position, name in names.items() if name_or_position in (name, position)]
    if not chosen:
        raise make_choice_error(
            "dataset", wanted, [f"{name} ({position})" for position, name in names.items()]
        )
    return chosen


def _choose_transform(
    training_transform: Transform | None, *, argument: Transform | bool | None
) -> Transform | None:
    if callable(argument):
        return argument
    if argument is None and training_transform is not None:
        raise UsageError(
            "these windows have a transform, so say whether a rollout applies it too: "
            "buffer(transform=True) for a normalisation, or buffer(transform=False) for an augmentation"
        )
    return training_transform if as_flag("transform", argument) else None


def _have_same_inputs(reader: SampleReader, first: int, second: int) -> bool:
    if reader.assemblies[first] != reader.assemblies[second]:
        return False
    # Equal robots may still differ in their type, which is a part of a sample's `action_space`.
    robot = reader.assemblies[first].robot
    if robot.names_action_space and robot.action_space != reader.assemblies[second].robot.action_space:
        return False
    stores = reader.episodes.feature_stores
    return not stores or stores[first].record.frame_shapes == stores[second].record.frame_shapes


def _make_buffer_without_robot(reader: SampleReader, assembly: Assembly) -> HistoryBuffer:
    cameras_with_past_frames = set(assembly.history_cameras) - set(assembly.robot.features)
    has_frames = bool(assembly.cameras or cameras_with_past_frames)
    if has_frames and not assembly.decode:
        raise UsageError(
            "these samples hold encoded bytes, and a buffer gives pixels. To get a buffer, "
            "load the same windows without decode=False"
        )
    history = assembly.history
    if assembly.pixels and not assembly.history_cameras:
        # Without history cameras, only the sampler can tell the buffer which camera it looks at.
        history = assembly.pixels.sampler
    return HistoryBuffer(
        history,
        assembly.clock,
        cameras=assembly.cameras,
        history_cameras=assembly.history_cameras,
        image_size=reader.options.image_size,
        action_fps=assembly.clock / assembly.pace,
        fast_resize=reader.options.fast_resize,
        stride=reader.options.stride,
    )
