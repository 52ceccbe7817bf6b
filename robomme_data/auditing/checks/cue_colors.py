"""The check of pixels against labels, which fails if the cue's tiles are not in the labelled order."""

from collections.abc import Container, Iterator, Sequence

import pandas as pd

from robomme_data.answers.reader import open_policy_store
from robomme_data.auditing.checks.tiles import (
    AGREES,
    SWAPPED,
    UNDECIDED,
    choose_search_steps,
    compare_tiles,
    find_hues,
)
from robomme_data.auditing.report import MAX_PROBLEMS_PER_VERDICT, CheckOutcome, DatasetReport
from robomme_data.auditing.task import AuditedTask, NotApplicableError, format_answer, make_skip_error
from robomme_data.core.spacing import pick_at_most
from robomme_data.core.wording import format_count, format_ranges
from robomme_data.storage.manifest import DatasetInfo, EpisodeInfo

_KIND = "pixels against labels"
_MAX_AUDITED_EPISODES = 100
_EPISODES_FOR_CAMERAS = 3
# A camera sees the cue if its tiles are readable in this share of the episodes.
_MIN_READABLE_SHARE = 0.5
# If this share of the episodes looks swapped, the colour order is wrong. If fewer do, their labels may be.
_MIN_SWAPPED_SHARE = 0.75


def check_cue_colors(report: DatasetReport, task: AuditedTask) -> None:
    """Add one verdict, based on the camera that sees the tiles best."""
    episodes = set(task.drop_copies(task.first_decisions))
    table = build_cue_pixel_table(task, episodes, limit=_MAX_AUDITED_EPISODES)
    report.tables["cue_pixels"] = table
    seeing_cameras = _rank_seeing_cameras(table)
    if not seeing_cameras:
        detail = "no camera shows readable tiles that vanish where the cue ends"
        report.add(_KIND, CheckOutcome.UNDECIDED, detail)
        return
    readable = table[(table["camera"] == seeing_cameras[0]) & (table["verdict"] != UNDECIDED)]
    wrong = readable[readable["verdict"] != AGREES]
    lines = list(_describe_swaps(readable, report.info))
    if not lines:
        lines += _describe_wrong_labels(wrong)
    lines.append(_describe_agreement(readable, table["episode_index"].nunique()))
    lines.append(_describe_shutter(task, readable))
    lines.append(_describe_cameras(seeing_cameras, table["camera"].unique()))
    report.add(_KIND, CheckOutcome.PASSED if wrong.empty else CheckOutcome.FAILED, *lines)


def build_cue_pixel_table(
    task: AuditedTask, episodes: Container[int], limit: int | None = None
) -> pd.DataFrame:
    """Return the table of `Analysis.cue_pixels` for these episodes, or for `limit` evenly spaced ones."""
    analysis = task.analysis
    rule = task.spec.order
    if rule is None:
        raise make_skip_error(analysis, "no answer of the task spec is a permutation of colours")
    task.require_answers()
    task.require_recalls()
    hues = find_hues(rule.choices)
    if hues is None:
        raise make_skip_error(analysis, "the answer's items are not colours with different hues")
    labels = task.values.get(rule.name, {})
    usable = [episode for episode in labels if episode in task.first_decisions and episode in episodes]
    if not usable:
        raise make_skip_error(analysis, "no episode has both an answer and an annotated cue")
    store = open_policy_store(analysis)
    rows = []
    for episode in pick_at_most(usable, limit or len(usable)):
        cue = task.first_decisions[episode].cues[0]
        steps = choose_search_steps(cue, analysis.info.episodes[episode].length)
        for camera in store.info.features.camera_names:
            comparison = compare_tiles(store.frames(episode, camera, steps), steps, labels[episode], hues)
            rows.append(
                {
                    "episode_index": episode,
                    "camera": camera,
                    "shutter_frame": comparison.shutter_step,
                    "seen": list(comparison.seen) if comparison.seen else None,
                    "label": list(labels[episode]),
                    "verdict": comparison.verdict,
                }
            )
    return pd.DataFrame(rows).astype({"shutter_frame": "Int64"})


def find_cameras_with_tiles(task: AuditedTask) -> list[str]:
    """Return the cameras in which the cue's tiles can be read. A task without such a cue has none."""
    try:
        table = build_cue_pixel_table(task, task.first_decisions, limit=_EPISODES_FOR_CAMERAS)
    except NotApplicableError:
        return []
    return _rank_seeing_cameras(table)


def _rank_seeing_cameras(table: pd.DataFrame) -> list[str]:
    """Return the cameras that see the cue. The first matches the label most often, swapped or not."""
    matching_shares = {}
    for camera, verdicts in table.groupby("camera", sort=False)["verdict"]:
        if (verdicts != UNDECIDED).mean() >= _MIN_READABLE_SHARE:
            matching_shares[camera] = verdicts.isin([AGREES, SWAPPED]).mean()
    return sorted(matching_shares, key=lambda camera: -matching_shares[camera])


def _describe_swaps(readable: pd.DataFrame, info: DatasetInfo) -> Iterator[str]:
    """Yield a line for each group of episodes that has red and blue swapped. A group shares its remedy."""
    remedies = [_advise_on_swap(info.episodes[episode]) for episode in readable["episode_index"]]
    for remedy, group in readable.assign(remedy=remedies).groupby("remedy"):
        swapped_count = int((group["verdict"] == SWAPPED).sum())
        if swapped_count >= _MIN_SWAPPED_SHARE * len(group):
            yield (
                f"the cue's tiles match their label only with red and blue swapped, in {swapped_count} of "
                f"{format_count(len(group), 'episode')} read. {remedy}"
            )


def _advise_on_swap(episode: EpisodeInfo) -> str:
    if episode.color_rule in ("marker", "raw"):
        return "--color-order does not change marked or raw frames, so repair the source or its labels."
    other_order = "bgr" if episode.color_order == "rgb" else "rgb"
    return f"Convert again with --color-order {other_order}."


def _describe_wrong_labels(wrong: pd.DataFrame) -> Iterator[str]:
    for row in wrong.head(MAX_PROBLEMS_PER_VERDICT).itertuples():
        seen = format_answer(row.seen) if row.seen else "swapped colours"
        yield f"episode {row.episode_index} shows {seen}, and is labelled {format_answer(row.label)}"


def _describe_agreement(readable: pd.DataFrame, episode_count: int) -> str:
    agreeing_count = int((readable["verdict"] == AGREES).sum())
    line = f"the tiles agree with the label in {agreeing_count} of {format_count(episode_count, 'episode')}"
    if len(readable) < episode_count:
        line += f" ({episode_count - len(readable)} unreadable)"
    return line


def _describe_shutter(task: AuditedTask, readable: pd.DataFrame) -> str:
    mistimed_episodes = []
    for row in readable.itertuples():
        if row.shutter_frame != task.first_decisions[row.episode_index].cues[0].stop:
            mistimed_episodes.append(row.episode_index)
    line = f"the shutter closes at frame {format_ranges(readable['shutter_frame'])}"
    if mistimed_episodes:
        return f"{line}, which is not as annotated in episode {format_ranges(mistimed_episodes)}"
    return f"{line}, as annotated"


def _describe_cameras(seeing_cameras: Sequence[str], all_cameras: Sequence[str]) -> str:
    line = f"seen by {', '.join(seeing_cameras)}"
    other_cameras = [camera for camera in all_cameras if camera not in seeing_cameras]
    if other_cameras:
        line += f"; not readable in {', '.join(other_cameras)}"
    return line
