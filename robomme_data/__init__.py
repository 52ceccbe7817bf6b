"""Convert robot memory benchmarks, keep their answers apart, and serve history windows."""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the public names; `as` tells a type checker that they are exported
    from robomme_data.auditing.analysis import load_analysis as load_analysis
    from robomme_data.auditing.audit import audit as audit
    from robomme_data.auditing.viewing.view import view as view
    from robomme_data.core.errors import DataError as DataError
    from robomme_data.core.errors import UsageError as UsageError
    from robomme_data.evaluation.comparison.compare import compare as compare
    from robomme_data.evaluation.evaluate import evaluate as evaluate
    from robomme_data.evaluation.serving.protocols.rmbench import rmbench_functions as rmbench_functions
    from robomme_data.evaluation.serving.serve import serve as serve
    from robomme_data.history.buffer import HistoryBuffer as HistoryBuffer
    from robomme_data.history.sampler import Moment as Moment
    from robomme_data.history.sampler import Sampler as Sampler
    from robomme_data.history.samplers import Anchored as Anchored
    from robomme_data.history.samplers import FrameSamp as FrameSamp
    from robomme_data.history.samplers import Keyframes as Keyframes
    from robomme_data.history.samplers import Recent as Recent
    from robomme_data.history.samplers import Recurrent as Recurrent
    from robomme_data.history.samplers import SubtaskAnchored as SubtaskAnchored
    from robomme_data.history.token_drop import TokenDrop as TokenDrop
    from robomme_data.loading.rows import load_dataset as load_dataset
    from robomme_data.loading.windows import load_windows as load_windows
    from robomme_data.pipeline.conversion.convert import convert as convert
    from robomme_data.pipeline.demo.demo import demo as demo
    from robomme_data.pipeline.embedding.embed import embed as embed
    from robomme_data.pipeline.inspection import inspect as inspect
    from robomme_data.pipeline.publishing.publish import publish as publish
    from robomme_data.pipeline.verification.verify import verify as verify
    from robomme_data.sources.custom import EpisodeData as EpisodeData
    from robomme_data.sources.custom import Reader as Reader
    from robomme_data.training.baselines.baseline import baseline as baseline
    from robomme_data.training.lerobot.checkpoint import load_lerobot_policy as load_lerobot_policy
    from robomme_data.training.mme_vla import MmeVlaDataset as MmeVlaDataset
    from robomme_data.training.openpi import OpenpiDataset as OpenpiDataset
else:
    # The imports above run on first use, so that a policy server does not pay for `datasets` or PyAV.
    _MODULES = {
        alias.asname: node.module
        for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.asname
    }
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return __all__
