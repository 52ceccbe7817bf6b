"""LeRobot datasets as a source: every row right, and every label kept from the policy."""

import json
import shutil
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import PngImagePlugin

from robomme_data import DataError, UsageError, inspect, load_analysis, load_dataset, load_windows
from robomme_data.core.media import video
from robomme_data.storage.manifest import MANIFEST_FILE
from tests.fixtures.archives import pack
from tests.fixtures.collections import edit_json, write_json
from tests.fixtures.lerobot import CAMERAS, Take, takes, write_frames, write_lerobot
from tests.fixtures.recording import encoded, read_code, swatch_error
from tests.running import (
    NAME,
    convert,
    digests,
    image_bytes,
    images,
    manifest,
    numbers,
    policy_digests,
    run_command,
    shard,
    video_frames,
)

PLANTED = "PLANTED-ANSWER"
TOP = {"observation.images.top": "cam_head"}


def assert_every_row_is_right(folder, episodes):
    for index, take in enumerate(episodes):
        table = shard(folder, index)
        assert np.array_equal(numbers(table, "observation.state"), take.vectors(3, 1))
        assert np.array_equal(numbers(table, "action"), take.vectors(3, 2))
        for key, drawn in CAMERAS.items():
            camera = key.rpartition(".")[2]
            for frames in (
                images(table, camera),
                video_frames(folder.with_name(f"{folder.name}_lerobot"), index, camera),
            ):
                assert list(map(read_code, frames)) == [
                    (take.number, drawn, step) for step in range(take.length)
                ]
                assert max(map(swatch_error, frames)) < 10


@pytest.mark.parametrize(
    "options",
    [
        {"codec": "h264"},
        pytest.param({"codec": "av1", "per_file": 3}, marks=pytest.mark.slow),
        pytest.param({"codec": "PNG", "per_file": 3, "row_group": 7}, marks=pytest.mark.slow),
        pytest.param({"codec": "h264", "version": "v2.1", "fps": Fraction(50, 3)}, marks=pytest.mark.slow),
        pytest.param({"codec": "JPEG", "version": "v2.0"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_every_row_is_right(tmp_path, out, options):
    source = write_lerobot(tmp_path / "drawer", **options)
    before = digests(source)
    convert(source, out)
    assert_every_row_is_right(out / "drawer", takes())
    windows = load_windows(out / "drawer")
    assert (windows.clock, windows[0]["task"]) == (options.get("fps", 10), "Open the drawer.")
    assert digests(source) == before
    run_command("verify", out, "--source", source)


def test_video_frames_become_jpeg_and_each_is_decoded_once(tmp_path, out, monkeypatch):
    source, decoded, real = write_lerobot(tmp_path / "drawer", cameras=TOP), [], video.DecodedFrame
    monkeypatch.setattr(real, "__init__", lambda *given, own=real.__init__: decoded.append(own(*given)))
    convert(source, out)
    assert {frame[:2] for frame in image_bytes(shard(out / "drawer", 1), "top")} == {b"\xff\xd8"}
    assert len(decoded) == 9 + 10 + 11 + 3  # and each episode's first, while planning


@pytest.mark.parametrize("codec", ["PNG", "JPEG"])
def test_embedded_images_are_copied(tmp_path, out, codec):
    convert(write_lerobot(tmp_path / "drawer", codec=codec), out, to="arrow")
    assert image_bytes(shard(out / "drawer", 1), "top")[4] == encoded(
        takes()[1].recording.frame("cam_head", 4), codec
    )


def test_a_text_inside_an_embedded_png_is_left_behind(tmp_path, out):
    source, take, note = (
        write_lerobot(tmp_path / "drawer", takes(1), codec="PNG", cameras=TOP),
        takes()[0],
        PngImagePlugin.PngInfo(),
    )
    note.add_text("answer", PLANTED)
    cells = [
        {"bytes": encoded(take.recording.frame("cam_head", step), "PNG", pnginfo=note)} for step in range(9)
    ]
    table = pq.read_table(path := source / "data/chunk-000/file-000.parquet").drop_columns(list(TOP))
    pq.write_table(table.append_column("observation.images.top", pa.array(cells)), path)
    convert(source, out, to="arrow")
    assert PLANTED.encode() not in b"".join(image_bytes(shard(out / "drawer", 0), "top"))
    assert np.array_equal(images(shard(out / "drawer", 0), "top")[3], take.recording.frame("cam_head", 3))


@pytest.mark.parametrize(
    "tags", [{"matrix": "ITU709"}, {"levels": "JPEG"}, {"pixel_format": "yuv444p"}], ids=str
)
def test_a_videos_colour_tags_are_followed(tmp_path, out, tags):
    source = write_lerobot(tmp_path / "drawer", takes(1), cameras=TOP)
    frames = [takes()[0].recording.frame("cam_head", step) for step in range(9)]
    write_frames(next(source.rglob("*.mp4")), frames, **tags)
    convert(source, out)
    for found in (images(shard(out / "drawer", 0), "top"), video_frames(out / "drawer_lerobot", 0, "top")):
        assert max(map(swatch_error, found)) < 7


def test_the_colour_order_of_a_video_can_be_corrected(tmp_path, out):
    source = write_lerobot(tmp_path / "drawer", takes(1), cameras=TOP)
    swapped = [takes()[0].recording.frame("cam_head", step)[..., ::-1].copy() for step in range(9)]
    write_frames(next(source.rglob("*.mp4")), swapped)
    convert(source, out, color_order="bgr")
    assert swatch_error(images(shard(out / "drawer", 0), "top")[0]) < 10
    assert swatch_error(video_frames(out / "drawer_lerobot", 0, "top")[0]) < 10
    run_command("verify", out, "--source", source)


@pytest.mark.slow
def test_a_flag_states_the_true_clock(tmp_path, out):
    run_command("convert", write_lerobot(tmp_path / "drawer", takes(1), fps=30), out, "--fps", "50/3")
    assert load_windows(out / "drawer").clock == Fraction(50, 3)
    assert len(load_windows(out / "drawer_lerobot")) == 9


def labelled(word, reward=0.5):
    """Episodes with each kind of label that datasets have."""
    spoken = [{"content": word, "style": "subtask", "timestamp": 0.3, "role": "assistant"}]
    return [
        Take(
            number,
            columns={
                "subtask_index": [0] * 4 + [1] * 3 + [-1] * 2,
                "next.reward": [reward] * 9,
                "observation.target": [[reward, 2.0]] * 9,
                "observation.hint": [word] * 9,
                "language_persistent": [spoken] * 9,
                "language_events": [[] if number == 0 else spoken] * 9,
                "is_demo": [True] * 2 + [False] * 7,
            },
            listed={"keyframe_steps": [len(word)], "seed": len(word) + number},
        )
        for number in range(2)
    ]


@pytest.mark.slow
def test_every_other_column_and_table_goes_to_the_analysis_folder(tmp_path, out):
    source = write_lerobot(
        tmp_path / "drawer", labelled(PLANTED), subtasks=["Look at it.", "Pull the left one."]
    )
    write_json(source / "meta/notes.json", {"answer": PLANTED})
    convert(source, out)
    analysis = load_analysis(out)
    assert analysis.segments.query("episode_index == 1").iloc[:, 1:].values.tolist() == [
        [0, 2, "Look at it.", "video"],
        [2, 4, "Look at it.", "execution"],
        [4, 7, "Pull the left one.", "execution"],
    ]
    last = analysis.steps.iloc[-1]
    assert (last["next.reward"], last["observation.target"], last["observation.hint"]) == (
        0.5,
        [0.5, 2],
        PLANTED,
    )
    assert json.loads(last["language_events"])[0]["content"] == last["language_subtask"] == PLANTED
    assert (list(analysis.episodes.seed), analysis.episodes.keyframe_steps[0]) == ([14, 15], [14])
    assert PLANTED in (out / "drawer_analysis/source/meta/notes.json").read_text()
    assert set(load_dataset(out, split="train").column_names) == {
        *(*CAMERAS, "observation.state", "action", "task", "is_video_demo"),
        *("episode_index", "frame_index", "timestamp"),
    }
    assert [load_windows(out / "drawer").locate(index) for index in (0, 7)] == [(0, 2), (1, 2)]
    run_command("verify", out, "--source", source)
    run_command("audit", out)


@pytest.mark.parametrize("codec", ["h264", pytest.param("PNG", marks=pytest.mark.slow)])
def test_neither_labels_nor_paths_nor_packing_change_a_policy_folder(tmp_path, codec):
    bare = [Take(each.number, columns={"is_demo": each.columns["is_demo"]}) for each in labelled("")]
    sources = [
        write_lerobot(tmp_path / "red", labelled("red"), subtasks=["a", "b"], codec=codec),
        write_lerobot(tmp_path / "blue", labelled(PLANTED, 0.25), subtasks=[PLANTED, "c"], codec=codec),
        pack(write_lerobot(tmp_path / "bare", bare, codec=codec), tmp_path / "packed.tar.gz"),
    ]
    found = []
    for place, source in enumerate(sources):
        convert(
            source, tmp_path / str(place), name="one", to="arrow,lerobot,lerobot-v21", preset="openpi,groot"
        )
        found.append(digests(tmp_path / str(place)))
    policies = [{name: digest for name, digest in each.items() if "_analysis" not in name} for each in found]
    assert policies[0] == policies[1] == policies[2]
    assert found[0] != found[1] != found[2]


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_task_text_that_changes_is_a_subtask(tmp_path, version):
    for word in ("red", PLANTED):
        episodes = [Take(0, task=[f"Lift {word}."] * 5 + ["Drop it."] * 4)]
        source = write_lerobot(tmp_path / word / "two_cups", episodes, version=version, cameras=TOP)
        assert any("has no instruction" in each for each in convert(source, tmp_path / f"{word}_out").notices)
        assert list(load_analysis(tmp_path / f"{word}_out").segments.text) == [f"Lift {word}.", "Drop it."]
    assert load_windows(tmp_path / "red_out/two_cups")[0]["task"] == "two cups"
    assert policy_digests(tmp_path / "red_out", "two_cups") == policy_digests(
        tmp_path / f"{PLANTED}_out", "two_cups"
    )


@pytest.mark.slow
def test_keep_moves_a_column_back(tmp_path, out):
    source = write_lerobot(tmp_path / "drawer", labelled("red"), cameras=TOP)
    run_command("convert", source, out, "--keep", "observation.target,observation.hint,subtask_index")
    row = load_dataset(out, split="train")[5]
    assert (row["observation.target"], row["observation.hint"], row["subtask_index"]) == ([0.5, 2], "red", 1)
    assert "next.reward" not in row
    assert "kept with `--keep`, and may hold an answer" in (out / "drawer/README.md").read_text()
    sample = load_windows(out, columns=["observation.target", "subtask_index"]).at(0, 5)
    assert (list(sample["observation.target"]), sample["subtask_index"]) == ([0.5, 2], 1)
    run_command("verify", out, "--source", source)
    assert "--keep was" in run_command("convert", source, out, expect=1).stderr
    with pytest.raises(
        UsageError, match=r"unknown --keep 'reward'; choose from: subtask_index, next\.reward"
    ):
        convert(source, out, keep="reward")
    with pytest.raises(UsageError, match="add arrow to --to"):
        convert(source, out, keep="next.reward", to="lerobot")


@pytest.mark.slow
def test_a_label_may_have_another_type_in_each_merged_dataset(tmp_path, out):
    for name, value in (("a", 1.5), ("b", "high")):
        write_lerobot(
            tmp_path / "tree" / name, takes(1, task=name, columns={"reward": [value] * 9}), cameras=TOP
        )
    convert(tmp_path / "tree", out, merge="both", to="arrow")
    assert list(map(json.loads, load_analysis(out).steps.reward.unique())) == [1.5, "high"]
    assert (out / "both_analysis/source/1/meta/tasks.parquet").exists()


def test_keep_is_refused_for_another_source(source, out):
    with pytest.raises(UsageError, match="--keep takes columns of a LeRobot dataset"):
        convert(source, out, keep="subtasks")


@pytest.mark.slow
def test_task_takes_an_instruction_with_commas_or_its_name(tmp_path, out):
    texts = ["Lift it", "Lift it, then drop it.", "Lift it, then wait.", "Lift it, then drop it."]
    source = write_lerobot(
        tmp_path / "many", [Take(at, task=text) for at, text in enumerate(texts)], cameras=TOP
    )
    run_command("convert", source, out, "--task", "lift it, then  drop it", "--to", "arrow")
    convert(source, out, task="lift_it_then_wait", to="arrow")
    assert list(load_analysis(out / "lift_it_then_drop_it").episodes.source_episode) == [1, 3]
    assert read_code(load_windows(out / "lift_it_then_wait")[0]["observation.images.top"])[0] == 2
    run_command("verify", out, "--source", source)
    with pytest.raises(
        UsageError, match="unknown --task 'Push'; choose from: many, or an instruction, such as"
    ):
        convert(source, out, task="Push")


@pytest.mark.slow
def test_each_dataset_of_a_tree_is_a_task(tmp_path, out):
    for name in ("shell_game", "remember_color"):
        write_lerobot(tmp_path / "tree" / name, takes(1), cameras=TOP)
    assert [each.name for each in inspect(tmp_path / "tree").datasets] == ["remember_color", "shell_game"]
    (tmp_path / "tree/remember_color/meta/info.json").write_text("{")
    assert [each.name for each in convert(tmp_path / "tree", out, task="shell_game").datasets] == [
        "shell_game"
    ]


@pytest.mark.slow
def test_a_folder_of_our_own_keeps_its_name_and_clocks(recall, out):
    convert(recall.out / f"{NAME}_lerobot", out, to="arrow", episodes="1", cameras="cam_head")
    ours, theirs = (manifest(each / NAME)["dataset"] for each in (out, recall.out))
    assert (ours["clocks"], ours["features"]["state_names"]) == (
        theirs["clocks"],
        theirs["features"]["state_names"],
    )
    assert read_code(load_windows(out / NAME)[7]["observation.images.cam_head"]) == (1, "cam_head", 7)
    kept, original = ((each / NAME / "meta/instructions.jsonl").read_text() for each in (out, recall.out))
    assert json.loads(kept) == json.loads(original.splitlines()[1]) | {"episode_index": 0}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "has_manifest"), [("lerobot", True), ("lerobot", False), ("lerobot-v21", True)]
)
def test_a_folder_of_our_own_without_its_demonstration_rows_is_refused(tmp_path, out, kind, has_manifest):
    source = write_lerobot(tmp_path / "drawer", takes(1, columns={"is_demo": [True] * 2 + [False] * 7}))
    convert(source, out, to=kind)
    (folder,) = out.glob("drawer_lerobot*")
    if not has_manifest:
        (folder / MANIFEST_FILE).unlink()
    with pytest.raises(DataError, match="its rows leave out the video demonstrations"):
        convert(folder, tmp_path / "again")


@pytest.mark.slow
def test_shards_reruns_and_changes(tmp_path, out):
    source = write_lerobot(tmp_path / "drawer")
    convert(source, tmp_path / "whole")
    assert [convert(source, out, shard=f"{index}/2").images for index in range(2)] == [2 * (9 + 11), 2 * 10]
    assert convert(source, out).images == 0
    assert policy_digests(out, "drawer") == policy_digests(tmp_path / "whole", "drawer")
    edit_json(source / "meta/info.json", lambda info: info.update(total_tasks=1))
    assert convert(shutil.copytree(source, tmp_path / "again/drawer"), out).images == 0

    frames = [take.recording.frame("cam_head", step) for take in takes(2) for step in range(take.length)]
    frames[-1] = frames[0]
    write_frames(source / "videos/observation.images.top/chunk-000/file-000.mp4", frames)
    assert "frame 9: the pixels differ" in run_command("verify", out, "--source", source, expect=1).stderr
    convert(source, out)
    assert read_code(images(shard(out / "drawer", 1), "top")[-1]) == (0, "cam_head", 0)


def test_a_loader_names_the_command_for_a_foreign_folder(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"robomme-data convert \S*drawer out/"):
        load_windows(write_lerobot(tmp_path / "drawer", takes(1), cameras=TOP))
