"""The two files that GR00T wants beyond LeRobot v2.1."""

import re
from collections.abc import Sequence

from robomme_data.core import columns
from robomme_data.writers.encoded import FolderFiles
from robomme_data.writers.lerobot_tables import LeRobotTables, json_bytes

_FLOAT_COLUMNS = (columns.STATE, columns.ACTION, columns.TIMESTAMP)  # GR00T rewrites a file that lacks one
_STATISTICS = ("mean", "std", "min", "max", "q01", "q99")
_LANGUAGE_KEYS = ("human.task_description", "human.action.task_description")  # its examples use both


def groot_files(tables: LeRobotTables) -> FolderFiles:
    features = tables.info.features
    modality = {
        "state": _body_parts(features.state_names),
        "action": _body_parts(features.action_names),
        "video": {camera: {"original_key": columns.image(camera)} for camera in features.camera_names},
        "annotation": {key: {"original_key": "task_index"} for key in _LANGUAGE_KEYS},
    }
    yield "meta/modality.json", json_bytes(modality)
    statistics = tables.statistics(range(len(tables.episodes)))
    stats = {column: {name: statistics[column][name] for name in _STATISTICS} for column in _FLOAT_COLUMNS}
    yield "meta/stats.json", json_bytes(stats)


def _body_parts(names: Sequence[str]) -> dict[str, dict[str, int]]:
    """The span of each part in a vector: `left_joint_0` to `left_joint_5` are `left_arm`."""
    spans: dict[str, dict[str, int]] = {}
    for index, name in enumerate(names):
        part = re.sub(r"_\d+$", "", name).replace("joint", "arm").replace("finger", "gripper")
        spans.setdefault(part, {"start": index})["end"] = index + 1
    return spans
