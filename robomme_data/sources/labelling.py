"""Joins a surveyed collection with its sidecars: instructions, scenes, seeds and segments."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from robomme_data.core.annotations import Annotations
from robomme_data.core.errors import DataError
from robomme_data.core.wording import number_ranges
from robomme_data.sources.collection_survey import CollectionSurvey
from robomme_data.sources.sidecars import CONVERSION_RECORD, SCENES, SEEDS, SEGMENTS
from robomme_data.sources.survey import Survey

_Label = TypeVar("_Label")


def join_sidecars(collection: CollectionSurvey) -> None:
    """Fill in each episode's annotations, and its instruction where the HDF5 holds none."""
    if all(survey.provenance.read_by_step for survey in collection.episodes):
        return  # this layout keeps its labels inside the file
    offset = _renumbering_offset(collection)
    joined = (_joined(collection, survey, offset) for survey in collection.episodes)
    collection.episodes = [survey for survey in joined if survey]
    collection.notices += _gaps(collection, offset)


def _joined(collection: CollectionSurvey, survey: Survey, offset: int) -> Survey | None:
    """None where the episode's only instruction cannot be read."""
    sidecars = collection.sidecars
    if survey.location.number is None:
        return survey
    number = survey.location.number + offset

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


def _renumbering_offset(collection: CollectionSurvey) -> int:
    """RoboTwin's converter numbers its files from 0 wherever it started, but leaves the sidecars alone."""
    offsets = {
        None if original is None or number is None else original - number
        for original, number in (
            (survey.provenance.original_number, survey.location.number) for survey in collection.episodes
        )
    }
    offset = offsets.pop() if len(offsets) == 1 else None
    if not offset or not (collection.sidecars.root / CONVERSION_RECORD).exists():
        return 0
    collection.notices.append(
        f"{collection.sidecars.root}: an upstream converter renumbered the episodes, so sidecars are joined "
        f"on the number in each file's source_path ({offset:+d})."
    )
    return offset


def _gaps(collection: CollectionSurvey, offset: int) -> list[str]:
    sidecars, notices = collection.sidecars, []
    numbers = {survey.location.number for survey in collection.episodes}
    contents = {SCENES: sidecars.scenes, SEGMENTS: sidecars.segment_counts, SEEDS: sidecars.seeds}
    if absent := [name for name in contents if not (sidecars.root / name).exists()]:
        notices.append(
            f"{sidecars.root}: no sidecar {', '.join(absent)}; the analysis tables lack those labels."
        )
    for name, entries in contents.items():
        listed = {number - offset for number in entries}
        is_readable = name not in absent and not any(each.file.name == name for each in sidecars.problems)
        if entries and None in numbers:
            notices.append(
                f"{sidecars.root / name}: not used, since the episode's file name holds no number."
            )
        elif is_readable and (missing := numbers - listed - {None}):
            unlisted = number_ranges(number for number in missing if number is not None)
            notices.append(f"{sidecars.root / name}: no entry for episode {unlisted}.")
        is_whole = len(collection.collection.files) > 1
        if name != SEEDS and is_whole and not offset and (orphans := listed - collection.numbers_found):
            notices.append(
                f"{sidecars.root / name}: no file for its entry on episode {number_ranges(orphans)}."
            )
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
