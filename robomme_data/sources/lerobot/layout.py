"""The allow-list: which of a LeRobot dataset's features a policy gets, and under which names."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from robomme_data.core.episode import Pairing
from robomme_data.core.errors import DataError, Problem, unknown_choice
from robomme_data.core.limits import MAX_CAMERAS, MAX_VECTOR_WIDTH
from robomme_data.core.wording import excerpt
from robomme_data.sources.lerobot.metadata import Feature, Metadata
from robomme_data.sources.text import first_wording, parse_free_text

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
    state: tuple[str, ...]  # the columns that it is made of, in order
    action: tuple[str, ...]
    demonstration: str | None
    cameras: Mapping[str, str]  # our name for each feature
    videos: tuple[str, ...]  # the features that are videos, and not embedded images
    robot_type: str
    state_names: tuple[str, ...]  # empty where it has none
    action_names: tuple[str, ...]
    clocks: Mapping[str, Fraction]
    pairing: Pairing = "observation_first"
    benchmark: str = ""
    variant: str | None = None
    synthetic: bool = False


def declared_layout(metadata: Metadata, pictures: Collection[str], kept: Collection[str]) -> Layout:
    """Read it from `meta/info.json`, with these features as the cameras. State and action may stay empty."""
    info, features = metadata.info, metadata.info.features
    if len(pictures) > MAX_CAMERAS:
        cause = f"has {len(pictures)} cameras; the limit is {MAX_CAMERAS}"
        raise DataError(Problem(metadata.info_file.path, cause, "features"))

    def first(keys: Sequence[str]) -> tuple[str, ...]:
        return tuple(key for key in keys if key in features and not features[key].is_picture)[:1]

    state, action = first(_STATE_KEYS), first(_ACTION_KEYS)
    flags = first([key for key in _DEMONSTRATION_KEYS if key not in kept])
    return Layout(
        info.codebase_version,
        info.rate,
        state,
        action,
        flags[0] if flags else None,
        _camera_names(pictures),
        tuple(key for key in pictures if features[key].dtype == "video"),
        _robot_type(info.robot_type),
        _vector_names(state, features),
        _vector_names(action, features),
        {"declared": info.rate},
    )


def choose_vectors(layout: Layout, metadata: Metadata, state: Sequence[str], action: Sequence[str]) -> Layout:
    """Apply `--state` and `--action`. Either is needed where no feature has one of the usual names."""
    features = metadata.info.features
    not_vectors = (*BOOKKEEPING, layout.demonstration)
    choices = [key for key, feature in features.items() if key not in not_vectors and not feature.is_picture]
    for flag, chosen in (("--state", state), ("--action", action)):
        for key in chosen:
            if key not in choices:
                raise unknown_choice(flag, key, choices)
    if state and tuple(state) != layout.state:
        layout = replace(layout, state=tuple(state), state_names=_vector_names(state, features))
    if action and tuple(action) != layout.action:
        layout = replace(layout, action=tuple(action), action_names=_vector_names(action, features))

    problems = []
    for name, keys, usual in (("state", layout.state, _STATE_KEYS), ("action", layout.action, _ACTION_KEYS)):
        if not keys:
            cause = f"none is called {' or '.join(usual)}; it has {excerpt(choices, 600)}"
            advice = f"Name the columns of the {name}, in order: --{name} A,B."
            problems.append(Problem(metadata.info_file.path, cause, "features", advice))
    if problems:
        raise DataError(*problems)
    return layout


def _robot_type(value: Any) -> str:
    try:
        return _plain(first_wording(parse_free_text(value))) or "unknown"
    except ValueError:
        return "unknown"


def _vector_names(keys: Sequence[str], features: Mapping[str, Feature]) -> tuple[str, ...]:
    """Name each number of these columns. Where there are several, a name starts with its column's."""
    if len(keys) == 1:
        return _dimension_names(features[keys[0]].names)
    names = []
    for key in keys:
        width = min(features[key].width, MAX_VECTOR_WIDTH)
        declared = _dimension_names(features[key].names)
        endings = declared if len(set(declared)) == len(declared) == width else range(width)
        names += [_plain(f"{key}.{ending}") for ending in endings]
    return tuple(names)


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
