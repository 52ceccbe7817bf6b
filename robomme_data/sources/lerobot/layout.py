"""The allow-list: which of a LeRobot dataset's features a policy gets, and under which names."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from robomme_data.core.limits import MAX_CAMERAS
from robomme_data.core.wording import excerpt
from robomme_data.episode import Pairing
from robomme_data.errors import DataError, Problem
from robomme_data.sources.lerobot.metadata import Metadata

_STATE_KEYS = ("observation.state", "state", "observation.qpos", "qpos")
_ACTION_KEYS = ("action", "actions")
_DEMONSTRATION_KEYS = ("is_video_demo", "is_demo")
_CAMERA_PREFIX = re.compile(r"(observations?\.)?(images?\.)?")

BOOKKEEPING = ("index", "episode_index", "frame_index", "timestamp", "task_index")


@dataclass(frozen=True)
class Layout:
    """All that the episodes of a dataset share. It follows from no label."""

    version: str
    fps: Fraction  # by which its own times count, whatever the true clock
    state: str
    action: str
    demonstration: str | None
    cameras: Mapping[str, str]  # our name for each feature
    robot_type: str
    state_names: tuple[str, ...]  # empty where it has none
    action_names: tuple[str, ...]
    clocks: Mapping[str, Fraction]
    pairing: Pairing = "observation_first"
    benchmark: str = ""
    variant: str | None = None
    synthetic: bool = False


def declared_layout(metadata: Metadata, pictures: Collection[str]) -> Layout:
    """As `meta/info.json` has it, with these features as the cameras."""
    info, features = metadata.info, metadata.info.features

    def refusal(cause: str) -> DataError:
        advice = "A reader of your own can take other names: see the manual."
        listed = f"{cause}; it has {excerpt(list(features), 600)}"
        return DataError(Problem(metadata.info_file.path, listed, "features", advice))

    def first(keys: Sequence[str]) -> str | None:
        return next((key for key in keys if key in features and not features[key].is_picture), None)

    state, action = first(_STATE_KEYS), first(_ACTION_KEYS)
    if state is None or action is None:
        raise refusal(f"none is called {' or '.join(_ACTION_KEYS if state else _STATE_KEYS)}")
    if len(pictures) > MAX_CAMERAS:
        raise refusal(f"the limit is {MAX_CAMERAS} cameras")
    return Layout(
        info.codebase_version,
        info.rate,
        state,
        action,
        first(_DEMONSTRATION_KEYS),
        _camera_names(pictures),
        _plain(info.robot_type) if isinstance(info.robot_type, str) and info.robot_type else "unknown",
        _dimension_names(features[state].names),
        _dimension_names(features[action].names),
        {"declared": info.rate},
    )


def _dimension_names(names: Any) -> tuple[str, ...]:
    """From a list, a list of lists, `{"motors": [...]}` or `{name: position}`."""
    if isinstance(names, dict):
        is_positions = all(isinstance(value, int) for value in names.values())
        names = sorted(names, key=names.__getitem__) if is_positions else list(names.values())
    if isinstance(names, list):
        return tuple(name for each in names for name in _dimension_names(each))
    return (_plain(names),) if isinstance(names, str) else ()


def _plain(name: str) -> str:
    """Names go into cards and into other tools' configs."""
    return re.sub(r"[^\w.-]", "_", name)[:64]


def _camera_names(keys: Collection[str]) -> dict[str, str]:
    """Each becomes a folder's name, so they must also differ where case is ignored."""
    names = {key: _plain(_CAMERA_PREFIX.sub("", key, count=1)).replace(".", "_").lstrip("-") for key in keys}
    uses = Counter(name.casefold() for name in names.values())
    return {
        key: name if name and uses[name.casefold()] == 1 else f"{name or 'camera'}_{position}"
        for position, (key, name) in enumerate(sorted(names.items()))
    }
