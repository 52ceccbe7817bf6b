import pytest

from robomme_data import DataError, UsageError, load_analysis
from robomme_data.core.tasks.spec import load_spec

CLEANED = ["half_in_bin", "all_in_bin"]
PADS = ["first_pad_correct", "second_pad_correct", "third_pad_correct"]


@pytest.fixture(scope="module")
def analysis(recall):
    return load_analysis(recall.out)


@pytest.mark.parametrize(
    ("events", "score"),
    [
        ([], 0),
        (CLEANED[:1], 5),
        (CLEANED, 15),
        ([*CLEANED, "colored_block_moved", *PADS[:1]], 30),
        ([*CLEANED, *PADS[:2]], 60),
        ([*CLEANED, *PADS], 60),
        ([*CLEANED, *PADS, "at_rest"], 100),
        (["half_in_bin", "colored_block_moved", "all_in_bin", *PADS, "at_rest"], 5),
        ([*PADS, *CLEANED, "at_rest"], 0),
        ([*CLEANED, PADS[0], "wrong_color", *PADS[1:], "at_rest"], 30),
    ],
)
def test_the_ladder_and_its_endings(analysis, events, score):
    assert analysis.score(events) == score


def test_an_unknown_event_is_refused_even_after_an_ending(analysis):
    with pytest.raises(UsageError, match="unknown event 'done'; choose from: half_in_bin"):
        analysis.score(["wrong_color", "done"])


def test_the_guessing_baseline(analysis):
    (row,) = analysis.guessing().itertuples()
    assert (row.success_rate, round(row.mean_score, 1)) == (1 / 6, 31.7)
    assert round(row.score_std / 50**0.5, 1) == 4.4


def spec_with(tmp_path, scoring):
    (tmp_path / "task.toml").write_text(f'name = "mine"\n[scoring]\n{scoring}')
    return load_spec(tmp_path / "task.toml")


def test_the_baseline_follows_the_spec(tmp_path):
    scoring = spec_with(
        tmp_path,
        'ladder = [{score = 1, needs = ["a"]}, {score = 10, needs = ["d"]}]\n'
        'endings = [{on = ["miss"]}, {on = ["b", "c"], until = "a"}]\n'
        'guesser = {right = ["a", "b", "c", "d"], wrong = "miss"}',
    ).scoring
    assert scoring.compute_guessing_odds() == pytest.approx({0: 3 / 4, 1: 5 / 24, 10: 1 / 24})


@pytest.mark.parametrize(
    ("scoring", "cause"),
    [
        ('ladder = [{score = 2, needs = ["a"]}, {score = 1, needs = ["b"]}]', "must rise"),
        ('ladder = [{score = 2, needs = ["a"]}]\nendings = [{on = ["b"], until = "typo"}]', "typo"),
    ],
)
def test_an_inconsistent_spec_is_refused(tmp_path, scoring, cause):
    with pytest.raises(DataError, match=f"task.toml: scoring: .*{cause}"):
        spec_with(tmp_path, scoring)
