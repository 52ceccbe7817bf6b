"""`embed`: check every dataset and the disk, and only then encode."""

import math
import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Camera, Pixels
from robomme_data.core.errors import (
    DataError,
    Problem,
    UsageError,
    true_or_false,
    unknown_choice,
    whole_number,
)
from robomme_data.core.files import Checksum
from robomme_data.core.limits import MAX_FRAME_SIDE
from robomme_data.core.media.encoders import (
    MODEL,
    RESIZE,
    Encoder,
    EncoderRecord,
    Resize,
    encoded,
    settings_of,
)
from robomme_data.core.media.pretrained import DEFAULT_MODEL, PretrainedEncoder
from robomme_data.core.media.resize import ImageSize, height_and_width
from robomme_data.core.memory import require_memory
from robomme_data.core.processes import Progress, no_progress, usable_cores
from robomme_data.core.wording import byte_size
from robomme_data.history.sample import camera_names
from robomme_data.history.token_drop import GRID, PatchScorer, scored_steps
from robomme_data.pipeline.conversion.options import Share, as_path
from robomme_data.pipeline.conversion.workspace import Workspace, claim
from robomme_data.pipeline.embedding.batches import ahead, decoded
from robomme_data.pipeline.embedding.folder import FeatureWriter
from robomme_data.pipeline.targets import target_of
from robomme_data.storage import kinds
from robomme_data.storage.dataset import Folder
from robomme_data.storage.finding import best_of_each, dataset_sources, features_stem, locate
from robomme_data.storage.formats.target import RowTarget, Store

Source = str | os.PathLike[str]

_DEFAULT_GRID = 4
_MAX_DEFAULT_THREADS = 16


@dataclass(frozen=True)
class Embedding:
    """What `embed` did."""

    name: str  # as `load_windows(features=...)` takes it
    folders: list[Path]  # one for each dataset
    shapes: dict[str, tuple[int, ...]]  # by camera, of one step's features
    dtype: str
    frames: int  # that this run encoded
    seconds: float


def embed(
    source: Source | Sequence[Source],
    encoder: Encoder | Source = DEFAULT_MODEL,
    *,
    name: str | None = None,
    cameras: str | Iterable[str] | None = None,
    grid: int | None = None,
    image_size: ImageSize | None = None,
    device: str | None = None,
    batch_size: int = 32,
    threads: int | None = None,
    shard: str | None = None,
    out: Source | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Embedding:
    """Cache a frozen encoder's features of every frame, in the folder NAME_features_<name>.

    Run it again to resume, or to update after a conversion. `load_windows(features=name)` reads the result.

    Args:
        source: A dataset's folder, name or Hub id, a list of them, or an output folder for all its datasets.
        encoder: A callable from (N, H, W, 3) uint8 RGB frames to an (N, ...) array, whose dtype is kept.
            It must take any frame. Or a Hugging Face or timm model, by name or folder.
            Or "resize", with `image_size`.
        name: Tells these features from others. A callable needs one. The default is the model's name.
        cameras: The default is all.
        grid: A model's tokens are averaged to this many a side. The default is 4, and TokenDrop needs 8.
        image_size: A side or (height, width): of "resize", or of a model's input in place of its own.
        device: Where a model runs, as torch spells it. The default is a GPU where there is one.
        batch_size: The most frames in one call of the encoder.
        threads: For decoding. The default is one a core, up to 16.
        shard: "I/N" encodes one part. A run without it then finishes the folders.
        out: Where the folders go. The default is beside each dataset, and ./out for one on the Hub.
        overwrite: Encode everything again, and replace features of this name from another encoder.
        progress: Is called with the frames done and their total.
    """
    started = time.monotonic()
    progress = progress or no_progress
    batch_size, overwrite = whole_number("--batch-size", batch_size), true_or_false("overwrite", overwrite)
    threads = whole_number(
        "--threads", min(usable_cores(), _MAX_DEFAULT_THREADS) if threads is None else threads
    )
    share = Share() if shard is None else Share.parse("--shard", shard)
    if name is not None or callable(encoder):
        _require_name(name)
    stores = [_store(folder) for folder in _datasets(source)]
    chosen = [_chosen_cameras(store, camera_names(cameras)) for store in stores]
    encode, default_name = _encoder(encoder, grid, image_size, device)
    name = _require_name(name or default_name)
    records = []
    for store, own in zip(stores, chosen, strict=True):
        record = _record(encode, store, own)
        _require_room(record, store, batch_size, threads)
        records.append(record.with_probes(encode))
        if batch_size > 1:
            records[-1].require_independent_rows(encode)

    with ExitStack() as stack:
        writers = []
        own_claim = "all" if shard is None else f"{share.index}-of-{share.count}"
        for store, record, stem in zip(stores, records, _stems(stores, out), strict=True):
            workspace = Workspace(stem.parent, stem.name + kinds.suffix(kinds.features(name)), own_claim)
            stack.enter_context(claim(workspace))
            workspace.prepare()
            stack.callback(workspace.clear_scratch)
            writers.append(FeatureWriter(store, workspace, name, record))
            writers[-1].take_stock(encode, overwrite=overwrite)
        _require_disk_space(writers)
        shares = share.of(len(store.info.episodes) for store in stores)
        work = [(writer, writer.lacking(own)) for writer, own in zip(writers, shares, strict=True)]
        total = sum(
            writer.store.info.episodes[episode].length * len(writer.cameras)
            for writer, episodes in work
            for episode in episodes
        )
        done = 0

        def advance(frames: int) -> None:
            nonlocal done
            progress(done := done + frames, total)

        if total:
            advance(0)
        for writer, episodes in work:
            if episodes:
                writer.store.folder.fetch(episodes)
                writer.begin(episodes)
                _encode(writer, episodes, encode, batch_size, threads, advance)
            if shard is None:
                writer.finish()
    shapes = {camera: shape for writer in writers for camera, shape in writer.record.shapes.items()}
    paths = [writer.path for writer in writers]
    return Embedding(name, paths, shapes, writers[0].record.dtype, total, time.monotonic() - started)


def _require_name(name: object) -> str:
    if not (isinstance(name, str) and kinds.is_feature_name(name)):
        raise UsageError(
            "the features need a name such as 'dino': up to 44 letters, digits, '_', '-' and '.', "
            f"unlike the names of other folders; not {name!r}"
        )
    return name


def _datasets(source: Source | Sequence[Source]) -> list[Folder]:
    """The best policy folder of each."""
    sources = dataset_sources(source if isinstance(source, list | tuple) else [source])
    if not sources:
        raise UsageError("name at least one dataset")
    return best_of_each([locate(each, *kinds.POLICY, fetch=False) for each in sources])


def _store(folder: Folder) -> Store:
    target = target_of(folder.kind)
    assert isinstance(target, RowTarget)
    return target.store(folder)


def _stems(stores: Sequence[Store], out: Source | None) -> list[Path]:
    stems = [features_stem(store.folder) for store in stores]
    stems = stems if out is None else [as_path("out", out).absolute() / stem.name for stem in stems]
    if len(set(stems)) < len(stems):
        raise UsageError("two datasets have the same name, so their features cannot go into one folder")
    return stems


def _chosen_cameras(store: Store, wanted: list[str] | None) -> Sequence[Camera]:
    features = store.info.features
    for camera in wanted or ():
        if camera not in features.camera_names:
            raise unknown_choice(f"camera of {store.info.name}", camera, features.camera_names)
    if not (cameras := features.cameras if wanted is None else features.with_cameras(wanted).cameras):
        raise UsageError(f"there is no camera to encode in {store.info.name}")
    return cameras


def _encoder(
    given: Encoder | Source, grid: int | None, image_size: ImageSize | None, device: str | None
) -> tuple[Encoder, str]:
    """The encoder, and a name for its features."""
    size = None if image_size is None else height_and_width(image_size)
    if callable(given):
        if (grid, size, device) != (None, None, None):
            raise UsageError("grid, image_size and device are for a model given by name, not for a callable")
        return given, ""
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"encoder must be a callable, or a model's name or folder, not {given!r}")
    if size and max(size) > MAX_FRAME_SIDE:
        raise UsageError(f"--image-size must be at most {MAX_FRAME_SIDE:,} pixels a side, not {max(size):,}")
    if given == RESIZE:
        if size is None or (grid, device) != (None, None):
            raise UsageError("the encoder 'resize' needs --image-size, and takes no --grid or --device")
        return Resize(*size), RESIZE
    grid = whole_number("--grid", _DEFAULT_GRID if grid is None else grid)
    model = PretrainedEncoder.load(given, grid, size, device)
    return model, "-".join(re.findall(r"[\w.]+", model.name[:44], re.ASCII)).strip(".")


def _record(encoder: Encoder, store: Store, cameras: Sequence[Camera]) -> EncoderRecord:
    """One frame of each size shows what the encoder gives."""
    store.folder.fetch([0])
    by_size = {camera.shape: camera for camera in reversed(cameras)}
    results = {size: encoded(encoder, decoded(store, 0, camera, [0])) for size, camera in by_size.items()}
    return EncoderRecord(
        settings_of(encoder),
        np.result_type(*(result.dtype for result in results.values())).name,
        {camera.name: results[camera.shape].shape[1:] for camera in cameras},
        {camera.name: camera.shape for camera in cameras},
    )


def _require_room(record: EncoderRecord, store: Store, batch_size: int, threads: int) -> None:
    """Refuse batches that cannot fit into memory. What a model needs inside comes on top, and is unknown."""
    lengths = [episode.length for episode in store.info.episodes]
    batch = min(batch_size, max(lengths))
    waiting = min(threads * batch, sum(lengths) * len(record.shapes))  # frames that are decoded ahead
    frame = max(map(math.prod, record.frame_shapes.values()))
    features = max(map(math.prod, record.shapes.values())) * np.dtype(record.dtype).itemsize
    size = waiting * frame + 2 * batch * features
    if record.settings["type"] == RESIZE:  # it runs on those threads
        size += waiting * features
    if record.settings["type"] == MODEL:  # its input is float32, before and after normalising
        size += 2 * batch * record.settings["height"] * record.settings["width"] * 3 * 4
    what = f"encoding {store.info.name} with --batch-size {batch_size:,} and --threads {threads:,}"
    require_memory(what, size, "lower those, --image-size or --grid")


def _require_disk_space(writers: Sequence[FeatureWriter]) -> None:
    needed: Counter[int] = Counter()  # by disk
    places = {}
    for writer in writers:
        place = writer.path if writer.path.exists() else writer.path.parent
        needed[disk := place.stat().st_dev] += writer.bytes_to_add()
        places[disk] = place
    for disk, place in places.items():
        if needed[disk] > (free := shutil.disk_usage(place).free):
            cause = (
                f"not enough disk space: {byte_size(needed[disk])} is needed and {byte_size(free)} is free"
            )
            advice = "Free some, choose another disk with --out, or write less with --cameras or --grid."
            raise DataError(Problem(place, cause, advice=advice))


def _encode(
    writer: FeatureWriter,
    episodes: Sequence[int],
    encoder: Encoder,
    batch_size: int,
    threads: int,
    advance: Callable[[int], None],
) -> None:
    """A batch never spans two episodes, so that neither shards nor resuming change a byte."""
    store, on_threads = writer.store, isinstance(encoder, Resize)  # other encoders may not be thread-safe

    def spans(episode: int) -> list[range]:
        steps = range(store.info.episodes[episode].length)
        return [steps[first : first + batch_size] for first in steps[::batch_size]]

    def prepare(task: tuple[int, Camera, range]) -> tuple[Pixels, Pixels]:
        """The frames that TokenDrop scores, copied since an encoder may change its input; and all frames."""
        frames, steps = decoded(store, *task), task[2]
        scored = frames[np.isin(steps, scored_steps(steps[-1]))]
        return scored, encoder(frames) if on_threads else frames

    def features(episode: int, camera: Camera, scores: list[NDArray[np.float32]]) -> Iterator[NDArray[Any]]:
        # A frame too small for the grid has no patches, and TokenDrop refuses it on its own.
        score = PatchScorer().score if min(camera.shape[:2]) >= GRID else lambda _: np.zeros(GRID**2, "f4")
        for scored, frames in islice(batches, len(spans(episode))):
            scores += map(score, scored)
            yield frames if on_threads else writer.record.encode(encoder, camera.name, frames)
            advance(len(frames))

    tasks = ((each, camera, span) for each in episodes for camera in writer.cameras for span in spans(each))
    with closing(ahead(prepare, tasks, threads)) as batches:
        for episode in episodes:
            files: dict[str, Checksum] = {}
            for camera in writer.cameras:
                scores: list[NDArray[np.float32]] = []
                feature_file, score_file = writer.files(episode, camera)
                files |= writer.write(feature_file, features(episode, camera, scores))
                files |= writer.write(score_file, scores)
            writer.confirm(episode, files)
