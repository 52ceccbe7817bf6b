"""Choose the film strip of the analysis folder's card, which marks the cue and the recall."""

from collections.abc import Mapping, Sequence

from robomme_data.answers.tables import RecallRow
from robomme_data.core.spacing import pick_at_most
from robomme_data.core.tasks.spec import TaskSpec
from robomme_data.storage.cards.film_strip import MAX_CAMERAS, STEPS_PER_STRIP, FilmStrip
from robomme_data.storage.manifest import DatasetInfo


def plan_marked_strip(
    info: DatasetInfo, recalls: Sequence[RecallRow], specs_by_episode: Mapping[int, TaskSpec]
) -> FilmStrip | None:
    """Return a strip of the first episode that has a recall, or None if there is no such episode.

    It shows the middle of the cue and the first recall step of the recall with the longest gap.
    """
    if not recalls:
        return None
    episode = min(row.episode_index for row in recalls)
    rows = [row for row in recalls if row.episode_index == episode]
    longest = max(rows, key=lambda row: row.use_start - row.cue_stop)
    key_steps = {(longest.cue_start + longest.cue_stop - 1) // 2, longest.use_start}

    steps = set(pick_at_most(range(info.episodes[episode].length), STEPS_PER_STRIP))
    for key_step in sorted(key_steps - steps):
        _, nearest_step = min((abs(step - key_step), step) for step in steps - key_steps)
        steps = steps - {nearest_step} | {key_step}

    spec = specs_by_episode[episode]
    all_cameras = info.features.camera_names
    cameras = [camera for camera in all_cameras if spec.shows_cue([camera])] or all_cameras
    return FilmStrip(episode, cameras[:MAX_CAMERAS], {step: _mark(step, rows) for step in sorted(steps)})


def _mark(step: int, recalls: Sequence[RecallRow]) -> str:
    if any(row.cue_start <= step < row.cue_stop for row in recalls):
        return "cue"
    if any(row.use_start <= step < row.use_stop for row in recalls):
        return "recall"
    return ""
