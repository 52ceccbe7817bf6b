"""For each kind of answer, a planted leak is caught and a clean collection passes."""

from dataclasses import replace

import numpy as np
import pytest

from robomme_data import audit, load_analysis
from tests.auditing.generator import fair_episodes, write_episodes
from tests.fixtures.collections import write_json
from tests.running import convert

pytestmark = pytest.mark.slow

SCENES = 60
VALUES = {
    "class": ["hook", "push", "place"],
    "sequence": [["up"], ["down", "up"], ["left", "left", "up"]],
    "point": [[60, 80], [70, 170], [140, 120]],
    "count": [1, 2, 3],
}
PLACES = ("clean", "length", "instruction", "state", "constant")


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    """Each kind has a scene field for each of `PLACES`, whose value that clue gives away."""
    folder, rng = tmp_path_factory.mktemp("kinds"), np.random.default_rng(1)
    episodes, scenes = [], {}
    for number, episode in enumerate(fair_episodes(1, SCENES)):
        drawn = dict(zip(PLACES, [*rng.integers(3, size=4).tolist(), 0], strict=True))
        word = ("Quickly", "Calmly", "Gently")[drawn["instruction"]]
        leaks = {
            "recall": 4 + 6 * drawn["length"],
            "instruction": f"{word} do it.",
            "lean": 0.2 * drawn["state"],
        }
        episodes.append(replace(episode, **leaks))
        scene = {kind: {place: values[at] for place, at in drawn.items()} for kind, values in VALUES.items()}
        scene["point"] = {
            place: (point + rng.integers(-2, 3, 2)).tolist() for place, point in scene["point"].items()
        }
        scenes[f"episode_{number}"] = scene
    write_json(write_episodes(folder / "source", episodes) / "scene_info.json", scenes)
    convert(folder / "source", folder / "out", to="arrow")
    return folder / "out"


def spec(tmp_path, rules):
    answers = "".join(
        f'[[answers]]\nname = "{name}"\nkind = "{kind}"\nfield = "{kind}.{place}"\n{more}\n'
        for name, kind, place, more in rules
    )
    recall = '[[recalls]]\ncue = { text = "memori[sz]e" }\nuse = { text = "^place", merge = true }'
    (tmp_path / "spec.toml").write_text(f'name = "mine"\n{answers}{recall}')
    return tmp_path / "spec.toml"


def test_clean_answers_of_every_kind_pass(collection, tmp_path):
    report = audit(collection, task_spec=spec(tmp_path, [(kind, kind, "clean", "") for kind in VALUES]))
    assert report.ok
    assert [each.outcome for each in report.verdicts if each.kind == "shortcut"] == ["pass"] * 5
    assert {each.outcome for each in report.verdicts if each.subject.startswith("most common")} == {"pass"}
    assert "of 60 scenes (95% interval" in report.verdicts[-1].detail


@pytest.mark.parametrize("kind", VALUES)
def test_each_planted_leak_is_caught_by_its_own_check(collection, tmp_path, kind):
    analysis = load_analysis(collection, task_spec=spec(tmp_path, [(at, kind, at, "") for at in PLACES[1:]]))
    caught = analysis.shortcuts().query("detected")
    assert caught["clue"].tolist() == caught["target"].tolist() == ["length", "instruction", "state"]
    assert analysis.balance().query("p_permutation <= 0.001")["test"].tolist() == ["most common constant"]


def test_an_intended_clue_is_no_finding_and_hides_no_other(collection, tmp_path):
    rules = [(name, "count", name, 'intended = "instruction"') for name in ("instruction", "length")]
    report = audit(collection, task_spec=spec(tmp_path, rules))
    assert [each.check for each in report.verdicts if each.outcome == "FAIL"] == ["shortcut: length"]
    assert "intended by the task" in [
        each.detail for each in report.verdicts if each.subject == "instruction"
    ]


def test_a_choice_that_never_occurs_is_uneven(collection, tmp_path):
    rules = [("presses", "count", "clean", "choices = [1, 2, 3, 4, 5]")]
    (row,) = load_analysis(collection, task_spec=spec(tmp_path, rules)).balance().itertuples()
    assert (row.test, row.dof, row.p_permutation <= 0.001) == ("presses", 4, True)
