"""The figures of an analysis. None touches pyplot, so they need no display and leave no state behind."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from robomme_data import columns
from robomme_data.answers.labels import CUE, RECALL, Landmarks, cue_frames
from robomme_data.answers.orders import read_answers
from robomme_data.answers.reader import (
    AnalysisReader,
    PolicyReader,
    at_most,
    episode_landmarks,
    not_applicable,
)
from robomme_data.auditing.balance import MAX_ORDERS_BY_LAYOUT, cue_by_layout
from robomme_data.auditing.coverage import USUAL_HISTORIES, index_windows, on_clocks
from robomme_data.core.clocks import Clock
from robomme_data.core.wording import counted, number_ranges
from robomme_data.episode import Pixels
from robomme_data.errors import UsageError, whole_number
from robomme_data.history.sampler import Moment, Sampler, Steps, checked_steps
from robomme_data.history.token_drop import GRID

_CUE, _CUE_BAND, _GAP_BAND, _RECALL_BAND, _INK = "#c2410c", "#fdd9b5", "#eef0f2", "#cfe3f7", "#334155"
_WIDTH_INCHES, _CAPTIONS_INCHES = 11, 0.7
_STRIP_FRAMES = 8
_THUMBNAIL = (240, 240)
_DROPPED_PATCH = 245


class _NotebookFigure(Figure):
    """Shows itself in a notebook that has not loaded pyplot."""

    def _repr_png_(self) -> bytes:
        return png_of(self)


def png_of(figure: Figure, dpi: int = 100) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=dpi, metadata={"Software": None})
    return content.getvalue()


def timeline_figure(
    analysis: AnalysisReader, histories: Sequence[Sampler], clocks: Sequence[Clock], episode: int | None
) -> Figure:
    windows = _windows_at_recall(analysis, histories, clocks, episode)
    marks, episode = windows[0].landmarks, windows[0].episode
    figure = _NotebookFigure((_WIDTH_INCHES, 1.5 + 0.3 * len(windows)), layout="constrained")
    axes = figure.subplots()
    phases = analysis.specs[analysis.episodes["task_name"][episode]].phases
    bands = [
        (CUE, marks.cue, _CUE_BAND),
        (phases.after_cue if phases else "gap", marks.gap, _GAP_BAND),
        (RECALL, marks.recall, _RECALL_BAND),
    ]
    for _, steps, color in bands:
        axes.axvspan(steps.start, steps.stop, color=color, linewidth=0)
    for row, window in enumerate(windows):
        axes.vlines(np.unique(window.steps), row - 0.25, row + 0.25, _INK, linewidth=1.2)
        axes.vlines(sorted(window.cue_frames), row - 0.38, row + 0.38, _CUE, linewidth=2.5)
        color = _CUE if window.cue_frames else _INK
        axes.annotate(
            _held(window), (1.01, row), xycoords=("axes fraction", "data"), va="center", color=color
        )
    axes.set_yticks(range(len(windows)), [_literal(window.label) for window in windows])
    axes.set(xlim=(-0.01 * marks.length, marks.length), ylim=(len(windows) - 0.4, -0.6), xlabel="step")
    axes.set_title(f"Steps held when recall starts (episode {episode})", loc="left")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    legend = [Patch(color=color, label=_literal(name)) for name, steps, color in bands if steps]
    axes.legend(handles=legend, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderpad=0)
    return figure


def film_strip_figure(
    analysis: AnalysisReader, histories: Sequence[Sampler], clock: Clock, episode: int | None
) -> Figure:
    windows = _windows_at_recall(analysis, histories, [clock], episode)
    policy = PolicyReader(analysis)
    names, main = policy.info.features.camera_names, policy.cameras[0]
    frame_inches = 0.95 * _WIDTH_INCHES / _STRIP_FRAMES * min(1.5, main.height / main.width)
    height = (frame_inches + _CAPTIONS_INCHES) * len(windows)
    figure = _NotebookFigure((_WIDTH_INCHES, height))
    margin = _CAPTIONS_INCHES / 2 / height
    spacing = {"wspace": 0.05, "hspace": _CAPTIONS_INCHES / frame_inches}
    edges = {"left": 0.005, "right": 0.995, "bottom": margin, "top": 1 - margin}
    grid = figure.subplots(len(windows), _STRIP_FRAMES, squeeze=False, gridspec_kw=spacing | edges)
    for window, cells in zip(windows, grid, strict=True):
        use = window.history.pixel_use([], names)
        name = use.camera if use else main.name
        distinct = np.unique(window.steps).tolist()
        shown = _shown_steps(distinct, window.cue_frames)
        count = f"{len(shown)} of {counted(len(distinct), 'frame')}"
        title = f"{window.label}: {_held(window)} ({count} shown, {name})"
        cells[0].set_title(_literal(title), loc="left", fontsize="medium")
        for cell in cells[len(shown) :]:
            cell.set_axis_off()
        frames = policy.frames(window.episode, policy.cameras[names.index(name)], shown)
        for cell, step, frame in zip(cells, shown, frames, strict=False):
            if window.positions is not None:
                frame = _kept_patches(frame, window.positions[window.steps == step].tolist())
            _show_frame(cell, frame, step, is_cue=step in window.cue_frames)
    return figure


def cue_by_layout_figure(analysis: AnalysisReader) -> Figure:
    counts = cue_by_layout(read_answers(analysis))
    if counts.empty:
        raise not_applicable(analysis, "no episode says in which slots its items start")
    if max(counts.shape) > MAX_ORDERS_BY_LAYOUT:
        raise not_applicable(analysis, f"{counts.shape[0]} layouts by {counts.shape[1]} orders are too many")
    cells = counts.to_numpy()
    darkest = max(cells.max(), 4 * cells.mean())
    figure = _NotebookFigure((3 + 0.5 * max(6, cells.shape[1]), 2 + 0.5 * len(cells)), layout="constrained")
    axes = figure.subplots()
    axes.imshow(cells, cmap="Blues", vmin=0, vmax=darkest)
    for (row, column), count in np.ndenumerate(cells):
        ink = "white" if count > 0.55 * darkest else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=ink)
    axes.set_xticks(range(cells.shape[1]), map(_literal, counts.columns), rotation=35, ha="right")
    axes.set_yticks(range(len(cells)), map(_literal, counts.index))
    axes.set(xlabel="cue order", ylabel="layout, from the lowest slot")
    axes.set_title(f"{counted(cells.sum(), 'scene')}, {cells.mean():.1f} a cell on average")
    return figure


@dataclass(frozen=True)
class _Window:
    """A history window as it stands at the first step of an episode's recall."""

    history: Sampler
    label: str
    episode: int
    landmarks: Landmarks
    steps: Steps  # without padding
    positions: Steps | None  # TokenDrop's patches, one for each of `steps`

    @property
    def cue_frames(self) -> frozenset[int]:
        return cue_frames(self.steps, self.landmarks.cue)


def _windows_at_recall(
    analysis: AnalysisReader, histories: Sequence[Sampler], clocks: Sequence[Clock], episode: int | None
) -> list[_Window]:
    """By default the usual samplers, in the first episode that has a cue and a recall."""
    landmarks = episode_landmarks(analysis)
    episode = min(landmarks) if episode is None else whole_number("episode", episode, minimum=0)
    if episode not in landmarks:
        raise UsageError(f"episode {episode!r} is not among those with a cue: {number_ranges(landmarks)}")
    marks, windows = landmarks[episode], []
    for history, rate, label in on_clocks(histories or USUAL_HISTORIES, clocks, analysis.info.rates):
        if history.reads_episode:
            sample = index_windows(analysis, history, rate).at(episode, marks.recall_start)
            steps, positions = sample[columns.HISTORY_STEPS], sample.get(columns.HISTORY_POSITIONS)
        else:
            steps = checked_steps(history, Moment(marks.recall_start, rate, marks.execution_start))
            positions = None
        is_real = steps >= 0
        kept_positions = None if positions is None else positions[is_real]
        windows.append(_Window(history, label, episode, marks, steps[is_real], kept_positions))
    return windows


def _held(window: _Window) -> str:
    if window.cue_frames == {0}:
        return "holds frame 0 only"
    return f"holds {counted(len(window.cue_frames), 'cue frame')}" if window.cue_frames else "misses the cue"


def _shown_steps(steps: Sequence[int], cue_frames: frozenset[int]) -> list[int]:
    """Spread over the window, but never without the cue where the window holds it."""
    shown = at_most(steps, _STRIP_FRAMES)
    if cue_frames and cue_frames.isdisjoint(shown):
        shown = sorted([min(cue_frames), *at_most(steps, _STRIP_FRAMES - 1)])
    return list(dict.fromkeys(shown))


def _kept_patches(frame: Pixels, positions: Sequence[int]) -> Pixels:
    height, width = frame.shape[0] // GRID, frame.shape[1] // GRID
    kept = np.full_like(frame, _DROPPED_PATCH)
    for row, column in (divmod(position, GRID) for position in positions):
        patch = np.s_[row * height : (row + 1) * height, column * width : (column + 1) * width]
        kept[patch] = frame[patch]
    return kept


def _show_frame(cell: Axes, frame: Pixels, step: int, *, is_cue: bool) -> None:
    image = Image.fromarray(frame)
    image.thumbnail(_THUMBNAIL)
    cell.imshow(image)
    cell.set(xticks=[], yticks=[])
    cell.set_xlabel(f"{step} (cue)" if is_cue else str(step), color=_CUE if is_cue else _INK, labelpad=2)
    cell.spines[:].set(color=_CUE if is_cue else "lightgray", linewidth=3 if is_cue else 0.8)


def _literal(text: str) -> str:
    """matplotlib would take text between dollar signs for a formula."""
    return text.replace("$", r"\$")
