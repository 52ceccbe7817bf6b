"""What the LeRobot v2.1 folders have in common."""

import json

import numpy as np
import pytest

from robomme_data import load_analysis
from robomme_data.auditing.checks.leak_scan import is_policy_folder, scan_policy_folder
from robomme_data.storage.dataset import find_folders
from tests.fixtures.collections import episode_file
from tests.fixtures.recording import INSTRUCTION, read_code
from tests.running import NAME, convert, replace_key, run_command, video_path, with_row
from tests.storage.folders import EVERY_FOLDER, V21_SUFFIXES, episode_path, frames, read_json, rows, verify

HEAD = "observation.images.cam_head"
HEAD_KEYS = dict(
    zip(
        V21_SUFFIXES,
        [HEAD, "observation.images.cam_high", HEAD, "observation.image.head_camera"],
        strict=True,
    )
)


def test_every_folder_shares_one_encode(exported):
    assert exported.result.images == 2 * sum(episode.rows for episode in exported.episodes)
    original = video_path(exported.out / f"{NAME}_lerobot", 1)
    for suffix, key in HEAD_KEYS.items():
        assert episode_path(exported.out / f"{NAME}{suffix}", "video_path", 1, video_key=key).samefile(
            original
        )


def test_editing_one_folders_metadata_in_place_cannot_reach_another(exported):
    others = [path for path in exported.out.glob("[!.]*/**/*.*") if path.suffix != ".mp4"]
    assert {path.stat().st_nlink for path in others if path.is_file()} == {1}


@pytest.mark.parametrize(("suffix", "key"), HEAD_KEYS.items())
def test_the_metadata_describes_the_files(exported, suffix, key):
    folder = exported.out / f"{NAME}{suffix}"
    info = read_json(folder / "meta/info.json")
    tasks, episodes, stats = (
        [json.loads(line) for line in (folder / f"meta/{name}.jsonl").read_text().splitlines()]
        for name in ("tasks", "episodes", "episodes_stats")
    )
    assert (info["codebase_version"], info["total_videos"], info["total_chunks"]) == ("v2.1", 6, 1)
    assert tasks == [{"task_index": 0, "task": INSTRUCTION}]
    for index, episode in enumerate(exported.episodes):
        table = rows(folder, index)
        assert episodes[index] == {"episode_index": index, "tasks": [INSTRUCTION], "length": episode.rows}
        assert list(table) == [name for name, each in info["features"].items() if each["dtype"] != "video"]
        np.testing.assert_array_equal(stats[index]["stats"]["action"]["max"], np.stack(table.action).max(0))
        codes = list(map(read_code, frames(folder, index, key)))
        assert codes == [(index, "cam_head", step) for step in range(episode.rows)]
    assert f"| `{key}` |" in (folder / "README.md").read_text()


def test_only_the_labelled_folder_holds_answers(exported):
    analysis = load_analysis(exported.out)
    folders = {folder.path.name.removeprefix(NAME): folder for folder in find_folders(exported.out)}
    for suffix in V21_SUFFIXES:
        is_labelled = suffix.endswith("_labelled")
        assert is_policy_folder(folders[suffix]) != is_labelled
        assert bool(scan_policy_folder(folders[suffix], analysis)) == is_labelled
        assert ("holds the answers" in (folders[suffix].path / "README.md").read_text()) == is_labelled


@pytest.mark.slow
def test_verify_compares_each_folder_with_the_source(short_source, out):
    images = convert(short_source, out, **EVERY_FOLDER).images
    result = verify(out, short_source)
    assert (result.problems, result.frames) == ([], 6 * images)
    replace_key(episode_file(short_source, 0), "action/left_ee_joint_states", with_row(3, 0.123))
    problems = verify(out, short_source).problems
    assert {problem.cause for problem in problems} == {"differs from the source at frame 3"}
    assert {problem.file.parents[2].name for problem in problems} >= {NAME + each for each in V21_SUFFIXES}


@pytest.mark.slow
def test_the_command_takes_every_flag(short_source, out):
    flags = "--to lerobot-v21 --preset mem0 --fps 30 --video-codec h264 --crf 25 --workers 1"
    printed = run_command("convert", short_source, out, *flags.split()).stdout
    assert f'load_windows("{NAME}")' in printed
    video = read_json(out / f"{NAME}_mem0_labelled/meta/info.json")["features"][HEAD_KEYS["_mem0_labelled"]]
    assert (video["info"]["video.fps"], video["info"]["video.crf"]) == (30, 25)
