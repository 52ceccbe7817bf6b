"""How each trainer wants the cameras named and the state laid out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.features import Features
from robomme_data.core.manifest import GROOT, LEROBOT_V21, MEM0, OPENPI
from robomme_data.core.trajectory import Tables


@dataclass(frozen=True)
class Dialect:
    image_keys: Mapping[str, str] = field(default_factory=dict)  # by camera, where they are not our own
    vector_names: tuple[str, ...] | None = None  # of state and action; those that a robot lacks are zero

    def image_key(self, camera: str) -> str:
        return self.image_keys.get(camera) or columns.image(camera)

    def features(self, recorded: Features) -> Features:
        if self.vector_names is None:
            return recorded
        return replace(recorded, state_names=self.vector_names, action_names=self.vector_names)

    def tables(self, recorded: Tables, features: Features) -> Tables:
        state = self._arranged(recorded.state, features.state_names)
        return replace(recorded, state=state, action=self._arranged(recorded.action, features.action_names))

    def _arranged(self, rows: NDArray[np.float32], names: Sequence[str]) -> NDArray[np.float32]:
        if self.vector_names is None:
            return rows
        arranged = np.zeros((len(rows), len(self.vector_names)), np.float32)
        arranged[:, [self.vector_names.index(name) for name in names]] = rows
        return arranged


OWN_DIALECT = Dialect()
MEM0_VECTOR = (
    *(f"{side}_joint_{index}" for side in ("left", "right") for index in range(7)),
    *("left_gripper", "right_gripper"),
)
V21_DIALECTS = {  # every kind of folder that is LeRobot v2.1
    LEROBOT_V21: OWN_DIALECT,
    OPENPI: Dialect({"cam_head": columns.image("cam_high")}),
    GROOT: OWN_DIALECT,
    MEM0: Dialect({"cam_head": "observation.image.head_camera"}, MEM0_VECTOR),
}
