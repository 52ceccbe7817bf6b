"""Our own ways to read PNGs and shards give what Pillow and pyarrow give, and the fast resize is close."""

import io
import os
import shutil
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from robomme_data import DataError, FrameSamp, HistoryBuffer, TokenDrop, UsageError, load_windows
from robomme_data.answers.labels import build_episode_labels
from robomme_data.core.annotations import Segment
from robomme_data.core.media import images, png, resize
from tests.history.test_buffer import assert_replay_equals_training
from tests.running import NAME, image_bytes, numbers, shard, shard_path

HEAD = "observation.images.cam_head"


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("compressed", [True, False])
@pytest.mark.parametrize("size", [(1, 1), (2, 5), (15, 1), (16, 3), (17, 3), (48, 64), (77, 10), (200, 300)])
def test_our_pngs_decode_without_pillow(size, compressed, monkeypatch):
    pixels, depth = noise(*size, 3), noise(*size, dtype=np.uint16)
    image = png.encode(pixels, compressed=compressed)
    np.testing.assert_array_equal(Image.open(io.BytesIO(image)), pixels)
    monkeypatch.delattr(Image, "open")
    np.testing.assert_array_equal(images.decode(image), pixels)
    for out in (np.zeros_like(pixels), np.zeros((*size, 6), np.uint8)[..., ::2]):
        images.decode(image, out)
        np.testing.assert_array_equal(out, pixels)
    np.testing.assert_array_equal(images.decode_depth(png.encode(depth)), depth)
    with pytest.raises(images.FrameError, match="has shape"):
        images.decode(image, np.zeros((3, 4, 3), np.uint8))


@pytest.mark.parametrize(("compressed", "other_filter"), [(True, 0), (True, 1), (False, 2)])
def test_a_png_with_another_filter_in_one_row_is_left_to_pillow(compressed, other_filter):
    image = png.encode(noise(20, 4, 3), compressed=compressed)
    rows = bytearray(zlib.decompress(image[41:-16]))
    rows[19 * 13] = other_filter
    data = zlib.compress(rows)
    chunk = struct.pack(">I", len(data)) + b"IDAT" + data + struct.pack(">I", zlib.crc32(b"IDAT" + data))
    other = image[:33] + chunk + image[-12:]
    np.testing.assert_array_equal(images.decode(other), Image.open(io.BytesIO(other)))
    assert (images.decode(other) != images.decode(image)).any()


@pytest.mark.parametrize("compressed", [True, False])
def test_no_damaged_byte_of_a_png_gives_other_pixels(compressed):
    pixels = noise(5, 4, 3)
    image, refused = png.encode(pixels, compressed=compressed), 0
    for at in range(len(image)):
        try:
            decoded = images.decode(image[:at] + bytes([image[at] ^ 0x10]) + image[at + 1 :])
        except images.FrameError:
            refused += 1
        else:
            np.testing.assert_array_equal(decoded, pixels)
    assert refused > pixels.size


def test_a_shard_of_several_batches_reads_as_in_pyarrow(recall):
    table, windows = shard(recall.out / NAME, 3), load_windows(recall.out / NAME, episodes=[3], decode=False)
    assert table["action"].num_chunks == 3
    samples = windows[:]
    for camera in recall.episodes[3].cameras:
        assert [sample[f"observation.images.{camera}"] for sample in samples] == image_bytes(table, camera)
    for column in ("observation.state", "action"):
        np.testing.assert_array_equal([sample[column].ravel() for sample in samples], numbers(table, column))


@pytest.mark.slow
def test_damage_to_a_shard_s_headers_is_an_error_that_names_it(recall, tmp_path):
    folder = shutil.copytree(recall.out / NAME, tmp_path / NAME)
    path, rng = shard_path(folder, 0), np.random.default_rng(0)
    whole, refused = path.read_bytes(), []
    header = 8 + int.from_bytes(whole[4:8], "little")
    for at in [0, 4, *range(header, header + 120, 4), *rng.integers(header, header + 3000, 40)]:
        path.write_bytes(whole[:at] + rng.bytes(4) + whole[at + 4 :])
        try:
            load_windows(folder, FrameSamp(4), cameras=["cam_head"]).at(0, 19)
        except DataError as error:
            refused.append(str(error))
    assert len(refused) > 10
    assert all(path.name in message for message in refused)


def test_a_shard_that_is_replaced_while_in_use(recall, tmp_path):
    folder = shutil.copytree(recall.out / NAME, tmp_path / NAME)
    windows, path = load_windows(folder), shard_path(folder, 0)
    before = windows[1]
    os.utime(path, (0, 0))
    np.testing.assert_equal(windows[1], before)
    os.truncate(path, 5000)
    with pytest.raises(DataError, match="holds 5,000 bytes"):
        windows[1]
    path.unlink()
    with pytest.raises(DataError, match="missing"):
        windows[1]


def test_labels_are_the_same_by_step_and_by_episode():
    segments = [Segment(1, 12, "a", "cue"), Segment(12, 12, "empty"), Segment(14, 17, "b")]
    steps = {
        "simple_subgoal": ["X", None, *"AaB", *"C" * 11],
        "is_completed": [True] + [False] * 3 + [True] * 2 + [None] * 10,
    }
    labels = build_episode_labels(16, segments, steps, None)
    expected = {
        "label.subtask": ["", *"a" * 11, "", "", "b", "b"],
        "label.subtask_end": [False] * 4 + [True] * 8 + [False] * 2 + [True] * 2,
        "label.phase": ["", *["cue"] * 11, *[""] * 4],
        "label.simple_subgoal": ["x", "", *"aaaa", *"c" * 10],
    }
    assert {key: values.tolist() for key, values in labels.targets.items()} == expected
    assert {key: [labels.at(step)[key] for step in range(16)] for key in expected} == expected


@pytest.mark.parametrize("folder", [NAME, f"{NAME}_lerobot"])
@pytest.mark.parametrize("history", [FrameSamp(3), TokenDrop(70)], ids=repr)
def test_the_fast_resize_is_within_a_level_and_the_buffer_follows_it(recall, folder, history):
    pytest.importorskip("cykooz_resizer")
    exact, fast = (
        load_windows(
            recall.out / folder, history, cameras=["cam_head"], image_size=(41, 40), fast_resize=flag
        )
        for flag in (False, True)
    )
    assert np.abs(exact[9][HEAD].astype(int) - fast[9][HEAD]).max() == 1
    assert_replay_equals_training(fast, HistoryBuffer.from_json(fast.buffer().to_json()), [0])


def test_the_fast_resize_needs_a_size_and_its_extra(recall, monkeypatch):
    with pytest.raises(UsageError, match="pass image_size too"):
        load_windows(recall.out / NAME, fast_resize=True)
    resize._load_fast_resizer.cache_clear()
    monkeypatch.setitem(sys.modules, "cykooz_resizer", None)
    with pytest.raises(UsageError, match=r"\[resize\]"):
        HistoryBuffer(None, 15, image_size=8, fast_resize=True)
