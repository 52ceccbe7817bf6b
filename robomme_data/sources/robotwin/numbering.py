"""Decide under which number each episode's labels are listed in the sidecars.

Usually the *sidecar number* is the number in the episode file's name. But RoboTwin's converter numbers its
files from 0 again and copies the sidecars unchanged, and users rename files. An episode would then get its
neighbour's answer, so we look for signs of that and refuse to guess.
"""

from collections import Counter
from collections.abc import Mapping

from robomme_data.core.errors import Problem
from robomme_data.core.wording import format_ranges
from robomme_data.sources.robotwin.sidecars import SCENES, SEGMENTS, Sidecars
from robomme_data.sources.source import Collection, Survey

# This note of a file set holds "file", `BY_SOURCE_PATH`, or None if nothing states the numbering.
NUMBERING = "numbering"
BY_SOURCE_PATH = "source"

# These notes of an episode hold the number in its `source_path`, and how many more captures it may have had.
ORIGINAL_NUMBER = "original_number"
SPARE_CAPTURES = "spare_captures"


def get_sidecar_number(survey: Survey, numbering: str | None) -> int | None:
    """Return the number under which the sidecars list an episode."""
    original_number: int | None = survey.provenance.notes.get(ORIGINAL_NUMBER)
    if numbering == BY_SOURCE_PATH and original_number is not None:
        return original_number
    return survey.location.number


def count_max_captures(survey: Survey) -> int:
    """Return the most captures that the episode can have had."""
    spare_captures: int = survey.provenance.notes.get(SPARE_CAPTURES, 0)
    return survey.provenance.captures + spare_captures


def match_sidecar_numbers(collection: Collection, sidecars: Sidecars) -> dict[int | None, int]:
    """Return the sidecar number for each episode file's number.

    An episode whose sidecar number is in doubt is left out, and the collection gets a label problem.
    """
    numbering = collection.file_sets[0].notes.get(NUMBERING)
    evidence = _find_renumbering(collection, sidecars) if numbering is None else None
    if evidence is not None:
        cause = f"the sidecars seem to be numbered differently from the episode files: {evidence}"
        advice = (
            "Pass --sidecar-numbers file if they follow the files' names, or --sidecar-numbers source if "
            "they follow each file's source_path. Otherwise give the files their old names."
        )
        collection.label_problems.append(Problem(collection.root, cause, advice=advice))
        return {}

    episodes_per_number = Counter(get_sidecar_number(survey, numbering) for survey in collection.episodes)
    sidecar_numbers = {}
    for survey in collection.episodes:
        number = get_sidecar_number(survey, numbering)
        if number is None:
            continue
        if episodes_per_number[number] > 1:
            cause = f"its sidecars cannot be told apart from another file's: both were episode {number}"
            collection.label_problems.append(Problem(survey.location.file, cause, "source_path"))
        else:
            sidecar_numbers[survey.location.number] = number
    return sidecar_numbers


def _find_renumbering(collection: Collection, sidecars: Sidecars) -> str | None:
    """Return evidence that the sidecars do not follow the numbers of the files, if there is any."""
    has_videos = any(file_set.side_files for file_set in collection.file_sets)
    if not (sidecars.files or sidecars.instruction_files or has_videos):
        return None
    surveys = {
        survey.location.number: survey for survey in collection.episodes if survey.location.number is not None
    }
    for number, survey in surveys.items():
        original_number = survey.provenance.notes.get(ORIGINAL_NUMBER)
        if original_number not in (None, number):
            return f"the source_path of episode {number} names episode {original_number}"

    for name in (SCENES, SEGMENTS):
        entries = sidecars.list_numbers(name)
        without_entry = surveys.keys() - entries
        without_file = entries - collection.numbers_found
        # The collector writes the entry before the file, so an interrupted run never leaves a file
        # without an entry as well as an entry without a file.
        if without_entry and without_file:
            return (
                f"{name} has episode {format_ranges(without_file)} in place of {format_ranges(without_entry)}"
            )
    return _compare_lengths(surveys, sidecars.count_labelled_captures())


def _compare_lengths(surveys: Mapping[int, Survey], labelled_captures: Mapping[int, float]) -> str | None:
    """Return evidence of a renumbering from the lengths of the episodes, if there is any.

    A *misfit* is an episode whose length differs from that of its entry. An entry is *unclaimed* if its
    episode is missing or is a misfit. It is evidence if every misfit has the length of an unclaimed entry.

    Segments may also simply end early. The longest such episode then fits no entry, so that is no evidence.
    """

    def is_fit(survey: Survey, entry: int) -> bool:
        return survey.provenance.captures <= labelled_captures[entry] <= count_max_captures(survey)

    misfits = [
        number
        for number, survey in surveys.items()
        if number in labelled_captures and not is_fit(survey, number)
    ]
    unclaimed_entries = [entry for entry in labelled_captures if entry in misfits or entry not in surveys]
    examples = []
    for number in misfits:
        entry = next((entry for entry in unclaimed_entries if is_fit(surveys[number], entry)), None)
        if entry is None:
            return None
        examples.append(f"episode {number} has the length that {SEGMENTS} gives for episode {entry}")
    return examples[0] if examples else None
