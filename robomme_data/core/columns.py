"""The names of a policy folder's columns, which follow LeRobot's, and of the other keys of a sample."""

# These are columns of a policy folder.
STATE = "observation.state"
ACTION = "action"
TASK = "task"
EPISODE_INDEX = "episode_index"
FRAME_INDEX = "frame_index"
TIMESTAMP = "timestamp"
IS_VIDEO_DEMO = "is_video_demo"
OBSERVATION_PREFIX = "observation."
IMAGE_PREFIX = "observation.images."
DEPTH_PREFIX = "observation.depth."

# `--drop` takes these groups of extra columns. Each group is given by the prefixes of its columns.
EXTRA_GROUPS = {
    "depth": (DEPTH_PREFIX,),
    "poses": ("observation.pose", "action.pose"),
    "matrices": ("observation.intrinsics.", "observation.extrinsics."),
}

# These keys exist only in samples.
ACTION_MASK = "action_mask"
IS_FIRST = "is_first"
HISTORY_STATE = "history.state"
HISTORY_STEPS = "history.steps"
HISTORY_MASK = "history.mask"
HISTORY_AGE = "history.age"
HISTORY_PATCHES = "history.patches"
HISTORY_POSITIONS = "history.positions"
HISTORY_ACTION = "history.action"
HISTORY_ACTION_MASK = "history.action_mask"
STATE_DIMENSIONS = "dimension_mask.state"
ACTION_DIMENSIONS = "dimension_mask.action"
ACTION_SPACE = "action_space"
FEATURES_PREFIX = "observation.features."
HISTORY_PREFIX = "history."
LABEL_PREFIX = "label."
FUTURE_PREFIX = "future."
FUTURE_MASK = "future.mask"

# These masks tell which targets count in a loss. A sample that only fills a batch has them all false.
TARGET_MASKS = (ACTION_MASK, FUTURE_MASK)

# A rollout pushes the action that it has just played under this key. The key is not `action`, because in a
# dataset's row `action` is the training target, which may be one step later.
PREVIOUS_ACTION = "previous_action"


def image(camera: str) -> str:
    """Return the column of a camera's frames, such as `observation.images.cam_head`."""
    return IMAGE_PREFIX + camera


def features(camera: str) -> str:
    """Return the key of a camera's cached features, such as `observation.features.cam_head`."""
    return FEATURES_PREFIX + camera


def camera_mask(camera: str) -> str:
    """Return the key that says whether a sample's dataset has this camera."""
    return f"camera_mask.{camera}"


def history(key: str) -> str:
    """Return the key of an observation's past. For `observation.state`, it is `history.state`."""
    return HISTORY_PREFIX + key.removeprefix(OBSERVATION_PREFIX)


def future(key: str) -> str:
    """Return the key of an observation's future. For `observation.state`, it is `future.state`."""
    return FUTURE_PREFIX + key.removeprefix(OBSERVATION_PREFIX)


def is_target(key: str) -> bool:
    """Return whether a sample's key is a training target or its mask, which do not exist at rollout."""
    return key in (ACTION, ACTION_MASK) or key.startswith((FUTURE_PREFIX, LABEL_PREFIX))


def find_extra_group(column: str) -> str | None:
    """Return which of the `EXTRA_GROUPS` a column belongs to, or None."""
    for group, prefixes in EXTRA_GROUPS.items():
        if column.startswith(prefixes):
            return group
    return None
