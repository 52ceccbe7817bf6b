"""A recorder that reserves its rows and stops early leaves a valid file, with blanks for data."""

import h5py
import numpy as np
import pytest

from robomme_data import DataError
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.fixtures.recording import Recording
from tests.running import NAME, convert, images, numbers, replace_key, shard, with_row

HEAD, DEPTH = "vision/cam_head/colors", "vision/cam_head/depths"


def per_step_keys(path):
    with h5py.File(path) as file:
        file.visit((keys := []).append)
        return [key for key in keys if getattr(file[key], "size", 0) and file[key].shape[:1] >= (20,)]


def write_only(path, keys, rows, chunk_rows=None, **options):
    """Reserve the whole of each dataset, and write `rows` of it."""
    with h5py.File(path, "r+") as file:
        originals = {key: file[key] for key in keys}  # held open, so that their bytes are not reused
        for key, values in originals.items():
            del file[key]
            chunks = chunk_rows and (chunk_rows, *values.shape[1:])
            stored = file.create_dataset(key, values.shape, values.dtype, chunks=chunks, **options)
            for row in rows:
                stored[row] = values[row]


@pytest.mark.slow
@pytest.mark.parametrize(
    "storage",
    [{"chunk_rows": 1}, {"chunk_rows": 4, "compression": "gzip"}, {"chunk_rows": 12}, {}],
    ids=["a chunk a row", "chunks missing", "inside the last chunk", "contiguous"],
)
@pytest.mark.parametrize(
    ("layout", "container"),
    [("native", "raw"), ("classic", "raw"), ("native", "vlen"), ("native", "strings")],
)
def test_a_recorder_that_stopped_is_refused_with_the_row(tmp_path, out, layout, container, storage):
    source = write_collection(tmp_path / "c", recordings(1), layout=layout, container=container)
    (path,) = source.glob("data/*")
    write_only(path, per_step_keys(path), range(14), **storage)
    with pytest.raises(DataError, match=r"^\S+\.hdf5: row 14 was never written"):
        convert(source, out)


@pytest.fixture
def raw(tmp_path):
    source = write_collection(tmp_path / "c", recordings(1), container="raw")
    depth = np.stack([Recording().depth(step) for step in range(20)])
    replace_key(episode_file(source, 0), DEPTH, lambda _: depth)
    return episode_file(source, 0)


def test_a_fill_value_other_than_zero(raw, out):
    write_only(raw, per_step_keys(raw), range(19), fillvalue=255)
    with pytest.raises(DataError, match="row 19 was never written"):
        convert(raw, out)


@pytest.mark.slow
@pytest.mark.parametrize(
    "key",
    [HEAD, DEPTH, "action/left_ee_joint_states", "state/left_ee_poses", "vision/cam_head/intrinsic_matrix"],
)
@pytest.mark.parametrize(
    ("rows", "first"), [(range(6), 6), (range(4, 20), 0), ([*range(8), *range(12, 20)], 8)], ids=str
)
def test_missing_chunks_in_any_one_dataset(raw, out, key, rows, first):
    write_only(raw, [key], rows, chunk_rows=4)
    with pytest.raises(DataError, match=f"{key}: row {first} was never written"):
        convert(raw, out)


def test_a_missing_part_of_a_robomme_frame(tmp_path, out):
    write_robomme(path := tmp_path / "record_dataset_BinFill.h5", [robomme_recording()])
    write_only(path, ["episode_0/timestep_9/obs/front_rgb"], range(16), chunk_rows=16)
    with pytest.raises(DataError, match="timestep_9/obs/front_rgb: row 16 was never written"):
        convert(path, out)


@pytest.mark.slow
@pytest.mark.parametrize("chunk_rows", [None, 3])
@pytest.mark.parametrize(
    ("groups", "rows"),
    [
        (("vision", "action"), slice(15, 20)),
        (("state", "action", "vision/cam_head"), slice(15, 20)),
        (("state", "action", "vision"), slice(0, 2)),
    ],
    ids=["the joints move on", "one camera sees", "the start"],
)
def test_recorded_black_frames_and_zeros_convert(raw, out, groups, rows, chunk_rows):
    keys = per_step_keys(raw)
    for key in keys:
        if key.startswith(groups):
            replace_key(raw, key, with_row(rows, 0))
    write_only(raw, keys, range(20), chunk_rows)
    convert(raw, out, to="arrow")
    table = shard(out / NAME, 0)
    assert len(table) == 20
    assert not np.any(images(table)[rows])
    assert not numbers(table, "action")[rows].any()
