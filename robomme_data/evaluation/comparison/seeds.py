"""Sorting the episodes of one run and task into seeds.

Several files may be attempts, parts of one evaluation, or seeds. The files or the user must say which.
"""

import re
from collections.abc import Callable, Collection, Sequence
from itertools import combinations
from pathlib import Path

from robomme_data.core.errors import DataError
from robomme_data.evaluation.comparison.episodes import Episode, grouped, listed
from robomme_data.evaluation.comparison.result_file import PARTS, SEEDS, ResultFile, is_time

Notes = dict[str, list[str]]  # for each kind of notice, its cases

_Group = Sequence[Episode]
_SEED_IN_PATH = re.compile(r"(?<![a-z])seed[ _=-]?(\d+)", re.IGNORECASE)
_ADVICE = (
    "Give each a name of its own if they are different policies or checkpoints. Otherwise give --files seeds "
    "if each is a training seed, or --files parts if together they are one evaluation."
)


def group_by_seed(episodes: _Group, notes: Notes) -> dict[str, list[Episode]]:
    """Give the episodes of each seed, under a label that this seed has in the other tasks too."""
    declared = episodes[0].origin.file.options.files
    named = grouped(_drop_earlier_attempts(episodes, notes), lambda each: each.origin.seed)
    if "" in named and len(named) > 1 and declared != SEEDS:
        origin = named[""][0].origin
        cause = f"names no seed for {origin.task}, though other results under its name do"
        advice = "Give it a name of its own, or give --files seeds if it is one more seed."
        raise origin.file.error(cause, advice=advice)
    seeds = {}
    for seed, found in named.items():
        for label, group in _tell_apart(found, declared).items():
            seeds[f"{seed} {label}".strip()] = group
            if len(_by_file(group)) > 1:
                notes["files are joined as parts of one evaluation in"].append(group[0].origin.task)
    return seeds


def is_unfinished(episodes: _Group) -> bool:
    expected = max(each.origin.expected for each in episodes)
    if expected:
        return len(episodes) < expected
    return not all(each.origin.finished for each in episodes)


def _drop_earlier_attempts(episodes: _Group, notes: Notes) -> list[Episode]:
    """Of the attempts in one of an evaluator's folders, keep the latest of those that got furthest."""
    kept: list[Episode] = []
    for folder, found in grouped(episodes, lambda each: each.origin.attempts).items():
        seeds = grouped(found, lambda each: each.origin.seed)
        is_declared = found[0].origin.file.options.files and "" in seeds
        if folder is None or is_declared:
            kept += found
            continue
        # A bare rate names no seed. Beside the log of one seed, it is another attempt at that.
        for of_seed in seeds.values() if len(seeds.keys() - {""}) > 1 else [found]:
            attempts = _by_file(of_seed)
            if len(attempts) > 1:
                notes["only the latest of the most complete attempts counts in"].append(str(folder))
            kept += _best_attempt(attempts)
    return kept


def _best_attempt(attempts: Sequence[_Group]) -> _Group:
    are_counted = not any(attempt[0].is_bare_rate for attempt in attempts)

    def rank(attempt: _Group) -> tuple[int, str]:
        progress = len(attempt) if are_counted else not is_unfinished(attempt)
        name = attempt[0].origin.file.path.parent.name
        if is_time(name):
            name = re.sub(r"\D", "", name)  # times are spelled in several ways
        return progress, name

    return max(attempts, key=rank)


def _tell_apart(episodes: list[Episode], declared: str | None) -> dict[str, list[Episode]]:
    """Label the seeds among episodes for which the files name the same seed, or none."""
    files = _by_file(episodes)
    if len(files) == 1:
        return {"": episodes}
    if declared == PARTS:
        for episode in episodes:
            if episode.is_bare_rate:
                cause = "cannot be joined to other parts without its number of episodes"
                raise episode.origin.file.error(cause, advice="Give --episodes.")
        return {"": episodes}
    if _are_parts(episodes) and (declared != SEEDS or episodes[0].origin.seed):
        return {"": episodes}

    # Paths that differ only as seed0 and seed7 do.
    by_path = grouped(episodes, lambda each: _seed_in_path(each.origin.file))
    rests = {_SEED_IN_PATH.sub("", str(group[0].origin.file.path)) for group in files}
    if len(rests) == 1 and "" not in by_path and _are_seeds(by_path.values()):
        return by_path
    # To repeat a name is to say that its paths are seeds.
    by_given = _number(episodes, "path", lambda file: file.given)
    if _are_seeds(by_given.values()):
        return by_given
    if declared == SEEDS:
        return _number(episodes, "file", lambda file: file.path)
    raise _ambiguity(files)


def _by_file(episodes: _Group) -> list[list[Episode]]:
    return list(grouped(episodes, lambda each: each.origin.file).values())


def _seed_in_path(file: ResultFile) -> str:
    return " ".join(f"seed {number}" for number in _SEED_IN_PATH.findall(str(file.path)))


def _number(episodes: _Group, word: str, key: Callable[[ResultFile], Path]) -> dict[str, list[Episode]]:
    groups = grouped(episodes, lambda each: key(each.origin.file)).values()
    return {f"{word} {number}": group for number, group in enumerate(groups, 1)}


def _identities(groups: Collection[_Group]) -> list[set[str]] | None:
    """Give each group's scenes, or else its episode numbers. None if nothing tells the episodes apart."""
    episodes = [each for group in groups for each in group]
    if all(each.scene for each in episodes):
        return [{each.scene for each in group} for group in groups]
    if all(each.number and not each.scene for each in episodes):
        return [{each.number for each in group} for group in groups]
    return None


def _are_parts(episodes: _Group) -> bool:
    """Whether the files are of one format, and no episode is in two of them."""
    files = _by_file(episodes)
    if len(files) == 1:
        return True
    identities = _identities(files)
    if identities is None or any(each.is_bare_rate for each in episodes):
        return False
    is_one_format = len({each.origin.file.evaluator for each in episodes}) == 1
    return is_one_format and sum(map(len, identities)) == len(set().union(*identities))


def _are_seeds(groups: Collection[_Group]) -> bool:
    """Whether each group is one evaluation, and the finished ones played mostly the same episodes."""
    if len(groups) < 2 or not all(map(_are_parts, groups)):
        return False
    identities = _identities([group for group in groups if not is_unfinished(group)])
    if identities is None:
        return False
    return all(2 * len(one & other) > max(len(one), len(other)) for one, other in combinations(identities, 2))


def _ambiguity(files: Sequence[_Group]) -> DataError:
    first, *others = (group[0].origin for group in files)
    cause = (
        f"has results of the task {first.task}, and so has {listed(other.file.path for other in others)}. "
        "Nothing in them tells whether they are runs, seeds or parts of one evaluation"
    )
    return first.file.error(cause, advice=_ADVICE)
