"""A quick part of the grid of `scripts/simulate_shortcuts.py`, and the pieces of the test."""

from itertools import cycle, product

import numpy as np
import pytest

from robomme_data.auditing.checks.shortcuts.candidates import CANDIDATE_READERS
from robomme_data.auditing.checks.shortcuts.classifier import cross_validate
from robomme_data.auditing.checks.shortcuts.columns import prepare_columns
from robomme_data.auditing.checks.shortcuts.parts import split_into_parts
from robomme_data.auditing.checks.shortcuts.permutation import PermutationTest
from tests.auditing.simulation import ONE_POSITION, WHOLE, Collection

pytestmark = pytest.mark.slow

GRID = [(2, 12), (2, 200), (3, 20), (4, 50), (5, 30), (7, 12)]


@pytest.mark.parametrize("clue", CANDIDATE_READERS)
def test_a_perfect_clue_is_caught_or_undecided(clue):
    outcomes = [
        Collection(seed, *size, skewed=seed % 4 < 2, clue=clue, part=part).outcome()
        for seed, (size, part) in enumerate(zip(GRID, cycle((WHOLE, ONE_POSITION))))
    ]
    assert set(outcomes) == {"caught", "undecided"}


@pytest.mark.parametrize(("clue", "part"), list(product(CANDIDATE_READERS, (WHOLE, ONE_POSITION))))
def test_an_answer_that_occurs_once_hides_no_clue(clue, part):
    assert Collection(0, 3, 50, skewed=True, clue=clue, part=part).outcome() == "caught"


@pytest.mark.parametrize(("items", "count"), [(3, 12), (4, 50)])
def test_a_spelled_order_is_caught_in_any_wording(items, count):
    assert {Collection(seed, items, count, clue="instruction").outcome() for seed in range(5)} == {"caught"}


def test_clean_collections_raise_no_alarm():
    for seed, size in enumerate(GRID[::2]):
        assert not Collection(seed, *size, skewed=seed % 2 == 0).table()["detected"].any()


def test_the_permutation_test_keeps_its_level_and_the_classifier_does_not_memorise():
    rng, p_values, accuracies = np.random.default_rng(0), [], []
    for seed in range(200):
        values = prepare_columns(np.hstack([rng.standard_cauchy((30, 3)), rng.random((30, 3)) < 0.05]))
        parts = split_into_parts([tuple(rng.permutation(3)) for _ in range(30)], "sequence")
        p_values.append(PermutationTest(values, parts).compute_p_value(99, seed))
        accuracies.append(cross_validate(values, parts["position 1"], seed))
    assert np.mean(np.array(p_values) <= 0.1) == pytest.approx(0.1, abs=0.05)
    assert np.mean(accuracies) == pytest.approx(1 / 3, abs=0.04)


def test_the_permutation_test_finds_a_signal_that_no_single_column_shows():
    rng = np.random.default_rng(0)
    labels = rng.integers(6, size=50)
    values = rng.normal(size=(50, 1500)) + 0.25 * rng.normal(size=(6, 1500))[labels]
    assert PermutationTest(prepare_columns(values), {"order": labels}).compute_p_value(999, 0) == 0.001


def test_rare_words_and_outliers_do_not_hide_a_weak_clue():
    rng = np.random.default_rng(0)
    labels = np.repeat(range(6), [10, 10, 10, 10, 9, 1])
    noisy = labels[:, None] + rng.normal(size=(50, 1))
    values = np.hstack([noisy, np.eye(50), 1000 * np.eye(50) + rng.normal(size=(50, 50))])
    assert PermutationTest(prepare_columns(values), {"order": labels}).compute_p_value(999, 0) == 0.001
