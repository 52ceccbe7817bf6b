"""Each recipe, run as its user would, on generated data."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.fixtures.collections import edit_json, recordings, write_collection
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.running import NAME

ROOT = Path(__file__).parents[2]


@pytest.fixture
def build(hub, hub_environment, user):
    def run(recipe, source, *flags, expect=0):
        command = [
            sys.executable,
            ROOT / f"builders/{recipe}.py",
            source,
            "out",
            user,
            "--workers",
            "1",
            *flags,
        ]
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | hub_environment)
        assert result.returncode == expect, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result.stderr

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


def test_a_recipe_does_not_put_its_prose_on_another_task(source, hub, build):
    assert "does not describe" in build("rmbench", source, "--to", "arrow", expect=2)
    assert not hub.requests
