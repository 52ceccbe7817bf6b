"""MIKASA-Robo's NumPy files and LeRobot sets convert as they are downloaded, or are refused clearly."""

# ruff: noqa: F811  (fixtures are imported, and then named as arguments)

import io
import json
import re
import zipfile

import numpy as np
import pytest

from robomme_data import DataError, load_analysis
from robomme_data.sources.mikasa import parse_task_name
from tests.fixtures.collections import write_collection
from tests.fixtures.lerobot import Take, write_lerobot
from tests.fixtures.mikasa import (
    INSTRUCTION,
    LEROBOT_CAMERAS,
    change_npz,
    mikasa_arrays,
    write_mikasa,
    write_mikasa_lerobot,
)
from tests.fixtures.recording import read_code, swatch_error
from tests.pipeline.publishing.conftest import client, client_process, hub, hub_environment, running_hub, user  # noqa: F401
from tests.running import NAME, convert, digests, images, manifest, numbers, run_command, shard

TASK = "RememberColor3-v0"
VLA_TASK = "RememberColor3-VLA-v0"
VLA_FOLDER = "remember_color_3_vla_v0"


def pack(folder, archive, prefix=""):
    archive.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        for path in sorted(folder.iterdir()):
            file.write(path, prefix + path.name)
    return archive


def names(result):
    return sorted(dataset.name for dataset in result.datasets)


def describe(folder):
    return manifest(folder)["dataset"]


@pytest.mark.parametrize(
    ("folder", "task", "state_key", "action_type", "instruction"),
    [
        (TASK, TASK, "joints", "joint_delta", TASK),
        (VLA_FOLDER, VLA_TASK, "proprio", "pose_delta", INSTRUCTION),
    ],
)
def test_every_row_is_converted(tmp_path, out, folder, task, state_key, action_type, instruction):
    is_vla = task == VLA_TASK
    write_mikasa(tmp_path / "data", folder, vla=is_vla)
    convert(tmp_path / "data", out, to="arrow")

    analysis = load_analysis(out)
    for number in range(2):
        arrays, table = mikasa_arrays(number, vla=is_vla), shard(out / task, number)
        assert np.array_equal(numbers(table, "observation.state"), arrays[state_key])
        assert np.array_equal(numbers(table, "action"), arrays["action"])
        assert set(table["task"].to_pylist()) == {instruction}
        assert not {"reward", "success", "done"} & set(table.column_names)
        for camera in ("front", "wrist"):
            frames = images(table, camera)
            assert list(map(read_code, frames)) == [(number, camera, step) for step in range(12)]
            assert swatch_error(frames[0]) < 20
        steps = analysis.steps[analysis.steps.episode_index == number]
        for label in ("reward", "success", "done"):
            assert np.array_equal(steps[label], arrays[label])
    if is_vla:
        assert list(analysis.episodes.seed) == [700, 701]
    dataset = describe(out / task)
    assert dataset["features"]["action_type"] == action_type
    assert (dataset["pairing"], dataset["credits"]) == ("observation_first", ["MIKASA-Robo"])
    assert "cherepanov2026memory" in (out / task / "README.md").read_text()


@pytest.mark.parametrize("prefix", ["", f"{TASK}/", f"data/MIKASA-Robo/unbatched/{TASK}/"])
@pytest.mark.slow
def test_a_zip_gives_what_its_folder_gives(tmp_path, out, prefix):
    folder = write_mikasa(tmp_path / "data", steps=3)
    pack(folder, tmp_path / f"zips/{TASK}.zip", prefix)
    (tmp_path / "zips/TakeItBack-v0.zip").write_bytes(b"not selected, and so never opened")
    convert(tmp_path / "zips", out, to="arrow", task=TASK)
    convert(folder, tmp_path / "plain", to="arrow")
    assert digests(out / TASK) == digests(tmp_path / "plain" / TASK)


@pytest.mark.slow
def test_one_compressed_file_in_fortran_order_and_one_camera(tmp_path, out):
    path = write_mikasa(tmp_path, episodes=0) / "train_data_000007.npz"
    arrays = mikasa_arrays(7, steps=3)
    np.savez_compressed(path, **arrays | {"rgb": np.asfortranarray(arrays["rgb"])})
    convert(path, out, to="arrow", cameras="wrist")
    assert [read_code(frame) for frame in images(shard(out / TASK, 0), "wrist")] == [
        (7, "wrist", step) for step in range(3)
    ]
    run_command("verify", out, "--source", path)


@pytest.mark.parametrize(
    ("folder", "task"),
    [
        ("remember_shape_and_color_3x2_long_vla_v0", "RememberShapeAndColor3x2-Long-VLA-v0"),
        ("batteries_checker_hard_3_vla_v0", "BatteriesCheckerHard-3-VLA-v0"),
        ("GatherAndRecall9-VLA-v0", "GatherAndRecall9-VLA-v0"),
        ("InterceptGrabFast-v0", "InterceptGrabFast-v0"),
        ("CartPole-v0", None),
    ],
)
def test_task_names(folder, task):
    assert parse_task_name(folder) == task


class Trap:
    """An object that makes a folder when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


@pytest.mark.parametrize("key", ["rgb", "joints", "reward", "language_instruction"])
def test_nothing_is_unpickled(tmp_path, out, key):
    folder = write_mikasa(tmp_path, episodes=1, steps=3)
    change_npz(folder / "train_data_0.npz", **{key: np.array([Trap(tmp_path / "ran")])})
    with pytest.raises(DataError, match=f"train_data_0.npz: {key}: holds pickled Python objects"):
        convert(folder, out)
    assert not (tmp_path / "ran").exists()


def replace_member(path, name, change):
    with zipfile.ZipFile(path) as file:
        members = {member: file.read(member) for member in file.namelist()}
    members[name] = change(members[name])
    with zipfile.ZipFile(path, "w") as file:
        for member, content in members.items():
            file.writestr(member, content)


def make_header(shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
    return header.getvalue()


def flip_a_late_pixel(path):
    content = bytearray(path.read_bytes())
    content[50_000] ^= 1
    path.write_bytes(content)


SHORT = mikasa_arrays(1, steps=3)
FAULTS = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-300]),
    "Bad CRC": flip_a_late_pixel,
    "Git LFS pointer": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"),
    "rgb: cannot be read .(Unable to allocate|EOF)": lambda path: replace_member(
        path, "rgb.npy", lambda _: make_header((100_000, 4000, 4000, 6))
    ),
    "rgb: cannot be read": lambda path: replace_member(
        path, "rgb.npy", lambda content: content.replace(b"}", b"(", 1)
    ),
    "is a batch of episodes": lambda path: change_npz(path, rgb=SHORT["rgb"][:, None]),
    "is a pickled batch": lambda path: np.savez(path, episode_data=np.array([{}])),
    "not uint8 .steps, height, width, 6.": lambda path: change_npz(path, rgb=SHORT["rgb"][..., :3]),
    "holds 0 steps": lambda path: change_npz(path, rgb=SHORT["rgb"][:0]),
    "not numbers of shape .3, 8.": lambda path: change_npz(path, action=SHORT["action"][:2]),
    "not numbers of shape .3, 25.": lambda path: change_npz(path, joints=SHORT["joints"][:, :9]),
    "NaN or infinity": lambda path: change_npz(path, action=SHORT["action"] * np.nan),
    "files have rgb, action, and joints or proprio": lambda path: change_npz(path, joints=None),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_file_is_named(tmp_path, out, cause):
    folder = write_mikasa(tmp_path, steps=3)
    FAULTS[cause](folder / "train_data_1.npz")
    with pytest.raises(DataError, match=f"train_data_1.npz.*{cause}"):
        convert(folder, out, to="arrow")
    assert not (out / TASK).exists()


@pytest.mark.slow
def test_a_cut_zip_loses_no_other_task(tmp_path, out):
    folder = write_mikasa(tmp_path, steps=3)
    pack(folder, tmp_path / f"zips/{TASK}.zip")
    cut = pack(folder, tmp_path / "zips/TakeItBack-v0.zip")
    cut.write_bytes(cut.read_bytes()[:-100])
    with pytest.raises(DataError, match=r"TakeItBack-v0\.zip: the archive is cut short"):
        convert(tmp_path / "zips", out, to="arrow")
    assert names(convert(tmp_path / "zips", out, to="arrow", skip_bad=True)) == [TASK]


@pytest.mark.parametrize("write", [write_collection, write_lerobot])
def test_the_files_of_other_programs_are_ignored_beside_episodes(tmp_path, out, write):
    root = write(tmp_path / "data" / NAME)
    np.savez(root / "train_data_0.npz", weights=np.ones(3))
    (root / "data/train_data_1.npz").write_bytes(b"damaged")
    np.savez(root / "statistics.npz", mean=np.ones(3))
    assert names(convert(root, out, to="arrow", episodes="0")) == [NAME]


@pytest.mark.slow
def test_a_renamed_folder_is_found_beside_other_benchmarks(tmp_path, out):
    write_collection(tmp_path / "data" / NAME)
    write_mikasa(tmp_path / "data", "mine", steps=3)
    write_mikasa_lerobot(tmp_path / "data")
    assert names(convert(tmp_path / "data", out, to="arrow", episodes="0")) == [VLA_TASK, "mine", NAME]


@pytest.mark.slow
def test_frames_with_the_goal_marker_are_refused(tmp_path, out):
    frames = SHORT["rgb"].copy()
    frames[:, 2:6, 2:6, :3] = (20, 240, 20)
    for task in ("ShellGamePush-v0", TASK):  # In the second task, green is the colour of a cube.
        change_npz(write_mikasa(tmp_path / "data", task, steps=3) / "train_data_1.npz", rgb=frames)
    with pytest.raises(DataError, match="ShellGamePush-v0: episode 1: the frames show the answer"):
        convert(tmp_path / "data", out, to="arrow")
    convert(tmp_path / "data", out, to="arrow", skip_bad=True)
    assert [len(list((out / task).glob("data/*/*.arrow"))) for task in ("ShellGamePush-v0", TASK)] == [1, 2]


@pytest.mark.parametrize(
    ("folder", "message"),
    [
        ("ShellGamePush-v0 (1)", "the frames show the answer"),
        ("ShellGamePush", "the frames show the answer"),
        ("download", "its name gives no task.*Name the folder after its task"),
    ],
)
def test_the_goal_marker_does_not_pass_under_another_name(tmp_path, out, folder, message):
    frames = SHORT["rgb"].copy()
    frames[:, 2:6, 2:6, :3] = (20, 240, 20)
    change_npz(write_mikasa(tmp_path / "data", folder, episodes=1, steps=3) / "train_data_0.npz", rgb=frames)
    with pytest.raises(DataError, match=message):
        convert(tmp_path / "data", out, to="arrow")


def test_a_renamed_episode_is_read_or_refused_but_never_lost(tmp_path, out):
    folder = write_mikasa(tmp_path / "data", episodes=3, steps=3)
    (folder / "train_data_1.npz").rename(folder / "train_data_1 (1).npz")
    (folder / "train_data_2.npz").rename(folder / "episode_2.npz")
    result = convert(tmp_path / "data", out, to="arrow", skip_bad=True)
    assert result.datasets[0].episodes == 2
    assert ["episode_2.npz: its name gives no episode number" in line for line in result.skipped] == [True]


def test_the_folders_that_keep_two_names_apart_stay_out_of_the_instruction(tmp_path, out):
    for answer in ("red", "blue"):
        write_mikasa(tmp_path / "data" / answer, episodes=1, steps=3)
    result = convert(tmp_path / "data", out, to="arrow")
    assert [shard(out / name, 0)["task"][0].as_py() for name in names(result)] == [TASK, TASK]
    assert (
        "so this text is made from the dataset's name" in (out / names(result)[0] / "README.md").read_text()
    )


def test_a_half_downloaded_lerobot_set_is_not_passed_over(tmp_path, out):
    write_mikasa_lerobot(tmp_path / "data", episodes=1)
    broken = write_mikasa_lerobot(tmp_path / "data", "intercept_medium_vla_v0", episodes=1)
    (broken / "meta/info.json").unlink()
    with pytest.raises(DataError, match=r"intercept_medium_vla_v0: has .* no meta/info\.json"):
        convert(tmp_path / "data", out, to="arrow")
    assert names(convert(tmp_path / "data", out, to="arrow", task=VLA_FOLDER)) == [VLA_TASK]


@pytest.mark.slow
def test_the_missing_angle_is_reported(tmp_path, out):
    write_mikasa(tmp_path / "data", "RotateStrictPos-v0", episodes=1, steps=3)
    write_mikasa(tmp_path / "data", "rotate_strict_pos_vla_v0", episodes=1, steps=3, vla=True)
    notices = convert(tmp_path / "data", out, to="arrow").notices
    (notice,) = [notice for notice in notices if "do not store the angle" in notice]
    assert "RotateStrictPos-v0" in notice


def test_tasks_without_instructions_are_not_merged(tmp_path, out):
    for task in (TASK, "TakeItBack-v0"):
        write_mikasa(tmp_path / "data", task, episodes=1, steps=3)
    with pytest.raises(DataError, match="have no instructions"):
        convert(tmp_path / "data", out, merge="both")


@pytest.mark.slow
def test_each_cube_of_a_sequence_is_a_cue_and_no_answer_is_claimed(tmp_path, out):
    convert(write_mikasa(tmp_path, "ChainOfColors3-v0", steps=24), out, to="arrow")
    analysis = load_analysis(out)
    recalls = analysis.recalls[analysis.recalls.episode_index == 0]
    spans = recalls[["cue_start", "cue_stop", "use_start", "use_stop"]].to_numpy().tolist()
    assert spans == [[0, 5, 20, 23], [5, 10, 20, 23], [10, 15, 20, 23]]  # Step 22 is the first success.
    assert analysis.answers.empty
    summary = run_command("audit", out).stdout
    assert re.search("need memory. +undecided +the recordings do not say", summary)
    assert re.search("shortcut. +undecided +the recordings do not say", summary)


@pytest.mark.parametrize("folder", [VLA_FOLDER, "renamed"])
@pytest.mark.slow
def test_a_lerobot_set_gets_the_names_and_the_clock_of_the_numpy_files(tmp_path, out, folder):
    convert(write_mikasa_lerobot(tmp_path, folder), out, to="arrow")
    convert(
        write_mikasa(tmp_path / "npz", VLA_FOLDER, episodes=1, steps=3, vla=True), tmp_path / "b", to="arrow"
    )

    dataset, expected = describe(out / VLA_TASK), describe(tmp_path / "b" / VLA_TASK)
    for key in ("clocks", "pairing", "credits"):
        assert dataset[key] == expected[key]
    for key in ("robot_type", "state_names", "action_names", "action_type"):
        assert dataset["features"][key] == expected["features"][key]
    table = shard(out / VLA_TASK, 1)
    assert np.allclose(numbers(table, "timestamp"), np.arange(12) / 20)
    assert [read_code(frame) for frame in images(table, "front")] == [
        (1, "front", step) for step in range(12)
    ]
    assert list(out.glob("*_analysis/**/source_rlds_metadata.json"))


@pytest.mark.slow
def test_our_lerobot_folder_keeps_its_action_type_and_credits(tmp_path, out):
    convert(write_mikasa(tmp_path, episodes=1, steps=3), tmp_path / "first", to="lerobot")
    convert(tmp_path / f"first/{TASK}_lerobot", out, to="arrow")
    dataset = describe(out / TASK)
    assert (dataset["features"]["action_type"], dataset["credits"]) == ("joint_delta", ["MIKASA-Robo"])


@pytest.mark.parametrize(("width", "robot"), [(8, "mikasa_robo"), (7, "panda")])
@pytest.mark.slow
def test_the_copies_of_other_people_leak_nothing_and_get_no_benchmark(tmp_path, out, width, robot):
    takes = [Take(0, 4, INSTRUCTION, {"subtask_index": [0, 0, 1, 1]})]
    subtasks = ["Wait.", "Touch the magenta cube."]
    root = write_lerobot(tmp_path / "copy", takes, cameras=LEROBOT_CAMERAS, width=width, subtasks=subtasks)
    info = json.loads((root / "meta/info.json").read_bytes())
    (root / "meta/info.json").write_text(json.dumps(info | {"robot_type": robot}))
    convert(root, out, to="arrow")

    dataset = describe(out / "copy")
    assert dataset["credits"] == []
    assert dataset["features"]["action_type"] != "pose_delta"
    content = b"".join(path.read_bytes() for path in (out / "copy").rglob("*") if path.is_file())
    assert b"magenta" not in content
    assert "subtask_index" not in shard(out / "copy", 0).column_names
    assert list(load_analysis(out).segments.text) == subtasks


@pytest.mark.slow
def test_one_task_of_the_hub_downloads_one_folder(tmp_path, hub, client, user, out):
    write_mikasa_lerobot(tmp_path / "repo")
    write_mikasa_lerobot(tmp_path / "repo", "remember_color_9_vla_v0", env_id="RememberColor9-VLA-v0")
    hub.add_folder(f"{user}/repo", tmp_path / "repo")
    for task in (VLA_TASK, VLA_FOLDER):
        assert names(client(lambda task=task: convert(f"hf://datasets/{user}/repo", out, task=task))) == [
            VLA_TASK
        ]
    assert {name.split("/")[0] for name in hub.downloaded(f"{user}/repo")} == {VLA_FOLDER}


@pytest.mark.slow
def test_one_task_of_the_hub_downloads_one_zip(tmp_path, hub, client, user, out):
    for task in (TASK, "TakeItBack-v0"):
        pack(write_mikasa(tmp_path, task, steps=3), tmp_path / f"repo/{task}.zip", f"{task}/")
    hub.add_folder(f"{user}/repo", tmp_path / "repo")
    assert names(client(lambda: convert(f"hf://datasets/{user}/repo", out, task=TASK))) == [TASK]
    assert hub.downloaded(f"{user}/repo") == {f"{TASK}.zip"}
