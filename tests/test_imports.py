"""import-linter holds the order of the packages. This holds the modules inside each."""

import ast
import subprocess
import sys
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
