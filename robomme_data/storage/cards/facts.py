"""Collect the facts about one folder that both its card and its Croissant file state."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from robomme_data.core.files import Checksum
from robomme_data.core.tasks.spec import TaskSpec
from robomme_data.core.wording import make_printable
from robomme_data.storage.cards.authorship import Authorship
from robomme_data.storage.cards.citations import list_citations
from robomme_data.storage.kinds import ANALYSIS, get_suffix, holds_answers
from robomme_data.storage.manifest import DatasetInfo, compute_fingerprint

_SOURCE_FORMATS = {
    "hdf5": "HDF5 files",
    "lerobot": "a LeRobot dataset",
    "custom": "the author's files, read by their own code",
}
# The Hub's size categories: the first is for fewer than 1,000 rows, and each next one for ten times as many.
_SIZE_CATEGORIES = (
    "n<1K",
    "1K<n<10K",
    "10K<n<100K",
    "100K<n<1M",
    "1M<n<10M",
    "10M<n<100M",
    "100M<n<1B",
    "1B<n<10B",
)
_DTYPES = {pa.string(): "text", pa.bool_(): "boolean", pa.int64(): "integer", pa.float64(): "float"}


@dataclass(frozen=True)
class Column:
    """A column of a table. Its `dtype` is "image", "text", "boolean", "integer" or "float"."""

    name: str
    dtype: str
    is_list: bool = False


def list_croissant_columns(schema: pa.Schema) -> list[Column]:
    """Return the columns that Croissant can describe: single values or flat lists, with a simple name."""
    columns = []
    for arrow_field in schema:
        is_list = pa.types.is_list(arrow_field.type)
        value_type = arrow_field.type.value_type if is_list else arrow_field.type
        has_simple_name = re.fullmatch(r"[\w.-]+", arrow_field.name, re.ASCII)
        if value_type in _DTYPES and has_simple_name:
            columns.append(Column(arrow_field.name, _DTYPES[value_type], is_list))
    return columns


@dataclass(frozen=True)
class Table:
    """A set of files with the same columns.

    Attributes:
        name: The name of its config in `datasets.load_dataset`.
        pattern: A glob that matches its files, such as `data/*/*.arrow`.
        columns: Its columns. NumPy files have none, because `datasets` does not read them.
    """

    name: str
    pattern: str
    columns: Sequence[Column]


@dataclass(frozen=True)
class FolderDescription:
    """What the writer of a folder says about that folder.

    Attributes:
        info: The dataset, with the state and action names that this folder's columns have.
        specs: The task specs that the card may show.
        tables: The folder's tables. The first is the default config.
        media_type: The media type of the tables' files.
        template_facts: More values for the folder's card template.
    """

    info: DatasetInfo
    specs: Sequence[TaskSpec]
    tables: Sequence[Table]
    media_type: str = "application/x-parquet"
    template_facts: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class FolderFacts(FolderDescription):
    """The description of a folder, with the facts that are known only once its files are written."""

    kind: str
    files: Mapping[str, Checksum]
    authorship: Authorship

    @property
    def name(self) -> str:
        """The name of the folder, such as `cups_lerobot`."""
        return self.info.name + get_suffix(self.kind)

    @cached_property
    def fingerprint(self) -> str:
        """The digest of the folder's data files."""
        return compute_fingerprint(self.files)

    @property
    def holds_answers(self) -> bool:
        """Whether this is an analysis folder or a labelled folder."""
        return holds_answers(self.kind)

    @property
    def has_videos(self) -> bool:
        """Whether the folder stores its frames as MP4 files."""
        return any(name.endswith(".mp4") for name in self.files)

    @property
    def tags(self) -> list[str]:
        """The tags by which the Hub's search finds the folder."""
        tags = ["robomme-data", "memory"]
        tags += [make_printable(work) for work in self.credits]
        if self.has_videos:
            tags.append("LeRobot")
        if self.holds_answers:
            tags.append("answers")
        if self.info.synthetic:
            tags.append("synthetic")
        return tags

    @property
    def size_category(self) -> str:
        """The Hub's name for the number of rows in the default table, such as `10K<n<100K`."""
        rows = len(self.info.episodes) if self.kind == ANALYSIS else self.info.rows
        thousands = rows // 1000
        digits = len(str(thousands)) if thousands else 0
        return _SIZE_CATEGORIES[digits]

    @property
    def credits(self) -> list[str]:
        """The works that the data comes from: the benchmarks of the task specs, then those of the files."""
        if self.info.synthetic:  # The demo imitates a benchmark's files, but holds none of its data.
            return []
        works = [spec.benchmark for spec in self.specs if spec.benchmark]
        works += self.info.credits
        # Formats 1 and 2 store no credits. Among their sources, only RoboMME put the action first.
        is_old_format = self.info.source_format is None and not self.info.layouts
        if is_old_format and self.info.pairing == "action_first":
            works.append("RoboMME")
        return list(dict.fromkeys(works))

    @property
    def citations(self) -> list[str]:
        """The BibTeX entries of the credited works."""
        return list_citations(self.credits)

    @property
    def origin(self) -> str:
        """A sentence that says what the data was converted from."""
        sentence = "robomme-data converted it"
        if source_format := self.info.source_format:
            sentence += " from " + _SOURCE_FORMATS.get(source_format, f"{source_format.upper()} files")
        if self.info.layouts:
            sentence += ", with the layout " + " and ".join(f'"{layout}"' for layout in self.info.layouts)
        return f"{sentence}."
