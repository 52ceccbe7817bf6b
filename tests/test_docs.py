"""The README and the manual agree with the code: examples run, links lead somewhere, lists are complete."""

# ruff: noqa: F811  (fixtures are imported, and then named as arguments)

import dataclasses
import inspect
import multiprocessing
import re
import shlex
import typing
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

import robomme_data
from robomme_data.core.tasks.spec import load_spec
from robomme_data.pipeline.conversion.options import OPTIONS
from robomme_data.pipeline.demo.collection import DemoSettings, draw_collection
from tests.fixtures.collections import recordings, write_collection
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.pipeline.publishing.conftest import client, client_process, hub, hub_environment, running_hub  # noqa: F401
from tests.running import convert, run_command

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md")))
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
    """What `robomme-data demo` leaves, with fewer and shorter episodes and one camera."""
    folder = tmp_path_factory.mktemp("docs")
    settings = DemoSettings(episodes=3, speed=14, cameras=("cam_head",))
    with ThreadPoolExecutor(1) as executor:
        draw_collection(folder / "source/demo_clean", settings, executor=executor)
    convert(folder / "source/demo_clean", folder / "out", to="arrow")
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
    if "out/VideoUnmask" in code:
        Path("release").mkdir()
        write_robomme("release/record_dataset_VideoUnmask.h5", [robomme_recording(0), robomme_recording(1)])
        convert("release", "out", to="arrow")
    if "USER/" in code:
        run_command("publish", "out", "USER", "--with-analysis")
    names = {"__name__": "__main__"}
    for block in blocks:
        if block.language == "python":
            exec(compile("\n" * block.line + block.code, ROOT / block.page, "exec"), names)
            continue
        for program, *words in map(shlex.split, block.code.splitlines()):
            assert program == "robomme-data"
            if words != ["demo"]:  # the fixture stands for it
                run_command(*words)


@pytest.mark.parametrize(("page", "needs"), sorted({(each.page, each.needs) for each in BLOCKS if each.runs}))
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
    assert {"README.md", *re.findall(r"^\| \[.*?\]\((.*?)\)", PAGES["README.md"], re.MULTILINE)} == set(PAGES)


def table_rows(page):
    """The first two cells of each row that starts with code."""
    rows = re.findall(r"^\| (`.*?) \|(.*?)\|", PAGES[page], re.MULTILINE)
    return {first.replace("\\|", "|"): second.strip() for first, second in rows}


def test_one_page_lists_every_flag_of_convert():
    rows = {flag.strip("`"): default for flag, default in table_rows("docs/converting.md").items()}
    flags = {f"{option.flag} {option.metavar or ''}".strip(): option for option in OPTIONS.values()}
    assert set(rows) == {*flags, "--json"}
    for flag, option in flags.items():
        if default := option.default:
            assert rows[flag] == f"`{default if isinstance(default, str) else ','.join(default)}`"


# Reachable from public names, but left off the API page, so that they may change.
INTERNAL = {
    *("AnalysisReader", "DatasetInfo", "EpisodeLabels", "Features", "Outcome", "TaskSpec"),
    *("DatasetReport.add", "DatasetReport.analysis", "DatasetReport.info", "DatasetReport.mostly_skipped"),
    *("Sampler.pixel_use", "Sampler.reads_episode", "Sampler.slots_per_frame"),
}


def own_classes(hint):
    if inspect.isclass(hint) and hint.__module__.startswith("robomme_data") and hint.__name__ not in INTERNAL:
        yield hint
    for argument in typing.get_args(hint):
        yield from own_classes(argument)


def members(kind):
    """Its fields, properties and methods, except those that its signature or a base class already shows."""
    shown = {name for base in kind.__mro__[1:] if is_exported_or_foreign(base) for name in dir(base)}
    shown |= {each.name for each in parameters(kind)} if is_exported_or_foreign(kind) else set()
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return {
        name: member
        for name, member in (dict(inspect.getmembers(kind)) | dict.fromkeys(fields)).items()
        if not (name.startswith("_") or name in shown or f"{kind.__name__}.{name}" in INTERNAL)
    }


def is_exported_or_foreign(kind):
    return kind.__name__ in robomme_data.__all__ or not kind.__module__.startswith("robomme_data")


def result_hint(member):
    function = member.func if isinstance(member, cached_property) else getattr(member, "fget", member)
    if not inspect.isroutine(function):
        return None
    # A figure's class is imported only for the type checker.
    return typing.get_type_hints(function, localns={"Figure": object}).get("return")


def public_surface():
    """By dotted name: all of `__all__`, and the members of those classes and of all that they return."""
    surface = {name: getattr(robomme_data, name) for name in robomme_data.__all__}
    hints = [each if inspect.isclass(each) else result_hint(each) for each in surface.values()]
    hints.append(typing.get_type_hints(robomme_data.DataError.__init__)["problems"])
    seen = set()
    while hints:
        for kind in set(own_classes(hints.pop())) - seen:
            seen.add(kind)
            for name, member in members(kind).items():
                surface[f"{kind.__name__}.{name}"] = member
                hints.append(result_hint(member) if member is not None else field_hint(kind, name))
    return surface


def field_hint(kind, name):
    return typing.get_type_hints(kind).get(name)


def parameters(value):
    """None for what cannot be called."""
    if not (inspect.isclass(value) or inspect.isroutine(value)) or isinstance(value, cached_property):
        return None
    if inspect.isclass(value) and not inspect.isfunction(value.__init__):
        return []
    return [each for each in inspect.signature(value).parameters.values() if each.name != "self"]


def spelled(name, value):
    """As the API page has it: without types, and with the options of `convert` left to their own page."""
    if (found := parameters(value)) is None:
        return name
    if name == "convert":
        found = [each for each in found if each.name not in OPTIONS]
        found.append(inspect.Parameter("flags", inspect.Parameter.VAR_KEYWORD))
    signature = str(inspect.Signature([each.replace(annotation=each.empty) for each in found]))
    return name + re.sub(r"<function (\w+) at \w+>", r"\1", signature).replace("'", '"')


def test_the_api_page_has_every_public_name_with_its_signature():
    listed = set()
    for cell in table_rows("docs/api.md"):  # such as: `Problem.file`, `.key`
        first, *others = re.findall(r"`(.*?)`", cell)
        listed |= {first, *(first.partition(".")[0] + other for other in others)}
    assert listed == {spelled(*each) for each in public_surface().items()}


def test_every_public_callable_documents_its_arguments():
    missing = []
    for name, value in public_surface().items():
        if (found := parameters(value)) is None:
            continue
        docstring = inspect.getdoc(value) or ""
        if inspect.isclass(value):
            docstring += f"\n{inspect.getdoc(value.__init__)}"
        documented = re.findall(r"^ +\**(\w+): +\S", docstring.partition("Args:")[2], re.MULTILINE)
        missing += [f"{name}: {each.name}" for each in found if each.name not in documented]
        missing += [] if docstring else [f"{name}: no docstring"]
    assert not missing, "\n".join(missing)
