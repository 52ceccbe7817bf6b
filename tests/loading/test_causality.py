"""For every sampler and seeded random settings, a sample knows its own episode's past, and no more."""

import random
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from robomme_data import (
    Anchored,
    Combined,
    Events,
    FrameSamp,
    HistoryBuffer,
    Keyframes,
    Pinned,
    Recent,
    Recurrent,
    SubtaskAnchored,
    TokenDrop,
    embed,
    load_analysis,
    load_windows,
)
from tests.evaluation.serving.replay import differences
from tests.fixtures.collections import write_collection, write_json
from tests.fixtures.recording import Recording, read_code
from tests.history.test_steps import Highest
from tests.loading.test_features import grid_of
from tests.running import convert

CUT, LENGTH = 40, 90
PAST = "history.images.cam_head"
# The first 13 seeds give each kind of sampler once. The others give them further settings.
SEEDS = [*range(13), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(13, 39))]


@dataclass(frozen=True)
class Altered(Recording):
    """The same recording, except at `steps`."""

    steps: frozenset = frozenset()

    def frame(self, camera, step):
        return 255 - super().frame(camera, step) if step in self.steps else super().frame(camera, step)

    def values(self, width, salt):
        values = super().values(width, salt)
        values[sorted(self.steps)] += 5
        return values


def converted(folder, episodes, segments):
    source = write_collection(folder / "c", episodes, sidecars=False)
    write_json(source / "language_annotation.json", {f"episode_{each.number}": segments for each in episodes})
    for each in episodes:
        wordings = {"seen": [each.instruction], "unseen": list("abcdefgh")}
        write_json(source / f"instruction/episode_{each.number:07d}.json", wordings)
    convert(source, folder / "out", to="arrow")
    return folder / "out"


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Datasets whose episode 1 is the same up to step CUT, and in which nothing else is."""
    options, shared = {"cameras": ("cam_head",)}, [["a", 9], ["b", 20]]
    future = frozenset(range(CUT + 1, LENGTH))
    variants = {
        "whole": (
            [Recording(number, LENGTH, **options) for number in range(3)],
            [*shared, ["c", 30], ["d", 31]],
        ),
        "changed": (
            [Altered(1, LENGTH, steps=future, **options), Recording(0, LENGTH + 9, **options)],
            [*shared, ["c", 13], ["e", 4]],
        ),
        "cut": ([Recording(number, CUT + 2, **options) for number in range(2)], [*shared, ["c", 13]]),
    }
    return SimpleNamespace(
        **{name: converted(tmp_path_factory.mktemp(name), *each) for name, each in variants.items()}
    )


def random_sampler(seed):
    rng = random.Random(seed)
    count, seconds = rng.randint(1, 12), rng.uniform(1, 5)
    samplers = [
        Recent(seconds=seconds, fps=rng.uniform(1, 20)),
        Recent(seconds=seconds, frames=count),
        Recent(frames=count, stride=rng.randint(1, 9)),
        Anchored(Recent(frames=count)),
        FrameSamp(count),
        Recurrent(rng.randint(1, 9), count),
        TokenDrop(60 + 3 * count),
        Keyframes(count),
        SubtaskAnchored(count),
        Highest(count),
        Pinned(rng.sample(range(LENGTH), count)),
        Events(count),
        Combined(Pinned([0, CUT + 1]), Events(count), Recent(frames=count, stride=rng.randint(1, 9))),
    ]
    return samplers[seed % len(samplers)], rng.choice(["declared", "sim", "video", 7.3])


def open_windows(out, history, clock, **options):
    labels = load_analysis(out) if history.oracle else None
    return load_windows(out, history, clock=clock, labels=labels, **options)


def inputs(sample):
    """Every key but the targets, so that a new key is tested without being listed here."""
    return {
        key: value for key, value in sample.items() if not key.startswith(("action", "future.", "label."))
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_no_step_is_later_or_from_another_episode(twins, seed):
    windows = open_windows(twins.whole, *random_sampler(seed))
    for episode, step in [
        (1, 0),
        (1, 1),
        (1, LENGTH - 2),
        *((seed % 3, step) for step in range(seed % 11, LENGTH - 1, 11)),
    ]:
        sample = windows.at(episode, step)
        steps, mask = sample["history.steps"], sample["history.mask"]
        assert steps.max() <= step
        assert (mask == (steps >= 0)).all()
        assert (np.diff(steps[mask]) >= 0).all()
        np.testing.assert_array_equal(
            sample["history.state"][mask], Recording(episode, LENGTH).vectors()[steps[mask]]
        )
        if PAST in sample:
            assert [read_code(frame) for frame in sample[PAST][mask]] == [
                (episode, "cam_head", each) for each in steps[mask]
            ]
        assert not sample.get(PAST, sample.get("history.patches"))[~mask].any()


@pytest.mark.parametrize("seed", SEEDS)
def test_changing_or_cutting_the_future_leaves_the_inputs_unchanged(twins, seed):
    whole, changed, cut = (
        open_windows(out, *random_sampler(seed)) for out in (twins.whole, twins.changed, twins.cut)
    )
    for step in (seed, CUT - 1, CUT):
        for other in (changed, cut):
            np.testing.assert_equal(inputs(other.at(1, step)), inputs(whole.at(1, step)))
    assert (whole.at(1, CUT + 1)["observation.state"] != changed.at(1, CUT + 1)["observation.state"]).all()


def brighten(sample):
    return sample | {PAST: sample[PAST] // 2 + 128}


OPTIONS = [
    {"columns": ["observation.pose.left", "observation.extrinsics.cam_head"]},
    {"past_actions": True},
    {"past_actions": True, "action_fps": 4, "action_horizon": 9},
    {"past_actions": True, "action_columns": ["action.pose.right", "action"]},
    {"past_actions": True, "relative_actions": True, "pad_to": 20},
    {"instructions": "unseen", "camera_names": {"cam_head": "top"}},
    {"transform": brighten},
]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "+".join(options))
@pytest.mark.parametrize("history", [Recent(frames=6), FrameSamp(5)], ids=repr)
def test_no_option_lets_the_future_or_the_target_into_the_inputs(twins, history, options):
    # The action of a row is the next state, so at CUT the target itself differs.
    whole, changed, cut = (
        load_windows(out, history, **options) for out in (twins.whole, twins.changed, twins.cut)
    )
    for step in (0, 7, CUT - 1, CUT):
        for other in (changed, cut):
            np.testing.assert_equal(inputs(other.at(1, step)), inputs(whole.at(1, step)))
    assert (whole.at(1, CUT)["action"] != changed.at(1, CUT)["action"]).any()


@pytest.mark.parametrize("history", [FrameSamp(5), TokenDrop(90)], ids=repr)
def test_features_hold_nothing_of_the_future(embedded_twins, history):
    folders = (embedded_twins.whole, embedded_twins.changed)
    whole, changed = (load_windows(out, history, features="grid") for out in folders)
    for step in (0, 7, CUT - 1, CUT):
        np.testing.assert_equal(inputs(changed.at(1, step)), inputs(whole.at(1, step)))
    now = "observation.features.cam_head"
    assert (whole.at(1, CUT + 1)[now] != changed.at(1, CUT + 1)[now]).any()


def random_options(seed):
    """Options of `load_windows` that are valid together."""
    rng = random.Random(seed)
    options = {"future": [1, *rng.sample(range(2, 60), 2)], "action_horizon": rng.randint(1, 9)}
    options |= rng.choice(
        [{}, {"image_size": 32}, {"decode": False}, {"index_only": True}, {"features": "grid"}]
    )
    for option in (
        {"past_actions": True},
        {"relative_actions": True},
        {"pad_to": 32},
        {"columns": ["observation.pose.left"]},
        {"action_columns": ["action.pose.right", "action"]},
    ):
        if rng.random() < 0.5:
            options |= option
    return options


@pytest.fixture(scope="module")
def embedded_twins(twins):
    for out in vars(twins).values():
        embed(out, grid_of, name="grid")
    return twins


@pytest.mark.parametrize("seed", SEEDS)
def test_with_future_targets_and_a_normalisation_no_input_knows_a_later_step(embedded_twins, seed):
    history, clock = random_sampler(seed)
    options = random_options(seed) | {"action_fps": 5 if seed % 3 == 0 else None}
    whole, changed, cut = (
        open_windows(out, history, clock, **options) for out in vars(embedded_twins).values()
    )
    whole = whole.normalized(["standard", "quantiles"][seed % 2])
    changed, cut = changed.normalized(like=whole), cut.normalized(like=whole)
    # Rising steps make the loader keep frames, the future ones included.
    for step in range(CUT - 5, CUT + 1):
        expected = inputs(whole.at(1, step))
        for other in (changed, cut):
            np.testing.assert_equal(inputs(other.at(1, step)), expected)
    assert (whole.at(1, CUT)["future.state"][0] != changed.at(1, CUT)["future.state"][0]).any()
    assert whole.at(1, CUT)["future.mask"][0] != cut.at(1, CUT)["future.mask"][0]


@pytest.mark.parametrize("seed", SEEDS)
def test_with_those_options_the_buffer_equals_the_loader(embedded_twins, seed):
    history, clock = random_sampler(seed)
    options = random_options(seed) | {"decode": True}
    windows = open_windows(embedded_twins.whole, history, clock, episodes=1, **options).normalized()
    encoder = grid_of if "features" in options else None
    buffer = HistoryBuffer.from_json(windows.buffer(encoder=encoder).to_json(), encoder=encoder)
    subtask_starts = (
        load_analysis(embedded_twins.whole).segments.query("episode_index == 1")["start"].tolist()
    )
    for step in range(18):
        buffer.push(windows.observation(1, step))
        if step in subtask_starts:
            buffer.mark_subtask()
        if step in (0, 8, 17):
            assert not differences(buffer.sample(), inputs(windows.at(1, step)))


# The choices of TokenDrop, Highest and Events themselves depend on other steps.
@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 5, 7, 8, 10])
def test_only_the_reported_steps_reach_the_sample(twins, tmp_path, seed):
    history, clock = random_sampler(seed)
    original = open_windows(twins.whole, history, clock).at(0, 70)
    unreported = frozenset(range(LENGTH)) - {70, *original["history.steps"].tolist()}
    episode = Altered(0, LENGTH, ("cam_head",), steps=unreported)
    out = converted(tmp_path, [episode], [["a", 9], ["b", 20], ["c", 30], ["d", 31]])
    np.testing.assert_equal(inputs(open_windows(out, history, clock).at(0, 70)), inputs(original))
