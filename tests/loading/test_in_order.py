"""Samples that are read in order reuse decoded frames, and are the same as any others."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from robomme_data import FrameSamp, Recent, load_windows
from tests.fixtures.recording import read_code
from tests.history.test_buffer import SAMPLERS
from tests.running import NAME

PAST = "history.images.cam_head"
FRAME_BYTES = 48 * 64 * 3


def spoil(sample):
    for value in sample.values():
        if isinstance(value, np.ndarray):
            value[...] = 1


@pytest.mark.slow
@pytest.mark.parametrize("history", SAMPLERS, ids=repr)
def test_each_sample_is_as_if_read_alone_whatever_became_of_the_earlier_ones(recall, history):
    options = {"cameras": ["cam_head", "cam_left_wrist"], "camera_names": {}, "episodes": [1, 3], "stride": 3}
    windows, alone = (load_windows(recall.out / NAME, history, cache_mb=mb, **options) for mb in (9, 0))
    stream = windows.stream(2)
    for first in range(0, len(stream), 2):
        for batch_row, sample in enumerate(stream.__getitems__([first, first + 1])):
            expected = alone.at(*stream.locate(first + batch_row))
            del expected["action_mask"]
            np.testing.assert_equal({key: sample[key] for key in expected}, expected)
            spoil(sample)


@pytest.mark.parametrize("history", [Recent(frames=8, stride=5), FrameSamp(8)], ids=repr)
@pytest.mark.parametrize("batch", [1, 25])
def test_in_order_each_frame_is_decoded_about_once(recall, decodes, history, batch):
    windows = load_windows(recall.out / NAME, history, cameras=["cam_head"], episodes=[3])
    for first in range(0, 150, batch):
        windows[first : first + batch]
    assert 150 <= len(decodes) <= 156  # the first three samples show that it is in order


def test_batch_rows_and_workers_that_take_turns_reuse_frames_too(recall, decodes):
    stream = load_windows(recall.out / NAME, Recent(frames=8), cameras=["cam_head"]).stream(4)
    worker = pickle.loads(pickle.dumps(stream))
    for first in range(0, 80, 8):  # every other batch of the first 20
        worker.__getitems__(range(first, first + 4))
    assert len(decodes) <= 4 * (19 + 9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("history", "options", "steps", "most"),
    [
        (Recent(frames=4), {}, range(150), 24 * FRAME_BYTES),
        (FrameSamp(4), {"cache_mb": 1}, range(150), 1 << 20),
        (FrameSamp(4), {}, [9, 80, 40, 149, 20, 90, 140, 60, 120], 0),
        (None, {}, range(150), 0),
    ],
    ids=["what the sampler can still pick", "the limit", "nothing at random", "nothing without history"],
)
def test_what_is_kept(recall, history, options, steps, most):
    windows = load_windows(recall.out / NAME, history, cameras=["cam_head"], episodes=[3], **options)
    windows[0]
    tracemalloc.start()
    for step in steps:
        windows[step]
    arrays = tracemalloc.take_snapshot().filter_traces(
        [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
    )
    tracemalloc.stop()
    assert most // 5 <= sum(trace.size for trace in arrays.traces) <= most + FRAME_BYTES // 2


def test_the_frames_of_a_finished_episode_make_room(recall, decodes):
    windows = load_windows(recall.out / NAME, FrameSamp(4), cameras=["cam_head"], episodes=[3, 0], cache_mb=1)
    windows[:150]
    decodes.clear()
    for index in range(150, 170):
        windows[index]
    assert len(decodes) <= 26


def test_threads_may_share_the_windows(recall):
    windows = load_windows(recall.out / NAME, Recent(frames=3, stride=2), cameras=["cam_head"], episodes=[3])
    with ThreadPoolExecutor(4) as pool:
        for step, sample in enumerate(pool.map(windows.__getitem__, range(4, 150)), start=4):
            assert [read_code(frame)[2] for frame in sample[PAST]] == [step - 4, step - 2, step]
