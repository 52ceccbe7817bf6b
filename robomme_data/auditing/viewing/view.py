"""`view`."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from robomme_data.auditing.viewing.episode import ShownEpisode
from robomme_data.auditing.viewing.held import held_by
from robomme_data.auditing.viewing.window import require_screen, show
from robomme_data.core.clocks import Clock, resolve_clock
from robomme_data.core.errors import DataError, Problem, UsageError, missing_extra
from robomme_data.core.files import write_atomically
from robomme_data.core.processes import Progress, no_progress
from robomme_data.history.sampler import Sampler, require_sampler
from robomme_data.history.spelling import parse_sampler
from robomme_data.storage.dataset import require_place_for_answers


@dataclass(frozen=True)
class Viewing:
    """What `view` showed or saved."""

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
    """Show an episode in Rerun's window, and return when that is closed. Needs the extra `view`.

    Args:
        source: A converted folder of any kind, an output folder with one dataset, or a dataset's name.
        episode: Its `episode_index`.
        history: A sampler, or its text such as "FrameSamp(32)". The frames that it holds are shown too.
        history_camera: The camera of those frames. The default is the main one.
        clock: Steps a second, for the sampler and for playing: "declared", "sim", "video" or a number.
        save: A `.rrd` file to write instead. A file that `view` did not write is never replaced.
        progress: Called with the images done and their total.
    """
    history = parse_sampler(history) if isinstance(history, str) else history
    if history is not None:
        require_sampler(history)
    elif history_camera is not None:
        raise UsageError("--history-camera chooses the camera of a history, so give --history too")
    if not find_spec("rerun"):
        raise missing_extra("view", "view")
    from robomme_data.auditing.viewing.recording import recording_of

    progress = progress or no_progress
    file = None if save is None else _writable(save)
    shown = ShownEpisode(source, episode)
    rate = resolve_clock(clock, shown.folder.info.rates)
    held = None if history is None else held_by(history, shown, rate, history_camera)
    if file is None:
        require_screen()
        show(recording_of(shown, held, rate, progress))
    else:
        content = recording_of(shown, held, rate, progress)
        try:
            write_atomically(_writable(file), content)
        except OSError as error:
            raise DataError(Problem(file, f"cannot be written ({error.strerror})")) from error
    return Viewing(shown.folder.path, file, shown.has_analysis)


def _writable(save: object) -> Path:
    from robomme_data.auditing.viewing.recording import is_recording_of_ours

    if not isinstance(save, str | os.PathLike) or Path(save).suffix != ".rrd":
        raise UsageError(f"--save writes a Rerun recording, so {save} must be a path that ends in .rrd")
    path = Path(save).expanduser()
    require_place_for_answers("--save", path, is_recording_of_ours)
    return path
