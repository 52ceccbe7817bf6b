"""Trees that hold the files of several sources."""

import h5py
import numpy as np
import pytest

from robomme_data import DataError, inspect
from tests.fixtures.archives import pack
from tests.fixtures.code_as_memory import TASKS, dataset_name, package_recordings, write_package
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.fixtures.lerobot import Take, write_lerobot
from tests.fixtures.mikasa import write_mikasa, write_mikasa_lerobot
from tests.fixtures.robomemarena import write_robomemarena
from tests.fixtures.robomme_plus import video_unmask, write_plus
from tests.running import NAME, convert, manifest

ORIGINALS = recordings(cameras=("cam_head",))


def copy_of(recording, *, rows=None, error=0.0, finger_error=0.0):
    """A LeRobot episode with the first `rows` steps of a recording."""
    rows = rows or recording.rows
    vectors = recording.vectors()
    columns = {
        "observation.state": (vectors[:rows] + finger_error * np.eye(14)[-1]).tolist(),
        "action": (vectors[1 : rows + 1] + error).tolist(),
    }
    return Take(recording.number, rows, recording.instruction, columns)


def write_tree(root, takes):
    write_collection(root / "hdf5", ORIGINALS)
    cameras = {"observation.images.cam_high": "cam_head"}
    write_lerobot(root / "lerobot", takes, cameras=cameras, width=14, codec="JPEG", per_file=1)
    return root


@pytest.mark.parametrize(
    "takes",
    [
        pytest.param([copy_of(recording) for recording in ORIGINALS], id="all"),
        pytest.param([copy_of(recording, finger_error=1e-3) for recording in ORIGINALS], id="another finger"),
        pytest.param([copy_of(recording) for recording in ORIGINALS[:2]], id="some", marks=pytest.mark.slow),
        pytest.param([copy_of(r, rows=r.rows - 1) for r in ORIGINALS], id="shorter", marks=pytest.mark.slow),
    ],
)
def test_a_second_copy_is_left_out(tmp_path, takes):
    inspection = inspect(write_tree(tmp_path / "tree", takes))
    assert [dataset.name for dataset in inspection.datasets] == [NAME]
    assert any(f"lerobot: left out {NAME}, which repeats" in notice for notice in inspection.notices)


@pytest.mark.parametrize(
    "takes",
    [
        pytest.param([*map(copy_of, ORIGINALS[:2]), copy_of(ORIGINALS[2], error=0.1)], id="other actions"),
        pytest.param([copy_of(recording) for recording in recordings(4)], id="one more episode"),
    ],
)
def test_a_lerobot_dataset_with_other_episodes_is_kept(tmp_path, takes):
    inspection = inspect(write_tree(tmp_path / "tree", takes))
    assert [dataset.name for dataset in inspection.datasets] == [f"{NAME}_hdf5", f"{NAME}_lerobot"]
    assert not inspection.problems


@pytest.mark.slow
def test_a_second_copy_in_an_archive_leaves_room_for_a_name(tmp_path, out):
    tree = write_tree(tmp_path / "tree", [copy_of(recording) for recording in ORIGINALS])
    result = convert(pack(tree, tmp_path / "both.zip"), out, to="arrow", name="mine")
    assert [(dataset.name, dataset.episodes) for dataset in result.datasets] == [("mine", 3)]


@pytest.mark.parametrize("episodes", ["1", "0,2"])
@pytest.mark.slow
def test_a_second_copy_is_left_out_of_a_selection(tmp_path, out, episodes):
    tree = write_tree(tmp_path / "tree", [copy_of(recording) for recording in ORIGINALS])
    assert [dataset.name for dataset in convert(tree, out, to="arrow", episodes=episodes).datasets] == [NAME]


@pytest.mark.parametrize("damage", ["meta/info.json", "meta/tasks.parquet"])
@pytest.mark.slow
def test_a_broken_lerobot_dataset_can_be_skipped(tmp_path, out, damage):
    tree = tmp_path / "tree"
    write_collection(tree / "hdf5", ORIGINALS[:1])
    write_mikasa_lerobot(tree, episodes=1)
    write_mikasa_lerobot(tree, "broken", episodes=1, env_id="RememberColor9-VLA-v0")
    (tree / "broken" / damage).write_text("{")
    with pytest.raises(DataError, match=f"broken/{damage}"):
        convert(tree, out, to="arrow")
    result = convert(tree, out, to="arrow", skip_bad=True)
    assert {dataset.name for dataset in result.datasets} == {NAME, "RememberColor3-VLA-v0"}
    assert [f"broken/{damage}" in line for line in result.skipped] == [True]


@pytest.fixture(scope="module")
def all_benchmarks(tmp_path_factory):
    root = tmp_path_factory.mktemp("benchmarks")
    for benchmark in TASKS:
        write_package(root / f"{benchmark}-demos", benchmark, package_recordings([0]))
    write_robomme(root / "record_dataset_VideoUnmask.h5", [robomme_recording(0, 8)])
    write_plus(root / "plus", [video_unmask()])
    write_collection(root / "rmbench", ORIGINALS[:1])
    write_mikasa(root / "mikasa", episodes=1)
    write_mikasa_lerobot(root / "mikasa-vla", episodes=1)
    write_robomemarena(root / "arena", episodes=1)
    return root


@pytest.mark.slow
def test_all_benchmarks_convert_side_by_side(all_benchmarks, out):
    assert {dataset.name for dataset in convert(all_benchmarks, out, to="arrow").datasets} == {
        *map(dataset_name, TASKS),
        *("VideoUnmask", "VideoUnmask_plus", NAME, "T04_ButterNonEmptyDrawer"),
        *("RememberColor3-v0", "RememberColor3-VLA-v0"),
    }


@pytest.mark.slow
def test_only_the_selected_task_needs_the_selected_camera(all_benchmarks, out):
    result = convert(all_benchmarks, out, to="arrow", task="press_button", cameras="cam_head")
    assert [dataset.name for dataset in result.datasets] == [dataset_name("rmbench")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "source_format", "credits"),
    [
        ("native", "RMBench", ["RMBench", "RoboTwin"]),
        ("native", "RoboTwin", ["RoboTwin"]),
        ("classic", None, ["RoboTwin"]),
        ("robodojo", None, ["RoboDojo"]),
    ],
)
def test_a_layout_credits_only_what_it_proves(tmp_path, out, layout, source_format, credits):
    episodes = recordings(1, cameras=("cam_head",), instruction="Stack the cups.")
    root = write_collection(tmp_path / "cups", episodes, layout=layout, sidecars=False)
    if source_format:
        with h5py.File(episode_file(root, 0), "r+") as file:
            file.attrs["source_format"] = source_format
    convert(root, out, to="arrow")
    assert manifest(out / "cups")["dataset"]["credits"] == credits
