"""Records what a release promises: its public surface, and a tiny copy of all that users store.

Run it once for each release, in an environment with torch, with that release's package first on the path:

    PYTHONPATH=RELEASE_CHECKOUT:. python -P tests/compatibility/record_release.py
"""

import json
import shutil
import tarfile
import tempfile
from pathlib import Path

from robomme_data import embed
from robomme_data.storage.manifest import FORMAT
from tests.compatibility import stored
from tests.compatibility.surface import commands, python_names
from tests.fixtures.collections import write_collection
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.running import convert

HERE = Path(__file__).parent


def without_owner(member):
    member.uname = member.gname = ""
    return member


def record_output(folder):
    out = folder / "out"
    write_collection(folder / "recall", color="swapped", video=True)
    convert(folder / "recall", out, to="arrow,lerobot,lerobot-v21", preset="openpi,groot,mem0")
    (folder / "robomme").mkdir()
    write_robomme(folder / "robomme/record_dataset_VideoUnmask.h5", map(robomme_recording, range(2)))
    convert(folder / "robomme", out, to="arrow,lerobot,lerobot-v21", preset="openpi,groot")
    for name in stored.DATASETS:
        embed(out / name, stored.bits, name="bits")
        embed(out / name, "resize", name="resized", image_size=(24, 32))

    buffer = stored.load_buffer_windows(out).buffer(encoder=stored.bits)
    (folder / "buffer.json").write_text(buffer.to_json())
    expected = {"samples": stored.summarize_samples(out), "actions": stored.run_baseline(out, folder / "run")}
    (folder / "expected.json").write_text(json.dumps(expected, indent=1))
    with tarfile.open(HERE / f"format-{FORMAT}.tar.xz", "x:xz") as archive:
        archive.add(folder, ".", filter=without_owner)


if __name__ == "__main__":
    surface = {"python": python_names(), "commands": commands()}
    (HERE / "surface.json").write_text(json.dumps(surface, indent=1) + "\n")
    if not (HERE / f"format-{FORMAT}.tar.xz").exists():
        scratch = Path(tempfile.gettempdir(), f"format-{FORMAT}")
        record_output(scratch)
        shutil.rmtree(scratch)
