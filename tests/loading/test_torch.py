"""The loaders under a real DataLoader."""

import numpy as np
import pytest

from robomme_data import FrameSamp, TokenDrop, UsageError, load_analysis, load_windows
from tests.fixtures.recording import read_code
from tests.running import NAME

data = pytest.importorskip("torch.utils.data")
pytestmark = [pytest.mark.lerobot, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]


# Each spawned worker imports torch, which takes seconds.
@pytest.mark.parametrize(("start", "workers"), [("fork", 2), ("spawn", 1)])
@pytest.mark.parametrize("folder", [NAME, f"{NAME}_lerobot"])
def test_workers_give_the_parents_samples_after_it_has_read(recall, folder, start, workers):
    windows = load_windows(
        recall.out / folder, FrameSamp(8), labels=load_analysis(recall.out), stride=7, threads=2
    )
    expected = list(windows)
    loader = data.DataLoader(
        windows, batch_size=4, num_workers=workers, multiprocessing_context=start, timeout=300
    )
    batches = list(loader)
    for key in expected[0]:
        np.testing.assert_array_equal(
            np.concatenate([batch[key] for batch in batches]), [sample[key] for sample in expected]
        )


@pytest.mark.parametrize("options", [{"history": TokenDrop(70)}, {"history": FrameSamp(3), "decode": False}])
def test_the_default_collate_takes_every_kind_of_sample(recall, options):
    batch = next(iter(data.DataLoader(load_windows(recall.out / NAME, **options), batch_size=5)))
    assert len(batch["history.steps"]) == len(batch["observation.images.cam_head"]) == 5


def test_a_stream_keeps_its_batch_rows_under_workers(recall):
    stream = load_windows(recall.out / NAME, cameras=["cam_head"], episodes=[0, 1, 2]).stream(2)
    batches = list(
        data.DataLoader(stream, batch_size=2, num_workers=2, multiprocessing_context="fork", timeout=300)
    )
    first_batch_row = [read_code(batch["observation.images.cam_head"][0])[::2] for batch in batches]
    assert first_batch_row == [(0, step) for step in range(20)] + [(2, step) for step in range(22)]
    assert [index for index, batch in enumerate(batches) if batch["reset"][0]] == [0, 20]


@pytest.mark.parametrize("options", [{}, {"batch_size": 4}, {"batch_size": 2, "shuffle": True}])
def test_a_loader_that_would_mix_a_streams_batch_rows_is_refused(recall, options):
    with pytest.raises(UsageError, match="would mix up the batch rows"):
        list(data.DataLoader(load_windows(recall.out / NAME, cameras=[]).stream(2), **options))
