"""Which task a collection holds, and what its data set is called."""

import re
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from robomme_data.sources.collection_survey import CollectionSurvey
from robomme_data.sources.discovery import Collection
from robomme_data.sources.hub import HUB_ROOT
from robomme_data.sources.layouts import classic
from robomme_data.specs.spec import TaskSpec, built_in_specs

_DEFAULT_CONFIG = "demo_clean"
_CONFIG = re.compile(r"demo_(clean|random)[\w-]*|[\w-]+_(clean|randomized)_\d+")
_EMBODIMENT = re.compile(r"(aloha|arx|franka|piper|ur5)[\w-]*", re.IGNORECASE)
_CONFIG_ENDING = re.compile(
    rf"(?<=.)_(demo_(clean|random)[\w-]*|{_EMBODIMENT.pattern}_(clean|randomized)_\d+)$", re.IGNORECASE
)
# What would leave the output folder, break the glob that `datasets` makes of a path, or be expanded in one.
_UNSAFE_IN_NAMES = re.compile(
    r"""[\x00-\x1f\x7f-\x9f/\\:*?"<>|`\[\]\ud800-\udfff\u202a-\u202e\u2066-\u2069]|\$(?=[\w{])|^[.\s~]+|[.\s]+$"""
)
_MAX_NAME_BYTES = 200


@dataclass(frozen=True)
class Identity:
    root: Path
    task: str
    config: str | None
    embodiment: str | None
    spec: TaskSpec | None
    variant: str | None
    sidecars: tuple[str, ...]  # the names of those that were found

    def name_candidates(self) -> list[str]:
        """From the plainest name to the most specific, for telling collections apart."""
        plain = [self.task, self.variant, None if self.config == _DEFAULT_CONFIG else self.config]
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
    task, config, embodiment = _read_path(
        collection.collection, is_classic=provenance.layout == classic.LAYOUT
    )
    spec = given or _recognised_by_content(collection)
    if spec is None and (namesake := built_in_specs().get(task)):
        # RoboDojo has other tasks under some of RMBench's names.
        spec = namesake if namesake.benchmark == provenance.benchmark else None
    return Identity(
        root,
        spec.name if spec else task,
        config,
        embodiment,
        spec,
        provenance.variant,
        tuple(collection.sidecars.files),
    )


def tasks_in_path(collection: Collection) -> set[str]:
    """What its task may be called, as far as that shows without opening a file."""
    return {_read_path(collection, is_classic=is_classic)[0] for is_classic in (False, True)}


def instruction_from(name: str) -> str:
    """For an episode without one. It follows from the dataset's name alone, which no label or path moves."""
    return _CONFIG_ENDING.sub("", name).replace("_", " ")


def _recognised_by_content(collection: CollectionSurvey) -> TaskSpec | None:
    instructions = {survey.instruction for survey in collection.episodes}
    scene_keys = {key for survey in collection.episodes for key in survey.annotations.scene}
    for spec in built_in_specs().values():
        if any(map(spec.matches_instruction, instructions)) or spec.matches_scene(scene_keys):
            return spec
    return None


def _read_path(collection: Collection, *, is_classic: bool) -> tuple[str, str | None, str | None]:
    """Task, config and embodiment where the path fits an upstream tree, else the folder's own name."""
    if collection.task_in_file_names:
        return collection.task_in_file_names, None, None
    root = collection.folders[0]
    parts = root.relative_to(HUB_ROOT).parts[1:] if root.is_relative_to(HUB_ROOT) else root.parts[1:]
    # An archive that is unpacked into a folder of its own name gives that name twice.
    above, upper, parent, own = ("", "", "", "", *(part for part, _ in groupby(parts)))[-4:]
    parent = parent or own
    is_robot = _EMBODIMENT.fullmatch(own)
    if _CONFIG.fullmatch(own):  # <task>/<config>
        return parent, own, None
    if _CONFIG.fullmatch(upper) and (above == "data" or is_robot):  # <config>/<task>/<robot>
        return parent, upper, own
    if _CONFIG.fullmatch(parent) and is_robot:  # <task>/<config>/<robot>
        return upper or parent, parent, own
    if upper in ("RoboDojo", "RoboDojo_real") or is_robot:  # RoboDojo/<task>/<robot>
        return parent, None, own
    if is_classic and upper == "data":  # data/<task>/<config>, with a config of the user's own
        return parent, own, None
    return own, None, None
