"""RoboMemArena: the subtask files of a seed become one episode, and their names stay out of it."""

# ruff: noqa: F811  (fixtures are imported, and then named as arguments)

import shutil

import h5py
import numpy as np
import pytest

import robomme_data
from robomme_data import DataError, load_analysis
from robomme_data.auditing.checks.leak_scan import is_policy_folder, scan_policy_folder
from robomme_data.core.tasks.spec import list_built_in_specs
from robomme_data.sources.robomemarena import RoboMemArena
from robomme_data.storage.dataset import find_folders
from tests.answers.test_built_in_rules import tables
from tests.fixtures.archives import pack
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.fixtures.recording import read_code
from tests.fixtures.robomemarena import (
    DRAWERS,
    FOLDER,
    INSTRUCTION,
    NAME,
    STEPS,
    change_every_answer,
    list_primitives,
    make_rows,
    write_demo,
    write_robomemarena,
    write_subtasks,
)
from tests.pipeline.publishing.conftest import client, client_process, hub, hub_environment, running_hub, user  # noqa: F401
from tests.running import (
    convert,
    digests,
    images,
    manifest,
    numbers,
    policy_digests,
    replace_key,
    run_command,
    shard,
    video_frames,
    with_row,
)

SUBTASKS = f"{FOLDER}/subtask_data"
UNCUT = f"{FOLDER}/full_trajectory"
MIDDLE_FILE = "open_bottom_drawer_4_seed101_task4.hdf5"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return write_robomemarena(tmp_path_factory.mktemp("arena") / "release")


@pytest.fixture(scope="module")
def converted(release):
    convert(release, release.parent / "out")
    return release.parent / "out"


@pytest.fixture
def download(release, tmp_path):
    return shutil.copytree(release, tmp_path / "download")


def list_seeds(out):
    return sorted(load_analysis(out).episodes.seed)


def find_leaks(out):
    folders = filter(is_policy_folder, find_folders(out))
    return [str(problem) for folder in folders for problem in scan_policy_folder(folder, load_analysis(out))]


def test_every_row_of_every_file_arrives_in_order(converted):
    assert list_seeds(converted) == [100, 101]
    for index, seed in enumerate(load_analysis(converted).episodes.seed):
        rows = make_rows(seed - 100)
        table = shard(converted / NAME, index)
        state = np.hstack([rows["obs/ee_states"], rows["obs/gripper_states"]])
        assert np.array_equal(numbers(table, "observation.state"), state.astype("f4"))
        assert np.array_equal(numbers(table, "action"), rows["actions"].astype("f4"))
        assert np.array_equal(numbers(table, "observation.joints"), rows["obs/joint_states"].astype("f4"))
        assert set(table["task"].to_pylist()) == {INSTRUCTION}
        for camera in ("front", "wrist"):
            expected = [(seed - 100, camera, step) for step in range(STEPS)]
            assert list(map(read_code, images(table, camera))) == expected
            assert (
                list(map(read_code, video_frames(converted / f"{NAME}_lerobot", index, camera))) == expected
            )


def test_the_folder_states_its_clock_actions_and_citation(converted):
    dataset = manifest(converted / NAME)["dataset"]
    assert (dataset["pairing"], dataset["features"]["action_type"]) == ("observation_first", "pose_delta")
    assert robomme_data.load_windows(converted).clock == 20
    assert "arXiv:2605.10921" in (converted / NAME / "README.md").read_text(encoding="utf-8")


def test_the_names_and_labels_go_to_the_analysis_folder(converted):
    analysis = load_analysis(converted)
    index = analysis.episodes.seed.tolist().index(101)
    segments = analysis.segments.query(f"episode_index == {index}")
    texts = [name.replace("_", " ") for name in list_primitives("middle")]
    assert (segments.text.tolist(), segments.start.tolist()) == (texts, list(range(0, STEPS, 3)))
    steps = analysis.steps.query(f"episode_index == {index}")
    assert steps.language_instruction.tolist() == np.repeat(texts, 3).tolist()
    assert steps.is_keyframe.tolist() == [False, True, False] * 9
    assert (steps.done.tolist(), steps.reward.sum()) == ([0, 0, 1] * 9, 0)
    assert analysis.answers.query(f"episode_index == {index}").value.tolist() == ["middle"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"blind": True, "blind_key": "key"}], ids=["plain", "blind"])
def test_no_name_label_boundary_or_seed_changes_a_policy_folder(tmp_path, out, options):
    root = write_robomemarena(tmp_path / "release", episodes=3)
    convert(root, out, **options)
    convert(change_every_answer(root), tmp_path / "changed", **options)
    assert policy_digests(tmp_path / "changed", NAME) == policy_digests(out, NAME)
    assert list_seeds(tmp_path / "changed") == [915, 946, 977]


@pytest.mark.slow
def test_a_row_that_repeats_at_a_boundary_is_kept_as_anywhere_else(tmp_path):
    rows = {key: values[[0, 1, 2, *range(2, STEPS - 1)]] for key, values in make_rows(0).items()}
    for name, first_stop in (("at", 3), ("inside", 4)):
        boundaries = [0, first_stop, *range(6, STEPS + 1, 3)]
        write_subtasks(tmp_path / name, rows, list_primitives("top"), 100, boundaries=boundaries)
        convert(tmp_path / name, tmp_path / f"out_{name}", to="arrow")
    assert digests(tmp_path / "out_at" / NAME) == digests(tmp_path / "out_inside" / NAME)
    assert len(shard(tmp_path / "out_at" / NAME, 0)) == STEPS


def test_the_fingers_show_when_the_action_came_first(tmp_path, out):
    convert(write_robomemarena(tmp_path / "release", 1, is_action_first=True), out, to="arrow")
    assert manifest(out / NAME)["dataset"]["pairing"] == "action_first"
    assert np.array_equal(numbers(shard(out / NAME, 0), "action"), make_rows(0)["actions"].astype("f4"))


@pytest.mark.parametrize("unusual", range(3))
@pytest.mark.slow
def test_the_episode_with_the_unusual_pairing_is_the_one_that_is_refused(tmp_path, out, unusual):
    for number in range(3):
        rows = make_rows(number, is_action_first=number == unusual)
        write_subtasks(tmp_path / "release", rows, list_primitives("top"), 100 + number)
    result = convert(tmp_path / "release", out, to="arrow", skip_bad=True)
    assert [f"seed10{unusual}" in line.partition(":")[0] for line in result.skipped] == [True]
    assert manifest(out / NAME)["dataset"]["pairing"] == "observation_first"


@pytest.mark.slow
def test_episodes_whose_fingers_show_nothing_follow_the_others(tmp_path, out):
    for number in range(3):
        rows = make_rows(number, is_action_first=True)
        if number:
            rows["actions"][:, -1] = -1
        write_subtasks(tmp_path / "release", rows, list_primitives("top"), 100 + number)
    assert convert(tmp_path / "release", out, to="arrow").datasets[0].episodes == 3
    assert manifest(out / NAME)["dataset"]["pairing"] == "action_first"


def test_a_surplus_subtask_file_is_refused(tmp_path):
    folder = write_robomemarena(tmp_path / "release", 3) / FOLDER / "subtask_data"
    (last,) = folder.glob("*_8_seed101_*")
    shutil.copy(last, str(last).replace("_8_seed", "_9_seed"))
    (problem,) = robomme_data.inspect(tmp_path / "release").problems
    assert "_9_seed101_task4.hdf5: is subtask 9, but the task's subtasks are 0-8" in str(problem)


@pytest.mark.slow
def test_a_fast_move_inside_a_file_is_kept(tmp_path, out):
    rows = make_rows(0)
    rows["obs/ee_states"][4:, 0] += 0.3
    write_subtasks(tmp_path / "release", rows, list_primitives("top"), 100)
    assert convert(tmp_path / "release", out, to="arrow").datasets[0].rows == STEPS


def test_a_clean_conversion_has_no_leak(converted):
    assert find_leaks(converted) == []


@pytest.mark.parametrize(
    "text", ["Place butter into top drawer.", "open_middle_drawer_again_6_seed101_task4"]
)
def test_a_planted_primitive_is_found(converted, out, text):
    shutil.copytree(converted, out)
    with (out / NAME / "README.md").open("a") as card:
        card.write(text)
    assert "README.md: holds the annotation text" in "".join(find_leaks(out))


@pytest.mark.slow
def test_a_name_that_spells_a_primitive_is_no_leak(release, out):
    convert(release, out, name="open_top_drawer", to="arrow")
    assert find_leaks(out) == []


def delete(pattern):
    return lambda folder: next(folder.glob(pattern)).unlink()


def rename(name):
    return lambda folder: (folder / MIDDLE_FILE).rename(folder / name)


def change(key, edit):
    return lambda folder: replace_key(folder / MIDDLE_FILE, f"data/{key}", edit)


def cut_short(folder):
    content = (folder / MIDDLE_FILE).read_bytes()
    (folder / MIDDLE_FILE).write_bytes(content[: len(content) // 2])


FAULTS = {
    "first": (delete("*_0_seed101*"), "lacks the file of subtask 0, of 0-8. Download every file of seed 101"),
    "middle": (delete("*_4_seed101*"), "lacks the file of subtask 4, of 0-8"),
    "last": (delete("*_8_seed101*"), "lacks the file of subtask 8, of 0-8"),
    "no order": (
        rename("open_seed101_task4.hdf5"),
        "open_seed101_task4.hdf5: its name gives no subtask order",
    ),
    "same order": (rename("open_3_seed101_task4.hdf5"), "same seed and order as close_middle_drawer_3"),
    "stray order": (rename("open_12_seed101_task4.hdf5"), "is subtask 12, but the task's subtasks are 0-8"),
    "cut": (cut_short, f"{MIDDLE_FILE}: the HDF5 file is cut short"),
    "few frames": (change("demo_0/obs/agentview_rgb", lambda frames: frames[:2]), "agentview_rgb: has"),
    "small frames": (change("demo_0/obs/agentview_rgb", lambda frames: frames[:, :8]), "agentview_rgb: has"),
    "few states": (change("demo_0/obs/ee_states", lambda poses: poses[:2]), r"ee_states: holds .*\(2, 6\)"),
    "no actions": (change("demo_0/actions", lambda _: None), "actions: this key is missing"),
    "nan": (change("demo_0/actions", with_row(1, np.nan)), "actions: NaN or infinity at frame 1"),
    "two demos": (change("demo_1/actions", lambda _: [0]), "hold only demo_0"),
    "jump": (
        change("demo_0/obs/ee_states", lambda poses: poses + 0.2),
        "the hand jumps 0.3. m from the end of",
    ),
}


@pytest.mark.parametrize(("damage", "message"), FAULTS.values(), ids=FAULTS)
def test_a_fault_names_its_file_and_cause(download, out, damage, message):
    damage(download / SUBTASKS)
    with pytest.raises(DataError, match=message) as error:
        convert(download, out)
    assert all("seed101" in problem.file.name for problem in error.value.problems)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["last", "cut"])
def test_skip_bad_costs_one_episode_and_a_repair_brings_it_back(release, converted, download, out, fault):
    damage, _ = FAULTS[fault]
    damage(download / SUBTASKS)
    convert(download, out, skip_bad=True)
    assert list_seeds(out) == [100]
    shutil.rmtree(download)
    shutil.copytree(release, download)
    convert(download, out)
    assert policy_digests(out, NAME) == policy_digests(converted, NAME)


@pytest.mark.slow
def test_a_file_that_goes_missing_later_removes_nothing(download, out):
    convert(download, out, to="arrow")
    before = digests(out)
    (download / SUBTASKS / MIDDLE_FILE).unlink()
    for skip_bad in (False, True):
        with pytest.raises(DataError):
            convert(download, out, to="arrow", skip_bad=skip_bad)
    assert digests(out) == before


def test_the_known_count_shows_that_every_seed_lacks_its_last_file(download, out):
    for path in download.rglob("*_8_seed*"):
        path.unlink()
    with pytest.raises(DataError, match="lacks the file of subtask 8"):
        convert(download, out)


def test_the_other_seeds_show_a_missing_last_file_of_an_unknown_task(tmp_path, out):
    for seed in range(3):
        write_subtasks(tmp_path / "new", make_rows(seed, 6), ["pick", "pour", "place"], seed, task=27)
    (tmp_path / "new/place_2_seed1_task27.hdf5").unlink()
    with pytest.raises(DataError, match=r"seed1_task27\.hdf5: its episode lacks the file of subtask 2"):
        convert(tmp_path / "new", out)


def test_a_renamed_file_is_refused(download, out):
    shutil.copy(download / SUBTASKS / MIDDLE_FILE, download / SUBTASKS / "copy.hdf5")
    with pytest.raises(DataError, match=r"copy\.hdf5: holds a subtask of RoboMemArena, but its name"):
        convert(download, out)


def test_one_file_brings_its_whole_episode(release, out):
    output = run_command("convert", release / SUBTASKS / MIDDLE_FILE, out, "--to", "arrow")
    assert "is one subtask" in output.stdout + output.stderr
    assert (list_seeds(out), len(shard(out / NAME, 0))) == ([101], STEPS)


@pytest.mark.slow
def test_uncut_episodes_are_read_only_where_the_subtasks_are_absent(converted, download, tmp_path):
    for number, name in enumerate(["whole_seed100_task4.hdf5", "butter_seed101.hdf5"]):
        write_demo(download / UNCUT / name, make_rows(number), "the whole task")
    for path in download.rglob("subtask_data/*seed101*"):
        path.unlink()
    for source, segments in ((download, 9), (download / UNCUT, 0)):
        out = tmp_path / f"out_{segments}"
        convert(source, out)
        assert policy_digests(out, NAME) == policy_digests(converted, NAME)
        assert (list_seeds(out), len(load_analysis(out).segments)) == ([100, 101], segments)


def test_an_uncut_episode_without_a_seed_is_never_added_to_subtasks(download, out):
    write_demo(download / UNCUT / "demo.hdf5", make_rows(0), "the whole task")
    with pytest.raises(DataError, match=r"demo\.hdf5: its name gives no seed"):
        convert(download / UNCUT, out)
    convert(download, out, to="arrow")
    assert list_seeds(out) == [100, 101]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".zip", ".tar.gz"])
def test_an_archive_gives_the_same_folders(release, converted, tmp_path, out, suffix):
    archive = pack(release, tmp_path / f"RoboMemArena{suffix}")
    convert(archive, out)
    assert policy_digests(out, NAME) == policy_digests(converted, NAME)
    assert convert(archive, out).images == 0
    run_command("verify", out, "--source", archive)


@pytest.mark.slow
def test_verify_compares_the_frames_of_every_file(converted, download):
    run_command("verify", converted, "--source", download)
    with h5py.File(download / SUBTASKS / "close_middle_drawer_final_8_seed101_task4.hdf5", "r+") as file:
        file["data/demo_0/obs/eye_in_hand_rgb"][1] = 0
    run_command("verify", converted, "--source", download, expect=1)


@pytest.mark.slow
def test_the_hub_sends_only_the_selected_task_and_seed(download, hub, client, user, out):
    other_folder = download / "Multi-Sequence/1_cookies_tomato_basket_dataset/subtask_data"
    write_subtasks(other_folder, make_rows(5, 8), ["pick", "place", "pick", "place"], 101, task=1)
    hub.add_folder(f"{user}/arena", download)
    options = {"task": NAME, "episodes": "101", "cameras": "wrist", "to": "arrow"}
    client(lambda: convert(f"hf://datasets/{user}/arena", out, **options))
    wanted = {path.relative_to(download).as_posix() for path in download.rglob("*_seed101_task4.hdf5")}
    assert (hub.downloaded(f"{user}/arena"), list_seeds(out)) == (wanted, [101])
    one_file = f"hf://datasets/{user}/arena/{SUBTASKS}/{MIDDLE_FILE}"
    client(lambda: convert(one_file, out.with_name("one"), cameras="wrist", to="arrow"))
    assert shard(out.with_name("one") / NAME, 0) == shard(out / NAME, 0)


@pytest.mark.slow
def test_it_shares_a_tree_with_another_benchmark(download, out):
    write_collection(download / "cups", recordings(1, instruction="Do it."), sidecars=False)
    assert {dataset.name for dataset in convert(download, out, to="arrow").datasets} == {NAME, "cups"}
    selected = convert(download, out.with_name("selected"), task="4_drawer_butter_dataset", to="arrow")
    assert [dataset.name for dataset in selected.datasets] == [NAME]


def test_one_collection_cannot_mix_two_benchmarks(source, out):
    write_robomme(episode_file(source, 9), [robomme_recording(9)])
    with pytest.raises(DataError, match=r"9\.hdf5: has another benchmark's file layout than"):
        convert(source, out)


def test_each_of_the_26_tasks_has_a_spec(tmp_path):
    names = [RoboMemArena().parse_task(tmp_path / f"pick_0_seed1_task{task}.hdf5") for task in range(1, 27)]
    assert names == sorted(spec.name for spec in list_built_in_specs() if spec.benchmark == "RoboMemArena")


@pytest.mark.parametrize("name", [NAME, "T05_ButterEmptyDrawer"])
@pytest.mark.parametrize("drawer", DRAWERS)
def test_the_cue_is_the_look_into_the_drawer_that_is_opened_again(name, drawer):
    texts = [primitive.replace("_", " ") for primitive in list_primitives(drawer)]
    opening = 20 * DRAWERS.index(drawer)
    assert tables(name, texts) == ({"drawer": drawer}, {60: [(opening + 7, opening + 12)]})


@pytest.mark.parametrize("name", ["T10_PourWineMugTwice", "T22_PourSauceCookiesMicrowave"])
def test_each_earlier_pour_is_a_cue(name):
    texts = [
        "pick tomato",
        "pour first",
        "pour second",
        "place tomato aside",
        "pick cookies",
        "place cookies",
    ]
    assert tables(name, texts) == ({"pours": 2}, {20: [(14, 17)], 30: [(14, 17), (24, 27)]})


def test_the_second_object_for_the_microwave_needs_the_first():
    texts = ["open microwave", "pick butter", "place butter", "pick chocolate", "place chocolate"]
    assert tables("T21_ButterChocolateMicrowave", texts) == ({}, {40: [(25, 28)]})
