"""Pixels against labels: whether the tiles in the frames stand in the order that the label gives."""

from collections.abc import Container, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from robomme_data.answers.answers import Order, read_answers
from robomme_data.answers.reach import episode_landmarks
from robomme_data.answers.recordings import Recordings, at_most
from robomme_data.answers.requirements import not_applicable
from robomme_data.answers.tiles import hues_of, read_tiles
from robomme_data.core.wording import counted
from robomme_data.dataset.manifest import DatasetInfo
from robomme_data.episode import Pixels
from robomme_data.errors import DataError

if TYPE_CHECKING:
    from robomme_data.answers.analysis import Analysis

AGREES, EXCHANGED, DIFFERS, UNDECIDED = "agrees", "swapped", "differs", "undecided"

_SEARCH_STEPS = 6  # on either side of the cue's annotated end
_EPISODES_AT_CONVERSION = 4
_CONSISTENT_SHARE = 0.75


def cue_pixel_table(analysis: "Analysis", among: Container[int] | None, limit: int | None) -> pd.DataFrame:
    answers, landmarks = read_answers(analysis), episode_landmarks(analysis)
    hues = hues_of(answers.spec.items)
    if hues is None:
        raise not_applicable(analysis, "the answer's items are not colours that a hue tells apart")
    usable = [each for each in answers.episodes if each.episode in landmarks]
    usable = [each for each in usable if among is None or each.episode in among]
    if not usable:
        raise not_applicable(analysis, "no episode has both an answer and an annotated cue")
    recordings, rows = Recordings(analysis), []
    for answer in at_most(usable, limit or len(usable)):
        marks = landmarks[answer.episode]
        first = max(marks.cue_start, marks.cue_stop - 1 - _SEARCH_STEPS)
        steps = range(first, min(marks.length, marks.cue_stop + _SEARCH_STEPS + 1))
        for camera in recordings.cameras:
            comparison = _compared(
                recordings.frames(answer.episode, camera, steps), first, answer.order, hues
            )
            rows.append({"episode_index": answer.episode, "camera": camera.name, **comparison})
    return pd.DataFrame(rows).astype({"shutter_frame": "Int64"})


def _compared(frames: Pixels, first: int, label: Order, hues: Mapping[str, float]) -> dict[str, Any]:
    seen = reading = read_tiles(frames, hues)
    if seen and seen.order == label:
        verdict = AGREES
    elif (corrected := read_tiles(frames[..., ::-1], hues)) and corrected.order == label:
        verdict, reading = EXCHANGED, corrected
    else:
        verdict = DIFFERS if seen else UNDECIDED
    return {
        "shutter_frame": first + reading.frame if reading else None,
        "seen": list(seen.order) if seen else None,
        "label": list(label),
        "verdict": verdict,
    }


def cameras_that_see(table: pd.DataFrame) -> list[str]:
    """Those that show readable tiles in half of the episodes or more, the most trustworthy first."""
    by_camera = table.groupby("camera", sort=False)["verdict"]
    read = by_camera.apply(lambda verdicts: (verdicts != UNDECIDED).mean())
    explained = by_camera.apply(lambda verdicts: verdicts.isin([AGREES, EXCHANGED]).mean())
    return list(explained[read >= 0.5].sort_values(ascending=False, kind="stable").index)


def readings_of(table: pd.DataFrame, camera: str) -> pd.DataFrame:
    return table[(table["camera"] == camera) & (table["verdict"] != UNDECIDED)]


def exchange_findings(readings: pd.DataFrame, info: DatasetInfo) -> Iterator[str]:
    """For each way in which the colour order was settled, whether its episodes are consistently swapped."""
    episodes = [info.episodes[episode] for episode in readings["episode_index"]]
    marked = readings.assign(
        order=[each.color_order if each.color_rule not in ("marker", "raw") else "" for each in episodes]
    )
    for order, group in marked.groupby("order"):
        swapped = int((group["verdict"] == EXCHANGED).sum())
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


def swapped_color_notices(analysis: "Analysis") -> list[str]:
    """The check on a few episodes whose colour order was assumed. Silent where it cannot tell."""
    assumed = {index for index, each in enumerate(analysis.info.episodes) if each.color_rule == "assumed"}
    if not assumed:
        return []
    try:
        table = cue_pixel_table(analysis, assumed, _EPISODES_AT_CONVERSION)
    except DataError:
        return []
    return [
        f"{analysis.info.name}: {finding}"
        for camera in cameras_that_see(table)[:1]
        for finding in exchange_findings(readings_of(table, camera), analysis.info)
    ]
