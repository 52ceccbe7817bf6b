"""Each check of `verify` catches the fault that it is for."""

import hashlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import av
import numpy as np
import pytest

from robomme_data.pipeline.verification.verify import verify
from tests.fixtures.collections import edit_json, episode_file, recordings, write_collection, write_video
from tests.fixtures.lerobot import write_lerobot
from tests.fixtures.recording import Recording
from tests.running import NAME, convert, manifest, replace_key, run_command, shard_path, video_path, with_row

LEROBOT = f"{NAME}_lerobot"


def problems(out, source=None):
    with ThreadPoolExecutor(1) as executor:
        return "\n".join(map(str, verify(out, source, executor=executor).problems))


def resign(folder):
    """Make the checksums agree, as they would if the converter itself had erred."""
    content = manifest(folder)
    for name, file in content["files"].items():
        data = (folder / name).read_bytes()
        file.update(sha256=hashlib.sha256(data).hexdigest(), size=len(data))
    (folder / "robomme.json").write_text(json.dumps(content))


def convert_once(tmp_path_factory, layout, **options):
    folder = tmp_path_factory.mktemp(layout)
    source = write_collection(folder / "collection", recordings(cameras=("cam_head",)), layout=layout)
    convert(source, folder / "out", **options)
    assert problems(folder / "out", source) == ""
    return SimpleNamespace(source=source, out=folder / "out")


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    """Three episodes from one camera, which verify. Tests change only copies of `.source` and `.out`."""
    return convert_once(tmp_path_factory, "native")


@pytest.fixture(scope="module")
def classic(tmp_path_factory):
    """The same in the classic file layout, as an Arrow folder."""
    return convert_once(tmp_path_factory, "classic", to="arrow", drop="poses")


@pytest.fixture
def copy(native, out):
    return shutil.copytree(native.out, out)


def test_sound_output_passes_against_a_source_that_moved(native, tmp_path):
    moved = shutil.copytree(native.source, tmp_path / "moved")
    result = json.loads(run_command("verify", native.out, "--source", moved, "--json").stdout)
    assert (result["ok"], result["frames"]) == (True, 2 * 63)


@pytest.mark.slow
def test_corrected_raw_blinded_and_merged_output_passes(robomme, tmp_path, out):
    assert problems(robomme.out, robomme.source) == ""
    write_collection(tmp_path / "tree/a", layout="classic", color="mixed")
    write_collection(tmp_path / "tree/b", recordings(2, captures=30), color="swapped")
    convert(tmp_path / "tree", out, merge="both", blind_key="k", cameras="cam_head")
    assert problems(out, tmp_path / "tree") == ""


@pytest.mark.parametrize(
    "pattern",
    [f"{NAME}/data/*/*", f"{LEROBOT}/videos/*/*/*", f"{LEROBOT}/data/*/*", f"{NAME}_analysis/*.parquet"],
)
def test_a_flipped_byte(copy, pattern):
    path = sorted(copy.glob(pattern))[1]
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    assert f"{path}: its checksum differs" in problems(copy)


def test_a_damaged_table_of_labels_is_reported_when_a_source_is_given(native, copy):
    path = copy / f"{NAME}_analysis/segments.parquet"
    path.write_bytes(bytes(path.stat().st_size))
    assert f"{path}: its checksum differs" in problems(path.parent, native.source)


def test_a_missing_and_a_stray_file_fail_the_command(copy):
    shard_path(copy / NAME, 0).rename(copy / NAME / "data/chunk-000/episode-000009.arrow")
    message = run_command("verify", copy, expect=1).stderr
    assert "episode-000000.arrow: missing" in message
    assert "episode-000009.arrow: is not in robomme.json" in message


def test_a_dropped_frame(copy):
    write_video(video_path(copy / LEROBOT, 0), Recording(captures=19), fps=15)
    resign(copy / LEROBOT)
    assert "holds 19 frames for 20 rows" in problems(copy)


def test_a_frame_dropped_from_the_middle(copy, tmp_path):
    path = video_path(copy / LEROBOT, 0)
    with av.open(str(path.rename(tmp_path / "whole.mp4"))) as whole, av.open(str(path), "w") as holed:
        stream = holed.add_stream_from_template(whole.streams.video[0])
        for index, packet in enumerate(whole.demux(video=0)):
            if packet.size and index != 7:
                packet.stream = stream
                holed.mux(packet)
    resign(copy / LEROBOT)
    assert str(path) in problems(copy)


@pytest.mark.slow
def test_a_jpeg_that_does_not_decode(source, out):
    replace_key(
        episode_file(source, 1),
        "vision/cam_head/colors",
        with_row(7, lambda frame: frame[:700] + b"\xff\xd9"),
    )
    convert(source, out, to="arrow")  # which copies the bytes without decoding them
    assert "observation.images.cam_head: frame 7: the frame does not decode" in problems(out)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (
            lambda camera, step: Recording().frame(camera, step)[..., ::-1].copy(),
            "frame 0-19: red and blue are swapped",
        ),
        (lambda camera, step: Recording().frame(camera, step + 1), "frame 0-19: the pixels differ"),
    ],
    ids=["swapped", "one step late"],
)
def test_wrong_pixels_in_a_video_show_against_the_source(native, copy, frame, cause):
    write_video(video_path(copy / LEROBOT, 0), Recording(captures=20), fps=15, frame=frame)
    resign(copy / LEROBOT)
    assert problems(copy) == ""
    assert cause in problems(copy, native.source)


def test_a_wrong_color_flag_shows_against_the_side_video(tmp_path, out):
    source = write_collection(tmp_path / "c", recordings(1), color="swapped", sidecars=False)
    convert(source, out, color_order="rgb")
    write_video(source / "video/episode_0000000.mp4", recordings(1)[0])
    assert "Convert with --color-order bgr" in problems(out, source)


@pytest.mark.parametrize(
    ("key", "change", "cause"),
    [
        (
            "action/left_arm_joint_states",
            with_row(3, lambda row: np.nextafter(row, 9, dtype="f4")),
            "action: differs from the source at frame 3",
        ),
        ("state/left_ee_poses", with_row(3, 0), "observation.pose.left: differs"),
        ("vision/cam_head/colors", lambda frames: frames[::-1], "the pixels differ"),
        ("instructions", lambda _: '["Another."]', "not the instruction"),
        ("state", lambda _: None, "has no readable episode_0000001.hdf5"),
    ],
)
def test_a_source_that_says_otherwise(native, tmp_path, key, change, cause):
    source = shutil.copytree(native.source, tmp_path / "changed")
    replace_key(episode_file(source, 1), key, change)
    assert cause in problems(native.out, source)


def change_sidecar(name, change):
    return lambda root: edit_json(root / name, change)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            change_sidecar("scene_info.json", lambda scenes: scenes["episode_1"]["cue_order"].reverse()),
            "episodes.parquet: cue_order: differs from the source in episode 1",
        ),
        (
            change_sidecar("scene_info.json", lambda scenes: scenes["episode_2"].pop("chore_blocks")),
            "chore_blocks: differs from the source in episode 2",
        ),
        (
            change_sidecar("language_annotation.json", lambda entries: entries["episode_0"].reverse()),
            "segments.parquet: text: differs from the source in episode 0",
        ),
        (
            lambda root: (root / "seed.txt").write_text("100 101 7"),
            "seed: differs from the source in episode 2",
        ),
        (
            change_sidecar("instructions/episode1.json", lambda lists: lists.update(seen=["Other."])),
            "its task is not the instruction of episode1.hdf5",
        ),
        (
            lambda root: shutil.copy(root / "data/episode0.hdf5", root / "data/episode7.hdf5"),
            "lacks episode 7 of",
        ),
    ],
)
def test_changed_answers_and_added_episodes_are_reported(classic, tmp_path, change, cause):
    source = shutil.copytree(classic.source, tmp_path / "changed")
    change(source)
    assert cause in problems(classic.out, source)


@pytest.mark.slow
def test_robommes_changed_step_labels_are_reported(robomme, tmp_path):
    (path,) = shutil.copytree(robomme.source, tmp_path / "changed").iterdir()
    replace_key(path, "episode_2/timestep_5/info/grounded_subgoal", lambda _: "Pick it up at <1, 2>")
    assert "grounded_subgoal: differs from the source in episode 1" in problems(robomme.out, path)


@pytest.mark.slow
def test_episodes_that_were_left_out_on_purpose_are_not_missed(source, tmp_path, out):
    convert(source, tmp_path / "some", to="arrow", episodes="1")
    replace_key(episode_file(source, 0), "vision/cam_head/colors", with_row(7, b""))
    convert(source, out, to="arrow", skip_bad=True)
    assert problems(out, source) == problems(tmp_path / "some", source) == ""


@pytest.mark.slow
def test_a_task_that_was_added_to_a_merged_tree_is_reported(tmp_path, out):
    write_collection(tmp_path / "tree/a", recordings(1))
    convert(tmp_path / "tree", out, merge="all", to="arrow")
    write_collection(tmp_path / "tree/b", recordings(1, captures=30))
    assert "lacks episode 0 of" in problems(out, tmp_path / "tree")


def test_a_folder_without_datasets_fails(tmp_path):
    assert "holds no converted dataset" in run_command("verify", tmp_path, expect=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("has_moved", [False, True])
def test_a_dataset_of_another_source_is_left_out_and_named(tmp_path, out, has_moved):
    cups = write_collection(tmp_path / "cups", recordings(2, instruction="Stack the cups."), sidecars=False)
    # Its first episode is a copy of one of the cups, as happens with a task of few scenes.
    others = [*recordings(1, instruction="Stack the cups."), *recordings(3, captures=30)[1:]]
    convert(cups, out, to="arrow")
    convert(write_collection(tmp_path / "more", others, sidecars=False), out, to="arrow", name="more")
    drawer = write_lerobot(tmp_path / "drawer", state="joints", action="commands")
    convert(drawer, out, to="arrow", name="drawer", state="joints", action="commands")
    if has_moved:
        cups, drawer = cups.rename(tmp_path / "moved"), drawer.rename(tmp_path / "moved too")

    def left_out(source):
        with ThreadPoolExecutor(1) as executor:
            result = verify(out, source, executor=executor, progress=None)
        assert result.problems == []
        return [path.name.removesuffix("_analysis") for path in result.of_other_sources]

    assert left_out(cups) == ["drawer", "drawer", "more", "more"]
    assert left_out(drawer) == ["cups", "cups", "more", "more"]
    replace_key(episode_file(cups, 1), "state/left_ee_poses", with_row(3, 0))
    assert "observation.pose.left: differs" in problems(out, cups)


def test_a_source_that_gave_none_of_the_datasets_fails(native, tmp_path):
    other = write_collection(tmp_path / "other", recordings(2, captures=30))
    assert "has 20 rows, and episode_0000000.hdf5 has 29" in problems(native.out, other)
