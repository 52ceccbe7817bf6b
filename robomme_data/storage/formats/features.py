"""A feature folder, which `embed` writes. For each episode and camera it has two `.npy` files:

data/features.cam_head/chunk-000/episode-000000.npy    (steps, ...): the encoder's output
data/scores.cam_head/chunk-000/episode-000000.npy      (scored steps, 64): TokenDrop's patch scores
"""

import io
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.media.encoders import EncoderRecord
from robomme_data.history.token_drop import GRID, scored_steps
from robomme_data.storage.array_files import ArrayFile
from robomme_data.storage.cards.facts import FolderDescription, Table
from robomme_data.storage.dataset import EMBED_AGAIN, READ_FROM, Folder
from robomme_data.storage.finding import locate_features
from robomme_data.storage.formats.target import CHUNK_SIZE, FolderFiles, Target
from robomme_data.storage.kinds import FEATURES
from robomme_data.storage.manifest import MANIFEST_FILE, Manifest
from robomme_data.storage.store import FolderReader

ENCODER = "encoder"  # The manifest's options store the `EncoderRecord` under this key.
FILE_PATTERN = "data/*/chunk-*/episode-*.npy"

_TOKENS_PER_STEP = GRID * GRID


def map_array(array_file: ArrayFile, path: Path) -> np.memmap[Any, Any]:
    """Map the array at `path`. Raise `DataError` if it is damaged, or has another shape or dtype."""
    try:
        array: np.memmap[Any, Any] = np.lib.format.open_memmap(path, "r")
    except Exception as error:  # NumPy raises many kinds of error for a damaged header.
        raise DataError(Problem(path, f"damaged array ({error})", advice=EMBED_AGAIN)) from error
    if array.shape != array_file.shape or array.dtype.name != array_file.dtype:
        cause = f"holds {array.dtype} {array.shape}, not {array_file.dtype} {array_file.shape}"
        raise DataError(Problem(path, cause, advice=EMBED_AGAIN))
    return array


class CameraFiles(NamedTuple):
    """The two files of one episode and camera."""

    features: ArrayFile
    scores: ArrayFile


def list_camera_files(record: EncoderRecord, episode: int, length: int, camera: str) -> CameraFiles:
    """Return the files that an episode of `length` steps has for one camera."""
    ending = f"{camera}/chunk-{episode // CHUNK_SIZE:03d}/episode-{episode:06d}.npy"
    scores_shape = (len(scored_steps(length - 1)), _TOKENS_PER_STEP)
    return CameraFiles(
        features=ArrayFile(f"data/features.{ending}", (length, *record.shapes[camera]), record.dtype),
        scores=ArrayFile(f"data/scores.{ending}", scores_shape, "float32"),
    )


def read_encoder_record(folder: Folder) -> EncoderRecord:
    """Return the record of the encoder that made a feature folder."""
    try:
        return EncoderRecord.from_dict(folder.manifest.options.get(ENCODER))
    except UsageError as error:
        advice = "Delete the folder and embed again."
        raise DataError(Problem(folder.path / MANIFEST_FILE, str(error), advice=advice)) from error


class FeatureTarget(Target[Manifest]):
    """The target for a feature folder. `embed` writes the arrays, and passes a manifest that lists them."""

    kind = FEATURES
    purpose = "for load_windows(features=...)"
    contents = "an encoder's features of the frames"
    needs = None

    def files(self, dataset: Manifest) -> FolderFiles:
        return iter(dataset.files.items())

    def describe(self, dataset: Manifest) -> FolderDescription:
        template_facts = {
            "record": EncoderRecord.from_dict(dataset.options[ENCODER]),
            "read_from": dataset.options[READ_FROM]["kind"],
        }
        return FolderDescription(
            dataset.dataset,
            specs=[],
            tables=[Table("arrays", FILE_PATTERN, [])],
            media_type="application/x-npy",
            template_facts=template_facts,
        )


def open_features(frames: Folder, features: object) -> "FeatureStore":
    """Open a policy folder's features by their name, path or Hub id. Features of other frames are refused."""
    return FeatureStore(locate_features(frames, features))


class FeatureStore(FolderReader):
    """Random access to a feature folder. Steps may come in any order, and a negative step gives zeros.

    Attributes:
        record: The record of the encoder that made the features.
    """

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        self.record = read_encoder_record(folder)

    def rows(
        self, episode: int, camera: str, steps: ArrayLike, out: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        """Return the features at `steps`, of shape (len(steps), *record.shapes[camera]).

        If `out` is given, it is filled and returned. It must be C-contiguous, with that shape and dtype.
        """
        step_array = np.asarray(steps, np.int64)
        shape = (len(step_array), *self.record.shapes[camera])
        if out is None:
            out = np.empty(shape, self.record.dtype)
        elif out.shape != shape or out.dtype != self.record.dtype:
            raise ValueError(f"out must be {self.record.dtype} {shape}, not {out.dtype} {out.shape}")
        self._read_rows(episode, camera, step_array, out)
        return out

    def tokens(self, episode: int, camera: str, steps: ArrayLike, positions: ArrayLike) -> NDArray[Any]:
        """Return one token for each step, of shape (len(steps), D). `positions` count within the 8x8 grid."""
        step_array = np.asarray(steps, np.int64)
        token_indices = step_array * _TOKENS_PER_STEP + np.asarray(positions, np.int64)
        token_indices[step_array < 0] = -1
        tokens = np.empty((len(step_array), self.record.token_width(camera)), self.record.dtype)
        self._read_rows(episode, camera, token_indices, tokens)
        return tokens

    def scores(self, episode: int, camera: str) -> NDArray[np.float32]:
        """Return TokenDrop's patch scores, which were computed from the frames at their recorded size."""
        scores_file = self._list_files(episode, camera).scores
        return np.array(map_array(scores_file, self.file(scores_file.name)))

    def _list_files(self, episode: int, camera: str) -> CameraFiles:
        return list_camera_files(self.record, episode, self.info.episodes[episode].length, camera)

    def _read_rows(self, episode: int, camera: str, indices: NDArray[np.int64], out: NDArray[Any]) -> None:
        self.require_unchanged()
        array_file = self._list_files(episode, camera).features
        # Another version of NumPy may have written a header of another size.
        header_size = self.folder.manifest.files[array_file.name].size - array_file.nbytes
        with self._open_complete_file(array_file.name) as file:
            try:
                array_file.read_rows(file, header_size, indices, out)
            except EOFError as error:
                raise DataError(Problem(Path(file.name), "was cut short", advice=EMBED_AGAIN)) from error

    def _open_complete_file(self, name: str) -> io.FileIO:
        # `self.file` makes the same check, and explains a fault. It is too slow to call for every sample.
        path = f"{self.folder.path}/{name}"
        try:
            is_complete = os.stat(path).st_size == self.folder.manifest.files[name].size  # noqa: PTH116
        except OSError:
            is_complete = False
        return io.FileIO(path if is_complete else self.file(name))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder,)
