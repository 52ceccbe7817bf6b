"""`view`, which shows an episode in Rerun or saves it as a recording."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from robomme_data.auditing.viewing.episode import ShownEpisode
from robomme_data.auditing.viewing.history import trace_history
from robomme_data.auditing.viewing.launcher import require_screen, show_recording
from robomme_data.core.clocks import Clock, resolve_clock
from robomme_data.core.errors import UsageError, as_path, make_missing_extra_error
from robomme_data.core.processes import Progress, no_progress
from robomme_data.core.reports import require_replaceable, write_report
from robomme_data.history.sampler import Sampler, require_sampler
from robomme_data.history.spelling import parse_sampler
from robomme_data.storage.dataset import require_outside_datasets


@dataclass(frozen=True)
class Viewing:
    """The result of `view`.

    Attributes:
        folder: The folder from which the episode was read.
        file: The saved recording, or None if a window was opened.
        holds_answers: Whether the recording shows the contents of the analysis folder.
    """

    folder: Path
    file: Path | None
    holds_answers: bool


def view(
    source: str | os.PathLike[str],
    episode: int = 0,
    *,
    history: Sampler | str | None = None,
    history_camera: str | None = None,
    clock: Clock = "declared",
    save: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Viewing:
    """Show an episode in Rerun, and return when its window is closed. This needs the extra `view`.

    Args:
        source: A converted folder of any kind, an output folder with one dataset, or a dataset's name.
        episode: The `episode_index` of the episode.
        history: A sampler, or its text such as "FrameSamp(32)". The frames that it picks are shown too.
        history_camera: The camera of those frames. The default is the main one.
        clock: The steps per second, for the sampler and for playing: "declared", "sim", "video" or a number.
        save: A `.rrd` file to write instead of opening a window. It never replaces a file of yours.
        progress: Is called with the images done and their total.

    Returns:
        The folder that was read, and the file that was saved.
    """
    sampler = parse_sampler(history) if isinstance(history, str) else history
    if sampler is not None:
        require_sampler(sampler)
    elif history_camera is not None:
        raise UsageError("--history-camera chooses the camera of a history, so give --history too")
    if find_spec("rerun") is None:
        raise make_missing_extra_error("view", "view")
    from robomme_data.auditing.viewing.recording import make_recording

    file = None if save is None else _check_save_path(save)
    shown = ShownEpisode(source, episode)
    rate = resolve_clock(clock, shown.folder.info.rates)
    shown_history = None if sampler is None else trace_history(sampler, shown, rate, history_camera)
    if file is None:
        require_screen()  # This comes before the slow work.
    recording = make_recording(shown, shown_history, rate, progress or no_progress)
    if file is None:
        show_recording(recording)
    else:
        write_report(file, recording)
    return Viewing(shown.folder.path, file, shown.has_analysis)


def _check_save_path(save: object) -> Path:
    path = as_path("--save", save)
    if path.suffix != ".rrd":
        raise UsageError(f"--save writes a Rerun recording, so {path} must be a path that ends in .rrd")
    require_outside_datasets("--save", path)
    require_replaceable(path)
    return path
