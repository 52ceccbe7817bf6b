"""Turn an episode into a Rerun recording, which also says how the panels are arranged."""

import io
import uuid
from collections.abc import Iterable, Iterator, Sequence
from colorsys import hsv_to_rgb
from fractions import Fraction
from itertools import cycle, islice
from typing import Any

import numpy as np
import pyarrow as pa
import rerun as rr
import rerun.blueprint as rrb
from numpy.typing import NDArray
from PIL import Image

from robomme_data.auditing.viewing import timeline
from robomme_data.auditing.viewing.episode import ShownEpisode
from robomme_data.auditing.viewing.history import ShownHistory
from robomme_data.auditing.viewing.sheets import CUE_COLOR, RECALL_COLOR, SheetPainter
from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError
from robomme_data.core.media.png import SIGNATURE as PNG_SIGNATURE
from robomme_data.core.processes import Progress
from robomme_data.core.wording import format_count, make_printable
from robomme_data.storage.kinds import ARROW

_TIME_AXIS = "step"
_IMAGES_PER_CHUNK = 32
_FRAME_QUALITY = 90
_SHEET_QUALITY = 70

# Neighbouring spans of a track take turns in two colours, so that their border is visible.
_GRAYS = [(75, 80, 90), (110, 115, 125)]
_TRACK_COLORS = {
    timeline.CUE_TRACK: [CUE_COLOR, (200, 135, 20)],
    timeline.RECALL_TRACK: [RECALL_COLOR, (45, 105, 185)],
}
_COVERAGE_COLORS = {
    timeline.HOLDS_CUE: (60, 160, 90),
    timeline.FRAME_0_ALONE: (150, 110, 200),
    timeline.ONLY_PATCHES: (140, 140, 140),
    timeline.MISSES_AT_EVALUATION: (210, 70, 70),
    timeline.MISSES_CUE: (210, 70, 70),
    timeline.CANNOT_SEE_CUE: (210, 70, 70),
}


def make_recording(
    episode: ShownEpisode, history: ShownHistory | None, clock: Fraction, progress: Progress
) -> bytes:
    """Return the content of a `.rrd` file. It is built in memory, as Rerun's writer hangs on a full disk."""
    stream = rr.RecordingStream("robomme-data", recording_id=uuid.uuid4().hex)
    if not stream.is_enabled():
        raise UsageError("the environment variable RERUN switches Rerun off. Unset it")
    sink = stream.binary_stream()
    _RecordingWriter(stream, episode, history, clock, progress).write()
    content: bytes = sink.read()
    return content


class _RecordingWriter:
    """A logger of one episode to a stream. Each `_log` method returns the panel that shows its data."""

    def __init__(
        self,
        stream: Any,
        episode: ShownEpisode,
        history: ShownHistory | None,
        clock: Fraction,
        progress: Progress,
    ) -> None:
        self._stream = stream
        self._episode = episode
        self._history = history
        self._clock = clock
        self._progress = progress
        self._schema = episode.store.schema
        self._steps = range(episode.info.length)
        self._images_done = 0
        self._image_count = len(self._steps) * len(self._schema.cameras)
        if history is not None:
            self._image_count += len(history.windows)

    def write(self) -> None:
        """Log everything, and arrange it in rows: cameras and texts, history, timeline, plots."""
        self._progress(0, self._image_count)
        self._stream.send_recording_name(make_printable(self._episode.title))
        tracks = timeline.make_tracks(self._episode, self._history)

        rows = [self._log_cameras_and_texts(tracks)]
        row_heights = [6.0]
        if self._history is not None:
            rows.append(self._log_history(self._history))
            row_heights.append(6.0)
        if tracks:
            rows.append(self._log_timeline(tracks))
            row_heights.append(1.1 + 0.75 * len(tracks))
        state_plot = self._log_plot("state", self._schema.state_names, self._episode.tables.state)
        action_plot = self._log_plot("action", self._schema.action_names, self._episode.tables.action)
        rows.append(rrb.Horizontal(state_plot, action_plot))
        row_heights.append(4.0)

        blueprint = rrb.Blueprint(
            rrb.Vertical(*rows, row_shares=row_heights),
            rrb.BlueprintPanel(state="collapsed"),
            rrb.SelectionPanel(state="collapsed"),
            rrb.TimePanel(state="collapsed", timeline=_TIME_AXIS, fps=float(self._clock)),
        )
        self._stream.send_blueprint(blueprint)

    def _log_cameras_and_texts(self, tracks: dict[str, list[str]]) -> Any:
        texts = [self._log_description()]
        text_heights = [2]
        if timeline.SUBTASK_TRACK in tracks:
            texts.append(self._log_subtask(tracks[timeline.SUBTASK_TRACK]))
            text_heights.append(1)
        cameras = [self._log_camera(camera) for camera in self._schema.camera_names]
        camera_widths = [1.0] * len(cameras)
        text_column = rrb.Vertical(*texts, row_shares=text_heights)
        return rrb.Horizontal(*cameras, text_column, column_shares=[*camera_widths, 1.4])

    def _log_description(self) -> Any:
        episode = self._episode
        lines = [
            f"{episode.title}: {format_count(len(self._steps), 'step')}, {self._clock} a second",
            episode.info.task,
        ]
        lines += [f"{name}: {value}" for name, value in episode.labels.answers.items()]
        if episode.labels.spec and episode.labels.spec.unknown:
            lines.append(f"Not in the files: {episode.labels.spec.unknown}")
        if not episode.has_analysis:
            lines.append("Subtasks and answers need the analysis folder.")
        # This is plain text, because Markdown would fetch any image that an instruction links to.
        document = rr.TextDocument("\n\n".join(map(make_printable, lines)), media_type=rr.MediaType.TEXT)
        self._stream.log("episode", document, static=True)
        return rrb.TextDocumentView(origin="episode", name="episode")

    def _log_subtask(self, track: Sequence[str]) -> Any:
        steps, texts = _find_changes(track)
        documents = rr.TextDocument.columns(text=texts, media_type=[rr.MediaType.TEXT] * len(steps))
        self._send("subtask", steps, documents)
        return rrb.TextDocumentView(origin="subtask", name="subtask")

    def _log_camera(self, camera: str) -> Any:
        episode = self._episode
        if episode.folder.kind == ARROW:
            images = (episode.store.read_encoded(episode.index, camera, [step])[0] for step in self._steps)
        else:  # Rerun plays H.264 only where FFmpeg is installed, so video frames become JPEGs.
            frames = episode.read_frames(camera, self._steps)
            images = (_encode_jpeg(frame, _FRAME_QUALITY) for frame in frames)
        entity = rr.new_entity_path(["cameras", camera])
        self._send_images(entity, self._steps, images)
        return rrb.Spatial2DView(origin=entity, name=camera)

    def _log_history(self, history: ShownHistory) -> Any:
        steps = list(history.windows)
        sheets = SheetPainter(self._episode, history).draw_sheets()
        self._send_images("history/frames", steps, (_encode_jpeg(sheet, _SHEET_QUALITY) for sheet in sheets))
        picked_steps = pa.array([window.steps for window in history.windows.values()], pa.list_(pa.int32()))
        self._send("history/steps", steps, rr.AnyValues.columns(steps=picked_steps))

        sampler = repr(history.sampler).replace(", camera=None", "")
        title = f"history of {history.camera}: {sampler}"
        if history.sampler.oracle:
            title += ", an oracle"
        return rrb.Spatial2DView(origin="history/frames", name=title)

    def _log_timeline(self, tracks: dict[str, list[str]]) -> Any:
        for name, track in tracks.items():
            steps, texts = _find_changes(track)
            self._send(name, steps, rr.StateChange.columns(state=texts))
            colors = _choose_colors(name, texts)
            style = rr.StateConfiguration(values=list(colors), colors=np.array([*colors.values()], np.uint8))
            self._stream.log(name, style, static=True)
        return rrb.StateTimelineView(contents=[f"/{name}" for name in tracks], name="timeline")

    def _log_plot(self, entity: str, names: Sequence[str], values: NDArray[np.float32]) -> Any:
        # The colour depends on the position alone, so that a joint has the same colour in both plots.
        colors = [hsv_to_rgb(position / len(names), 0.6, 1.0) for position in range(len(names))]
        self._stream.log(entity, rr.SeriesLines(names=list(names), colors=np.array(colors)), static=True)
        self._send(entity, self._steps, rr.Scalars.columns(scalars=values))
        return rrb.TimeSeriesView(origin=entity, name=entity, plot_legend=rrb.PlotLegend(visible=False))

    def _send_images(self, entity: str, steps: Sequence[int], images: Iterator[bytes]) -> None:
        for first in range(0, len(steps), _IMAGES_PER_CHUNK):
            chunk = list(islice(images, _IMAGES_PER_CHUNK))
            media_types = [_find_media_type(image) for image in chunk]
            columns = rr.EncodedImage.columns(blob=chunk, media_type=media_types)
            self._send(entity, steps[first : first + len(chunk)], columns)
            self._images_done += len(chunk)
            self._progress(self._images_done, self._image_count)

    def _send(self, entity: str, steps: Sequence[int], columns: Iterable[Any]) -> None:
        self._stream.send_columns(entity, [rr.TimeColumn(_TIME_AXIS, sequence=steps)], columns, strict=True)


def _find_changes(track: Sequence[str]) -> tuple[list[int], list[str]]:
    """Return the steps at which a track's text changes, and the new texts."""
    steps = [step for step, text in enumerate(track) if step == 0 or text != track[step - 1]]
    return steps, [make_printable(track[step]) for step in steps]


def _choose_colors(track_name: str, texts: Sequence[str]) -> dict[str, tuple[int, int, int]]:
    if track_name == timeline.COVERAGE_TRACK:
        return _COVERAGE_COLORS
    span_texts = [text for text in texts if text]
    return dict(zip(span_texts, cycle(_TRACK_COLORS.get(track_name, _GRAYS))))


def _find_media_type(image: bytes) -> str:
    return "image/png" if image.startswith(PNG_SIGNATURE) else "image/jpeg"


def _encode_jpeg(pixels: Pixels, quality: int) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "JPEG", quality=quality)
    return content.getvalue()
