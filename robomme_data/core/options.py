"""Options that are declared once, and then serve as Python keywords, command-line flags and help.

A command declares its options as the attributes of an `OptionSet`:

    class TrainingOptions(OptionSet):
        steps = number_option("Batches to train on.", default=3000)
        device = text_option("NAME", "The device, as in cuda:1.")

    @with_keywords(TrainingOptions)
    def train(source: str, *, progress: Progress | None = None, **flags: Any) -> None:
        options = TrainingOptions(**flags)  # `options.steps` is now a checked int

`cli.flags.with_flags` turns the same options into flags. This module imports nothing slow, since `--help`
reads it.
"""

import inspect
import textwrap
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from robomme_data.core.errors import (
    UsageError,
    as_flag,
    as_path,
    as_plain_scalar,
    as_whole_number,
    make_choice_error,
)

_Value = TypeVar("_Value")
_Function = TypeVar("_Function", bound=Callable[..., Any])

# A parser takes the flag, for its messages, and the caller's value. It returns the checked value.
Parser = Callable[[str, Any], _Value]


@dataclass
class Option(Generic[_Value]):
    """One option of a command. Read from an `OptionSet` instance, it gives the checked value.

    Attributes:
        parse: Checks the caller's value, or the default, and converts it.
        metavar: What `--help` shows for the value, such as `FILE`. A switch has none.
        help: Whole sentences, for `--help` and for `help()`.
        default: The value when the caller gives none.
        flag_type: The type that the command line converts the text to, before `parse` gets it.
        name: The Python keyword. It is the attribute's name in the `OptionSet`.
    """

    parse: Parser[_Value]
    metavar: str | None
    help: str
    default: Any = None
    flag_type: Any = str
    name: str = ""

    @property
    def flag(self) -> str:
        """The command-line flag, such as `--skip-bad` for `skip_bad`."""
        return "--" + self.name.replace("_", "-")

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, options: "OptionSet", owner: type) -> _Value:
        value: _Value = options.values[self.name]
        return value


class OptionSet:
    """The checked options of one call. A subclass declares each `Option` as a class attribute.

    Attributes:
        declared: Each option of the class by its keyword, in the order of declaration.
        values: Each checked value by its keyword.
    """

    declared: ClassVar[dict[str, Option[Any]]]

    def __init_subclass__(cls) -> None:
        cls.declared = {name: value for name, value in vars(cls).items() if isinstance(value, Option)}

    def __init__(self, **flags: Any) -> None:
        for name in flags:
            if name not in self.declared:
                raise TypeError(f"got an unexpected keyword argument {name!r}")
        self.values: dict[str, Any] = {}
        for name, option in self.declared.items():
            self.values[name] = option.parse(option.flag, flags.get(name, option.default))


def with_keywords(option_set: type[OptionSet]) -> Callable[[_Function], _Function]:
    """Return a decorator that shows each option in the signature and docstring of a function.

    The function takes `**flags`, and its docstring has an `Args:` section. The options are listed after the
    function's positional parameters, and at the end of that section.
    """

    def decorate(function: _Function) -> _Function:
        options = option_set.declared.values()
        function.__signature__ = _add_to_signature(function, options)  # type: ignore[attr-defined]
        function.__doc__ = _add_to_docstring(function, options)
        return function

    return decorate


def _add_to_signature(function: Callable[..., Any], options: Iterable[Option[Any]]) -> inspect.Signature:
    keyword_only = inspect.Parameter.KEYWORD_ONLY
    signature = inspect.signature(function)
    parameters = signature.parameters.values()
    positional = [parameter for parameter in parameters if parameter.kind < keyword_only]
    keywords = [parameter for parameter in parameters if parameter.kind == keyword_only]
    added = [inspect.Parameter(option.name, keyword_only, default=option.default) for option in options]
    return signature.replace(parameters=[*positional, *added, *keywords])


def _add_to_docstring(function: Callable[..., Any], options: Iterable[Option[Any]]) -> str:
    entries = [
        textwrap.fill(
            f"{option.name}: {option.help}",
            width=100,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
            break_on_hyphens=False,
        )
        for option in options
    ]
    sections = inspect.cleandoc(function.__doc__ or "").split("\n\n")
    for index, section in enumerate(sections):
        if section.startswith("Args:"):
            sections[index] = "\n".join([section, *entries])
    return "\n\n".join(sections)


def optional(parse: Parser[_Value]) -> Parser[_Value | None]:
    """Return a parser that accepts None, and gives any other value to `parse`."""
    return lambda flag, value: None if value is None else parse(flag, value)


def one_of(*choices: _Value) -> Parser[_Value]:
    """Return a parser that accepts only these texts."""

    def parse(flag: str, value: Any) -> _Value:
        for choice in choices:
            if isinstance(value, str) and value == choice:
                return choice
        raise make_choice_error(flag, value, choices)

    return parse


def name_list(
    choices: Collection[str] | None = None, *, may_be_empty: bool = False
) -> Parser[tuple[str, ...]]:
    """Return a parser that makes `("a", "b")` from `"a,b"` or `["a", "b"]`, and `()` from None."""

    def parse(flag: str, value: Any) -> tuple[str, ...]:
        if value is None:
            return ()
        names = _split_names(flag, value)
        if not names and not may_be_empty:
            if choices is None:
                raise UsageError(f"{flag} must name at least one")
            raise make_choice_error(flag, "", choices)
        for name in names:
            if choices is not None and name not in choices:
                raise make_choice_error(flag, name, choices)
        return names

    return parse


def _split_names(flag: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",")]
    names = as_list(value)
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"{flag} takes names, not {value!r}")
    return tuple(dict.fromkeys(str(name) for name in names if name))


def as_list(values: Any) -> list[Any]:
    """Return the items of a collection, or a list that holds a single value."""
    values = as_plain_scalar(values)
    if isinstance(values, Iterable) and not isinstance(values, str | bytes):
        return list(values)
    return [values]


def parse_text(flag: str, value: object) -> str:
    """Return `value` if it is a text that is not empty."""
    if not isinstance(value, str) or not value:
        raise UsageError(f"{flag} must be a text, and not empty")
    return str(value)


def switch_option(help: str) -> Option[bool]:
    """Declare a flag that takes no value, and is off by default."""
    return Option(as_flag, None, help, default=False, flag_type=bool)


def number_option(help: str, *, default: int, minimum: int = 1) -> Option[int]:
    """Declare a whole number that has a default."""
    return Option(_whole_number(minimum), "N", help, default=default, flag_type=int)


def optional_number_option(help: str, *, minimum: int = 1) -> Option[int | None]:
    """Declare a whole number that is None by default."""
    return Option(optional(_whole_number(minimum)), "N", help, flag_type=int)


def text_option(metavar: str, help: str) -> Option[str | None]:
    """Declare a text that is None by default."""
    return Option(optional(parse_text), metavar, help)


def path_option(metavar: str, help: str) -> Option[Path | None]:
    """Declare a path that is None by default."""
    return Option(optional(as_path), metavar, help, flag_type=Path)


def _whole_number(minimum: int) -> Parser[int]:
    return lambda flag, value: as_whole_number(flag, value, minimum)
