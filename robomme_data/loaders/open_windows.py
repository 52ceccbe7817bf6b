"""`load_windows`: checking a caller's arguments against the data."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from robomme_data.core.clocks import Clock, Number
from robomme_data.core.wording import byte_size
from robomme_data.dataset.dataset import Folder
from robomme_data.dataset.finding import locate
from robomme_data.errors import UsageError, true_or_false, whole_number
from robomme_data.history.pacing import step_after, steps_per_action
from robomme_data.history.sample import chosen_cameras, require_sampler, scoring_camera
from robomme_data.history.sampler import Sampler, Steps
from robomme_data.history.token_drop import GRID, TokenDrop
from robomme_data.kinds import ARROW, POLICY
from robomme_data.loaders.episodes import Episodes, Source
from robomme_data.loaders.labels import Labels
from robomme_data.loaders.sample_builder import SampleBuilder
from robomme_data.loaders.selection import chosen_episodes, is_several
from robomme_data.loaders.windows import Windows
from robomme_data.media.resize import ImageSize, height_and_width

_MAX_SHARE_OF_MEMORY = 0.25  # a loader holds several samples at once, so a larger one cannot be trained on
_ASSUMED_MEMORY = 16 << 30


def load_windows(
    source: Source | Sequence[Source],
    history: Sampler | None = None,
    *,
    clock: Clock = "declared",
    cameras: Iterable[str] | None = None,
    history_cameras: Iterable[str] | None = None,
    action_horizon: int = 1,
    action_fps: Number | None = None,
    stride: int = 1,
    episodes: int | slice | Iterable[int] | None = None,
    revision: str | None = None,
    labels: Labels | Sequence[Labels] | None = None,
    image_size: ImageSize | None = None,
    scaled_decode: bool = False,
    decode: bool = True,
    index_only: bool = False,
    threads: int | None = None,
) -> Windows:
    """Training samples with a history window, from a dataset's folder, name or Hub id, or a list of them.

    Args:
        history: Picks the past steps of each sample. None gives single frames.
        clock: Recorded steps a second: "declared", "sim", "video" or a number.
        cameras: Those of the current frame. The default is all.
        history_cameras: Those of the history. The default is `cameras`.
        action_horizon: Actions in each sample's chunk.
        action_fps: Thins the chunk to this rate, keeping the last action of each interval.
        stride: Makes a sample of every `stride`-th step.
        episodes: The `episode_index` values to use. They continue across several datasets.
            From the Hub, only their files are fetched.
        revision: The commit, tag or branch of a Hub id. In a list, `user/name@revision` pins each one.
        labels: `load_analysis(...)`, to add `label.*` targets and allow oracle samplers.
        image_size: A side or (height, width) to resize to, with padding.
        scaled_decode: Lets the JPEG decoder do part of the resizing. Faster, and inexact.
        decode: False gives each frame's encoded bytes.
        index_only: Leaves out all pixels, for policies that look up cached embeddings.
        threads: For decoding. The default is the cores, or one inside a DataLoader's worker.
    """
    action_horizon, stride = whole_number("action_horizon", action_horizon), whole_number("stride", stride)
    threads = None if threads is None else whole_number("threads", threads)
    size = None if image_size is None else height_and_width(image_size)
    scaled_decode = true_or_false("scaled_decode", scaled_decode)
    decode, index_only = true_or_false("decode", decode), true_or_false("index_only", index_only)
    if history is not None:
        require_sampler(history)
        if history.oracle and labels is None:
            raise UsageError(
                f"{history!r} is an oracle: pass labels=load_analysis(...), and report it as one"
            )
    if image_size is None and scaled_decode:
        raise UsageError("scaled_decode only speeds up resizing, so pass image_size too")
    if image_size is not None and not decode:
        raise UsageError("image_size needs decoded frames, so leave out decode=False")

    folders = []
    sources: Any = source if is_several(source) and isinstance(source, Iterable) else [source]
    for each in sources:
        folders.append(locate(each, *POLICY, revision=revision, fetch=False))
    opened = Episodes(folders, labels if labels is None or isinstance(labels, list | tuple) else [labels])  # type: ignore[list-item]
    rate = opened.clock(clock)

    current = chosen_cameras(cameras, opened.cameras, opened.cameras)
    past = chosen_cameras(history_cameras, current, opened.cameras)
    scoring = scoring_camera(history, past, opened.cameras) if isinstance(history, TokenDrop) else None
    past = [] if history is None or index_only else [scoring] if scoring and past else past
    current = [] if index_only else current
    shapes = {
        camera: opened.frame_shape(camera) if size is None else (*size, 3)
        for camera in [*current, *past, *([scoring] if scoring else [])]
    }
    if not decode and (current or past) and any(folder.kind != ARROW for folder in folders):
        raise UsageError(
            "decode=False needs the Arrow folder: the frames of a video have no bytes of their own"
        )
    if history is not None:
        state_bytes = 4 * len(folders[0].info.features.state_names)
        _refuse_oversized(history, rate, {camera: shapes[camera] for camera in past if decode}, state_bytes)

    action_bytes = 4 * action_horizon * len(folders[0].info.features.action_names)
    _require_room(f"a chunk of {action_horizon:,} actions", action_bytes, "lower action_horizon")

    pace = steps_per_action(rate, action_fps)
    chosen = chosen_episodes(episodes, len(opened))
    _fetch(folders, None if episodes is None else chosen)
    builder = SampleBuilder(
        episodes=opened,
        history=history,
        clock=rate,
        cameras=current,
        history_cameras=past,
        scoring_camera=scoring,
        shapes=shapes,
        image_size=size,
        pace=pace,
        action_offsets=_action_offsets(action_horizon, pace),
        decode=decode,
        scaled_decode=scaled_decode,
        threads=threads,
    )
    return Windows(builder, chosen, stride)


def _fetch(folders: Sequence[Folder], episodes: Sequence[int] | None) -> None:
    first = 0
    for folder in folders:
        own = range(first, first + len(folder.info.episodes))
        folder.fetch(
            None if episodes is None else [episode - first for episode in episodes if episode in own]
        )
        first = own.stop


def _action_offsets(horizon: int, pace: Fraction) -> Steps:
    """Actions are absolute targets, so the last of each `pace` steps stands for them all."""
    return np.array([step_after(kept, pace) - 1 for kept in range(1, horizon + 1)], np.int64)


def _refuse_oversized(
    history: Sampler, clock: Fraction, shapes: Mapping[str, tuple[int, ...]], state_bytes: int
) -> None:
    slots, slots_a_frame = history.slots(clock), GRID * GRID if isinstance(history, TokenDrop) else 1
    pixels = sum(math.prod(shape) for shape in shapes.values()) // slots_a_frame
    _require_room(
        f"one window of {history!r} has {slots:,} slots and",
        slots * (pixels + state_bytes),
        "lower its fps, or pass history_cameras or image_size",
    )


def _require_room(what: str, size: int, advice: str) -> None:
    memory = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if hasattr(os, "sysconf")
        else _ASSUMED_MEMORY
    )
    if size > _MAX_SHARE_OF_MEMORY * memory:
        raise UsageError(
            f"{what} takes {byte_size(size)}, too large for {byte_size(memory)} of memory; {advice}"
        )
