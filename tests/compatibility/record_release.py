"""Records what a release promises: its public surface, and a tiny output of every kind of folder.

Run it once for each release, with that release's package first on the path:

    PYTHONPATH=RELEASE_CHECKOUT:. python -P tests/compatibility/record_release.py
"""

import json
import shutil
import tarfile
import tempfile
from pathlib import Path

from robomme_data.dataset.manifest import FORMAT
from tests.compatibility.surface import commands, python_names
from tests.fixtures.collections import write_collection
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.running import convert

HERE = Path(__file__).parent


def without_owner(member):
    member.uname = member.gname = ""
    return member


def record_output(folder):
    write_collection(folder / "recall", color="swapped", video=True)
    convert(folder / "recall", folder / "out", to="arrow,lerobot,lerobot-v21", preset="openpi,groot,mem0")
    (folder / "robomme").mkdir()
    write_robomme(folder / "robomme/record_dataset_VideoUnmask.h5", map(robomme_recording, range(2)))
    convert(folder / "robomme", folder / "out")
    with tarfile.open(HERE / f"format-{FORMAT}.tar.xz", "x:xz") as archive:
        archive.add(folder, ".", filter=without_owner)


if __name__ == "__main__":
    surface = {"python": python_names(), "commands": commands()}
    (HERE / "surface.json").write_text(json.dumps(surface, indent=1) + "\n")
    if not (HERE / f"format-{FORMAT}.tar.xz").exists():
        scratch = Path(tempfile.gettempdir(), f"format-{FORMAT}")
        record_output(scratch)
        shutil.rmtree(scratch)
