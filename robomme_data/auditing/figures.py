"""The figures of an analysis. None touches pyplot, so they need no display and leave no state behind."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from robomme_data.answers.phases import CUE, RECALL
from robomme_data.answers.reader import PolicyReader, at_most, not_applicable
from robomme_data.answers.task import Decision, Task, with_recalls
from robomme_data.auditing.checks.balance import MAX_ORDERS_BY_LAYOUT, cue_by_layout
from robomme_data.auditing.checks.coverage import (
    FRAME_0_ALONE,
    USUAL_HISTORIES,
    cue_counts,
    index_windows,
    on_clocks,
    sees_cue,
)
from robomme_data.core import columns
from robomme_data.core.clocks import Clock
from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError, whole_number
from robomme_data.core.wording import counted, number_ranges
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
    tasks: Sequence[Task], histories: Sequence[Sampler], clocks: Sequence[Clock], episode: int | None
) -> Figure:
    windows = _windows_at_recall(tasks, histories, clocks, episode)
    task, decision = windows[0].task, windows[0].decision
    episode, length = decision.episode, task.episodes["length"][decision.episode]
    figure = _NotebookFigure((_WIDTH_INCHES, 1.5 + 0.3 * len(windows)), layout="constrained")
    axes = figure.subplots()
    gap = range(decision.use.start - decision.reach, decision.use.start)
    bands = [
        (task.spec.after_cue, gap, _GAP_BAND),
        *((CUE, cue, _CUE_BAND) for cue in decision.cues),
        (RECALL, decision.use, _RECALL_BAND),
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
    axes.set(xlim=(-0.01 * length, length), ylim=(len(windows) - 0.4, -0.6), xlabel="step")
    axes.set_title(f"Steps held when recall starts (episode {episode})", loc="left")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    named = {color: name for name, steps, color in sorted(bands, key=lambda band: band[1].start) if steps}
    legend = [Patch(color=color, label=_literal(name)) for color, name in named.items()]
    axes.legend(handles=legend, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderpad=0)
    return figure


def film_strip_figure(
    tasks: Sequence[Task], histories: Sequence[Sampler], clock: Clock, episode: int | None
) -> Figure:
    windows = _windows_at_recall(tasks, histories, [clock], episode)
    policy = PolicyReader(tasks[0].analysis)
    names, seeing = policy.info.features.camera_names, windows[0].task.spec.cue_cameras
    main = max(policy.cameras, key=lambda camera: camera.name in seeing)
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
        shown = _shown_steps(distinct, window)
        count = f"{len(shown)} of {counted(len(distinct), 'frame')}"
        title = f"{window.label}: {_held(window)} ({count} shown, {name})"
        cells[0].set_title(_literal(title), loc="left", fontsize="medium")
        for cell in cells[len(shown) :]:
            cell.set_axis_off()
        frames = policy.frames(window.decision.episode, policy.cameras[names.index(name)], shown)
        for cell, step, frame in zip(cells, shown, frames, strict=False):
            if window.positions is not None:
                frame = _kept_patches(frame, window.positions[window.steps == step].tolist())
            _show_frame(cell, frame, step, is_cue=step in window.cue_frames)
    return figure


def cue_by_layout_figure(task: Task) -> Figure:
    analysis, counts = task.analysis, cue_by_layout(task)
    if counts.empty:
        raise not_applicable(analysis, "no episode says in which slots its items start")
    if max(counts.shape) > MAX_ORDERS_BY_LAYOUT:
        raise not_applicable(analysis, f"{counts.shape[0]} layouts by {counts.shape[1]} answers are too many")
    cells = counts.to_numpy()
    darkest = max(cells.max(), 4 * cells.mean())
    figure = _NotebookFigure(
        (3 + 0.5 * max(6, cells.shape[1]), 2 + 0.5 * max(4, len(cells))), layout="constrained"
    )
    axes = figure.subplots()
    axes.imshow(cells, cmap="Blues", vmin=0, vmax=darkest)
    for (row, column), count in np.ndenumerate(cells):
        ink = "white" if count > 0.55 * darkest else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=ink)
    axes.set_xticks(range(cells.shape[1]), map(_literal, counts.columns), rotation=35, ha="right")
    axes.set_yticks(range(len(cells)), map(_literal, counts.index))
    axes.set(xlabel=_literal(counts.columns.name), ylabel="layout, from the lowest slot")
    axes.set_title(f"{counted(cells.sum(), 'scene')}, {cells.mean():.1f} a cell on average")
    return figure


@dataclass(frozen=True)
class _Window:
    """A history window as it stands at the first step of a use span."""

    history: Sampler
    label: str
    task: Task
    decision: Decision
    steps: Steps  # without padding
    positions: Steps | None  # TokenDrop's patches, one for each of `steps`

    @property
    def cue_frames(self) -> frozenset[int]:
        cues = self.decision.cues if sees_cue(self.task, self.history) else ()
        return frozenset(step for step in self.steps.tolist() if any(step in cue for cue in cues))


def _windows_at_recall(
    tasks: Sequence[Task], histories: Sequence[Sampler], clocks: Sequence[Clock], episode: int | None
) -> list[_Window]:
    """By default the usual samplers, and the first episode with a recall. The use is its furthest."""
    owners = {episode: task for task in with_recalls(tasks) for episode in task.first_decisions}
    episode = min(owners) if episode is None else whole_number("episode", episode, minimum=0)
    if episode not in owners:
        raise UsageError(f"episode {episode!r} is not among those with a cue: {number_ranges(owners)}")
    task, analysis, windows = owners[episode], tasks[0].analysis, []
    decision = max((each for each in task.decisions if each.episode == episode), key=lambda each: each.reach)
    for history, rate, label in on_clocks(histories or USUAL_HISTORIES, clocks, analysis.info.rates):
        if history.reads_episode:
            sample = index_windows(analysis, history, rate).at(episode, decision.use.start)
            steps, positions = sample[columns.HISTORY_STEPS], sample.get(columns.HISTORY_POSITIONS)
        else:
            now = Moment(decision.use.start, rate, analysis.info.episodes[episode].execution_start)
            steps, positions = checked_steps(history, now), None
        is_real = steps >= 0
        kept_positions = None if positions is None else positions[is_real]
        windows.append(_Window(history, label, task, decision, steps[is_real], kept_positions))
    return windows


def _held(window: _Window) -> str:
    cues = list(dict.fromkeys(window.decision.cues))
    if not window.cue_frames:
        return "misses the cue"
    if len(cues) > 1:
        counts = cue_counts(np.unique(window.steps), cues)
        caveat = ", one by frame 0 alone" if FRAME_0_ALONE in counts else ""
        return f"holds {sum(map(bool, counts))} of {len(cues)} cues{caveat}"
    return (
        "holds frame 0 only"
        if window.cue_frames == {0}
        else f"holds {counted(len(window.cue_frames), 'cue frame')}"
    )


def _shown_steps(steps: Sequence[int], window: _Window) -> list[int]:
    """Spread over the window, but with a frame of each cue that it holds, as far as there is room."""
    of_cues = [own for cue in window.decision.cues if (own := sorted(window.cue_frames.intersection(cue)))]
    for count in range(_STRIP_FRAMES, 0, -1):
        shown = set(at_most(steps, count))
        shown |= {own[len(own) // 2] for own in of_cues if shown.isdisjoint(own)}
        if len(shown) <= _STRIP_FRAMES:
            break
    return at_most(sorted(shown), _STRIP_FRAMES)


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
