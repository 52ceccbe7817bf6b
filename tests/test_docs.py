"""The examples in the README and the manual run as they stand."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from robomme_data.synthetic.collection import DemoSettings, draw_collection
from robomme_data.tasks.spec import load_spec
from tests.running import convert, run_python

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert found
    return found


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    with ThreadPoolExecutor(1) as executor:
        draw_collection(
            folder / "demo/source",
            DemoSettings(episodes=3, speed=14, cameras=("cam_head",)),
            executor=executor,
        )
    convert(folder / "demo/source", folder / "demo/out", to="arrow")
    return folder


@pytest.mark.parametrize("page", ["README.md", "docs/windows.md"])
def test_the_python_examples_run(demo_folder, page):
    run_python("\n".join(blocks(page, "python")), cwd=demo_folder)


def test_the_example_spec_is_valid(tmp_path):
    (tmp_path / "spec.toml").write_text(blocks("docs/inputs.md", "toml")[0])
    assert load_spec(tmp_path / "spec.toml").phases.after_cue == "delay"


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
