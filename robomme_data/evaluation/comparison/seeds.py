"""Sort the episodes of one task in one run into seeds.

A *seed* of a run is one whole evaluation: that of one training seed, or of one seed of the evaluator. Seeds
are averaged, and never count as more episodes.

Several files of one task may be seeds, or *parts* that together make one evaluation, or *attempts*, of which
only one counts. Either the files or the user must say which. Otherwise the files are refused.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, combinations

from robomme_data.core.errors import DataError
from robomme_data.evaluation.comparison.episodes import EvaluatedEpisode
from robomme_data.evaluation.comparison.grouping import group_by
from robomme_data.evaluation.comparison.notices import NoticeCollector, list_names
from robomme_data.evaluation.comparison.result_file import (
    ATTEMPTS,
    PARTS,
    SEEDS,
    ResultFile,
    starts_with_date,
)

_Episodes = list[EvaluatedEpisode]

_SEED_IN_PATH = re.compile(r"(?<![a-z])seed[ _=-]?(\d+)", re.IGNORECASE)  # seed7, seed_7 or Seed=7
_LATEST_ATTEMPT_NOTICE = "only the latest of the most complete attempts counts in"


def group_by_seed(episodes: _Episodes, notices: NoticeCollector) -> dict[str, _Episodes]:
    """Return the episodes of each seed, under a label that the same seed has in the other tasks too."""
    files_option = episodes[0].origin.file.options.files
    episodes = _drop_earlier_attempts(episodes, files_option, notices)
    if files_option == ATTEMPTS:
        episodes = _drop_earlier_logged_attempts(episodes, notices)
    by_named_seed = group_by(episodes, lambda episode: episode.origin.seed)
    if "" in by_named_seed and len(by_named_seed) > 1 and files_option != SEEDS:
        raise _make_unnamed_seed_error(by_named_seed[""][0])

    seeds = {}
    for named_seed, named_episodes in by_named_seed.items():
        for label, seed_episodes in _split_files_into_seeds(named_episodes, files_option).items():
            seeds[f"{named_seed} {label}".strip()] = seed_episodes
            if len(_group_by_file(seed_episodes)) > 1:
                notices.add("files are joined as parts of one evaluation in", seed_episodes[0].origin.task)
    return seeds


def is_unfinished(episodes: Sequence[EvaluatedEpisode]) -> bool:
    """Return whether the evaluator has more episodes to play for this seed of a task."""
    expected_episodes = max(episode.origin.expected_episodes for episode in episodes)
    if expected_episodes:
        return len(episodes) < expected_episodes
    return not all(episode.origin.finished for episode in episodes)


def _drop_earlier_attempts(
    episodes: _Episodes, files_option: str | None, notices: NoticeCollector
) -> _Episodes:
    """Return the episodes with only one attempt for each seed in each of the evaluator's folders."""
    kept: _Episodes = []
    for folder, folder_episodes in group_by(episodes, lambda episode: episode.origin.attempts_folder).items():
        by_seed = group_by(folder_episodes, lambda episode: episode.origin.seed)
        # A bare rate names no seed, so the user's `--files` decides what it is.
        is_settled_by_user = files_option in (SEEDS, PARTS) and "" in by_seed
        if folder is None or is_settled_by_user:
            kept += folder_episodes
            continue

        # Beside the log of a single seed, a bare rate is another attempt at that seed.
        has_several_seeds = len(by_seed.keys() - {""}) > 1
        seeds = list(by_seed.values()) if has_several_seeds else [folder_episodes]
        for seed_episodes in seeds:
            attempts = _group_by_file(seed_episodes)
            if len(attempts) > 1:
                notices.add(_LATEST_ATTEMPT_NOTICE, str(folder))
            kept += _choose_attempt(attempts)
    return kept


def _drop_earlier_logged_attempts(episodes: _Episodes, notices: NoticeCollector) -> _Episodes:
    """Return the episodes with only one attempt for each seed in each server's log."""
    kept = [episode for episode in episodes if not episode.origin.file.section]
    logged = [episode for episode in episodes if episode.origin.file.section]
    by_log_and_seed = group_by(logged, lambda episode: (episode.origin.file.path, episode.origin.seed))
    for (path, _), seed_episodes in by_log_and_seed.items():
        attempts = _group_by_file(seed_episodes)
        if len(attempts) > 1:
            notices.add(_LATEST_ATTEMPT_NOTICE, str(path))
        kept += _choose_attempt(attempts)
    return kept


def _choose_attempt(attempts: Sequence[_Episodes]) -> _Episodes:
    """Return the latest of the attempts that are most complete."""
    has_bare_rate = any(attempt[0].is_bare_rate for attempt in attempts)

    def rank(attempt: _Episodes) -> tuple[int, str, int]:
        # A bare rate has no number of episodes, so beside one it only counts whether an attempt finished.
        progress = int(not is_unfinished(attempt)) if has_bare_rate else len(attempt)
        file = attempt[0].origin.file
        first_line = file.section.first_line if file.section else 0
        return progress, _read_start_time(file), first_line

    return max(attempts, key=rank)


def _read_start_time(file: ResultFile) -> str:
    """Return the digits of the time at which an attempt started, or else the name of its folder."""
    time = file.section.start_time if file.section else file.path.parent.name
    # Evaluators write a time in several ways.
    return re.sub(r"\D", "", time) if starts_with_date(time) else time


def _split_files_into_seeds(episodes: _Episodes, files_option: str | None) -> dict[str, _Episodes]:
    """Return the seeds among episodes whose files all name the same seed, or all name none."""
    files = _group_by_file(episodes)
    if len(files) == 1:
        return {"": episodes}
    if files_option == PARTS:
        _require_no_bare_rates(episodes)
        return {"": episodes}
    # Files with different episodes are parts. `--files seeds` overrules that, unless they name their seed.
    are_declared_seeds = files_option == SEEDS and not episodes[0].origin.seed
    if _can_be_one_evaluation(episodes) and not are_declared_seeds:
        return {"": episodes}

    by_seed_in_path = group_by(episodes, _find_seed_in_path)
    if _differ_only_in_seed(episodes) and _can_be_seeds(by_seed_in_path.values()):
        return by_seed_in_path
    # A user who gives several paths under one name says that they are seeds.
    by_user_path = group_by(episodes, lambda episode: episode.origin.file.user_path)
    if _can_be_seeds(by_user_path.values()):
        return _number_groups("path", by_user_path.values())
    if files_option == SEEDS:
        return _number_groups("file", files)
    raise _make_ambiguity_error(files)


def _group_by_file(episodes: _Episodes) -> list[_Episodes]:
    return list(group_by(episodes, lambda episode: episode.origin.file).values())


def _number_groups(noun: str, groups: Iterable[_Episodes]) -> dict[str, _Episodes]:
    return {f"{noun} {number}": group for number, group in enumerate(groups, 1)}


def _require_no_bare_rates(episodes: _Episodes) -> None:
    for episode in episodes:
        if episode.is_bare_rate:
            cause = "cannot be joined to other parts without its number of episodes"
            raise episode.origin.file.make_error(cause, advice="Pass --episodes.")


def _find_seed_in_path(episode: EvaluatedEpisode) -> str:
    numbers = _SEED_IN_PATH.findall(str(episode.origin.file.path))
    return " ".join(f"seed {number}" for number in numbers)


def _differ_only_in_seed(episodes: _Episodes) -> bool:
    """Return whether the files' paths differ only as `a/seed0/x.csv` and `a/seed7/x.csv` do."""
    paths = {str(episode.origin.file.path) for episode in episodes}
    paths_without_seed = {_SEED_IN_PATH.sub("", path) for path in paths}
    return len(paths_without_seed) == 1 and all(map(_SEED_IN_PATH.search, paths))


def _list_episode_ids(groups: Collection[_Episodes]) -> list[set[str]] | None:
    """Return each group's scenes, or else its episode numbers. Return None if the episodes have neither."""
    episodes = list(chain.from_iterable(groups))
    have_scenes = all(episode.scene for episode in episodes)
    have_only_numbers = all(episode.number and not episode.scene for episode in episodes)
    if not (have_scenes or have_only_numbers):
        return None
    episode_ids = []
    for group in groups:
        episode_ids.append({episode.scene or episode.number for episode in group})
    return episode_ids


def _can_be_one_evaluation(episodes: _Episodes) -> bool:
    """Return whether the episodes' files have one format, and no episode is in two of them."""
    files = _group_by_file(episodes)
    if len(files) == 1:
        return True
    ids_by_file = _list_episode_ids(files)
    if ids_by_file is None or any(episode.is_bare_rate for episode in episodes):
        return False
    have_one_format = len({episode.origin.file.format_name for episode in episodes}) == 1
    are_disjoint = sum(map(len, ids_by_file)) == len(set().union(*ids_by_file))
    return have_one_format and are_disjoint


def _can_be_seeds(groups: Collection[_Episodes]) -> bool:
    """Return whether each group is one evaluation, and the finished ones played mostly the same episodes."""
    if len(groups) < 2 or not all(map(_can_be_one_evaluation, groups)):
        return False
    ids_by_group = _list_episode_ids([group for group in groups if not is_unfinished(group)])
    if ids_by_group is None:
        return False
    return all(_share_most(first, second) for first, second in combinations(ids_by_group, 2))


def _share_most(first: set[str], second: set[str]) -> bool:
    return len(first & second) > max(len(first), len(second)) / 2


def _make_unnamed_seed_error(episode: EvaluatedEpisode) -> DataError:
    origin = episode.origin
    cause = f"names no seed for {origin.task}, though the other results of its run do"
    advice = "Give it a run name of its own, or pass --files seeds if it is one more seed."
    return origin.file.make_error(cause, advice=advice)


def _make_ambiguity_error(files: Sequence[_Episodes]) -> DataError:
    first, *others = (episodes[0].origin for episodes in files)
    other_paths = list_names(origin.file.location for origin in others)
    cause = (
        f"has results of the task {first.task}, and so has {other_paths}. "
        "Nothing in them tells whether they are runs, seeds or parts of one evaluation"
    )
    advice = (
        "If they are different policies or checkpoints, give each a run name of its own. Otherwise pass "
        "--files seeds if each is a training seed, or --files parts if together they are one evaluation."
    )
    if any(origin.file.section and origin.file.path == first.file.path for origin in others):
        advice = (
            "A log does not tell which checkpoint was served, so give each checkpoint its own log. Otherwise "
            "pass --files attempts to keep the latest of the most complete, or --files seeds to average them."
        )
    return first.file.make_error(cause, advice=advice)
