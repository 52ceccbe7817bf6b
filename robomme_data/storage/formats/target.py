"""Define `Target`, the format of one kind of output folder: how it is written, read and described.

A conversion first encodes every episode into shards and videos. The targets then arrange these in folders.

A folder's *card* is its `README.md`. Its *Croissant file* states the same facts in a standard JSON format.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import Schema, Tables
from robomme_data.core.files import Checksum
from robomme_data.core.media.video_settings import VideoSettings
from robomme_data.core.tasks.spec import TaskSpec
from robomme_data.storage.cards.facts import Column, FolderDescription
from robomme_data.storage.dataset import Folder
from robomme_data.storage.manifest import DatasetInfo
from robomme_data.storage.store import Store

CHUNK_SIZE = 1000  # A directory such as `chunk-000` holds the files of this many episodes.

# Every folder of rows has these columns.
ROW_COLUMNS = (
    Column(columns.STATE, "float", is_list=True),
    Column(columns.ACTION, "float", is_list=True),
    Column(columns.EPISODE_INDEX, "integer"),
    Column(columns.FRAME_INDEX, "integer"),
    Column(columns.TIMESTAMP, "float"),
)

# A video shows the whole episode, or only the steps after its video demonstration.
VideoSpan = Literal["episode", "execution"]

# Each item is a path within the folder, with the file's content or the checksum of an encoded file.
FolderFiles = Iterator[tuple[str, bytes | Checksum]]

_Dataset = TypeVar("_Dataset")


@dataclass(frozen=True)
class EncodedEpisode:
    """One episode after its frames have been encoded.

    Attributes:
        load_tables: Returns the states and actions.
        load_histograms: Returns the colour histograms of some frames after the video demonstration, of
            shape (cameras, 3 channels, 256 levels).
        shard: The Arrow shard, if one was encoded.
        videos: The videos, by their span and then by camera.
    """

    load_tables: Callable[[], Tables]
    load_histograms: Callable[[], NDArray[np.int64]]
    shard: Checksum | None
    videos: Mapping[VideoSpan, Mapping[str, Checksum]]

    def load_execution(self) -> Tables:
        """Return the states and actions without the steps of a video demonstration."""
        tables = self.load_tables()
        return Tables(tables.state[tables.execution_start :], tables.action[tables.execution_start :])


@dataclass
class EncodedDataset:
    """Everything that a policy folder is made from. None of it comes from an annotation or a path.

    Attributes:
        info: The facts for the manifest.
        episodes: The encoded episodes, in order.
        video: The settings with which the videos were encoded.
        specs: The task specs that the folder's card may describe.
    """

    info: DatasetInfo
    episodes: Sequence[EncodedEpisode]
    video: VideoSettings
    specs: Sequence[TaskSpec]


class TargetRefusal(NamedTuple):
    """A reason why a folder cannot be made. The caller adds the source's path to make a `Problem` of it.

    Attributes:
        cause: What is wrong.
        key: The camera or column that the cause concerns, or "".
        advice: What the user can do about it, or "".
    """

    cause: str
    key: str = ""
    advice: str = ""


class Target(ABC, Generic[_Dataset]):
    """One kind of output folder, which is made from a `_Dataset`.

    A new kind needs a subclass, an entry in `kinds.py` and in `registry.py`, and a card template that is
    named after the kind. `groot.py` is a short example.

    Attributes:
        kind: The kind, as in `kinds.py`.
        purpose: Its description in the summary of a conversion, such as "for LeRobot".
        contents: Its description on the Hub cards of its siblings, such as "Parquet and video, for openpi".
        needs: What must be encoded before the folder can be written.
        video_span: Which steps its videos show, if it needs videos.
        entry_points: The files that other readers open first. They are removed first and written last, so
            that no reader opens a half-written folder.
        hub_tag: The revision that its readers request from the Hub.
    """

    kind: ClassVar[str]
    purpose: ClassVar[str]
    contents: ClassVar[str]
    needs: ClassVar[Literal["shards", "videos"] | None]
    video_span: ClassVar[VideoSpan | None] = None
    entry_points: ClassVar[tuple[str, ...]] = ()
    hub_tag: ClassVar[str | None] = None

    @abstractmethod
    def files(self, dataset: _Dataset) -> FolderFiles:
        """Yield all files of the folder, except its card, its Croissant file and its manifest."""

    @abstractmethod
    def describe(self, dataset: _Dataset) -> FolderDescription:
        """Return the facts for the folder's card and its Croissant file."""

    def describe_loading(self, schema: Schema) -> Mapping[str, Any]:
        """Return the facts for the card's Load section, which `publish` renders from the manifest alone."""
        return {}

    def find_refusals(self, schema: Schema, video: VideoSettings) -> Iterable[TargetRefusal]:
        """Return the reasons why this folder cannot be made. This is called before any work is done."""
        return ()

    def list_early_notices(self, schema: Schema, clock: Fraction, max_rows: int) -> Iterable[str]:
        """Return what a user should know before any work is done. The longest episode has `max_rows`."""
        return ()

    def list_final_notices(self, dataset: _Dataset) -> Iterable[str]:
        """Return what a user should know once the folder is written."""
        return ()


class RowTarget(Target[_Dataset]):
    """A folder of rows. Each episode has a table, and its frames are in that table or in videos."""

    @abstractmethod
    def name_table_file(self, episode: int) -> str:
        """Return the path, within the folder, of an episode's table."""

    @abstractmethod
    def name_frames_file(self, episode: int, camera: str) -> str:
        """Return the path, within the folder, of the file with an episode's frames from one camera."""

    @abstractmethod
    def read_table(self, path: Path) -> pa.Table:
        """Return the whole table of one episode."""

    @abstractmethod
    def open_store(self, folder: Folder) -> Store:
        """Return a store that reads a folder of this kind."""

    def stored_schema(self, recorded: Schema) -> Schema:
        """Return the schema as this folder stores it, given the schema of the recordings."""
        return recorded

    def arrange_tables(self, tables: Tables, recorded: Schema) -> Tables:
        """Return recorded states and actions with their dimensions in the order of `stored_schema`."""
        return tables
