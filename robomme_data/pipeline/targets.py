"""The `Target` of each kind of folder."""

from typing import Any

from robomme_data.answers.mem0 import Mem0
from robomme_data.answers.writer import AnalysisFolder
from robomme_data.storage.formats.arrow import Arrow
from robomme_data.storage.formats.features import FeatureFolder
from robomme_data.storage.formats.groot import Groot
from robomme_data.storage.formats.lerobot import LeRobot, LeRobotV21
from robomme_data.storage.formats.openpi import Openpi
from robomme_data.storage.formats.target import Target
from robomme_data.storage.kinds import family

_ALL: tuple[Target[Any], ...] = (
    Arrow(),
    LeRobot(),
    LeRobotV21(),
    Openpi(),
    Groot(),
    Mem0(),
    AnalysisFolder(),
    FeatureFolder(),
)
TARGETS = {target.kind: target for target in _ALL}


def target_of(kind: str) -> Target[Any]:
    """For any folder's kind, also one of features."""
    return TARGETS[family(kind)]
