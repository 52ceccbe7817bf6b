"""Which frames a cache gives, and which tracks share a file."""

import os
import shutil

import numpy as np
import PIL
import psutil
import pytest

from robomme_data import DataError, embed
from robomme_data.storage.array_files import ArrayFile
from robomme_data.storage.formats.arrow import ArrowStore
from robomme_data.storage.frame_cache import FrameCache, reading
from tests.fixtures.recording import read_code
from tests.running import NAME, convert, image_bytes, run_command, shard, shard_path
from tests.storage.frame_cache.caches import (
    SIZE,
    count_steps,
    is_cached,
    list_cached,
    make_cache,
    open_tracks,
)


@pytest.fixture(params=["mapped", "by position"])
def _either_way_of_reading(request, monkeypatch):
    if request.param == "by position":
        monkeypatch.setattr(reading, "_MAPPED_SHARE_OF_MEMORY", 0)


@pytest.mark.usefixtures("_either_way_of_reading")
@pytest.mark.parametrize("suffix", ["", "_lerobot"])
def test_steps_may_repeat_and_come_in_any_order_and_padding_is_black(recall, root, suffix):
    track = open_tracks(recall.out / f"{NAME}{suffix}", "cam_left_wrist")[3]
    cache = make_cache(root, size=None)
    cache.build([track])
    steps = np.array([-1, -1, 0, 1, 2, 149, 31, 32, 32, -1, 0])
    frames = np.ones((len(steps), 48, 64, 3), np.uint8)

    assert cache.read(track, steps, frames)
    assert not frames[steps < 0].any()
    real_steps = steps[steps >= 0]
    assert [read_code(frame) for frame in frames[steps >= 0]] == [(3, track.camera, s) for s in real_steps]
    np.testing.assert_array_equal(frames[steps >= 0], track.store.frames(3, track.camera, real_steps))


def test_a_step_past_the_end_and_an_unfit_array_are_refused(tracks, root):
    cache = make_cache(root)
    cache.build(tracks[:1])
    frames = np.empty((4, *SIZE, 3), np.uint8)
    with pytest.raises(IndexError):
        cache.read(tracks[0], np.array([count_steps(tracks[0])]), frames[:1])
    with pytest.raises(ValueError, match="do not fit"):
        cache.read(tracks[0], np.array([0]), frames)
    with pytest.raises(ValueError, match="contiguous"):
        cache.read(tracks[0], np.array([0, 1]), frames[::2])


def test_a_build_tells_size_and_place_and_a_subset_or_a_copy_needs_none(tracks, root, tmp_path, capsys):
    make_cache(root).build(tracks[:2])
    frame_count = count_steps(tracks[0]) + count_steps(tracks[1])
    kilobytes = sum(path.stat().st_size for path in root.glob("*/*.npy")) / 1000
    assert f"Caching {frame_count} frames ({kilobytes:.1f} kB) in {root}\n" in capsys.readouterr().err

    copies = open_tracks(shutil.copytree(tracks[0].store.folder.path, tmp_path / "copy"))
    cache = make_cache(root)
    cache.build(copies[1:2])
    assert capsys.readouterr().err == ""
    assert list_cached(cache, copies) == [0, 1]


def test_whatever_changes_a_pixel_gets_another_file(recall, tracks, root, monkeypatch):
    make_cache(root).build(tracks[:1])
    assert is_cached(make_cache(root), tracks[0])
    assert not is_cached(make_cache(root), tracks[0]._replace(camera="cam_left_wrist"))
    assert not is_cached(make_cache(root), open_tracks(recall.out / f"{NAME}_lerobot")[0])
    transposed = np.empty((1, SIZE[1], SIZE[0], 3), np.uint8)  # Its file would have the same size.
    assert not make_cache(root, SIZE[::-1]).read(tracks[0], np.array([0]), transposed)
    monkeypatch.setattr(PIL, "__version__", "99.0")
    assert not is_cached(make_cache(root), tracks[0])


def test_fast_resize_has_files_with_its_pixels(tracks, root):
    pytest.importorskip("cykooz_resizer")
    cache = FrameCache(root, SIZE, fast_resize=True)
    cache.build(tracks[:1])
    assert not is_cached(make_cache(root), tracks[0])
    cached, decoded = np.empty((2, 3, *SIZE, 3), np.uint8)
    tracks[0].store.decode(0, "cam_head", [0, 1, 2], list(decoded), fast=True)
    assert cache.read(tracks[0], np.arange(3), cached)
    np.testing.assert_array_equal(cached, decoded)


def test_a_new_conversion_gets_new_frames_and_its_old_cache_is_deleted(source, out, root):
    convert(source, out, to=["arrow"])
    old_tracks = open_tracks(out / NAME)
    cache = make_cache(root)
    cache.build(old_tracks)
    (old_folder,) = root.iterdir()

    convert(source, out, to=["arrow"], episodes=[1, 2], overwrite=True)
    with pytest.raises(DataError, match="changed since it was loaded"):
        is_cached(cache, old_tracks[0])
    new_tracks = open_tracks(out / NAME)
    assert list_cached(cache, new_tracks) == []
    assert "(converted again since)" in run_command("cache", "--folder", root).stdout
    make_cache(root).build(new_tracks)
    assert list_cached(cache, new_tracks) == [0, 1]
    assert not old_folder.exists()


def test_frames_that_were_decoded_during_a_new_conversion_are_not_kept(recall, tmp_path, root, monkeypatch):
    folder = shutil.copytree(recall.out / NAME, tmp_path / NAME)
    track = open_tracks(folder)[0]
    monkeypatch.setattr(ArrowStore, "decode", lambda *_, **__: (folder / "robomme.json").unlink())
    with pytest.raises(DataError, match="changed since it was loaded"):
        make_cache(root).build([track])
    assert not [*root.glob("*/*.npy"), *root.glob("*/*.tmp")]


@pytest.mark.usefixtures("_either_way_of_reading")
@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, path.stat().st_size - 1)])
def test_a_file_that_is_deleted_or_cut_short_is_not_read_and_is_built_again(tracks, root, damage):
    cache = make_cache(root)
    cache.build(tracks[:2])
    assert list_cached(cache, tracks) == [0, 1]
    damage(next(root.glob("*/episode-000000.*.npy")))
    assert list_cached(cache, tracks) == [1]
    cache.build(tracks[:2])
    assert list_cached(cache, tracks) == [0, 1]


def test_a_file_that_is_cut_short_during_a_read_by_position_gives_no_frames(tracks, root, monkeypatch):
    monkeypatch.setattr(reading, "_MAPPED_SHARE_OF_MEMORY", 0)
    cache = make_cache(root)
    cache.build(tracks[:1])
    read_rows = ArrayFile.read_rows

    def cut_then_read(array, file, *arguments):
        os.truncate(file.name, array.size - 1)
        read_rows(array, file, *arguments)

    monkeypatch.setattr(ArrayFile, "read_rows", cut_then_read)
    assert not is_cached(cache, tracks[0])


def test_a_file_that_was_damaged_and_built_again_between_two_reads_is_mapped_again(tracks, root):
    cache = make_cache(root)
    cache.build(tracks[:1])
    assert is_cached(cache, tracks[0])
    path = next(root.glob("*/*.npy"))
    os.truncate(path, path.stat().st_size - 100)
    cache.build(tracks[:1])
    assert is_cached(cache, tracks[0])


def test_maps_are_bounded_keep_no_file_open_and_end_with_their_file(tracks, root, monkeypatch):
    def list_mapped_files():
        return [area.path for area in psutil.Process().memory_maps() if area.path.startswith(str(root))]

    monkeypatch.setattr(reading, "_MAX_MAPS", 2)
    cache = make_cache(root)
    cache.build(tracks)
    assert list_cached(cache, tracks) == [0, 1, 2, 3]
    assert len(list_mapped_files()) == 2
    assert not [file for file in psutil.Process().open_files() if file.path.startswith(str(root))]
    shutil.rmtree(root)
    assert list_cached(cache, tracks) == []
    assert list_mapped_files() == []


def test_a_damaged_frame_stops_the_build_with_the_name_of_its_file(recall, tmp_path, root):
    folder = shutil.copytree(recall.out / NAME, tmp_path / NAME)
    path = shard_path(folder, 0)
    last_frame = image_bytes(shard(folder, 0))[-1]
    path.write_bytes(path.read_bytes().replace(last_frame, bytes(len(last_frame))))
    with pytest.raises(DataError, match=path.name):
        make_cache(root).build(open_tracks(folder)[:1])
    assert not [*root.glob("*/*.npy"), *root.glob("*/*.tmp")]


def test_embed_with_resize_writes_the_same_file(recall, tracks, root, tmp_path):
    make_cache(root).build(tracks[:1])
    embed(recall.out / NAME, "resize", image_size=SIZE, cameras=["cam_head"], out=tmp_path / "features")
    (embedded,) = tmp_path.glob("features/*/data/features.*/*/episode-000000.npy")
    assert embedded.read_bytes() == next(root.glob("*/*.npy")).read_bytes()
