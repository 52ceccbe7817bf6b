"""Column names of the policy stream, which follow LeRobot's, and the further keys of a sample."""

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
EXTRA_GROUPS = {  # how the names of each group's columns start
    "depth": (DEPTH_PREFIX,),
    "poses": ("observation.pose", "action.pose"),
    "matrices": ("observation.intrinsics.", "observation.extrinsics."),
}

ACTION_MASK = "action_mask"
HISTORY_STATE = "history.state"
HISTORY_STEPS = "history.steps"
HISTORY_MASK = "history.mask"
HISTORY_PATCHES = "history.patches"
HISTORY_POSITIONS = "history.positions"
HISTORY_ACTION = "history.action"
HISTORY_ACTION_MASK = "history.action_mask"
STATE_DIMENSIONS = "dimension_mask.state"
ACTION_DIMENSIONS = "dimension_mask.action"
FEATURES_PREFIX = "observation.features."
# Pushed at rollout. Not `action`, which in a dataset's row is the target, and may be one step later.
PREVIOUS_ACTION = "previous_action"


def image(camera: str) -> str:
    return IMAGE_PREFIX + camera


def features(camera: str) -> str:
    return FEATURES_PREFIX + camera


def camera_mask(camera: str) -> str:
    return f"camera_mask.{camera}"


def history(key: str) -> str:
    """The key for the past of an observation's key."""
    return f"history.{key.removeprefix(OBSERVATION_PREFIX)}"


def group_of(column: str) -> str | None:
    return next((group for group, starts in EXTRA_GROUPS.items() if column.startswith(starts)), None)
