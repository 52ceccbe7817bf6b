"""The converted folders in stock `datasets`, and in our memory-mapped `load_dataset`."""

import copy
import errno
import os
import pickle
import shutil
from pathlib import Path

import datasets
import numpy as np
import pytest

from robomme_data import DataError, load_dataset
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.fixtures.recording import INSTRUCTION, Recording, read_code, read_tiles
from tests.running import NAME, convert, digests, run_python, shard_path

HEAD = "observation.images.cam_head"


@pytest.mark.slow
@pytest.mark.parametrize("streaming", [False, True])
def test_stock_datasets_gives_decoded_frames_in_order(recall, monkeypatch, streaming):
    monkeypatch.chdir(recall.out)
    rows = list(datasets.load_dataset(NAME, streaming=streaming)["train"])
    expected = [(each.number, "cam_head", step) for each in recall.episodes for step in range(each.rows)]
    assert [read_code(row[HEAD]) for row in rows] == expected
    assert (read_tiles(rows[0][HEAD]), rows[0]["task"]) == (["red", "green", "blue"], INSTRUCTION)


@pytest.mark.slow
def test_stock_datasets_needs_neither_torch_nor_this_package(recall):
    code = f"""
import sys
import datasets
frame = datasets.load_dataset({NAME!r})["train"][0][{HEAD!r}]
print(frame.size, {{"torch", "robomme_data"}} & set(sys.modules))
"""
    assert (
        run_python(code, cwd=recall.out, env=os.environ | {"USE_TORCH": "0"}).stdout.strip()
        == "(64, 48) set()"
    )


@pytest.mark.slow
def test_the_other_two_cards_load_as_well(recall):
    assert len(datasets.load_dataset(str(recall.out / f"{NAME}_lerobot"))["train"]) == 213
    analysis = str(recall.out / f"{NAME}_analysis")
    assert datasets.load_dataset(analysis)["train"][0]["cue_order"] == ["red", "green", "blue"]
    assert datasets.load_dataset(analysis, "segments")["train"][0]["phase"] == "cue"


@pytest.mark.slow
@pytest.mark.parametrize("load", [datasets.load_dataset, load_dataset])
def test_a_reconversion_is_never_served_stale(source, out, monkeypatch, load):
    convert(source, out)
    monkeypatch.chdir(out)
    assert read_code(load(NAME)["train"].filter(lambda row: row["frame_index"] == 1)[0][HEAD])[0] == 0
    shutil.rmtree(source)
    write_collection(source, [Recording(number, 21 + number - 5) for number in (5, 6, 7)])
    convert(source, out, overwrite=True)
    assert read_code(load(NAME)["train"].filter(lambda row: row["frame_index"] == 1)[0][HEAD])[0] == 5


def test_load_dataset_maps_the_shards_and_writes_nothing_beside_them(recall):
    before = digests(recall.out)
    loaded = load_dataset(recall.out / NAME)
    assert isinstance(loaded, datasets.DatasetDict)
    rows = loaded["train"]
    (link,) = rows.cache_files
    assert Path(link["filename"]).resolve() == shard_path(recall.out / NAME, 0)
    late = rows.select(range(30, 100)).shuffle(seed=0).filter(lambda row: row["frame_index"] > 30)
    assert sorted(read_code(row[HEAD])[2] for row in late) == list(range(31, 37))
    assert rows.map(lambda row: {"twice": 2 * row["frame_index"]})[3]["twice"] == 6
    assert digests(recall.out) == before
    assert len(pickle.dumps(rows)) < 50_000


@pytest.fixture(params=["symlinks", "no symlinks"])
def file_system(request, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    if request.param == "no symlinks":
        monkeypatch.setattr(os, "symlink", refuse)
        monkeypatch.setattr(Path, "symlink_to", refuse)


def derived(rows):
    """Each still reads the shards."""
    return [
        rows,
        rows.select(range(25, 30)),
        rows.shuffle(seed=0),
        rows.filter(lambda step: step > 3, input_columns="frame_index"),
        rows.select_columns([HEAD]).with_format("numpy"),
        datasets.concatenate_datasets([rows, rows]),
    ]


@pytest.mark.slow
def test_rows_reach_a_worker_whole_and_nothing_is_written_into_the_dataset(recall, file_system):
    before = digests(recall.out)
    for _ in range(2):  # the second time, the cache is there
        for rows in derived(load_dataset(recall.out / NAME, split="train")):
            sent = pickle.dumps(rows)
            assert len(sent) < 50_000
            assert read_code(pickle.loads(sent)[-1][HEAD]) == read_code(rows[-1][HEAD])
            assert (len(pickle.loads(sent)), pickle.loads(sent).features) == (len(rows), rows.features)
    assert digests(recall.out) == before


@pytest.mark.slow
def test_rows_that_reach_a_worker_after_a_reconversion_are_refused(source, out, file_system):
    convert(source, out, to="arrow")
    rows = load_dataset(out / NAME, split="train", episodes=[0, 1])
    sent = [pickle.dumps(each) for each in (*derived(rows), pickle.loads(pickle.dumps(rows)))]
    convert(source, out, to="arrow")
    assert len(pickle.loads(sent[0])) == 41  # the same bytes are no change
    episode_file(source, 0).unlink()
    convert(source, out, to="arrow", overwrite=True)
    for each in (*sent, pickle.dumps(rows)):
        with pytest.raises(DataError, match="changed since it was loaded"):
            pickle.loads(each)
    assert read_code(copy.deepcopy(rows)[0][HEAD])[0] == 0  # this process still maps what it read


def test_a_split_and_a_choice_of_episodes(recall):
    rows = load_dataset(recall.out / NAME, split="train", episodes=[2, 0])
    assert list(rows["episode_index"]) == [2] * 22 + [0] * 20
    assert rows.with_format("numpy")[0][HEAD].shape == (48, 64, 3)
    np.testing.assert_array_equal(rows[0]["action"], recall.episodes[2].vectors()[1])
    with pytest.raises(ValueError, match="choose from: train"):
        load_dataset(recall.out / NAME, split="test")
    with pytest.raises(ValueError, match="no episode 4; the dataset has 0 to 3"):
        load_dataset(recall.out / NAME, episodes=[4])


@pytest.mark.slow
def test_a_shard_that_was_cut_in_copying_is_refused(tmp_path, out):
    convert(write_collection(tmp_path / "c", recordings(1)), out, to="arrow")
    os.truncate(shard_path(out / NAME, 0), 1000)
    with pytest.raises(DataError, match=r"episode-000000\.arrow: holds 1,000 bytes"):
        load_dataset(out / NAME)
