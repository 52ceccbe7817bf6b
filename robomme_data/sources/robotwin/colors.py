"""The colour order of unmarked frames. The side MP4 shows it, since its colours are always true."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from robomme_data.core.episode import ColorOrder, FrameSeries, Trajectory
from robomme_data.core.errors import DataError
from robomme_data.core.media import images
from robomme_data.core.media.images import errors_as_rgb_and_bgr
from robomme_data.core.media.video import VideoReader
from robomme_data.sources.files import File
from robomme_data.sources.source import ColorVerdict, Survey

_STEPS_SEARCHED = 64  # for unmarked frames, in an episode that may mix both kinds
_FRAMES_COMPARED = 4
_MIN_ERROR_RATIO = 2.5
_MAX_MATCHING_ERROR = 32  # levels; above this the video shows something else
_ROWS_AT_ONCE = 64


def examined(
    survey: Survey, trajectory: Trajectory, videos: Mapping[str, File], notices: list[str]
) -> Survey:
    """With what the episode's own side videos and markers tell. A video also gives the `video` clock."""
    recording, color = survey.recording, None
    clocks, samples = dict(recording.clocks), dict(recording.samples)
    for camera in filter(videos.__contains__, samples):
        try:
            is_raw = samples[camera].is_raw
            steps = [] if is_raw else _unmarked_steps(trajectory.frames[camera], recording.length)
            if steps or "video" not in clocks:
                with videos[camera].reading() as path, VideoReader(path) as video:
                    clocks.setdefault("video", video.rate)
                    color = _compare(trajectory.frames[camera], steps, video, videos[camera].path.name)
        except DataError as error:
            notices.append(f"{error} It was not used to tell the colour order.")
        if color:
            samples[camera] = replace(samples[camera], any_unmarked=True)
            break
    if not (
        color or survey.color.order == "bgr" or _has_marks(survey)
    ):  # one marker would change the verdict
        for camera, sample in samples.items():
            marked = not sample.is_raw and _holds_a_marked_frame(trajectory.frames[camera], recording.length)
            samples[camera] = replace(sample, any_marked=marked)
    return replace(
        survey, recording=replace(recording, clocks=clocks, samples=samples), color=color or survey.color
    )


def agreed(surveys: Sequence[Survey]) -> list[Survey]:
    """An episode that lost its video must not come out swapped among right ones of the same writer."""
    orders: dict[object, set[ColorOrder]] = {}
    for survey in surveys:
        if survey.color.rule == "video":
            orders.setdefault(_writer(survey), set()).add(survey.color.order)
    marking = {_writer(survey) for survey in surveys if _has_marks(survey)}

    def verdict(survey: Survey) -> ColorVerdict:
        if survey.color.rule == "video":
            return survey.color
        if len(seen := orders.get(_writer(survey), set())) == 1:
            evidence = "the side videos of the collection's other episodes agree"
            return ColorVerdict("video", min(seen), evidence, is_borrowed=True)
        if survey.color.order == "rgb" and _writer(survey) in marking:
            return ColorVerdict(
                "writer", "bgr", "the marked frames beside them show a writer that swaps the others"
            )
        return survey.color

    return [replace(survey, color=verdict(survey)) for survey in surveys]


def _writer(survey: Survey) -> object:
    return survey.provenance.layout, survey.provenance.color


def _has_marks(survey: Survey) -> bool:
    return any(sample.any_marked for sample in survey.recording.samples.values())


def _compare(frames: FrameSeries, steps: Sequence[int], video: VideoReader, name: str) -> ColorVerdict | None:
    """By the first frame that differs clearly between the two readings."""
    for step in steps:
        try:
            decoded = images.decode(bytes(frames.read(step, step + 1)[0]))
        except images.FrameError:
            continue  # the conversion reports it
        (truth,) = video.frames_at([step], size=(decoded.shape[0], decoded.shape[1]))
        errors = errors_as_rgb_and_bgr(decoded, truth)
        if errors and min(errors) <= _MAX_MATCHING_ERROR and max(errors) >= _MIN_ERROR_RATIO * min(errors):
            evidence = (
                f"frame {step} differs from {name} by {errors[0]:.1f} read as rgb and {errors[1]:.1f} as bgr"
            )
            return ColorVerdict("video", "rgb" if errors[0] <= errors[1] else "bgr", evidence)
    return None


def _unmarked_steps(frames: FrameSeries, length: int) -> list[int]:
    searched = np.unique(np.linspace(0, length - 1, _STEPS_SEARCHED, dtype=int)).tolist()
    stored = ((step, frames.read(step, step + 1)[0]) for step in searched)
    found = [step for step, frame in stored if isinstance(frame, bytes) and images.is_marked(frame) is False]
    return found[:: max(1, len(found) // _FRAMES_COMPARED)]


def _holds_a_marked_frame(frames: FrameSeries, length: int) -> bool:
    batches = (
        frames.read(start, min(start + _ROWS_AT_ONCE, length)) for start in range(0, length, _ROWS_AT_ONCE)
    )
    with suppress(DataError):  # reported if the camera is converted
        return any(images.is_marked(bytes(frame)) for batch in batches for frame in batch)
    return False
