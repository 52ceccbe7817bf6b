"""Sequences give what a stream gives, step for step, and a recurrent model can learn from them."""

import numpy as np
import pytest

from robomme_data import FrameSamp, UsageError, load_windows
from tests.fixtures.recording import read_code
from tests.loading.test_batches import assert_same, join, stack


@pytest.fixture
def windows(robomme):
    options = {"cameras": ["front"], "stride": 3, "future": [2], "transform": add_flag}
    return load_windows(robomme.out / "VideoUnmask", FrameSamp(2), **options)


def add_flag(sample):
    return sample | {"is_execution": ~sample["is_video_demo"]}


def take(stacked, index):
    return {key: values[index] for key, values in stacked.items()}


@pytest.mark.parametrize("length", [1, 4, None])
def test_sequences_give_the_steps_of_a_stream(windows, length):
    stream = windows.stream()
    sequences = windows.sequences(length)
    position = 0
    for index, sequence in enumerate(sequences):
        assert sequences.locate(index) == stream.locate(position)
        step_mask = sequence.pop("step_mask").tolist()
        real_count = sum(step_mask)
        assert step_mask == [slot < real_count for slot in range(length or real_count)]
        expected = stack(stream[position : position + real_count])
        assert expected.pop("valid").all()
        assert expected.pop("reset").tolist() == expected["is_first"].tolist()
        assert_same(take(sequence, slice(real_count)), expected)
        for key in ("action_mask", "future.mask", "is_first", "is_video_demo"):
            assert not sequence[key][real_count:].any()
        position += real_count
    assert position == len(stream)


def test_a_whole_episode_starts_with_its_demonstration(windows):
    sequences = windows.sequences(None)
    episode = sequences[2]
    assert len(sequences) == 3
    assert [read_code(frame)[2] for frame in episode["observation.images.front"][:4]] == [0, 3, 4, 7]
    assert np.flatnonzero(episode["is_first"]).tolist() == [0]
    assert np.flatnonzero(episode["is_video_demo"]).tolist() == [0, 1]
    assert np.flatnonzero(~episode["action_mask"][:, 0]).tolist() == [0, 1]


@pytest.mark.parametrize("length", [5, None])
def test_a_batch_equals_the_stacked_sequences_on_any_number_of_ranks(windows, length):
    sequences = windows.sequences(length)
    ranks = [sequences.batches(1, rank=rank, world_size=2, shuffle=False) for rank in range(2)]
    batches = list(sequences.batches(2, shuffle=False))
    for batch, *shares in zip(batches, *ranks, strict=True):
        assert_same(join(shares), batch)
    assert sum(batch["step_mask"].sum() for batch in batches) == len(windows.stream())
    assert batches[0].pop("valid").all()
    assert_same(batches[0], stack(sequences.__getitems__([0, 1])))


def test_a_repeated_sequence_counts_in_no_loss(windows):
    (batch,) = windows.sequences(None).batches(4)
    assert batch["valid"].tolist() == [True, True, True, False]
    for key in ("step_mask", "action_mask", "future.mask"):
        assert batch[key].reshape(4, -1).any(axis=1).tolist() == [True, True, True, False]


def test_a_length_of_zero_is_refused(windows):
    with pytest.raises(UsageError, match="length must be"):
        windows.sequences(0)


@pytest.mark.lerobot
def test_a_dataloader_with_workers_gives_the_same_batches(windows):
    torch = pytest.importorskip("torch")
    sequences = windows.sequences(None).cached()
    (loaded,) = torch.utils.data.DataLoader(sequences, batch_size=3, num_workers=1)
    (batch,) = sequences.batches(3, shuffle=False)
    for key in loaded.keys() - {"task"}:
        assert_same(loaded[key].numpy(), batch[key])
