"""A result gets the spec of its own benchmark, although other benchmarks have tasks of the same name."""

import math

import pytest

from tests.evaluation.comparison.files import summary, table, write


def write_table(path, task, benchmark):
    rows = [f"{task},{seed},1,{benchmark}" for seed in range(4)]
    return write(path, "\n".join(["task,seed,success,benchmark", *rows]))


@pytest.mark.parametrize(
    ("task", "benchmark", "chance"),
    [
        ("InsertPeg", "robomme", 1 / 12),
        ("InsertPeg", "RoboMME Plus", 1 / 16),
        ("VideoPlaceOrder", "RoboMME-Plus", math.nan),
        ("InsertPeg", "my benchmark", math.nan),
        ("put_back_block", "RoboDojo", math.nan),
    ],
)
def test_the_benchmark_chooses_the_chance_rate(tmp_path, task, benchmark, chance):
    rows, _ = summary(write_table(tmp_path / "results.csv", task, benchmark))
    assert rows.chance[task] == pytest.approx(chance, nan_ok=True)


def test_a_shared_name_without_a_benchmark_has_no_chance_rate(tmp_path):
    rows, notices = summary(table(tmp_path / "results.csv", InsertPeg="1101", put_back_block="1101"))
    assert math.isnan(rows.chance["InsertPeg"])
    assert rows.chance["put_back_block"] == 1 / 4
    assert "no benchmark is named" in notices


@pytest.mark.parametrize(("meant_for", "chance"), [("", 0.5), ("mine", 0.5), ("RoboMME", 1 / 16)])
def test_a_users_spec_applies_unless_it_names_another_known_benchmark(tmp_path, meant_for, chance):
    spec = write(tmp_path / "spec.toml", f'name = "InsertPeg"\nbenchmark = "{meant_for}"\nchance = 0.5')
    rows, _ = summary(write_table(tmp_path / "results.csv", "InsertPeg", "RoboMME-Plus"), task_spec=spec)
    assert rows.chance["InsertPeg"] == chance
