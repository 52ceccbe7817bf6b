"""Every generation of the files converts with no flags."""

import io

import h5py
import numpy as np
import pytest
from PIL import Image

from robomme_data import load_analysis, load_dataset
from tests.fixtures.collections import episode_file, recordings, write_collection, write_json
from tests.fixtures.layouts import store_buffers, write_converted, write_robodojo_real
from tests.fixtures.recording import CAMERAS, INSTRUCTION, Recording, read_code, swatch_error
from tests.running import (
    NAME,
    convert,
    images,
    manifest,
    numbers,
    replace_key,
    shard,
    shard_path,
    video_frames,
)


def assert_holds(out, episode, sides=("left", "right")):
    table = shard(out / NAME, 0)
    np.testing.assert_array_equal(numbers(table, "observation.state"), episode.vectors(sides)[:-1])
    np.testing.assert_array_equal(numbers(table, "action"), episode.vectors(sides)[1:])
    assert set(table["task"].to_pylist()) == {INSTRUCTION}
    for camera in episode.cameras:
        for frames in (images(table, camera), video_frames(out / f"{NAME}_lerobot", 0, camera)):
            assert [read_code(frame) for frame in frames] == [
                (0, camera, step) for step in range(episode.rows)
            ]
            assert max(map(swatch_error, frames)) <= 6
    return table


@pytest.mark.parametrize("layout", ["converted", "classic"])
def test_the_same_recording_gives_the_same_shard_in_every_layout(tmp_path, layout):
    episodes = recordings(1, cameras=CAMERAS)
    for each in ("native", layout):
        result = convert(
            write_collection(tmp_path / each, episodes, layout=each, color="swapped"),
            tmp_path / f"out-{each}",
        )
        assert not any("left out" in notice for notice in result.notices)
    assert_holds(tmp_path / f"out-{layout}", episodes[0])
    ours, theirs = (
        shard_path(tmp_path / f"out-{each}" / NAME, 0).read_bytes() for each in ("native", layout)
    )
    assert ours == theirs
    assert load_analysis(tmp_path / f"out-{layout}").episodes[["length", "captures"]].iloc[0].tolist() == [
        20,
        21,
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("color", "rule"), [("marked", "marker"), ("standard", "video")])
def test_robodojo(tmp_path, out, color, rule):
    episode = Recording(size=(480, 640), cameras=CAMERAS[:1])
    source = write_collection(
        tmp_path / "c", [episode], layout="robodojo", color=color, video=True, sidecars=False
    )
    assert any("state/left_delta_ee_poses" in notice for notice in convert(source, out, name=NAME).notices)
    assert load_analysis(out).specs == {}  # The instruction is that of an RMBench task.
    intrinsics = numbers(assert_holds(out, episode), "observation.intrinsics.cam_head")
    np.testing.assert_array_equal(intrinsics, [episode.matrices("cam_head", 3)[0].astype("f4")] * 20)
    info = manifest(out / NAME)["dataset"]
    assert (info["clocks"], info["episodes"][0]["color_rule"]) == (
        {"declared": "25", "sim": "25", "video": "20"},
        rule,
    )


def test_robodojos_real_robots(tmp_path, out):
    episode = Recording(instruction="Cover the blocks.")
    write_collection(
        tmp_path / "c/RoboDojo/cover_blocks/arx_x5", [episode], layout="robodojo", sidecars=False
    )
    path = episode_file(tmp_path / "c/RoboDojo_real/cover_blocks/arx_x5", 0)
    path.parent.mkdir(parents=True)
    write_robodojo_real(path, episode)
    names = {dataset.name for dataset in convert(tmp_path / "c", out, to="arrow").datasets}
    assert names == {"cover_blocks", "cover_blocks_real"}
    assert manifest(out / "cover_blocks_real")["dataset"]["clocks"] == {"declared": "30", "sim": "30"}
    assert max(map(swatch_error, images(shard(out / "cover_blocks_real", 0)))) <= 6
    assert "RMBench" not in (out / "cover_blocks_real_analysis/README.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["native", "classic"])
@pytest.mark.parametrize(("sides", "joints"), [(("",), 7), (("left", "right"), 7), (("",), 5)])
def test_one_arm_and_other_joint_counts(tmp_path, out, layout, sides, joints):
    episode = Recording(joints=joints)
    convert(write_collection(tmp_path / "c", [episode], layout=layout, sides=sides), out)
    assert_holds(out, episode, sides)
    assert manifest(out / NAME)["dataset"]["features"]["state_names"][-1].endswith("gripper")


def test_one_arm_under_the_plain_joint_states_key(tmp_path, out):
    episode = Recording(cameras=("cam_head", "cam_wrist"))
    source = write_collection(tmp_path / "c", [episode], sides=("",))
    with h5py.File(episode_file(source, 0), "r+") as file:
        for group in ("state", "action"):
            file.move(f"{group}/arm_joint_states", f"{group}/joint_states")
    convert(source, out)
    assert_holds(out, episode, ("",))


def test_without_an_action_group_the_next_row_is_the_action(tmp_path, out):
    source = write_collection(tmp_path / "c", [Recording(captures=22)])
    replace_key(episode_file(source, 0), "action", lambda _: None)
    convert(source, out)
    table = assert_holds(out, Recording(captures=21))
    np.testing.assert_array_equal(
        numbers(table, "action.pose.left"), Recording().pose("left")[1:].astype("f4")
    )


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["native", "classic"])
@pytest.mark.parametrize("container", ["strings", "vlen", "rows", "raw"])
def test_every_frame_container(tmp_path, out, layout, container):
    convert(
        write_collection(tmp_path / "c", recordings(1), layout=layout, container=container, color="mixed"),
        out,
    )
    table = assert_holds(out, Recording())
    if container == "raw":
        np.testing.assert_array_equal(images(table)[7], Recording().frame("cam_head", 7))


def test_png_buffers_are_corrected_without_loss(tmp_path, out):
    source, episode = write_collection(tmp_path / "c", recordings(1)), Recording()

    def png(step):
        Image.fromarray(episode.frame("cam_head", step)[..., ::-1].copy()).save(buffer := io.BytesIO(), "PNG")
        return buffer.getvalue()

    with h5py.File(episode_file(source, 0), "r+") as file:
        del file["vision/cam_head/colors"]
        store_buffers(file, "vision/cam_head/colors", [png(step) for step in range(20)])
    convert(source, out)
    np.testing.assert_array_equal(images(assert_holds(out, episode))[2], episode.frame("cam_head", 2))


@pytest.mark.slow
@pytest.mark.parametrize(("key", "dtype"), [("depths", "f8"), ("approximate_depths", "u2")])
def test_depth_is_kept_without_loss(tmp_path, out, key, dtype):
    source = write_collection(tmp_path / "c", recordings(1))
    depth = (np.stack([Recording().depth(step) for step in range(20)]) * 70).astype(dtype)
    replace_key(episode_file(source, 0), f"vision/cam_head/{key}", lambda _: depth)
    convert(source, out, to="arrow")
    np.testing.assert_array_equal(
        np.array(load_dataset(out, split="train")[9]["observation.depth.cam_head"]), depth[9]
    )


@pytest.mark.slow
def test_the_classic_observer_and_an_empty_endpose_group(tmp_path, out):
    episode = Recording(cameras=("cam_head", "cam_third_view", "cam_observer"))
    source = write_collection(tmp_path / "c", [episode], layout="classic")
    with h5py.File(source / "data/episode0.hdf5", "r+") as file:
        del file["endpose"]
        file.create_group("endpose")
        file["observation/head_camera/mesh_segmentation"] = np.zeros((21, 4, 4, 3), np.uint8)
    assert any("mesh_segmentation" in notice for notice in convert(source, out).notices)
    assert "observation.pose.left" not in assert_holds(out, episode).column_names


def test_classic_files_are_ordered_by_number_and_not_by_name(tmp_path, out):
    episodes = [Recording(number) for number in (2, 10, 9)]
    convert(write_collection(tmp_path / "c", episodes, layout="classic"), out, to="arrow")
    assert [read_code(images(shard(out / NAME, index))[0])[0] for index in range(3)] == [2, 9, 10]


def test_sidecars_follow_files_that_the_upstream_converter_renumbered(tmp_path, out):
    source = write_collection(tmp_path / "c", recordings(4, captures=21), layout="converted")
    for number in range(4):
        episode_file(source, number).unlink()
    for number in range(2):
        write_converted(episode_file(source, number), Recording(number + 2))
    write_json(source / "conversion_meta.json", {"action_alignment": "next_state"})
    convert(source, out, to="arrow")
    assert list(load_analysis(out).episodes.cue_order) == [Recording(2).cue_order, Recording(3).cue_order]
