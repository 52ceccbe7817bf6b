import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture
def format_1(tmp_path):
    """What the first release wrote: `.out`, and its two sources, `.recall` and `.robomme`."""
    folder = tmp_path / "format-1"
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return SimpleNamespace(out=folder / "out", recall=folder / "recall", robomme=folder / "robomme")
