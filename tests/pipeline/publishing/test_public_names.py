"""The exported names, which are all that the recipes and the examples may use."""

import ast
from pathlib import Path

import pytest

import robomme_data
from robomme_data.cli import app

ROOT = Path(__file__).parents[3]
PUBLIC = {"robomme_data", *(f"robomme_data.{name}" for name in robomme_data.__all__)}


def private_names(code):
    """The package's modules and unexported names, and any object's members that start with an underscore."""
    used, members = set(), set()
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Import(names):
                used |= {alias.name for alias in names}
            case ast.ImportFrom(module, names):
                used |= {f"{module}.{alias.name}" for alias in names}
            case ast.Attribute(ast.Name("robomme_data"), name):
                used.add(f"robomme_data.{name}")
            case ast.Attribute(owner, name) if name.startswith("_") and ast.unparse(owner) != "self":
                members |= set() if name.endswith("__") else {name}
    return {name for name in used if name.startswith("robomme_data")} - PUBLIC | members


def test_the_package_offers_each_exported_name_and_no_other():
    assert [getattr(robomme_data, name).__name__ for name in robomme_data.__all__] == dir(robomme_data)
    commands = {command.callback.__name__ for command in app.registered_commands}
    assert commands <= set(robomme_data.__all__)
    assert not hasattr(robomme_data, "draw_collection")


@pytest.mark.parametrize("folder", ["builders", "examples"])
def test_only_public_names_are_used(folder):
    found = {path.name: private_names(path.read_bytes()) for path in (ROOT / folder).rglob("*.py")}
    assert found
    assert found == {name: set() for name in found}


@pytest.mark.parametrize(
    "code",
    [
        "from robomme_data.cli import app",
        "from robomme_data.storage import kinds",
        "import robomme_data.core.tasks.spec",
        "import robomme_data; robomme_data.storage.kinds.ALL",
        "load_analysis(out)._folder",
    ],
)
def test_each_way_to_a_private_name_is_seen(code):
    assert private_names(code)
