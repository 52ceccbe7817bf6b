"""With several tasks, a command prints a row for each, and says everything else once."""

# ruff: noqa: F811 - The fixtures of the stand-in Hub are imported.

import json

import pytest

from tests.fixtures.collections import recordings, write_collection
from tests.pipeline.publishing.conftest import (  # noqa: F401
    client,
    client_process,
    hub,
    hub_environment,
    running_hub,
    user,
)
from tests.running import run_command

pytestmark = pytest.mark.slow

TASKS = [f"task_{number}" for number in range(5)]


def split_lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def count_lines_of_each_task(text):
    return {sum(task in line for line in text.splitlines()) for task in TASKS[1:]}


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    """Five tasks without sidecars, and what converting them printed."""
    folder = tmp_path_factory.mktemp("tasks")
    for number, task in enumerate(TASKS):
        episodes = recordings(1, captures=9 + number, cameras=("cam_head",), instruction=f"Do {number}.")
        write_collection(folder / "source" / task / "demo_clean", episodes, sidecars=False)
    printed = run_command("convert", folder / "source", folder / "out", "--license", "mit")
    return folder, printed


@pytest.fixture(autouse=True)
def _work_beside_the_tasks(tasks, monkeypatch, _own_home):
    monkeypatch.chdir(tasks[0])


def test_convert(tasks):
    _, printed = tasks
    lines = split_lines(printed.stdout)
    assert lines[0] == "dataset episodes rows cameras size colour order"
    assert lines[2].startswith("task_1 1 9 1 ")
    assert count_lines_of_each_task(printed.stdout) == {1}
    assert sum("NAME_analysis" in line and "the answers" in line for line in lines) == 1
    (notice,) = printed.stderr.splitlines()
    assert "and 4 more: no sidecar" in notice

    result = json.loads(run_command("convert", "source", "out", "--json").stdout)
    assert len(result["notices"]) == len(TASKS)


def test_a_refusal_names_every_dataset_and_its_cause_once():
    printed = run_command("convert", "source", "out", "--fps", 7, "--json", expect=1)
    assert printed.stderr.count("Pass --overwrite") == 1
    assert count_lines_of_each_task(printed.stderr) == {1}
    assert len(json.loads(printed.stdout)["problems"]) == len(TASKS)


@pytest.mark.parametrize("path", ["source", "out"])
def test_inspect(path):
    printed = run_command("inspect", path)
    assert printed.stdout.count("cam_head 64x48") == 1
    assert count_lines_of_each_task(printed.stdout) == {1}
    assert len(printed.stderr.splitlines()) == (path == "source")
    assert run_command("inspect", path, "--details").stdout.count("vision/cam_head/colors") == len(TASKS)


def test_verify_names_the_folders_of_other_sources_once():
    printed = run_command("verify", "out", "--source", "source/task_0")
    assert len(printed.stdout.splitlines()) == 1
    (notice,) = printed.stderr.splitlines()
    assert "more: came from another source" in notice


def test_embed_prints_a_line_that_runs(tmp_path):
    printed = run_command("embed", "out", "--encoder", "resize", "--image-size", 8, "--out", tmp_path)
    lines = split_lines(printed.stdout)
    assert lines[0].endswith("task_0_features_resize and 4 more folders")
    names = {}
    exec(f"{lines[-2]}\nwindows = {lines[-1]}", names)
    assert len(names["windows"]) == 8


def test_a_dry_run_lists_files_only_when_asked():
    summary = run_command("publish", "out", "me", "--dry-run").stdout
    assert "episode-000000.arrow" not in summary
    assert split_lines(summary)[2].startswith("task_1 2 ")
    assert summary.count("/datasets/me/NAME_lerobot") == summary.count("--with-analysis") == 1

    assert "episode-000000.arrow" not in run_command("publish", "out/task_0", "me", "--dry-run").stdout
    listing = run_command("publish", "out", "me", "--dry-run", "--list-files").stdout
    assert listing.count("episode-000000.arrow") == len(TASKS)


def test_an_upload_counts_the_changes_of_each_dataset(tasks, hub, client, user):
    out = tasks[0] / "out"
    lines = split_lines(client(lambda: run_command("publish", out, user).stdout))
    assert lines[0] == "dataset repositories files size added or changed removed"
    name, _, files, _, _, changed, removed = lines[2].split()
    assert (name, changed, removed) == ("task_1", files, "0")
    assert sum(line.startswith(f"{hub.url}/datasets/{user}/NAME_lerobot 5 private") for line in lines) == 1
