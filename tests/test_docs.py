"""The README and the manual agree with the code: examples run, links lead somewhere, lists are complete."""

# ruff: noqa: F811  (fixtures are imported, and then named as arguments)

import dataclasses
import inspect
import multiprocessing
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

from robomme_data.core.tasks.spec import load_spec
from robomme_data.pipeline.demo.collection import draw_collection
from robomme_data.pipeline.demo.demo import SMALL_SIZE
from scripts import write_reference
from tests.fixtures.benchmarks import write_four_benchmarks
from tests.fixtures.collections import recordings, write_collection
from tests.pipeline.publishing.conftest import client, client_process, hub, hub_environment, running_hub  # noqa: F401
from tests.running import convert, run_command

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in (*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md")))
}
FENCE = re.compile(r"^ *(```+|~~~+) *(.*)\n((?s:.*?))^ *\1$", re.MULTILINE)
TUTORIAL = "docs/tutorial.md"

READS_V21 = find_spec("lerobot") and version("lerobot").startswith("0.3")
INSTALLED = {
    "nothing": True,
    "torch": find_spec("torch"),
    "lerobot-0.3": READS_V21,
    "lerobot": find_spec("lerobot") and not READS_V21,
}

# The mark that selects a page's test in CI, by what its examples need.
MARKS = {
    "nothing": pytest.mark.slow,
    "torch": pytest.mark.lerobot,
    "lerobot-0.3": pytest.mark.oldest,
    "lerobot": pytest.mark.lerobot,
}


@dataclasses.dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    code: str

    @property
    def needs(self):
        imported = re.findall(r"^(?:from|import) (\w+)", self.code, re.MULTILINE)
        if "lerobot" in imported:
            return "lerobot-0.3" if "_v21" in self.code else "lerobot"
        return "torch" if "torch" in imported else "nothing"

    @property
    def runs(self):
        return self.language == "python" or (self.page, self.language) == (TUTORIAL, "bash")


BLOCKS = [
    Block(page, text.count("\n", 0, found.start(3)), found[2], found[3])
    for page, text in PAGES.items()
    for found in FENCE.finditer(text)
]


def test_no_block_escapes_these_tests_by_its_fence():
    assert {block.language for block in BLOCKS} <= {"python", "toml", "bash", "sh", "text", ""}
    for page, text in PAGES.items():
        assert "```" not in FENCE.sub("", text), page


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The folders of `robomme-data demo`, with only its first three episodes."""
    folder = tmp_path_factory.mktemp("docs")
    source = folder / "source/demo_clean"
    with ThreadPoolExecutor(1) as executor:
        draw_collection(source, dataclasses.replace(SMALL_SIZE, episodes=3), executor=executor)
    convert(source, folder / "out", to="arrow")
    return folder


def run_blocks(blocks):
    """In the process that talks to the stand-in Hub. The placeholders NAME, OTHER and USER become real."""
    import datasets

    datasets.config.USE_PARQUET_EXPORT = False  # that is another host's service
    multiprocessing.set_start_method("fork", force=True)  # for a DataLoader; here it would be loky's
    code = "".join(block.code for block in blocks)
    for name in set(re.findall(r"\b(NAME|OTHER)\b", code)):
        source = write_collection(Path(f"{name}_source"), recordings(2))
        convert(source, "out", name=name, to="arrow,lerobot,lerobot-v21")
    if '"mixed"' in code:
        convert(write_four_benchmarks(Path("downloads")), "mixed", to="arrow")
    if "USER/" in code:
        run_command("publish", "out", "USER", "--with-analysis")
    names = {"__name__": "__main__"}
    is_first_run = all(block.needs == "nothing" for block in blocks)
    for block in blocks:
        if block.language == "python":
            exec(compile("\n" * block.line + block.code, ROOT / block.page, "exec"), names)
            continue
        for program, *words in map(shlex.split, block.code.splitlines()):
            assert program == "robomme-data"
            # The fixture stands for `demo`. A command that only reads is tested in the page's first run.
            if words[0] == "convert" or (is_first_run and words != ["demo"]):
                run_command(*words)


RUNS = sorted({(block.page, block.needs) for block in BLOCKS if block.runs})


@pytest.mark.parametrize(("page", "needs"), [pytest.param(*run, marks=MARKS[run[1]]) for run in RUNS])
def test_the_examples_of_a_page_run_in_order(page, needs, demo, hub, client, tmp_path):
    if not INSTALLED[needs]:
        pytest.skip(f"needs {needs}; `scripts/environment` builds environments that have it")
    blocks = [each for each in BLOCKS if each.runs and each.page == page and each.needs in ("nothing", needs)]
    while blocks[-1].needs != needs:
        blocks.pop()
    (tmp_path / "demo").symlink_to(demo)
    if page == TUTORIAL:
        episodes = recordings(1, instruction="Swap the two blocks.")
        write_collection(tmp_path / "download/data/swap_T/demo_clean", episodes, sidecars=False)
        hub.add_folder("TianxingChen/RMBench", tmp_path / "download")
    client(partial(run_blocks, blocks))


@pytest.mark.parametrize(
    "block", [each for each in BLOCKS if each.language == "toml"], ids=lambda each: each.page
)
def test_each_toml_block_is_a_task_spec(block, tmp_path):
    (tmp_path / "spec.toml").write_text(block.code, encoding="utf-8")
    assert load_spec(tmp_path / "spec.toml").name


def anchors(path):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", path.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_a_file_and_a_heading():
    broken = []
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", text)):
            path = (ROOT / page).parent / file if file else ROOT / page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{page} links to {file}#{anchor}")
    assert not broken


def test_the_readme_lists_every_page():
    manual = PAGES["README.md"].partition("## Manual")[2]
    assert {"README.md", *re.findall(r"\]\((\S*\.md)\)", manual)} == set(PAGES)


def test_the_reference_lists_the_public_names_as_they_are():
    assert PAGES["docs/reference.md"] == write_reference.render_page(), (
        "run python -m scripts.write_reference"
    )


def undocumented_arguments(name, value):
    docstring = inspect.getdoc(value) or ""
    if not docstring:
        return [f"{name}: no docstring"]
    if inspect.isclass(value):
        docstring += f"\n{inspect.getdoc(value.__init__)}"
    documented = re.findall(r"^ +\**(\w+): +\S", docstring.partition("Args:")[2], re.MULTILINE)
    return [f"{name}: {each}" for each in write_reference.parameter_names(value) if each not in documented]


def test_every_public_argument_and_field_is_documented():
    missing = []
    for name, value in write_reference.exported_names().items():
        missing += undocumented_arguments(name, value)
    for cls in write_reference.public_classes():
        class_docstrings = "\n".join(base.__doc__ or "" for base in cls.__mro__)
        for name, member in write_reference.public_members(cls).items():
            is_listed = re.search(rf"^ +{name}: +\S", class_docstrings, re.MULTILINE)
            has_docstring = isinstance(member, property | cached_property) and inspect.getdoc(member)
            if write_reference.is_callable(member):
                missing += undocumented_arguments(f"{cls.__name__}.{name}", member)
            elif not (is_listed or has_docstring):
                missing.append(f"{cls.__name__}.{name}")
    assert not missing, "\n".join(missing)
