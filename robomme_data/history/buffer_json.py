"""The parts of a buffer's JSON that need more than `json.dumps` and `json.loads`.

The JSON looks like this:

    {"buffer": 1, "history": {...}, "settings": {...}, "robot": {...}, "encoder": null, "stride": 1, ...}

An earlier release passes each key of "settings" to `HistoryBuffer`, and ignores unknown keys at the top.
So a new key goes to the top, unless an earlier release must refuse the buffer.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from robomme_data.core.errors import UsageError
from robomme_data.core.media.encoders import EncoderRecord
from robomme_data.history.first_observations import remove_first_observations
from robomme_data.history.robot import Robot

STRIDE_KEY = "stride"

# A robot's JSON has these keys only if they differ from these defaults. Earlier releases wrote neither.
_ACTION_DEFAULTS = {"action_type": "absolute", "names_action_space": False}

_FORMAT = 1
# A release that knows only format 1 must refuse a normalisation. Otherwise it would ignore the numbers, and
# send normalised actions to the robot.
_NORMALIZED_FORMAT = 2


def choose_format(robot: Robot | None) -> int:
    """Return the lowest format number that can describe a buffer of this robot."""
    is_normalized = robot is not None and robot.normalization is not None
    return _NORMALIZED_FORMAT if is_normalized else _FORMAT


def require_known_format(content: Mapping[str, Any]) -> None:
    """Raise `ValueError` if a later release wrote this parsed JSON."""
    if content["buffer"] not in (_FORMAT, _NORMALIZED_FORMAT):
        raise ValueError(f"its format is {content['buffer']!r}; upgrade robomme-data")


def describe_robot(robot: Robot) -> dict[str, Any]:
    """Return the value of the key "robot"."""
    description = asdict(robot)
    if robot.normalization is None:  # Checkpoints compare this JSON, so that of format 1 must not change.
        del description["normalization"]
    for key, default in _ACTION_DEFAULTS.items():
        if description[key] == default:
            del description[key]
    return description


def read_dataset_settings(content: Mapping[str, Any]) -> tuple[Robot | None, EncoderRecord | None]:
    """Return the robot and the encoder's record from a buffer's parsed JSON."""
    from pydantic import TypeAdapter  # A buffer that is made by hand does not wait for this import.

    robot = TypeAdapter[Robot | None](Robot | None).validate_python(content["robot"])
    record = None if content["encoder"] is None else EncoderRecord.from_dict(content["encoder"])
    return robot, record


def remove_serving_keys(content: Mapping[str, Any]) -> dict[str, Any]:
    """Return a buffer's parsed JSON without the keys that only a server reads.

    Earlier checkpoints lack these keys, so a trainer removes them before it compares two buffers.
    """
    remaining = remove_first_observations(content)
    remaining.pop(STRIDE_KEY, None)
    robot = remaining.get("robot")
    if isinstance(robot, dict):
        remaining["robot"] = {key: value for key, value in robot.items() if key not in _ACTION_DEFAULTS}
    return remaining


@contextmanager
def explaining_bad_json() -> Iterator[None]:
    """Turn any error in reading a buffer's JSON into a `UsageError`."""
    try:
        yield
    except UsageError:
        raise
    except KeyError as error:
        raise UsageError(f"this is not a buffer's JSON: it has no key {error}") from error
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"this is not a buffer's JSON: {error}") from error
