"""What windows say about themselves: the reach of their history, and a camera that an evaluator lacks."""

import warnings
from collections.abc import Sequence

from robomme_data.core.episode import ROBOTWIN_CAMERAS
from robomme_data.core.wording import counted
from robomme_data.history.sampler import Sampler
from robomme_data.loading.samples import SampleReader
from robomme_data.storage.manifest import DatasetInfo

_FRONT_CAMERA = ROBOTWIN_CAMERAS["front_camera"]


def describe_history(reader: SampleReader, episodes: Sequence[int]) -> str:
    """Give the slots and the reach of the history, for the longest episode and on its clock."""
    longest = max(episodes, key=lambda episode: reader.episodes[episode].info.length)
    assembly = reader.assemblies[reader.episodes[longest].dataset]
    history, clock = assembly.history, assembly.clock
    if history is None:
        return "no history"
    span, reach = history.span(clock), "reaching back"
    if span is None:
        span, reach = _reach_at_the_end(reader, history, longest), "reaching back up to"
    slots = counted(history.slots(clock), "slot") + (", oracle" if history.oracle else "")
    return f"{history!r}: {slots}, {reach} {counted(span, 'step')} = {float(span / clock):.1f} s"


def _reach_at_the_end(reader: SampleReader, history: Sampler, episode: int) -> int:
    """Count the steps that the last window reaches back. No data is read for a repr."""
    info = reader.episodes[episode].info
    last = info.length - 1
    if history.reads_episode or last < info.execution_start:
        return last
    steps = reader.history_steps(episode, last)
    return last - int(steps[steps >= 0].min(initial=last))


def warn_of_unsent_camera(reader: SampleReader) -> None:
    """Say before training that a policy with RMBench's front camera cannot be served to its evaluator."""
    for store, assembly in zip(reader.episodes.stores, reader.assemblies, strict=True):
        if _FRONT_CAMERA in assembly.robot.cameras.values() and _records_front_camera(store.info):
            warnings.warn(
                f"these samples use {_FRONT_CAMERA} of {store.info.name}, which in RMBench's recordings is "
                f"the front camera. RMBench's present evaluator, through XPolicyLab, does not send that "
                f"camera, so `serve` refuses such a policy there. cameras=[...] leaves it out.",
                stacklevel=3,
            )
            return


def _records_front_camera(info: DatasetInfo) -> bool:
    if info.synthetic or info.features.robot_type != "dual_arm":
        return False
    # For a robot without a front camera, RMBench stores the observer's view under that name. That view is
    # sent, and it is the only one without matrices.
    with_matrices = {extra.camera for extra in info.features.extras if extra.camera}
    return not with_matrices or _FRONT_CAMERA in with_matrices
