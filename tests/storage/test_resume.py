"""A kill while the trainers' folders are put in place."""

import shutil

import pytest

from tests.running import convert, digests, manifest, run_python
from tests.storage.folders import EVERY_FOLDER

# One process imports the converter, and forks a child for each run. The first run counts its file operations.
KILL_MIDWAY = """
import os, signal, sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context
from robomme_data import convert
import robomme_data.pipeline.targets, robomme_data.core.media.video, jinja2, pandas

context = get_context("fork")
operations = context.RawValue("i")

def convert_until(out, last_operation):
    def count(event, arguments):
        if event in ("os.rename", "os.remove", "os.link") and str(arguments[0]).startswith(out):
            operations.value += 1
            if operations.value == last_operation:
                os.kill(os.getpid(), signal.SIGKILL)

    operations.value = 0
    sys.addaudithook(count)
    convert(SOURCE, out, executor=ThreadPoolExecutor(1), **OPTIONS)

def run(out, last_operation):
    child = context.Process(target=convert_until, args=(out, last_operation))
    child.start()
    child.join()
    return child.exitcode

assert run(CLEAN, None) == 0
total = operations.value
for out, share in KILLED.items():
    assert run(out, int(share * total)) == -signal.SIGKILL
"""


@pytest.mark.slow
def test_a_killed_run_leaves_no_folder_half_loadable_and_resumes_without_encoding(short_source, tmp_path):
    convert(short_source, tmp_path / "clean")
    killed = {
        shutil.copytree(tmp_path / "clean", tmp_path / f"{share}"): share for share in (0.55, 0.75, 0.95)
    }
    settings = {
        "SOURCE": str(short_source),
        "OPTIONS": EVERY_FOLDER,
        "CLEAN": str(tmp_path / "clean"),
        "KILLED": {str(out): share for out, share in killed.items()},
    }
    run_python(f"globals().update({settings!r})\n{KILL_MIDWAY}")

    unfinished = []
    for out in killed:
        for folder in out.glob("[!.]*"):
            if not manifest(folder)["finished"]:
                unfinished.append(folder)
            if (folder / "meta/info.json").exists():
                assert all((folder / name).exists() for name in manifest(folder)["files"])
        assert convert(short_source, out, **EVERY_FOLDER).images == 0
        assert digests(out) == digests(tmp_path / "clean")
    assert unfinished
