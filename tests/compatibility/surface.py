"""The public names, signatures and flags of the package that is imported, as plain data."""

import dataclasses
import inspect
import typing

import typer.main

import robomme_data
from robomme_data.cli import app


def _returned_types():
    """The types that users get back from public functions, and do not import themselves."""
    functions = (robomme_data.convert, robomme_data.load_analysis, robomme_data.load_windows)
    conversion, *opened = (typing.get_type_hints(function)["return"] for function in functions)
    (dataset,) = typing.get_args(typing.get_type_hints(conversion)["datasets"])
    return [conversion, dataset, *opened, typing.get_type_hints(robomme_data.DataError.__init__)["problems"]]


def _spell(default):
    """The repr of a function holds its address."""
    return default.__name__ if inspect.isfunction(default) else repr(default)


def _parameters(function):
    """Each as `name`, `name=default`, or `*name` where it can only be given by keyword."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in's constructor
        return []
    return [
        ("*" if each.kind == each.KEYWORD_ONLY else "")
        + each.name
        + ("" if each.default is each.empty else f"={_spell(each.default)}")
        for each in parameters
        if each.name != "self" and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def _members(kind):
    found = {field.name: None for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else {}
    for name, member in inspect.getmembers(kind):
        if not name.startswith("_") and not hasattr(Exception, name):
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            found[name] = _parameters(member) if is_method else None
    return {f"{kind.__name__}.{name}": parameters for name, parameters in found.items()}


def python_names():
    """The parameters of each callable, and None for each attribute."""
    public = {name: getattr(robomme_data, name) for name in robomme_data.__all__}
    names = {name: _parameters(value) for name, value in public.items()}
    for kind in [*filter(inspect.isclass, public.values()), *_returned_types()]:
        names |= _members(kind)
    return names


def commands():
    """The arguments and flags of each command, in the notation of `_parameters`."""

    def spelled(parameter):
        name = parameter.opts[0]
        return (
            ("*" if name.startswith("-") else "")
            + name
            + ("" if parameter.required else f"={parameter.default}")
        )

    found = typer.main.get_command(app).commands
    return {name: [spelled(parameter) for parameter in command.params] for name, command in found.items()}
