"""`load_windows`: open converted datasets as training samples with a history window."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from robomme_data.core.arguments import check_options
from robomme_data.core.clocks import Clock, Number
from robomme_data.core.errors import UsageError
from robomme_data.core.media.resize import ImageSize
from robomme_data.history.sample import Transform
from robomme_data.history.sampler import Sampler
from robomme_data.loading.cameras import warn_of_unsent_camera
from robomme_data.loading.episodes import DatasetLabels, Episodes, Locations
from robomme_data.loading.instructions import Epoch
from robomme_data.loading.options import WindowOptions
from robomme_data.loading.relative_actions import require_joint_targets
from robomme_data.loading.samples import SampleReader
from robomme_data.loading.selection import choose_episodes
from robomme_data.loading.window_dataset import Windows

__all__ = ["Windows", "load_windows"]


def load_windows(
    source: Locations,
    history: Sampler | None = None,
    *,
    clock: Clock = "declared",
    cameras: Iterable[str] | None = None,
    history_cameras: Iterable[str] | None = None,
    action_horizon: int = 1,
    action_fps: Number | None = None,
    future: int | Iterable[int] | None = None,
    stride: int = 1,
    episodes: int | slice | Iterable[int] | None = None,
    revision: str | None = None,
    labels: DatasetLabels | Sequence[DatasetLabels] | None = None,
    image_size: ImageSize | None = None,
    decode: bool = True,
    index_only: bool = False,
    threads: int | None = None,
    columns: Iterable[str] | None = None,
    past_actions: bool = False,
    action_columns: Iterable[str] | None = None,
    relative_actions: bool | Iterable[int] = False,
    features: Locations | None = None,
    instructions: Literal["seen", "unseen"] | None = None,
    seed: int = 0,
    pad_to: int | None = None,
    camera_names: Mapping[str, str] | None = None,
    transform: Transform | None = None,
    fast_resize: bool = False,
    cache_mb: int = 256,
) -> Windows:
    """Open converted datasets as training samples, each with a window of past steps.

    A window that would take more than a quarter of the machine's memory is refused. In every argument,
    NumPy's numbers and arrays, and whole floats such as 30.0, mean the same as Python's own.

    Args:
        source: A dataset's folder, name or Hub id, or a list of them to join. An output folder gives all its
            datasets, ordered by name. A dataset with several folders is read once, preferably as Arrow.
        history: The sampler that picks the past steps of each sample. None gives single frames.
        clock: Recorded steps per second: "declared", "sim", "video", or a number such as 15 or "50/3".
        cameras: The cameras of the current step. The default is all.
        history_cameras: The cameras of the history. The default is `cameras`. With `features`, it is the
            cameras that have features.
        action_horizon: The number of actions in each sample's chunk.
        action_fps: Reduces the chunk to this rate, by keeping the last action of each interval. This is
            refused unless the actions are absolute.
        future: Adds targets from this many recorded steps ahead, such as [8, 16]: `future.state`,
            `future.mask`, and `future.images.<camera>` for the `cameras`. A camera with `features` gives
            `future.features.<camera>` instead. After the episode's end, and for a sample in a video
            demonstration, they are zero and `future.mask` is false. Never pass any of them to a policy.
        stride: Makes a sample of every `stride`-th step.
        episodes: The `episode_index` values to use: one, several or a slice. They continue across joined
            datasets. From the Hub, only the files of these episodes are fetched.
        revision: The commit, tag or branch of a Hub id. In a list, write `user/name@revision` for each.
        labels: `load_analysis(...)`, or a list with one for each dataset. It adds the `label.*` targets,
            allows oracle samplers, and tells `split` the scene seeds.
        image_size: A side or (height, width) to resize frames to, with black padding as in openpi's client.
            It changes neither depth maps nor intrinsics.
        decode: False gives each frame's encoded bytes, for a GPU decoder, with `b""` for padding.
        index_only: Leaves out all pixels, for policies that look up embeddings in a separate cache.
        threads: How many threads decode. The default is the cores, up to 8, or one in a DataLoader's worker.
        columns: Further `observation.*` columns of the Arrow folder, for the current step and the history.
        past_actions: Adds `history.action`, the recorded actions of the picked steps before the current one.
            With `action_fps`, a slot has the first action of its step's chunk, once that action has ended.
            For RoboMME it has the action that led to its step, at any rate.
        action_columns: The columns to join side by side in `action`, such as ["action.pose.left", "action"].
        relative_actions: True subtracts the current state from the joint targets. Grippers and poses stay
            absolute. If the names do not identify the joints, list their positions in the column `action`.
            It is refused if the actions are deltas already.
        features: The name of features from `embed`, which replace the history images.
        instructions: "seen" or "unseen" draws each sample's `task` from those paraphrases.
        seed: The random seed of that draw, which also depends on the epoch and the sample's episode and step.
        pad_to: Pads state and action with zeros to this width, and allows different robots to be joined.
            If a dataset's actions are deltas, it also adds `action_space` to each sample.
        camera_names: Renames cameras, as {old: new}. The other arguments then take the new names.
        transform: A function from a sample to a sample, which is applied last. It may change arrays in place.
        fast_resize: Resizes about three times as fast, and needs the extra `resize`. A fifth of the values
            differ from the default's by one level. The matching buffer gives the same pixels.
        cache_mb: The megabytes of decoded frames that each process may keep while episodes are read in order.
    """
    options = check_options(
        WindowOptions,
        history=history,
        clock=clock,
        cameras=cameras,
        history_cameras=history_cameras,
        action_horizon=action_horizon,
        action_fps=action_fps,
        future=future,
        stride=stride,
        image_size=image_size,
        decode=decode,
        index_only=index_only,
        threads=threads,
        columns=columns,
        past_actions=past_actions,
        action_columns=action_columns,
        relative_actions=relative_actions,
        instructions=instructions,
        seed=seed,
        pad_to=pad_to,
        camera_names=camera_names,
        transform=transform,
        fast_resize=fast_resize,
        cache_mb=cache_mb,
    )
    if history is not None and history.oracle and labels is None:
        raise UsageError(f"{history!r} is an oracle: pass labels=load_analysis(...), and report it as one")

    all_episodes = Episodes.find(source, revision, labels, features)
    reader = SampleReader(all_episodes, options, Epoch())
    chosen = choose_episodes(episodes, len(all_episodes))
    all_episodes.fetch(None if episodes is None else chosen)

    # These checks read the episodes' files, so they come after the download.
    if options.relative_actions is True:
        require_joint_targets(all_episodes, chosen)
    if options.instructions is not None:
        reader.instructions.require_paraphrases(chosen)
    warn_of_unsent_camera(all_episodes, reader.assemblies)
    return Windows(reader, chosen)
