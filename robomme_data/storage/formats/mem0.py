"""The file layout that Mem-0's loader expects: LeRobot v2.1, with its own camera name and vector order.

This is enough to read such a folder. Writing one needs subtask labels, which `answers/mem0.py` adds.
"""

from collections.abc import Mapping
from typing import ClassVar, TypeVar

from robomme_data.storage.formats.lerobot import LeRobotV21Target
from robomme_data.storage.formats.target import EncodedDataset

_Dataset = TypeVar("_Dataset", bound=EncodedDataset)


class Mem0Layout(LeRobotV21Target[_Dataset]):
    """Mem-0's folder without its label columns."""

    kind = "mem0_labelled"
    purpose = "for Mem-0; its subtasks hold the answers"
    contents = "rows with subtask labels, private or gated"
    image_keys: ClassVar[Mapping[str, str]] = {"cam_head": "observation.image.head_camera"}
    vector_names: ClassVar[tuple[str, ...]] = (
        *(f"left_joint_{index}" for index in range(7)),
        *(f"right_joint_{index}" for index in range(7)),
        "left_gripper",
        "right_gripper",
    )
