"""`WindowOptions`: the arguments of `load_windows`, checked as far as that needs no dataset."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, model_validator

from robomme_data.core import columns
from robomme_data.core.arguments import Count, Flag, Unchecked, WholeNumber, checked_by
from robomme_data.core.clocks import Clock, Number
from robomme_data.core.errors import UsageError, as_flag, as_whole_number
from robomme_data.core.limits import MAX_EPISODE_STEPS
from robomme_data.core.media.resize import as_image_size, require_fast_resize
from robomme_data.history.sample import Transform, as_camera_names, list_names, require_transform
from robomme_data.history.sampler import Sampler, require_sampler
from robomme_data.loading.selection import RandomSeed, is_several


def _check_sampler(name: str, value: object) -> object:
    require_sampler(value)
    return value


def _check_transform(name: str, value: object) -> object:
    require_transform(value)
    return value


def _check_cameras(name: str, value: Any) -> list[str] | None:
    return as_camera_names(value)


def _check_image_size(name: str, value: Any) -> tuple[int, int]:
    return as_image_size(value)


def _check_columns(name: str, value: object) -> list[str]:
    if value is None:
        return []
    keys = list_names(value, "columns", example="observation.pose")
    return [key for key in keys if key != columns.STATE]  # Every sample has the state anyway.


def _check_action_columns(name: str, value: object) -> tuple[str, ...]:
    if value is None:
        return (columns.ACTION,)
    keys = list_names(value, "action_columns", example="action.pose")
    if not keys:
        raise UsageError(f"{name} must name at least one column")
    return tuple(keys)


def _check_relative_actions(name: str, value: object) -> bool | list[int]:
    if not (is_several(value) and isinstance(value, Iterable)):
        return as_flag(name, value)
    positions = {as_whole_number("a position in relative_actions", item, minimum=0) for item in value}
    return sorted(positions)


def _check_future(name: str, value: object) -> tuple[int, ...]:
    if value is None:
        return ()
    items = value if is_several(value) and isinstance(value, Iterable) else [value]
    offsets = tuple(as_whole_number("each number of steps in future", item, minimum=1) for item in items)
    if any(offset > MAX_EPISODE_STEPS for offset in offsets):
        raise UsageError(f"{name} must be at most {MAX_EPISODE_STEPS:,} steps ahead, as no episode is longer")
    return offsets


def _check_camera_names(name: str, value: object) -> dict[str, str]:
    if isinstance(value, Mapping):
        cameras = [*value.keys(), *value.values()]
        if all(isinstance(camera, str) and camera != "" for camera in cameras):
            return dict(value)
    raise UsageError(f"{name} must be a dict such as {{'front': 'cam_head'}}, not {value!r}")


class WindowOptions(BaseModel):
    """The options that shape a sample, as plain values. `load_windows` describes each of them.

    Pickled windows store these fields by name, so never rename one. A new field needs a default, since older
    pickles lack it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    history: Annotated[Sampler, checked_by(_check_sampler)] | None
    clock: Unchecked[Clock]  # The names of clocks depend on the dataset, so it is checked later.
    cameras: Annotated[list[str] | None, checked_by(_check_cameras)]
    history_cameras: Annotated[list[str] | None, checked_by(_check_cameras)]
    action_horizon: Count
    action_fps: Unchecked[Number | None]  # It is checked against each dataset's clock.
    stride: Count
    image_size: Annotated[tuple[int, int], checked_by(_check_image_size)] | None
    decode: Flag
    index_only: Flag
    threads: Count | None
    columns: Annotated[list[str], checked_by(_check_columns)]
    past_actions: Flag
    action_columns: Annotated[tuple[str, ...], checked_by(_check_action_columns)]
    relative_actions: Annotated[bool | list[int], checked_by(_check_relative_actions)]
    instructions: Literal["seen", "unseen"] | None
    seed: RandomSeed
    pad_to: Count | None
    camera_names: Annotated[dict[str, str], checked_by(_check_camera_names)] | None
    transform: Annotated[Transform | None, checked_by(_check_transform)]
    fast_resize: Flag
    cache_mb: WholeNumber
    future: Annotated[tuple[int, ...], checked_by(_check_future)] = ()
    # `Windows.normalized` sets this. It has the fields of a `Normalization`, by the position of its dataset.
    normalization: dict[int, dict[str, Any]] | None = None

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> "WindowOptions":
        if self.fast_resize:
            require_fast_resize(self.image_size)
        if self.past_actions and self.history is None:
            raise UsageError("past_actions belong to the steps of a history, so pass a sampler too")
        if self.image_size is not None and not self.decode:
            raise UsageError("image_size needs decoded frames, so leave out decode=False")
        return self

    @property
    def allows_absent_cameras(self) -> bool:
        """Whether a dataset may lack a camera that another has. Its samples then have zeros there."""
        return self.pad_to is not None or self.camera_names is not None
