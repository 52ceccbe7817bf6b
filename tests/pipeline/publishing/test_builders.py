"""Each recipe, from its source to the stand-in Hub, on generated data."""

import io
import os
import runpy
import subprocess
import sys
from contextlib import redirect_stderr
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from tests.fixtures.archives import pack, pack_files
from tests.fixtures.collections import edit_json, recordings, write_collection
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.running import COMMAND, NAME, run_command

ROOT = Path(__file__).parents[3]


pytestmark = pytest.mark.slow


def step_in_this_process(command):
    """Stands in for `Popen`, since a start takes longer than a step on this data."""
    assert command[: len(COMMAND)] == COMMAND
    return SimpleNamespace(returncode=run_command(*command[len(COMMAND) :]).returncode)


@pytest.fixture
def build(client, user):
    """In the client's process, which has its imports behind it. Gives what the recipe wrote to stderr."""

    def run(recipe, source, *flags, expect=0):
        script = str(ROOT / f"builders/{recipe}.py")
        words = [script, str(source), "out", user, "--workers", "1", *flags]

        def as_a_script():
            with (
                patch.object(sys, "argv", words),
                patch.object(sys, "path", [str(ROOT / "builders"), *sys.path]),
                patch("recipe.subprocess", SimpleNamespace(Popen=step_in_this_process)),
                redirect_stderr(io.StringIO()) as log,
            ):
                try:
                    runpy.run_path(script, run_name="__main__")
                except SystemExit as ending:
                    return ending.code, log.getvalue()
            return 0, log.getvalue()

        exit_code, log = client(as_a_script)
        assert exit_code == expect, log
        return log

    return run


def steps(log):
    return [line.split()[2] for line in log.splitlines() if line.startswith("$ robomme-data")]


def has_prose(repo, recipe):
    return (ROOT / f"cards/{recipe}.md").read_bytes() in repo.files()["README.md"]


def test_recall_from_a_hub_id(small, hub, build, user):
    hub.add_folder(f"{user}/raw", small.source)
    log = build(NAME, f"{user}/raw", "--episodes", "0-1", "--license", "mit", "--with-analysis")
    assert steps(log) == ["convert", "verify", "audit", "convert", "publish"]
    assert "data/episode_0000002.hdf5" not in hub.downloaded(f"{user}/raw")
    for suffix in ("", "_lerobot", "_analysis"):
        repo = hub.repos[f"{user}/{NAME}{suffix}"]
        assert has_prose(repo, NAME)
        assert b"## What the audit found" in repo.files()["README.md"]
        assert b"license: mit\n" in repo.files()["README.md"]
        assert repo.private


def test_rmbench_from_its_tree_of_archives_on_the_hub(tmp_path, hub, build, user):
    tasks = ["classify_blocks", "press_button"]
    for task in tasks:
        root = write_collection(
            tmp_path / task, recordings(2, cameras=("cam_head",), instruction=f"Do {task}.")
        )
        edit_json(root / "scene_info.json", dict.clear)  # RMBench's own tasks store no answer there
        pack(root, tmp_path / f"release/data/{task}/demo_clean.zip", f"{task}/aloha_agilex")
    hub.add_folder("authors/RMBench", tmp_path / "release")
    build("rmbench", "hf://datasets/authors/RMBench/data", "--to", "arrow", "--public")
    del hub.repos["authors/RMBench"]
    assert sorted(hub.repos) == [f"{user}/{task}" for task in tasks]
    assert all(has_prose(repo, "rmbench") and not repo.private for repo in hub.repos.values())


def test_one_task_of_robomme_from_archives_on_the_hub(tmp_path, hub, build, user):
    for task in ("VideoUnmask", "BinFill"):
        write_robomme(file := tmp_path / f"record_dataset_{task}.h5", map(robomme_recording, range(2)))
        pack_files({file.name: file}, tmp_path / f"release/{file.name}.tar.xz")
    hub.add_folder(f"{user}/release", tmp_path / "release")
    build("robomme", f"hf://datasets/{user}/release", "--to", "arrow", "--task", "VideoUnmask")
    assert hub.downloaded(f"{user}/release") == {"record_dataset_VideoUnmask.h5.tar.xz"}
    assert sum(request.startswith("GET") and request.endswith(".xz") for request in hub.requests) == 1
    assert has_prose(repo := hub.repos[f"{user}/VideoUnmask"], "robomme")
    assert b"@article{dai2026robomme" in repo.files()["README.md"]


def test_a_recipe_does_not_put_its_prose_on_another_task(small, hub, build):
    assert "does not describe" in build("rmbench", small.source, "--to", "arrow", expect=2)
    assert not hub.requests


def test_a_failed_step_ends_the_recipe_with_its_exit_code(small, hub_environment):
    command = [sys.executable, ROOT / "builders/rmbench.py", small.source, "out", "me", "--no-such-flag"]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | hub_environment)
    assert (result.returncode, steps(result.stderr)) == (2, ["convert"])
