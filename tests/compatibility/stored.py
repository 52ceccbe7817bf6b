"""What a user gets from stored folders. A release records it, and later releases must give the same."""

import hashlib

import numpy as np

from robomme_data import FrameSamp, baseline, load_analysis, load_windows
from tests.fixtures.recording import read_code, swatch_error
from tests.running import NAME

DATASETS = (NAME, "VideoUnmask")
BASELINE = {"features": "bits", "action_horizon": 2, "grid": 1, "width": 8, "depth": 1, "batch_size": 4}
BASELINE |= {"steps": 3, "validation": 0.3, "evaluation_steps": 1, "history": FrameSamp(2)}


def bits(frames):
    """An encoder: the frame's code as 4x4 tokens of two bits, the same under any JPEG decoder."""
    cells = frames[:, 20::8, 4::8].mean(axis=3) > 127
    return cells.reshape(-1, 16, 2).astype(np.float32)


def load_buffer_windows(out):
    """The windows whose buffer is stored."""
    options = {"features": "bits", "action_horizon": 2, "relative_actions": True, "past_actions": True}
    return load_windows(out / "VideoUnmask", FrameSamp(3), cameras=["front"], **options)


def run_baseline(out, folder):
    """Train the stored run, or load it where it is finished. Return its actions for one sample."""
    result = baseline(out / NAME, folder, **BASELINE)
    return result.policy(result.held_out[10]).tolist()


def summarize_samples(out):
    """Return a digest of each key over all samples, for each folder that `load_windows` reads."""
    summary = {}
    for name in DATASETS:
        options = {"action_horizon": 2, "past_actions": True, "labels": load_analysis(out / name)}
        for suffix in ("", "_lerobot", "_lerobot_v21"):
            summary[name + suffix] = _digest_keys(
                load_windows(out / (name + suffix), FrameSamp(3), **options)
            )
        for features in ("bits", "resized"):
            windows = load_windows(out / name, FrameSamp(3), features=features, **options)
            summary[f"{name} with {features}"] = _digest_keys(windows)
    return summary


def _digest_keys(windows):
    samples = list(windows)
    columns = {key: [_plain(sample[key]) for sample in samples] for key in samples[0]}
    return {key: hashlib.sha256(repr(values).encode()).hexdigest()[:16] for key, values in columns.items()}


def _plain(value):
    """Decoders differ in their last bits, so a picture counts by what it spells."""
    value = np.asarray(value)
    if value.dtype != np.uint8 or value.ndim < 3:
        return value.tolist()
    frames = value.reshape(-1, *value.shape[-3:])
    return [(frame.shape, read_code(frame), swatch_error(frame) < 60) for frame in frames]
