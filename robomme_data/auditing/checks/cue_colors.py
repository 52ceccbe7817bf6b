"""The check of pixels against labels: whether the cue's tiles stand in the order that the label gives."""

from collections.abc import Container, Iterator, Sequence

import pandas as pd

from robomme_data.answers.reader import PolicyReader, at_most, not_applicable
from robomme_data.answers.task import Task, spell_answer, with_recalls
from robomme_data.auditing.checks.tiles import (
    AGREES,
    SWAPPED,
    UNDECIDED,
    check_tiles,
    hues_of,
    steps_to_search,
)
from robomme_data.auditing.report import PROBLEMS_SHOWN, DatasetReport, Outcome
from robomme_data.core.wording import counted, number_ranges
from robomme_data.storage.manifest import DatasetInfo

_EPISODES_AT_AUDIT = 100
_CONSISTENT_SHARE = 0.75


def check_cue_colors(report: DatasetReport, task: Task) -> None:
    check = "pixels against labels"
    distinct = set(task.without_copies(task.first_decisions))
    table = report.tables["cue_pixels"] = cue_pixel_table(task, distinct, _EPISODES_AT_AUDIT)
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


def cue_pixel_table(task: Task, among: Container[int], limit: int | None) -> pd.DataFrame:
    analysis = task.analysis
    if not task.spec.order:
        raise not_applicable(analysis, "no answer of the task spec is a permutation of colours")
    task.require_answers()
    with_recalls([task])
    hues = hues_of(task.spec.order.choices)
    if hues is None:
        raise not_applicable(analysis, "the answer's items are not colours that a hue tells apart")
    labels = task.values.get(task.spec.order.name, {})
    usable = [episode for episode in labels if episode in task.first_decisions and episode in among]
    if not usable:
        raise not_applicable(analysis, "no episode has both an answer and an annotated cue")
    policy, rows = PolicyReader(analysis), []
    for episode in at_most(usable, limit or len(usable)):
        steps = steps_to_search(task.first_decisions[episode].cues[0], analysis.info.episodes[episode].length)
        for camera in policy.cameras:
            found = check_tiles(policy.frames(episode, camera, steps), steps, labels[episode], hues)
            rows.append(
                {
                    "episode_index": episode,
                    "camera": camera.name,
                    "shutter_frame": found.shutter_step,
                    "seen": list(found.seen) if found.seen else None,
                    "label": list(labels[episode]),
                    "verdict": found.verdict,
                }
            )
    return pd.DataFrame(rows).astype({"shutter_frame": "Int64"})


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
        seen = spell_answer(row.seen) if row.seen else "swapped colours"
        yield f"episode {row.episode_index} shows {seen}, and is labelled {spell_answer(row.label)}"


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
