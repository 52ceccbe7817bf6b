"""`evaluate`, on scripted policies whose use of the cue is known."""

# ruff: noqa: F811  (a fixture is imported, and then named as an argument)

import json
import shutil

import numpy as np
import pytest
from scipy import stats

from robomme_data import (
    Anchored,
    DataError,
    FrameSamp,
    Recent,
    Recurrent,
    TokenDrop,
    UsageError,
    embed,
    evaluate,
    load_analysis,
    load_windows,
)
from tests.evaluation.serving.replay import differences
from tests.fixtures.recording import read_code
from tests.running import NAME, convert, run_python
from tests.training.choice import CUE, USE, choice, tiles  # noqa: F401

GRIPPERS = [6, 13]


def windows_of(source, history, **options):
    return load_windows(source, history, **{"action_horizon": 7, "episodes": range(12)} | options)


def chunk_towards(target, sample):
    """The recorded chunk, from the step that the frame spells."""
    steps = read_code(sample["observation.images.cam_head"])[2] + np.arange(7)
    chunk = np.repeat(target * (steps[:, None] >= USE.start), 14, axis=1).astype(float)
    chunk[steps >= USE.stop] = 99  # past the episode's end
    chunk[:, GRIPPERS] = (1 + chunk[:, GRIPPERS]) / 2
    return chunk


def reader(sample):
    frames = sample.get("history.images.cam_head", sample.get("history.features.cam_head"))
    colors = [color for color in frames.reshape(len(frames), -1, 3)[:, 0].astype(int) if np.ptp(color) > 100]
    return chunk_towards(colors[0].argmax() - 1 if colors else 0, sample)


def guesser(sample):
    return chunk_towards(0, sample)


@pytest.mark.parametrize("features", [None, "tiles"])
@pytest.mark.parametrize(
    "history",
    [
        FrameSamp(8),
        pytest.param(Anchored(Recent(frames=3)), marks=pytest.mark.slow),
        pytest.param(Recurrent(2, 12), marks=pytest.mark.slow),
    ],
)
def test_a_policy_that_reads_the_cue_is_told_from_one_that_does_not(choice, history, features):
    windows, analysis = windows_of(choice, history, features=features), load_analysis(choice)
    reading, guessing = (evaluate(policy, windows, analysis, steps=2) for policy in (reader, guesser))
    assert (reading.verdict, guessing.verdict) == ("uses the cue", "ignores the cue")
    assert reading.masking["error"].tolist()[::2] == [0, 0]
    assert reading.masking["error"]["gap"] == pytest.approx(guessing.errors["error"]["memory needed"])
    assert guessing.masking.loc["gap", ["error", "low", "high"]].tolist() == [0, 0, 0]


@pytest.mark.parametrize("features", [None, "tiles"])
def test_patches_are_masked_like_frames(recall, tmp_path, features):
    source = shutil.copytree(recall.out / NAME, tmp_path / NAME)
    embed(source, tiles, name="tiles", cameras=["cam_head"])
    seen, windows = [], load_windows(source, TokenDrop(200), features=features, episodes=3)
    evaluate(
        lambda sample: seen.append(sample) or np.zeros((1, 14)), windows, load_analysis(recall.out), steps=1
    )
    whole, without_cue, without_others = windows.at(3, 143), *seen[-2:]
    is_cue = whole["history.steps"] == 0
    assert is_cue.sum() == 64
    assert np.array_equal(without_cue["history.mask"], whole["history.mask"] & ~is_cue)
    assert np.array_equal(without_cue["history.age"], whole["history.age"] * ~is_cue)
    assert (without_cue["history.positions"][is_cue] == -1).all()
    assert not without_cue["history.features.cam_head" if features else "history.patches"][is_cue].any()
    assert without_others["history.mask"].sum() == without_cue["history.mask"].sum()
    assert without_others["history.mask"][is_cue].all()


def test_a_policy_that_any_masking_hurts_is_not_said_to_use_the_cue(choice):
    def fragile(sample):
        return guesser(sample) + 10 * (~sample["history.mask"]).sum()

    result = evaluate(fragile, windows_of(choice, FrameSamp(8)), load_analysis(choice), steps=2)
    assert result.masking["error"]["cue masked"] > 10
    assert result.verdict == "undecided"


def test_masked_slots_are_padding_in_every_key_and_no_target_reaches_the_policy(choice):
    analysis, seen = load_analysis(choice), []
    options = {"past_actions": True, "columns": ["observation.pose.left"], "labels": analysis, "episodes": 0}
    windows = windows_of(choice, Recent(frames=16), **options)
    evaluate(lambda sample: seen.append(sample) or guesser(sample), windows, analysis, steps=1)
    assert not [key for sample in seen for key in sample if key.startswith(("action", "label."))]
    whole, without_cue, without_others = windows.at(0, USE.start), *seen[-2:]
    is_cue, is_other = (
        np.isin(whole["history.steps"], CUE),
        ~without_others["history.mask"] & whole["history.mask"],
    )
    assert is_cue.sum() == is_other.sum() == 4
    assert not (is_cue & is_other).any()
    assert not is_other[-1]  # the present
    for sample, masked in ((without_cue, is_cue), (without_others, is_other)):
        for key in (key for key in whole if key.startswith("history.")):
            assert (sample[key][masked] == whole[key][0]).all(), key  # slot 0 is before the episode
            assert np.array_equal(sample[key][~masked], whole[key][~masked]), key
    evaluate(lambda sample: seen.append(sample) or guesser(sample), windows, analysis, steps=1, oracle=True)
    assert "red block" in seen[-1]["label.subtask"]


@pytest.mark.parametrize(
    ("history", "options", "reason"),
    [
        (None, {}, "held too little of the cue"),
        (Recent(frames=4), {}, "held too little of the cue"),
        (FrameSamp(8), {"history_cameras": ["cam_left_wrist"]}, "no camera that sees the cue"),
    ],
)
def test_a_history_that_never_held_the_cue_is_named(choice, history, options, reason):
    result = evaluate(guesser, windows_of(choice, history, **options), load_analysis(choice), steps=1)
    assert result.verdict == "never held the cue"
    assert reason in str(result)
    assert json.loads(json.dumps(result.as_json(), allow_nan=False))["verdict"] == result.verdict


def test_a_policy_is_not_said_to_ignore_a_cue_of_which_its_history_had_only_one_event(choice, tmp_path):
    rule = "cue = [{ steps = [0, 1] }, { steps = [2, 3] }]\nuse = { steps = [13, 20] }"
    (tmp_path / "spec.toml").write_text(f'name = "mine"\n[[recalls]]\n{rule}')
    analysis = load_analysis(choice, task_spec="spec.toml")
    result = evaluate(guesser, windows_of(choice, Anchored(Recent(frames=4))), analysis, steps=1)
    assert result.verdict == "never held the cue"


@pytest.mark.parametrize(
    ("history", "episodes", "reason"),
    [
        (FrameSamp(8), [0], "at least 2 episodes"),
        (Anchored(Recent(frames=1)), range(12), "too few other frames"),
    ],
)
def test_a_test_without_a_comparison_is_undecided(choice, history, episodes, reason):
    result = evaluate(reader, windows_of(choice, history, episodes=episodes), load_analysis(choice), steps=1)
    assert result.verdict == "undecided"
    assert reason in result.reason


def test_errors_by_phase_leave_out_the_end_and_count_each_episode_once(choice):
    windows = windows_of(choice, None, episodes=range(6))
    errors = evaluate(guesser, windows, load_analysis(choice), steps=100).errors
    assert list(errors.index) == ["all", "phase cue", "phase cleanup", "phase recall", "memory needed"]
    assert errors["steps"].tolist() == [6 * count for count in (20, 4, 9, 7, 7)]
    assert errors["error"]["phase cue"] == 0
    moving = 13 / 14  # two grippers move half as far
    by_episode = moving * np.array([1, 1, 0, 0, 1, 1])
    interval = stats.ttest_1samp(by_episode, 0).confidence_interval()
    assert errors.loc["memory needed", "error":].tolist() == pytest.approx([by_episode.mean(), *interval])


def test_the_transform_sees_the_masked_history(choice):
    def renamed(sample):
        return {"chunk": reader(sample), "action": sample["action"], "action_mask": sample["action_mask"]}

    windows = windows_of(choice, FrameSamp(8), transform=renamed)
    assert (
        evaluate(lambda sample: sample["chunk"], windows, load_analysis(choice), steps=1).verdict
        == "uses the cue"
    )


def test_joined_datasets_each_have_their_own_recalls(robomme, choice, tmp_path):
    spec = 'name = "x"\n[[recalls]]\ncue = { steps = [0, 2] }\nuse = { text = "put it down" }'
    (tmp_path / "spec.toml").write_text(spec)
    other = robomme.out / "VideoUnmask"
    analyses = [load_analysis(other, task_spec=tmp_path / "spec.toml"), load_analysis(choice)]
    windows = load_windows([other, choice], FrameSamp(32), pad_to=16, cameras=[], episodes=[0, 3])
    result = evaluate(lambda sample: np.zeros((1, 16)), windows, analyses, steps=1)
    needed = result.steps.query("part == 'memory needed'")
    assert needed[["episode_index", "step", "cue_slots"]].to_numpy().tolist() == [[0, 8, 2], [3, 13, 4]]
    assert needed["error"].iloc[0] == pytest.approx(np.abs(robomme.episodes[0].values(8, 4)[8]).mean())
    with pytest.raises(DataError):
        evaluate(guesser, windows, analyses[::-1])
    with pytest.raises(UsageError, match="one for each dataset"):
        evaluate(guesser, windows, analyses[0])


def test_a_task_without_recalls_still_gets_its_error(robomme):
    windows = load_windows(robomme.out / "VideoUnmask", cameras=[])
    result = evaluate(lambda sample: np.zeros((1, 8)), windows, load_analysis(robomme.out), steps=2)
    assert (result.verdict, list(result.errors.index)) == ("no recalls", ["all", "phase execution"])


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        (np.zeros(14), r"shape \(n, 14\)"),
        (np.zeros((7, 1)), "shape"),
        (np.full((1, 14), np.nan), "NaN"),
        (None, "None"),
    ],
)
def test_a_wrong_result_is_refused(choice, actions, message):
    with pytest.raises(UsageError, match=message):
        evaluate(lambda sample: actions, windows_of(choice, None), load_analysis(choice))


@pytest.mark.slow
def test_torch_is_not_imported():
    run_python("import sys; from robomme_data import baseline, evaluate; assert 'torch' not in sys.modules")


def test_copies_of_an_episode_count_once(choice, out):
    convert(choice.parents[1] / "collection", out, to="arrow", name="copies", episodes="0-1")
    twice = load_windows([choice, out], episodes=[0, 1, 24, 25])
    result = evaluate(guesser, twice, [load_analysis(choice), load_analysis(out)], steps=1)
    assert set(result.errors["episodes"]) == {2}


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
def test_the_verdicts_on_stateful_policies(choice, policy, history, options, verdict, reason):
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
