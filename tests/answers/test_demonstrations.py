"""Phases of a task whose episodes start with a video demonstration."""

import h5py
import pytest

from robomme_data import FrameSamp, TokenDrop, audit, load_analysis
from robomme_data.auditing.checks.coverage.check import check_coverage
from robomme_data.auditing.task import list_tasks
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.running import convert

pytestmark = pytest.mark.slow

VIDEO_STEPS = 6


def converted(tmp_path, texts, cue, to="arrow"):
    """`texts` are the subgoals of two steps each. The fourth is the first after the video."""
    path = tmp_path / "record_dataset_Mine.h5"
    write_robomme(path, [robomme_recording(0, 2 * len(texts))], video_steps=VIDEO_STEPS)
    with h5py.File(path, "r+") as file:
        for step in range(2 * len(texts)):
            info = file[f"episode_0/timestep_{step}/info"]
            info["simple_subgoal"][()], info["is_subgoal_boundary"][()] = texts[step // 2], step % 2 == 0
    (tmp_path / "spec.toml").write_text(f'name = "Mine"\n[phases]\ncue = "{cue}"\nrecall = "pick"')
    convert(path, tmp_path / "out", to=to, task_spec=tmp_path / "spec.toml")
    return load_analysis(tmp_path / "out")


@pytest.mark.parametrize(
    ("texts", "cue", "cue_stop", "recall_start"),
    [
        (["show", "pick", "put", "pick", "put"], "show", 2, 6),
        (["show", "pick", "put", "reach", "pick", "put"], "show", 2, 8),
        (["wait", "pick", "pick", "pick", "put"], "pick", 6, 6),
    ],
)
def test_recall_starts_after_the_video_that_has_its_text(tmp_path, texts, cue, cue_stop, recall_start):
    analysis = converted(tmp_path, texts, cue)
    assert audit(tmp_path / "out").ok
    if cue_stop == VIDEO_STEPS:  # the figures must do without a gap
        assert analysis.plot_timeline(FrameSamp(2)).axes
        assert analysis.plot_film_strip(FrameSamp(2)).axes
    assert analysis.episodes.loc[0, ["cue_stop", "recall_start"]].tolist() == [cue_stop, recall_start]
    assert analysis.segments.query("phase == 'recall'")["start"].min() == recall_start


def test_checks_of_pixels_are_skipped_on_a_folder_without_the_demonstration(tmp_path):
    converted(tmp_path, ["show", "pick", "put", "pick", "put"], "show", to="lerobot-v21")
    report = audit(tmp_path / "out", html="page.html")
    assert report.ok
    (task,) = list_tasks(report.datasets[0].analysis)
    check_coverage(report.datasets[0], task, "declared", [TokenDrop()])
    assert "TokenDrop(tokens=512) could not be measured" in report.verdicts[-1].detail
    assert "does not hold the video demonstrations" in (tmp_path / "page.html").read_text()


def test_tables_that_put_the_recall_inside_the_video_are_read_from_its_end(tmp_path):
    analysis = converted(tmp_path, ["show", "pick", "put", "pick", "put"], "show")
    analysis.episodes["recall_start"] = 2  # as format 1 has it
    del analysis.folder.manifest.files["recalls.parquet"]
    assert analysis.timeline()["gap_frames"].tolist() == [VIDEO_STEPS - 2]
    assert analysis.smallest_cover(TokenDrop())
    strip = analysis.plot_film_strip(FrameSamp(2), TokenDrop())
    assert [cell.get_xlabel() for cell in strip.axes[:2]] == ["0 (cue)", str(VIDEO_STEPS)]
