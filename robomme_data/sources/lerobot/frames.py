"""Read the frames of an episode's cameras, from videos or from images that are embedded in the tables."""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from robomme_data.core.episode import Camera, FrameSeries, StoredFrame
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.media.images import FrameError
from robomme_data.sources.checks import describe_camera
from robomme_data.sources.lerobot.frame_finder import FrameFinder
from robomme_data.sources.lerobot.locator import EpisodeLocator
from robomme_data.sources.lerobot.lookup import look_up_frames
from robomme_data.sources.lerobot.parquet import require_no_lfs_pointer
from robomme_data.sources.lerobot.rows import SourceRows

if TYPE_CHECKING:
    from robomme_data.core.media.video import VideoReader

_Frames = Generator[StoredFrame, None, None]


class FrameStream:
    """Ranges of frames from a generator. The generator restarts only if a range skips or goes back.

    Args:
        read_from: Returns a generator of the frames from a given step on.
    """

    def __init__(self, read_from: Callable[[int], _Frames]) -> None:
        self._read_from = read_from
        self._frames = read_from(0)
        self._next_step: int | None = 0
        self._first_frame: Sequence[StoredFrame] = ()

    def read(self, start: int, stop: int) -> Sequence[StoredFrame]:
        """Return the frames of the steps from `start` up to `stop`."""
        # Callers look at frame 0 before they read all frames. That must not restart the generator.
        if start == 0 and self._next_step == 1:
            return [*self._first_frame, *self.read(1, stop)]
        if start != self._next_step:
            self.close()
            self._frames = self._read_from(start)
        self._next_step = None  # If the generator raises an error, it is finished and must restart.
        frames = list(islice(self._frames, stop - start))
        self._next_step = stop
        if start == 0:
            self._first_frame = frames[:1]
        return frames

    def close(self) -> None:
        """Close the generator, and with it the file that it reads."""
        self._frames.close()


class EpisodeCameras:
    """The cameras of one episode. Close it to close their files.

    Args:
        locator: Where the episode's files are.
        rows: Its rows.
        to_verify: Find each row's frame in the independent way that `verify` uses.

    Attributes:
        oddities: What is unusual about the videos, but no fault.
    """

    def __init__(self, locator: EpisodeLocator, rows: SourceRows, *, to_verify: bool) -> None:
        self._locator = locator
        self._rows = rows
        self._to_verify = to_verify
        self._streams: list[FrameStream] = []
        self.oddities: set[str] = set()

    def open(self, key: str) -> tuple[Camera, FrameSeries]:
        """Open the camera of a feature. Its size is that of its first frame, whatever size is declared."""
        layout = self._locator.layout
        if key in self._locator.videos:
            stream = FrameStream(partial(self._read_video, key))
        elif key in layout.video_features:
            cause = "meta/episodes does not say in which video its frames are, or from which time"
            advice = "If you recorded this episode, its video was probably never encoded."
            raise self._rows.make_error(key, cause, advice)
        else:
            stream = FrameStream(partial(self._rows.read_images, key))
        self._streams.append(stream)

        try:
            camera = describe_camera(layout.cameras[key], stream.read(0, 1)[0])
        except FrameError as error:
            raise self._rows.make_error(key, f"frame 0: {error}") from error
        return camera, FrameSeries(self._describe(key), stream.read, in_order=True)

    def close(self) -> None:
        """Close the files of all cameras."""
        for stream in self._streams:
            stream.close()

    def _read_video(self, key: str, start: int) -> _Frames:
        # The import is here because most sources need no video library.
        from robomme_data.core.media.video import VideoReader

        file = self._locator.videos[key]
        require_no_lfs_pointer(file, self._describe(key))
        try:
            with VideoReader(file.readable) as video:
                times = self._find_frame_times(video, key)
                yield from video.read_times(times[start:])
        except DataError as error:
            # The video reader knows neither the episode nor the name by which the user knows the file.
            problems = [
                Problem(file.path, problem.cause, self._describe(key), problem.advice)
                for problem in error.problems
            ]
            raise DataError(*problems) from error

    def _find_frame_times(self, video: "VideoReader", key: str) -> list[float]:
        """Return the time in the video of each row's frame."""
        entry = self._locator.entry
        timeline = self._locator.timelines.get(key)
        timestamps = self._rows.get_timestamps()
        fps = float(self._locator.layout.fps)
        if self._to_verify:
            is_shared = timeline is not None
            return look_up_frames(video, entry.spans[key], timestamps.tolist(), fps, is_shared=is_shared)

        def make_error(cause: str) -> DataError:
            advice = "Its rows might get the frames of another episode." if timeline else ""
            return DataError(Problem(self._locator.videos[key].path, cause, advice=advice))

        finder = FrameFinder(video, entry.number, entry.spans[key], timeline, make_error)
        times: list[float] = finder.find(timestamps, fps).tolist()
        self.oddities.update(f"{key} {oddity}" for oddity in finder.oddities)
        return times

    def _describe(self, key: str) -> str:
        return f"{self._locator.name}: {key}"
