import json
import os
import re
from dataclasses import replace
from pathlib import Path

import pytest

from tests.auditing.generator import ORDERS, converted, fair_episodes
from tests.fixtures.collections import recordings, write_collection
from tests.running import convert

ROOT = Path(__file__).parents[2]
NOTEBOOK = ROOT / "notebooks" / "cue_order_vs_layout.ipynb"


def list_outputs(cells):
    return [output for cell in cells for output in cell.get("outputs", [])]


def count_pictures(outputs):
    return sum("image/png" in output.get("data", {}) for output in outputs)


def read_answer(outputs):
    (answer,) = [output["data"] for output in outputs if "text/markdown" in output.get("data", {})]
    return "".join(answer["text/markdown"])


def test_the_notebook_is_saved_with_its_outputs_on_the_demo():
    assert NOTEBOOK.stat().st_size < 1_000_000
    cells = [cell for cell in json.loads(NOTEBOOK.read_bytes())["cells"] if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    outputs = list_outputs(cells)
    assert {output["output_type"] for output in outputs} <= {"display_data", "execute_result"}
    assert count_pictures(outputs) == 3
    assert re.fullmatch(r"\*\*No:\*\* 110 scenes .* power of .*\(synthetic\)\.", read_answer(outputs))
    texts = [text for output in outputs for kind, text in output["data"].items() if kind != "image/png"]
    assert not re.search(r"(?<![\w<])/\w+/", str(texts)), "an output has an absolute path"


@pytest.fixture(scope="module")
def run_notebook(tmp_path_factory):
    """Return a function that runs the notebook with another `source`. All runs share a kernel."""
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    folder = tmp_path_factory.mktemp("notebook")
    python_path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"IPYTHONDIR": str(folder), "PYTHONPATH": python_path}
    client = nbclient.NotebookClient(nbformat.read(NOTEBOOK, as_version=4), timeout=300)

    def run(source):
        client.nb = nbformat.read(NOTEBOOK, as_version=4)
        for index, cell in enumerate(client.nb.cells):
            cell.source = cell.source.replace(
                "source = None", f"%reset -f\nsource = {source and str(source)!r}"
            )
            cell.source = cell.source.replace("demo()", "demo(episodes=1, workers=1)")
            client.execute_cell(cell, index)
        return list_outputs(client.nb.cells)

    with client.setup_kernel(cwd=str(folder), env=environment):
        yield run


@pytest.mark.newest
def test_without_a_source_it_makes_the_demo(run_notebook):
    outputs = run_notebook(None)
    assert count_pictures(outputs) == 3
    assert re.fullmatch(r"\*\*Undecided:\*\* only one layout .*\(synthetic\)\.", read_answer(outputs))


@pytest.mark.newest
def test_it_answers_no_with_the_power_for_the_published_counts(run_notebook, card):
    answer = read_answer(run_notebook(card.policy_folder))
    power = card.balance().set_index("test").power["cue order by layout"]
    assert answer.startswith("**No:** 50 scenes")
    assert f"power of {power:.1%}" in answer
    assert "synthetic" not in answer


@pytest.mark.newest
def test_it_answers_yes_if_the_layout_decides_the_order(run_notebook, tmp_path):
    # Each order has its own layout. The first item starts in all three slots, so only the table shows it.
    layouts = dict(zip(ORDERS, [ORDERS[index] for index in (0, 1, 4, 5, 2, 3)], strict=True))
    episodes = [replace(episode, layout=layouts[episode.order]) for episode in fair_episodes(0, 24)]
    answer = read_answer(run_notebook(converted(tmp_path, episodes).policy_folder))
    assert answer.startswith("**Yes:** 24 scenes show a link (cue order by layout, p = 0.0001).")


@pytest.mark.newest
def test_it_is_undecided_with_few_scenes(run_notebook, small):
    assert read_answer(run_notebook(small)).startswith("**Undecided:**")


@pytest.mark.newest
def test_it_runs_on_a_task_without_a_layout(run_notebook, unmask):
    outputs = run_notebook(unmask.policy_folder)
    assert count_pictures(outputs) == 2
    assert read_answer(outputs).startswith("**Unknown:**")


@pytest.mark.newest
def test_it_runs_on_a_task_without_an_answer(run_notebook, tmp_path, out):
    episodes = recordings(1, instruction="Swap the two blocks.")
    convert(write_collection(tmp_path / "other", episodes, sidecars=False), out, to="arrow")
    outputs = run_notebook(out)
    assert "Not available: no task spec" in str(outputs)
    assert read_answer(outputs).startswith("**Unknown:**")
