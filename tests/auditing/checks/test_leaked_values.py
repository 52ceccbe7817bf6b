"""The leak scan finds the values of any spec's answers, and raises no alarm over our own output."""

import json
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robomme_data import audit, load_analysis
from robomme_data.auditing.checks.leak_scan import is_policy_folder, scan_policy_folder
from robomme_data.core.tasks.spec import list_built_in_specs
from robomme_data.storage.dataset import find_folders
from tests.auditing.generator import list_in_manifest
from tests.fixtures.collections import recordings, write_collection, write_json
from tests.running import convert

SCENES = [
    {"tiles": ["blue", "red", "green"], "mat": "right", "swaps": 5, "spot": [70, 170]},
    {"tiles": ["red", "green", "blue"], "mat": "left", "swaps": 3, "spot": [96, 102]},
]
KINDS = {"tiles": "sequence", "mat": "class", "swaps": "count", "spot": "point"}
INSTRUCTION = "Start on the mat: right."


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("values")
    source = write_collection(folder / "source", recordings(2, instruction=INSTRUCTION))
    write_json(source / "scene_info.json", {f"episode_{n}": {"info": each} for n, each in enumerate(SCENES)})
    rules = [
        f'[[answers]]\nname = "{name}"\nkind = "{kind}"\nfield = "info.{name}"'
        for name, kind in KINDS.items()
    ]
    (folder / "spec.toml").write_text("\n".join(['name = "mine"', *rules]))
    convert(source, folder / "out", to="arrow", task_spec=folder / "spec.toml")
    return folder / "out"


@pytest.fixture
def policy(converted, out):
    return shutil.copytree(converted / "mine", out)


def findings(policy, converted):
    for path in (*policy.glob("notes.*"), *policy.glob("extra.*")):
        list_in_manifest(policy, path.name)
    (folder,) = find_folders(policy)
    return "\n".join(map(str, scan_policy_folder(folder, load_analysis(converted))))


@pytest.mark.parametrize("name", ["notes.txt", "README.md"])
@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("episode 1 red green blue", "episode 1 red green blue"),
        ("Episode_0000001: LEFT", "episode 1 left"),
        ("In episode #1 the mat is left.", "episode 1 left"),
        ("episode 1: 3", "episode 1 3"),
        ("episode 0 <70, 170>", "episode 0 70 170"),
        ("mat = left", "mat left"),
        ("tiles blue-red-green", "tiles blue red green"),
        ("| Episode | Answer |\n|---|---|\n| 1 | left |", "episode 1 left"),
    ],
)
def test_a_stated_answer_of_any_kind_is_found(policy, converted, name, text, found):
    with (policy / name).open("a") as file:
        file.write(f"\n{text}\n")
    assert f"{name}: holds the answer {found!r}" in findings(policy, converted)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("extra.json", json.dumps({"episode_1": "left"}, indent=4)),
        ("extra.json", json.dumps({"swaps": 3})),
        ("extra.json", json.dumps([["blue", "red", "green"]])),
        ("extra.jsonl", json.dumps({"episode_index": 0, "answer": [70, 170]})),
        ("extra.csv", "episode;swaps\r\n0;5\r\n1;3\r\n"),
    ],
)
def test_answers_saved_as_data_are_found(policy, converted, name, content):
    (policy / name).write_text(content)
    assert f"{name}: holds the answer" in findings(policy, converted)


def test_a_column_named_like_an_answer_is_found(policy, converted):
    pq.write_table(pa.table({"swaps": [5, 3]}), policy / "extra.parquet")
    assert "holds the answer field swaps" in findings(policy, converted)


@pytest.mark.parametrize(
    "text",
    [
        "Move the mat left, in 3 swaps. The left camera of episode 1 is dark.",
        "episode 1 30, episode 11 left, episodes 1, 3",
        "episode_1/left.png",
        "1,3",
        f"The task: {INSTRUCTION}",
    ],
)
def test_a_value_alone_or_in_the_instruction_raises_no_alarm(policy, converted, text):
    (policy / "notes.txt").write_text(text)
    assert findings(policy, converted) == ""


def test_the_audit_passes_and_fails_by_value_and_on_an_unlisted_file(converted, out):
    def outcome():
        return next(each.outcome for each in audit(out).verdicts if each.kind == "leak scan")

    shutil.copytree(converted, out)
    assert outcome() == "pass"
    (out / "mine/notes.txt").touch()
    assert outcome() == "FAIL"
    (out / "mine/notes.txt").unlink()
    (out / "mine/README.md").write_text("episode 1 left")
    assert outcome() == "FAIL"


@pytest.mark.slow
def test_no_value_of_a_built_in_answer_is_found_in_our_own_output(source, out):
    """Each episode gets each built-in answer in turn, and the card gets every task's `remember`."""
    specs = list_built_in_specs()
    convert(source, out, to="arrow,lerobot,lerobot-v21", preset="openpi,groot")
    analysis, turns = load_analysis(out), {}
    for spec in specs:
        for rule in spec.answers:
            numbers = {"point": [[0, 0], [1, 1]], "count": range(11)}
            turns[rule.answer_name(0)] = numbers.get(rule.kind, rule.choices or ["left", "right"])
    folders = list(filter(is_policy_folder, find_folders(out)))
    for folder in folders:
        with (folder.path / "README.md").open("a") as card:
            card.write("\n".join(spec.remember for spec in specs))
    for turn in range(11):
        table = [
            (episode, name, "class", values[turn % len(values)])
            for episode in range(3)
            for name, values in turns.items()
        ]
        analysis.answers = pd.DataFrame(table, columns=analysis.answers.columns)
        assert [problem for folder in folders for problem in scan_policy_folder(folder, analysis)] == []
