import shutil
from types import SimpleNamespace

import pytest

from tests.evaluation.serving.replay import cache_features
from tests.running import NAME


@pytest.fixture(scope="session")
def datasets(recall, robomme, tmp_path_factory):
    """Copies of both conversions, with the features "grid" of their main camera."""
    folder = tmp_path_factory.mktemp("serving")
    copies = SimpleNamespace(
        robotwin=shutil.copytree(recall.out / NAME, folder / NAME),
        robomme=shutil.copytree(robomme.out / "VideoUnmask", folder / "VideoUnmask"),
    )
    cache_features(copies.robotwin, "cam_head")
    cache_features(copies.robomme, "front")
    return copies
