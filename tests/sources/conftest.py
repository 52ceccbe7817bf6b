import shutil

import pytest

from tests.fixtures.collections import write_collection
from tests.running import convert


@pytest.fixture(scope="session")
def clean_source(tmp_path_factory):
    return write_collection(tmp_path_factory.mktemp("clean") / "collection")


@pytest.fixture
def source(clean_source, tmp_path):
    """Give three short episodes of the recall task, for a test to change. Copying is faster than writing."""
    return shutil.copytree(clean_source, tmp_path / "collection")


@pytest.fixture(scope="session")
def clean_output(clean_source):
    """Give the conversion of an unchanged `source`, for a test to compare with."""
    convert(clean_source, clean_source.parent / "out")
    return clean_source.parent / "out"
