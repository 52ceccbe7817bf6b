"""The tables for the leaderboards, and the results of RoboMME-Plus's evaluator that they come from."""

from xml.etree import ElementTree

import pytest

from robomme_data import DataError, UsageError, compare
from tests.evaluation.comparison.files import cells, challenge, mme_vla, table, write
from tests.running import run_command

SUITES = {
    "Counting": "BinFill PickXtimes SwingXtimes StopCube",
    "Permanence": "VideoUnmask VideoUnmaskSwap ButtonUnmask ButtonUnmaskSwap",
    "Reference": "PickHighlight VideoRepick VideoPlaceButton VideoPlaceOrder",
    "Imitation": "MoveCube InsertPeg PatternLock RouteStick",
}
TASKS = " ".join(SUITES.values()).split()


def outcomes(more=0, episodes=50, tasks=TASKS):
    """Task i succeeds i + 1 + `more` times, and has one error."""
    return {task: ("1" * (i + 1 + more) + "e").ljust(episodes, "0") for i, task in enumerate(tasks)}


def plus(folder, tasks=None, summary=None, **fields):
    statuses = {"1": "success", "0": "fail", "e": "error"}
    common = {"schema_version": 1, "benchmark": "robomme_plus", "dataset": "test", "method": "mine"}
    results = [
        common | {"task": task, "episode": i, "status": statuses[letter], "success": letter == "1"} | fields
        for task, text in (tasks or outcomes()).items()
        for i, letter in enumerate(text)
    ]
    return write(folder / "summary.json", common | {"requested": 800, "results": results} | (summary or {}))


def seeds(folder, names=(0, 7, 42), **options):
    for more, name in enumerate(names):
        challenge(folder / f"seed{name}", episodes=50, **options, **outcomes(more))
    return folder


def submit(folder, runs):
    compare(runs).save(folder / "table.md", style="submission")
    return (folder / "table.md").read_text("utf-8")


def read_html_rows(text):
    return [["".join(cell.itertext()) for cell in row] for row in ElementTree.fromstring(text)]


def test_the_table_of_robomme_plus_from_the_command(tmp_path):
    run_command("compare", f"ours={plus(tmp_path)}", "--submission", tmp_path / "table.md")
    suites = [suite for suite in SUITES for _ in range(4)]
    assert (tmp_path / "table.md").read_text().splitlines() == [
        "| Suite | Task | Successes | Success (%) |",
        "| --- | --- | --- | --- |",
        *(f"| {suites[i]} | {task} | {i + 1}/50 | {2 * i + 2}.00 |" for i, task in enumerate(TASKS)),
        "| **Overall** | **All tasks** | **136/800** | **17.00** |",
    ]


def test_the_table_of_robomme_has_the_seeds_in_the_templates_order(tmp_path):
    for seed, more in ((0, 0), (7, 1), (42, 3)):
        mme_vla(tmp_path / f"mine/ckpt9/seed{seed}", **outcomes(more))
    text = submit(tmp_path, {"ours": tmp_path / "mine"})
    rows = read_html_rows(text)
    assert rows[:4] == [
        ["Suite", "Task"],
        ["Seed 7", "Seed 42", "Seed 0", "Avg"],
        ["Counting", "BinFill", "4.00", "8.00", "2.00", "4.67"],
        ["PickXtimes", "6.00", "10.00", "4.00", "6.67"],
    ]
    assert [row[-5] for row in rows[2:-1]] == TASKS
    assert [row[0] for row in rows[2:-1:4]] == list(SUITES)
    assert rows[-1] == ["Overall", "19.00", "23.00", "17.00", "19.67"]
    assert text.count('rowspan="4"') == 4


def test_a_seeds_name_stays_text(tmp_path):
    names = ["</th><script>", "a&b", "c"]
    rows = [f"{task},{i},1,{name}" for name in names for task in TASKS for i in range(50)]
    path = write(tmp_path / "a.csv", "\n".join(["task,episode,success,train_seed", *rows]))
    assert read_html_rows(submit(tmp_path, {"ours": path}))[1] == [*(f"Seed {name}" for name in names), "Avg"]


def with_a_checkpoint_for_each_task(folder):
    for seed in range(3):
        mme_vla(folder / f"mine/ckpt1/seed{seed}", **outcomes(tasks=TASKS[:1]))
        mme_vla(folder / f"mine/ckpt2/seed{seed}", **outcomes(tasks=TASKS[1:]))
    return folder


def with_a_seed_that_lacks_a_task(folder):
    challenge(seeds(folder) / "seed1", episodes=50, **outcomes(tasks=TASKS[1:]))
    return folder


@pytest.mark.parametrize(
    ("make_files", "cause"),
    [
        (lambda folder: plus(folder, outcomes(tasks=TASKS[1:])), "it lacks BinFill"),
        (lambda folder: plus(folder, outcomes(episodes=49)), "BinFill has 49 episodes"),
        (lambda folder: plus(folder, episode=0), "each of the episodes 0 to 49"),
        (lambda folder: plus(folder, summary={"pending_replacements": [{}]}), "unfinished"),
        (lambda folder: plus(folder, oracle=True), "an oracle"),
        (lambda folder: plus(folder, action_space="multi_choice"), "multi_choice"),
        (lambda folder: plus(folder, benchmark="robomme", dataset="ood_test"), "test, not ood_test"),
        (lambda folder: [plus(folder / name) for name in "ab"], "one evaluation, and it has 2 seeds"),
        (lambda folder: [plus(folder / name, method=name) for name in "ab"], "one run, and there are 2"),
        (lambda folder: seeds(folder, names=(0, 7)), "3 seeds or more, and it has 2"),
        (lambda folder: [plus(folder / name, benchmark="robomme") for name in "abc"], "like seed7"),
        (with_a_seed_that_lacks_a_task, "BinFill seed 1 has 0 episodes"),
        (with_a_checkpoint_for_each_task, "one checkpoint for all tasks"),
        (lambda folder: table(folder / "a.csv", swap_T="1"), "either RoboMME or RoboMME-Plus"),
    ],
)
@pytest.mark.slow
def test_a_run_that_the_leaderboard_would_not_take_is_refused(tmp_path, make_files, cause):
    with pytest.raises(UsageError, match=cause):
        submit(tmp_path, {"ours": make_files(tmp_path)})
    assert not (tmp_path / "table.md").exists()


def test_a_wrong_style_or_suffix_is_refused(tmp_path):
    result = compare({"ours": table(tmp_path / "a.csv", swap_T="1")})
    with pytest.raises(UsageError, match="unknown style"):
        result.save(tmp_path / "a.md", style="leaderboard")
    with pytest.raises(UsageError, match=r"must end in \.md$"):
        result.save(tmp_path / "a.tex", style="submission")


def test_ood_test_is_tested_only_against_itself(tmp_path):
    original = {"benchmark": "robomme", "max_steps": 1502}
    runs = {
        "ood": plus(tmp_path / "a", {"BinFill": "1100"}, dataset="ood_test", **original),
        "challenge": challenge(tmp_path / "b", split="ood_test", max_steps=1500, BinFill="1000"),
        "test": plus(tmp_path / "c", {"BinFill": "1111"}, **original),
        "plus": plus(tmp_path / "d", {"BinFill": "0000"}),
    }
    result = compare(runs, against="ood")
    assert cells(result.differences.query("task == 'BinFill'"), "run", "pairs", "untested") == [
        ["challenge", 4, ""],
        ["test", 0, "unlike split"],
    ]
    assert set(result.difficulties.query("run == 'ood'").difficulty) == {"ood"}


@pytest.mark.parametrize("steps", [1300, 1502])
def test_an_exported_table_is_refused_if_it_may_be_of_the_original_benchmark(tmp_path, steps):
    headings = "run,method,task,episode,status,success,control_steps,run_requested,run_pending"
    path = write(tmp_path / "comparison.csv", f"{headings}\na,mine,BinFill,0,timeout,False,{steps},1,0")
    with pytest.raises(DataError, match=r"ood_test.*summary\.json"):
        compare({"ours": path})
