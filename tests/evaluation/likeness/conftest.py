import pytest

from robomme_data import convert
from tests.evaluation.likeness.scenes import robomme_scenes
from tests.fixtures.layouts import write_robomme


@pytest.fixture(scope="session")
def scenes_out(tmp_path_factory):
    """Six RoboMME episodes of different scenes, which start their execution after a video."""
    folder = tmp_path_factory.mktemp("scenes")
    write_robomme(folder / "record_dataset_VideoUnmask.h5", robomme_scenes(range(6)))
    convert(folder / "record_dataset_VideoUnmask.h5", folder / "out", to="arrow")
    return folder / "out"
