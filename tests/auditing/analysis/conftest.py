import pytest

from tests.auditing.analysis.generator import card_episodes, converted, full_length_episodes, unmask_task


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
