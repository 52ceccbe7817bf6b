"""Each recipe, from its source to the stand-in Hub, on generated data."""

import io
import os
import runpy
import subprocess
import sys
import tarfile
from contextlib import redirect_stderr, suppress
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.fixtures.collections import edit_json, recordings, write_collection
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.running import NAME

ROOT = Path(__file__).parents[2]


@pytest.fixture
def build(client, user):
    """In the client's process, which has its imports behind it. Gives what the recipe wrote to stderr."""

    def run(recipe, source, *flags):
        script = str(ROOT / f"builders/{recipe}.py")
        words = [script, str(source), "out", user, "--workers", "1", *flags]

        def as_a_script():
            with (
                patch.object(sys, "argv", words),
                patch.object(sys, "path", [str(ROOT / "builders"), *sys.path]),
                redirect_stderr(io.StringIO()) as log,
                suppress(SystemExit),
            ):
                runpy.run_path(script, run_name="__main__")
                return True, log.getvalue()
            return False, log.getvalue()

        succeeded, log = client(as_a_script)
        assert succeeded, log
        return log

    return run


def steps(log):
    return [line.split()[2] for line in log.splitlines() if line.startswith("$ robomme-data")]


def has_prose(repo, recipe):
    return (ROOT / f"cards/{recipe}.md").read_bytes() in repo.files()["README.md"]


def test_recall_from_a_hub_id(source, hub, build, user):
    hub.add_folder(f"{user}/raw", source)
    log = build(NAME, f"{user}/raw", "--episodes", "0-1", "--license", "mit", "--with-analysis")
    assert steps(log) == ["convert", "verify", "audit", "publish"]
    assert "data/episode_0000002.hdf5" not in hub.downloaded(f"{user}/raw")
    for suffix in ("", "_lerobot", "_analysis"):
        repo = hub.repos[f"{user}/{NAME}{suffix}"]
        assert has_prose(repo, NAME)
        assert b"license: mit\n" in repo.files()["README.md"]
        assert repo.private


def test_rmbench_from_a_local_tree(tmp_path, hub, build, user):
    for task in ("swap_T", "press_button"):
        root = tmp_path / "data" / task / "demo_clean"
        write_collection(root, recordings(2, instruction=f"Do {task}."), layout="classic")
        edit_json(root / "scene_info.json", dict.clear)  # RMBench's own tasks store no answer there
    build("rmbench", tmp_path / "data", "--to", "arrow", "--public")
    assert sorted(hub.repos) == [f"{user}/press_button", f"{user}/swap_T"]
    assert all(has_prose(repo, "rmbench") and not repo.private for repo in hub.repos.values())


def test_robomme_from_archives_on_the_hub(tmp_path, hub, build, user):
    file = tmp_path / "record_dataset_VideoUnmask.h5"
    write_robomme(file, [robomme_recording(0), robomme_recording(1)])
    (tmp_path / "release").mkdir()
    with tarfile.open(tmp_path / f"release/{file.name}.tar.xz", "w:xz", preset=0) as archive:
        archive.add(file, f"../{file.name}")
    hub.add_folder(f"{user}/release", tmp_path / "release")
    build("robomme", f"hf://datasets/{user}/release", "--to", "arrow")
    assert (tmp_path / "out_source" / file.name).read_bytes() == file.read_bytes()
    assert has_prose(repo := hub.repos[f"{user}/VideoUnmask"], "robomme")
    assert b"@article{dai2026robomme" in repo.files()["README.md"]


def test_a_recipe_does_not_put_its_prose_on_another_task(source, hub, hub_environment):
    command = [
        sys.executable,
        ROOT / "builders/rmbench.py",
        source,
        "out",
        "me",
        "--to",
        "arrow",
        "--workers",
        "1",
    ]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | hub_environment)
    assert result.returncode == 2
    assert "does not describe" in result.stderr
    assert not hub.requests
