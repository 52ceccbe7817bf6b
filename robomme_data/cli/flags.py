"""Flags and arguments that several commands share, and flags that are made from declared options."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from robomme_data.core.options import Option, OptionSet

_Command = TypeVar("_Command", bound=Callable[..., None])

OutputArgument = Annotated[Path, typer.Argument(help="An output folder, or one dataset folder in it.")]
WorkersFlag = Annotated[
    int | None, typer.Option(metavar="N", help="The number of processes. The default is one for each core.")
]


def with_flags(option_set: type[OptionSet], *names: str) -> Callable[[_Command], _Command]:
    """Return a decorator that gives a command a flag for each named option, or for all if none is named.

    The command's last two parameters must be `as_json` and `**flags`. The values arrive in `flags`.
    """
    options = [option_set.declared[name] for name in names or option_set.declared]

    def decorate(command: _Command) -> _Command:
        *leading, as_json, _ = inspect.signature(command).parameters.values()
        parameters = [*leading, *map(_make_parameter, options), as_json]
        # Typer reads the flags from the signature and from the annotations.
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def _make_parameter(option: Option[Any]) -> inspect.Parameter:
    default = option.default
    if isinstance(default, tuple):
        default = ",".join(default)
    flag_type = option.flag_type | None if default is None else option.flag_type
    annotation: Any = Annotated[
        flag_type, typer.Option(option.flag, metavar=option.metavar, help=option.help)
    ]
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )
