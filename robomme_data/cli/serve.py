"""`robomme-data serve`."""

import json
import sys
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from robomme_data.cli.output import say
from robomme_data.core.errors import DataError, Problem, UsageError

if TYPE_CHECKING:
    from robomme_data.evaluation.serving.trial import Policy
    from robomme_data.history.buffer import HistoryBuffer

_FUNCTION = "MODULE:FUNCTION"
_POLICY_HELP = (
    "A function from a sample to (n, D) actions, whose module is looked for in the current folder first. "
    "Or the --out folder of `baseline`."
)
_ENCODER_HELP = (
    "For cached features: the encoder, if it was a function, or the folder that its model is in now."
)
_ORACLE_HELP = "Pass a client's subgoals, which hold the answer, on to the policy."
_THIRD_VIEW_HELP = "The client's cam_third_view is the camera that was recorded under that name."
_NO_PAST_STATES_HELP = "The policy needs no history.state, so leave it out. vla-eval sends none of a video."


def serve(
    policy: Annotated[str, Argument(metavar=f"{_FUNCTION}|FOLDER", help=_POLICY_HELP)],
    *,
    buffer: Annotated[Path | None, Option(metavar="FILE", help="Holds `windows.buffer().to_json()`.")] = None,
    encoder: Annotated[str | None, Option(metavar=f"{_FUNCTION}|FOLDER", help=_ENCODER_HELP)] = None,
    transform: Annotated[
        str | None, Option(metavar=_FUNCTION, help="The buffer's transform, if it has one.")
    ] = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="0.0.0.0 lets other machines connect.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", help="0 lets the system choose.")] = 8001,
    api_key: Annotated[
        str | None, Option(metavar="KEY", envvar="ROBOMME_DATA_API_KEY", help="Clients must send it.")
    ] = None,
    oracle: Annotated[bool, Option("--oracle", help=_ORACLE_HELP)] = False,
    third_view_as_recorded: Annotated[
        bool, Option("--third-view-as-recorded", help=_THIRD_VIEW_HELP)
    ] = False,
    no_past_states: Annotated[bool, Option("--no-past-states", help=_NO_PAST_STATES_HELP)] = False,
    log: Annotated[
        Path | None, Option(metavar="FILE", help="Add each record to this JSON Lines file.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print each record as a line of JSON.")] = False,
) -> None:
    """Serve a policy to a benchmark's evaluator, with the history that it was trained on."""
    from robomme_data.evaluation.serving import serve as run
    from robomme_data.evaluation.serving.log import as_text

    act, restored = _policy_and_buffer(policy, buffer, encoder, transform, oracle=oracle)
    if no_past_states:
        restored.past_states = False
    run.serve(
        act,
        restored,
        host=host,
        port=port,
        api_key=api_key,
        oracle=oracle,
        third_view_as_recorded=third_view_as_recorded,
        log=log,
        report=lambda record: say(json.dumps(record) if as_json else as_text(record)),
    )


def _policy_and_buffer(
    policy: str, buffer: Path | None, encoder: str | None, transform: str | None, *, oracle: bool
) -> tuple["Policy", "HistoryBuffer"]:
    """All that the command's argument can name. The buffer comes first, as a policy may be slow to load."""
    from robomme_data.training.baselines.record import ORACLES, RECORD_FILE, Record, require_torch

    if ":" in policy and not Path(policy).is_dir():
        if buffer is None:
            raise UsageError(
                "--buffer FILE is needed: save `windows.buffer().to_json()` beside the checkpoint"
            )
        restored = _buffer(buffer, buffer.read_bytes().decode(errors="replace"), encoder, transform)
        return _imported(policy), restored
    if not (folder := Path(policy)).is_dir():
        raise UsageError(
            f"{policy!r} is not {_FUNCTION}, such as my_policy:act, nor the folder of a baseline"
        )
    record = Record.read(folder)
    if buffer is not None:
        raise UsageError("a baseline holds its own buffer, so leave out --buffer")
    if record.settings.memory in ORACLES and not oracle:
        raise UsageError(f"{folder} is an oracle, which takes the client's subgoals. Pass --oracle")
    require_torch()
    from robomme_data.training.baselines.checkpoint import TrainedPolicy

    restored = _buffer(folder / RECORD_FILE, json.dumps(record.buffer), encoder, transform)
    return TrainedPolicy(folder, record), restored


def _buffer(file: Path, text: str, encoder: str | None, transform: str | None) -> "HistoryBuffer":
    from robomme_data.history.buffer import HistoryBuffer

    given: dict[str, Any] = {
        "encoder": encoder if encoder is None or Path(encoder).is_dir() else _imported(encoder),
        "transform": transform and _imported(transform),
    }
    try:
        return HistoryBuffer.from_json(text, **given)
    except UsageError as error:
        raise DataError(Problem(file, str(error).rstrip("."))) from error


def _imported(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), *attribute.split(".")]):
        raise UsageError(f"{name!r} is not {_FUNCTION}, such as my_policy:act for `act` in my_policy.py")
    if str(Path.cwd()) not in sys.path:  # as with `python -m`
        sys.path.insert(0, str(Path.cwd()))
    try:
        imported = import_module(module)
    except ImportError as error:
        raise UsageError(f"cannot import {module}: {error}") from error
    try:
        function = reduce(getattr, attribute.split("."), imported)
    except AttributeError as error:
        raise UsageError(f"{name}: {error}") from error
    if not callable(function):
        raise UsageError(f"{name} is a {type(function).__name__}, not a function")
    return function
