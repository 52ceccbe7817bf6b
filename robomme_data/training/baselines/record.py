"""`baseline.json`, the file that describes the weights in a baseline's folder."""

import copy
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Final, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from robomme_data.core.errors import DataError, Problem, UsageError, make_missing_extra_error
from robomme_data.core.media.encoders import EncoderRecord
from robomme_data.history.buffer_json import remove_serving_keys
from robomme_data.history.normalization import Normalization
from robomme_data.training.baselines.options import WIDTH_MULTIPLE, Integration, MemoryKind

FORMAT: Final = 2
RECORD_FILE = "baseline.json"
WEIGHTS_FILE = "model.safetensors"
EVALUATION_FILE = "evaluation.json"

# These kinds of memory are given the labelled subgoal, which can contain the answer.
ORACLES = ("simple-subgoal", "grounded-subgoal")

_STRICT = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

# These keys of a buffer's JSON matter only at rollout, by the section that they are in.
_ROLLOUT_KEYS = {"settings": "past_states", "robot": "frame_shapes", "encoder": "probes"}


class BaselineSettings(BaseModel):
    """The stored options that shape the model and its training. `BaselineOptions` explains them."""

    model_config = _STRICT

    memory: MemoryKind
    integration: Integration | None
    action_horizon: PositiveInt
    grid: PositiveInt
    history_grid: PositiveInt | None = None
    width: int = Field(gt=0, multiple_of=WIDTH_MULTIPLE)
    depth: PositiveInt
    steps: PositiveInt
    batch_size: PositiveInt
    learning_rate: float
    focus: float
    history_noise: float
    subtask_weight: float
    seed: int

    @property
    def has_frame_history(self) -> bool:
        """Whether the memory is made of whole frames. TokenDrop's is made of patches."""
        return self.integration is not None and self.memory != "tokendrop"


class BaselineRecord(BaseModel):
    """Everything that is needed to rebuild a baseline's model, and to give it the right inputs.

    Attributes:
        format: The version of this file. Format 1 has no `history_grid` and no `normalization`.
        settings: The options that shape the model and its training.
        cameras: The shape of each camera's features. The first camera is the one that has a history.
        state_width: The number of values in a state.
        action_width: The number of values in an action.
        held_out: The episodes that were not trained on.
        buffer: The JSON of the `HistoryBuffer` that gives the same inputs at rollout.
        normalization: The numbers by which the model's states and actions are normalised.
    """

    model_config = _STRICT

    format: Literal[1, 2] = FORMAT
    settings: BaselineSettings
    cameras: dict[str, tuple[PositiveInt, ...]]
    state_width: PositiveInt
    action_width: PositiveInt
    held_out: list[NonNegativeInt]
    buffer: dict[str, Any]
    normalization: Normalization | None = None

    @property
    def history_camera(self) -> str:
        """The camera that has a history, if the model has one."""
        history_camera, *_ = self.cameras
        return history_camera

    @classmethod
    def read(cls, folder: Path) -> "BaselineRecord":
        """Read the record in a baseline's folder, or raise `DataError`."""
        path = folder / RECORD_FILE
        if not path.is_file():
            cause = f"has no {RECORD_FILE}, so `robomme-data baseline` did not write it"
            raise DataError(Problem(folder, cause))
        try:
            record = cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"]))
            raise DataError(Problem(path, f"is damaged ({fault['msg']})", key)) from error
        except UsageError as error:
            raise DataError(Problem(path, f"is damaged ({error})", "normalization")) from error
        if record.format == 1 and record.settings.has_frame_history:
            # In format 1, past and current frames had the same grid.
            settings = record.settings.model_copy(update={"history_grid": record.settings.grid})
            return record.model_copy(update={"settings": settings})
        return record

    def describe_differences(self, other: "BaselineRecord") -> list[str]:
        """Return the ways in which this run differs from `other`, such as "--width 64". It may be none."""
        differences = []
        for name, value in self.settings:
            if value != getattr(other.settings, name):
                differences.append(f"--{name.replace('_', '-')} {value}")
        # Other settings also change the inputs, so naming those too would only confuse.
        return differences or self._describe_input_differences(other)

    def _describe_input_differences(self, other: "BaselineRecord") -> list[str]:
        differences = []
        if self.cameras != other.cameras:
            differences.append("other features")
        if self.held_out != other.held_out:
            differences.append("other held-out episodes")
        if _remove_rollout_keys(self.buffer) != _remove_rollout_keys(other.buffer):
            return [*differences, "another history, other features, other actions or another dataset"]
        encoder = EncoderRecord.from_dict(self.buffer["encoder"])
        other_encoder = EncoderRecord.from_dict(other.buffer["encoder"])
        if change := encoder.describe_change(other_encoder):
            differences.append(f"the features of another encoder ({change})")
        if self.format != 1 and self.normalization != other.normalization:
            differences.append("other states or actions in its training episodes")
        return differences


def _remove_rollout_keys(buffer: dict[str, Any]) -> dict[str, Any]:
    """Return a copy without the keys that only a rollout uses. An older run may lack them."""
    buffer = copy.deepcopy(remove_serving_keys(buffer))
    for section, key in _ROLLOUT_KEYS.items():
        if isinstance(buffer.get(section), dict):
            buffer[section].pop(key, None)
    return buffer


def require_torch() -> None:
    """Raise `UsageError` if the extra `torch` is not installed."""
    if find_spec("torch") is None or find_spec("safetensors") is None:
        raise make_missing_extra_error("a baseline", "torch")
