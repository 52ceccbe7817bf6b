"""An episode as a Rerun recording, with the layout of its window."""

import io
import uuid
from collections.abc import Iterable, Iterator, Sequence
from colorsys import hsv_to_rgb
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import rerun as rr
import rerun.blueprint as rrb
from PIL import Image

from robomme_data.auditing.viewing import lanes
from robomme_data.auditing.viewing.episode import ShownEpisode
from robomme_data.auditing.viewing.held import Held
from robomme_data.auditing.viewing.sheets import CUE_COLOR, USE_COLOR, Sheets
from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError
from robomme_data.core.media.png import SIGNATURE as PNG_SIGNATURE
from robomme_data.core.processes import Progress
from robomme_data.core.wording import counted, visible
from robomme_data.storage.kinds import ARROW

_APPLICATION = "robomme-data"
_ID_PREFIX = "robomme-data-view-"
_HEAD_BYTES = 512
_STEP = "step"
_IMAGES_PER_CHUNK = 32
_FRAME_QUALITY, _SHEET_QUALITY = 90, 70
_GRAYS = [(75, 80, 90), (110, 115, 125)]
_LANE_COLORS = {lanes.CUE: [CUE_COLOR, (200, 135, 20)], lanes.USE: [USE_COLOR, (45, 105, 185)]}
_COVERAGE_COLORS = {
    lanes.HELD: (60, 160, 90),
    lanes.FRAME_0_ALONE: (150, 110, 200),
    lanes.MISSED: (210, 70, 70),
    lanes.UNSEEN: (210, 70, 70),
}


def is_recording_of_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return head.startswith(b"RRF") and _ID_PREFIX.encode() in head


def recording_of(episode: ShownEpisode, held: Held | None, clock: Fraction, progress: Progress) -> bytes:
    """The content of a `.rrd` file. Rerun's own file writer hangs on a full disk."""
    stream = rr.RecordingStream(_APPLICATION, recording_id=_ID_PREFIX + uuid.uuid4().hex)
    if not stream.is_enabled():
        raise UsageError("the variable RERUN switches Rerun off; unset it")
    sink = stream.binary_stream()
    _Recording(stream, episode, held, clock, progress).write()
    content: bytes = sink.read()
    return content


class _Recording:
    """Each part logs its data, and returns the view that shows it."""

    def __init__(
        self, stream: Any, episode: ShownEpisode, held: Held | None, clock: Fraction, progress: Progress
    ) -> None:
        self._stream, self._episode, self._held, self._clock = stream, episode, held, clock
        self._steps = range(episode.info.length)
        self._progress, self._done = progress, 0
        self._total = len(self._steps) * len(episode.features.cameras) + (len(held.windows) if held else 0)

    def write(self) -> None:
        episode, features = self._episode, self._episode.features
        self._progress(0, self._total)
        self._stream.send_recording_name(visible(episode.title))
        texts = lanes.lanes_of(episode, self._held)
        words = [
            self._description(),
            *([self._subtask(texts[lanes.SUBTASK])] if lanes.SUBTASK in texts else []),
        ]
        top = [
            *map(self._camera, features.camera_names),
            rrb.Vertical(*words, row_shares=[2, 1][: len(words)]),
        ]
        plots = [
            self._plot("state", features.state_names, episode.tables.state),
            self._plot("action", features.action_names, episode.tables.action),
        ]
        rows = [
            (rrb.Horizontal(*top, column_shares=[1] * (len(top) - 1) + [1.4]), 6.0),
            *([(self._history(self._held), 6.0)] if self._held else []),
            *([(self._timeline(texts), 1.1 + 0.75 * len(texts))] if texts else []),
            (rrb.Horizontal(*plots), 4.0),
        ]
        views, shares = zip(*rows, strict=True)
        time = rrb.TimePanel(state="collapsed", timeline=_STEP, fps=float(self._clock))
        panels = rrb.BlueprintPanel(state="collapsed"), rrb.SelectionPanel(state="collapsed"), time
        self._stream.send_blueprint(rrb.Blueprint(rrb.Vertical(*views, row_shares=shares), *panels))

    def _description(self) -> Any:
        episode = self._episode
        size = f"{counted(len(self._steps), 'step')}, {self._clock} a second"
        lines = [f"{episode.title}: {size}", episode.info.task]
        lines += [f"{name}: {value}" for name, value in episode.labels.answers.items()]
        if episode.labels.spec and episode.labels.spec.unknown:
            lines.append(f"Not in the files: {episode.labels.spec.unknown}")
        if not episode.has_analysis:
            lines.append("Subtasks and answers need the analysis folder.")
        # Plain text, since Markdown would fetch the images that an instruction links to.
        text = rr.TextDocument("\n\n".join(map(visible, lines)), media_type=rr.MediaType.TEXT)
        self._stream.log("episode", text, static=True)
        return rrb.TextDocumentView(origin="episode", name="episode")

    def _subtask(self, texts: Sequence[str]) -> Any:
        steps, changed = _changes(texts)
        self._send(
            "subtask",
            steps,
            rr.TextDocument.columns(text=changed, media_type=[rr.MediaType.TEXT] * len(steps)),
        )
        return rrb.TextDocumentView(origin="subtask", name="subtask")

    def _camera(self, camera: str) -> Any:
        episode, entity = self._episode, rr.new_entity_path(["cameras", camera])
        if episode.folder.kind == ARROW:
            images = (episode.store.encoded(episode.index, camera, [step])[0] for step in self._steps)
        else:  # as JPEG, since Rerun plays H.264 only where FFmpeg is installed
            images = (_jpeg(frame, _FRAME_QUALITY) for frame in episode.frames(camera, self._steps))
        self._send_images(entity, self._steps, images)
        return rrb.Spatial2DView(origin=entity, name=camera)

    def _history(self, held: Held) -> Any:
        sheets, steps = Sheets(self._episode, held), list(held.windows)
        self._send_images("history/frames", steps, (_jpeg(sheet, _SHEET_QUALITY) for sheet in sheets))
        picked = pa.array([window.steps for window in held.windows.values()], pa.list_(pa.int32()))
        self._send("history/steps", steps, rr.AnyValues.columns(steps=picked))
        name = f"history of {held.camera}: {held.history!r}{', an oracle' * held.history.oracle}"
        return rrb.Spatial2DView(origin="history/frames", name=name.replace(", camera=None", ""))

    def _timeline(self, texts_by_lane: dict[str, list[str]]) -> Any:
        for lane, texts in texts_by_lane.items():
            steps, changed = _changes(texts)
            self._send(lane, steps, rr.StateChange.columns(state=changed))
            colors = (
                _COVERAGE_COLORS
                if lane == lanes.COVERAGE
                else dict(zip(filter(None, changed), cycle(_LANE_COLORS.get(lane, _GRAYS))))
            )
            style = rr.StateConfiguration(values=list(colors), colors=np.array([*colors.values()], np.uint8))
            self._stream.log(lane, style, static=True)
        return rrb.StateTimelineView(contents=[f"/{lane}" for lane in texts_by_lane], name="timeline")

    def _plot(self, entity: str, names: Sequence[str], rows: Any) -> Any:
        # By position, so that a joint has one colour in both plots.
        colors = [hsv_to_rgb(position / len(names), 0.6, 1.0) for position in range(len(names))]
        self._stream.log(entity, rr.SeriesLines(names=list(names), colors=np.array(colors)), static=True)
        self._send(entity, self._steps, rr.Scalars.columns(scalars=rows))
        return rrb.TimeSeriesView(origin=entity, name=entity, plot_legend=rrb.PlotLegend(visible=False))

    def _send_images(self, entity: str, steps: Sequence[int], images: Iterator[bytes]) -> None:
        for first in range(0, len(steps), _IMAGES_PER_CHUNK):
            some = list(islice(images, _IMAGES_PER_CHUNK))
            kinds = ["image/png" if each.startswith(PNG_SIGNATURE) else "image/jpeg" for each in some]
            columns = rr.EncodedImage.columns(blob=some, media_type=kinds)
            self._send(entity, steps[first : first + len(some)], columns)
            self._done += len(some)
            self._progress(self._done, self._total)

    def _send(self, entity: str, steps: Sequence[int], columns: Iterable[Any]) -> None:
        self._stream.send_columns(entity, [rr.TimeColumn(_STEP, sequence=steps)], columns, strict=True)


def _changes(texts: Sequence[str]) -> tuple[list[int], list[str]]:
    """The steps at which the text changes, and what it changes to."""
    steps = [step for step, text in enumerate(texts) if step == 0 or text != texts[step - 1]]
    return steps, [visible(texts[step]) for step in steps]


def _jpeg(pixels: Pixels, quality: int) -> bytes:
    Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG", quality=quality)
    return content.getvalue()
