"""Draw the manual's pictures.

    python scripts/draw_pictures.py out/ButtonUnmask

docs/overview.jpg shows the first episode of that folder, which is a converted recording of RoboMME's task
ButtonUnmask. docs/samplers.png shows one demo episode.
"""

import os
import sys
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from robomme_data import (
    Anchored,
    Combined,
    Events,
    FrameSamp,
    Keyframes,
    Pinned,
    Recent,
    Recurrent,
    SubtaskAnchored,
    TokenDrop,
    convert,
    load_analysis,
    load_windows,
)
from robomme_data.pipeline.demo.collection import DemoSettings, draw_collection

DOCS = Path(__file__).parents[1] / "docs"
INK, GREEN, RED = "#222222", "#1a7f37", "#c0392b"
COMPARED_FRAMES = 6
COMPARED = [Recent(frames=COMPARED_FRAMES, stride=8), FrameSamp(COMPARED_FRAMES)]
SAMPLERS = [
    Recent(seconds=60, fps=0.5),
    Anchored(Recent(frames=8, stride=30)),
    Pinned([0, 30]),
    Events(8),
    Combined(Pinned([0]), Events(8), Recent(frames=16, stride=8)),
    FrameSamp(),
    Recurrent(),
    TokenDrop(),
    Keyframes(),
    SubtaskAnchored(),
]
STEPS_INTO_RECALL = 40


def draw_overview(folder):
    """Draw the frames that each of the compared samplers gives a policy at the first recall step."""
    recall = load_analysis(folder).recalls.iloc[0]
    cue_steps = range(recall.cue_start, recall.cue_stop)
    figure = plt.figure(figsize=(10, 4.6), layout="constrained")
    figure.suptitle(f'"{load_windows(folder)[0]["task"]}"', style="italic")
    for row, sampler in zip(figure.subfigures(len(COMPARED), hspace=0.05), COMPARED, strict=True):
        draw_frames(row, load_windows(folder, sampler), recall.use_start, cue_steps, sampler)
    figure.savefig(DOCS / "overview.jpg", dpi=130, pil_kwargs={"quality": 90})


def draw_frames(row, windows, now, cue_steps, sampler):
    """Draw one window's frames side by side, with a green border around those of the cue."""
    steps = windows.history_steps(0, now)
    has_cue = any(step in cue_steps for step in steps)
    verdict, color = ("sees the cue", GREEN) if has_cue else ("misses the cue", RED)
    row.suptitle(f"{sampler!r} {verdict}", color=color, fontweight="bold", x=0.005, ha="left")
    for axes, step in zip(row.subplots(1, len(steps)), steps, strict=True):
        axes.imshow(windows.observation(0, step)["observation.images.front"])
        axes.set(xticks=[], yticks=[], xlabel=f"step {step}, now" if step == now else f"step {step}")
        axes.spines[:].set(color=GREEN, linewidth=4, visible=step in cue_steps)


def draw_samplers(out):
    episode = load_analysis(out).episodes.iloc[0]
    now = episode.recall_start + STEPS_INTO_RECALL
    figure, axes = plt.subplots(figsize=(11, 4.6), layout="constrained")
    draw_windows(axes, out, SAMPLERS, now)
    for label, start, stop, _ in list_phases(episode):
        axes.text((start + stop) / 2, -0.7, label, ha="center")
    names = [format_name(sampler) for sampler in SAMPLERS]
    axes.set_yticks(range(len(SAMPLERS)), names, fontsize=9)
    axes.set_xlabel(f"Step of a synthetic episode on the sim clock. The red line is now, step {now}.")
    figure.savefig(DOCS / "samplers.png", dpi=110)


def format_name(sampler):
    name = f"{sampler!r}, oracle" if sampler.oracle else repr(sampler)
    return name.replace("), Recent(", "),\nRecent(")  # The name of Combined needs two lines.


def draw_windows(axes, out, samplers, now):
    """Draw a row of marks for each sampler, over the episode's phases. Return the steps that were marked."""
    analysis = load_analysis(out)
    episode = analysis.episodes.iloc[0]
    picks = []
    for sampler in samplers:
        steps = load_windows(out, sampler, clock="sim", labels=analysis).history_steps(0, now)
        picks.append(np.unique(steps[steps >= 0]))
    for _, start, stop, color in list_phases(episode):
        axes.axvspan(start, stop, color=color, linewidth=0)
    axes.eventplot(picks, linelengths=0.6, colors=INK, linewidths=1)
    axes.axvline(now, color=RED, linewidth=0.8)
    axes.set(xlim=(-15, episode.length), ylim=(len(picks) - 0.5, -0.6))
    axes.spines[["top", "right", "left"]].set_visible(False)
    return picks


def list_phases(episode):
    return [
        ("cue", episode.cue_start, episode.cue_stop, "#f6c9a8"),
        ("cleanup", episode.cue_stop, episode.recall_start, "#f0f0f0"),
        ("recall", episode.recall_start, episode.length, "#cfe3f5"),
    ]


if __name__ == "__main__":
    draw_overview(sys.argv[1])
    warnings.filterwarnings("ignore", ".*synthetic demo data")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(XDG_STATE_HOME=scratch, XDG_CACHE_HOME=scratch)
        source, out = Path(scratch, "source"), Path(scratch, "out")
        draw_collection(source, DemoSettings(episodes=1, speed=1, cameras=("cam_head",)))
        convert(source, out, to="arrow")
        draw_samplers(out)
