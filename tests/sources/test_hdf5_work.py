"""Reading HDF5 takes work in proportion to the data, and gives the values that h5py gives."""

import math
import tempfile
from collections import Counter

import h5py
import numpy as np
import pytest

from robomme_data import DataError
from robomme_data.sources.files import File
from robomme_data.sources.hdf5.opening import open_hdf5
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.running import convert, policy_digests, replace_key
from tests.sources.test_hdf5_storage import HEAD, store_again

DEPTH = "vision/cam_head/depths"


def raw_episode(folder, rows):
    chosen = recordings(1, captures=rows + 1, cameras=("cam_head",))
    path = episode_file(write_collection(folder, chosen, container="raw", sidecars=False), 0)
    replace_key(path, DEPTH, lambda _: np.random.default_rng(0).integers(0, 999, (rows, 48, 64), "u2"))
    return path


@pytest.fixture
def rows_decompressed(monkeypatch):
    """By key, in whole frames. HDF5 decompresses every chunk that a read touches."""
    counts, read = Counter(), h5py.Dataset.__getitem__

    def counted(stored, where, **options):
        if stored.compression:
            parts = (*np.index_exp[where], *[slice(None)] * stored.ndim)
            touched = (
                len(np.unique(np.arange(side)[part] // chunk)) * chunk
                for side, part, chunk in zip(stored.shape, parts, stored.chunks, strict=False)
            )
            counts[stored.name[1:]] += math.prod(touched) / math.prod(stored.shape[1:])
        return read(stored, where, **options)

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counted)
    return counts


@pytest.mark.slow
@pytest.mark.parametrize("rows", [70, 400])
def test_gzip_chunks_are_decompressed_once_to_survey_and_once_to_convert(
    tmp_path, out, rows_decompressed, rows
):
    path = raw_episode(tmp_path / "c", rows)
    store_again(path, [HEAD], compression=1, chunks=(rows, 24, 32, 1))
    store_again(path, [DEPTH], compression=1, chunks=(rows, 24, 32))
    convert(path, out, to="arrow")
    assert rows <= round(rows_decompressed[HEAD]) <= 2 * rows
    assert rows <= round(rows_decompressed[DEPTH]) <= 2 * rows


@pytest.mark.slow
@pytest.mark.parametrize("memory", [1, 1 << 30])
def test_chunks_that_divide_no_side_give_the_same_bytes(tmp_path, out, monkeypatch, memory):
    path = raw_episode(tmp_path / "c", 70)
    convert(path, tmp_path / "plain")
    store_again(path, [HEAD], compression="gzip", chunks=(27, 20, 30, 2))
    store_again(path, [DEPTH], compression="lzf", chunks=(100, 7, 64), maxshape=(None, 48, 64))
    store_again(path, ["state/left_ee_poses", "vision/cam_head/intrinsic_matrix"], chunks=True)
    monkeypatch.setattr("robomme_data.sources.hdf5.rows._MAX_BAND_BYTES_IN_MEMORY", memory)
    convert(path, out)
    assert policy_digests(out) == policy_digests(tmp_path / "plain")


@pytest.mark.slow
def test_a_temporary_folder_that_takes_nothing_is_named(tmp_path, out, monkeypatch):
    store_again(path := raw_episode(tmp_path / "c", 5), [HEAD], chunks=(5, 8, 8, 3))
    monkeypatch.setattr("robomme_data.sources.hdf5.rows._MAX_BAND_BYTES_IN_MEMORY", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(DataError, match=r"colors: cannot be decompressed into .*gone.*TMPDIR"):
        convert(path, out, to="arrow")


def test_values_are_those_that_h5py_gives(tmp_path):
    twelve_bits = h5py.h5t.STD_I16LE.copy()
    twelve_bits.set_precision(12)
    twelve_bits.set_offset(4)
    kinds = ["<f4", ">f4", "<f8", "<i4", ">u2", "f2", "?", "S9", twelve_bits]
    texts = ["", "a", "eight ch", "\ufeffmarked", "é" * 3000, "x" * 100_000] * 3
    for name, options in {"plain": {}, "block": {"userblock_size": 512}, "new": {"libver": "latest"}}.items():
        with h5py.File(path := tmp_path / name, "w", **options) as file:
            for step, kind in enumerate(kinds * 3):
                if kind is twelve_bits:
                    h5py.h5d.create(file.id, f"n{step}".encode(), kind, h5py.h5s.create_simple((3,)))
                    file[f"n{step}"][:] = np.arange(3) * step
                else:
                    file[f"n{step}"] = (np.arange(3) * step).astype(kind)
            file.update({f"t/{step}": text for step, text in enumerate(texts)})
            expected = [file[f"n{step}"][()].astype("f4").tolist() for step in range(3 * len(kinds))]
        with open_hdf5(File(path)) as root:
            assert [root.read_numbers(f"n{step}", (3,)).tolist() for step in range(len(expected))] == expected
            assert [root.read_text(f"t/{step}") for step in range(len(texts))] == [
                t.lstrip("\ufeff") for t in texts
            ]


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("linked", "is an external link"),
        ("linked_group/first", "is an external link"),
        ("external", "keeps its data in another file"),
        ("reserved", "never written"),
        ("longer", "not numbers of shape"),
        ("first/below", "this key is missing"),
        ("circle", "leads in a circle"),
        ("huge", "holds more than the limit"),
    ],
)
def test_a_dataset_that_follows_a_sound_one_is_still_checked(tmp_path, key, cause):
    values = np.arange(3, dtype="f4")
    with h5py.File(tmp_path / "other", "w") as file:
        file["first"] = values
    with h5py.File(tmp_path / "own", "w") as file:
        file.update(first=values, longer=np.arange(4, dtype="f4"), text="short", huge="x" * (2 << 20))
        file["linked"] = h5py.ExternalLink(tmp_path / "other", "first")
        file["circle"] = h5py.SoftLink("/circle/below")
        file["alias/first"] = h5py.SoftLink("../first")
        file["linked_group"] = h5py.ExternalLink(tmp_path / "other", "/")
        file.create_dataset("external", data=values, external=tmp_path / "bytes")
        file.create_dataset("reserved", (3,), "f4")
    with open_hdf5(File(tmp_path / "own")) as root:
        assert (root.read_numbers("first", (3,)).tolist(), root.read_text("text")) == ([0, 1, 2], "short")
        assert root.read_numbers("alias/first", (3,)).tolist() == [0, 1, 2]
        with pytest.raises(DataError, match=cause):
            root.read_text(key) if key == "huge" else root.read_numbers(key, (3,))
