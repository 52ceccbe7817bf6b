import math

import numpy as np
import pytest
from scipy import stats

from robomme_data import compare
from robomme_data.evaluation.comparison.episodes import EvaluatedEpisode
from robomme_data.evaluation.comparison.statistics.difference import SuccessDifference, TaskContrast
from robomme_data.evaluation.comparison.statistics.rates import compute_p_above_chance, estimate_success
from robomme_data.evaluation.comparison.statistics.weights import WeightedTask
from tests.evaluation.comparison.files import cells, challenge, summary, table, write

Z = stats.norm.ppf(0.975)
FIRST, SECOND = "1" * 12 + "0" * 2 + "1" * 16 + "0" * 20, "0" * 12 + "1" * 2 + "1" * 16 + "0" * 20


@pytest.mark.parametrize("wins", [0, 1, 14, 50])
def test_one_seed_has_the_exact_interval(tmp_path, wins):
    rows, _ = summary(
        table(tmp_path / "a.csv", a="1" * wins + "0" * (50 - wins), b="10" * 25), confidence=0.9
    )
    for task, test in {"a": stats.binomtest(wins, 50), "mean": stats.binomtest(wins + 25, 100)}.items():
        assert (rows.low[task], rows.high[task]) == pytest.approx(tuple(test.proportion_ci(0.9)), abs=1e-9)


def test_tasks_weigh_the_same_whatever_their_episodes(tmp_path):
    rows, _ = summary(table(tmp_path / "a.csv", a="11", b="0" * 98))
    assert rows.success["mean"] == 0.5
    assert rows.low["mean"] < 0.5 * rows.low["a"] + 0.05


def test_paired_runs_get_mcnemar_and_holm(tmp_path):
    runs = {
        "x": table(tmp_path / "x.csv", a=FIRST, b="11110", c="10"),
        "y": table(tmp_path / "y.csv", a=SECOND, b="00000", c="10"),
    }
    rows = compare(runs).differences.set_index("task")
    exact = stats.binomtest(12, 14).pvalue
    assert rows.p_uncorrected[:3].tolist() == pytest.approx([exact, 1 / 8, 1])
    assert rows.p_value[:3].tolist() == pytest.approx([3 * exact, 1 / 4, 1])
    assert rows.test.tolist() == ["McNemar"] * 3 + ["approximate"]
    margin = Z * math.sqrt((16 / 52 - (10 / 52) ** 2) / 52)
    assert rows.loc["a", ["difference", "low", "high"]].tolist() == pytest.approx(
        [0.2, 10 / 52 - margin, 10 / 52 + margin]
    )
    assert rows.difference["mean"] == pytest.approx(1 / 3)


def test_other_scenes_get_fisher(tmp_path):
    result = compare(
        {"x": table(tmp_path / "x.csv", a=FIRST), "y": table(tmp_path / "y.csv", 1000, a=SECOND[:40])}
    )
    row, x, y = result.differences.iloc[0], 29 / 52, 19 / 42
    margin = Z * math.sqrt(x * (1 - x) / 52 + y * (1 - y) / 42)
    assert (row.paired, row.p_value) == (False, pytest.approx(stats.fisher_exact([[28, 22], [18, 22]])[1]))
    assert (row.low, row.high) == pytest.approx((x - y - margin, x - y + margin))
    assert "not paired for: a (50 and 40 scenes, 0 known to be in both)" in result.notices[0]


def test_unequal_sets_are_compared_on_what_they_share(tmp_path):
    result = compare(
        {"x": table(tmp_path / "x.csv", a="1111", b="1"), "y": table(tmp_path / "y.csv", 1, a="1001")}
    )
    assert result.differences[["task", "pairs"]].to_numpy().tolist() == [["a", 3], ["mean", 3]]
    assert result.differences.difference.tolist() == pytest.approx([2 / 3] * 2)
    assert "only the scenes that are in both, for: a (4 and 4 scenes, 3 known" in result.notices[1]


def test_means_are_over_the_tasks_that_all_runs_have(tmp_path):
    first = challenge(tmp_path / "x", BinFill="1000", StopCube="1111", MoveCube="1111")
    result = compare({"x": first, "y": challenge(tmp_path / "y", BinFill="1100")})
    assert cells(result.summary.query("task == 'mean'"), "success", "tasks") == [[0.25, 1], [0.5, 1]]
    assert result.suites.query("suite == 'Counting'").success.tolist() == [0.25, 0.5]
    assert result.difficulties.query("task == 'mean' and difficulty == 'easy'").success.tolist() == [0.5, 1]
    assert "mean of shared tasks" in str(result)
    apart = compare({"x": table(tmp_path / "x.csv", a="10"), "y": table(tmp_path / "y.csv", b="11")})
    assert apart.summary.task.tolist() == ["a", "b"]


@pytest.mark.parametrize(("setting", "value"), [("max_steps", 300), ("split", "val")])
def test_unlike_settings_get_no_test(tmp_path, setting, value):
    rows = [f"BinFill,{episode},0,{value}" for episode in range(4)]
    own = write(tmp_path / "y.csv", "\n".join([f"task,episode,success,{setting}", *rows]))
    for other in (challenge(tmp_path / "y", BinFill="0000", **{setting: value}), own):
        runs = {"x": challenge(tmp_path / "x", BinFill="1111"), "y": other}
        found = compare(runs).differences
        assert found[["low", "high", "p_value", "episodes_needed"]].isna().all(axis=None)
        assert cells(found, "difference", "paired", "untested") == [[1, False, f"unlike {setting}"]] * 2
        assert compare(runs, across=setting).differences.p_value.notna().all()
    assert compare({"run": [tmp_path / "x", tmp_path / "y"]}).summary.run.nunique() == 2


@pytest.mark.parametrize(("first_seed", "pairs"), [(0, 30), (100, 0)])
def test_errors_count_in_the_rate_but_not_in_the_test(tmp_path, first_seed, pairs):
    broken = table(tmp_path / "x.csv", mine=["1"] * 30 + ["error"] * 20)
    whole = table(tmp_path / "y.csv", first_seed, mine="1" * 50)
    spec = write(tmp_path / "spec.toml", 'name = "mine"\nchance = "1/4"')
    result = compare({"x": broken, "y": whole}, task_spec=spec)
    assert result.summary.success.tolist() == [0.6, 0.6, 1, 1]
    assert cells(result.differences, "difference", "p_value", "pairs")[0] == [0, 1, pairs]
    assert result.summary.p_chance[0] == pytest.approx(0.25**30, abs=0)


def test_a_task_with_only_errors_gets_no_test(tmp_path):
    result = compare({name: challenge(tmp_path / name, MoveCube=name) for name in ("eeee", "1111")})
    assert result.differences.untested[0] == "only errors"
    assert math.isnan(result.summary.p_chance[0])


def test_beating_one_in_six_takes_14_of_50(tmp_path):
    for wins, is_significant in ((13, False), (14, True)):
        path = table(tmp_path / "a.csv", recall_order_after_cleanup="1" * wins + "0" * (50 - wins))
        p_value = summary(path)[0].p_chance.iloc[0]
        assert p_value == pytest.approx(stats.binomtest(wins, 50, 1 / 6, "greater").pvalue)
        assert (p_value < 0.05) == is_significant


def test_a_specs_chance_is_tested_and_copies_of_a_seed_do_not_help(tmp_path):
    spec = write(tmp_path / "spec.toml", 'name = "mine"\nchance = "2/5"')
    paths = [table(tmp_path / f"{i}.csv", mine=FIRST, unknown="10") for i in range(3)]
    for given in (paths[0], paths):
        rows, _ = summary(given, task_spec=spec)
        assert rows.p_chance["mine"] == pytest.approx(stats.binomtest(28, 50, 0.4, "greater").pvalue)
        assert rows.p_chance[["unknown", "mean"]].isna().all()


def test_seeds_are_not_more_episodes(tmp_path):
    runs = {
        name: [table(tmp_path / f"{name}{i}.csv", a=text) for i in range(3)]
        for name, text in (("x", FIRST), ("y", SECOND))
    }
    one, three = compare({name: paths[0] for name, paths in runs.items()}), compare(runs)
    columns = ["episodes", "success", "low", "high"]
    assert np.allclose(three.summary[columns], one.summary[columns])
    assert np.allclose(three.differences[columns[2:]], one.differences[columns[2:]])
    assert three.differences.p_value[0] >= one.differences.p_value[0]


def test_seeds_that_disagree_widen_the_interval(tmp_path):
    rows, _ = summary(
        [table(tmp_path / f"{wins}.csv", a="1" * wins + "0" * (50 - wins)) for wins in (20, 25, 30)]
    )
    scenes, seeds = (
        0.5 - stats.binomtest(25, 50).proportion_ci().low,
        stats.t.ppf(0.975, 2) * stats.sem([0.4, 0.5, 0.6]),
    )
    assert rows.low["a"] == pytest.approx(0.5 - math.hypot(scenes, seeds))


def test_the_episodes_needed_give_the_promised_power(tmp_path):
    runs = {"x": table(tmp_path / "x.csv", a=FIRST), "y": table(tmp_path / "y.csv", a=SECOND)}
    needed = compare(runs, difference=0.08).differences.episodes_needed[0]
    wins, losses, _ = np.random.default_rng(0).multinomial(needed, [0.18, 0.10, 0.72], 4000).T
    assert 0.8 <= (2 * stats.binom.cdf(losses, wins + losses, 0.5) < 0.05).mean() < 0.88


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "seeds", "paired"), [((30,), 3, True), ((4, 60), 1, True), ((10, 30), 2, False)]
)
def test_coverage_and_false_alarms_of_equally_good_runs(sizes, seeds, paired):
    """Scenes and seeds both differ in how hard they are, and the true success is 50%."""
    random, repeats = np.random.default_rng(0), 200

    def draw(hardness):
        luck = random.normal(0, 0.5, seeds)
        return [
            {
                str(seed): [
                    EvaluatedEpisode(None, bool(x > 0), str(i))
                    for i, x in enumerate(each + shift + random.normal(size=len(each)))
                ]
                for seed, shift in enumerate(luck * (seeds > 1))
            }
            for each in hardness
        ]

    misses = np.zeros(4)
    for _ in range(repeats):
        scenes = [[random.normal(size=size) for size in sizes] for _ in range(2)]
        first, second = draw(scenes[0]), draw(scenes[0 if paired else 1])
        tasks = [WeightedTask(task, 1 / len(sizes)) for task in first]
        rate = estimate_success(tasks, 0.95)
        difference = SuccessDifference(
            [TaskContrast(*pair, paired) for pair in zip(first, second, strict=True)]
        )
        gap = difference.estimate(0.95)
        misses += [
            not rate.low <= 0.5 <= rate.high,
            not gap.low <= 0 <= gap.high,
            difference.test().p_value < 0.05,
            compute_p_above_chance(tasks, 0.5) < 0.05,
        ]
    assert (misses <= stats.binom.ppf(0.99, repeats, 0.05)).all()
