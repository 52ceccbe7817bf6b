"""Draws docs/samplers.png from one full-length demo episode."""

import os
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from robomme_data import (
    Anchored,
    FrameSamp,
    Keyframes,
    Recent,
    Recurrent,
    SubtaskAnchored,
    TokenDrop,
    convert,
    load_analysis,
    load_windows,
)
from robomme_data.synthetic.collection import DemoSettings, draw_collection

SAMPLERS = [
    Recent(seconds=60, fps=0.5),
    Anchored(Recent(frames=8, stride=30)),
    FrameSamp(),
    Recurrent(),
    TokenDrop(),
    Keyframes(),
    SubtaskAnchored(),
]
STEPS_INTO_RECALL = 40

warnings.filterwarnings("ignore", ".*synthetic demo data")
with tempfile.TemporaryDirectory() as scratch:
    os.environ.update(XDG_STATE_HOME=scratch, XDG_CACHE_HOME=scratch)
    source, out = Path(scratch, "source"), Path(scratch, "out")
    draw_collection(source, DemoSettings(episodes=1, speed=1, cameras=("cam_head",), height=96, width=128))
    convert(source, out, to="arrow")
    analysis = load_analysis(out)
    episode = analysis.episodes.iloc[0]
    now = episode.recall_start + STEPS_INTO_RECALL
    picks = [load_windows(out, each, clock="sim", labels=analysis).history_steps(0, now) for each in SAMPLERS]

figure, axes = plt.subplots(figsize=(11, 3.6), layout="constrained")
for label, start, stop, color in (
    ("cue", episode.cue_start, episode.cue_stop, "#f6c9a8"),
    ("cleanup", episode.cue_stop, episode.recall_start, "#f0f0f0"),
    ("recall", episode.recall_start, episode.length, "#cfe3f5"),
):
    axes.axvspan(start, stop, color=color, linewidth=0)
    axes.text((start + stop) / 2, -0.7, label, ha="center")
axes.eventplot(
    [np.unique(steps[steps >= 0]) for steps in picks], linelengths=0.6, colors="#222222", linewidths=1
)
axes.axvline(now, color="#c0392b", linewidth=0.8)
axes.set_yticks(
    range(len(SAMPLERS)), [repr(each) + (", oracle" if each.oracle else "") for each in SAMPLERS], fontsize=9
)
axes.set(xlim=(-15, episode.length), ylim=(len(SAMPLERS) - 0.5, -0.6))
axes.set_xlabel(f"Step of a synthetic episode on the sim clock. The red line is now, step {now}.")
axes.spines[["top", "right", "left"]].set_visible(False)
figure.savefig(Path(__file__).parents[1] / "docs" / "samplers.png", dpi=110)
