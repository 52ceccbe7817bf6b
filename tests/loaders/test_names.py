"""Finding a dataset by its name."""

import json
import shutil

import pytest

from robomme_data import DataError, load_analysis, load_dataset, load_windows
from tests.fixtures.collections import recordings, write_collection
from tests.running import NAME, convert, manifest, run_command


def convert_some(tmp_path, out, episodes):
    convert(write_collection(tmp_path / f"source{episodes}", recordings(episodes)), out, to="arrow")


def test_a_conversion_loads_by_name_from_anywhere(source, tmp_path):
    convert(source, tmp_path / "far" / "away")
    assert len(load_dataset(NAME, split="train")) == len(load_windows(NAME)) == 63
    assert len(load_analysis(NAME).episodes) == len(load_analysis(f"{NAME}_analysis").episodes) == 3
    assert len(load_windows(f"{NAME}_lerobot")) == len(load_windows(tmp_path / "far" / "away")) == 63


def test_nearer_places_come_first(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOMME_DATA_HOME", str(tmp_path / "home"))
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    for episodes, place in enumerate(("remembered", "home", "here/out", "here"), 1):
        convert_some(tmp_path, tmp_path / place, episodes)
        assert len(load_analysis(NAME).episodes) == len(load_windows(NAME).episodes) == episodes


def test_several_remembered_conversions_are_listed_until_one_is_left(tmp_path):
    convert_some(tmp_path, tmp_path / "first", 1)
    convert_some(tmp_path, tmp_path / "second", 2)
    with pytest.raises(DataError, match=r"several conversions.*first.*second"):
        load_windows(NAME)
    shutil.rmtree(tmp_path / "first")
    assert load_windows(NAME).episodes == [0, 1]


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


def test_a_newer_format_asks_for_an_upgrade(source, out):
    convert(source, out, to="arrow")
    (out / NAME / "robomme.json").write_text(json.dumps(manifest(out / NAME) | {"format": 99}))
    with pytest.raises(DataError, match=r"format 99.*Upgrade"):
        load_dataset(out / NAME)
