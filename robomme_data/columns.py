"""Column names of the policy stream, which follow LeRobot's, and the further keys of a sample."""

STATE = "observation.state"
ACTION = "action"
TASK = "task"
EPISODE_INDEX = "episode_index"
FRAME_INDEX = "frame_index"
TIMESTAMP = "timestamp"
IS_VIDEO_DEMO = "is_video_demo"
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


def image(camera: str) -> str:
    return IMAGE_PREFIX + camera


def history_images(camera: str) -> str:
    return f"history.images.{camera}"


def group_of(column: str) -> str | None:
    return next((group for group, starts in EXTRA_GROUPS.items() if column.startswith(starts)), None)
