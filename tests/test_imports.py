"""Rules for the modules inside the packages. import-linter holds the order of the packages themselves."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "robomme_data"


def test_no_modules_import_each_other_in_a_circle():
    paths = [path for path in PACKAGE.rglob("*.py") if path.stem != "__init__"]
    modules = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in paths}

    def imported_by(path):
        nodes = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)]
        names = {
            name
            for node in nodes
            for each in node.names
            for name in (node.module, f"{node.module}.{each.name}")
        }
        return names & modules.keys()

    graph = {name: imported_by(path) for name, path in modules.items()}
    assert "robomme_data.core.errors" in graph["robomme_data.pipeline.conversion.convert"]
    assert len(list(TopologicalSorter(graph).static_order())) == len(modules)  # raises CycleError


def test_no_two_classes_share_a_name():
    names = Counter()
    for path in PACKAGE.rglob("*.py"):
        statements = ast.parse(path.read_bytes()).body
        names.update(node.name for node in statements if isinstance(node, ast.ClassDef))
    assert names["Windows"] == 1
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_help_waits_for_no_large_library():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "robomme_data", "convert", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pyarrow", "h5py", "av", "pandas"}
