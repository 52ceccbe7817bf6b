"""Task specs, and the names that datasets get."""

from collections import Counter

import pytest

from robomme_data import DataError, UsageError, load_analysis
from robomme_data.core.tasks.spec import list_built_in_specs
from tests.fixtures.collections import recordings, write_collection
from tests.running import NAME, convert

OWN_SPEC = """
name = "my_task"
suite = "mine"
[phases]
cue = "watch"
recall = "return"
"""


def plain(root, **options):
    return write_collection(root, recordings(1, instruction="Do it."), sidecars=False, **options)


def test_the_built_in_specs_cover_the_benchmarks():
    specs = [spec for spec in list_built_in_specs() if spec.benchmark in ("RMBench", "RoboMME", "RoboDojo")]
    suites = {
        "M(1)": 5,
        "M(n)": 5,
        "custom": 1,
        "Counting": 4,
        "Permanence": 4,
        "Reference": 4,
        "Imitation": 4,
        "": 3,  # RoboDojo's
    }
    assert Counter(spec.suite for spec in specs) == suites
    assert sum(spec.video_conditioned for spec in specs) == 9
    assert all(spec.memory and spec.remember for spec in specs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "layout", "name", "suite"),
    [
        ("data/demo_clean/put_back_block/aloha_agilex", "native", "put_back_block", "M(1)"),
        ("data/demo_randomized/lift_pot/piper", "converted", "lift_pot_demo_randomized", ""),
        ("data/press_button/demo_clean", "classic", "press_button", "M(n)"),
        ("x/lift_pot/aloha-agilex_clean_50", "classic", "lift_pot_aloha-agilex_clean_50", ""),
        (
            "data/RoboDojo/cover_blocks/arx_x5",
            "robodojo",
            "cover_blocks",
            "",
        ),  # not RMBench's task of that name
        ("downloads/my_runs", "native", "my_runs", ""),
    ],
)
def test_the_task_is_read_from_a_documented_tree(tmp_path, out, path, layout, name, suite):
    assert convert(plain(tmp_path / path, layout=layout), out, to="arrow").datasets[0].name == name
    assert load_analysis(out).episodes.suite[0] == suite


@pytest.mark.slow
def test_the_recall_task_is_recognised_by_its_instruction_or_by_its_scene(tmp_path):
    by_instruction = write_collection(tmp_path / "demo_clean_onset2", recordings(1), sidecars=False)
    by_scene = write_collection(tmp_path / "b", recordings(1, instruction="Do it."))
    assert convert(by_instruction, tmp_path / "1", to="arrow").datasets[0].name == f"{NAME}_demo_clean_onset2"
    assert convert(by_scene, tmp_path / "2", to="arrow").datasets[0].name == NAME


@pytest.mark.slow
def test_a_name_never_selects_a_spec(tmp_path, out):
    convert(plain(tmp_path / "c"), out, name=NAME, to="arrow")
    assert "cue_start" not in load_analysis(out).episodes


@pytest.mark.slow
def test_a_spec_of_ones_own(source, tmp_path, out):
    (tmp_path / "spec.toml").write_text(OWN_SPEC, encoding="utf-8-sig")
    convert(source, out, task_spec=tmp_path / "spec.toml", to="arrow")
    analysis = load_analysis(out / "my_task")
    assert (analysis.episodes.suite[0], analysis.episodes.recall_start[0]) == ("mine", 19)
    assert list(analysis.segments.phase[:2]) == ["cue", "delay"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot read the task spec"),
        ("name = ", "not valid TOML"),
        ('suite = "x"', "name: Field required"),
        ('name = "../x"', "name: String should match"),
        ('name = "x"\nremembr = "y"', "remembr: Extra inputs"),
        (OWN_SPEC.replace("watch", "(watch"), "phases.cue: .*not a regular expression"),
    ],
)
def test_a_bad_spec_is_refused_by_file_and_field(source, tmp_path, out, text, cause):
    if text:
        (tmp_path / "spec.toml").write_text(text)
    with pytest.raises(DataError, match=rf"spec\.toml: {cause}"):
        convert(source, out, task_spec=tmp_path / "spec.toml")


@pytest.mark.slow
def test_a_tree_gives_a_dataset_for_each_collection(tmp_path, out):
    for path in ("lift_pot/aloha_agilex", "lift_pot/piper", "swap_T/piper"):
        plain(tmp_path / "data/demo_clean" / path)
    names = [dataset.name for dataset in convert(tmp_path / "data", out, to="arrow").datasets]
    assert names == ["lift_pot_aloha_agilex", "lift_pot_piper", "swap_T"]
    with pytest.raises(UsageError, match="3 collections"):
        convert(tmp_path / "data", out, name="one")
    with pytest.raises(DataError, match="several datasets"):
        load_analysis(out)
