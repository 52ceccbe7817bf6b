import json
import os
import shutil
from pathlib import Path

import pytest

from robomme_data import load_analysis
from tests.fixtures.collections import edit_json

ROOT = Path(__file__).parents[2]
NOTEBOOK = ROOT / "notebooks" / "cue_order_vs_layout.ipynb"


def test_the_notebook_holds_no_outputs():
    cells = [cell for cell in json.loads(NOTEBOOK.read_bytes())["cells"] if cell["cell_type"] == "code"]
    assert cells
    assert not any(cell["outputs"] or cell["execution_count"] for cell in cells)


def shown_by_the_notebook(analysis, tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("ROBOMME_DATA_SOURCE", str(analysis.folder.path))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    notebook = nbclient.execute(nbformat.read(NOTEBOOK, as_version=4), cwd=tmp_path, timeout=300)
    return [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]


@pytest.mark.newest
def test_the_notebook_runs(card, tmp_path, monkeypatch):
    shown = shown_by_the_notebook(card, tmp_path, monkeypatch)
    assert sum("image/png" in data for data in shown) == 2
    assert all(text in str(shown) for text in ("3.52", "52.62", "not detected at n=50"))


@pytest.mark.newest
def test_the_notebook_runs_on_a_robomme_task_without_a_sim_clock(unmask, tmp_path, monkeypatch):
    folder = shutil.copytree(unmask.folder.path.parent, tmp_path / "out")
    for manifest in folder.glob("*/robomme.json"):
        edit_json(manifest, lambda content: content["dataset"].update(clocks={"declared": "20"}))
    shown = shown_by_the_notebook(load_analysis(folder), tmp_path, monkeypatch)
    assert sum("image/png" in data for data in shown) == 1
    assert all(text in str(shown) for text in ("container_2", "most common container_1", "frame_0_only"))
