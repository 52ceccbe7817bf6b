"""Collections as they arrive from laptops, editors and caches give what clean ones give."""

import json
import shutil

import datasets
import pandas as pd
import pytest

from robomme_data import load_analysis, load_windows
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.fixtures.recording import Recording, read_code
from tests.running import NAME, convert, digests, images, policy_digests, replace_key, shard


def resave(encoding="utf-8", newline="\n", reverse=False):
    def change(root):
        plain_texts = [root / "seed.txt"] if encoding.startswith("utf-8") else []
        for path in [*root.rglob("*.json"), *plain_texts]:
            text = path.read_text()
            if path.suffix == ".json":
                text = json.dumps(
                    json.loads(text, object_pairs_hook=lambda pairs: dict(pairs[:: -1 if reverse else 1])),
                    indent=1,
                )
            path.write_bytes((text + "\n").replace("\n", newline).encode(encoding))

    return change


def seeds(text):
    def change(root):
        (root / "seed.txt").write_text(text)

    return change


def other_suffixes(root):
    episode_file(root, 0).rename(episode_file(root, 0).with_suffix(".h5"))
    episode_file(root, 1).rename(episode_file(root, 1).with_suffix(".HDF5"))


def litter(root):
    for folder in (root, root / "data", root / "instruction", root / "__MACOSX/data", root / "_traj_data"):
        folder.mkdir(parents=True, exist_ok=True)
        for name in (
            ".DS_Store",
            "._episode_0000000.hdf5",
            "._episode_0000000.json",
            "Thumbs.db",
            "episode0.pkl",
        ):
            (folder / name).write_bytes(b"\0\5\x16\7")


def hub_cache(root):
    blobs = root.parent / "blobs"
    blobs.mkdir()
    for index, path in enumerate([path for path in root.rglob("*") if path.is_file()]):
        path.symlink_to(path.rename(blobs / f"{index:040x}"))


def read_only(root):
    for path in (*root.rglob("*"), root):
        path.chmod(0o555 if path.is_dir() else 0o444)


def linked_in_a_circle(root):
    (root / "data" / "again").symlink_to(root)


CHANGES = {
    "bom": resave("utf-8-sig"),
    "crlf": resave(newline="\r\n"),
    "utf-16": resave("utf-16", "\r\n"),
    "utf-16-be without a mark": resave("utf-16-be"),
    "keys reversed": resave(reverse=True),
    "seeds by line": seeds("100\r\n101\r\n102\r\n"),
    "seeds by comma": seeds("100, 101,102"),
    "spare seeds": seeds("100 101 102 103 104 "),
    **{
        change.__name__: change
        for change in (other_suffixes, litter, hub_cache, read_only, linked_in_a_circle)
    },
}


def assert_same_result(out, clean):
    assert policy_digests(out) == policy_digests(clean)
    ours, theirs = load_analysis(out), load_analysis(clean)
    pd.testing.assert_frame_equal(*(each.episodes.drop(columns="source_file") for each in (ours, theirs)))
    pd.testing.assert_frame_equal(ours.segments, theirs.segments)


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_resaved_collection_gives_the_clean_result(source, out, clean_output, change):
    change(source)
    before = digests(source)
    assert convert(source / "data", out).notices == []
    assert_same_result(out, clean_output)
    assert digests(source) == before


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["my data [v2] (copy)", "данные 数据", "a'b%20c:d"])
def test_any_folder_name_serves_as_source_and_as_output(source, tmp_path, clean_output, folder):
    convert(shutil.move(source, tmp_path / folder / folder), tmp_path / folder / "out")
    assert_same_result(tmp_path / folder / "out", clean_output)
    assert (
        read_code(
            load_windows(tmp_path / folder / "out" / f"{NAME}_lerobot")[3]["observation.images.cam_head"]
        )[2]
        == 3
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "name"),
    [("my data [v2]", "my data _v2_"), ("a$HOME", "a_HOME"), ("данные (数据)", "данные (数据)")],
)
def test_a_folders_name_becomes_a_name_that_datasets_loads(tmp_path, out, monkeypatch, folder, name):
    source = write_collection(tmp_path / folder, recordings(1, instruction="Lift it."), sidecars=False)
    assert convert(source, out, to="arrow").datasets[0].name == name
    monkeypatch.chdir(out)
    assert len(datasets.load_dataset(name)["train"]) == 20


def test_gaps_are_joined_on_the_number(tmp_path, out):
    source = write_collection(tmp_path / "c", recordings(6))
    for number in (0, 2, 3):
        episode_file(source, number).unlink()
    assert any("no file for its entry on episode 0,2-3" in notice for notice in convert(source, out).notices)
    episodes = load_analysis(out).episodes
    assert episodes[["episode_index", "source_episode", "seed"]].to_numpy().tolist() == [
        [0, 1, 101],
        [1, 4, 104],
        [2, 5, 105],
    ]
    assert list(episodes.cue_order) == [Recording(number).cue_order for number in (1, 4, 5)]
    assert [read_code(images(shard(out / NAME, index))[0])[0] for index in range(3)] == [1, 4, 5]


@pytest.mark.slow
def test_an_empty_sidecar_is_told(source, out):
    (source / "seed.txt").write_text("")
    assert convert(source, out, to="arrow").notices == [f"{source / 'seed.txt'}: no entry for episode 0-2."]


def test_one_file_still_finds_its_sidecars(source, out):
    assert convert(episode_file(source, 2), out).notices == []
    assert load_analysis(out).episodes[["seed", "cue_order"]].iloc[0].tolist() == [
        102,
        Recording(2).cue_order,
    ]


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["native", "converted", "classic"])
def test_instructions_in_any_script(tmp_path, out, layout):
    instruction = "记住颜色顺序 — تذكر الترتيب 🟥"
    convert(write_collection(tmp_path / "c", recordings(1, instruction=instruction), layout=layout), out)
    assert load_windows(out / NAME)[0]["task"] == instruction
    assert list(pd.read_parquet(out / f"{NAME}_lerobot/meta/tasks.parquet").index) == [instruction]


@pytest.mark.slow
@pytest.mark.parametrize("stored", ["[]", '[""]', None])
def test_an_empty_instruction_list_falls_back_on_the_task_name(tmp_path, out, stored):
    source = write_collection(tmp_path / "stack_two_bowls", recordings(1), sidecars=False)
    replace_key(episode_file(source, 0), "instructions", lambda _: stored)
    assert any("has no instruction" in notice for notice in convert(source, out, to="arrow").notices)
    assert load_windows(out)[0]["task"] == "stack two bowls"
