"""Convert robot memory benchmarks, keep their answers apart, and serve history windows."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from robomme_data.analysis import load_analysis
    from robomme_data.auditing.run import audit
    from robomme_data.conversion.run import convert
    from robomme_data.errors import DataError, UsageError
    from robomme_data.history.buffer import HistoryBuffer
    from robomme_data.history.sampler import Moment, Sampler
    from robomme_data.history.samplers import (
        Anchored,
        FrameSamp,
        Keyframes,
        Recent,
        Recurrent,
        SubtaskAnchored,
    )
    from robomme_data.history.token_drop import TokenDrop
    from robomme_data.inspection import inspect
    from robomme_data.loaders.dataset import load_dataset
    from robomme_data.loaders.open_windows import load_windows
    from robomme_data.publishing.run import publish
    from robomme_data.verification.run import verify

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
    "audit",
    "convert",
    "inspect",
    "load_analysis",
    "load_dataset",
    "load_windows",
    "publish",
    "verify",
]

# Each name is imported on first use, so that a policy server does not pay for `datasets` or PyAV.
_HOMES = {
    "Anchored": "history.samplers",
    "DataError": "errors",
    "FrameSamp": "history.samplers",
    "HistoryBuffer": "history.buffer",
    "Keyframes": "history.samplers",
    "Moment": "history.sampler",
    "Recent": "history.samplers",
    "Recurrent": "history.samplers",
    "Sampler": "history.sampler",
    "SubtaskAnchored": "history.samplers",
    "TokenDrop": "history.token_drop",
    "UsageError": "errors",
    "audit": "auditing.run",
    "inspect": "inspection",
    "publish": "publishing.run",
    "verify": "verification.run",
    "convert": "conversion.run",
    "load_analysis": "analysis",
    "load_dataset": "loaders.dataset",
    "load_windows": "loaders.open_windows",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
