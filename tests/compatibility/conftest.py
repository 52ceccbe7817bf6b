import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest


def unpack(number, tmp_path):
    folder = tmp_path / f"format-{number}"
    with tarfile.open(Path(__file__).with_name(f"format-{number}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return SimpleNamespace(
        number=number, folder=folder, out=folder / "out", recall=folder / "recall", robomme=folder / "robomme"
    )


@pytest.fixture
def format_1(tmp_path):
    """What the first release wrote: `.out`, and its two sources, `.recall` and `.robomme`."""
    return unpack(1, tmp_path)


@pytest.fixture
def format_2(tmp_path):
    """The same with feature folders. `.folder` also holds buffer.json, a baseline's run and expected.json."""
    return unpack(2, tmp_path)


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def released(request, tmp_path):
    """Each released format in turn."""
    return unpack(request.param, tmp_path)
