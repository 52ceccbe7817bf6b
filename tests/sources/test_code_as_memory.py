"""Code-as-Memory's four packages."""

# ruff: noqa: F811  (fixtures are imported, and then named as arguments)

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from robomme_data import DataError, audit, inspect, load_analysis, load_dataset, verify
from tests.fixtures.archives import pack
from tests.fixtures.code_as_memory import (
    CAMERAS_BY_PREFIX,
    FIRST,
    TASKS,
    VIDEO_STEPS,
    change_answers,
    dataset_name,
    package_file,
    package_recordings,
    robot_arrays,
    write_package,
)
from tests.fixtures.collections import write_collection
from tests.fixtures.layouts import write_robomme
from tests.fixtures.recording import CAMERAS, Recording, read_code
from tests.pipeline.publishing.conftest import client, client_process, hub, hub_environment, running_hub, user  # noqa: F401
from tests.running import convert, digests, images, manifest, numbers, replace_key, shard, with_row

MIKASA = "mikasa_robo"
EPISODE = package_recordings()[1]


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """All four packages, converted in one call."""
    folder = tmp_path_factory.mktemp("packages")
    for benchmark in TASKS:
        write_package(folder / "data" / benchmark, benchmark)
    result = convert(folder / "data", folder / "out", to="arrow")
    return SimpleNamespace(source=folder / "data", out=folder / "out", notices=result.notices)


@pytest.fixture
def package(packages, tmp_path):
    return shutil.copytree(packages.source / MIKASA, tmp_path / "package")


def read_episode(packages, benchmark):
    return shard(packages.out / dataset_name(benchmark), 1)


def set_attribute(path, key, name, value):
    with h5py.File(path, "r+") as file:
        file[key].attrs[name] = value


def list_problems(source):
    return [str(problem) for problem in inspect(source).problems]


@pytest.mark.parametrize("benchmark", TASKS)
def test_every_frame_is_in_its_row_and_camera(packages, benchmark):
    table = read_episode(packages, benchmark)
    for camera in CAMERAS_BY_PREFIX[benchmark].values():
        for step, frame in enumerate(images(table, camera)):
            assert read_code(frame) == (7, camera, step)
            np.testing.assert_array_equal(frame, EPISODE.frame(camera, step))
    row = load_dataset(packages.out / dataset_name(benchmark), split="train", episodes=[1])[5]
    np.testing.assert_array_equal(row[f"observation.depth.{camera}"], EPISODE.depth(5).astype("i2"))
    assert row["task"] == EPISODE.instruction


@pytest.mark.parametrize(
    ("benchmark", "name", "pairing", "action_type"),
    [
        ("robomme", "RoboMME", "action_first", "absolute"),
        ("rmbench", "RMBench", "observation_first", "absolute"),
        (MIKASA, "MIKASA-Robo", "observation_first", "pose_delta"),
        ("robomemarena", "RoboMemArena", "observation_first", "pose_delta"),
    ],
)
def test_a_package_is_described_as_its_benchmark(packages, benchmark, name, pairing, action_type):
    folder = packages.out / dataset_name(benchmark)
    described = json.dumps(manifest(folder))
    assert f'"{pairing}"' in described
    assert f'"{action_type}"' in described
    credits = manifest(folder)["dataset"]["credits"]
    assert (credits[0], credits[-1]) == (name, "Code-as-Memory")
    assert "YinpeiDai/Code-as-Memory" in (folder / "README.md").read_text()
    analysis = load_analysis(folder)
    assert analysis.specs[TASKS[benchmark]].benchmark == name
    assert list(analysis.episodes["seed"]) == [6000, 6700]


def test_a_whole_package_gives_no_notice(packages):
    assert packages.notices == []


@pytest.mark.parametrize("benchmark", [MIKASA, "robomemarena"])
def test_a_pose_and_the_fingers_are_the_state(packages, benchmark):
    table, arrays = read_episode(packages, benchmark), robot_arrays(benchmark, EPISODE)
    fingers = arrays["fingers"].sum(axis=1, keepdims=True) if benchmark == MIKASA else arrays["fingers"]
    state = np.hstack([arrays["tcp"], fingers]).astype("f4")
    np.testing.assert_array_equal(numbers(table, "observation.state"), state)
    np.testing.assert_array_equal(numbers(table, "action"), arrays["action"].astype("f4"))
    np.testing.assert_array_equal(numbers(table, "observation.joints"), arrays["joints"].astype("f4"))


def assert_same_dataset(ours, theirs, columns):
    for column in columns:
        assert shard(ours, 0)[column].equals(shard(theirs, 0)[column]), column
    ours, theirs = manifest(ours)["dataset"], manifest(theirs)["dataset"]
    assert ours["clocks"] == theirs["clocks"]
    for key in ("robot_type", "state_names", "action_names", "cameras"):
        assert ours["features"][key] == theirs["features"][key]


@pytest.mark.parametrize("schema", [None, pytest.param(FIRST, marks=pytest.mark.slow)])
def test_robommes_package_converts_beside_the_release_and_equals_it(tmp_path, out, schema):
    recording = Recording(0, 8, ("front", "wrist"), size=(24, 32), instruction="pick it up")
    write_package(tmp_path / "data/package", "robomme", [recording], schema=schema)
    write_robomme(tmp_path / "data/record_dataset_VideoUnmask.h5", [recording], video_steps=VIDEO_STEPS)
    convert(tmp_path / "data", out, to="arrow")
    columns = set(shard(out / "VideoUnmask", 0).column_names) - {"observation.is_gripper_close"}
    assert_same_dataset(out / dataset_name("robomme"), out / "VideoUnmask", columns)


@pytest.mark.parametrize(
    ("alignment", "rows"), [("Sampled native scripted-expert states", 10), ("No commands are recorded.", 9)]
)
def test_rmbenchs_actions_are_those_that_its_own_writer_gives(tmp_path, out, alignment, rows):
    options = {"cameras": CAMERAS, "size": (24, 32), "instruction": "press it"}
    write_collection(tmp_path / "data/press_button", [Recording(0, 9, **options)], sidecars=False)
    root = write_package(tmp_path / "data/package", "rmbench", [Recording(0, rows, **options)])
    set_attribute(package_file(root, "rmbench"), "episode_0", "action_alignment", alignment)
    convert(tmp_path / "data", out, to="arrow")
    columns = ["observation.state", "action", "observation.pose.left", "action.pose.right", "timestamp"]
    assert_same_dataset(out / dataset_name("rmbench"), out / "press_button", columns)


@pytest.mark.slow
def test_no_check_that_needs_an_answer_passes(packages):
    report = audit(packages.out)
    assert len(report.conclusions) == len(TASKS)
    for task in report.conclusions:
        assert {task.needs_memory.result, task.sees_cue.result, task.has_shortcut.result} == {"undecided"}
    for dataset in report.datasets:
        assert "pass" not in {verdict.outcome.value for verdict in dataset.verdicts}


@pytest.mark.slow
def test_the_output_is_verified_against_the_packages(packages):
    with ThreadPoolExecutor(1) as executor:
        assert verify(packages.out, source=packages.source, executor=executor).problems == []


@pytest.mark.slow
@pytest.mark.parametrize("benchmark", TASKS)
def test_answers_seeds_and_paths_change_no_byte(packages, tmp_path, out, benchmark):
    changed = change_answers(shutil.copytree(packages.source / benchmark, tmp_path / "package"))
    convert(changed, out, to="arrow")
    name = dataset_name(benchmark)
    assert digests(out / name) == digests(packages.out / name)
    assert list(load_analysis(out).episodes["seed"]) == [6017, 6717]


@pytest.mark.parametrize("benchmark", ["robomme", MIKASA])
@pytest.mark.parametrize("name", [None, "renamed.hdf5", "no_suffix", "record_dataset_BinFill.h5"])
def test_the_content_of_a_lone_file_decides_its_source_and_task(packages, tmp_path, benchmark, name):
    original = package_file(packages.source / benchmark, benchmark)
    inspection = inspect(shutil.copy(original, tmp_path / (name or original.name)))
    assert [dataset.name for dataset in inspection.datasets] == [dataset_name(benchmark)]
    assert "no manifest.json" in inspection.notices[0]


@pytest.mark.slow
@pytest.mark.parametrize(("benchmark", "archive"), [("robomme", "a.zip"), (MIKASA, "a.tar.gz")])
def test_one_task_of_an_archive(packages, tmp_path, out, benchmark, archive):
    root = write_package(tmp_path / "package", benchmark)
    write_package(root, benchmark, task="Another")
    convert(pack(root, tmp_path / archive), out, to="arrow", task=TASKS[benchmark])
    name = dataset_name(benchmark)
    assert digests(out / name) == digests(packages.out / name)
    assert list(load_analysis(out).episodes["seed"]) == [6000, 6700]


@pytest.mark.slow
@pytest.mark.parametrize("inner", ["", f"/h5/record_dataset_{TASKS[MIKASA]}.h5"])
def test_one_task_on_the_hub(package, hub, client, user, out, inner):
    write_package(package, MIKASA, task="ShellGameTouch-VLA-v0")
    hub.add_folder(f"{user}/demos", package)
    options = {"task": TASKS[MIKASA], "episodes": "7", "cameras": "wrist", "to": "arrow"}
    client(lambda: convert(f"hf://datasets/{user}/demos{inner}", out, **options))
    assert hub.downloaded(f"{user}/demos") == {"manifest.json", f"h5/record_dataset_{TASKS[MIKASA]}.h5"}
    assert list(load_analysis(out).episodes["seed"]) == [6700]


def test_renamed_files_of_two_tasks_are_not_joined(package):
    write_package(package, MIKASA, package_recordings([1]), task="ShellGameTouch-VLA-v0")
    for name, path in zip("ab", sorted(package.glob("h5/*")), strict=True):
        path.rename(path.with_stem(name))
    inspection = inspect(package)
    assert not inspection.datasets
    assert "holds several tasks" in str(inspection.problems[0])


@pytest.mark.parametrize(
    ("key", "name", "message"),
    [
        ("/", "schema", "@schema: is the unknown schema 'other/3'"),
        ("/", "benchmark", "@benchmark: is the unknown benchmark 'other/3'"),
        ("episode_7", "action_alignment", "episode_7/@action_alignment: is the unknown text 'other/3'"),
    ],
)
def test_an_unknown_description_is_refused(package, out, key, name, message):
    set_attribute(package_file(package, MIKASA), key, name, "other/3")
    with pytest.raises(DataError) as error:
        convert(package, out)
    (problem,) = error.value.problems
    assert problem.file == package_file(package, MIKASA)
    assert message in str(problem)


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("step", with_row(slice(9, None), 0), "row 9 holds step 0"),
        ("action", lambda rows: None, "this key is missing"),
        ("action", lambda rows: rows[:-1], "not numbers of shape (13, 7)"),
        ("tcp", with_row(3, np.nan), "NaN or infinity at frame 3"),
        ("is_demo", with_row(0, value=True), "has no video demonstrations"),
        ("wrist_rgb", lambda rows: rows[1:], "has 12 rows, but step has 13"),
        ("front_depth", lambda rows: rows[1:], "has 12 rows, but step has 13"),
    ],
)
def test_a_damaged_array_is_named(package, key, change, message):
    replace_key(package_file(package, MIKASA), f"episode_7/{key}", change)
    (problem,) = list_problems(package)
    assert f"episode_7/{key}" in problem
    assert message in problem


def test_a_cut_manifest_is_named(package):
    (package / "manifest.json").write_text('{"tasks": {')
    (problem,) = list_problems(package)
    assert "manifest.json: not valid JSON" in problem


@pytest.mark.slow
def test_the_seeds_of_other_recordings_are_not_taken(package, tmp_path, out):
    other = write_package(tmp_path / "other", MIKASA, package_recordings(captures=30))
    shutil.copy(other / "manifest.json", package)
    convert(package, out, to="arrow", episodes="0", cameras="front")
    assert load_analysis(out).episodes["seed"].isna().all()
