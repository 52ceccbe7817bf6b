"""What the card and the Croissant file of one folder both describe, and the papers that it cites."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from robomme_data.core.files import Checksum
from robomme_data.core.tasks.spec import TaskSpec
from robomme_data.storage.cards.authorship import Authorship
from robomme_data.storage.kinds import holds_answers, suffix
from robomme_data.storage.manifest import DatasetInfo, fingerprint_of

_RMBENCH = """@article{chen2026rmbench,
  title={RMBench: Memory-Dependent Robotic Manipulation Benchmark with Insights into Policy Design},
  author={Chen, Tianxing and Wang, Yuran and Li, Mingleyang and Qin, Yan and Shi, Hao and Li, Zixuan
    and Hu, Yifan and Zhang, Yingsheng and Wang, Kaixuan and Chen, Yue and others},
  journal={arXiv preprint arXiv:2603.01229},
  year={2026}
}"""
_ROBOTWIN = """@article{chen2025robotwin,
  title={RoboTwin 2.0: A Scalable Data Generator and Benchmark with Strong Domain Randomization
    for Robust Bimanual Robotic Manipulation},
  author={Chen, Tianxing and Chen, Zanxin and Chen, Baijun and Cai, Zijian and Liu, Yibin and Liang, Qiwei
    and Li, Zixuan and Lin, Xianliang and Ge, Yiheng and Gu, Zhenyu and others},
  journal={arXiv preprint arXiv:2506.18088},
  year={2025}
}"""
_ROBOMME = """@article{dai2026robomme,
  title={RoboMME: Benchmarking and Understanding Memory for Robotic Generalist Policies},
  author={Dai, Yinpei and Fu, Hongze and Lee, Jayjun and Liu, Yuejiang and Zhang, Haoran and Yang, Jianing
    and Finn, Chelsea and Fazeli, Nima and Chai, Joyce},
  journal={arXiv preprint arXiv:2603.04639},
  year={2026}
}"""
_BY_BENCHMARK = {"RMBench": (_RMBENCH, _ROBOTWIN), "RoboTwin": (_ROBOTWIN,), "RoboMME": (_ROBOMME,)}
_SOURCE_FORMATS: dict[str | None, str] = {
    "hdf5": "HDF5 files",
    "lerobot": "a LeRobot dataset",
    "custom": "the author's files, read by their own code",
}


@dataclass(frozen=True)
class Column:
    name: str
    dtype: str  # "image", "text", "boolean", "integer" or "float"
    is_list: bool = False


def plain_columns(schema: pa.Schema) -> list[Column]:
    """The columns of single values or flat lists whose names can serve as identifiers."""
    dtypes = {pa.string(): "text", pa.bool_(): "boolean", pa.int64(): "integer", pa.float64(): "float"}
    plain = []
    for each in schema:
        is_list = pa.types.is_list(each.type)
        dtype = dtypes.get(each.type.value_type if is_list else each.type)
        if dtype and re.fullmatch(r"[\w.-]+", each.name, re.ASCII):
            plain.append(Column(each.name, dtype, is_list))
    return plain


@dataclass(frozen=True)
class Table:
    name: str  # of its config in `datasets`
    pattern: str  # matches its files
    columns: Sequence[Column]  # none for plain arrays, which `datasets` does not read


@dataclass(frozen=True)
class Description:
    """What a `Target` says about its folder."""

    info: DatasetInfo  # with the state that its columns have
    specs: Sequence[TaskSpec]
    tables: Sequence[Table]  # the first is the default
    media_type: str = "application/x-parquet"  # of the tables
    template_facts: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class FolderFacts(Description):
    """A description, with what is known once the folder's files are written."""

    kind: str
    files: Mapping[str, Checksum]
    authorship: Authorship

    @property
    def name(self) -> str:
        return self.info.name + suffix(self.kind)

    @cached_property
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

    @property
    def origin(self) -> str:
        """A sentence on what the data was made from. Formats 1 and 2 do not record that."""
        source = _SOURCE_FORMATS.get(self.info.source_format)
        return f"robomme-data converted it from {source}." if source else "robomme-data converted it."

    @property
    def citations(self) -> list[str]:
        """BibTeX entries of the benchmarks that the task specs or the layout show."""
        benchmarks = [spec.benchmark for spec in self.specs]
        # Any LeRobot dataset or reader may have a demonstration, but only RoboMME puts the action first.
        is_robommes_layout = self.info.source_format == "hdf5" or self.info.pairing == "action_first"
        if self.info.features.has_video_demo and is_robommes_layout:
            benchmarks.append("RoboMME")
        return list(dict.fromkeys(entry for name in benchmarks for entry in _BY_BENCHMARK.get(name, ())))
