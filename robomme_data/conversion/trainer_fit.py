"""Whether a data set suits the trainers and the codec that were asked for."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from robomme_data.conversion.options import Options
from robomme_data.conversion.plan import Plan
from robomme_data.core.errors import Problem
from robomme_data.core.manifest import MEM0, Manifest
from robomme_data.writers.dialects import MEM0_VECTOR, V21_DIALECTS
from robomme_data.writers.safe_statistics import WIDENED_SUFFIX, widened_dimensions

_MEM0_FPS = 30
_EXACT_SECONDS = 1024  # beyond it, a float32 time is coarser than LeRobot's tolerance


def fit_problems(plan: Plan, options: Options) -> Iterator[Problem]:
    root, features = plan.episodes[0].identity.root, plan.features
    if options.needs_videos:
        for camera in features.cameras:
            if not plan.video.can_encode(camera):
                cause = f"{plan.video.codec} cannot encode frames of {camera.width}x{camera.height}"
                advice = "Leave it out with --cameras, or choose another --video-codec."
                yield Problem(root, cause, camera.name, advice)
    if MEM0 in options.kinds:
        for names in dict.fromkeys([features.state_names, features.action_names]):
            if not {"left_gripper", "right_gripper"} <= set(names) <= set(MEM0_VECTOR):
                cause = f"Mem-0 needs two arms of up to 7 joints and a gripper each, not {' '.join(names)}"
                yield Problem(root, cause, advice="Leave out --preset mem0.")
                break
        if "cam_head" not in features.camera_names:
            cause = f"Mem-0 needs cam_head, and the cameras are {', '.join(features.camera_names)}"
            yield Problem(root, cause, advice="Add it to --cameras, or leave out --preset mem0.")


def fit_notices(plan: Plan, options: Options) -> Iterator[str]:
    fps = plan.video.fps
    if MEM0 in options.kinds and fps != _MEM0_FPS:
        yield (
            f"{plan.name}: Mem-0's loader assumes {_MEM0_FPS} fps, and this data is labelled {fps}. "
            f"Convert with --fps {_MEM0_FPS}, or give its loader fps={fps}."
        )
    if plan.features.has_video_demo and V21_DIALECTS.keys() & options.kinds:
        yield (
            f"{plan.name}: trainers that read LeRobot v2.1 take every row for a sample. "
            "Have yours skip the rows where is_video_demo is true."
        )
    seconds = max(episode.survey.length for episode in plan.episodes) / fps
    if options.needs_videos and seconds > _EXACT_SECONDS:
        yield (
            f"{plan.name}: at {fps} fps an episode lasts {seconds:,.0f} s, and past {_EXACT_SECONDS:,} s "
            "LeRobot may refuse its times. Pass a higher --fps, or give LeRobot tolerance_s=1e-3."
        )


def statistics_notices(name: str, folders: Mapping[Path, Manifest]) -> Iterator[str]:
    """Read from the finished folders, so that a rerun which computes nothing says the same."""
    files = [
        path / file
        for path, manifest in folders.items()
        for file in manifest.files
        if file.endswith(WIDENED_SUFFIX)
    ]
    if dimensions := dict.fromkeys(each for file in files for each in widened_dimensions(file.read_bytes())):
        yield (
            f"{name}: little or rare movement in {', '.join(dimensions)}. Exact statistics would normalise "
            f"such values to huge numbers, so they were widened. *{WIDENED_SUFFIX} has the exact ones."
        )
