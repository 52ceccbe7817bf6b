"""Leave out a LeRobot dataset that only repeats the episodes of a benchmark's own files beside it.

Some downloads, such as RoboDojo's, have both, and a loader would then get every episode twice. A LeRobot
collection is a *second copy* if one other collection has an episode of the same length for each of its
episodes, and has the states and actions of its first and last episode. Any other collection is converted.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from robomme_data.core.episode import Tables
from robomme_data.core.errors import DataError
from robomme_data.sources.discovery import Discovery
from robomme_data.sources.lerobot.locator import LOCATOR_NOTE
from robomme_data.sources.source import Collection, FileSet, Location, Source
from robomme_data.sources.survey import Surveyor
from robomme_data.sources.tree import Tree

# Converters differ in whether they keep an episode's last frame, so a copy may have a row more or less.
_LENGTH_OFFSETS = (0, -1, 1)


def list_originals(collections: Sequence[Collection]) -> list[Collection]:
    """Return the collections that cannot be second copies."""
    return [collection for collection in collections if not collection.source.is_copy]


def survey_without_second_copies(
    discovery: Discovery, surveyor: Surveyor, selected: frozenset[int] | None
) -> Discovery:
    """Survey the collections, and return a discovery that has a notice in place of each second copy.

    The originals are surveyed first, so that a second copy on the Hub need not be downloaded whole.
    """
    originals = list_originals(discovery.collections)
    surveyor.survey(originals, selected)

    kept = []
    notices = list(discovery.notices)
    for collection in discovery.collections:
        original = _find_original(collection, originals, surveyor.tree) if collection.source.is_copy else None
        if original is None:
            kept.append(collection)
        else:
            notices.append(
                f"{collection.root}: left out {collection.task_paths[0].task}, which repeats the episodes "
                f"of {original.root}. Name the LeRobot dataset to convert it."
            )
    surveyor.survey([collection for collection in kept if collection.source.is_copy], selected)
    return replace(discovery, collections=kept, notices=notices)


def _find_original(copy: Collection, originals: Sequence[Collection], tree: Tree) -> Collection | None:
    for original in originals:
        if not (copy.file_sets and _has_same_task(copy, original)):
            continue
        # A copy that cannot be read proves nothing. Its survey reports the fault.
        with suppress(DataError):
            if any(_is_repeated(copy, original, offset, tree) for offset in _LENGTH_OFFSETS):
                return original
    return None


def _has_same_task(copy: Collection, original: Collection) -> bool:
    instructions = {survey.recording.instruction for survey in original.episodes}
    has_same_instruction = not instructions.isdisjoint(copy.instructions or ())
    return has_same_instruction or copy.task_paths[0].task == original.task_paths[0].task


def _is_repeated(copy: Collection, original: Collection, offset: int, tree: Tree) -> bool:
    """Return whether `original` has the episodes of `copy`, each with `offset` more rows."""
    needed_lengths = Counter(_get_length(file_set) + offset for file_set in copy.file_sets)
    if not needed_lengths <= Counter(survey.recording.length for survey in original.episodes):
        return False

    first_and_last = (copy.file_sets[0], copy.file_sets[-1])
    return all(_has_episode(original, file_set, copy.source, offset, tree) for file_set in first_and_last)


def _has_episode(original: Collection, file_set: FileSet, source: Source, offset: int, tree: Tree) -> bool:
    """Return whether `original` has an episode with the states and actions of the one in `file_set`."""
    tree.fetch(file_set.files)
    locations = [replace(location, source=source) for location in source.list_episodes(file_set)]
    length = _get_length(file_set) + offset
    candidates = [survey.location for survey in original.episodes if survey.recording.length == length]
    for copied in list(_read_tables(locations, tree)):
        if any(_have_equal_rows(copied, tables) for tables in _read_tables(candidates, tree)):
            return True
    return False


def _get_length(file_set: FileSet) -> int:
    """Return the length that a LeRobot dataset's metadata gives for the episode."""
    return int(file_set.notes[LOCATOR_NOTE].entry.length)


def _read_tables(locations: Sequence[Location], tree: Tree) -> Iterator[Tables]:
    for batch in tree.unpacker.unpack_in_batches(locations, lambda location: location.files):
        for location in batch.ready:
            with location.open() as episode:
                tables = episode.trajectory.tables()
            yield tables


def _have_equal_rows(first: Tables, second: Tables) -> bool:
    rows = min(len(first), len(second))
    if first.state.shape[1] != second.state.shape[1]:
        return False
    # One column may differ: RoboMME-Plus's copy has the mean of both fingers, and its files give the first.
    differing_columns = (first.state[:rows] != second.state[:rows]).any(axis=0).sum()
    return bool(differing_columns <= 1) and np.array_equal(first.action[:rows], second.action[:rows])
