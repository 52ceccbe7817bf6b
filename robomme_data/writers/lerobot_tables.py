"""What LeRobot v2.1 and v3.0 have in common: the rows, their statistics and their description."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns, paths
from robomme_data.core.features import Camera
from robomme_data.core.manifest import DatasetInfo
from robomme_data.core.statistics import Statistics, exact_statistics, image_statistics
from robomme_data.media.video_settings import VideoSettings, pixel_format
from robomme_data.writers.arrow_columns import number_array, record_batch, text_array
from robomme_data.writers.dialects import OWN_DIALECT, Dialect
from robomme_data.writers.encoded import EncodedEpisode
from robomme_data.writers.parquet import parquet_bytes
from robomme_data.writers.safe_statistics import SafeStatistics

Columns = dict[str, NDArray[Any]]  # texts are arrays of objects


class LeRobotTables:
    """The columns of a LeRobot data set, an episode at a time. `more_columns` adds one value a row each."""

    def __init__(
        self,
        info: DatasetInfo,
        episodes: Sequence[EncodedEpisode],
        dialect: Dialect = OWN_DIALECT,
        more_columns: Callable[[int], Columns] = lambda episode: {},
    ) -> None:
        self.info = info
        self.episodes = episodes
        self.dialect = dialect
        self.first_rows = list(accumulate((episode.length for episode in info.episodes), initial=0))
        self._more_columns = more_columns
        self._task_indices = {task: index for index, task in enumerate(info.tasks)}

    def columns(self, episode: int) -> Columns:
        tables = self.dialect.tables(self.episodes[episode].tables(), self.info.features)
        steps = np.arange(len(tables), dtype=np.int64)
        return {
            columns.STATE: tables.state,
            columns.ACTION: tables.action,
            **self._more_columns(episode),
            **({columns.IS_VIDEO_DEMO: tables.is_video_demo} if self.info.features.has_video_demo else {}),
            columns.TIMESTAMP: tables.timestamps(self.info.fps),
            columns.FRAME_INDEX: steps,
            columns.EPISODE_INDEX: np.full_like(steps, episode),
            "index": steps + self.first_rows[episode],
            "task_index": np.full_like(steps, self._task_indices[self.info.episodes[episode].task]),
        }

    def data_file(self, episode: int) -> bytes:
        arrays = {
            name: text_array(values.tolist()) if _is_text(values) else number_array(values)
            for name, values in self.columns(episode).items()
        }
        return parquet_bytes([pa.Table.from_batches([record_batch(arrays)])])

    def statistics(self) -> dict[str, Statistics]:
        """Of the whole dataset, with those of state and action safe to normalise with."""
        return self._measured_whole | {column: each.safe for column, each in self.vectors.items()}

    def episode_statistics(self, episode: int) -> dict[str, Statistics]:
        own = self._measured(range(episode, episode + 1))
        return own | {column: each.of_episode(own[column]) for column, each in self.vectors.items()}

    @cached_property
    def vectors(self) -> dict[str, SafeStatistics]:
        """The statistics of state and action."""
        recorded, written = self.info.features, self.dialect.features(self.info.features)
        padding = {*written.state_names, *written.action_names} - {
            *recorded.state_names,
            *recorded.action_names,
        }
        names = {columns.STATE: written.state_names, columns.ACTION: written.action_names}
        return {
            column: SafeStatistics.of(names[column], self._measured_whole[column], padding)
            for column in names
        }

    @cached_property
    def _measured_whole(self) -> dict[str, Statistics]:
        return self._measured(range(len(self.episodes)))

    def _measured(self, episodes: range) -> dict[str, Statistics]:
        """Exact for the tables, quantiles included; over sampled frames for the cameras."""
        first, stop = self.first_rows[episodes.start], self.first_rows[episodes.stop]
        joined: Columns = {}
        histograms = np.zeros((len(self.info.features.cameras), 3, 256), np.int64)
        for episode in episodes:
            start = self.first_rows[episode] - first
            for name, values in self.columns(episode).items():
                if _is_text(values):
                    continue
                if name not in joined:
                    joined[name] = np.empty((stop - first, *values.shape[1:]), values.dtype)
                joined[name][start : start + len(values)] = values
            histograms += self.episodes[episode].histograms()
        return {name: exact_statistics(values) for name, values in joined.items()} | {
            self.dialect.image_key(camera.name): image_statistics(counts, camera.height * camera.width)
            for camera, counts in zip(self.info.features.cameras, histograms, strict=True)
        }

    def info_file(self, version: str, video: VideoSettings, **of_version: Any) -> bytes:
        info = self.info
        content = {
            "codebase_version": version,
            "robot_type": info.features.robot_type,
            "total_episodes": len(info.episodes),
            "total_frames": info.rows,
            "total_tasks": len(info.tasks),
            "chunks_size": paths.CHUNK_SIZE,
            "fps": info.fps,
            "splits": {"train": f"0:{len(info.episodes)}"},
            **of_version,
            "features": self._features(video),
        }
        return json_bytes(content)

    def _features(self, video: VideoSettings) -> dict[str, Any]:
        features = self.dialect.features(self.info.features)
        names = {columns.STATE: features.state_names, columns.ACTION: features.action_names}
        return {
            self.dialect.image_key(camera.name): _video_feature(camera, video) for camera in features.cameras
        } | {
            name: {
                "dtype": "string" if _is_text(values) else values.dtype.name,
                "shape": values.shape[1:] or [1],
                "names": names.get(name),
            }
            for name, values in self.columns(0).items()
        }


def json_bytes(content: Mapping[str, Any], indent: int | None = 2) -> bytes:
    return (json.dumps(content, indent=indent, default=np.ndarray.tolist) + "\n").encode()


def _is_text(values: NDArray[Any]) -> bool:
    return values.dtype.hasobject


def _video_feature(camera: Camera, video: VideoSettings) -> dict[str, Any]:
    return {
        "dtype": "video",
        "shape": list(camera.shape),
        "names": ["height", "width", "channels"],
        "info": {
            "video.height": camera.height,
            "video.width": camera.width,
            "video.codec": video.codec,
            "video.pix_fmt": pixel_format(camera),
            "video.fps": video.fps,
            "video.channels": 3,
            "video.g": video.keyframe_interval,
            "video.crf": video.crf,
            "has_audio": False,
            "is_depth_map": False,
        },
    }
