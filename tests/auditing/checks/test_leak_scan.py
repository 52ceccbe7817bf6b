import json
import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robomme_data import load_analysis
from robomme_data.auditing.checks.leak_scan import find_unlisted_files, is_policy_folder, scan_policy_folder
from robomme_data.storage.dataset import find_folders
from tests.auditing.generator import list_in_manifest
from tests.fixtures.collections import edit_json, write_json
from tests.fixtures.recording import INSTRUCTION
from tests.running import NAME, convert, shard, shard_path, video_path

SUBTASK = "Place the red block on the left yellow pad."


@pytest.fixture
def copy(recall, out):
    return shutil.copytree(recall.out, out, ignore=shutil.ignore_patterns(".robomme"))


def findings(out, *, with_analysis=True):
    analysis = load_analysis(out) if with_analysis else None
    folders = list(filter(is_policy_folder, find_folders(out)))
    assert len(folders) == 2
    return "\n".join(str(problem) for folder in folders for problem in scan_policy_folder(folder, analysis))


def rewrite_shard(out, change, **options):
    table = change(shard(out / NAME, 1))
    with pa.ipc.new_stream(
        str(shard_path(out / NAME, 1)), table.schema, options=pa.ipc.IpcWriteOptions(**options)
    ) as stream:
        stream.write_table(table)


def with_task(table, values):
    return table.set_column(table.column_names.index("task"), "task", values)


def append_to_card(out, text):
    with (out / NAME / "README.md").open("a") as card:
        card.write(text)


@pytest.mark.parametrize("with_analysis", [True, False])
def test_clean_output_raises_no_alarm(recall, robomme, with_analysis):
    assert findings(recall.out, with_analysis=with_analysis) == ""
    assert findings(robomme.out, with_analysis=with_analysis) == ""


@pytest.mark.slow
def test_segments_that_repeat_the_instruction_or_are_common_words_raise_no_alarm(source, out):
    texts = [INSTRUCTION, "put the colored blocks on the yellow pads", "video", "task", "the", "float32", ""]
    edit_json(source / "language_annotation.json", lambda all: all.update(episode_0=[[t, 3] for t in texts]))
    convert(source, out)
    assert set(texts) <= set(load_analysis(out).segments["text"])
    assert findings(out) == ""


def with_scene_fields(source, names):
    def add(scenes):
        for number, scene in enumerate(scenes.values()):
            scene.update(dict.fromkeys(names, number))

    edit_json(source / "scene_info.json", add)


@pytest.mark.slow
def test_scene_fields_named_like_anything_that_the_formats_write_raise_no_alarm(copy, source, tmp_path):
    written = "".join(
        path.read_text() for path in copy.glob("**/*.json") if "_analysis" not in str(path.parent)
    )
    names = {*re.findall(r"[a-z]+_[a-z_]+", written), "color_order"} - {"cue_order", "color_slots"}
    assert {"color_rule", "total_frames", "cam_head"} < names
    with_scene_fields(source, names)
    convert(source, tmp_path / "other")
    assert findings(tmp_path / "other") == ""


@pytest.mark.slow
def test_such_a_field_is_still_found_where_it_was_added(source, out):
    with_scene_fields(source, ["color_order"])
    convert(source, out)
    names = ["meta/info.json", "robomme.json"]
    for name in names:
        edit_json(out / f"{NAME}_lerobot" / name, lambda content: content.update(color_order=[0, 1, 2]))
    for name, line in zip(names, findings(out).splitlines(), strict=True):
        assert f"{name}: holds the answer field color_order" in line


def test_a_subtask_in_a_compressed_shard_is_found(copy):
    rewrite_shard(copy, lambda table: with_task(table, [[SUBTASK] * len(table)]), compression="zstd")
    assert f"episode-000001.arrow: task: holds the annotation text {SUBTASK!r}" in findings(copy)
    assert "which is not the instruction of any episode" in findings(copy, with_analysis=False)


def test_dictionary_values_that_no_row_uses_are_found(copy):
    sliced = pa.array([INSTRUCTION, SUBTASK]).dictionary_encode()[:1]
    pq.write_table(
        pa.table({"task": sliced}), copy / f"{NAME}_lerobot/meta/tasks.parquet", store_schema=False
    )
    assert "tasks.parquet: task: holds the annotation text" in findings(copy)


@pytest.mark.parametrize(
    ("column", "found"),
    [("observation.cue_order", "the answer field cue_order"), ("hint", "not on the policy's allow-list")],
)
def test_a_further_column_is_found_without_the_analysis_folder(copy, column, found):
    rewrite_shard(copy, lambda table: table.append_column(column, [[1] * len(table)]))
    assert found in findings(copy, with_analysis=False)


def test_a_further_column_in_the_table_of_demonstrations_is_found(robomme, out):
    path = shutil.copytree(robomme.out, out) / "VideoUnmask_lerobot/meta/video_demos.parquet"
    table = pq.read_table(path)
    pq.write_table(table.append_column("hint", [[1] * len(table)]), path)
    assert "video_demos.parquet: hint: holds a column that is not on" in findings(out)


def test_schema_metadata_is_searched(copy, recall):
    rewrite_shard(copy, lambda table: table.replace_schema_metadata({"from": str(recall.source)}))
    assert f"holds the source path {recall.source}" in findings(copy)


def test_a_comment_in_one_jpeg_is_found(copy):
    def change(table):
        images, comment = table.column(0).to_pylist(), (" " * 2000 + SUBTASK).encode()
        jpeg = images[7]["bytes"]
        images[7]["bytes"] = (
            jpeg[:2] + b"\xff\xfe" + (len(comment) + 2).to_bytes(2, "big") + comment + jpeg[2:]
        )
        return table.set_column(0, table.field(0), pa.array(images, table.field(0).type))

    rewrite_shard(copy, change)
    assert "observation.images.cam_head: holds the annotation text" in findings(copy)


def test_a_box_in_a_video_is_searched(copy):
    with video_path(copy / f"{NAME}_lerobot", 0).open("ab") as video:
        video.write((8 + len(SUBTASK)).to_bytes(4, "big") + b"udta" + b" " + SUBTASK.encode()[:-1])
    assert "file-000.mp4: holds the annotation text" in findings(copy)


@pytest.mark.parametrize(
    ("name", "content", "found"),
    [
        ("meta/extra.jsonl", json.dumps({"note": SUBTASK.upper()}).encode(), "annotation text"),
        ("meta/extra.json", b'{"episodes": [{"seed": 4}]}', "answer field seed"),
        ("meta/extra.json", b'{"x": ["red", "blue", "green"]}', "the answer 'red blue green'"),
        ("README.md", SUBTASK.encode("utf-16"), "cannot be scanned"),
        ("origin", b"/elsewhere/episode_3.hdf5", "source path /elsewhere/episode_3.hdf5"),
        ("data/chunk-000/cut.parquet", b"PAR1", "cannot be scanned"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_listed_file_is_searched(copy, name, content, found):
    (copy / f"{NAME}_lerobot" / name).write_bytes(content)
    list_in_manifest(copy / f"{NAME}_lerobot", name)
    assert found in findings(copy)


def test_a_file_that_the_manifest_does_not_list_is_a_finding(copy):
    (copy / NAME / ".cache").mkdir()
    for name in ("meta/log.gz", "notes.zip", ".gitattributes", ".DS_Store", ".cache/download"):
        (copy / NAME / name).touch()
    problems = [problem for folder in find_folders(copy) for problem in find_unlisted_files(folder)]
    assert [problem.file for problem in problems] == [copy / NAME / "notes.zip", copy / NAME / "meta/log.gz"]
    assert "is not listed in robomme.json" in problems[0].cause


def test_a_card_may_name_a_field(copy):
    append_to_card(copy, "`cue_order` lists red, green and blue. It and `color_slots` were in x.hdf5.")
    assert findings(copy) == ""


@pytest.mark.parametrize(
    "text",
    [
        '"cue_order": ["red", "green", "blue"]',
        "Episode 1: red, blue, green",
        '"color_slots": {"red": 2, "green": 0, "blue": 1}',
        f"> {SUBTASK}",
    ],
)
def test_a_card_may_not_hold_an_episodes_values(copy, text):
    append_to_card(copy, text)
    assert "README.md: holds the an" in findings(copy)


def test_in_a_large_shard_the_images_are_sampled(copy, monkeypatch):
    def change(table):
        images = table.column(0).to_pylist()
        images[0]["bytes"] = b"\xff\xd8\xff\xfe\x00\x2e " + SUBTASK.encode() + images[0]["bytes"][2:]
        images[7]["path"] = "episode_3.hdf5"
        return table.set_column(0, table.field(0), pa.array(images, table.field(0).type))

    monkeypatch.setattr("robomme_data.auditing.checks.leak_texts._MAX_FULLY_SCANNED_BYTES", 0)
    rewrite_shard(copy, change)
    assert "holds the annotation text" in findings(copy)
    assert "holds the source path episode_3.hdf5" in findings(copy)


def test_the_trainers_folders_are_clean_and_the_labelled_one_is_not(recall, out):
    convert(recall.source, out, to="lerobot-v21", preset="openpi,groot,mem0", fps=30, blind=True)
    analysis = load_analysis(out)
    found = {
        folder.path.name.removeprefix(NAME): (
            is_policy_folder(folder),
            bool([*scan_policy_folder(folder, analysis), *find_unlisted_files(folder)]),
        )
        for folder in find_folders(out)
    }
    assert found == {
        **dict.fromkeys(("_lerobot_v21", "_openpi", "_groot"), (True, False)),
        **dict.fromkeys(("_mem0_labelled", "_analysis"), (False, True)),
    }


@pytest.mark.slow
def test_a_paraphrase_that_holds_a_subtasks_words_is_an_instruction(source, out):
    write_json(source / "instruction/episode_0000000.json", {"seen": [f"First wait. {SUBTASK}"]})
    convert(source, out)
    assert findings(out) == ""
    with (out / NAME / "meta/instructions.jsonl").open("a") as file:
        file.write(json.dumps({"seen": ["Place the green block on the middle yellow pad."]}))
    assert "the annotation text 'Place the green block" in findings(out)


def test_text_after_the_numbers_of_an_array_is_found(copy):
    np.save(path := copy / NAME / "tokens.npy", np.frombuffer(b"is_subgoal_boundary x.h5", np.uint8))
    list_in_manifest(copy / NAME, "tokens.npy")
    assert findings(copy) == ""
    path.write_bytes(path.read_bytes() + SUBTASK.encode())
    assert "the annotation text" in findings(copy)
