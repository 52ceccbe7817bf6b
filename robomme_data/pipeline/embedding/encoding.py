"""Feed the encoder with batches of frames, which threads decode while it works."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Camera, Pixels
from robomme_data.core.files import Checksum
from robomme_data.core.media.encoders import FrameEncoder, Resize
from robomme_data.history.token_drop import GRID, PatchScorer, scored_steps
from robomme_data.pipeline.embedding.feature_writer import FeatureWriter
from robomme_data.storage.store import Store

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class _BatchRequest(NamedTuple):
    """The frames of one batch. It never spans two episodes, so shares and resuming change no byte."""

    episode: int
    camera: str
    steps: range


class _DecodedBatch(NamedTuple):
    """The frames of one batch, and a copy of those that TokenDrop scores. An encoder may change its input."""

    frames: Pixels
    scored_frames: Pixels


@dataclass(frozen=True)
class FrameEncoding:
    """An encoder, with the size of its batches and the number of threads that decode them."""

    encoder: FrameEncoder
    batch_size: int
    threads: int

    def encode_episodes(
        self, writer: FeatureWriter, episodes: Sequence[int], add_frames: Callable[[int], None]
    ) -> None:
        """Write the features and patch scores of these episodes. Call `add_frames` after each batch."""
        requests = self._request_batches(writer, episodes)
        with closing(prefetch(partial(self._decode, writer.store), requests, self.threads)) as batches:
            for episode in episodes:
                batch_count = len(self._split_steps(writer.store, episode))
                files: dict[str, Checksum] = {}
                for camera in writer.cameras:
                    camera_batches = islice(batches, batch_count)
                    files |= self._write_camera(writer, episode, camera, camera_batches, add_frames)
                writer.confirm(episode, files)

    @property
    def _encodes_on_threads(self) -> bool:
        return isinstance(self.encoder, Resize)  # Any other encoder may not be thread-safe.

    def _split_steps(self, store: Store, episode: int) -> list[range]:
        steps = range(store.info.episodes[episode].length)
        return [steps[first : first + self.batch_size] for first in steps[:: self.batch_size]]

    def _request_batches(self, writer: FeatureWriter, episodes: Sequence[int]) -> Iterator[_BatchRequest]:
        for episode in episodes:
            for camera in writer.cameras:
                for steps in self._split_steps(writer.store, episode):
                    yield _BatchRequest(episode, camera.name, steps)

    def _decode(self, store: Store, request: _BatchRequest) -> _DecodedBatch:
        frames = store.frames(request.episode, request.camera, request.steps)
        is_scored = np.isin(request.steps, scored_steps(request.steps[-1]))
        scored_frames = frames[is_scored]
        if self._encodes_on_threads:
            frames = self.encoder(frames)
        return _DecodedBatch(frames, scored_frames)

    def _write_camera(
        self,
        writer: FeatureWriter,
        episode: int,
        camera: Camera,
        batches: Iterable[_DecodedBatch],
        add_frames: Callable[[int], None],
    ) -> dict[str, Checksum]:
        """Write the two arrays of one camera, and return their checksums by their names."""
        score = _make_scorer(camera)
        scores: list[NDArray[np.float32]] = []

        def encode_batches() -> Iterator[NDArray[Any]]:
            for batch in batches:
                scores.extend(map(score, batch.scored_frames))
                if self._encodes_on_threads:
                    yield batch.frames
                else:
                    yield writer.record.encode(self.encoder, camera.name, batch.frames)
                add_frames(len(batch.frames))

        feature_file, score_file = writer.describe_files(episode, camera)
        feature_checksum = writer.write_array(feature_file, encode_batches())
        score_checksum = writer.write_array(score_file, scores)
        return {feature_file.name: feature_checksum, score_file.name: score_checksum}


def _make_scorer(camera: Camera) -> Callable[[Pixels], NDArray[np.float32]]:
    """Return a function that gives TokenDrop's patch scores of an episode's frames, in order."""
    if min(camera.height, camera.width) < GRID:  # Such frames have no patches, and TokenDrop refuses them.
        return lambda frame: np.zeros(GRID * GRID, np.float32)
    return PatchScorer().score


def prefetch(
    work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int
) -> Generator[_Result, None, None]:
    """Yield `work(item)` for each item in order. A thread stays one item ahead, to bound the memory."""
    remaining = iter(items)
    pool = ThreadPoolExecutor(threads, "robomme-data-decode")
    try:
        pending = deque(pool.submit(work, item) for item in islice(remaining, threads))
        while pending:
            result = pending.popleft().result()
            pending.extend(pool.submit(work, item) for item in islice(remaining, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)
