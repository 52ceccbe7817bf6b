"""Finding datasets by a name, an output folder or a glob."""

import json
import shutil

import pytest

from robomme_data import DataError, UsageError, load_analysis, load_dataset, load_windows
from robomme_data.storage.dataset import Dataset
from tests.fixtures.collections import edit_json, recordings, write_collection
from tests.running import NAME, convert, manifest, run_command


def convert_some(tmp_path, out, episodes):
    convert(write_collection(tmp_path / f"source{episodes}", recordings(episodes)), out, to="arrow")


def test_a_conversion_loads_by_name_from_anywhere(source, tmp_path):
    convert(source, tmp_path / "far" / "away")
    assert len(load_dataset(NAME, split="train")) == len(load_windows(NAME)) == 63
    assert len(load_analysis(NAME).episodes) == len(load_analysis(f"{NAME}_analysis").episodes) == 3
    assert len(load_windows(f"{NAME}_lerobot")) == len(load_windows(tmp_path / "far" / "away")) == 63


@pytest.mark.slow
def test_nearer_places_come_first(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOMME_DATA_HOME", str(tmp_path / "home"))
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    for episodes, place in enumerate(("remembered", "home", "here/out", "here"), 1):
        convert_some(tmp_path, tmp_path / place, episodes)
        assert len(load_analysis(NAME).episodes) == len(load_windows(NAME).episodes) == episodes


@pytest.mark.slow
def test_several_remembered_conversions_are_listed_until_one_is_left(tmp_path):
    convert_some(tmp_path, tmp_path / "first", 1)
    convert_some(tmp_path, tmp_path / "second", 2)
    with pytest.raises(DataError, match=r"several conversions.*first.*second"):
        load_windows(NAME)
    shutil.rmtree(tmp_path / "first")
    assert load_windows(NAME).episodes == [0, 1]


@pytest.mark.slow
def test_the_summary_gives_the_folder_where_the_name_would_not_do(source, tmp_path):
    convert_some(tmp_path, tmp_path / "first", 1)
    assert f'load_dataset("second/{NAME}")' in run_command("convert", source, "second").stdout


def test_a_miss_says_where_it_looked_and_what_to_run(tmp_path):
    (tmp_path / NAME).mkdir()  # of that name, but not ours
    with pytest.raises(FileNotFoundError) as failure:
        load_dataset(NAME)
    for hint in (str(tmp_path / "out"), "ROBOMME_DATA_HOME", "robomme-data convert"):
        assert hint in str(failure.value)


def test_a_folder_works_alone_under_another_name(recall, tmp_path):
    for suffix in ("", "_lerobot"):
        assert (
            len(
                load_windows(shutil.copytree(recall.out / f"{NAME}{suffix}", tmp_path / f"copy{len(suffix)}"))
            )
            == 213
        )


@pytest.mark.slow
def test_a_newer_format_asks_for_an_upgrade(source, out):
    convert(source, out, to="arrow")
    (out / NAME / "robomme.json").write_text(json.dumps(manifest(out / NAME) | {"format": 99}))
    with pytest.raises(DataError, match=r"format 99.*Upgrade"):
        load_dataset(out / NAME)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*synthetic demo data")
@pytest.mark.parametrize("load", [load_dataset, load_windows, load_analysis])
def test_synthetic_data_is_found_only_by_its_path_or_from_its_folder(source, tmp_path, monkeypatch, load):
    out = tmp_path / "demo/out"
    convert(source, out, to="arrow")
    for file in out.glob("*/robomme.json"):
        edit_json(file, lambda content: content["dataset"].update(synthetic=True))
    monkeypatch.setenv("ROBOMME_DATA_HOME", str(out))
    for place in (tmp_path, out.parent, source):
        monkeypatch.chdir(place)
        with pytest.raises(FileNotFoundError, match=f"demo/out/{NAME}.* is synthetic demo data"):
            load(NAME)
    load(out)
    load(out / NAME)
    monkeypatch.chdir(out)
    load(NAME)


@pytest.fixture(scope="module")
def two_tasks(tmp_path_factory):
    root = tmp_path_factory.mktemp("two_tasks")
    for name, episodes in (("push", recordings(3)[:2]), ("push_again", recordings(3)[2:])):
        source = write_collection(root / name, episodes)
        convert(source, root / "out", name=name, to="arrow,lerobot,lerobot-v21", preset="openpi")
    return root / "out"


def folders_read(windows):
    return [store.folder.path.name for store in windows._reader.episodes.stores]


@pytest.mark.slow
def test_a_glob_and_the_output_folder_give_each_dataset_once_from_its_best_folder(two_tasks):
    paths = sorted(two_tasks.glob("*"))
    assert len(paths) == 11  # five of each task, and the hidden one
    for source in (two_tasks, [two_tasks], paths, paths[::-1], [two_tasks, two_tasks / "push"]):
        windows = load_windows(source)
        assert folders_read(windows) == ["push", "push_again"]
        assert (len(windows), windows.tasks) == (63, {"push": [0, 1], "push_again": [2]})
    assert folders_read(load_windows(two_tasks.glob("*_lerobot*"))) == ["push_lerobot", "push_again_lerobot"]


@pytest.mark.slow
def test_a_list_of_different_datasets_keeps_its_order(two_tasks):
    assert folders_read(load_windows([two_tasks / "push_again", two_tasks / "push"])) == [
        "push_again",
        "push",
    ]


@pytest.mark.slow
def test_a_copy_of_a_sibling_is_the_same_dataset(two_tasks, tmp_path):
    copy = shutil.copytree(two_tasks / "push_lerobot", tmp_path / "copy")
    assert folders_read(load_windows([copy, two_tasks / "push"])) == ["push"]


@pytest.mark.slow
def test_labels_find_their_dataset_in_any_order(two_tasks):
    labels = [load_analysis(path) for path in sorted(two_tasks.glob("*_analysis"))]
    for given in (labels, labels[::-1]):
        assert "label.subtask" in load_windows(two_tasks, labels=given)[-1]
    with pytest.raises(UsageError, match="one for each dataset: push, push_again"):
        load_windows(two_tasks, labels=labels[0])


@pytest.mark.slow
def test_a_folder_without_its_video_demonstration_is_never_the_best(robomme, out):
    convert(robomme.source, out, to="lerobot,lerobot-v21")
    assert folders_read(load_windows(sorted(out.glob("*"), reverse=True))) == ["VideoUnmask_lerobot"]
    dataset = Dataset.find_around(load_analysis(out).folder)
    assert dataset.find_current(["lerobot-v21", "lerobot"]).kind == "lerobot"
