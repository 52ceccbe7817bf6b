"""Draw the figures of an analysis. None uses pyplot, so they need no display and leave no global state."""

import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from robomme_data.answers.reader import open_policy_store
from robomme_data.answers.recalls import CUE_PHASE, RECALL_PHASE
from robomme_data.auditing.checks.balance.check import MAX_ORDERS_BY_LAYOUT, count_answers_by_layout
from robomme_data.auditing.checks.coverage.measure import (
    NOT_MEASURED,
    ONLY_FRAME_0,
    MeasuredCameras,
    can_see_cue,
    count_steps_in_cues,
    find_whole_frames,
    list_cue_cameras,
    load_index_windows,
)
from robomme_data.auditing.checks.coverage.windows import DEFAULT_HISTORIES, ClockedSampler, pair_with_clocks
from robomme_data.auditing.task import AuditedTask, Decision, keep_tasks_with_recalls, make_skip_error
from robomme_data.core import columns
from robomme_data.core.clocks import Clock
from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError, as_whole_number
from robomme_data.core.spacing import pick_at_most
from robomme_data.core.wording import format_count, format_ranges
from robomme_data.history.sampler import Moment, Sampler, Steps, pick_checked_steps
from robomme_data.history.token_drop import GRID
from robomme_data.storage.store import Store

_CUE_COLOR = "#c2410c"
_TEXT_COLOR = "#334155"
_CUE_BAND_COLOR = "#fdd9b5"
_GAP_BAND_COLOR = "#eef0f2"
_RECALL_BAND_COLOR = "#cfe3f7"
_DROPPED_PATCH_GRAY = 245

WIDTH_INCHES = 11
_CAPTIONS_INCHES = 0.7
# A sampler's longer text is wrapped, so that the timeline keeps room for its title and legend.
_LABEL_WIDTH = 36
_FRAMES_PER_STRIP = 8
_THUMBNAIL_SIZE = (240, 240)


class NotebookFigure(Figure):
    """A figure that shows itself in a notebook which has not loaded pyplot."""

    def _repr_png_(self) -> bytes:
        content = io.BytesIO()
        self.savefig(content, format="png", dpi=100, metadata={"Software": None})
        return content.getvalue()


@dataclass(frozen=True)
class _RecallWindow:
    """One sampler's window at the first recall step of a decision.

    Attributes:
        history: The sampler.
        label: Its name in the figure.
        task: The task that the decision belongs to.
        decision: The decision.
        steps: The step in each of the window's slots, without padding.
        patches: For TokenDrop, the number of the patch in each of those slots. It is None for others.
        whole_frames: The rising steps of which the window has the whole frame, and not only some patches.
        has_cue_camera: Whether the sampler reads a camera that sees the cue.
    """

    history: Sampler
    label: str
    task: AuditedTask
    decision: Decision
    steps: Steps
    patches: Steps | None
    whole_frames: Steps
    has_cue_camera: bool

    @cached_property
    def cue_steps(self) -> frozenset[int]:
        """The window's steps that show a cue."""
        if not self.has_cue_camera:
            return frozenset()
        all_cue_steps = set[int]().union(*self.decision.cues)
        return frozenset(all_cue_steps.intersection(self.steps.tolist()))

    def describe(self) -> str:
        """Return a few words on how much of the cues the window contains."""
        if not self.cue_steps:
            return "misses the cue"
        cues = list(dict.fromkeys(self.decision.cues))
        counts = count_steps_in_cues(self.whole_frames, cues)
        if not any(counts):
            return "has only patches of the cue"
        if len(cues) > 1:
            caveat = ", one by frame 0 only" if ONLY_FRAME_0 in counts else ""
            return f"contains {np.count_nonzero(counts)} of {len(cues)} cues{caveat}"
        (count,) = counts
        if count == ONLY_FRAME_0:
            return "contains frame 0 only"
        return f"contains {format_count(count, 'cue frame')}"


def _sample_windows(
    tasks: Sequence[AuditedTask],
    histories: Sequence[Sampler],
    clock: Clock,
    episode: int | None,
    measured_cameras: MeasuredCameras,
) -> list[_RecallWindow]:
    """Return each sampler's window at the episode's decision with the longest gap."""
    task_by_episode: dict[int, AuditedTask] = {}
    for task in keep_tasks_with_recalls(tasks):
        task_by_episode |= dict.fromkeys(task.first_decisions, task)
    episode = min(task_by_episode) if episode is None else as_whole_number("episode", episode, minimum=0)
    if episode not in task_by_episode:
        raise UsageError(f"episode {episode} is not among those with a cue: {format_ranges(task_by_episode)}")
    task = task_by_episode[episode]
    decisions = [decision for decision in task.decisions if decision.episode == episode]
    decision = max(decisions, key=lambda decision: decision.longest_gap)
    samplers = pair_with_clocks(histories or DEFAULT_HISTORIES, [clock], task.analysis.info.rates)
    return [_sample_window(task, decision, sampler, measured_cameras) for sampler in samplers]


def _sample_window(
    task: AuditedTask, decision: Decision, sampler: ClockedSampler, measured_cameras: MeasuredCameras
) -> _RecallWindow:
    history, rate, label = sampler
    step = decision.recall_steps.start
    if history.reads_episode:
        sample = load_index_windows(task.analysis, history, rate).at(decision.episode, step)
        steps = sample[columns.HISTORY_STEPS]
        patches = sample.get(columns.HISTORY_POSITIONS)
    else:
        execution_start = task.analysis.info.episodes[decision.episode].execution_start
        steps = pick_checked_steps(history, Moment(step, rate, execution_start))
        patches = None
    is_filled = steps >= 0
    if patches is not None:
        patches = patches[is_filled]
    whole_frames = find_whole_frames(history, steps)
    has_cue_camera = can_see_cue(task, history, measured_cameras=measured_cameras)
    return _RecallWindow(
        history, label, task, decision, steps[is_filled], patches, whole_frames, has_cue_camera
    )


class _Band(NamedTuple):
    """A coloured stretch of the timeline's background."""

    phase: str
    steps: range
    color: str


def draw_timeline(
    tasks: Sequence[AuditedTask],
    histories: Sequence[Sampler],
    clock: Clock,
    episode: int | None = None,
    measured_cameras: MeasuredCameras = NOT_MEASURED,
) -> Figure:
    """Draw the figure of `Analysis.plot_timeline`: a row of ticks for the steps of each window."""
    windows = _sample_windows(tasks, histories, clock, episode, measured_cameras)
    task = windows[0].task
    decision = windows[0].decision
    figure = NotebookFigure((WIDTH_INCHES, 1.2 + 0.4 * len(windows)), layout="constrained")
    axes = figure.subplots()
    _draw_phase_bands(axes, decision, gap_phase=task.spec.after_cue)
    for row, window in enumerate(windows):
        axes.vlines(np.unique(window.steps), row - 0.25, row + 0.25, _TEXT_COLOR, linewidth=1.2)
        axes.vlines(sorted(window.cue_steps), row - 0.38, row + 0.38, _CUE_COLOR, linewidth=2.5)
        color = _CUE_COLOR if window.cue_steps else _TEXT_COLOR
        right_of_row = (1.01, row)
        axes.annotate(
            window.describe(), right_of_row, xycoords=("axes fraction", "data"), va="center", color=color
        )
    length = task.episodes["length"][decision.episode]
    labels = [textwrap.fill(window.label, _LABEL_WIDTH) for window in windows]
    axes.set_yticks(range(len(windows)), map(escape_math, labels))
    axes.set(xlim=(-0.01 * length, length), ylim=(len(windows) - 0.4, -0.6), xlabel="step")
    axes.set_title(
        f"Windows at step {decision.recall_steps.start} (episode {decision.episode})",
        loc="left",
    )
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    return figure


def _draw_phase_bands(axes: Axes, decision: Decision, gap_phase: str) -> None:
    """Colour the background by phase, and add the legend for those colours."""
    first_recall_step = decision.recall_steps.start
    # The gap is drawn first, so that later cues are drawn on top of it.
    bands = [
        _Band(gap_phase, range(first_recall_step - decision.longest_gap, first_recall_step), _GAP_BAND_COLOR)
    ]
    bands += [_Band(CUE_PHASE, cue, _CUE_BAND_COLOR) for cue in decision.cues]
    bands.append(_Band(RECALL_PHASE, decision.recall_steps, _RECALL_BAND_COLOR))
    for band in bands:
        axes.axvspan(band.steps.start, band.steps.stop, color=band.color, linewidth=0)
    bands.sort(key=lambda band: band.steps.start)
    phase_by_color = {band.color: band.phase for band in bands if band.steps}
    legend = [Patch(color=color, label=escape_math(phase)) for color, phase in phase_by_color.items()]
    axes.legend(handles=legend, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderpad=0)


def draw_film_strip(
    tasks: Sequence[AuditedTask],
    histories: Sequence[Sampler],
    clock: Clock,
    episode: int | None = None,
    measured_cameras: MeasuredCameras = NOT_MEASURED,
) -> Figure:
    """Draw the figure of `Analysis.plot_film_strip`: a row of frames for each window."""
    windows = _sample_windows(tasks, histories, clock, episode, measured_cameras)
    task = windows[0].task
    store = open_policy_store(task.analysis)
    cameras = store.info.features.cameras
    if not cameras:
        raise make_skip_error(task.analysis, "the dataset has no camera")
    cue_cameras = list_cue_cameras(task, measured_cameras)
    main_camera = next((camera for camera in cameras if camera.name in cue_cameras), cameras[0])

    frame_aspect = min(1.5, main_camera.height / main_camera.width)
    frame_inches = 0.95 * WIDTH_INCHES / _FRAMES_PER_STRIP * frame_aspect
    height_inches = (frame_inches + _CAPTIONS_INCHES) * len(windows)
    margin = _CAPTIONS_INCHES / 2 / height_inches
    spacing = {
        "wspace": 0.05,
        "hspace": _CAPTIONS_INCHES / frame_inches,
        "left": 0.005,
        "right": 0.995,
        "bottom": margin,
        "top": 1 - margin,
    }
    figure = NotebookFigure((WIDTH_INCHES, height_inches))
    grid = figure.subplots(len(windows), _FRAMES_PER_STRIP, squeeze=False, gridspec_kw=spacing)
    for window, cells in zip(windows, grid, strict=True):
        _draw_strip(cells, window, store, main_camera.name)
    return figure


def _draw_strip(cells: Sequence[Axes], window: _RecallWindow, store: Store, main_camera: str) -> None:
    pixel_use = window.history.pixel_use([], store.info.features.camera_names)
    camera = pixel_use.camera if pixel_use else main_camera
    all_steps = np.unique(window.steps).tolist()
    shown_steps = _choose_shown_steps(all_steps, window)
    shown_count = f"{len(shown_steps)} of {format_count(len(all_steps), 'frame')}"
    title = f"{window.label}: {window.describe()} ({shown_count} shown, {camera})"
    cells[0].set_title(escape_math(title), loc="left", fontsize="medium")
    frames = store.frames(window.decision.episode, camera, shown_steps)
    for cell, step, frame in zip(cells, shown_steps, frames, strict=False):
        if window.patches is not None:
            frame = _gray_out_dropped_patches(frame, window.patches[window.steps == step].tolist())
        _draw_frame(cell, frame, step, is_cue=step in window.cue_steps)
    for cell in cells[len(shown_steps) :]:
        cell.set_axis_off()


def _choose_shown_steps(steps: Sequence[int], window: _RecallWindow) -> list[int]:
    """Spread the strip over the window, but include a frame of each cue in it, as far as there is room."""
    steps_by_cue = [sorted(window.cue_steps.intersection(cue)) for cue in window.decision.cues]
    steps_by_cue = [cue_steps for cue_steps in steps_by_cue if cue_steps]
    # Fewer and fewer steps are spread evenly, until those of the cues that they miss fit in too.
    for spread_count in range(_FRAMES_PER_STRIP, 0, -1):
        spread = set(pick_at_most(steps, spread_count))
        missed_cues = [cue_steps for cue_steps in steps_by_cue if spread.isdisjoint(cue_steps)]
        shown = spread | {cue_steps[len(cue_steps) // 2] for cue_steps in missed_cues}
        if len(shown) <= _FRAMES_PER_STRIP:
            break
    return pick_at_most(sorted(shown), _FRAMES_PER_STRIP)


def _gray_out_dropped_patches(frame: Pixels, kept_patches: Sequence[int]) -> Pixels:
    """Show only the kept patches. They are numbered row by row, in a grid of GRID x GRID."""
    height = frame.shape[0] // GRID
    width = frame.shape[1] // GRID
    shown = np.full_like(frame, _DROPPED_PATCH_GRAY)
    for number in kept_patches:
        row, column = divmod(number, GRID)
        patch = np.s_[row * height : (row + 1) * height, column * width : (column + 1) * width]
        shown[patch] = frame[patch]
    return shown


def _draw_frame(cell: Axes, frame: Pixels, step: int, *, is_cue: bool) -> None:
    image = Image.fromarray(frame)
    image.thumbnail(_THUMBNAIL_SIZE)
    cell.imshow(image)
    cell.set(xticks=[], yticks=[])
    if is_cue:
        cell.set_xlabel(f"{step} (cue)", color=_CUE_COLOR, labelpad=2)
        cell.spines[:].set(color=_CUE_COLOR, linewidth=3)
    else:
        cell.set_xlabel(str(step), color=_TEXT_COLOR, labelpad=2)
        cell.spines[:].set(color="lightgray", linewidth=0.8)


def draw_answer_by_layout(task: AuditedTask) -> Figure:
    """Draw the figure of `Analysis.plot_cue_by_layout`: a heat map of the number of scenes."""
    table = count_answers_by_layout(task)
    if table.empty:
        raise make_skip_error(task.analysis, "no episode says where its items start")
    layout_count, answer_count = table.shape
    if max(layout_count, answer_count) > MAX_ORDERS_BY_LAYOUT:
        raise make_skip_error(task.analysis, f"{layout_count} layouts by {answer_count} answers are too many")
    counts = table.to_numpy()
    # An even scatter stays pale, so that only a real cluster looks dark.
    darkest_count = max(counts.max(), 4 * counts.mean())
    size_inches = (3 + 0.5 * max(6, answer_count), 2 + 0.5 * max(4, layout_count))
    figure = NotebookFigure(size_inches, layout="constrained")
    axes = figure.subplots()
    axes.imshow(counts, cmap="Blues", vmin=0, vmax=darkest_count)
    for (row, column), count in np.ndenumerate(counts):
        color = "white" if count > 0.55 * darkest_count else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=color)
    axes.set_xticks(range(answer_count), map(escape_math, table.columns), rotation=35, ha="right")
    axes.set_yticks(range(layout_count), map(escape_math, table.index))
    axes.set(xlabel=escape_math(table.columns.name), ylabel="scene layout, from the first position")
    axes.set_title(f"{format_count(counts.sum(), 'scene')}, {counts.mean():.1f} per cell on average")
    return figure


def escape_math(text: str) -> str:
    """Keep a user's text as it is. matplotlib would read text between dollar signs as a formula."""
    return text.replace("$", r"\$")
