"""GR00T's folder. It is LeRobot v2.1 with `meta/modality.json` and `meta/stats.json` added."""

import json
import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from robomme_data.core import columns
from robomme_data.core.episode import Schema
from robomme_data.core.files import Checksum
from robomme_data.storage.formats.lerobot import LeRobotV21Target
from robomme_data.storage.formats.lerobot_metadata import encode_json
from robomme_data.storage.formats.lerobot_tables import LeRobotTables
from robomme_data.storage.formats.safe_statistics import build_widened_file
from robomme_data.storage.formats.target import EncodedDataset, FolderFiles

# GR00T computes the statistics again, and overwrites ours, if one of these columns has none.
_FLOAT_COLUMNS = (columns.STATE, columns.ACTION, columns.TIMESTAMP)
_STATISTICS = ("mean", "std", "min", "max", "q01", "q99")
_LANGUAGE_KEYS = ("human.task_description", "human.action.task_description")  # GR00T's examples use both.


class GrootTarget(LeRobotV21Target[EncodedDataset]):
    """The folder that `--preset groot` writes."""

    kind = "groot"
    purpose = "for GR00T"
    contents = "Parquet and video, for groot"

    def make_meta_files(self, tables: LeRobotTables) -> FolderFiles:
        yield from super().make_meta_files(tables)
        yield "meta/modality.json", encode_json(_describe_modalities(tables.schema))
        yield "meta/stats.json", encode_json(_collect_statistics(tables))
        yield from build_widened_file("meta/stats", tables.vector_statistics, _STATISTICS)


def _describe_modalities(schema: Schema) -> dict[str, Any]:
    return {
        "state": _find_body_parts(schema.state_names),
        "action": _find_body_parts(schema.action_names),
        "video": {camera: {"original_key": columns.image(camera)} for camera in schema.camera_names},
        "annotation": {key: {"original_key": "task_index"} for key in _LANGUAGE_KEYS},
    }


def _find_body_parts(dimensions: Sequence[str]) -> dict[str, dict[str, int]]:
    """Group dimensions. `left_joint_0` to `left_joint_5` give `{"left_arm": {"start": 0, "end": 6}}`.

    If a part's dimensions are not neighbours, each later run of them is named with its start, as `arm_2`.
    """
    spans: dict[str, dict[str, int]] = {}
    start = 0
    for body_part, run in groupby(dimensions, _name_body_part):
        end = start + len(list(run))
        key = f"{body_part}_{start}" if body_part in spans else body_part
        spans[key] = {"start": start, "end": end}
        start = end
    return spans


def _name_body_part(dimension: str) -> str:
    without_number = re.sub(r"_\d+$", "", dimension)
    return without_number.replace("joint", "arm").replace("finger", "gripper")


def _collect_statistics(tables: LeRobotTables) -> dict[str, Any]:
    statistics = tables.compute_dataset_statistics()
    content: dict[str, Any] = {}
    fingerprints = {}
    for column in _FLOAT_COLUMNS:
        content[column] = {name: statistics[column][name] for name in _STATISTICS}
        fingerprints[column] = _compute_fingerprint(column, width=len(statistics[column]["mean"]))
    return content | {"__fingerprints__": fingerprints}


def _compute_fingerprint(column: str, width: int) -> str:
    """Return the digest of a column's entry in `info.json`. GR00T recomputes statistics without it."""
    entry = json.dumps({"dtype": "float32", "feature": column, "shape": [width]}, separators=(",", ":"))
    return f"sha256:{Checksum.of_bytes(entry.encode()).sha256}"
