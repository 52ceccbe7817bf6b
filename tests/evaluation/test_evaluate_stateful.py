"""`evaluate`, on scripted stateful policies whose use of the cue is known."""

# ruff: noqa: F811  (a fixture is imported, and then named as an argument)

import numpy as np
import pytest

from robomme_data import FrameSamp, evaluate, load_analysis, load_windows
from tests.evaluation.serving.replay import differences
from tests.evaluation.test_evaluate import chunk_towards, guesser, windows_of
from tests.training.choice import choice  # noqa: F401


class Rememberer:
    """A policy that keeps the first colour that it observes."""

    def reset(self):
        self.target, self.samples = None, []

    def observe(self, sample):
        self.samples.append(sample)
        color = sample["observation.images.cam_head"][0, 0].astype(int)
        if self.target is None and np.ptp(color) > 100:
            self.target = color.argmax() - 1

    def __call__(self, sample):
        return {"actions": chunk_towards(self.target or 0, sample)}


class Forgetter(Rememberer):
    def __call__(self, sample):
        return guesser(sample)


class Fragile(Rememberer):
    """A policy that ignores the cue, and that any missing step confuses."""

    def __call__(self, sample):
        return guesser(sample) + 10 * (14 - len(self.samples))


class WithoutObserve(Forgetter):
    observe = None


@pytest.mark.parametrize(
    ("policy", "history", "options", "verdict", "reason"),
    [
        (Rememberer, None, {}, "uses the cue", "hurts more"),
        (Forgetter, None, {}, "ignores the cue", "at most 2%"),
        (Fragile, None, {}, "undecided", "does not clearly hurt more"),
        (WithoutObserve, FrameSamp(4), {}, "undecided", "has reset and no observe"),
        (Forgetter, None, {"stride": 10}, "undecided", "observes no step that needs memory"),
        pytest.param(Rememberer, FrameSamp(4), {}, "undecided", "may be unfair", marks=pytest.mark.slow),
        pytest.param(Rememberer, None, {"stride": 2}, "uses the cue", "hurts more", marks=pytest.mark.slow),
    ],
)
def test_verdicts(choice, policy, history, options, verdict, reason):
    windows = windows_of(choice, history, cameras=["cam_head"], **options)
    result = evaluate(policy(), windows, load_analysis(choice), steps=1)
    assert result.verdict == verdict
    assert reason in result.reason


@pytest.mark.parametrize("stride", [1, 3])
def test_the_policy_observes_the_stream_without_targets(robomme, stride):
    class Still(Rememberer):
        def observe(self, sample):
            self.samples.append(sample)

        def __call__(self, sample):
            return np.zeros((1, 8))

    policy, analysis = Still(), load_analysis(robomme.out)
    options = {"stride": stride, "episodes": [0], "future": [1], "labels": analysis}
    windows = load_windows(robomme.out / "VideoUnmask", FrameSamp(2), **options)
    evaluate(policy, windows, analysis, steps=100, oracle=True)
    for sample, expected in zip(policy.samples, windows.stream(), strict=True):
        left_out = ("action", "future.", "label.", "reset", "valid")
        assert not differences(
            sample, {key: expected[key] for key in expected if not key.startswith(left_out)}
        )


def test_a_masked_cue_is_in_no_observed_sample(choice):
    plays = []

    class Noting(Forgetter):
        def reset(self):
            super().reset()
            plays.append(self.samples)

    evaluate(Noting(), windows_of(choice, FrameSamp(4), episodes=[0]), load_analysis(choice), steps=1)
    *_, whole, without_cue, without_others = plays
    assert (len(whole), len(without_cue), len(without_others)) == (14, 10, 10)
    assert [bool(sample["is_first"]) for sample in without_cue] == [True] + [False] * 9
    assert not any(np.isin(sample["history.steps"], range(4)).any() for sample in without_cue)
