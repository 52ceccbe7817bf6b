import pytest

from tests.auditing.generator import card_episodes, converted, full_length_episodes, unmask_task
from tests.fixtures.collections import write_collection
from tests.running import convert


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """The output folder of three short episodes, as Arrow. Copy it before you change it."""
    folder = tmp_path_factory.mktemp("small")
    convert(write_collection(folder / "collection"), folder / "out", to="arrow")
    return folder / "out"


@pytest.fixture(scope="session")
def card(tmp_path_factory):
    """Fifty short episodes with the published collection's counts."""
    return converted(tmp_path_factory.mktemp("card"), card_episodes())


@pytest.fixture(scope="session")
def full_length(tmp_path_factory):
    return converted(tmp_path_factory.mktemp("full"), full_length_episodes())


@pytest.fixture(scope="session")
def late_cue(tmp_path_factory):
    return converted(tmp_path_factory.mktemp("late"), full_length_episodes(wait=44))


@pytest.fixture(scope="session")
def unmask(tmp_path_factory):
    return unmask_task(tmp_path_factory.mktemp("unmask"))
