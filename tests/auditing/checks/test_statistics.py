import pandas as pd
import pytest
from scipy import stats

from robomme_data import load_analysis
from tests.auditing.generator import fair_episodes, write_episodes
from tests.fixtures.collections import edit_json
from tests.running import convert

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def table(card):
    return card.balance()


def test_the_cards_chi_square_tests(card, table):
    assert table["statistic"][:2].round(2).tolist() == [3.52, 1.72]
    assert table["dof"].tolist() == [5, 2, 25]
    assert table["critical"].round(3).tolist() == [20.515, 13.816, 52.620]
    assert table["p_value"][:2].round(3).tolist() == [0.620, 0.423]
    assert card.balance(alpha=0.05)["critical"].round(2).tolist() == [11.07, 5.99, 37.65]


def test_the_layout_test_agrees_with_scipy(card, table):
    counts = pd.crosstab(card.episodes["color_slots"].map(str), card.episodes["cue_order"].map(str))
    row, expected = table.iloc[2], stats.chi2_contingency(counts)
    assert (row.statistic, row.p_value) == pytest.approx((expected.statistic, expected.pvalue))
    assert row.cramers_v == pytest.approx(stats.contingency.association(counts.to_numpy()))
    assert row.p_permutation == pytest.approx(row.p_value, abs=0.05)


def test_chance_alone_looks_like_a_dependence_at_this_size(table):
    row = table.iloc[2]
    levels = row.cramers_v_by_chance, row.bits_by_chance, row.best_guess_by_chance
    assert levels == pytest.approx((0.32, 0.44, 0.35), abs=0.02)


def test_power_grows_with_the_fault(card):
    powers = [card.balance(accuracy=accuracy)["power"][2] for accuracy in (1 / 3, 0.5, 0.583)]
    assert powers == pytest.approx([0.04, 0.64, 0.91], abs=0.07)


def test_power_is_never_measured_against_a_guess_at_chance(card):
    table = card.balance(accuracy=1 / 3)
    assert table["power_accuracy"].tolist() == pytest.approx([1 / 3, 2 / 3, 1 / 3])
    assert table["power"][1] > 0.8


def test_the_seed_fixes_the_draws(card, table):
    assert table.equals(card.balance())
    assert not table.equals(card.balance(seed=1))


def test_configs_that_share_seeds_count_as_one_scene(tmp_path, out):
    for config in ("demo_clean", "demo_clean_chore2"):
        write_episodes(tmp_path / "tree" / config / "recall_order_after_cleanup/aloha", fair_episodes(0, 12))
    convert(tmp_path / "tree", out, to="arrow", merge="both")
    analysis = load_analysis(out)
    assert len(analysis.episodes) == 24
    shortcuts = analysis.shortcuts()
    assert set(analysis.balance()["n"]) == set(shortcuts["n"]) == {12}
    assert not shortcuts["detected"].any()
    assert shortcuts.equals(analysis.shortcuts())


def test_odd_labels_are_left_out_of_the_count(tmp_path, out):
    def spoil(scenes):
        scenes["episode_0"]["cue_order"] = "red"
        scenes["episode_1"]["cue_order"] = ["red", "red", None]
        del scenes["episode_2"]["color_slots"]

    edit_json(write_episodes(tmp_path / "source", fair_episodes(0, 8)) / "scene_info.json", spoil)
    convert(tmp_path / "source", out, to="arrow")
    assert load_analysis(out).balance()["n"].tolist() == [6, 5, 5]
