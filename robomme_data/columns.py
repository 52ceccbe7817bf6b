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
