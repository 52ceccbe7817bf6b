"""Each fault is named by file, key and cause, and costs no more than it must."""

import gzip
import os

import h5py
import numpy as np
import pytest

from robomme_data import DataError, load_analysis
from tests.fixtures.collections import edit_json, episode_file, recordings, write_collection
from tests.fixtures.layouts import write_native
from tests.fixtures.recording import CAMERAS, Recording, jpeg
from tests.running import NAME, convert, digests, policy_digests, replace_key, run_command, with_row

HEAD = "vision/cam_head/colors"


def key(name, change):
    return lambda path: replace_key(path, name, change)


def content(data):
    return lambda path: path.write_bytes(data)


def rewritten(**options):
    return lambda path: write_native(path, Recording(1, 22, **options))


def declared(name, shape, dtype, **options):
    """A dataset that takes no room on disk, however large it claims to be."""

    def change(path):
        with h5py.File(path, "r+") as file:
            file.pop(name, None)
            stored = file.create_dataset(name, shape, dtype, **options)
            if "chunks" in options:
                stored[(0,) * len(shape)] = 1

    return change


def elsewhere(kind):
    def change(path):
        other, name = path.parents[2] / "other.h5", "state/left_ee_joint_states"
        with h5py.File(other, "w") as file:
            file[name] = np.zeros((21, 1), "f4")
        with h5py.File(path, "r+") as file:
            del file["state" if kind == "group" else name]
            if kind == "storage":
                file.create_dataset(name, (21, 1), "f4", external=[(str(other), 0, 84)])
            elif kind == "virtual":
                layout = h5py.VirtualLayout((21, 1), "f4")
                layout[:] = h5py.VirtualSource(str(other), name, (21, 1))
                file.create_virtual_dataset(name, layout)
            elif kind == "behind a soft link":
                file["hop"], file[name] = h5py.ExternalLink(str(other), "/"), h5py.SoftLink(f"/hop/{name}")
            else:
                target = "state" if kind == "group" else name
                file[target] = h5py.ExternalLink(str(other), target)

    return change


def renamed_camera(path):
    with h5py.File(path, "r+") as file:
        file.move("vision/cam_head", "vision/..\\..\\x")


HUGE_HEADER = jpeg(np.zeros((8, 8, 3), "u1")).replace(b"\x08\x00\x08\x00\x08", b"\x08\xff\x00\xff\x00", 1)
FAULTS = {
    "lfs pointer": (
        content(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n"),
        "Git LFS pointer",
    ),
    "archive": (content(gzip.compress(b"x")), "an archive"),
    "empty file": (content(b""), "the file is empty"),
    "web page": (content(b"<!DOCTYPE html>"), "not an HDF5 file"),
    "cut file": (lambda path: os.truncate(path, path.stat().st_size // 2), "cut short"),
    "broken link": (lambda path: (path.unlink(), path.symlink_to("gone")), "a link to a missing file"),
    "other layout": (lambda path: h5py.File(path, "w").close(), "no known layout"),
    "missing arm": (
        key("state/right_arm_joint_states", lambda _: None),
        "state/right_arm_joint_states: this key is missing",
    ),
    "missing action": (
        key("action/left_ee_joint_states", lambda _: None),
        "action/left_ee_joint_states: this key is missing",
    ),
    "missing frames": (key(HEAD, lambda _: None), f"{HEAD}: this key is missing"),
    "cut jpeg": (
        key(HEAD, with_row(7, lambda frame: frame[:700])),
        f"{HEAD}: frame 7: the JPEG is cut short",
    ),
    "hollow jpeg": (
        key(HEAD, with_row(7, lambda frame: frame[:700] + b"\xff\xd9")),
        "frame 7: the frame does not decode",
    ),
    "empty jpegs": (key(HEAD, with_row(slice(3, 6), b"")), "frame 3-5: the frame is empty"),
    "empty first jpeg": (key(HEAD, with_row(0, b"")), "frame 0: the frame is empty"),
    "one small frame": (
        key(HEAD, with_row(4, jpeg(np.zeros((8, 8, 3), "u1")))),
        "frame 4: the frame is 8x8, not 64x48",
    ),
    "short camera": (key(HEAD, lambda frames: frames[:-1]), f"{HEAD}: has 20 rows, but .* has 21"),
    "short actions": (key("action/left_arm_joint_states", lambda rows: rows[1:]), "has 20 rows"),
    "short matrices": (key("vision/cam_head/intrinsic_matrix", lambda rows: rows[1:]), "has 20 rows"),
    "nan": (
        key("action/right_ee_joint_states", with_row(9, np.nan)),
        "action/right_ee_joint_states: NaN or infinity at frame 9",
    ),
    "text for numbers": (key("state/left_ee_joint_states", lambda _: [b"x"] * 21), "not numbers"),
    "no rows": (key("state/left_arm_joint_states", lambda rows: rows[:0]), "holds 0 steps"),
    "bad instructions": (key("instructions", lambda _: '["unclosed'), "instructions: not a JSON list"),
    "python list": (key("instructions", lambda _: ["['Lift it.']"]), "instructions: not a JSON list"),
    "json object": (key("instructions", lambda _: '{"other": ["a"]}'), "or a seen/unseen object"),
    "long instruction": (key("instructions", lambda _: "é" * 5000), "takes 10,000 bytes; the limit is 8,192"),
    "word for a frequency": (key("additional_info/frequency", lambda _: "fast"), "'fast', not a number"),
    "zero frequency": (key("additional_info/frequency", lambda _: 0), "frequency: is 0"),
    "other frequency": (key("additional_info/frequency", lambda _: 30), r"rate \(frequency\) is 30, not 15"),
    "other camera": (rewritten(cameras=CAMERAS[:1]), "camera cam_left_wrist is missing"),
    "other size": (rewritten(size=(96, 128)), "camera cam_head is 128x96, not 64x48"),
    "other joints": (rewritten(joints=7), "the state is 16 wide"),
    "never written": (declared("state/left_ee_joint_states", (21, 1), "f4"), "never written"),
    "endless episode": (
        declared("state/left_arm_joint_states", (10**12, 6), "f4", chunks=(8, 6)),
        "the limit is 200,000",
    ),
    "endless row": (
        declared("state/left_ee_joint_states", (21, 10**11), "f4", chunks=(1, 8)),
        "the limit is 256",
    ),
    "huge raw frames": (
        declared(HEAD, (21, 10**5, 10**5, 3), "u1", chunks=(1, 8, 8, 3)),
        "4096 pixels a side",
    ),
    "huge slots": (declared(HEAD, (21, 10**11), "u1", chunks=(1, 8)), "a frame takes 100,000,000,000 bytes"),
    "huge jpeg": (key(HEAD, with_row(0, HUGE_HEADER)), "the frame is 65280x65280; the limit"),
    "steering name": (renamed_camera, "a camera's name may hold only"),
    **{
        f"external {kind}": (elsewhere(kind), "not followed")
        for kind in ("link", "group", "storage", "virtual", "behind a soft link")
    },
}


def list_cases(faults, quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in faults]


@pytest.mark.parametrize("fault", list_cases(FAULTS, quick={"cut file", "cut jpeg", "nan", "external link"}))
def test_a_bad_episode_is_refused_by_name_or_skipped(source, out, fault):
    damage, cause = FAULTS[fault]
    # Only the video encoder decodes a JPEG, so only it notices damage in the middle of one.
    to = "arrow,lerobot" if fault == "hollow jpeg" else "arrow"
    damage(episode_file(source, 1))
    with pytest.raises(DataError, match=rf"(?s)episode_0000001\.hdf5: .*{cause}") as failure:
        convert(source, out, to=to)
    assert {problem.file.name for problem in failure.value.problems} == {"episode_0000001.hdf5"}
    assert not (out / NAME).exists()
    assert "episode_0000001.hdf5" in convert(source, out, to=to, skip_bad=True).skipped[0]
    analysis = load_analysis(out)
    assert list(analysis.episodes.source_episode) == [0, 2]
    assert "episode_0000001.hdf5" in analysis.provenance["skipped"][0]


def sidecar(name, text):
    return lambda root: (root / name).write_text(text)


def segments(value):
    return lambda root: edit_json(
        root / "language_annotation.json", lambda entries: entries.update(episode_1=value)
    )


def grown(root):
    os.truncate(root / "scene_info.json", 1 << 30)


LABEL_FAULTS = {
    "broken json": (
        sidecar("scene_info.json", '{"episode_0": {'),
        r"scene_info\.json: not valid JSON .*line 1",
    ),
    "a list": (sidecar("scene_info.json", "[]"), "holds a JSON list"),
    "other keys": (sidecar("scene_info.json", '{"0": {}}'), "no key is like episode_0"),
    "repeated key": (sidecar("scene_info.json", '{"episode_0": {"a": 1, "a": 2}}'), "a: appears twice"),
    "scene is text": (
        sidecar("scene_info.json", '{"episode_1": "red"}'),
        "episode_1: is 'red', not an object",
    ),
    "deep": (sidecar("scene_info.json", '{"episode_0": ' + "[" * 40 + "]" * 40 + "}"), "limit of 32 levels"),
    "very deep": (sidecar("scene_info.json", "[" * 100_000), "limit of 32 levels"),
    "large": (grown, "the limit is 67,108,864"),
    "lfs pointer": (sidecar("seed.txt", "version https://git-lfs.github.com/spec/v1"), "Git LFS pointer"),
    "utf-16 seeds": (
        lambda root: (root / "seed.txt").write_text("1 2 3", encoding="utf-16"),
        r"seed\.txt: is not UTF-8 text.* Save it as UTF-8",
    ),
    "word for a seed": (sidecar("seed.txt", "1 two 3"), r"seed\.txt: entry 1 is 'two'"),
    "too long": (
        segments([["a", 20], ["b", 3]]),
        "episode_1: its segments cover 23 frames, but the episode has 22",
    ),
    "negative": (segments([["a", -1]]), r"is not \[text, frame count\]"),
    "half a frame": (segments([["a", 1.5]]), r"is not \[text, frame count\]"),
}


@pytest.mark.parametrize("fault", list_cases(LABEL_FAULTS, quick={"broken json"}))
def test_a_bad_annotation_is_refused_or_costs_only_its_labels(source, out, clean_output, fault):
    damage, cause = LABEL_FAULTS[fault]
    damage(source)
    with pytest.raises(DataError, match=cause):
        convert(source, out)
    assert not out.exists()
    assert len(convert(source, out, skip_bad=True).skipped) == 1
    assert policy_digests(out) == policy_digests(clean_output)
    assert len(load_analysis(out).provenance["labels_left_out"]) == 1


def test_all_faults_are_listed_at_once_before_any_work(source, out):
    for number, fault in (
        (0, "nan"),
        (0, "short camera"),
        (1, "cut jpeg"),
        (1, "empty jpegs"),
        (2, "cut file"),
    ):
        FAULTS[fault][0](episode_file(source, number))
    (source / "seed.txt").write_text("x")
    message = run_command("convert", source, out, expect=1).stderr
    for cause in (
        "6 problems",
        "NaN",
        "has 19 rows",
        "frame 7",
        "frame 3-5",
        "cut short (truncated)",
        "seed.txt",
    ):
        assert cause in message
    assert not out.exists()


@pytest.mark.slow
def test_skipping_a_bad_frame_gives_what_the_good_episodes_alone_give(source, tmp_path, out):
    FAULTS["cut jpeg"][0](episode_file(source, 1))
    with pytest.raises(DataError):
        convert(source, out)
    assert convert(source, out, skip_bad=True).images == 0  # the two finished episodes were kept
    episode_file(source, 1).unlink()
    convert(source, tmp_path / "without")
    assert policy_digests(out) == policy_digests(tmp_path / "without")


@pytest.mark.slow
def test_skipping_everything_is_a_failure(tmp_path, out):
    source = write_collection(tmp_path / "c", recordings(1))
    FAULTS["cut jpeg"][0](episode_file(source, 0))
    with pytest.raises(DataError, match="frame 7"):
        convert(source, out, skip_bad=True)


@pytest.mark.slow
def test_a_classic_episode_cannot_do_without_its_instruction_file(tmp_path, out):
    source = write_collection(tmp_path / "c", recordings(2), layout="classic")
    (source / "instructions/episode0.json").write_text('{"seen": 1}')
    assert convert(source, out, skip_bad=True).datasets[0].episodes == 1


def test_two_files_with_one_number_are_refused(source, out):
    (source / "data/episode_0000001 (1).hdf5").write_bytes(episode_file(source, 1).read_bytes())
    with pytest.raises(DataError, match=r"\(1\)\.hdf5: a second episode 1"):
        convert(source, out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "cause"),
    [
        (".", "contains the source"),
        ("..", "contains the source"),
        ("data/out", "inside the episode folder"),
        ("seed.txt", "is a file"),
    ],
)
def test_a_misplaced_output_is_refused(source, place, cause):
    before = digests(source.parent)
    with pytest.raises(DataError, match=cause):
        convert(source / "data", source / place)
    assert digests(source.parent) == before


@pytest.mark.slow
def test_the_output_may_lie_beside_a_single_file_unless_that_is_in_a_collection(source, tmp_path, out):
    with pytest.raises(DataError, match="inside the episode folder"):
        convert(episode_file(source, 1), source / "data/out")
    download = episode_file(source, 1).rename(tmp_path / "episode_0000001.hdf5")
    assert convert(download, out).datasets[0].rows == 21


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda root: root.rename(root.with_name("gone")), "no such file or folder"),
        (lambda root: [path.unlink() for path in root.glob("data/*")], "no episodes here"),
        (lambda root: FAULTS["cut file"][0](episode_file(root, 0)), "cut short"),
        (lambda root: FAULTS["missing frames"][0](episode_file(root, 0)), "this key is missing"),
        (LABEL_FAULTS["broken json"][0], "not valid JSON"),
    ],
)
def test_the_command_exits_with_one_clear_line(source, out, damage, cause):
    damage(source)
    (line,) = run_command("convert", source, out, expect=1).stderr.splitlines()
    assert line.startswith(f"error: {source}")
    assert cause in line


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        ["--to", "zarr"],
        ["--workers", 0],
        ["--episodes", "5-2"],
        ["--name", "../x"],
        ["--cameras", "top"],
        ["--shard", "2/2"],
        ["--jobs", 2],
        ["--nonsense"],
    ],
)
def test_a_wrong_call_exits_with_2(source, out, flags):
    assert "rror" in run_command("convert", source, out, *flags, expect=2).stderr
    assert not out.exists()
