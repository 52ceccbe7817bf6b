import json
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from robomme_data import DataError, UsageError, demo, load_analysis, load_dataset, load_windows
from robomme_data.pipeline.demo.collection import DemoSettings, draw_collection
from tests.running import NAME, convert, digests, run_command

SMALL = {"episodes": 1, "cameras": ("cam_head",), "height": 48, "width": 64}


def draw(root, **settings):
    with ThreadPoolExecutor(1) as executor:
        draw_collection(root, DemoSettings(**SMALL | {"speed": 14} | settings), executor=executor)
    return root


def tiles(frame):
    return [("red", "green", "blue")[np.argmax(frame.getpixel((x, 38)))] for x in (117, 160, 203)]


def test_the_demo_converts_shows_its_answer_and_says_that_it_is_synthetic():
    assert "Try next" in run_command("demo", "--episodes", 1, "--config", "demo_clean_chore0").stdout
    with pytest.warns(UserWarning, match="synthetic"):
        rows, analysis = load_dataset("demo/out", split="train"), load_analysis("demo/out")
    assert tiles(rows[65]["observation.images.cam_head"]) == analysis.episodes.cue_order[0]
    assert np.ptp(rows[66]["observation.images.cam_head"].getpixel((117, 36))) < 20  # the gray shutter


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*synthetic")
def test_the_demo_does_not_take_the_name_of_a_real_dataset(source, tmp_path):
    with ThreadPoolExecutor(1) as executor:
        assert demo(executor=executor, to="arrow", **SMALL).folder.name == NAME
    convert(source, tmp_path / "elsewhere")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(load_windows(NAME)) == 63


def test_full_size_has_the_real_timeline():
    for seed in range(5):
        counts = [count for _, count in DemoSettings(speed=1).write_script(seed).segments]
        assert counts[0] == 66
        assert 2899 <= sum(counts) <= 2942
        assert 2330 <= sum(counts[1:-7]) <= 2378


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*synthetic")
@pytest.mark.parametrize(
    ("config", "cue_start", "chores"),
    [("demo_clean_onset2", 44, 6), ("demo_clean_chore2", 0, 2), ("demo_clean_chore0", 0, 0)],
)
def test_the_control_configs(tmp_path, out, config, cue_start, chores):
    convert(draw(tmp_path / config, config=config), out, to="arrow")
    analysis = load_analysis(out / f"{NAME}_{config}")
    assert analysis.episodes[["cue_start", "cue_stop", "chore_blocks"]].iloc[0].tolist() == [
        cue_start,
        cue_start + 66,
        chores,
    ]
    assert (analysis.segments.phase == "cleanup").sum() == 4 * chores


def test_drawing_again_replaces_only_an_earlier_demo(source, tmp_path):
    draw(tmp_path / "drawn", episodes=2)
    assert digests(draw(tmp_path / "drawn", speed=20)) == digests(draw(tmp_path / "fresh", speed=20))
    assert list(json.loads((tmp_path / "drawn/scene_info.json").read_text())) == ["episode_0"]
    with pytest.raises(DataError, match="was not written by robomme-data"):
        draw(source)


@pytest.mark.slow
def test_the_function_draws_converts_and_audits_what_it_is_asked_for(tmp_path):
    stages = {"drawing": [], "converting": [], "auditing": []}
    progress = {stage: lambda *counts, calls=calls: calls.append(counts) for stage, calls in stages.items()}
    small = {"episodes": 1, "config": "demo_clean_chore0", "cameras": "cam_head", "height": 48, "width": 64}
    with ThreadPoolExecutor(1) as executor:
        result = demo(
            "here", full_size=True, name="small", to="lerobot", executor=executor, **small, **progress
        )
    assert (result.source.resolve(), result.folder, result.ok) == (
        tmp_path / "here/source/demo_clean_chore0",
        tmp_path / "here/out/small_lerobot",
        True,
    )
    [dataset] = result.conversion.datasets
    assert (dataset.episodes, dataset.cameras) == (1, ["cam_head"])
    assert dataset.rows == len(DemoSettings(config="demo_clean_chore0", speed=1).write_script(0).scenes) - 1
    with pytest.warns(UserWarning, match="synthetic"):
        assert load_windows(result.folder)[0]["observation.images.cam_head"].shape == (48, 64, 3)
    assert all(done == total > 0 for done, total in (calls[-1] for calls in stages.values()))


@pytest.mark.parametrize(
    "wrong",
    [{"episodes": 0}, {"config": "x"}, {"cameras": ["x"]}, {"height": 0}, {"to": "x"}, {"workers": 0}],
)
def test_a_wrong_argument_is_refused_before_any_drawing(tmp_path, wrong):
    with pytest.raises(UsageError, match=next(iter(wrong)).rstrip("s")):
        demo(**wrong)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*synthetic")
def test_a_second_demo_with_fewer_episodes_replaces_the_first():
    small = {"config": "demo_clean_chore0", "cameras": "cam_head", "height": 48, "width": 64, "to": "arrow"}
    with ThreadPoolExecutor(1) as executor:
        results = [demo(episodes=count, executor=executor, **small) for count in (2, 1)]
    assert [result.conversion.datasets[0].episodes for result in results] == [2, 1]
