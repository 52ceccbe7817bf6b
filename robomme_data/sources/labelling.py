"""Joins a surveyed collection with its sidecars: instructions, scenes, seeds and segments."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from robomme_data.core.annotations import Annotations
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.limits import MAX_INSTRUCTION_BYTES
from robomme_data.core.wording import number_ranges
from robomme_data.sources.collection_survey import CollectionSurvey
from robomme_data.sources.files import CONVERSION_RECORD, SCENES, SEEDS, SEGMENTS
from robomme_data.sources.survey import Survey

_Label = TypeVar("_Label")


def join_sidecars(collection: CollectionSurvey) -> None:
    """Fill in each episode's annotations, and its instruction where the HDF5 holds none."""
    if all(survey.provenance.read_by_step for survey in collection.episodes):
        return  # this layout keeps its labels inside the file
    numbers = _sidecar_numbers(collection)
    joined = (
        _joined(collection, survey, numbers.get(survey.location.number)) for survey in collection.episodes
    )
    collection.episodes = [survey for survey in joined if survey]
    collection.notices += _gaps(collection, numbers)


def _joined(collection: CollectionSurvey, survey: Survey, number: int | None) -> Survey | None:
    """None where the episode's only instruction cannot be read."""
    sidecars = collection.sidecars
    if number is None:
        return survey

    def label(read: Callable[[], _Label], default: _Label) -> _Label:
        try:
            return read()
        except DataError as error:
            collection.label_problems += error.problems
            return default

    if not survey.instruction:
        try:
            seen = sidecars.instructions(number).get("seen", [])
        except DataError as error:
            collection.problems += error.problems
            return None
        survey = replace(survey, instruction=next((text for text in seen if text.strip()), ""))
        if (size := len(survey.instruction.encode())) > MAX_INSTRUCTION_BYTES:
            cause = f"the instruction holds {size:,} bytes; the limit is {MAX_INSTRUCTION_BYTES:,}"
            collection.problems.append(Problem(sidecars.instruction_files[number].path, cause, "seen"))
            return None
    instructions: dict[str, list[str]] = label(lambda: sidecars.instructions(number), {})
    captures = survey.provenance.captures + survey.provenance.may_lack_a_capture
    annotations = Annotations(
        sidecars.seeds.get(number),
        {
            **survey.annotations.scene,
            **{f"instructions_{split}": texts for split, texts in instructions.items()},
            **label(lambda: sidecars.scene(number), {}),
        },
        label(lambda: sidecars.segments(number, survey.length, captures), []),
    )
    return replace(survey, annotations=annotations)


def _sidecar_numbers(collection: CollectionSurvey) -> dict[int | None, int]:
    """By each file's own number, the one that its sidecars go by. An episode without one is not listed."""
    sidecars, numbers = collection.sidecars, {}
    for survey in collection.episodes:
        number = survey.provenance.sidecar_number(survey.location, is_renumbered=sidecars.is_renumbered)
        if number is not None:
            numbers[survey.location.number] = number
    moved = number_ranges(
        survey.location.number or 0
        for survey in collection.episodes
        if survey.provenance.original_number not in (None, survey.location.number)
    )
    if not moved or not (sidecars.files or sidecars.videos):
        return numbers
    if sidecars.is_renumbered:
        notice = (
            "an upstream converter renumbered the episodes, so sidecars are joined on the number in each "
            "file's source_path."
        )
    else:
        notice = (
            f"the source_path of episode {moved} has another number than its file. Sidecars are joined on "
            f"the files' numbers, since there is no {CONVERSION_RECORD}. If RoboTwin's converter wrote "
            "them, put that file back."
        )
    collection.notices.append(f"{sidecars.root}: {notice}")
    uses = Counter(numbers.values())
    for survey in collection.episodes:
        if uses[number := numbers.get(survey.location.number, -1)] > 1:
            cause = f"its sidecars cannot be told apart from another file's: both were episode {number}"
            collection.label_problems.append(Problem(survey.location.file, cause, "source_path"))
    return {own: number for own, number in numbers.items() if uses[number] == 1}


def _gaps(collection: CollectionSurvey, numbers: dict[int | None, int]) -> list[str]:
    sidecars, notices = collection.sidecars, []
    contents = {SCENES: sidecars.scenes, SEGMENTS: sidecars.segment_counts, SEEDS: sidecars.seeds}
    if absent := [name for name in contents if name not in sidecars.files]:
        notices.append(
            f"{sidecars.root}: no sidecar {', '.join(absent)}; the analysis tables lack those labels."
        )
    is_whole = len(collection.collection.files) > 1 and all(own == number for own, number in numbers.items())
    for name, file in sidecars.files.items():
        entries = contents[name]
        is_readable = not any(problem.file == file.path for problem in sidecars.problems)
        if entries and not numbers and any(each.location.number is None for each in collection.episodes):
            notices.append(f"{file.path}: not used, since the episode's file name holds no number.")
        elif is_readable and (
            missing := [own or 0 for own, number in numbers.items() if number not in entries]
        ):
            notices.append(f"{file.path}: no entry for episode {number_ranges(missing)}.")
        if name != SEEDS and is_whole and (orphans := entries.keys() - collection.numbers_found):
            notices.append(f"{file.path}: no file for its entry on episode {number_ranges(orphans)}.")
    short = [
        survey.location.number or 0
        for survey in collection.episodes
        if survey.annotations.segments and survey.annotations.segments[-1].stop < survey.length
    ]
    if short:
        notices.append(
            f"{sidecars.root / SEGMENTS}: the segments of episode {number_ranges(short)} end early, "
            "so the last frames stay unlabelled."
        )
    return notices
