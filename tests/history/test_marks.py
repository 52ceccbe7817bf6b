"""Marks replace the labels' subtask starts, and a buffer gives the samples of a stream."""

import json
import pickle

import numpy as np
import pytest

from robomme_data import (
    Combined,
    HistoryBuffer,
    Keyframes,
    Recent,
    SubtaskAnchored,
    UsageError,
    load_analysis,
    load_windows,
)
from tests.evaluation.serving.replay import differences

LABELLED_STARTS = (6, 8)  # The fixture's other subtasks start with the episode and with its execution.


@pytest.mark.parametrize(
    "history", [Keyframes(3), SubtaskAnchored(3), Combined(Keyframes(2), Recent(frames=2))], ids=repr
)
def test_marks_give_the_samples_that_labels_gave(robomme, history):
    analysis = load_analysis(robomme.out)
    windows = load_windows(robomme.out / "VideoUnmask", history, labels=analysis, cameras=["front"])
    starts = analysis.segments.query("episode_index == 1")["start"].tolist()
    assert starts[:4] == [0, 4, *LABELLED_STARTS]
    buffer = HistoryBuffer.from_json(windows.buffer().to_json())
    for step in range(20):
        buffer.push(windows.observation(1, step), is_video_demo=step < 4)
        if step in LABELLED_STARTS:
            buffer.mark_subtask()
            buffer.mark_subtask()
            buffer = pickle.loads(pickle.dumps(buffer))
        if step >= 4:
            expected = windows.at(1, step)
            inputs = {key: expected[key] for key in expected if not key.startswith(("action", "label."))}
            assert not differences(buffer.sample(), inputs), step
    assert len(buffer) <= 5


def test_a_mark_needs_a_step():
    with pytest.raises(UsageError, match="push an observation first"):
        HistoryBuffer(Keyframes(), 20).mark_subtask()


def test_a_stream_counts_the_stride_from_the_start_of_execution():
    buffer, flags = HistoryBuffer(None, 20, stride=3), {}
    for step in range(11):
        buffer.push({"observation.state": np.zeros(2)}, is_video_demo=step < 4)
        if buffer.is_at_stream_step:
            sample = buffer.stream_sample()
            flags[step] = (sample["is_first"], sample["is_video_demo"])
    assert flags == {0: (1, 1), 3: (0, 1), 4: (0, 0), 7: (0, 0), 10: (0, 0)}


def test_a_buffer_that_was_saved_without_a_stride_does_not_guess_one():
    content = json.loads(HistoryBuffer(None, 20, stride=3).to_json())
    assert HistoryBuffer.from_json(json.dumps(content)).stride == 3
    del content["stride"]
    buffer = pickle.loads(pickle.dumps(HistoryBuffer.from_json(json.dumps(content))))
    buffer.push({"observation.state": np.zeros(2)})
    assert list(buffer.sample()) == ["observation.state"]
    with pytest.raises(UsageError, match="--stride N"):
        assert buffer.is_at_stream_step
    with pytest.raises(UsageError, match="stride must be a whole number"):
        buffer.stride = 0
