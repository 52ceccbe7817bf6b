"""The list of all kinds of folder that hold rows, and `open_store`, which opens any of them."""

from typing import Any

from robomme_data.storage.dataset import Folder
from robomme_data.storage.formats.arrow import ArrowTarget
from robomme_data.storage.formats.groot import GrootTarget
from robomme_data.storage.formats.lerobot import LeRobotV21Target, LeRobotV30Target
from robomme_data.storage.formats.mem0 import Mem0Layout
from robomme_data.storage.formats.openpi import OpenpiTarget
from robomme_data.storage.formats.target import RowTarget
from robomme_data.storage.store import Store

ROW_TARGETS: tuple[RowTarget[Any], ...] = (
    ArrowTarget(),
    LeRobotV30Target(),
    LeRobotV21Target(),
    OpenpiTarget(),
    GrootTarget(),
    Mem0Layout(),
)

_BY_KIND = {target.kind: target for target in ROW_TARGETS}


def open_store(folder: Folder) -> Store:
    """Return the store that reads a policy folder or a trainer's preset folder."""
    return _BY_KIND[folder.kind].open_store(folder)
