"""Reading a LeRobot v2.1 folder by its own info.json, as GR00T does."""

import json
from concurrent.futures import ThreadPoolExecutor

import av
import pandas as pd

import robomme_data

EVERY_FOLDER = {"to": "arrow,lerobot,lerobot-v21", "preset": "openpi,groot,mem0"}
V21_SUFFIXES = ["_lerobot_v21", "_openpi", "_groot", "_mem0_labelled"]


def verify(out, source):
    """On a thread, which spares the start of worker processes."""
    with ThreadPoolExecutor(1) as executor:
        return robomme_data.verify(out, source, executor=executor)


def read_json(path):
    return json.loads(path.read_bytes())


def episode_path(folder, template, episode, **fields):
    info = read_json(folder / "meta/info.json")
    chunk = episode // info["chunks_size"]
    return folder / info[template].format(episode_chunk=chunk, episode_index=episode, **fields)


def rows(folder, episode):
    return pd.read_parquet(episode_path(folder, "data_path", episode))


def frames(folder, episode, key):
    with av.open(str(episode_path(folder, "video_path", episode, video_key=key))) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
