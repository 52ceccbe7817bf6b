"""The `robomme-data serve` command."""

import json
import sys
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from robomme_data.cli import INTERRUPTED
from robomme_data.cli.output import say
from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.text_files import read_text_file

if TYPE_CHECKING:
    from robomme_data.evaluation.policy import Policy
    from robomme_data.history.buffer import HistoryBuffer

_MAX_BUFFER_BYTES = 100_000_000
_FUNCTION = "MODULE:FUNCTION"
_FUNCTION_OR_FOLDER = f"{_FUNCTION}|FOLDER"

_POLICY_HELP = (
    "A function from a sample to (n, D) actions, a callable object that may have reset, observe and fork, "
    "or the --out folder of `baseline`. The module is looked for in the current folder first."
)
_BUFFER_HELP = "A file with the text of `windows.buffer().to_json()`. The folder of a baseline needs none."
_ENCODER_HELP = (
    "The encoder of cached features, if it was a function or if its model has moved to another folder. "
    "The default is the model that `embed` recorded."
)
_TRANSFORM_HELP = "The buffer's transform, if it has one."
_HOST_HELP = "The address to listen on. 0.0.0.0 lets other machines connect."
_PORT_HELP = "The port to listen on. With 0, the system chooses one, and the first line of output names it."
_API_KEY_HELP = "A key that clients must send, as `Authorization: Api-Key KEY` or in ws://user:KEY@host:port."
_ORACLE_HELP = "Pass the subgoals that a client sends on to the policy. They hold the answer."
_THIRD_VIEW_HELP = "Treat the client's cam_third_view as the camera that was recorded under that name."
_NO_PAST_STATES_HELP = (
    "Leave history.state out of every sample. vla-eval sends no states with a video demonstration."
)
_NO_LIKENESS_HELP = (
    "Do not compare each episode's first observation with training. Use it for scenes that differ by design."
)
_STRIDE_HELP = (
    "The stride of the training windows, if the policy has observe and the buffer lacks the stride."
)
_LOG_HELP = "Add a record of the start and of each episode to this JSON Lines file."
_JSON_HELP = "Print each record as a line of JSON."


def serve(
    policy: Annotated[str, Argument(metavar=_FUNCTION_OR_FOLDER, help=_POLICY_HELP)],
    *,
    buffer: Annotated[Path | None, Option(metavar="FILE", help=_BUFFER_HELP)] = None,
    encoder: Annotated[str | None, Option(metavar=_FUNCTION_OR_FOLDER, help=_ENCODER_HELP)] = None,
    transform: Annotated[str | None, Option(metavar=_FUNCTION, help=_TRANSFORM_HELP)] = None,
    host: Annotated[str, Option(metavar="ADDRESS", help=_HOST_HELP)] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", help=_PORT_HELP)] = 8001,
    api_key: Annotated[
        str | None, Option(metavar="KEY", envvar="ROBOMME_DATA_API_KEY", help=_API_KEY_HELP)
    ] = None,
    oracle: Annotated[bool, Option("--oracle", help=_ORACLE_HELP)] = False,
    third_view_as_recorded: Annotated[
        bool, Option("--third-view-as-recorded", help=_THIRD_VIEW_HELP)
    ] = False,
    no_past_states: Annotated[bool, Option("--no-past-states", help=_NO_PAST_STATES_HELP)] = False,
    no_likeness_check: Annotated[bool, Option("--no-likeness-check", help=_NO_LIKENESS_HELP)] = False,
    stride: Annotated[int | None, Option(metavar="N", help=_STRIDE_HELP)] = None,
    log: Annotated[Path | None, Option(metavar="FILE", help=_LOG_HELP)] = None,
    as_json: Annotated[bool, Option("--json", help=_JSON_HELP)] = False,
) -> None:
    """Serve a policy to a benchmark's evaluator, with the history that it was trained on."""
    from robomme_data.evaluation.serving.log import LogRecord, format_record
    from robomme_data.evaluation.serving.serve import serve as serve_policy

    def print_record(record: LogRecord) -> None:
        say(json.dumps(record) if as_json else format_record(record))

    if Path(policy).is_dir():
        if buffer is not None:
            raise UsageError("the folder of a baseline holds its buffer, so leave out --buffer")
        act, history_buffer = _load_baseline(Path(policy), encoder, transform, oracle=oracle)
    else:
        act, history_buffer = _load_function(policy, buffer, encoder, transform)
    if no_past_states:
        history_buffer.past_states = False
    if stride is not None:
        _set_stride(history_buffer, stride)

    try:
        serve_policy(
            act,
            history_buffer,
            host=host,
            port=port,
            api_key=api_key,
            oracle=oracle,
            third_view_as_recorded=third_view_as_recorded,
            check_likeness=not no_likeness_check,
            log=log,
            report=print_record,
        )
    except KeyboardInterrupt:  # Ctrl-C is the normal way to stop a server, so it is not reported as an error.
        say("Stopped serving.", err=True)
        raise Exit(INTERRUPTED) from None


def _set_stride(buffer: "HistoryBuffer", stride: int) -> None:
    if buffer.stride not in (None, stride):
        raise UsageError(f"the buffer's windows had stride={buffer.stride}, so leave out --stride {stride}")
    buffer.stride = stride


def _load_function(
    name: str, buffer_file: Path | None, encoder: str | None, transform: str | None
) -> tuple["Policy", "HistoryBuffer"]:
    if ":" not in name:
        raise UsageError(f"{name!r} is not {_FUNCTION}, such as my_policy:act, nor the folder of a baseline")
    if buffer_file is None:
        raise UsageError("--buffer FILE is needed: save `windows.buffer().to_json()` beside the checkpoint")
    # A fault in the buffer should show before the policy is loaded, which may be slow.
    text = read_text_file(buffer_file.expanduser(), _MAX_BUFFER_BYTES)
    buffer = _restore_buffer(buffer_file, text, encoder, transform)
    return _import_function(name), buffer


def _load_baseline(
    folder: Path, encoder: str | None, transform: str | None, *, oracle: bool
) -> tuple["Policy", "HistoryBuffer"]:
    from robomme_data.training.baselines.record import ORACLES, RECORD_FILE, BaselineRecord, require_torch

    record = BaselineRecord.read(folder)
    if record.settings.memory in ORACLES and not oracle:
        raise UsageError(f"{folder} is an oracle, which takes the client's subgoals. Pass --oracle")
    require_torch()
    from robomme_data.training.baselines.checkpoint import TrainedPolicy

    buffer = _restore_buffer(folder / RECORD_FILE, json.dumps(record.buffer), encoder, transform)
    return TrainedPolicy(folder, record), buffer


def _restore_buffer(file: Path, text: str, encoder: str | None, transform: str | None) -> "HistoryBuffer":
    """Return the buffer whose JSON is `text`. An error names the `file` that the text came from."""
    from robomme_data.history.buffer import HistoryBuffer

    encoder_argument: Any = encoder
    if encoder is not None and not Path(encoder).is_dir():
        encoder_argument = _import_function(encoder)
    transform_function = _import_function(transform) if transform else None
    try:
        return HistoryBuffer.from_json(text, encoder=encoder_argument, transform=transform_function)
    except UsageError as error:
        raise DataError(Problem(file, str(error).rstrip("."))) from error


def _import_function(name: str) -> Any:
    """Return the function that a name such as `my_policy:act` or `models.pi:policy.act` refers to."""
    module_name, _, attribute_path = name.partition(":")
    identifiers = [*module_name.split("."), *attribute_path.split(".")]
    if not all(identifier.isidentifier() for identifier in identifiers):
        raise UsageError(f"{name!r} is not {_FUNCTION}, such as my_policy:act for `act` in my_policy.py")

    if str(Path.cwd()) not in sys.path:  # `python -m` also looks in the current folder first.
        sys.path.insert(0, str(Path.cwd()))
    try:
        module = import_module(module_name)
    except ImportError as error:
        raise UsageError(f"cannot import {module_name}: {error}") from error
    try:
        function = attrgetter(attribute_path)(module)
    except AttributeError as error:
        raise UsageError(f"{name}: {error}") from error
    if not callable(function):
        raise UsageError(f"{name} is a {type(function).__name__}, not a function or an object with __call__")
    return function
