"""GR00T's folder: LeRobot v2.1 and two more files."""

import json
import re
from collections.abc import Sequence
from itertools import chain

from robomme_data.core import columns
from robomme_data.core.files import Checksum
from robomme_data.storage.formats.lerobot import LeRobotTables, LeRobotV21, json_bytes
from robomme_data.storage.formats.safe_statistics import widened_file
from robomme_data.storage.formats.target import EncodedDataset, FolderFiles

_FLOAT_COLUMNS = (columns.STATE, columns.ACTION, columns.TIMESTAMP)  # GR00T rewrites a file that lacks one
_STATISTICS = ("mean", "std", "min", "max", "q01", "q99")
_LANGUAGE_KEYS = ("human.task_description", "human.action.task_description")  # its examples use both


class Groot(LeRobotV21[EncodedDataset]):
    kind = "groot"
    purpose = "for GR00T"
    contents = "Parquet and video, for groot"

    def meta_files(self, tables: LeRobotTables) -> FolderFiles:
        return chain(super().meta_files(tables), _own_files(tables))


def _own_files(tables: LeRobotTables) -> FolderFiles:
    features = tables.info.features
    modality = {
        "state": _body_parts(features.state_names),
        "action": _body_parts(features.action_names),
        "video": {camera: {"original_key": columns.image(camera)} for camera in features.camera_names},
        "annotation": {key: {"original_key": "task_index"} for key in _LANGUAGE_KEYS},
    }
    yield "meta/modality.json", json_bytes(modality)
    statistics = tables.statistics()
    stats = {column: {name: statistics[column][name] for name in _STATISTICS} for column in _FLOAT_COLUMNS}
    fingerprints = {
        column: _fingerprint(column, len(statistics[column]["mean"])) for column in _FLOAT_COLUMNS
    }
    yield "meta/stats.json", json_bytes({**stats, "__fingerprints__": fingerprints})
    yield from widened_file("meta/stats", tables.vectors, _STATISTICS)


def _fingerprint(column: str, width: int) -> str:
    """GR00T keeps a column's statistics only where this matches the column's entry in `meta/info.json`."""
    entry = json.dumps({"dtype": "float32", "feature": column, "shape": [width]}, separators=(",", ":"))
    return f"sha256:{Checksum.of_bytes(entry.encode()).sha256}"


def _body_parts(names: Sequence[str]) -> dict[str, dict[str, int]]:
    """The span of each part in a vector: `left_joint_0` to `left_joint_5` are `left_arm`."""
    spans: dict[str, dict[str, int]] = {}
    for index, name in enumerate(names):
        part = re.sub(r"_\d+$", "", name).replace("joint", "arm").replace("finger", "gripper")
        spans.setdefault(part, {"start": index})["end"] = index + 1
    return spans
