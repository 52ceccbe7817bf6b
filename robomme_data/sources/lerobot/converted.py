"""Read the extra facts that robomme-data stores in the LeRobot folders that it writes.

Such a folder keeps its name, clocks, pairing, action type, credits and paraphrases when converted again.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from robomme_data.core.episode import ActionType, Paraphrases
from robomme_data.core.errors import DataError, Problem
from robomme_data.sources.files import File
from robomme_data.sources.lerobot.layout import LeRobotLayout
from robomme_data.sources.lerobot.records import read_records
from robomme_data.sources.text import parse_wordings
from robomme_data.sources.tree import Tree
from robomme_data.storage.formats.demo_table import DEMO_TABLE_FILE
from robomme_data.storage.manifest import MANIFEST_FILE, DatasetInfo, read_manifest
from robomme_data.storage.paraphrases import PARAPHRASES_FILE
from robomme_data.storage.video_demos import lacks_demo_rows

_FIRST_FORMAT_WITH_ACTION_TYPE = 3


@dataclass(frozen=True)
class EarlierConversion:
    """What a folder's manifest says about its dataset, and the wordings of each episode's instruction.

    Attributes:
        info: The dataset.
        action_type: What its actions are. It is None for formats 1 and 2, which did not record that.
        wordings_by_number: The wordings of each episode.
    """

    info: DatasetInfo
    action_type: ActionType | None
    wordings_by_number: Mapping[int, Paraphrases]

    def apply_to(self, layout: LeRobotLayout) -> LeRobotLayout:
        """Return `layout` with the facts that LeRobot's metadata cannot store."""
        return replace(
            layout,
            clocks=self.info.rates,
            pairing=self.info.pairing,
            action_type=self.action_type or layout.action_type,
            credits=self.info.credits or layout.credits,  # Formats 1 and 2 store no credits.
            synthetic=self.info.synthetic,
        )


def read_earlier_conversion(tree: Tree, root: Path) -> EarlierConversion | None:
    """Return None if robomme-data did not write the folder. Raise `DataError` if it cannot be a source."""
    manifest = None
    if manifest_file := tree.files.get(root / MANIFEST_FILE):
        tree.fetch([manifest_file])
        manifest = read_manifest(manifest_file.readable.parent)

    # The table of demonstrations shows the loss even if someone has removed the manifest.
    has_demo_table = root / DEMO_TABLE_FILE in tree.files
    if has_demo_table or (manifest is not None and lacks_demo_rows(manifest)):
        cause = "its rows leave out the video demonstrations, so a conversion of it would lose them"
        raise DataError(Problem(tree.get_display_path(root), cause, advice="Convert the original source."))

    if manifest is None:
        return None
    wordings_file = tree.files.get(root / PARAPHRASES_FILE)
    wordings = _read_wordings(wordings_file) if wordings_file else {}
    has_action_type = manifest.format >= _FIRST_FORMAT_WITH_ACTION_TYPE
    action_type = manifest.dataset.features.action_type if has_action_type else None
    return EarlierConversion(manifest.dataset, action_type, wordings)


def _read_wordings(file: File) -> dict[int, Paraphrases]:
    try:
        return {record["episode_index"]: parse_wordings(record) for record in read_records(file)}
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(Problem(file.path, f"is damaged ({error})")) from error
