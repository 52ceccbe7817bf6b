"""The public function `embed`. It checks every dataset, the memory and the disk, and only then encodes."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from robomme_data.core.episode import Camera
from robomme_data.core.errors import UsageError, make_choice_error
from robomme_data.core.media.encoders import (
    RESIZE,
    EncoderRecord,
    FrameEncoder,
    Resize,
    describe_encoder,
    run_encoder,
)
from robomme_data.core.media.pretrained import DEFAULT_MODEL, PretrainedEncoder
from robomme_data.core.options import with_keywords
from robomme_data.core.processes import Progress, count_usable_cores, no_progress
from robomme_data.pipeline.conversion.workspace import claim_workspace
from robomme_data.pipeline.embedding.encoding import FrameEncoding
from robomme_data.pipeline.embedding.feature_writer import FeatureWriter
from robomme_data.pipeline.embedding.options import (
    DEFAULT_GRID,
    MAX_DEFAULT_THREADS,
    EmbeddingOptions,
    parse_feature_name,
)
from robomme_data.pipeline.embedding.preflight import require_memory_for_batches, require_space_for_features
from robomme_data.pipeline.share import Share
from robomme_data.storage import kinds
from robomme_data.storage.finding import choose_best_folders, choose_features_stem, expand_sources, locate
from robomme_data.storage.registry import open_store
from robomme_data.storage.store import Store

_Location = str | os.PathLike[str]

_MAX_NAME_LENGTH = 44


@dataclass(frozen=True)
class Embedding:
    """The result of `embed`.

    Attributes:
        name: The name that `load_windows(features=...)` takes.
        folders: The feature folder of each dataset.
        shapes: The shape of one step's features, by camera.
        dtype: The type of the features, such as "float16".
        frames: The number of frames that this run encoded.
        seconds: The duration of this run.
    """

    name: str
    folders: list[Path]
    shapes: dict[str, tuple[int, ...]]
    dtype: str
    frames: int
    seconds: float


@with_keywords(EmbeddingOptions)
def embed(
    source: _Location | Sequence[_Location],
    encoder: FrameEncoder | _Location = DEFAULT_MODEL,
    *,
    progress: Progress | None = None,
    **flags: Any,
) -> Embedding:
    """Store a frozen encoder's features of every frame, in the folder `NAME_features_<name>`.

    Run it again to resume, or to update after a conversion. `load_windows(features=name)` reads the result.

    Args:
        source: A dataset's folder, name or Hub id, or a list of them. An output folder stands for all of
            its datasets.
        encoder: A Hugging Face or timm model, by its name or its folder. Or "resize", with `image_size`.
            Or a function from (N, H, W, 3) uint8 RGB frames to an (N, ...) array, whose dtype is kept.
            The function must accept any frame.
        progress: A function that is called with the number of frames done and their total.

    Returns:
        An `Embedding`, with the feature folder of each dataset.
    """
    started = time.monotonic()
    options = EmbeddingOptions(**flags)
    threads = options.threads or min(count_usable_cores(), MAX_DEFAULT_THREADS)
    stores = _open_datasets(source)
    cameras_by_store = [_choose_cameras(store, options.cameras) for store in stores]
    encode, default_name = _load_encoder(encoder, options)
    name = parse_feature_name("--name", options.name or default_name)
    records = [
        _try_encoder(encode, store, cameras, options.batch_size, threads)
        for store, cameras in zip(stores, cameras_by_store, strict=True)
    ]

    with ExitStack() as stack:
        paths = _choose_folders(stores, name, options.out)
        writers = []
        for store, record, path in zip(stores, records, paths, strict=True):
            workspace = stack.enter_context(claim_workspace(path.parent, path.name, options.shard))
            writer = FeatureWriter(store, workspace, name, record)
            if not options.overwrite:
                writer.keep_earlier_features(encode)
            writers.append(writer)
        require_space_for_features(writers)
        encoding = FrameEncoding(encode, options.batch_size, threads)
        frames = _fill_folders(writers, encoding, options.shard, progress or no_progress)

    return Embedding(
        name=name,
        folders=[writer.path for writer in writers],
        shapes={camera: shape for record in records for camera, shape in record.shapes.items()},
        dtype=records[0].dtype,
        frames=frames,
        seconds=time.monotonic() - started,
    )


def _open_datasets(source: _Location | Sequence[_Location]) -> list[Store]:
    """Open one policy folder of each dataset: the one whose frames are closest to the source."""
    sources = expand_sources(source if isinstance(source, list | tuple) else [source])
    if not sources:
        raise UsageError("name at least one dataset")
    folders = [locate(dataset, *kinds.POLICY, fetch=False) for dataset in sources]
    return [open_store(folder) for folder in choose_best_folders(folders)]


def _choose_cameras(store: Store, names: Sequence[str] | None) -> Sequence[Camera]:
    schema = store.info.features
    for name in names or ():
        if name not in schema.camera_names:
            raise make_choice_error(f"camera of {store.info.name}", name, schema.camera_names)
    cameras = schema.cameras if names is None else schema.with_cameras(names).cameras
    if not cameras:
        raise UsageError(f"there is no camera to encode in {store.info.name}")
    return cameras


def _load_encoder(
    encoder: FrameEncoder | _Location, options: EmbeddingOptions
) -> tuple[FrameEncoder, str | None]:
    """Return the encoder as a function, and a default name for its features if it has one."""
    has_model_options = options.grid is not None or options.device is not None
    if callable(encoder):
        if has_model_options or options.image_size:
            raise UsageError("grid, image_size and device are for a model given by name, not for a callable")
        return encoder, None
    if not isinstance(encoder, str | os.PathLike):
        raise UsageError(f"encoder must be a callable, or a model's name or folder, not {encoder!r}")
    if encoder == RESIZE:
        if has_model_options or options.image_size is None:
            raise UsageError("the encoder 'resize' needs --image-size, and takes no --grid or --device")
        return Resize(*options.image_size), RESIZE
    model = PretrainedEncoder.load(encoder, options.grid or DEFAULT_GRID, options.image_size, options.device)
    words = re.findall(r"[\w.]+", model.name[:_MAX_NAME_LENGTH], re.ASCII)
    return model, "-".join(words).strip(".")


def _try_encoder(
    encoder: FrameEncoder, store: Store, cameras: Sequence[Camera], batch_size: int, threads: int
) -> EncoderRecord:
    """Run the encoder on a few frames, and return a record of what it gives. Refuse one that is unfit."""
    store.folder.fetch([0])
    output_by_frame_shape = {}
    for camera in cameras:
        if camera.shape not in output_by_frame_shape:
            output_by_frame_shape[camera.shape] = run_encoder(encoder, store.frames(0, camera.name, [0]))
    record = EncoderRecord(
        settings=describe_encoder(encoder),
        dtype=np.result_type(*(output.dtype for output in output_by_frame_shape.values())).name,
        shapes={camera.name: output_by_frame_shape[camera.shape].shape[1:] for camera in cameras},
        frame_shapes={camera.name: camera.shape for camera in cameras},
    )
    require_memory_for_batches(record, store, batch_size, threads)
    record = record.with_probes(encoder)
    if batch_size > 1:
        record.require_independent_rows(encoder)
    return record


def _choose_folders(stores: Sequence[Store], name: str, out: Path | None) -> list[Path]:
    """Return the path of each dataset's feature folder."""
    paths = []
    for store in stores:
        stem = choose_features_stem(store.folder)
        parent = out.absolute() if out else stem.parent
        paths.append(parent / (stem.name + kinds.get_suffix(kinds.features(name))))
    if len(set(paths)) < len(paths):
        raise UsageError("two datasets have the same name, so their features cannot go into one folder")
    return paths


def _fill_folders(
    writers: Sequence[FeatureWriter], encoding: FrameEncoding, share: Share | None, progress: Progress
) -> int:
    """Encode the missing episodes of `share`, or of all, and return the number of their frames."""
    selected = (share or Share()).select(len(writer.store.info.episodes) for writer in writers)
    missing = {
        writer: writer.find_missing(episodes) for writer, episodes in zip(writers, selected, strict=True)
    }
    total = sum(writer.count_frames(episodes) for writer, episodes in missing.items())
    done = 0

    def add_frames(count: int) -> None:
        nonlocal done
        done += count
        progress(done, total)

    if total:
        progress(0, total)
    for writer, episodes in missing.items():
        if episodes:
            writer.store.folder.fetch(episodes)
            writer.begin(episodes)
            encoding.encode_episodes(writer, episodes, add_frames)
        if share is None:
            writer.finish()
    return total
