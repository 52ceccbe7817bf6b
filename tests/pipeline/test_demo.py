import json
import re
import shlex
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from robomme_data import DataError, UsageError, demo, embed, load_analysis, load_dataset, load_windows
from robomme_data.auditing.checks.balance.check import _AUDIT_TESTS, _MIN_POWER
from robomme_data.auditing.checks.visibility.frames import _shrink_frames
from robomme_data.auditing.checks.visibility.sampling import _find_flashes
from robomme_data.pipeline.demo.collection import DemoSettings, draw_collection
from robomme_data.pipeline.demo.demo import SMALL_SIZE
from tests.fixtures.collections import edit_json
from tests.running import NAME, convert, digests, images, run_command, shard

pytestmark = pytest.mark.filterwarnings("ignore:.*synthetic")

SMALL = {"episodes": 1, "cameras": ("cam_head",), "height": 48, "width": 64}
SHORT = "demo_clean_chore0"


def draw(root, **settings):
    with ThreadPoolExecutor(1) as executor:
        draw_collection(root, DemoSettings(**SMALL | {"speed": 14} | settings), executor=executor)
    return root


def run_demo(**arguments):
    with ThreadPoolExecutor(1) as executor:
        return demo(executor=executor, **arguments)


@pytest.fixture
def without_figures(monkeypatch):
    """The page's figures take longer than the rest of a short demo."""
    monkeypatch.setattr("robomme_data.auditing.page._plan_figures", lambda *_: [])


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    """The folder in which the command drew one episode, and what it printed."""
    folder = tmp_path_factory.mktemp("typed")
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # as Python does outside pytest
        patch.chdir(folder)
        patch.setenv("XDG_STATE_HOME", str(folder / "state"))
        result = run_command("demo", "my demo", "--episodes", 1)
    return folder, result.stderr + result.stdout


def test_the_demo_prints_its_point_and_its_report(typed):
    folder, printed = typed
    assert len(printed.splitlines()) <= 30
    assert re.search(r"repeat their order 2,3\d\d steps \(15\d s\) later", printed)
    assert "A 60-second window never sees the cue at that time (0 of 1 episode)." in printed
    assert "FrameSamp(frames=32) always sees the cue at that time (1 of 1 episode), but only in" in printed
    assert "Does it need memory? Undecided" in printed
    (page,) = re.findall(r"The report, with pictures, is (.*)\.", printed)
    assert "data:image/" in (folder / page).read_text()


def test_the_frames_show_the_answer_and_then_a_shutter(typed):
    out = typed[0] / "my demo/out"
    with pytest.warns(UserWarning, match="synthetic"):
        rows, analysis = load_dataset(out, split="train"), load_analysis(out)
    last_cue, first_shutter = rows[65:67]["observation.images.cam_head"]
    tiles = [("red", "green", "blue")[np.argmax(last_cue.getpixel((x, 7)))] for x in (23, 32, 41)]
    assert tiles == analysis.episodes.cue_order[0]
    assert np.ptp(first_shutter.getpixel((23, 7))) < 20  # gray


@pytest.mark.slow
def test_the_last_three_lines_load_the_dataset(typed):
    folder, printed = typed
    change_folder, start_python, code = [line.strip() for line in printed.splitlines()[-3:]]
    assert code.endswith(f'load_dataset("{NAME}")')
    command = f"{change_folder} && {start_python} -i"
    result = subprocess.run(
        command, shell=True, input=f"{code}\n", cwd=folder, capture_output=True, text=True
    )
    assert "observation.images.cam_head" in result.stdout, result.stderr
    assert Path(shlex.split(change_folder)[1]) == Path("my demo/out")


@pytest.mark.slow
@pytest.mark.usefixtures("without_figures")
def test_what_the_windows_see_is_measured():
    printed = run_command("demo", "--episodes", 1, "--config", SHORT).stdout
    assert "A 60-second window always sees the cue at that time (1 of 1 episode)." in printed


def test_the_default_has_enough_scenes_for_the_weakest_test():
    first_slots = []
    for seed in range(SMALL_SIZE.episodes):
        script = replace(SMALL_SIZE, config=SHORT).write_script(seed)
        first_slots.append(script.color_slots[script.cue_order[0]])
    assert _AUDIT_TESTS.test_evenness(first_slots, range(3)).power >= _MIN_POWER


def test_nothing_flashes_in_the_cleanup_so_the_audit_can_call_it_hidden(typed):
    frames = np.stack(images(shard(typed[0] / f"my demo/out/{NAME}", 0).slice(0, 600)))
    assert not _find_flashes(_shrink_frames(frames), spacing=31).any()


@pytest.mark.slow
@pytest.mark.usefixtures("without_figures")
def test_the_demo_does_not_take_the_name_of_a_real_dataset(source, tmp_path):
    assert run_demo(episodes=1).folder.name == NAME
    convert(source, tmp_path / "elsewhere")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(load_windows(NAME)) == 63


def test_the_demo_has_the_real_timeline():
    for seed in range(5):
        counts = [count for _, count in SMALL_SIZE.write_script(seed).segments]
        assert counts[0] == 66
        assert 2899 <= sum(counts) <= 2942
        assert 2330 <= sum(counts[1:-7]) <= 2378


@pytest.mark.slow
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
@pytest.mark.usefixtures("without_figures")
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
    assert dataset.rows == DemoSettings(config=SHORT).write_script(0).frame_count - 1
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


def test_a_page_that_the_user_wrote_is_refused_before_any_drawing(tmp_path):
    (tmp_path / "audit.html").write_text("mine")
    with pytest.raises(DataError, match="was not written by robomme-data"):
        demo(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["audit.html"]


@pytest.mark.slow
@pytest.mark.usefixtures("without_figures")
def test_a_demo_of_an_earlier_release_is_replaced_even_after_an_interruption(source, tmp_path):
    out = tmp_path / "demo/out"
    old_source = draw(tmp_path / "demo/source" / SHORT, config=SHORT, episodes=2)
    edit_json(old_source / ".robomme-demo.json", lambda settings: settings.pop("compact"))
    old = convert(old_source, out).datasets[0]
    embed(old.folders["arrow"], lambda frames: frames[:, 0, 0], name="corner")
    (old.folders["lerobot"] / "notes.txt").write_text("mine")
    real = convert(source, out, to="arrow").datasets[0].folders["arrow"]
    real_files = digests(real)

    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_demo(config=SHORT, episodes=1, drawing=interrupt)
    result = run_demo(config=SHORT, episodes=1)
    assert result.ok
    assert list(result.conversion.datasets[0].folders) == ["arrow", "analysis"]
    assert result.conversion.datasets[0].episodes == 1
    assert not list(old_source.glob("video/*"))
    assert not list(out.glob("*_features_*"))
    assert list(digests(old.folders["lerobot"])) == ["notes.txt"]
    assert digests(real) == real_files
    assert run_demo(config=SHORT, episodes=1).conversion.images == 0


@pytest.mark.usefixtures("without_figures")
def test_real_data_with_the_name_of_the_demo_is_never_replaced(source, tmp_path):
    draw(tmp_path / "demo/source" / SHORT, config=SHORT)
    convert(source, tmp_path / "demo/out", to="arrow", name="real")
    before = digests(tmp_path / "demo/out")
    with pytest.raises(DataError):
        run_demo(config=SHORT, episodes=1, name="real")
    assert digests(tmp_path / "demo/out") == before
