"""`Target`: one kind of output folder, with how it is written, read and described."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import Schema, Tables
from robomme_data.core.files import Checksum
from robomme_data.core.media.video_settings import VideoSettings
from robomme_data.core.tasks.spec import TaskSpec
from robomme_data.storage.cards.facts import Column, Description
from robomme_data.storage.dataset import Folder
from robomme_data.storage.manifest import DatasetInfo
from robomme_data.storage.store import Store

CHUNK_SIZE = 1000  # files to a directory

# What a video shows: the whole episode, or only what follows its video demonstration.
VideoSpan = Literal["episode", "execution"]

# Each file of a folder by its path there: new content, or a file that is encoded already.
FolderFiles = Iterator[tuple[str, bytes | Checksum]]


@dataclass(frozen=True)
class EncodedEpisode:
    tables: Callable[[], Tables]
    histograms: Callable[[], NDArray[np.int64]]  # (camera, channel, level), of the execution
    shard: Checksum | None
    videos: Mapping[VideoSpan, Mapping[str, Checksum]]  # then by camera

    def execution(self) -> Tables:
        """Return the tables without the steps of a video demonstration."""
        whole = self.tables()
        return Tables(whole.state[whole.execution_start :], whole.action[whole.execution_start :])


@dataclass
class EncodedDataset:
    """All that a policy folder is made from. None of it comes from an annotation or a path."""

    info: DatasetInfo
    episodes: Sequence[EncodedEpisode]
    video: VideoSettings
    specs: Sequence[TaskSpec]  # those that its card may tell of


_Dataset = TypeVar("_Dataset")


class Target(ABC, Generic[_Dataset]):
    """A new one also needs a card template of its kind's name, and a line in `kinds.py` and `targets.py`."""

    kind: ClassVar[str]
    purpose: ClassVar[str]  # for the summary of a conversion
    contents: ClassVar[str]  # for the list of siblings on the Hub
    needs: ClassVar[Literal["shards", "videos"] | None]  # what must be encoded for it
    video_span: ClassVar[VideoSpan | None] = None  # where it needs videos
    entry_points: ClassVar[tuple[str, ...]] = ()  # what other readers open first: removed first, written last
    hub_tag: ClassVar[str | None] = None  # the revision that its readers ask the Hub for

    @abstractmethod
    def files(self, dataset: _Dataset) -> FolderFiles:
        """All but its documents and its manifest."""

    @abstractmethod
    def describe(self, dataset: _Dataset) -> Description:
        """For its card and its Croissant file."""

    def describe_loading(self, features: Schema) -> Mapping[str, Any]:
        """For the Load section of its card, which `publish` renders again from the manifest alone."""
        return {}

    def refusals(self, features: Schema, video: VideoSettings) -> Iterable[tuple[str, str, str]]:
        """Why it cannot be made, as the cause, key and advice of each problem. Asked before any work."""
        return ()

    def cautions(self, features: Schema, clock: Fraction, longest: int) -> Iterable[str]:
        """What a user should hear before any work. `longest` counts the rows of the longest episode."""
        return ()

    def notices(self, dataset: _Dataset) -> Iterable[str]:
        """What a user should hear once it is made."""
        return ()


class RowTarget(Target[_Dataset]):
    """One that holds rows: a table for each episode, with its frames in it or beside it."""

    @abstractmethod
    def table_name(self, episode: int) -> str: ...

    @abstractmethod
    def frames_name(self, episode: int, camera: str) -> str: ...

    @abstractmethod
    def read_table(self, path: Path) -> pa.Table: ...

    @abstractmethod
    def store(self, folder: Folder) -> Store: ...

    def stored_schema(self, recorded: Schema) -> Schema:
        return recorded

    def arranged(self, recorded: Tables, features: Schema) -> Tables:
        """State and action as its columns hold them."""
        return recorded


ROW_COLUMNS = (  # that every folder of rows has
    *(Column(name, "float", is_list=True) for name in (columns.STATE, columns.ACTION)),
    *(Column(name, "integer") for name in (columns.EPISODE_INDEX, columns.FRAME_INDEX)),
    Column(columns.TIMESTAMP, "float"),
)
