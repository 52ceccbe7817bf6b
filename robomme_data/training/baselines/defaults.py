"""Fill in the options whose defaults depend on the kind of memory. They give RoboMME's 512 memory tokens.

A run of format 1 had smaller defaults. It keeps them, so the call that trained it still loads it.
"""

from pathlib import Path

from robomme_data.core.errors import UsageError
from robomme_data.history.sampler import Sampler
from robomme_data.history.samplers import FrameSamp, Recent, Recurrent
from robomme_data.history.token_drop import TokenDrop
from robomme_data.training.baselines.options import RECURRENT_MEMORIES, BaselineOptions
from robomme_data.training.baselines.record import FORMAT, RECORD_FILE, BaselineRecord, BaselineSettings

# The kinds of memory that are not listed here have no history.
_SAMPLERS: dict[str, Sampler] = {
    "framesamp": FrameSamp(32),
    "tokendrop": TokenDrop(512),
    "ttt": Recurrent(),
    "rmt": Recurrent(),
    "recent": Recent(frames=32, stride=4),
}
_FORMAT_1_SAMPLERS = _SAMPLERS | {"tokendrop": TokenDrop(128)}
_HISTORY_GRID = 4  # 32 frames of 4x4 tokens are 512 tokens.
_RECURRENT_GRID = 8  # A recurrent memory gives the tokens of 8 frames, and 8 frames of 8x8 tokens are 512.


def find_format(folder: Path) -> int:
    """Return the format of the run in this folder, or the newest format if it has none."""
    return BaselineRecord.read(folder).format if (folder / RECORD_FILE).is_file() else FORMAT


def choose_sampler(options: BaselineOptions, run_format: int) -> Sampler | None:
    """Return the sampler of the history, or None for a kind of memory that has no history."""
    memory = options.memory
    samplers = _FORMAT_1_SAMPLERS if run_format == 1 else _SAMPLERS
    if memory not in samplers:
        if options.history is not None or options.integration is not None:
            raise UsageError(f"--memory {memory} has no history, so leave out --history and --integration")
        return None
    default = samplers[memory]
    history = default if options.history is None else options.history
    if history.needs_pixels != default.needs_pixels:
        raise UsageError(f"--memory {memory} takes a sampler such as {default!r}, not {history!r}")
    return history


def choose_settings(options: BaselineOptions, run_format: int) -> BaselineSettings:
    """Return the options that a run stores."""
    values = {name: options.values[name] for name in BaselineSettings.model_fields}
    if options.memory in _SAMPLERS:
        values["integration"] = options.integration or "modulator"
    if BaselineSettings(**values).has_frame_history:
        values["history_grid"] = options.history_grid or _choose_history_grid(options, run_format)
    elif options.history_grid is not None:
        raise UsageError(f"--memory {options.memory} has no past frames, so leave out --history-grid")
    return BaselineSettings(**values)


def _choose_history_grid(options: BaselineOptions, run_format: int) -> int:
    if run_format == 1:
        return options.grid
    return _RECURRENT_GRID if options.memory in RECURRENT_MEMORIES else _HISTORY_GRID
