import shutil

import pytest

from tests.fixtures.collections import write_collection
from tests.running import convert


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    """A function that returns a `source` and its `out`, converted with some options, for a test to change.

    Each conversion is made once, and then copied. The copies always get the same paths, because the
    analysis folder records where its episodes came from.
    """
    root = tmp_path_factory.mktemp("converted")
    work, originals = root / "work", {}

    def restore(**options):
        shutil.rmtree(work, ignore_errors=True)
        key = repr(options)
        if key in originals:
            shutil.copytree(originals[key], work)
        else:
            convert(write_collection(work / "collection"), work / "out", **options)
            originals[key] = shutil.copytree(work, root / str(len(originals)))
        return work / "collection", work / "out"

    return restore
