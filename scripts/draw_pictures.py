"""Draw docs/overview.png and docs/samplers.png from one full-length demo episode."""

import os
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import ConnectionPatch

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
COMPARED = {
    "The last 15 seconds": Recent(seconds=15, fps=1),
    "The last 60 seconds": Recent(seconds=60, fps=1),
    "32 frames, spread\nover the whole past": FrameSamp(32),
}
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


def draw_overview(out):
    """Draw frames of the episode, and below them the steps of three windows when the recall starts."""
    episode, windows = load_analysis(out).episodes.iloc[0], load_windows(out, clock="sim")
    now, gap = episode.recall_start, episode.recall_start - episode.cue_stop
    shown = {
        "Cue: three colours": episode.cue_stop // 2,
        "A shutter hides them": episode.cue_stop + gap // 5,
        "The robot clears the table": episode.cue_stop + 2 * gap // 3,
        "Recall: which block first?": now,
    }
    figure = plt.figure(figsize=(10, 4.3))
    axes = figure.add_axes((0.16, 0.13, 0.705, 0.36))
    for position, (title, step) in enumerate(shown.items()):
        frame = figure.add_axes((0.06 + 0.23 * position, 0.585, 0.2, 0.345))
        frame.imshow(windows.observation(0, step)["observation.images.cam_head"])
        frame.set(xticks=[], yticks=[])
        frame.set_title(title, fontsize=11)
        figure.add_artist(
            ConnectionPatch((0.5, 0), (step, -0.6), frame.transAxes, axes.transData, color="#888888")
        )

    picks = draw_windows(axes, out, COMPARED.values(), now)
    for row, steps in enumerate(picks):
        cue = steps[(episode.cue_start <= steps) & (steps < episode.cue_stop)]
        axes.plot(cue, np.full(len(cue), row), "o", color=GREEN, markersize=9, clip_on=False)
        verdict, color = ("holds the cue", GREEN) if len(cue) else ("misses the cue", RED)
        axes.text(episode.length + 30, row, verdict, color=color, va="center", fontweight="bold")
    axes.text(
        episode.cue_stop + 40,
        0,
        f"gap: {float(gap / windows.clock):.0f} seconds without the cue",
        va="center",
    )
    axes.text((now + episode.length) / 2, 0, "recall", ha="center", va="center")
    axes.set_yticks(range(len(COMPARED)), list(COMPARED))
    axes.set_xlabel(
        "Step of a synthetic episode. Marks are the frames that each history window holds at the red line."
    )
    figure.savefig(DOCS / "overview.png", dpi=110)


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
    warnings.filterwarnings("ignore", ".*synthetic demo data")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(XDG_STATE_HOME=scratch, XDG_CACHE_HOME=scratch)
        source, out = Path(scratch, "source"), Path(scratch, "out")
        draw_collection(source, DemoSettings(episodes=1, speed=1, cameras=("cam_head",)))
        convert(source, out, to="arrow")
        draw_overview(out)
        draw_samplers(out)
