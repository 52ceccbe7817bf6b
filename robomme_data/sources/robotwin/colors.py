"""Detect whether an episode's JPEGs have red and blue swapped.

Some upstream writers swap them and some do not, under the same keys. There are three kinds of evidence:

- A *marked* frame has a JPEG comment which says that its colours are true.
- The *side video* is an MP4 of the same episode, and its colours are always true.
- The file may show which program wrote it. A program that marks frames swaps those that it does not mark.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robomme_data.core.episode import ColorOrder, FrameSeries, Trajectory
from robomme_data.core.errors import DataError
from robomme_data.core.media import images
from robomme_data.core.media.images import compare_color_orders
from robomme_data.core.media.video import VideoReader
from robomme_data.sources.files import File
from robomme_data.sources.source import ColorVerdict, Survey

_STEPS_SEARCHED = 64  # An episode may mix both kinds of frame, so we search this many for unmarked ones.
_FRAMES_COMPARED = 4
_MIN_ERROR_RATIO = 2.5  # The wrong order must fit this many times worse than the right one.
_MAX_MATCHING_ERROR = 32  # If the mean error in levels is larger, the video shows something else.
_ROWS_PER_BATCH = 64


class _WriterId(NamedTuple):
    """The identity of a writing program: its file layout and its usual colour order."""

    layout: str
    usual_color: ColorVerdict


def examine_episode(
    survey: Survey, trajectory: Trajectory, videos: Mapping[str, File], notices: list[str]
) -> Survey:
    """Add what an episode's side videos and markers show. A side video also gives the `video` clock.

    Args:
        survey: The survey so far.
        trajectory: The open episode.
        videos: The episode's side videos, by camera.
        notices: A notice is added to this list for each video that cannot be read.
    """
    for camera in survey.recording.samples:
        if camera in videos and survey.color.rule != "video":
            survey = _examine_video(survey, camera, trajectory.frames[camera], videos[camera], notices)

    # A single marked frame anywhere would change a verdict of "rgb" to "bgr".
    could_change = survey.color.rule != "video" and survey.color.order == "rgb"
    if could_change and not _has_marked_frames(survey):
        for camera, sample in survey.recording.samples.items():
            if not sample.is_raw and _has_marker_in_any_frame(trajectory.frames[camera], trajectory.length):
                survey = _update_sample(survey, camera, any_marked=True)
    return survey


def share_evidence(surveys: Sequence[Survey]) -> list[Survey]:
    """Give each episode without a video verdict the evidence of the other episodes from the same writer.

    Otherwise an episode whose side video was lost could be converted with swapped colours among correct ones.
    """
    video_orders: dict[_WriterId, set[ColorOrder]] = defaultdict(set)
    for survey in surveys:
        if survey.color.rule == "video":
            video_orders[_identify_writer(survey)].add(survey.color.order)
    marking_writers = {_identify_writer(survey) for survey in surveys if _has_marked_frames(survey)}

    def decide(survey: Survey) -> ColorVerdict:
        writer = _identify_writer(survey)
        if survey.color.rule == "video":
            return survey.color
        if len(video_orders[writer]) == 1:
            (order,) = video_orders[writer]
            evidence = "the side videos of the collection's other episodes agree"
            return ColorVerdict("video", order, evidence, is_borrowed=True)
        if survey.color.order == "rgb" and writer in marking_writers:
            evidence = "the marked frames beside them show a writer that swaps the others"
            return ColorVerdict("writer", "bgr", evidence)
        return survey.color

    return [replace(survey, color=decide(survey)) for survey in surveys]


def _identify_writer(survey: Survey) -> _WriterId:
    return _WriterId(survey.provenance.layout, survey.provenance.color)


def _has_marked_frames(survey: Survey) -> bool:
    return any(sample.any_marked for sample in survey.recording.samples.values())


def _update_sample(survey: Survey, camera: str, **changes: bool) -> Survey:
    samples = dict(survey.recording.samples)
    samples[camera] = replace(samples[camera], **changes)
    return replace(survey, recording=replace(survey.recording, samples=samples))


def _examine_video(
    survey: Survey, camera: str, frames: FrameSeries, file: File, notices: list[str]
) -> Survey:
    """Add a side video's rate to the survey, and the colour order if the video shows it clearly."""
    recording = survey.recording
    lacks_video_clock = "video" not in recording.clocks
    verdict = None
    try:
        steps = [] if recording.samples[camera].is_raw else _choose_unmarked_steps(frames, recording.length)
        if not steps and not lacks_video_clock:
            return survey
        with file.reading() as path, VideoReader(path) as video:
            if lacks_video_clock:
                clocks = {**recording.clocks, "video": video.rate}
                survey = replace(survey, recording=replace(recording, clocks=clocks))
            verdict = _compare_with_video(frames, steps, video, file.path.name)
    except DataError as error:
        notices.append(f"{error} It was not used to tell the colour order.")
    if verdict is None:
        return survey
    return _update_sample(replace(survey, color=verdict), camera, any_unmarked=True)


def _choose_unmarked_steps(frames: FrameSeries, length: int) -> list[int]:
    """Return a few steps with unmarked frames, spread over the episode."""
    unmarked = []
    for step in np.unique(np.linspace(0, length - 1, _STEPS_SEARCHED, dtype=int)).tolist():
        (frame,) = frames.read(step, step + 1)
        if isinstance(frame, bytes) and images.is_marked(frame) is False:
            unmarked.append(step)
    stride = max(1, len(unmarked) // _FRAMES_COMPARED)
    return unmarked[::stride]


def _compare_with_video(
    frames: FrameSeries, steps: Sequence[int], video: VideoReader, video_name: str
) -> ColorVerdict | None:
    """Return the verdict of the first frame that clearly matches the video in only one colour order."""
    for step in steps:
        (frame,) = frames.read(step, step + 1)
        try:
            pixels = images.decode(bytes(frame))
        except images.FrameError:
            continue  # The conversion reports a damaged frame.
        height, width, _ = pixels.shape
        (truth,) = video.read_steps([step], size=(height, width))
        errors = compare_color_orders(pixels, truth)
        if errors is None:
            continue
        smaller, larger = sorted(errors)
        if smaller <= _MAX_MATCHING_ERROR and larger >= _MIN_ERROR_RATIO * smaller:
            order: ColorOrder = "rgb" if errors.as_rgb <= errors.as_bgr else "bgr"
            evidence = (
                f"frame {step} differs from {video_name} "
                f"by {errors.as_rgb:.1f} read as rgb and {errors.as_bgr:.1f} as bgr"
            )
            return ColorVerdict("video", order, evidence)
    return None


def _has_marker_in_any_frame(frames: FrameSeries, length: int) -> bool:
    with suppress(DataError):  # The fault is reported if this camera is converted.
        for start in range(0, length, _ROWS_PER_BATCH):
            batch = frames.read(start, min(start + _ROWS_PER_BATCH, length))
            if any(images.is_marked(bytes(frame)) for frame in batch):
                return True
    return False
