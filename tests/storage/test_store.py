"""`open_store` reads every kind of folder in the same way."""

import pickle
import shutil

import numpy as np
import pytest

from robomme_data import DataError
from robomme_data.storage.dataset import Folder
from robomme_data.storage.registry import open_store
from tests.fixtures.collections import edit_json
from tests.fixtures.recording import read_code
from tests.running import NAME, numbers, shard
from tests.storage.folders import V21_SUFFIXES


@pytest.mark.parametrize("suffix", ["", "_lerobot", *V21_SUFFIXES])
def test_frames_come_in_the_order_of_the_steps(exported, suffix):
    store = open_store(Folder.at(exported.out / f"{NAME}{suffix}"))
    steps = [69, 0, 64, 69, 63]  # A shard's second record batch starts at step 64.
    codes = [read_code(frame) for frame in store.frames(2, "cam_head", steps)]
    assert codes == [(2, "cam_head", step) for step in steps]
    assert store.frames(2, "cam_head", steps, size=(8, 10)).shape == (5, 8, 10, 3)
    assert store.tables(2).state.shape == (70, len(store.schema.state_names))


def test_extra_rows_are_those_that_pyarrow_reads_and_padding_is_zero(exported):
    store = open_store(Folder.at(exported.out / NAME))
    table = shard(exported.out / NAME, 2)
    assert store.schema.extras
    for extra in store.schema.extras:
        expected = numbers(table, extra.column)
        np.testing.assert_array_equal(store.read_extra_rows(2, extra), expected)
        rows = store.read_extra_rows(2, extra, np.array([-1, 66, 3]))
        np.testing.assert_array_equal(rows, [np.zeros(extra.shape), expected[66], expected[3]])


def test_a_pickled_store_refuses_a_folder_whose_data_has_changed(exported, tmp_path):
    path = shutil.copytree(exported.out / NAME, tmp_path / NAME)
    pickled = pickle.dumps(open_store(Folder.at(path)))
    assert len(pickle.loads(pickled).tables(0)) == 20
    edit_json(
        path / "robomme.json", lambda content: content["files"].pop("data/chunk-000/episode-000002.arrow")
    )
    with pytest.raises(DataError, match="changed since it was loaded"):
        pickle.loads(pickled)
