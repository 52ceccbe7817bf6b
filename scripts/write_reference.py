"""Writes the list of public names in docs/reference.md from their docstrings.

python -m scripts.write_reference
"""

import dataclasses
import inspect
import typing
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import robomme_data

PAGE = Path(__file__).parents[1] / "docs/reference.md"
MARK = "<!-- scripts/write_reference.py writes the rest of this page. -->\n"

# A user can reach these from a public name, but they are not public, so that they may change.
INTERNAL_CLASSES = {"AnalysisReader", "DatasetInfo", "EpisodeLabels", "Outcome", "Schema", "TaskSpec"}
INTERNAL_MEMBERS = {
    "DatasetReport": {"add", "analysis", "info", "mostly_skipped"},
    "HistoryBuffer": {"match_dataset"},
    "Sampler": {"pixel_use", "reads_episode", "slots_per_frame"},
}


def exported_names() -> dict[str, Any]:
    """Return all that `robomme_data` exports, by name."""
    return {name: getattr(robomme_data, name) for name in sorted(robomme_data.__all__)}


def public_classes() -> list[type]:
    """Return the exported classes, and every class that a public function or member gives to the user."""
    hints = [typing.get_type_hints(robomme_data.DataError.__init__)["problems"]]
    for value in exported_names().values():
        hints.append(value if inspect.isclass(value) else _result_hint(value))
    classes: set[type] = set()
    while hints:
        new_classes = set(_our_classes_in(hints.pop())) - classes
        classes |= new_classes
        for cls in new_classes:
            for name, member in public_members(cls).items():
                is_field = member is None
                hints.append(typing.get_type_hints(cls).get(name) if is_field else _result_hint(member))
    return sorted(classes, key=lambda cls: cls.__name__)


def public_members(cls: type) -> dict[str, Any]:
    """Return the members that `cls` adds to its public base classes. A dataclass field has the value None."""
    members = dict(inspect.getmembers(cls))
    if dataclasses.is_dataclass(cls):
        members |= {field.name: None for field in dataclasses.fields(cls)}
    left_out = set(INTERNAL_MEMBERS.get(cls.__name__, ()))
    for base in cls.__mro__[1:]:
        if _is_exported(base) or not _is_ours(base):
            left_out.update(dir(base))
    if _is_exported(cls):
        left_out.update(parameter_names(cls))
    return {name: members[name] for name in sorted(members.keys() - left_out) if not name.startswith("_")}


def is_callable(member: Any) -> bool:
    """Return whether this is a class, a function or a method."""
    return inspect.isclass(member) or (inspect.isroutine(member) and not isinstance(member, cached_property))


def parameter_names(function_or_class: Any) -> list[str]:
    """Return the names of the arguments that a caller can give."""
    if inspect.isclass(function_or_class) and not inspect.isfunction(function_or_class.__init__):
        return []
    return [name for name in inspect.signature(function_or_class).parameters if name != "self"]


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("robomme_data")


def _is_exported(cls: type) -> bool:
    return cls.__name__ in robomme_data.__all__


def _our_classes_in(hint: Any) -> Iterator[type]:
    if inspect.isclass(hint) and _is_ours(hint) and hint.__name__ not in INTERNAL_CLASSES:
        yield hint
    for argument in typing.get_args(hint):
        yield from _our_classes_in(argument)


def _result_hint(member: Any) -> Any:
    if isinstance(member, cached_property):
        member = member.func
    elif isinstance(member, property):
        member = member.fget
    if not inspect.isroutine(member):
        return None
    # matplotlib's Figure is imported only for the type checker.
    return typing.get_type_hints(member, localns={"Figure": object}).get("return")


def _summary(value: Any) -> str:
    return (inspect.getdoc(value) or "").partition("\n")[0]


def _describe_class(cls: type) -> str:
    line = f"- **`{cls.__name__}`**: {_summary(cls)}"
    members = [
        f"`{name}()`" if is_callable(member) else f"`{name}`" for name, member in public_members(cls).items()
    ]
    if members:
        line += f"\n  It has {', '.join(members)}."
    return line


def render_page() -> str:
    """Return the page as it should be: its written part, and then the generated lists."""
    functions = {name: value for name, value in exported_names().items() if not inspect.isclass(value)}
    classes = public_classes()
    lines = ["", "### Functions", ""]
    lines += [f"- **`{name}`**: {_summary(function)}" for name, function in functions.items()]
    lines += ["", "### Classes that you import", ""]
    lines += [_describe_class(cls) for cls in classes if _is_exported(cls)]
    lines += ["", "### Classes that are returned to you", ""]
    lines += [_describe_class(cls) for cls in classes if not _is_exported(cls)]
    written_part = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    return written_part + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
