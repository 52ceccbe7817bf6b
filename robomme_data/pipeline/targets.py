"""The `Target` that writes each kind of folder.

`storage/registry.py` lists the folders of rows. This adds the folders with answers, which `storage` must not
import, and the feature folder.
"""

from typing import Any

from robomme_data.answers.mem0 import Mem0Target
from robomme_data.answers.writer import AnalysisFolder
from robomme_data.storage.formats.features import FeatureTarget
from robomme_data.storage.formats.target import Target
from robomme_data.storage.kinds import get_family
from robomme_data.storage.registry import ROW_TARGETS

# `Mem0Target` replaces `Mem0Layout`, which has the same kind but no labels.
_ALL: tuple[Target[Any], ...] = (*ROW_TARGETS, Mem0Target(), AnalysisFolder(), FeatureTarget())
TARGETS = {target.kind: target for target in _ALL}


def get_target(kind: str) -> Target[Any]:
    """Return the target for a folder's kind, such as "arrow" or "features_dino"."""
    return TARGETS[get_family(kind)]
