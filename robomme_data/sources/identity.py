"""Which task a collection holds, and what its data set is called."""

import re
from dataclasses import dataclass
from pathlib import Path

from robomme_data.sources.collection_survey import CollectionSurvey
from robomme_data.sources.layouts import classic
from robomme_data.specs.spec import TaskSpec, built_in_specs

_DEFAULT_CONFIG = "demo_clean"
_CONFIG = re.compile(r"demo_(clean|random)[\w-]*|[\w-]+_(clean|randomized)_\d+")
_EMBODIMENT = re.compile(r"(aloha|arx|franka|piper|ur5)[\w-]*", re.IGNORECASE)
# What would leave the output folder, or break the glob that `datasets` makes of a path.
_UNSAFE_IN_NAMES = re.compile(r"""[\x00-\x1f\x7f/\\:*?"<>|`\[\]\ud800-\udfff]|^[.\s]+|[.\s]+$""")
_MAX_NAME_BYTES = 200


@dataclass(frozen=True)
class Identity:
    root: Path
    task: str
    config: str | None
    embodiment: str | None
    spec: TaskSpec | None

    def name_candidates(self) -> list[str]:
        """From the plainest name to the most specific, for telling collections apart."""
        plain = [self.task, None if self.config == _DEFAULT_CONFIG else self.config]
        endings: list[list[str | None]] = [
            [],
            [self.embodiment],
            [self.root.name],
            [self.root.parent.name, self.root.name],
        ]
        return [safe_name("_".join(filter(None, plain + ending))) for ending in endings]


def safe_name(text: str) -> str:
    shortened = text.encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore")
    return _UNSAFE_IN_NAMES.sub("_", shortened) or "dataset"


def identify(collection: CollectionSurvey, given: TaskSpec | None) -> Identity:
    root, provenance = collection.collection.root, collection.episodes[0].provenance
    if named := collection.collection.task_in_file_names:
        task, config, embodiment = named, None, None
    else:
        task, config, embodiment = _read_path(root, is_classic=provenance.layout == classic.LAYOUT)
    spec = given or _recognised_by_content(collection)
    if spec is None and (namesake := built_in_specs().get(task)):
        # RoboDojo has other tasks under some of RMBench's names.
        spec = namesake if namesake.benchmark == provenance.benchmark else None
    return Identity(root, spec.name if spec else task, config, embodiment, spec)


def _recognised_by_content(collection: CollectionSurvey) -> TaskSpec | None:
    instructions = {survey.instruction for survey in collection.episodes}
    scene_keys = {key for survey in collection.episodes for key in survey.annotations.scene}
    for spec in built_in_specs().values():
        if any(map(spec.matches_instruction, instructions)) or spec.matches_scene(scene_keys):
            return spec
    return None


def _read_path(root: Path, *, is_classic: bool) -> tuple[str, str | None, str | None]:
    """Task, config and embodiment where the path fits an upstream tree, else the folder's own name."""
    above, upper, parent, own = ("", "", "", "", *root.parts[1:])[-4:]
    is_robot = _EMBODIMENT.fullmatch(own)
    if _CONFIG.fullmatch(own):  # <task>/<config>
        return parent, own, None
    if _CONFIG.fullmatch(upper) and (above == "data" or is_robot):  # <config>/<task>/<robot>
        return parent, upper, own
    if _CONFIG.fullmatch(parent) and is_robot:  # <task>/<config>/<robot>
        return upper, parent, own
    if upper == "RoboDojo" or is_robot:  # RoboDojo/<task>/<robot>
        return parent, None, own
    if is_classic and upper == "data":  # data/<task>/<config>, with a config of the user's own
        return parent, own, None
    return own, None, None
