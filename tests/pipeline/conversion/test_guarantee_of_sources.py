"""The guarantee holds for every source. `test_guarantee.py` has RoboMME and RoboTwin's layouts in detail."""

from functools import partial

import pytest

from robomme_data.sources.discovery import SOURCES
from tests.fixtures import code_as_memory, mikasa, robomemarena, robomme_plus
from tests.running import convert, digests

pytestmark = pytest.mark.slow


def write_plus(folder):
    return robomme_plus.write_plus(
        folder, [robomme_plus.move_cube(0, "hook"), robomme_plus.move_cube(1, "cue")]
    )


def change_plus(folder):
    robomme_plus.change_answers(folder)
    return folder.rename(folder.with_name("moved"))


# Each case writes a download, and then changes its answers, seeds, unknown fields and paths.
CASES = {
    "RoboMME-Plus": (write_plus, change_plus),
    "MikasaRobo": (mikasa.write_mikasa, mikasa.change_mikasa_secrets),
    "MikasaRobo-VLA": (
        partial(mikasa.write_mikasa, task="remember_color_3_vla_v0", vla=True),
        mikasa.change_mikasa_secrets,
    ),
    "LeRobotSource-MIKASA": (mikasa.write_mikasa_lerobot, mikasa.change_mikasa_secrets),
    "RoboMemArena": (partial(robomemarena.write_robomemarena, episodes=3), robomemarena.change_every_answer),
    **{
        f"CodeAsMemory-{benchmark}": (
            partial(code_as_memory.write_package, benchmark=benchmark),
            code_as_memory.change_answers,
        )
        for benchmark in code_as_memory.TASKS
    },
}


def test_every_source_has_a_case():
    covered = {case.partition("-")[0] for case in CASES} | {"RoboTwin"}
    assert {type(source).__name__ for source in SOURCES} == covered


@pytest.mark.parametrize(("write", "change"), CASES.values(), ids=CASES)
def test_answers_seeds_and_paths_change_only_the_analysis_folder(tmp_path, write, change):
    source = write(tmp_path / "download")
    options = {"name": "same", "to": "arrow,lerobot", "preset": "groot"}
    (before,) = convert(source, tmp_path / "before", **options).datasets
    (after,) = convert(change(source), tmp_path / "after", **options).datasets
    changed = [
        kind for kind in before.folders if digests(before.folders[kind]) != digests(after.folders[kind])
    ]
    assert changed == ["analysis"]
