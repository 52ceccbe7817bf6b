"""Pretrained models: tiny random ones of each kind, and two real ones."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from robomme_data import DataError, FrameSamp, HistoryBuffer, UsageError, embed, load_windows
from robomme_data.core.media.pretrained import PretrainedEncoder
from tests.fixtures.collections import edit_json, recordings, write_collection, write_json
from tests.running import convert, digests, run_command

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
transformers = pytest.importorskip("transformers")

pytestmark = pytest.mark.lerobot

TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VISION = TINY | {"image_size": 32, "patch_size": 8}
TOWERS = {"vision_config": VISION, "text_config": TINY}
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
FRAMES = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)


def normalized(frames, mean=MEAN, std=STD):
    return torch.tensor((frames / 255 - mean) / std).permute(0, 3, 1, 2).float()


def saved(folder, kind="vit", **options):
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **options or VISION))
    model.save_pretrained(folder)
    write_json(folder / "preprocessor_config.json", {"size": 32, "image_mean": MEAN, "image_std": STD})
    return model.eval()


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    folder = tmp_path_factory.mktemp("short")
    episodes = recordings(1, captures=15, cameras=("cam_head",))
    convert(write_collection(folder / "source", episodes), folder / "out", to="arrow")
    return folder / "out"


@pytest.mark.parametrize(
    ("kind", "options", "leading"),
    [("vit", VISION, 1), ("dinov2_with_registers", VISION, 5), ("clip", TOWERS, 1), ("siglip", TOWERS, 0)],
)
def test_tokens_are_the_patches_row_by_row(tmp_path, kind, options, leading):
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this transformers has no {kind}")
    model = saved(tmp_path, kind, **options)
    hidden = getattr(model, "vision_model", model)(normalized(FRAMES)).last_hidden_state
    patches = hidden[:, leading:].detach().numpy()
    np.testing.assert_allclose(PretrainedEncoder.load(tmp_path, 4)(FRAMES), patches, 2e-3, 2e-3)
    top_right = patches[:, [2, 3, 6, 7]].mean(1)
    np.testing.assert_allclose(PretrainedEncoder.load(tmp_path, 2)(FRAMES)[:, 1], top_right, 2e-3, 2e-3)
    assert PretrainedEncoder.load(tmp_path, 8, (64, 64))(FRAMES).shape == (2, 64, 16)


@pytest.mark.parametrize(
    ("architecture", "arguments", "patches"),
    [
        ("vit_tiny_patch16_224", {"depth": 1, "reg_tokens": 4}, lambda found: found[:, 5:]),
        ("resnet10t", {}, lambda found: found.flatten(2).transpose(1, 2)),
    ],
)
def test_a_folder_of_timm(tmp_path, architecture, arguments, patches):
    side = 32 if arguments else 64
    model = timm.create_model(architecture, **arguments | ({"img_size": side} if arguments else {})).eval()
    model.pretrained_cfg.update(input_size=(3, side, side), mean=MEAN, std=STD)
    timm.models._hub.save_for_hf(model, tmp_path, model_args=arguments, safe_serialization=True)
    frames = np.tile(FRAMES, (1, side // 32, side // 32, 1))
    expected = patches(model.forward_features(normalized(frames))).detach()
    np.testing.assert_allclose(PretrainedEncoder.load(tmp_path, 2)(frames), expected, 2e-3, 2e-3)


def rollout(text, windows, **options):
    buffer = HistoryBuffer.from_json(text, **options)
    for step in range(6):
        buffer.push(windows.observation(0, step))
    return buffer.sample()["history.features.cam_head"]


def test_a_models_folder_is_not_recorded_and_is_found_again(short, tmp_path):
    saved(tmp_path / "first")
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    for place in ("first", "second"):
        run_command("embed", short, "--encoder", tmp_path / place, "--out", tmp_path / f"{place}-out")
    assert digests(tmp_path / "first-out") == digests(tmp_path / "second-out")

    windows = load_windows(short, FrameSamp(3), features=next(tmp_path.glob("first-out/*_features_vit")))
    text, cached = windows.buffer().to_json(), windows.at(0, 5)["history.features.cam_head"]
    assert (cached.shape, cached.dtype) == ((3, 16, 16), np.float16)
    np.testing.assert_allclose(rollout(text, windows), cached, 2e-3, 2e-3)
    shutil.rmtree(tmp_path / "second")
    with pytest.raises(UsageError, match="Pass that folder"):
        rollout(text, windows)
    np.testing.assert_allclose(rollout(text, windows, encoder=tmp_path / "first"), cached, 2e-3, 2e-3)
    saved(tmp_path / "retrained")
    with pytest.raises(DataError, match="not the model that made the features"):
        rollout(text, windows, encoder=tmp_path / "retrained")
    with pytest.raises(DataError, match="weights was"):
        embed(short, tmp_path / "retrained", out=tmp_path / "first-out")


def configured(**changes):
    return lambda folder: edit_json(folder / "config.json", lambda config: config.update(changes))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "pickles"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "cannot be loaded"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), "its input is unknown"),
        (configured(model_type="mine", auto_map={"AutoModel": "code.Mine"}), "never run"),
        (configured(num_hidden_layers=2), "of the model's weights"),
        (lambda folder: saved(folder, "bert", **TINY), "takes no images"),
    ],
)
def test_a_model_that_cannot_be_trusted_is_refused(short, tmp_path, spoil, message):
    saved(tmp_path / "model")
    spoil(tmp_path / "model")
    assert message in run_command("embed", short, "--encoder", tmp_path / "model", expect=1).stderr


def test_a_callable_may_return_a_tensor(short, out):
    layer = torch.nn.Linear(3, 2).bfloat16()
    result = embed(short, lambda frames: layer(torch.tensor(frames[:, 0, 0]).bfloat16()), name="x", out=out)
    assert (result.shapes, result.dtype) == ({"cam_head": (2,)}, "float32")


def test_a_grid_that_cannot_fit_into_memory_is_refused(short, tmp_path):
    saved(tmp_path)
    with pytest.raises(UsageError, match=r"--grid 1,000,000 takes .* too large"):
        embed(short, tmp_path, grid=10**6)


class Convolutional:
    def __init__(self, dtype=torch.float32, gain=1):
        torch.manual_seed(0)
        self.model, self.dtype, self.gain = timm.create_model("resnet10t").eval().to(dtype), dtype, gain

    def __call__(self, frames):
        return self.gain * self.model.forward_features(normalized(frames).to(self.dtype)).float()


def test_bfloat16_is_the_same_encoder_and_a_change_of_scale_is_not(short, out):
    (folder,) = embed(short, Convolutional(), name="x", out=out).folders
    windows = load_windows(short, FrameSamp(3), features=folder)
    windows.buffer(encoder=Convolutional(torch.bfloat16))
    assert embed(short, Convolutional(torch.bfloat16), name="x", out=out).frames == 0
    with pytest.raises(UsageError, match="not the encoder that made the features"):
        windows.buffer(encoder=Convolutional(torch.bfloat16, gain=1.015))


def by_dinov2(pixels):
    patches = transformers.AutoModel.from_pretrained("facebook/dinov2-small")(pixels).last_hidden_state[:, 1:]
    return patches.reshape(-1, 4, 4, 4, 4, 384).mean((2, 4)).flatten(1, 2)


def by_resnet(pixels):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    return model.forward_features(pixels).flatten(2).transpose(1, 2)


@pytest.mark.downloads
@pytest.mark.parametrize(
    ("model", "grid", "reference"),
    [("facebook/dinov2-small", 4, by_dinov2), ("timm/resnet18.a1_in1k", 7, by_resnet)],
)
def test_a_window_of_a_real_model_equals_encoding_its_frames(tmp_path, out, model, grid, reference):
    # Only this process may use the network. The rest finds the model in the cache, offline.
    fetch = f"from robomme_data.core.media.model_files import ModelFiles; ModelFiles.find({model!r})"
    online = os.environ | {"HF_HUB_OFFLINE": "0"}
    fetched = subprocess.run(
        [sys.executable, "-c", fetch], env=online, capture_output=True, text=True, timeout=300
    )
    if "did not deliver" in fetched.stderr:
        pytest.skip("the Hub cannot be reached")
    assert fetched.returncode == 0, fetched.stderr

    episodes = recordings(1, captures=15, cameras=("cam_head",), size=(224, 224))
    convert(write_collection(tmp_path / "source", episodes), out, to="arrow")
    run_command("embed", out, "--encoder", model, "--grid", grid)
    windows = load_windows(out, FrameSamp(3), features=model.partition("/")[2])
    frames = load_windows(out, FrameSamp(3)).at(0, 5)["history.images.cam_head"]
    with torch.no_grad():
        expected = reference(normalized(frames, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    for found in (
        windows.at(0, 5)["history.features.cam_head"],
        rollout(windows.buffer().to_json(), windows),
    ):
        np.testing.assert_allclose(found, expected, 2e-3, 2e-3)
