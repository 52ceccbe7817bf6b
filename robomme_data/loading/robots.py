"""The `Robot` of one dataset: its further columns, its targets, and which of those are joints."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from robomme_data.core import columns
from robomme_data.core.episode import Schema
from robomme_data.core.errors import UsageError, true_or_false, whole_number
from robomme_data.history.robot import ArrayType, Robot
from robomme_data.history.sample import listed_names
from robomme_data.loading.episodes import EpisodeRef
from robomme_data.loading.selection import is_several
from robomme_data.storage.formats.target import Store
from robomme_data.storage.kinds import ARROW

_GRIPPER = re.compile("gripper|finger", re.IGNORECASE)
_JOINT = re.compile("joint|waist|shoulder|elbow|forearm|wrist", re.IGNORECASE)
_NOT_A_POSITION = re.compile("vel|speed|delta|torque|effort", re.IGNORECASE)
_ACTION = re.compile(r"^action|[._]action", re.IGNORECASE)
# The names, after "observation." or "history.", that a sample uses for something else.
_TAKEN = re.compile(r"(state|task|steps|mask|patches|positions)$|(images|features|label|history)\.")
_BY_POSITION = "If you know which are joint targets, pass their positions: relative_actions=[0, 1, ...]"


@dataclass(frozen=True)
class RobotOptions:
    """Those arguments of `load_windows`, checked as far as that needs no dataset."""

    columns: Sequence[str]
    past_actions: bool
    action_columns: tuple[str, ...]
    relative: bool | Sequence[int]
    pad_to: int | None
    camera_names: Mapping[str, str] | None

    @classmethod
    def of(
        cls,
        observed: Iterable[str] | None,
        past_actions: object,
        action_columns: Iterable[str] | None,
        relative: bool | Iterable[int],  # noqa: FBT001
        pad_to: object,
        camera_names: Mapping[str, str] | None,
    ) -> "RobotOptions":
        targets = listed_names(action_columns, "action_columns", "action.pose")
        if targets == []:
            raise UsageError("action_columns must name at least one column")
        if camera_names is not None and not (
            isinstance(camera_names, Mapping)
            and all(isinstance(name, str) and name for pair in camera_names.items() for name in pair)
        ):
            raise UsageError(f"camera_names is a dict such as {{'front': 'cam_head'}}, not {camera_names!r}")
        return cls(
            [
                key
                for key in listed_names(observed, "columns", "observation.pose") or ()
                if key != columns.STATE
            ],
            true_or_false("past_actions", past_actions),
            tuple(targets or [columns.ACTION]),
            sorted({whole_number("a position in relative_actions", at, minimum=0) for at in relative})
            if is_several(relative) and isinstance(relative, Iterable)
            else true_or_false("relative_actions", relative),
            None if pad_to is None else whole_number("pad_to", pad_to),
            camera_names,
        )

    def robot(self, store: Store) -> Robot:
        """Still without its cameras."""
        info, features = store.info, store.info.features
        names: list[str] = []
        relative: list[tuple[int, int]] = []
        for column in self.action_columns:
            if column == columns.ACTION:
                relative = [(len(names) + target, held) for target, held in self._relative(store)]
                names += features.action_names
            else:
                size = math.prod(_column_type(store, column, is_target=True).shape)
                names += [f"{column.removeprefix(columns.ACTION + '.')}_{index}" for index in range(size)]
        if self.relative and not relative:
            raise UsageError(
                "relative_actions is for the joint targets of the column 'action', which action_columns "
                "leaves out. Poses stay absolute, since a rotation cannot be subtracted"
            )
        return Robot(
            datasets={info.name: store.fingerprint},
            robot_type=features.robot_type,
            state_names=features.state_names,
            action_names=tuple(names),
            action_columns=self.action_columns,
            pairing=info.pairing,
            has_video_demo=features.has_video_demo,
            past_actions=self.past_actions,
            relative=tuple(relative),
            pad_to=self.pad_to,
            columns={key: _column_type(store, key, is_target=False) for key in self.columns},
        )

    def _relative(self, store: Store) -> list[tuple[int, int]]:
        features, name = store.info.features, store.info.name
        if self.relative is False:
            return []
        if self.relative is True:
            return _joints(features, name)
        width = min(len(features.state_names), len(features.action_names))
        if max(self.relative, default=0) >= width:
            raise UsageError(f"in {name}, relative_actions takes positions from 0 to {width - 1}")
        return [(at, at) for at in self.relative]


def _column_type(store: Store, column: str, *, is_target: bool) -> ArrayType:
    option = "action_columns" if is_target else "columns"
    if not is_target and (_ACTION.search(column) or column.startswith("label.")):
        raise UsageError(
            f"columns takes observations, never an action or a label such as {column!r}. For actions, "
            f"use past_actions=True or action_columns="
        )
    if store.folder.kind != ARROW:
        raise UsageError(f"{option} needs the Arrow folder: {store.folder.path} has only state and action")
    extras = {
        each.column: each
        for each in store.info.features.extras
        if bool(_ACTION.search(each.column)) == is_target
        and not _TAKEN.match(each.column.removeprefix(columns.OBSERVATION_PREFIX))
    }
    if column not in extras:
        choices = ", ".join([columns.ACTION] * is_target + list(extras)) or "it has none"
        raise UsageError(f"{store.info.name} has no column {column!r} for {option}; choose from: {choices}")
    if extras[column].dtype == "str":
        raise UsageError(f"{option} takes numbers, and {column!r} holds text; read it with load_dataset")
    return ArrayType(extras[column].shape, extras[column].dtype)


def _joints(features: Schema, dataset: str) -> list[tuple[int, int]]:
    """Each joint's position in the action and in the state. Every dimension must be known by its name."""
    states, actions = features.state_names, features.action_names
    joints = [name for name in actions if not _GRIPPER.search(name)]
    unclear = [
        name
        for name in joints
        if states.count(name) != 1 or not _JOINT.search(name) or _NOT_A_POSITION.search(name)
    ]
    if unclear or not 0 < len(joints) < len(actions):
        cause = (
            f"its actions {', '.join(unclear)} are not named as joints of its state"
            if unclear
            else "the names of its actions do not tell joints from grippers"
        )
        raise UsageError(f"relative_actions cannot be used on {dataset}: {cause}. {_BY_POSITION}")
    return [(at, states.index(name)) for at, name in enumerate(actions) if name in joints]


def require_joint_targets(ref: EpisodeRef) -> None:
    """Deltas and velocities may be named like joints too. Unlike targets, they are far from the state."""
    info = ref.store.info
    if info.features.robot_type == "panda" and info.features.has_video_demo:  # RoboMME's are known targets
        return
    tables = ref.store.tables(ref.index)
    targets, held = zip(*_joints(info.features, info.name), strict=True)
    actions, states = tables.action[:, targets], tables.state[:, held]
    if np.abs(actions - states).mean() > min(np.abs(actions).mean(), np.abs(states).mean()):
        raise UsageError(
            f"relative_actions cannot be used on {info.name}: in its episode {ref.index} the actions do not "
            f"follow the state, so they may be deltas or velocities. {_BY_POSITION}"
        )
