"""Which steps each sampler picks, against worked examples and plain restatements of the published rules."""

import heapq
import json
import pickle
from dataclasses import dataclass, make_dataclass
from fractions import Fraction

import numpy as np
import pytest

from robomme_data import (
    Anchored,
    FrameSamp,
    Keyframes,
    Moment,
    Recent,
    Recurrent,
    Sampler,
    SubtaskAnchored,
    TokenDrop,
    UsageError,
)
from robomme_data.history import sampler_json
from robomme_data.history.token_drop import PatchScorer, scored_steps

SIM = Fraction(50, 3)


def picked(sampler, step, clock=15, **known):
    return sampler.steps(Moment(step, Fraction(clock), **known)).tolist()


@pytest.mark.parametrize(
    ("sampler", "step", "clock", "expected"),
    [
        (Recent(seconds=2, fps=2), 100, 15, [77, 85, 92, 100]),
        (Recent(seconds=2, fps=2), 100, SIM, [75, 83, 91, 100]),  # 25 steps exactly: floats would give 74
        (Recent(seconds=2, fps=2), 20, 30, [-1, -1, 5, 20]),
        (Recent(seconds=0.3), 9, 10, [7, 8, 9]),
        (Recent(seconds=1.9, fps=1), 9, 10, [9]),
        (Recent(seconds=3, frames=4), 50, 10, [27, 35, 42, 50]),
        (Recent(seconds=1, fps=4), 5, 2, [3, 4, 4, 5]),
        (Recent(frames=3, stride=4), 5, 999, [-1, 1, 5]),
        (Anchored(Recent(frames=3)), 1, 15, [0, -1, 0, 1]),
        (FrameSamp(4), 2, 15, [0, 1, 2, -1]),
        (FrameSamp(4), 4, 15, [0, 1, 2, 4]),
        (Recurrent(stride=16, frames=4), 37, 15, [-1, 5, 21, 37]),
    ],
)
def test_worked_examples(sampler, step, clock, expected):
    assert picked(sampler, step, clock) == expected
    assert sampler.slots(Fraction(clock)) == len(expected)


def test_a_float_stands_for_the_fraction_that_it_rounds():
    assert picked(Recent(seconds=60, fps=50 / 3), 2000, SIM) == list(range(1001, 2001))


def test_frame_samp_matches_robommes_vector_and_its_float_rounding():
    vector = "0 3 6 9 12 16 19 22 25 29 32 35 38 41 45 48 51 54 58 61 64 67 70 74 77 80 83 87 90 93 96 100"
    assert picked(FrameSamp.from_tokens(512), 100) == list(map(int, vector.split()))
    differs_from_integers = 0
    for frames in (8, 24, 50):
        for step in range(frames, 700):
            expected = [int(slot * (step / (frames - 1))) for slot in range(frames - 1)] + [step]
            assert picked(FrameSamp(frames), step) == expected
            differs_from_integers += expected != [slot * step // (frames - 1) for slot in range(frames)]
    assert differs_from_integers
    assert FrameSamp.from_tokens(512, views=2) == FrameSamp(16)


@pytest.mark.parametrize(
    ("start", "video"),
    [
        (32, [0, 8, 16, 24]),
        (33, [0, 16, 32]),
        (640, list(range(0, 640, 16))),
        (643, [int(slot * (642 / 39)) for slot in range(39)] + [642]),
    ],
)
def test_recurrent_thins_the_video_by_its_length_and_pushes_it_out_first(start, video):
    early = [*video, start + 4, start + 20]
    assert picked(Recurrent(), start + 20, execution_start=start) == [-1] * (64 - len(early)) + early
    assert picked(Recurrent(), start + 62 * 16, execution_start=start) == [
        video[-1],
        *range(start, start + 63 * 16, 16),
    ]


def test_token_drop_keeps_what_an_online_heap_keeps():
    rng = np.random.default_rng(0)
    frames = np.repeat(np.repeat(rng.integers(0, 3, (60, 8, 8, 1), np.uint8) * 100, 4, 1), 4, 2).repeat(
        3, 3
    )  # many ties
    scorer, heap, rows, previous = PatchScorer(), [], [], frames[0]
    for step, frame in enumerate(frames):
        if step == 0 or step % 8 == 7:
            rows.append(scorer.score(frame))
            change = np.abs(frame.astype(int) - previous)[::4, ::4, 0].reshape(-1) * 2 / 255
            np.testing.assert_allclose(rows[-1], change if step else 1000, atol=1e-6)
            heap += [(score, step, patch) for patch, score in enumerate(rows[-1]) if score >= 1e-4]
            previous = frame
        for tokens in (10, 100, 512):
            expected = sorted((kept, patch) for _, kept, patch in heapq.nlargest(tokens, heap))
            steps, positions = TokenDrop(tokens).steps_and_positions(
                Moment(step, Fraction(20), patch_scores=np.array(rows))
            )
            assert list(zip(steps, positions, strict=True)) == expected + [(-1, -1)] * (
                tokens - len(expected)
            )
    assert scored_steps(23).tolist() == [0, 7, 15, 23]


def test_the_oracles_follow_the_subtasks():
    assert picked(Keyframes(4), 30, subtask_starts=(0, 12, 30)) == [-1, 0, 12, 30]
    assert picked(SubtaskAnchored(3), 12, subtask_starts=(0, 12)) == [-1, -1, -1, -1]
    assert picked(SubtaskAnchored(3), 14, subtask_starts=(0, 12)) == [12, -1, 12, 13]
    assert picked(SubtaskAnchored(3), 20, subtask_starts=(0, 12)) == [12, 17, 18, 19]
    assert [
        sampler.oracle for sampler in (Keyframes(), Anchored(SubtaskAnchored()), Anchored(FrameSamp()))
    ] == [
        True,
        True,
        False,
    ]


def test_the_subtasks_of_a_video_demonstration_count():
    assert picked(Keyframes(5), 30, execution_start=9, subtask_starts=(0, 4, 9, 12)) == [-1, 0, 4, 9, 12]
    during_it = {"execution_start": 7, "subtask_starts": (0, 4)}
    assert picked(Keyframes(3), 7, **during_it) == [-1, 0, 4]
    assert picked(SubtaskAnchored(2), 7, **during_it) == [4, 5, 6]


@dataclass(frozen=True)
class Lags(Sampler):
    lags: tuple = (8, 2)

    def slots(self, clock):
        return len(self.lags)

    def steps(self, now):
        return np.maximum(now.step - np.array(self.lags), -1)


@dataclass(frozen=True)
class Highest(Sampler):
    """The steps whose state has the highest sum."""

    frames: int = 3
    needs_state = True

    def slots(self, clock):
        return self.frames

    def steps(self, now):
        assert len(now.states) == now.step + 1
        steps = np.sort(np.argsort(now.states.sum(axis=1), kind="stable")[-self.frames :])
        now.states[:] = 0  # which must harm no later sample
        return np.pad(steps, (self.frames - len(steps), 0), constant_values=-1)


@pytest.mark.parametrize(
    "sampler",
    [
        Recent(seconds=60, fps=SIM),
        Recent(seconds=0.1, frames=np.int64(3)),
        Anchored(Lags()),
        Highest(5),
        FrameSamp(8),
        Recurrent(4, 9),
        TokenDrop(64, "wrist"),
        Keyframes(3),
        SubtaskAnchored(),
    ],
    ids=repr,
)
def test_samplers_are_values_that_survive_json_and_pickle(sampler):
    assert json.loads(sampler.to_json())["sampler"] == type(sampler).__name__
    assert len({sampler, Sampler.from_json(sampler.to_json()), pickle.loads(pickle.dumps(sampler))}) == 1


def test_a_users_class_may_have_the_name_of_a_built_in_one(monkeypatch):
    monkeypatch.setattr(sampler_json, "_classes_by_name", dict(sampler_json._classes_by_name))
    for _ in range(2):  # a notebook runs its cell again
        own = make_dataclass("FrameSamp", [], bases=(Lags,), frozen=True)((5, 1))
        for sampler in (own, Anchored(own), FrameSamp(4)):
            assert Sampler.from_json(sampler.to_json()) == sampler
    assert Sampler.from_json('{"sampler": "FrameSamp", "frames": 4}') == FrameSamp(4)
    assert Sampler.from_json('{"sampler": "Lags", "lags": [5, 1]}') == Lags((5, 1))


def test_two_classes_of_one_name_are_never_taken_for_each_other(monkeypatch):
    monkeypatch.setattr(sampler_json, "_classes_by_name", dict(sampler_json._classes_by_name))

    def define(module):
        return dataclass(frozen=True)(type("Mine", (Lags,), {"__module__": module}))()

    outdated, latest = define("first"), define("first")
    text = latest.to_json()
    assert Sampler.from_json(text) == latest
    with pytest.raises(UsageError, match="Mine was defined again"):
        outdated.to_json()
    define("second")
    with pytest.raises(UsageError, match=r"first\.Mine and second\.Mine"):
        Sampler.from_json(text)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Recent, "give seconds and fps"),
        (lambda: Recent(seconds=1, fps=2, frames=2), "give seconds and fps"),
        (lambda: Recent(seconds=1, stride=2), "give seconds and fps"),
        (lambda: Recent(seconds=-1), "seconds must be a positive number"),
        (lambda: Recent(seconds=1, fps=float("nan")), "fps must be a positive number"),
        (lambda: Recent(seconds=0.1, fps=2), "holds no frame"),
        (lambda: FrameSamp(2.5), "whole number"),
        (lambda: FrameSamp.from_tokens(8), "hold no frame"),
        (lambda: Anchored(TokenDrop()), "whole frames"),
        (lambda: Sampler.from_json('{"sampler": "os.system"}'), "choose from: Anchored"),
        (lambda: Sampler.from_json('{"sampler": "FrameSamp", "size": 1}'), "size"),
        (lambda: Sampler.from_json("[]"), "not a sampler"),
    ],
)
def test_wrong_settings_are_explained(make, message):
    with pytest.raises(UsageError, match=message):
        make()
