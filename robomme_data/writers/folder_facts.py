"""What the card and the Croissant file of one folder both describe."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from robomme_data.core.digests import Checksum
from robomme_data.core.manifest import FOLDER_SUFFIXES, DatasetInfo, fingerprint_of, holds_answers
from robomme_data.specs.spec import TaskSpec
from robomme_data.writers.authorship import Authorship


@dataclass(frozen=True)
class Column:
    name: str
    dtype: str  # "image", "text", "boolean", "integer" or "float"
    is_list: bool = False


def plain_columns(schema: pa.Schema) -> list[Column]:
    """Those of single values or flat lists, whose names can serve as identifiers."""
    dtypes = {pa.string(): "text", pa.bool_(): "boolean", pa.int64(): "integer", pa.float64(): "float"}
    plain = []
    for field in schema:
        is_list = pa.types.is_list(field.type)
        dtype = dtypes.get(field.type.value_type if is_list else field.type)
        if dtype and re.fullmatch(r"[\w.-]+", field.name, re.ASCII):
            plain.append(Column(field.name, dtype, is_list))
    return plain


@dataclass(frozen=True)
class Table:
    name: str  # of its config in `datasets`
    pattern: str  # matches its files
    columns: Sequence[Column]


@dataclass(frozen=True)
class FolderFacts:
    kind: str
    info: DatasetInfo
    files: Mapping[str, Checksum]
    authorship: Authorship
    specs: Sequence[TaskSpec]
    tables: Sequence[Table]  # the first is the default

    @property
    def name(self) -> str:
        return self.info.name + FOLDER_SUFFIXES[self.kind]

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.files)

    @property
    def holds_answers(self) -> bool:
        return holds_answers(self.kind)

    @property
    def has_videos(self) -> bool:
        return any(name.endswith(".mp4") for name in self.files)

    @property
    def tags(self) -> list[str]:
        applies = {
            "LeRobot": self.has_videos,
            "answers": self.holds_answers,
            "synthetic": self.info.synthetic,
        }
        return ["robomme-data", "memory", *(tag for tag in applies if applies[tag])]
