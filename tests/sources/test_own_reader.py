"""A user's own reader, with the manual's example."""

import importlib
import re
import sys
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import h5py
import numpy as np
import pytest

import robomme_data
from robomme_data import DataError, EpisodeData, Reader, UsageError, load_analysis, load_windows
from tests.fixtures.archives import pack
from tests.fixtures.recording import Recording, jpeg, read_code
from tests.running import convert, manifest, policy_digests, replace_key, run_command, video_frames
from tests.sources.test_robomme import WORDINGS, stored_wordings

EXAMPLE = (Path(__file__).parents[2] / "docs/robomimic_reader.py").read_text(encoding="utf-8")


@pytest.fixture
def example(tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/robomimic_reader.py").write_text(EXAMPLE)
    monkeypatch.syspath_prepend(tmp_path / "code")
    yield importlib.import_module("robomimic_reader").Robomimic()
    del sys.modules["robomimic_reader"]


def write_demos(path, demos):
    """Each demo by its number, as a recording and the steps of it to store."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for number, (recording, steps) in demos.items():
            demo = file.create_group(f"data/demo_{number}")
            for salt, (key, width) in enumerate(
                {"actions": 7, "obs/ee_states": 6, "obs/gripper_states": 2}.items()
            ):
                demo[key] = recording.values(width, salt)[steps]
            for key, camera in (("agentview", "front"), ("eye_in_hand", "wrist")):
                demo[f"obs/{key}_rgb"] = [recording.frame(camera, step) for step in steps]


def test_the_example_is_short_and_uses_public_names_alone():
    assert len(EXAMPLE.splitlines()) < 50
    assert re.findall(r"from robomme_data\S* import", EXAMPLE) == ["from robomme_data import"]


@pytest.mark.slow
def test_it_gives_every_row_and_says_that_its_actions_are_deltas(example, tmp_path, out):
    source = tmp_path / "libero"
    write_demos(source / "lift_bowl_demo.hdf5", {number: (Recording(number), range(9)) for number in (7, 11)})
    convert(source, out, reader=example)
    windows = load_windows(out / "lift_bowl")
    expected = [(number, "wrist", step) for number in (7, 11) for step in range(9)]
    assert [read_code(sample["observation.images.wrist"]) for sample in windows] == expected
    assert list(map(read_code, video_frames(out / "lift_bowl_lerobot", 1, "wrist"))) == expected[9:]
    assert np.allclose(windows.at(1, 6)["action"][0], Recording(11).values(7, 0)[6])
    assert manifest(out / "lift_bowl")["dataset"]["features"]["action_type"] == "pose_delta"
    run_command("verify", out, "--source", source, "--reader", "robomimic_reader:Robomimic")

    convert(pack(source, tmp_path / "libero.zip"), tmp_path / "other", reader=example)
    assert policy_digests(tmp_path / "other", "lift_bowl") == policy_digests(out, "lift_bowl")


@pytest.mark.slow
def test_it_reads_a_file_of_demos_by_its_entry_point(example, tmp_path, out):
    (found := tmp_path / "code/readers-1.dist-info").mkdir()
    (found / "METADATA").write_text("Metadata-Version: 2.1\nName: readers\nVersion: 1\n")
    (found / "entry_points.txt").write_text(
        "[robomme_data.readers]\nrobomimic = robomimic_reader:Robomimic\n"
    )
    importlib.invalidate_caches()
    write_demos(
        tmp_path / "libero/lift_bowl_demo.hdf5", {each: (Recording(each), range(6)) for each in (0, 2, 10)}
    )
    run_command("convert", "libero", out, "--reader", "robomimic", "--episodes", "2,10", "--to", "arrow")
    assert [
        read_code(load_windows(out / "lift_bowl")[at]["observation.images.front"])[0] for at in (0, 6)
    ] == [2, 10]
    assert "3, of 6" in run_command("inspect", "libero", "--reader", "robomimic_reader:Robomimic").stdout
    run_command("verify", out, "--source", "libero", "--reader", "robomimic")
    assert (
        "choose from: robomimic, MODULE:CLASS"
        in run_command("convert", "libero", out, "--reader", "x", expect=2).stderr
    )


@pytest.mark.slow
def test_its_errors_name_the_file_and_cost_one_episode(example, tmp_path, out):
    source = tmp_path / "libero"
    write_demos(source / "lift_bowl_demo.hdf5", {number: (Recording(number), range(3)) for number in (7, 11)})
    replace_key(source / "lift_bowl_demo.hdf5", "data/demo_7/actions", lambda _: None)
    with pytest.raises(DataError, match=r"bowl_demo\.hdf5: episode 7: Robomimic cannot read it \(KeyError"):
        convert(source, out, reader=example)
    assert convert(source, out, reader=example, skip_bad=True, to="arrow").datasets[0].episodes == 1


class Drawn(Reader):
    suffixes = (".txt",)

    def __init__(self, later=0, **changes):
        self.later, self.changes = later, changes

    def episodes(self, files):
        return map(int, next(iter(files.values())).read_text().split())

    @contextmanager
    def open(self, files, number):
        recording = Recording(number, 8)
        data = EpisodeData(
            fps=50 / 3,
            state=recording.values(3, 1),
            action=recording.values(2, 2),
            cameras={"top": lambda step: jpeg(recording.frame("cam_head", step + self.later * (step == 2)))},
            instruction="Do it.",
            demonstration_steps=2,
            scene={"answer": np.int64(3)},
        )
        yield replace(data, **self.changes)


class InParts(Drawn):
    """Every file of a folder belongs to one group."""

    def group(self, path):
        return "parts", path.parent.name

    def episodes(self, files):
        return [sum(int(path.read_text()) for path in files.values())]


def test_the_files_of_a_group_are_read_together(tmp_path, out):
    for name, text in {"a/first.txt": "1", "a/second.txt": "2", "b/first.txt": "7"}.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(text)
    convert(tmp_path / "in", out, reader=InParts(seed=5), to="arrow")
    assert load_analysis(out).episodes[["source_episode", "seed"]].values.tolist() == [[3, 5], [7, 5]]


@pytest.fixture
def numbers(tmp_path):
    (tmp_path / "drawn").mkdir()
    (tmp_path / "drawn/numbers.txt").write_text("0 1")
    return tmp_path / "drawn"


@pytest.mark.slow
def test_a_class_that_workers_cannot_import_works_in_them(numbers, out):
    class Local(Drawn):
        pass

    robomme_data.convert(numbers, out, reader=Local(), workers=1, to="arrow")
    windows = load_windows(out / "drawn")
    assert (windows.clock, windows.locate(0), load_analysis(out).episodes.answer[0]) == (
        Fraction(50, 3),
        (0, 2),
        3,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "stored",
    [str.encode, np.bytes_, lambda text: np.array(text.encode(), object), lambda text: (text.encode(),)],
    ids=["bytes", "numpy", "array", "list"],
)
def test_bytes_become_text(numbers, out, stored):
    reader = Drawn(
        instruction=stored("Do it."),
        robot_type=stored("panda"),
        state_names=np.array([b"x", b"y", b"z"]),
        action_names=[stored("u"), stored("v")],
        cameras={b"top": lambda step: np.zeros((48, 64, 3), "u1")},
        subtasks=[(0, 8, stored("pick up"))],
        scene={b"answer": b"red", "order": np.array([b"red", b"blue"])},
    )
    convert(numbers, out, reader=reader, to="arrow")
    features, analysis = manifest(out / "drawn")["dataset"]["features"], load_analysis(out)
    assert (features["robot_type"], features["state_names"]) == ("panda", ["x", "y", "z"])
    assert (features["action_names"], load_windows(out)[0]["task"]) == (["u", "v"], "Do it.")
    assert (analysis.segments.text[0], analysis.episodes.answer[0]) == ("pick up", "red")
    assert list(analysis.episodes.order[0]) == ["red", "blue"]


@pytest.mark.slow
@pytest.mark.parametrize(("stored", "seen", "unseen"), WORDINGS.values(), ids=WORDINGS)
def test_an_instruction_may_have_several_wordings(numbers, out, stored, seen, unseen):
    convert(numbers, out, reader=Drawn(instruction=stored), to="arrow")
    assert stored_wordings(out / "drawn") == (seen, unseen)


def test_a_changed_reader_reads_again(numbers, out):
    assert [convert(numbers, out, reader=Drawn(later), to="arrow").images for later in (0, 0, 5)] == [
        16,
        0,
        16,
    ]
    assert read_code(load_windows(out)[0]["observation.images.top"])[2] == 7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action": np.zeros((7, 2))}, "action: has 7 rows, and the state has 8"),
        ({"state": np.full((8, 3), np.nan)}, "state: NaN or infinity at frame 0-7"),
        ({"cameras": {"../x": np.zeros}}, "cameras: must be 1 to 16, named with"),
        ({"cameras": {"top": lambda step: np.zeros((3, 48, 64), "f4")}}, r"not \(H, W, 3\) uint8"),
        (
            {"cameras": {"top": lambda step: np.zeros((48, 64 + 2 * (step == 5), 3), "u1")}},
            "frame 5: the frame is not 64x48",
        ),
        ({"state_names": ["a"]}, "state_names: must be 3 different names"),
        ({"action_type": "relative"}, "action_type: is 'relative'; choose from: absolute, "),
        ({"fps": 0}, "fps must be a positive number"),
        ({"demonstration_steps": 9}, "is 9, and the episode has 8 steps"),
        ({"demonstration_steps": 8}, "is 8, and the episode has 8 steps, so it would give no sample"),
        ({"robot_type": b"\xff"}, "can't decode byte 0xff"),
        ({"subtasks": [(0, 9, "a")]}, "the subtask 'a' runs from 0 to 9, of 8 steps"),
    ],
)
def test_what_it_gives_is_checked(numbers, out, changes, message):
    with pytest.raises(DataError, match=rf"numbers\.txt: episode 0.*{message}"):
        convert(numbers, out, reader=Drawn(**changes))


@pytest.mark.parametrize("reader", [Drawn, object(), "no_such_module:Reader"])
def test_what_is_no_reader_is_a_wrong_call(numbers, out, reader):
    with pytest.raises(UsageError, match="reader"):
        convert(numbers, out, reader=reader)
