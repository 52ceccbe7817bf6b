"""Where an episode's files lie within each kind of folder."""

from robomme_data.core import columns

CHUNK_SIZE = 1000  # files to a directory

SHARD_PATTERN = "data/chunk-*/episode-*.arrow"
# LeRobot's merge tool assumes its default templates, whatever info.json says.
LEROBOT_DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
LEROBOT_VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
LEROBOT_V21_DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
LEROBOT_V21_VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
LEROBOT_INFO = "meta/info.json"


def shard(episode: int) -> str:
    return f"data/chunk-{episode // CHUNK_SIZE:03d}/episode-{episode:06d}.arrow"


def lerobot_slot(episode: int) -> dict[str, int]:
    return {"chunk_index": episode // CHUNK_SIZE, "file_index": episode % CHUNK_SIZE}


def lerobot_data(episode: int) -> str:
    return LEROBOT_DATA.format(**lerobot_slot(episode))


def lerobot_video(episode: int, camera: str) -> str:
    return LEROBOT_VIDEO.format(video_key=columns.image(camera), **lerobot_slot(episode))


def lerobot_v21_data(episode: int) -> str:
    return LEROBOT_V21_DATA.format(episode_chunk=episode // CHUNK_SIZE, episode_index=episode)


def lerobot_v21_video(episode: int, key: str) -> str:
    return LEROBOT_V21_VIDEO.format(episode_chunk=episode // CHUNK_SIZE, episode_index=episode, video_key=key)
