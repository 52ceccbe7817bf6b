"""A kill while the trainers' folders are put in place."""

import shutil
import subprocess
import sys

from tests.pipeline.conversion.test_faults import DIE_AT
from tests.running import convert, digests, manifest
from tests.storage.folders import EVERY_FOLDER


def test_a_killed_run_leaves_no_folder_half_loadable_and_resumes_without_encoding(source, tmp_path):
    convert(source, tmp_path / "start")
    script = DIE_AT.replace("convert(source, out,", f"convert(source, out, **{EVERY_FOLDER},")

    def run_until(change):
        out = shutil.copytree(tmp_path / "start", tmp_path / f"out{change}")
        return out, subprocess.run(
            [sys.executable, "-c", script, source, out, str(change)], capture_output=True
        )

    clean, finished = run_until(0)
    unfinished = []
    for share in (0.55, 0.75, 0.95):
        out, killed = run_until(int(share * int(finished.stdout)))
        assert killed.returncode == -9
        for folder in out.glob("[!.]*"):
            unfinished += [folder] * (not manifest(folder)["finished"])
            if (folder / "meta/info.json").exists():
                assert all((folder / name).exists() for name in manifest(folder)["files"])
        assert convert(source, out, **EVERY_FOLDER).images == 0
        assert digests(out) == digests(clean)
    assert unfinished
