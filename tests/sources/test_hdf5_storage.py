"""However a file stores its values, and whoever else has it open, it gives the same result."""

import json
from contextlib import suppress

import h5py
import numpy as np
import pytest

import robomme_data
from robomme_data import DataError, load_analysis, load_windows
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.fixtures.layouts import replace_buffers
from tests.fixtures.recording import Recording, encoded, jpeg
from tests.running import NAME, convert, digests, numbers, policy_digests, replace_key, run_python, shard

pytestmark = pytest.mark.slow

HEAD, WRIST, JOINTS = "vision/cam_head/colors", "vision/cam_left_wrist", "state/left_arm_joint_states"


@pytest.fixture
def path(tmp_path):
    return episode_file(write_collection(tmp_path / "c", recordings(1), container="vlen"), 0)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    convert(write_collection(folder / "c", recordings(1)), folder / "out")
    return policy_digests(folder / "out")


@pytest.fixture(scope="module")
def clean_head_camera(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    convert(write_collection(folder / "c", recordings(1)), folder / "out", cameras=["cam_head"])
    return policy_digests(folder / "out")


def store_again(path, keys, **options):
    with h5py.File(path, "r+") as file:
        for key in keys:
            values, dtype = file[key][()], file[key].dtype
            del file[key]
            file.create_dataset(key, data=values, dtype=dtype, **options)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"mode": "r+"},
        {"mode": "a", "locking": True},
        {"locking": False},
        {"swmr": True},
        {"driver": "core"},
    ],
    ids=str,
)
def test_the_caller_may_hold_the_file_open(path, out, clean, how):
    before = digests(path.parent)
    with h5py.File(path, **how) as file:
        joints = file[JOINTS]
        convert(path, out)
        assert joints[()].shape == (20, 6)
    assert policy_digests(out) == clean
    assert digests(path.parent) == before


def test_the_caller_may_keep_only_a_dataset_open(path, out, clean):
    joints = h5py.File(path)[JOINTS]
    convert(path, out)
    assert joints[()].shape == (20, 6)
    assert policy_digests(out) == clean


def test_worker_processes_read_a_file_that_the_caller_may_write_to(source, out):
    with h5py.File(episode_file(source, 1), "r+"):
        assert robomme_data.convert(source, out, to="arrow", workers=2).datasets[0].episodes == 3


def test_the_callers_unsaved_edits_are_converted(path, out):
    with h5py.File(path, "r+") as file:
        file["instruction"] = "Lift it."
        file[JOINTS][3] = 7
        with suppress(DataError):  # saving them may count as a change during the conversion
            convert(path, out, to="arrow", name="set")
        convert(path, out, to="arrow", name="set")
    assert load_windows(out)[0]["task"] == "Lift it."
    assert numbers(shard(out / "set", 0), "observation.state")[3, 0] == 7


@pytest.mark.parametrize(
    "options", [{"chunks": (3,)}, {"compression": "gzip"}, {"compression": "lzf"}], ids=str
)
def test_variable_length_frames_in_chunks(path, out, clean, options):
    store_again(path, [HEAD], **options)
    convert(path, out)
    assert policy_digests(out) == clean


# This needs a new process, because HDF5 keeps a filter once it is registered.
READ_WITHOUT_AND_WITH_THE_PLUGIN = """
import sys
from pathlib import Path
from robomme_data import DataError
from robomme_data.sources.files import File
from robomme_data.sources.hdf5.opening import open_hdf5

sys.modules["hdf5plugin"] = None
with open_hdf5(File(Path({path!r}))) as root:
    try:
        root.read_numbers({key!r}, (20, 6))
    except DataError as error:
        print(error)
    del sys.modules["hdf5plugin"]
    print(root.read_numbers({key!r}, (20, 6)).shape)
"""


def test_plugin_filters_are_read_or_the_package_is_named(path, out, clean, pytestconfig):
    plugin = pytest.importorskip("hdf5plugin")
    store_again(path, [JOINTS, HEAD], **plugin.Zstd())
    store_again(path, ["state/left_ee_poses"], **plugin.Blosc())
    store_again(path, ["action/left_arm_joint_states"], **plugin.LZ4())

    code = READ_WITHOUT_AND_WITH_THE_PLUGIN.format(path=str(path), key=JOINTS)
    refusal, shape = run_python(code, cwd=pytestconfig.rootpath).stdout.splitlines()
    assert "filter 32015 (Zstd), which is missing. Run `pip install hdf5plugin`" in refusal
    assert shape == "(20, 6)"
    convert(path, out)
    assert policy_digests(out) == clean


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("additional_info/frequency", lambda _: "15"),
        ("additional_info/frequency", lambda _: np.array([b" 15.0\n"])),
        (JOINTS, lambda values: values.astype("S32")),
        ("state/left_ee_poses", lambda values: values.astype("S32")),
    ],
)
def test_numbers_stored_as_text(path, out, clean, key, change):
    replace_key(path, key, change)
    convert(path, out)
    assert policy_digests(out) == clean


LISTED = json.dumps(["", "Lift it.", "Raise it."])


@pytest.mark.parametrize(
    ("key", "stored", "task"),
    [
        ("instructions", np.array([LISTED.encode()]), "Lift it."),
        ("instructions", [[LISTED]], "Lift it."),
        ("instructions", [LISTED] * 20, "Lift it."),
        ("instructions", json.dumps(LISTED), "Lift it."),
        ("instruction", LISTED, "Lift it."),
        ("instructions", "[left arm] Lift it.", "[left arm] Lift it."),
        ("instructions", ['"Red" goes first.'], '"Red" goes first.'),
    ],
)
def test_the_task_is_the_first_text_and_never_raw_json(path, out, key, stored, task):
    replace_key(path, key, lambda _: stored)
    convert(path, out, to="arrow")
    assert load_windows(out)[0]["task"] == task


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("colors", lambda frames: np.zeros((19, 48, 64, 3), "u1")),
        ("colors", lambda _: None),
        ("intrinsic_matrix", lambda rows: rows[1:]),
        ("depths", lambda _: np.array([b"no picture"] * 20)),
    ],
)
def test_a_bad_camera_blocks_only_when_it_is_asked_for(path, out, clean_head_camera, key, change):
    replace_key(path, f"{WRIST}/{key}", change)
    with pytest.raises(DataError, match=f"{WRIST}/{key}"):
        convert(path, out)
    assert convert(path, out, cameras=["cam_head"]).notices == []
    assert policy_digests(out) == clean_head_camera


HUGE = 2 << 20


def huge_frame(step, **options):
    def change(path):
        store_again(path, [HEAD], **options)
        with h5py.File(path, "r+") as file:
            file[HEAD][step] = np.frombuffer(jpeg(Recording().frame("cam_head", 0)).ljust(HUGE), "u1")

    return change


def huge_text(key, **options):
    def change(path):
        replace_key(path, key, lambda _: np.array(["a", "x" * HUGE], h5py.string_dtype()))
        store_again(path, [key], **options)

    return change


def huge_attribute(path):
    with h5py.File(path, "r+") as file:
        file.attrs["source_path"] = "x" * HUGE


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (huge_frame(0), "frame 0 takes 2,097,152 bytes"),
        (huge_frame(7), "frame 7 takes 2,097,152 bytes"),
        (huge_frame(19, compression="gzip", chunks=(6,)), "frame 19 takes 2,097,152 bytes"),
        (huge_text("instructions"), "instructions: holds more than the limit"),
        (huge_text("subtasks", compression="gzip"), "subtasks: holds more than the limit"),
        (huge_attribute, "@source_path: holds more than the limit"),
    ],
)
def test_an_oversized_value_is_refused(path, out, change, cause):
    change(path)
    with pytest.raises(DataError, match=cause):
        convert(path, out, to="arrow")


def test_an_oversized_attribute_costs_only_the_labels(tmp_path, out):
    source = write_collection(tmp_path / "c", recordings(1), layout="converted")
    with h5py.File(episode_file(source, 0), "r+") as file:
        file.attrs["source_path"] = "x" * (2 << 20)
    assert convert(source, out, to="arrow", skip_bad=True).datasets[0].episodes == 1
    assert len(load_analysis(out).provenance["labels_left_out"]) == 1


def test_a_large_picture_may_take_more_than_a_megabyte(tmp_path, out):
    source = write_collection(tmp_path / "c", [Recording(captures=3, cameras=("cam_head",))], sidecars=False)
    noise = np.random.default_rng(0).integers(0, 256, (600, 800, 3), "u1")
    replace_buffers(episode_file(source, 0), HEAD, [encoded(noise, "PNG")] * 2, "vlen")
    convert(source, out, to="arrow", color_order="rgb")
    np.testing.assert_array_equal(load_windows(out / NAME)[1]["observation.images.cam_head"], noise)
