"""Batches equal the stacked samples, in one order for any number of ranks, and resume exactly."""

import json
import pickle
import shutil
import threading
import time
from collections import Counter
from itertools import islice

import numpy as np
import pytest

from robomme_data import FrameSamp, Recent, TokenDrop, UsageError, embed, load_analysis, load_windows
from robomme_data.core import memory
from robomme_data.core.media import images
from robomme_data.loading import frames
from robomme_data.loading.order import SampleOrder
from tests.fixtures.collections import recordings, write_collection
from tests.running import NAME, convert

pytestmark = pytest.mark.filterwarnings("ignore:these samples use cam_third_view")

MIXED = {"pad_to": 16, "camera_names": {"front": "cam_head", "wrist": "cam_right_wrist"}}


def assert_same(actual, expected):
    """Compare two samples, batches or values, with their types."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_same(actual[key], expected[key])
    elif isinstance(expected, np.ndarray | np.generic):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()
    else:
        assert actual == expected


def stack(samples):
    if isinstance(samples[0], dict):
        return {key: stack([sample[key] for sample in samples]) for key in samples[0]}
    return list(samples) if isinstance(samples[0], str | bytes | list) else np.stack(samples)


def join(batches):
    return {
        key: np.concatenate([batch[key] for batch in batches])
        if isinstance(value, np.ndarray)
        else [item for batch in batches for item in batch[key]]
        for key, value in batches[0].items()
    }


def list_states(batches):
    """Name each valid sample by its state, which differs at every step of the fixtures."""
    return [state.tobytes() for batch in batches for state in batch["observation.state"][batch["valid"]]]


def count_threads():
    return sum(thread.name.startswith("robomme-data-batches") for thread in threading.enumerate())


@pytest.fixture
def folder(robomme):
    return robomme.out / "VideoUnmask"


@pytest.fixture
def numbers(folder):
    """Windows without frames. Their number is no multiple of 4."""
    windows = load_windows(folder, cameras=[], stride=2, future=[1])
    assert len(windows) % 4
    return windows


def assert_batches_equal_samples(windows, *, cache):
    batch_size = 4
    batches = windows.batches(batch_size, seed=3, cache=cache)
    batches.set_epoch(2)
    received = list(batches)
    windows.set_epoch(2)
    order = SampleOrder.choose(len(windows), 3, None, shuffle=True).draw(2)
    assert len(order) > 2 * batch_size
    for number, batch in enumerate(received[:-1]):
        assert batch.pop("valid").all()
        assert_same(batch, stack(windows[order[number * batch_size : (number + 1) * batch_size]]))


def augment(sample):
    """Change one array in place, replace one in some samples only, swap two, and add other kinds of value."""
    sample["history.images.front"][0] += 1
    if sample["history.steps"][-1] % 2:
        sample["observation.images.front"] = sample["observation.images.front"][:, ::-1]
    sample["history.images.wrist"], sample["same"] = (
        sample["history.images.front"],
        sample["history.images.wrist"],
    )
    return sample | {"nested": {"length": len(sample["task"]), "words": sample["task"].split()}}


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"history": Recent(frames=3, stride=4), "image_size": 16, "future": [2, 30], "past_actions": True},
        {"history": FrameSamp(3), "transform": augment},
        {"history": TokenDrop(70), "cameras": ["front"]},
        {"history": FrameSamp(3), "decode": False},
        {"history": FrameSamp(3), "index_only": True},
    ],
    ids=["resized", "transform", "patches", "encoded", "no pixels"],
)
def test_a_batch_equals_the_stacked_samples(folder, options, cache):
    windows = load_windows(folder, stride=6, labels=load_analysis(folder), **options)
    assert_batches_equal_samples(windows.normalized(), cache=cache)


def test_a_batch_of_different_robots_equals_the_stacked_samples(recall, folder):
    windows = load_windows([recall.out / NAME, folder], FrameSamp(2), stride=25, image_size=16, **MIXED)
    assert_batches_equal_samples(windows, cache=True)


def test_a_batch_has_the_paraphrases_of_its_epoch(out):
    source = write_collection(out.with_name("source"), recordings(1, cameras=("cam_head",)))
    (source / "instruction/episode_0000000.json").write_text(json.dumps({"seen": list("abcdefg")}))
    convert(source, out, to="arrow")
    windows = load_windows(out / NAME, cameras=[], instructions="seen")
    first_epoch = [sample["task"] for sample in windows]
    assert_batches_equal_samples(windows, cache=False)
    assert [sample["task"] for sample in windows] != first_epoch


def test_a_batch_of_features_equals_the_stacked_samples_and_caches_no_frame(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "VideoUnmask")
    embed(copy, lambda pixels: pixels.mean(axis=(1, 2, 3)).astype("f4"), name="mean", cameras=["front"])
    windows = load_windows(copy, FrameSamp(3), features="mean", cameras=[], stride=6, future=[3])
    assert_batches_equal_samples(windows.cached(tmp_path / "cache"), cache=True)
    assert not list(tmp_path.glob("cache/*/*.npy"))


@pytest.mark.parametrize("cache", [True, False])
def test_many_threads_read_videos_as_one_thread_does(robomme, monkeypatch, cache):
    monkeypatch.setattr(frames, "_MIN_BYTES_PER_JOB", 1)
    options = {"history": Recent(frames=6), "cameras": ["front"], "stride": 3}
    folder = robomme.out / "VideoUnmask_lerobot"
    expected = list(load_windows(folder, threads=1, **options).batches(8, shuffle=False, cache=False))
    actual = load_windows(folder, threads=5, **options).batches(8, shuffle=False, cache=cache)
    assert_same(join(list(actual)), join(expected))


def test_cached_windows_decode_nothing_in_any_form(folder, tmp_path, monkeypatch):
    def list_forms(windows):
        training, _ = windows.split(0.4)
        copied = pickle.loads(pickle.dumps(windows))
        sequences = pickle.loads(pickle.dumps(windows.sequences(3)))
        batch = next(iter(windows.batches(2, cache=False)))
        return [windows[9], copied[9], training.normalized()[3], windows.stream()[5], sequences[1], batch]

    windows = load_windows(folder, FrameSamp(3), cameras=[], history_cameras=["wrist"], image_size=16)
    expected = list_forms(windows)
    cached = windows.cached(tmp_path / "cache")
    assert {path.name.split(".")[1] for path in tmp_path.glob("cache/*/*.npy")} == {"wrist"}
    monkeypatch.setattr(images, "decode", None)
    for actual, sample in zip(list_forms(cached), expected, strict=True):
        assert_same(actual, sample)
    assert len(list(cached.batches(50))) == len(list(cached.sequences(None).batches(2))) == 2
    monkeypatch.undo()
    shutil.rmtree(tmp_path / "cache")
    assert_same(cached[9], expected[0])


def test_batches_decode_each_frame_once(folder, decodes):
    windows = load_windows(folder, FrameSamp(4), cameras=["front"], episodes=[2])
    batches = windows.batches(4)
    assert len([*batches, *batches]) == 2 * len(batches)
    assert len(decodes) == windows.recorded_steps(2)[1].stop


def test_an_epoch_has_every_sample_once_and_repeats_count_in_no_loss(numbers):
    batches = list(numbers.batches(4))
    everything = join(batches)
    assert len(batches) == len(numbers.batches(4)) == len(numbers) // 4 + 1
    assert everything["valid"].tolist() == [index < len(numbers) for index in range(4 * len(batches))]
    in_order = [sample["observation.state"].tobytes() for sample in numbers]
    assert len(set(in_order)) == len(numbers)
    assert list_states(batches) != in_order == list_states(numbers.batches(4, shuffle=False))
    assert sorted(list_states(batches)) == sorted(in_order)
    for key in ("action_mask", "future.mask"):
        assert everything[key].sum() == sum(sample[key].sum() for sample in numbers)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("batch_size", "world_size"), [(2, 3), (30, 4)])
def test_the_ranks_together_get_the_batches_of_one_rank(numbers, batch_size, world_size, is_weighted):
    options = {"seed": 5, "weights": np.arange(len(numbers)) if is_weighted else None}
    ranks = [
        numbers.batches(batch_size, rank=rank, world_size=world_size, **options) for rank in range(world_size)
    ]
    for whole, *shares in zip(numbers.batches(batch_size * world_size, **options), *ranks, strict=True):
        assert_same(join(shares), whole)


def test_the_order_is_the_same_in_every_release():
    assert SampleOrder.choose(8, 0, None, shuffle=True).draw(1).tolist() == [6, 7, 3, 0, 2, 5, 1, 4]
    assert SampleOrder.choose(8, 0, [1, 0, 2, 3, 1, 1, 5, 0], shuffle=True).draw(1).tolist() == [
        3,
        6,
        5,
        3,
        6,
        6,
        0,
        2,
    ]


def test_weights_decide_how_often_a_sample_is_drawn():
    weights = np.tile([0, 1e307, 3e307, 0], 5000)
    counts = Counter(SampleOrder.choose(len(weights), 0, weights, shuffle=True).draw(0) % 4)
    assert counts.keys() == {1, 2}
    assert counts[2] / len(weights) == pytest.approx(0.75, abs=0.01)


def test_a_loop_continues_after_break_and_then_starts_the_next_epoch(numbers):
    def read_epoch(epoch, seed=0):
        batches = numbers.batches(8, seed=seed)
        batches.set_epoch(epoch)
        return list_states(batches)

    assert read_epoch(0) != read_epoch(1) != read_epoch(1, seed=1)
    batches = numbers.batches(8)
    assert list_states(islice(batches, 2)) + list_states(batches) == read_epoch(0)
    assert (list_states(batches), batches.epoch) == (read_epoch(1), 1)
    batches.set_epoch(1)
    assert list_states(batches) == read_epoch(1)

    loop = iter(batches)
    next(loop)
    batches.set_epoch(0)
    with pytest.raises(UsageError, match="cannot continue"):
        next(loop)
    assert list_states(batches) == read_epoch(0)


def test_a_run_resumes_after_any_batch_at_any_batch_size(numbers):
    def train(batches):
        for epoch in range(batches.epoch, 2):
            batches.set_epoch(epoch)
            yield from batches

    batches = numbers.batches(16, weights=numbers.task_weights())
    received, states = [], []
    for batch in train(batches):
        received.append(batch)
        states.append(json.dumps(batches.state_dict()))
    for count, state in enumerate(states, 1):
        resumed = numbers.batches(11, weights=numbers.task_weights())
        resumed.load_state_dict(json.loads(state))
        assert list_states(train(resumed)) == list_states(received[count:])


def test_a_look_at_one_batch_does_not_lose_the_loaded_position(numbers):
    batches = numbers.batches(8)
    whole_epoch = list_states(batches)
    batches.set_epoch(0)
    next(iter(batches))
    batches.load_state_dict(batches.state_dict())
    next(iter(batches))
    batches.set_epoch(0)
    assert list_states(batches) == whole_epoch[8:]
    batches.set_epoch(0)
    assert list_states(batches) == whole_epoch


def test_a_state_from_other_batches_is_refused_by_name(folder, recall, tmp_path):
    def load(source=folder, slots=2, **options):
        return load_windows(source, FrameSamp(slots), cameras=[], **options)

    state = load().batches(4).state_dict()
    others = {
        "seed was 0 and is now 1": load().batches(4, seed=1),
        "other weights": load().batches(4, weights=load().task_weights()),
        "shuffle was true": load().batches(4, shuffle=False),
        "history was": load(slots=3).batches(4),
        "stride was 1 and is now 2": load(stride=2).batches(4),
        "episodes was": load(episodes=[0, 2]).batches(4),
        "datasets was": load(recall.out / NAME).batches(4),
        "other normalization": load().normalized().batches(4),
        "sequences was null and is now 1": load().sequences(1).batches(4),
    }
    for difference, batches in others.items():
        with pytest.raises(UsageError, match=difference):
            batches.load_state_dict(state)
    with pytest.raises(UsageError, match="takes what state_dict"):
        load().batches(4).load_state_dict({"batches": state})
    moved = shutil.copytree(folder, tmp_path / "moved")
    load(moved, threads=1, cache_mb=0, clock=20).batches(2, rank=1, world_size=3).load_state_dict(state)


def test_a_held_batch_never_changes_and_few_are_read_ahead(folder):
    transformed = []
    windows = load_windows(folder, FrameSamp(2), transform=lambda sample: transformed.append(1) or sample)
    loop = iter(windows.batches(2))
    held = next(loop)
    copy = pickle.loads(pickle.dumps(held))
    time.sleep(0.05)
    assert len(transformed) <= 3 * 2
    assert not any(
        np.shares_memory(batch["history.images.front"], held["history.images.front"]) for batch in loop
    )
    assert_same(held, copy)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_an_error_in_the_loop_or_a_break_ends_the_threads(numbers, error):
    def train():
        for _ in numbers.batches(2):
            assert count_threads() > 0
            raise error

    with pytest.raises(error):
        train()
    assert count_threads() == 0
    for _ in numbers.batches(2):
        break
    assert count_threads() == 0


def test_an_error_in_a_thread_reaches_the_loop_at_its_batch(folder):
    def fail_at_step_9(sample):
        if sample["history.steps"][-1] == 9:
            raise ValueError("step 9")
        return sample

    batches = load_windows(folder, Recent(frames=1), transform=fail_at_step_9).batches(2, shuffle=False)
    with pytest.raises(ValueError, match="step 9"):
        list(batches)
    assert (batches.state_dict()["position"], count_threads()) == (4, 0)  # The steps 4 to 7 were received.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be"),
        ({"rank": 2, "world_size": 2}, "rank must be from 0 to 1"),
        ({"weights": [1, 2]}, "one for each sample"),
        ({"weights": {"VideoUnmask": 2}}, "task_weights"),
        ({"weights": [1, 2], "shuffle": False}, "leave out shuffle"),
    ],
)
def test_bad_arguments_are_refused(numbers, options, message):
    with pytest.raises(UsageError, match=message):
        numbers.batches(**{"batch_size": 2} | options)


@pytest.mark.parametrize("weight", [0, -1, np.nan, np.inf])
def test_weights_that_draw_nothing_are_refused(numbers, weight):
    with pytest.raises(UsageError, match="weights must be finite"):
        numbers.batches(2, weights=np.full(len(numbers), weight))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda sample: {"steps": np.arange(sample["history.steps"][-1])}, "'steps' has the shapes"),
        (lambda sample: {f"step {sample['history.steps'][-1]}": 1}, "only some of them have 'step 4'"),
    ],
)
def test_samples_that_cannot_be_stacked_are_refused_by_key(folder, transform, message):
    windows = load_windows(folder, Recent(frames=1), cameras=[], transform=transform)
    with pytest.raises(UsageError, match=message):
        list(windows.batches(2, shuffle=False))


def test_a_batch_that_is_too_large_for_the_memory_is_refused(folder, monkeypatch):
    batches = load_windows(folder, FrameSamp(8)).batches(16, cache=False)
    monkeypatch.setattr(memory, "_measure_memory", lambda: 100_000)
    with pytest.raises(UsageError, match="choose smaller batches"):
        list(batches)
