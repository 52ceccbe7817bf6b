"""Features belong to one encoder. Another one of the same class is refused wherever it can come in."""

import json
import shutil

import numpy as np
import pytest

from robomme_data import DataError, FrameSamp, HistoryBuffer, UsageError, embed, load_windows
from robomme_data.core.media.probes import EncoderProbe, draw_test_frame
from tests.fixtures.collections import edit_json, recordings, write_collection
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.running import NAME, convert, digests, run_command

HEAD = {"name": "x", "cameras": "cam_head"}


class Network:
    """Two layers over 4x4 pixels of a frame of any size. `noise` changes the output by about that share."""

    def __init__(self, seed=0, *, gain=1, noise=0, dtype="float32"):
        draws = np.random.default_rng(seed)
        self.first = draws.normal(size=(48, 200)).astype(dtype) / 4
        last = draws.normal(size=(200, 300))
        self.last = (gain * (last + noise * draws.normal(size=last.shape))).astype(dtype)

    def __call__(self, frames):
        rows, columns = (np.arange(4) * side // 4 for side in frames.shape[1:3])
        pixels = frames[:, rows][:, :, columns].reshape(len(frames), 48).astype(self.first.dtype)
        return (np.tanh((pixels / 255 - 0.5) @ self.first) @ self.last).astype("float32")


RETRAINED = Network(1)
others = pytest.mark.parametrize(
    "other", [RETRAINED, Network(gain=1.015), Network(noise=0.015)], ids=["retrained", "scaled", "tuned"]
)


def windows_of(*folders):
    names = {"front": "cam_head"} if len(folders) > 1 else None
    return load_windows(folders, FrameSamp(2), features="x", cameras=[], pad_to=14, camera_names=names)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """The Arrow folders of two robots, with one short episode each."""
    folder = tmp_path_factory.mktemp("two_robots")
    write_collection(folder / "recall", recordings(1, cameras=("cam_head",)))
    write_robomme(folder / "record_dataset_VideoUnmask.h5", [robomme_recording()])
    for source in ("recall", "record_dataset_VideoUnmask.h5"):
        convert(folder / source, folder / "out", to="arrow")
    return folder / "out"


@pytest.fixture
def dataset(converted, out):
    return shutil.copytree(converted / NAME, out / NAME)


@pytest.fixture
def other_robot(converted, tmp_path):
    return shutil.copytree(converted / "VideoUnmask", tmp_path / "VideoUnmask")


@others
def test_a_buffer_refuses_another_encoder(dataset, other):
    embed(dataset, Network(), **HEAD)
    text = windows_of(dataset).buffer(encoder=Network()).to_json()
    assert len(text) < 4000
    with pytest.raises(UsageError, match="not the encoder that made the features"):
        windows_of(dataset).buffer(encoder=other)
    with pytest.raises(UsageError, match="not the encoder that made the features"):
        HistoryBuffer.from_json(text, encoder=other)


@pytest.mark.slow
def test_serve_refuses_another_encoder(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("robomme_data.evaluation.serving.serve.serve", lambda *_, **__: None)
    embed(dataset, Network(), **HEAD)
    (file := tmp_path / "buffer.json").write_text(windows_of(dataset).buffer(encoder=Network()).to_json())
    flags = ["--buffer", file, "--encoder", f"{__name__}:RETRAINED"]
    assert "not the encoder" in run_command("serve", "numpy:zeros", *flags, expect=1).stderr


@others
def test_a_second_embed_refuses_another_encoder(dataset, other):
    (folder,) = embed(dataset, Network(), **HEAD).folders
    before = digests(folder)
    with pytest.raises(DataError, match="other features than this encoder gives"):
        embed(dataset, other, **HEAD)
    assert digests(folder) == before


@others
def test_a_join_refuses_two_encoders(dataset, other_robot, other):
    embed(dataset, Network(), **HEAD)
    embed(other_robot, other, name="x", cameras="front")
    with pytest.raises(UsageError, match="disagree on the encoder"):
        windows_of(dataset, other_robot)


def test_a_join_compares_encoders_also_where_the_frames_differ_in_size(dataset, tmp_path):
    source = write_collection(tmp_path / "source", recordings(1, captures=15, size=(16, 16)))
    convert(source, tmp_path / "small", to="arrow", name="small")
    folders = [dataset, tmp_path / "small" / "small"]
    embed(folders, Network(), **HEAD)
    assert len(load_windows(folders, features="x", cameras=[], history_cameras="cam_head").episodes) == 2
    embed(folders[1], RETRAINED, overwrite=True, **HEAD)
    with pytest.raises(UsageError, match="disagree on the encoder"):
        load_windows(folders, features="x", cameras=[], history_cameras="cam_head")


def test_half_precision_is_the_same_encoder(dataset, other_robot):
    half = Network(dtype="float16")
    (folder,) = embed(dataset, Network(), **HEAD).folders
    before = digests(folder)
    assert embed(dataset, half, batch_size=3, **HEAD).frames == 0
    assert digests(folder) == before

    embed(other_robot, half, name="x", cameras="front")
    windows = windows_of(dataset, other_robot)
    buffer = windows.buffer(encoder=half, dataset=NAME)
    buffer.push(windows.observation(0, 0))
    key = "observation.features.cam_head"
    np.testing.assert_allclose(buffer.sample()[key], windows[0][key], atol=0.1)


def test_an_encoder_may_take_only_the_recorded_size(dataset):
    def strict(frames):
        return frames.reshape(len(frames), 48 * 64, 3).mean(axis=1)

    embed(dataset, strict, **HEAD)
    windows_of(dataset).buffer(encoder=strict)
    with pytest.raises(UsageError, match="not the encoder"):
        windows_of(dataset).buffer(encoder=lambda frames: strict(frames)[:, ::-1])


def test_without_the_record_a_buffer_is_not_checked_and_embed_adds_it(dataset):
    (folder,) = embed(dataset, Network(), **HEAD).folders
    before = digests(folder)
    edit_json(folder / "robomme.json", lambda manifest: manifest["options"]["encoder"].pop("probes"))
    text = windows_of(dataset).buffer(encoder=RETRAINED).to_json()
    assert "probes" not in json.loads(text)["encoder"]
    HistoryBuffer.from_json(text, encoder=RETRAINED)

    with pytest.raises(DataError, match=r"episode \d: holds other features"):
        embed(dataset, Network(noise=0.015), **HEAD)
    assert embed(dataset, Network(), **HEAD).frames == 0
    assert digests(folder) == before


def with_dropout(frames, draws=np.random.default_rng(0)):  # noqa: B008
    return Network()(frames) * (draws.random((len(frames), 300)) > 0.1)


def with_batch_statistics(frames):
    return Network()(frames) - frames.mean() / 100


@pytest.mark.parametrize("encoder", [with_dropout, with_batch_statistics])
def test_an_encoder_in_training_mode_is_refused_before_any_work(dataset, encoder):
    with pytest.raises(UsageError, match="in training mode"):
        embed(dataset, encoder, **HEAD)
    assert not list(dataset.parent.glob("*_features_*"))


def test_the_fixed_frame_and_its_summary_never_change():
    """Users' folders and checkpoints hold probes that were made with these."""
    probe = EncoderProbe.summarize(draw_test_frame(48, 64))
    assert (probe.sums[:3], probe.norm) == ((-698.0, -194.0, -1513.0), 9941.5)
