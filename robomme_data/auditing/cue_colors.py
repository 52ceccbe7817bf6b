"""The check of pixels against labels: whether the cue's tiles stand in the order that the label gives.

The tiles are read from the pixels that change as a shutter hides them. The reader goes by hue, which light
and shade leave alone. Things of the same colours elsewhere in the picture do not change, and things that
move turn up again, so neither is taken for a tile.
"""

import colorsys
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageColor

from robomme_data.answers.orders import Order, order_task, read_orders, spelled
from robomme_data.answers.reader import (
    AnalysisReader,
    PolicyReader,
    at_most,
    not_applicable,
)
from robomme_data.answers.task import Task, with_recalls
from robomme_data.auditing.report import PROBLEMS_SHOWN, DatasetReport, Outcome
from robomme_data.core.wording import counted, number_ranges
from robomme_data.dataset.manifest import DatasetInfo
from robomme_data.episode import Pixels
from robomme_data.errors import DataError

# The released values of the column `verdict`.
AGREES, SWAPPED, DIFFERS, UNDECIDED = "agrees", "exchanged", "differs", "undecided"

_SEARCH_STEPS = 6  # on either side of the cue's annotated end
_EPISODES_AT_AUDIT, _EPISODES_AT_CONVERSION = 100, 4
_CONSISTENT_SHARE = 0.75


def check_cue_colors(report: DatasetReport, task: Task) -> None:
    check = "pixels against labels"
    table = report.tables["cue_pixels"] = cue_pixel_table(task, None, _EPISODES_AT_AUDIT)
    cameras, tried = _cameras_that_see(table), table["episode_index"].nunique()
    if not cameras:
        report.add(check, Outcome.UNDECIDED, "no camera shows readable tiles that vanish where the cue ends")
        return
    readings = _readings_of(table, cameras[0])
    wrong = readings[readings["verdict"] != AGREES]
    findings = list(_swap_findings(readings, report.info)) or list(_disagreement(wrong))
    agreed = f"the tiles agree with the label in {len(readings) - len(wrong)} of {counted(tried, 'episode')}"
    unread = f" ({tried - len(readings)} unreadable)" if len(readings) < tried else ""
    outcome = Outcome.FAILED if len(wrong) else Outcome.PASSED
    report.add(check, outcome, *findings, agreed + unread, *_sightings(task, readings, cameras, table))


def swapped_color_notices(analysis: AnalysisReader) -> list[str]:
    """The check on a few episodes whose colour order was assumed. Silent where it cannot tell."""
    assumed = {index for index, each in enumerate(analysis.info.episodes) if each.color_rule == "assumed"}
    if not assumed:
        return []
    try:
        table = cue_pixel_table(order_task(analysis), assumed, _EPISODES_AT_CONVERSION)
    except DataError:
        return []
    return [
        f"{analysis.info.name}: {finding}"
        for camera in _cameras_that_see(table)[:1]
        for finding in _swap_findings(_readings_of(table, camera), analysis.info)
    ]


def cue_pixel_table(task: Task, among: Container[int] | None, limit: int | None) -> pd.DataFrame:
    analysis, answers = task.analysis, read_orders(task)
    with_recalls([task])
    hues = hues_of(answers.spec.items)
    if hues is None:
        raise not_applicable(analysis, "the answer's items are not colours that a hue tells apart")
    usable = [each for each in answers.episodes if each.episode in task.first_decisions]
    usable = [each for each in usable if among is None or each.episode in among]
    if not usable:
        raise not_applicable(analysis, "no episode has both an answer and an annotated cue")
    policy, rows = PolicyReader(analysis), []
    for answer in at_most(usable, limit or len(usable)):
        cue, length = (
            task.first_decisions[answer.episode].cues[0],
            analysis.info.episodes[answer.episode].length,
        )
        first = max(cue.start, cue.stop - 1 - _SEARCH_STEPS)
        steps = range(first, min(length, cue.stop + _SEARCH_STEPS + 1))
        for camera in policy.cameras:
            comparison = _compared(policy.frames(answer.episode, camera, steps), first, answer.order, hues)
            rows.append({"episode_index": answer.episode, "camera": camera.name, **comparison})
    return pd.DataFrame(rows).astype({"shutter_frame": "Int64"})


def _compared(frames: Pixels, first: int, label: Order, hues: Mapping[str, float]) -> dict[str, Any]:
    seen = reading = read_tiles(frames, hues)
    if seen and seen.order == label:
        verdict = AGREES
    elif (corrected := read_tiles(frames[..., ::-1], hues)) and corrected.order == label:
        verdict, reading = SWAPPED, corrected
    else:
        verdict = DIFFERS if seen else UNDECIDED
    return {
        "shutter_frame": first + reading.frame if reading else None,
        "seen": list(seen.order) if seen else None,
        "label": list(label),
        "verdict": verdict,
    }


def _cameras_that_see(table: pd.DataFrame) -> list[str]:
    """The cameras that show readable tiles in at least half of the episodes, the best first."""
    by_camera = table.groupby("camera", sort=False)["verdict"]
    read = by_camera.apply(lambda verdicts: (verdicts != UNDECIDED).mean())
    explained = by_camera.apply(lambda verdicts: verdicts.isin([AGREES, SWAPPED]).mean())
    return list(explained[read >= 0.5].sort_values(ascending=False, kind="stable").index)


def _readings_of(table: pd.DataFrame, camera: str) -> pd.DataFrame:
    return table[(table["camera"] == camera) & (table["verdict"] != UNDECIDED)]


def _swap_findings(readings: pd.DataFrame, info: DatasetInfo) -> Iterator[str]:
    """For each way in which the colour order was settled, whether its episodes are consistently swapped."""
    episodes = [info.episodes[episode] for episode in readings["episode_index"]]
    marked = readings.assign(
        order=[each.color_order if each.color_rule not in ("marker", "raw") else "" for each in episodes]
    )
    for order, group in marked.groupby("order"):
        swapped = int((group["verdict"] == SWAPPED).sum())
        if swapped >= _CONSISTENT_SHARE * len(group):
            advice = (
                f"Convert again with --color-order {'bgr' if order == 'rgb' else 'rgb'}."
                if order
                else "--color-order leaves marked and raw frames alone, so repair the source or its labels."
            )
            yield (
                f"the cue's tiles match their label only with red and blue swapped, in {swapped} of "
                f"{counted(len(group), 'episode')} read. {advice}"
            )


def _disagreement(wrong: pd.DataFrame) -> Iterator[str]:
    for row in wrong.head(PROBLEMS_SHOWN).itertuples():
        seen = spelled(row.seen) if row.seen else "swapped colours"
        yield f"episode {row.episode_index} shows {seen}, and is labelled {spelled(row.label)}"


def _sightings(
    task: Task, readings: pd.DataFrame, cameras: Sequence[str], table: pd.DataFrame
) -> Iterator[str]:
    annotated = [task.first_decisions[episode].cues[0].stop for episode in readings["episode_index"]]
    elsewhere = readings["episode_index"][readings["shutter_frame"].to_numpy() != annotated]
    agreement = (
        f"not as annotated in episode {number_ranges(elsewhere)}" if len(elsewhere) else "as annotated"
    )
    yield f"the shutter closes at frame {number_ranges(readings['shutter_frame'])}, {agreement}"
    others = [camera for camera in table["camera"].unique() if camera not in cameras]
    yield f"seen by {', '.join(cameras)}" + (f"; not readable in {', '.join(others)}" if others else "")


# Reading the tiles.

_WORKING_HEIGHT = 120  # larger frames are thinned to about this
_MIN_CHANGE = 30  # of 255, in some channel; well above JPEG noise
_MIN_SATURATION, _MIN_BRIGHTNESS = 0.3, 0.15
_HUE_TOLERANCE = 35 / 360
_MIN_TILE_PIXELS = 4
_MAX_REAPPEARING_SHARE = 0.3
_MAX_SIZE_RATIO = 4
_CANDIDATES = 3  # patches of each colour
_NO_COLOR = -1


@dataclass(frozen=True)
class Reading:
    frame: int  # the first without the tiles
    order: tuple[str, ...]  # left to right
    tile_pixels: int  # of the smallest tile


@dataclass(frozen=True)
class _Blob:
    name: str  # of its colour
    size: int
    left: int
    right: int
    top: int
    bottom: int

    @property
    def x(self) -> float:
        return (self.left + self.right) / 2

    @property
    def side(self) -> int:
        return max(self.right - self.left, self.bottom - self.top)

    def reappears_in(self, gained: NDArray[np.bool_]) -> bool:
        reach = 2 * self.side
        nearby = gained[
            max(0, self.top - reach) : self.bottom + reach, max(0, self.left - reach) : self.right + reach
        ]
        return bool(nearby.sum() > _MAX_REAPPEARING_SHARE * self.size)

    def is_beside(self, right: "_Blob") -> bool:
        is_alike = max(self.size, right.size) <= _MAX_SIZE_RATIO * min(self.size, right.size)
        is_level = self.top < right.bottom and right.top < self.bottom
        return is_alike and is_level and self.x < right.left < self.right + 3 * self.side


def hues_of(names: Sequence[str]) -> dict[str, float] | None:
    """From 0 to 1. None unless every name is a CSS colour with a hue of its own."""
    if not all(name.lower() in ImageColor.colormap for name in names):
        return None
    colors = {name: colorsys.rgb_to_hsv(*ImageColor.getrgb(name)[:3]) for name in names}
    hues = {name: hue for name, (hue, saturation, _) in colors.items() if saturation >= _MIN_SATURATION}
    return hues if len(set(hues.values())) == len(names) else None


def read_tiles(frames: Pixels, hues: Mapping[str, float]) -> Reading | None:
    """Where, among consecutive frames, one tile of every colour vanishes at once."""
    stride = max(1, min(frames.shape[1:3]) // _WORKING_HEIGHT)
    thinned = np.ascontiguousarray(frames[:, ::stride, ::stride])
    readings = [_vanishing(frame, *pair, hues) for frame, pair in enumerate(pairwise(thinned), 1)]
    return max(filter(None, readings), key=lambda reading: reading.tile_pixels, default=None)


def _vanishing(frame: int, before: Pixels, after: Pixels, hues: Mapping[str, float]) -> Reading | None:
    difference = np.maximum(before, after) - np.minimum(before, after)
    is_changed = (
        np.maximum(np.maximum(difference[..., 0], difference[..., 1]), difference[..., 2]) >= _MIN_CHANGE
    )
    if is_changed.sum() < _MIN_TILE_PIXELS * len(hues):
        return None
    was, now = np.full((2, *is_changed.shape), _NO_COLOR)
    was[is_changed], now[is_changed] = _colors(before[is_changed], hues), _colors(after[is_changed], hues)
    candidates = []
    for color, name in enumerate(hues):
        lost, gained = _solid((was == color) & (now != color)), _solid((now == color) & (was != color))
        gone = [blob for blob in _blobs(name, lost) if not blob.reappears_in(gained)]
        if not gone:
            return None
        candidates.append(gone)
    rows = (sorted(tiles, key=lambda tile: tile.x) for tiles in product(*candidates))
    readings = [
        Reading(frame, tuple(tile.name for tile in row), min(tile.size for tile in row))
        for row in rows
        if all(left.is_beside(right) for left, right in pairwise(row))
    ]
    return max(readings, key=lambda reading: reading.tile_pixels, default=None)


def _solid(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Without the thin fringes of false colour that JPEG leaves along edges."""
    return np.asarray(mask[1:, 1:] & mask[1:, :-1] & mask[:-1, 1:] & mask[:-1, :-1])


def _blobs(name: str, mask: NDArray[np.bool_]) -> list[_Blob]:
    """The largest connected patches, found by joining runs of pixels that touch from row to row."""
    rows, edges = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
    runs = np.stack([rows[::2], edges[::2], edges[1::2]], axis=1).tolist()
    unvisited: dict[int, set[tuple[int, int]]] = defaultdict(set)
    for row, start, stop in runs:
        unvisited[row].add((start, stop))
    blobs = []
    for row, start, stop in runs:
        if (start, stop) not in unvisited[row]:
            continue
        unvisited[row].remove((start, stop))
        patch = [(row, start, stop)]
        for y, left, right in patch:  # grows as it is walked
            for near in (y - 1, y + 1):
                touching = {run for run in unvisited[near] if run[0] < right and left < run[1]}
                unvisited[near] -= touching
                patch += [(near, *run) for run in touching]
        ys, lefts, rights = zip(*patch, strict=True)
        if (size := sum(rights) - sum(lefts)) >= _MIN_TILE_PIXELS:
            blobs.append(_Blob(name, size, min(lefts), max(rights), min(ys), max(ys) + 1))
    return sorted(blobs, key=lambda blob: -blob.size)[:_CANDIDATES]


def _colors(pixels: Pixels, hues: Mapping[str, float]) -> NDArray[np.intp]:
    """For each pixel, the position in `hues` of its colour."""
    hue, saturation, brightness = np.asarray(Image.fromarray(pixels[None]).convert("HSV"))[0].T / 255
    distances = np.abs((hue - np.array(list(hues.values()))[:, None] + 0.5) % 1 - 0.5)
    is_colored = (saturation >= _MIN_SATURATION) & (brightness >= _MIN_BRIGHTNESS)
    return np.where(
        is_colored & (distances.min(axis=0) <= _HUE_TOLERANCE), distances.argmin(axis=0), _NO_COLOR
    )
