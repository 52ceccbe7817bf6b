"""Writing features with callables and with `resize`, and reading them back."""

import errno
import json
import pickle
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from robomme_data import DataError, FrameSamp, HistoryBuffer, TokenDrop, UsageError, embed, load_windows
from robomme_data.core.media.pretrained import DEFAULT_MODEL
from robomme_data.storage.dataset import Folder
from robomme_data.storage.formats import features
from tests.fixtures.collections import edit_json, recordings, write_collection
from tests.fixtures.recording import CAMERAS
from tests.pipeline.embedding.conftest import Codes, stored
from tests.running import NAME, convert, digests, run_command

HEAD = {"name": "x", "cameras": "cam_head"}
ROWS = 20 + 21 + 22 + 150


def patch_means(frames):
    count, height, width, _ = frames.shape
    return frames.reshape(count, 8, height // 8, 8, width // 8, 3).mean((2, 4)).reshape(count, 64, 3)


@pytest.mark.parametrize("suffix", ["", "_lerobot"])
def test_each_row_is_of_its_own_frame_also_in_the_demonstration(robomme, out, suffix):
    result = embed(robomme.out / f"VideoUnmask{suffix}", Codes(), name="x", batch_size=7, threads=3, out=out)
    assert result.folders == [out / "VideoUnmask_features_x"]
    assert (result.shapes, result.dtype) == ({"front": (3,), "wrist": (3,)}, "int32")
    for index, episode in enumerate(robomme.episodes):
        for code, camera in ((6, "front"), (7, "wrist")):
            expected = [[episode.number, code, step] for step in range(episode.captures)]
            assert stored(result.folders[0], index, camera).tolist() == expected


def test_of_several_folders_of_a_dataset_the_lossless_one_is_encoded(dataset):
    (folder,) = embed([dataset, f"{dataset}_lerobot"], patch_means, **HEAD).folders
    assert Folder.at(folder).manifest.options["read_from"]["kind"] == "arrow"


def test_a_window_equals_encoding_its_frames_and_decodes_none(dataset, monkeypatch):
    embed(dataset, patch_means, **HEAD)
    options = {"cameras": [], "history_cameras": ["cam_head"]}
    plain = load_windows(dataset, FrameSamp(8), **options)[::17]
    monkeypatch.delattr("robomme_data.core.media.images.decode")
    windows = pickle.loads(pickle.dumps(load_windows(dataset, FrameSamp(8), features="x", **options)))
    for cached, sample in zip(windows[::17], plain, strict=True):
        assert np.array_equal(
            cached["history.features.cam_head"], patch_means(sample["history.images.cam_head"])
        )


def test_token_drop_picks_the_same_patches_without_decoding(dataset, monkeypatch):
    def spoiling(frames):
        means = patch_means(frames)
        frames[:] = 0
        return means

    embed(dataset, spoiling, batch_size=5, **HEAD)
    options = {"cameras": [], "history_cameras": ["cam_head"]}
    plain = load_windows(dataset, TokenDrop(96), **options)[::23]
    monkeypatch.delattr("robomme_data.core.media.images.decode")
    monkeypatch.setenv("XDG_CACHE_HOME", str(dataset.parent / "empty"))
    for cached, sample in zip(
        load_windows(dataset, TokenDrop(96), features="x", **options)[::23], plain, strict=True
    ):
        assert np.array_equal(cached["history.steps"], sample["history.steps"])
        assert np.array_equal(cached["history.features.cam_head"], sample["history.patches"].mean((1, 2)))


def test_the_command_resizes_as_the_loader_does_and_a_rollout_needs_no_code(dataset):
    flags = ["--encoder", "resize", "--image-size", "12x20", "--cameras", "cam_head", "--json"]
    printed = json.loads(run_command("embed", dataset, *flags).stdout)
    assert (printed["name"], printed["frames"], printed["dtype"]) == ("resize", ROWS, "uint8")
    load = partial(load_windows, dataset, FrameSamp(4), cameras=["cam_head"])
    expected, windows = load(image_size=(12, 20)).at(1, 9)["history.images.cam_head"], load(features="resize")
    buffer = HistoryBuffer.from_json(windows.buffer().to_json())
    for step in range(10):
        buffer.push(windows.observation(1, step))
    for sample in (windows.at(1, 9), buffer.sample()):
        assert np.array_equal(sample["history.features.cam_head"], expected)


def test_resuming_shards_and_threads_give_the_same_bytes(dataset, tmp_path):
    (whole,) = embed(dataset, Codes(), out=tmp_path / "whole", threads=1, **HEAD).folders
    with pytest.raises(KeyboardInterrupt):
        embed(dataset, Codes(fail_after=100), **HEAD)
    with pytest.raises(DataError, match=r"unfinished.*robomme-data embed"):
        load_windows(dataset, FrameSamp(4), features="x")
    resumed = embed(dataset, Codes(), **HEAD)
    assert resumed.frames == 150

    sharded = partial(embed, dataset, Codes(), out=tmp_path / "sharded", **HEAD)
    assert [sharded(shard=shard).frames for shard in ("1/2", "0/2", None)] == [171, 42, 0]
    assert digests(whole) == digests(resumed.folders[0]) == digests(tmp_path / "sharded" / whole.name)


def test_a_rerun_touches_nothing_and_repairs_only_what_is_damaged(dataset):
    (folder,) = embed(dataset, Codes(), **HEAD).folders
    before, written = digests(folder), (folder / "robomme.json").stat().st_mtime_ns
    assert embed(dataset, Codes(), **HEAD).frames == 0
    assert (folder / "robomme.json").stat().st_mtime_ns == written

    shutil.rmtree(dataset.parent / ".robomme")  # as in a copy
    path = folder / "data/features.cam_head/chunk-000/episode-000001.npy"
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    assert embed(dataset, Codes(), **HEAD).frames == 21
    assert digests(folder) == before


@pytest.mark.slow
def test_a_run_that_stops_between_the_card_and_the_manifest_is_finished_by_the_next(source, out, monkeypatch):
    def full_at_the_manifest(path, content):
        if b'"finished": true' in content:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    write_bytes = Path.write_bytes
    convert(source, out, to="arrow")
    (folder,) = embed(out, Codes(), **HEAD).folders
    convert(source, out, to="arrow", license="mit")  # the features stay, and only their card changes
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full_at_the_manifest)
        with pytest.raises(OSError, match="No space"):
            embed(out, Codes(), **HEAD)
    assert embed(out, Codes(), **HEAD).frames == 0
    assert "license: mit" in (folder / "README.md").read_text()


@pytest.mark.slow
def test_another_encoder_of_the_same_name_is_never_mixed_in(dataset):
    first, second = (lambda frames, factor=factor: factor * patch_means(frames) for factor in (1, 1.1))
    embed(dataset, first, shard="0/2", **HEAD)
    with pytest.raises(DataError, match="other features than this encoder gives"):
        embed(dataset, second, **HEAD)
    embed(dataset, second, shard="1/2", overwrite=True, **HEAD)
    for encoder in (first, second):
        with pytest.raises(DataError, match="other features than this encoder gives"):
            embed(dataset, encoder, **HEAD)
    with pytest.raises(DataError, match="cameras was"):
        embed(dataset, first, name="x", cameras="cam_third_view")
    (folder,) = embed(dataset, second, name="x", cameras="cam_third_view", overwrite=True).folders
    assert sorted(path.name for path in folder.glob("data/*")) == [
        "features.cam_third_view",
        "scores.cam_third_view",
    ]


def test_no_path_or_annotation_changes_a_byte(tmp_path):
    found = []
    for place in ("a", "elsewhere/b"):
        source = write_collection(tmp_path / place / "source")
        edit_json(
            source / "scene_info.json", lambda scenes, place=place: scenes["episode_0"].update(info=place)
        )
        convert(source, tmp_path / place / "out", to="arrow")
        encoder = partial(lambda frames, weights: frames[:, 0, 0], weights=tmp_path / place)
        found.append(digests(embed(tmp_path / place / "out", encoder, name="x").folders[0]))
    assert found[0] == found[1]


@pytest.mark.slow
def test_features_are_refused_once_the_frames_have_changed(source, out):
    convert(source, out, to="arrow")
    (folder,) = embed(out, Codes(), **HEAD).folders
    write_collection(source, recordings(instruction="Other words."))
    convert(source, out, to="arrow", name=NAME)
    assert load_windows(out, FrameSamp(2), features="x").at(2, 5)["observation.features.cam_head"][2] == 5
    assert embed(out, Codes(), **HEAD).frames == 0
    before = digests(folder)

    write_collection(source, recordings(cue=range(2, 6)))
    convert(source, out, to="arrow", overwrite=True)
    assert digests(folder) == before
    with pytest.raises(DataError, match=r"was made from other frames.*embed"):
        load_windows(out, FrameSamp(2), features="x")
    assert "was made from other frames" in run_command("verify", folder, expect=1).stderr
    assert embed(out, Codes(), **HEAD).frames == 63
    run_command("verify", folder)


@pytest.mark.slow
def test_features_are_refused_once_the_frames_are_stored_otherwise(robomme, out):
    convert(robomme.source, out, to="arrow")
    embed(out, patch_means, name="x")
    convert(robomme.source, out, to="arrow", image_codec="raw", overwrite=True)  # the same pixels
    assert len(load_windows(out, FrameSamp(2), features="x"))
    convert(robomme.source, out, to="arrow", image_codec="jpeg", overwrite=True)
    with pytest.raises(DataError, match="differently stored frames"):
        load_windows(out, FrameSamp(2), features="x")
    assert len(load_windows(out))


@pytest.mark.slow
def test_new_episodes_are_added_and_an_open_reader_stops(source, out):
    convert(source, out, to="arrow")
    embed(out, Codes(), **HEAD)
    store = features.open_features(Folder.at(out / NAME), "x")
    assert store.rows(2, "cam_head", [5, -1, 3]).tolist() == [[2, 0, 5], [0, 0, 0], [2, 0, 3]]
    convert(write_collection(source, recordings(4)), out, to="arrow")
    assert embed(out, Codes(), **HEAD).frames == 23
    with pytest.raises(DataError, match="changed since it was loaded"):
        store.rows(2, "cam_head", [5])


@pytest.mark.slow
def test_only_a_few_files_stay_open(source, out):
    convert(
        write_collection(source, recordings(17, captures=15, size=(8, 8), cameras=CAMERAS)), out, to="arrow"
    )
    embed(out, lambda frames: frames[:, 0], name="x")
    store, before = features.open_features(Folder.at(out / NAME), "x"), psutil.Process().num_fds()
    for episode in range(17):
        for camera in store.record.shapes:
            store.rows(episode, camera, [0])
    assert psutil.Process().num_fds() - before <= 64


@pytest.mark.slow
def test_the_other_commands_take_the_folder(dataset, recall):
    def text_like(frames):  # numbers may spell anything
        return np.tile(np.frombuffer(b" data/episode_0.hdf5 ", np.uint8), (len(frames), 1))

    (folder,) = embed(dataset, text_like, **HEAD).folders
    inspected = json.loads(run_command("inspect", dataset.parent, "--json").stdout)
    assert [sorted(each["sizes"]) for each in inspected["datasets"]] == [
        ["analysis", "arrow", "features_x", "lerobot"]
    ]
    run_command("verify", folder, "--source", recall.source)
    assert f"me/{folder.name}: private" in run_command("publish", folder, "me", "--dry-run").stdout
    next(folder.glob("data/*/*/*.npy")).write_bytes(b"")
    assert "robomme-data embed" in run_command("verify", folder, expect=1).stderr


def test_disk_space_is_checked_before_any_work(dataset, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(DataError, match="not enough disk space"):
        embed(dataset, encoder := Codes(), **HEAD)
    assert encoder.frames < 20  # only test frames
    assert not list(dataset.parent.glob("*_features_*"))


@pytest.mark.slow
def test_batches_that_cannot_fit_into_memory_are_refused_before_any_work(dataset, monkeypatch):
    monkeypatch.setattr("os.sysconf", {"SC_PHYS_PAGES": 50_000, "SC_PAGE_SIZE": 1000}.get)
    options = {"image_size": 300, "threads": 2, **HEAD}
    with pytest.raises(UsageError, match=r"--batch-size 64 and --threads 2 takes .* too large"):
        embed(dataset, "resize", batch_size=64, **options)
    assert not list(dataset.parent.glob("*_features_*"))
    assert embed(dataset, "resize", batch_size=8, progress=None, **options).frames == ROWS


def test_what_we_did_not_write_is_never_replaced(dataset):
    (foreign := dataset.with_name(f"{NAME}_features_x")).mkdir()
    (foreign / "notes.txt").write_text("mine")
    with pytest.raises(DataError, match="did not write it"):
        embed(dataset, Codes(), overwrite=True, **HEAD)
    (folder,) = embed(dataset, Codes(), name="y", cameras="cam_head").folders
    (folder / "README.md").write_text("mine")
    with pytest.raises(DataError, match="was edited"):
        embed(dataset, Codes(), name="y", cameras="cam_head")
    with pytest.raises(DataError, match="no features named 'z'"):
        load_windows(dataset, FrameSamp(2), features="z")


@pytest.mark.parametrize(
    ("encoder", "options", "message"),
    [
        (lambda frames: {"tokens": frames}, {}, "one array of numbers, not dict"),
        (lambda frames: frames[0], {}, "a row for each frame"),
        (lambda frames: np.zeros((len(frames), len(frames))), {}, r"gave shape \(2,\)"),
        (lambda frames: np.full(len(frames), np.nan), {}, "NaN"),
        (3, {}, "must be a callable"),
        ("resize", {}, "needs --image-size"),
        ("resize", {"image_size": 16_384}, "--image-size must be at most 4,096"),
        (patch_means, {"overwrite": "false"}, "True or False"),
        (patch_means, {"grid": 4}, "not for a callable"),
        (patch_means, {"cameras": "nose"}, "unknown camera"),
        (patch_means, {"cameras": []}, "no camera"),
        *((patch_means, {"name": name}, "need a name") for name in (None, "../x", "x_labelled", "analysis")),
    ],
)
def test_a_wrong_argument_is_named(recall, out, encoder, options, message):
    with pytest.raises(UsageError, match=message):
        embed(recall.out, encoder, **{"name": "x", "out": out} | options)


def test_the_help_names_the_default_model():
    assert DEFAULT_MODEL in "".join(run_command("embed", "--help").stdout.split())
