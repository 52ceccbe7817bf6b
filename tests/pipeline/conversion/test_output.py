"""What the three folders hold, read without our loaders."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest

from robomme_data import load_analysis
from tests.fixtures.collections import edit_json, episode_file, recordings, write_collection
from tests.fixtures.recording import (
    CAMERAS,
    CUE_TEXT,
    INSTRUCTION,
    Recording,
    read_code,
    read_tiles,
    swatch_error,
)
from tests.running import (
    NAME,
    convert,
    digests,
    image_bytes,
    manifest,
    numbers,
    run_command,
    shard,
    video_frames,
)


def test_rows_are_the_sources_unshifted_and_untrimmed(recall):
    for episode in recall.episodes:
        table, captures = shard(recall.out / NAME, episode.number), episode.vectors()
        parquet = pd.read_parquet(
            recall.out / f"{NAME}_lerobot/data/chunk-000/file-00{episode.number}.parquet"
        )
        for column, expected in (("observation.state", captures[:-1]), ("action", captures[1:])):
            np.testing.assert_array_equal(numbers(table, column), expected)
            np.testing.assert_array_equal(np.stack(parquet[column]), expected)
        assert table["frame_index"].to_pylist() == list(range(episode.rows))
        assert set(table["episode_index"].to_pylist()) == {episode.number}
        assert set(table["task"].to_pylist()) == {INSTRUCTION}
        np.testing.assert_allclose(numbers(table, "timestamp"), np.arange(episode.rows) / 15, rtol=1e-6)


def test_poses_and_camera_matrices_are_kept(recall):
    table, episode = shard(recall.out / NAME, 1), recall.episodes[1]
    for column, expected in {
        "observation.pose.right": episode.pose("right")[:-1],
        "action.pose.left": episode.pose("left")[1:],
        "observation.intrinsics.cam_head": episode.matrices("cam_head", 3)[:-1],
        "observation.extrinsics.cam_third_view": episode.matrices("cam_third_view", 4)[:-1],
    }.items():
        np.testing.assert_array_equal(numbers(table, column), expected.astype("f4"))


@pytest.mark.parametrize("camera", CAMERAS)
def test_jpegs_are_copied_byte_for_byte_and_videos_hold_every_frame(recall, camera):
    with h5py.File(episode_file(recall.source, 3)) as file:
        assert image_bytes(shard(recall.out / NAME, 3), camera) == list(file[f"vision/{camera}/colors"])
    frames = video_frames(recall.out / f"{NAME}_lerobot", 3, camera)
    assert [read_code(frame) for frame in frames] == [(3, camera, step) for step in range(150)]
    assert max(map(swatch_error, frames)) <= 6


def test_the_video_shows_the_cue_in_its_order(recall):
    for episode in recall.episodes:
        assert (
            read_tiles(video_frames(recall.out / f"{NAME}_lerobot", episode.number)[0]) == episode.cue_order
        )


def test_table_statistics_are_exact_over_the_whole_dataset(recall):
    stats = json.loads((recall.out / f"{NAME}_lerobot/meta/stats.json").read_text())
    actions = np.vstack([episode.vectors()[1:] for episode in recall.episodes]).astype("f8")
    expected = {name: getattr(actions, name)(axis=0) for name in ("min", "max", "mean", "std")}
    expected |= {f"q{share:02d}": np.percentile(actions, share, axis=0) for share in (1, 10, 50, 90, 99)}
    for name, values in expected.items():
        np.testing.assert_allclose(stats["action"][name], values, atol=1e-12)
    assert stats["action"]["count"] == [len(actions)]
    assert stats["index"]["max"] == [len(actions) - 1]


def test_image_statistics_come_close_from_a_sample(recall):
    stats = json.loads((recall.out / f"{NAME}_lerobot/meta/stats.json").read_text())[
        "observation.images.cam_left_wrist"
    ]
    frames = [each.frame("cam_left_wrist", step) for each in recall.episodes for step in range(each.rows)]
    pixels = np.stack(frames).reshape(-1, 3) / 255
    assert np.shape(stats["mean"]) == np.shape(stats["q99"]) == (3, 1, 1)
    np.testing.assert_allclose(np.ravel(stats["mean"]), pixels.mean(axis=0), atol=0.04)
    np.testing.assert_allclose(np.ravel(stats["std"]), pixels.std(axis=0), atol=0.04)
    assert np.ravel(stats["mean"])[0] > np.ravel(stats["mean"])[2]  # the swatch is red
    assert 0 < stats["count"][0] < len(frames)


def test_the_analysis_tables_hold_the_answer(recall):
    analysis, episode = load_analysis(recall.out / f"{NAME}_analysis"), recall.episodes[1]
    row = analysis.episodes.iloc[1]
    assert (row.source_episode, row.seed, row.length, row.captures, row.chore_blocks) == (1, 101, 21, 22, 6)
    assert (row.cue_order, row.color_slots) == (["red", "blue", "green"], {"blue": 0, "green": 1, "red": 2})
    assert (row.slot_order, row.cue_start, row.cue_stop, row.recall_start) == ([2, 0, 1], 0, 4, 14)
    segments = analysis.segments.query("episode_index == 1")
    assert list(segments.text) == [text for text, _ in episode.segments()]
    assert list(segments.start) == [0, 4, 9, 14, 16, 18, 20]
    assert list(segments.stop) == [4, 9, 14, 16, 18, 20, 21]  # the last capture has no row
    assert list(segments.phase) == ["cue", "cleanup", "cleanup", "recall", "recall", "recall", "recall"]


def test_a_late_cue_is_found_by_its_text(tmp_path, out):
    source = write_collection(tmp_path / "late", recordings(1, cue=range(3, 7)))
    edit_json(
        source / "language_annotation.json",
        lambda content: content["episode_0"].__setitem__(0, ["Ignore the red lamp.", 3]),
    )
    convert(source, out, to="arrow")
    analysis = load_analysis(out / NAME)
    assert analysis.episodes[["cue_start", "cue_stop", "recall_start"]].iloc[0].tolist() == [3, 7, 13]
    assert list(analysis.segments.phase[:3]) == ["wait", "cue", "cleanup"]


def test_no_break_spaces_and_slots_written_as_floats(source, out):
    cue = [CUE_TEXT.replace(" ", "\N{NO-BREAK SPACE}"), 4]
    edit_json(source / "language_annotation.json", lambda content: content.update(episode_0=[cue]))
    edit_json(source / "scene_info.json", lambda content: content["episode_0"]["color_slots"].update(red=2.0))
    convert(source, out, to="arrow")
    assert load_analysis(out).episodes[["cue_stop", "slot_order"]].iloc[0].tolist() == [4, [2, 0, 1]]


def test_short_annotations_leave_the_tail_unlabelled_with_a_notice(source, out):
    edit_json(source / "language_annotation.json", lambda content: content.update(episode_1=[[CUE_TEXT, 4]]))
    notices = "\n".join(convert(source, out, to="arrow").notices)
    assert "episode 1 end early" in notices
    assert "source episode 1: no segment after the cue" in notices
    assert load_analysis(out / NAME).segments.query("episode_index == 1").stop.tolist() == [4]


def test_scene_fields_of_any_shape_and_name_are_kept(source, out):
    def add_fields(content):
        content["episode_0"].update(length="long", mixed=1, big=2**70, flag=True, nested={"a": [1]})
        content["episode_1"].update(mixed="one", flag=2)

    edit_json(source / "scene_info.json", add_fields)
    convert(source, out, to="arrow")
    episodes = load_analysis(out / NAME).episodes
    assert episodes.length[0] == 20
    first = episodes[["scene.length", "mixed", "big", "flag", "nested", "info"]].iloc[0].tolist()
    assert first == ["long", "1", str(2**70), "true", {"a": [1]}, "{}"]


def test_the_cards_own_keys_convert_without_sidecars_from_the_collections_root(tmp_path, monkeypatch):
    root = write_collection(tmp_path / "bare", sidecars=False, video=True, signed=False, color="standard")
    before = digests(root / "data")
    monkeypatch.chdir(root)
    result = run_command("convert", "data/", "out/")
    assert "no sidecar scene_info.json, language_annotation.json, seed.txt" in result.stderr
    assert "Encoded 126 images" in result.stdout
    assert f'load_dataset("{NAME}")' in result.stdout
    assert sorted(path.name for path in (root / "out").iterdir()) == [
        ".robomme",
        NAME,
        f"{NAME}_analysis",
        f"{NAME}_lerobot",
    ]
    assert load_analysis(root / "out" / NAME).episodes.seed.isna().all()
    assert digests(root / "data") == before
    again = json.loads(run_command("convert", ".", "out", "--json").stdout)  # skips its own output
    assert (again["datasets"][0]["episodes"], again["images"]) == (3, 0)


def test_every_folder_has_a_manifest_that_lists_its_files(recall):
    for suffix in ("", "_lerobot", "_analysis"):
        folder = recall.out / f"{NAME}{suffix}"
        listed = {name: file["sha256"] for name, file in manifest(folder)["files"].items()}
        assert listed == {name: digest for name, digest in digests(folder).items() if name != "robomme.json"}
        assert manifest(folder)["format"] == 3


def test_the_lerobot_card_warns_against_streaming_it(recall):
    card = (recall.out / f"{NAME}_lerobot/README.md").read_text()
    assert "StreamingLeRobotDataset" in card
    assert f'load_dataset("{NAME}", split="train", streaming=True)' in card


def test_an_instruction_stays_text_in_the_card(tmp_path, out):
    instruction = "Lift <script>x</script> [a](http://b) | `c`\n---\n# d {{ 7*7 }}"
    convert(
        write_collection(tmp_path / "c", [Recording(instruction=instruction)], sidecars=False),
        out,
        to="arrow",
    )
    card = (out / "c/README.md").read_text()
    assert r"> Lift &lt;script&gt;x&lt;/script&gt; \[a\](http\://b) \| \`c\` --- \# d {{ 7\*7 }}" in card
    assert shard(out / "c", 0)["task"][0].as_py() == instruction


@pytest.mark.parametrize("size", [(49, 67), (90, 100)])
def test_odd_and_unaligned_frame_sizes_reach_the_video_whole(tmp_path, out, size):
    convert(write_collection(tmp_path / "c", [Recording(size=size)]), out)
    frames = video_frames(out / f"{NAME}_lerobot", 0)
    assert {frame.shape for frame in frames} == {(*size, 3)}
    assert [read_code(frame)[2] for frame in frames] == list(range(20))
    assert max(map(swatch_error, frames)) <= 6
