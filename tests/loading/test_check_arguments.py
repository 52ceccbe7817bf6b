"""`check_arguments` gives a function plain values, and names the argument that is wrong."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError

from robomme_data import UsageError
from robomme_data.core.arguments import Count, Flag, PathArgument, Unchecked, check_arguments


@check_arguments
def repeat(
    folder: PathArgument,
    times: Count | None = 1,
    *,
    overwrite: Flag = False,
    order: Literal["first", "last"] = "first",
    names: Unchecked[Iterable[str] | None] = None,
):
    return folder, times, overwrite, order, names


def test_arguments_arrive_as_plain_values():
    names = {"a"}
    received = repeat("~/out", np.int64(3), overwrite=np.True_, order=np.str_("last"), names=names)
    assert received == (Path.home() / "out", 3, True, "last", names)
    assert [type(value) for value in received[1:3]] == [int, bool]
    assert received[4] is names


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((3,), {}, "folder must be a path, not 3"),
        (("out", 0), {}, "times must be a whole number of at least 1, not 0"),
        (("out",), {"overwrite": "false"}, "overwrite must be True or False, not 'false'"),
        (("out",), {"order": "middle"}, "order must be 'first' or 'last', not 'middle'"),
    ],
)
def test_a_wrong_argument_is_named(args, kwargs, message):
    with pytest.raises(UsageError, match=f"^{message}$"):
        repeat(*args, **kwargs)


def test_other_errors_keep_their_types():
    with pytest.raises(TypeError, match="unknown"):
        repeat("out", unknown=1)
    with pytest.raises(ValidationError):
        check_arguments(lambda: TypeAdapter(int).validate_python("x"))()
