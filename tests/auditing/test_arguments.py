"""The methods of `Analysis` take a number in any plain spelling, and name an argument that is wrong."""

from fractions import Fraction

import numpy as np
import pytest

from robomme_data import Recent, UsageError, load_analysis

HISTORY = Recent(seconds=1)


@pytest.fixture
def analysis(recall):
    return load_analysis(recall.out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "given", "plain"),
    [
        ("coverage", {"episodes": 1}, {"episodes": [1]}),
        ("coverage", {"episodes": np.array([0.0, 2.0])}, {"episodes": [0, 2]}),
        ("coverage", {"action_horizon": 3.0}, {"action_horizon": 3}),
        ("coverage", {"action_horizon": np.uint8(200)}, {"action_horizon": 200}),
        ("coverage", {"clock": "50/3"}, {"clock": Fraction(50, 3)}),
        ("cue_pixels", {"episodes": np.int64(0)}, {"episodes": [0]}),
        ("balance", {"alpha": np.float32(0.05), "seed": 1.0}, {"alpha": 0.05, "seed": 1}),
        ("balance", {"accuracy": Fraction(3, 4), "seed": np.array(1)}, {"accuracy": 0.75, "seed": 1}),
        ("shortcuts", {"alpha": np.array(0.05), "seed": np.float64(1)}, {"alpha": 0.05, "seed": 1}),
    ],
)
def test_a_plain_meaning_gives_the_same_table(analysis, method, given, plain):
    first = {"coverage": [HISTORY]}.get(method, [])
    call = getattr(analysis, method)
    assert call(*first, **given).equals(call(*first, **plain))


@pytest.mark.slow
def test_figures_labels_and_scores_take_numpy_values(analysis):
    figure = analysis.plot_timeline(HISTORY, episode=np.array(1.0), clock="50/3")
    assert figure.axes[0].get_title("left").endswith("(episode 1)")
    assert analysis.episode_labels(np.array(1.0)) is analysis.episode_labels(1)
    assert analysis.score(np.array(["half_in_bin", "all_in_bin"])) == 15
    assert analysis.smallest_cover(HISTORY, clock="30") == analysis.smallest_cover(HISTORY, clock=30)


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        *(
            (method, wrong)
            for method in ("balance", "shortcuts")
            for wrong in ({"alpha": 0}, {"alpha": 1}, {"alpha": "low"}, {"seed": -1}, {"seed": 0.5})
        ),
        ("balance", {"accuracy": np.array([0.5, 0.6])}),
        ("cue_pixels", {"episodes": 1.5}),
        ("plot_timeline", {"episode": [0, 1]}),
        ("plot_film_strip", {"episode": True}),
        ("episode_labels", {"episode": 4}),
        ("episode_labels", {"episode": -1}),
        ("score", {"events": 3}),
        ("score", {"task": ["a"], "events": []}),
    ],
)
def test_a_wrong_argument_is_named(analysis, method, arguments):
    with pytest.raises(UsageError, match=next(iter(arguments)).removesuffix("s")):
        getattr(analysis, method)(**arguments)
