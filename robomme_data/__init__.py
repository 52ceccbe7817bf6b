"""Convert robot memory benchmarks, keep their answers apart, and serve history windows."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from robomme_data.analysis.load import load_analysis
    from robomme_data.conversion.run import convert
    from robomme_data.core.errors import DataError, UsageError
    from robomme_data.loaders.dataset import load_dataset
    from robomme_data.loaders.open_windows import load_windows
    from robomme_data.samplers.base import Moment, Sampler
    from robomme_data.samplers.buffer import HistoryBuffer
    from robomme_data.samplers.frame_samp import FrameSamp
    from robomme_data.samplers.oracles import Keyframes, SubtaskAnchored
    from robomme_data.samplers.recency import Anchored, Recent
    from robomme_data.samplers.recurrent import Recurrent
    from robomme_data.samplers.token_drop import TokenDrop

__all__ = [
    "Anchored",
    "DataError",
    "FrameSamp",
    "HistoryBuffer",
    "Keyframes",
    "Moment",
    "Recent",
    "Recurrent",
    "Sampler",
    "SubtaskAnchored",
    "TokenDrop",
    "UsageError",
    "convert",
    "load_analysis",
    "load_dataset",
    "load_windows",
]

# Each name is imported on first use, so that a policy server does not pay for `datasets` or PyAV.
_HOMES = {
    "Anchored": "samplers.recency",
    "DataError": "core.errors",
    "FrameSamp": "samplers.frame_samp",
    "HistoryBuffer": "samplers.buffer",
    "Keyframes": "samplers.oracles",
    "Moment": "samplers.base",
    "Recent": "samplers.recency",
    "Recurrent": "samplers.recurrent",
    "Sampler": "samplers.base",
    "SubtaskAnchored": "samplers.oracles",
    "TokenDrop": "samplers.token_drop",
    "UsageError": "core.errors",
    "convert": "conversion.run",
    "load_analysis": "analysis.load",
    "load_dataset": "loaders.dataset",
    "load_windows": "loaders.open_windows",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
