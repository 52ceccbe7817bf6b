"""Check the arguments of a public function against its type annotations.

    @check_arguments
    def repeat(folder: PathArgument, times: Count = 1, *, overwrite: Flag = False) -> None: ...

`repeat("~/out", np.int64(3))` receives an expanded `Path` and the int 3. `repeat("out", 0)` raises
`UsageError("times must be a whole number of at least 1, not 0")`.

pydantic checks every other annotation too, such as `Literal["seen", "unseen"]`. It copies lists and dicts,
and wraps an `Iterable`. Write `Unchecked[...]` around a type to receive that argument as it was passed.

The `history` package does not use this module, so that a policy server does not wait for pydantic.
"""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Annotated, Any, ParamSpec, TypeVar

from pydantic import BaseModel, ConfigDict, PlainValidator, SkipValidation, ValidationError, validate_call

from robomme_data.core.errors import UsageError, as_flag, as_path, as_whole_number

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_Value = TypeVar("_Value")
_Options = TypeVar("_Options", bound=BaseModel)

# pydantic's messages start with this word, as in "Input should be a valid string". The argument's name
# replaces it.
_PLACEHOLDER = "Input"


def checked_by(convert: Callable[..., object], **keywords: object) -> PlainValidator:
    """Return the `Annotated` mark that passes an argument through `convert(name, value, **keywords)`.

    `convert` returns the converted value or raises `UsageError`, whose message may name the argument only as
    its first word.
    """
    return PlainValidator(lambda value: convert(_PLACEHOLDER, value, **keywords))


Count = Annotated[int, checked_by(as_whole_number, minimum=1)]  # 1, 2, 3, ...
WholeNumber = Annotated[int, checked_by(as_whole_number, minimum=0)]  # 0, 1, 2, ...
Integer = Annotated[int, checked_by(as_whole_number, minimum=None)]  # It may be negative.
Flag = Annotated[bool, checked_by(as_flag)]
PathArgument = Annotated[str | os.PathLike[str], checked_by(as_path)]
Unchecked = Annotated[_Value, SkipValidation]


def check_arguments(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Make `function` convert its arguments to their annotated types, or raise `UsageError`.

    Default values are not checked. To warn from such a function, use `errors.warn_user`.
    """
    signature = inspect.signature(function)

    # pydantic calls this stand-in, so that an error from the real function never looks like a bad argument.
    @functools.wraps(function)
    def return_arguments(*args: Any, **kwargs: Any) -> Any:
        return args, kwargs

    @functools.cache  # The validator is built on the first call, to keep imports fast.
    def build_validator() -> Callable[..., Any]:
        return validate_call(config=ConfigDict(arbitrary_types_allowed=True))(return_arguments)

    @functools.wraps(function)
    def call_checked(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        signature.bind(*args, **kwargs)  # A missing or unknown argument stays a TypeError.
        try:
            checked_args, checked_kwargs = build_validator()(*args, **kwargs)
        except ValidationError as error:
            raise UsageError(_describe_first_fault(error, list(signature.parameters))) from None
        return function(*checked_args, **checked_kwargs)

    return call_checked


def check_options(model: type[_Options], **arguments: object) -> _Options:
    """Return a pydantic model made of these arguments, or raise `UsageError`.

    Use this in place of `check_arguments` where the checked values are to be kept together.
    """
    try:
        return model(**arguments)
    except ValidationError as error:
        raise UsageError(_describe_first_fault(error, list(arguments))) from None


def _describe_first_fault(error: ValidationError, parameter_names: list[str]) -> str:
    fault = error.errors()[0]
    if fault["type"] == "value_error":  # One of our own checks wrote the whole message.
        message = str(fault["ctx"]["error"])
    else:
        expectation = fault["msg"].removeprefix(f"{_PLACEHOLDER} should be ")
        message = f"{_PLACEHOLDER} must be {expectation}, not {fault['input']!r}"
    if not fault["loc"] or not message.startswith(_PLACEHOLDER):
        return message

    parameter = fault["loc"][0]  # This is a position if the argument was passed without its name.
    name = parameter_names[parameter] if isinstance(parameter, int) else parameter
    return name + message.removeprefix(_PLACEHOLDER)
