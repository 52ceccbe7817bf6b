"""A baseline's settings, and the JSON that lies beside its weights."""

import copy
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from robomme_data.core.errors import DataError, Problem, UsageError, missing_extra
from robomme_data.core.media.encoders import EncoderRecord

RECORD_FILE, WEIGHTS_FILE, EVALUATION_FILE = "baseline.json", "model.safetensors", "evaluation.json"

ORACLES = ("simple-subgoal", "grounded-subgoal")


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Settings(_Strict):
    """`baseline` explains the fields."""

    memory: Literal[
        "framesamp", "tokendrop", "ttt", "rmt", "simple-subgoal", "grounded-subgoal", "none", "recent"
    ]
    integration: Literal["context", "modulator", "expert"] | None
    action_horizon: PositiveInt
    grid: PositiveInt
    width: int = Field(gt=0, multiple_of=8)  # four heads, whose numbers are rotated in pairs
    depth: PositiveInt
    steps: PositiveInt
    batch_size: PositiveInt
    learning_rate: float = Field(gt=0)
    focus: float = Field(ge=0, le=1)
    history_noise: float = Field(ge=0)
    subtask_weight: float = Field(ge=0)
    seed: int = Field(ge=0, lt=1 << 32)

    @classmethod
    def checked(cls, **given: Any) -> "Settings":
        try:
            return cls(**given)
        except ValidationError as error:
            first = error.errors()[0]
            flag = str(first["loc"][0]).replace("_", "-")
            raise UsageError(
                f"--{flag}{first['msg'].removeprefix('Input')}, not {first['input']!r}"
            ) from None


class Record(_Strict):
    """All that is needed to build the model again, and to give it the inputs that it was trained on."""

    format: Literal[1] = 1
    settings: Settings
    cameras: dict[str, tuple[PositiveInt, ...]]  # the shape of their features. The first is the history's
    state_width: PositiveInt
    action_width: PositiveInt
    held_out: list[NonNegativeInt]
    buffer: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "Record":
        path = folder / RECORD_FILE
        if not path.is_file():
            raise DataError(
                Problem(folder, f"has no {RECORD_FILE}, so `robomme-data baseline` did not write it")
            )
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            first = error.errors()[0]
            raise DataError(
                Problem(path, f"damaged ({first['msg']})", ".".join(map(str, first["loc"])))
            ) from error

    def differences(self, other: "Record") -> list[str]:
        """What keeps one run from continuing the other."""
        own, others = dict(self.settings), dict(other.settings)
        changed = [
            f"--{name.replace('_', '-')} {value}" for name, value in own.items() if value != others[name]
        ]
        if changed:
            return changed
        if self.cameras != other.cameras:
            changed.append("other features")
        if self.held_out != other.held_out:
            changed.append("other held-out episodes")
        if _training_inputs(self.buffer) != _training_inputs(other.buffer):
            changed.append("another history, other features, other actions or another dataset")
            return changed
        encoder = EncoderRecord.from_dict(self.buffer["encoder"])
        if change := encoder.describe_change(EncoderRecord.from_dict(other.buffer["encoder"])):
            changed.append(f"the features of another encoder ({change})")
        return changed


def _training_inputs(buffer: dict[str, Any]) -> dict[str, Any]:
    """Copy a buffer's JSON without the keys that only a rollout uses. A run of format 2 lacks them."""
    buffer = copy.deepcopy(buffer)
    for part, key in (("settings", "past_states"), ("robot", "frame_shapes"), ("encoder", "probes")):
        if isinstance(buffer.get(part), dict):
            buffer[part].pop(key, None)
    return buffer


def require_torch() -> None:
    if not (find_spec("torch") and find_spec("safetensors")):
        raise missing_extra("a baseline", "torch")
