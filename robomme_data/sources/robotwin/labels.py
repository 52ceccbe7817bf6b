"""Give each surveyed episode its labels and its instruction from the collection's sidecars."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from robomme_data.core.annotations import Annotations, Segment
from robomme_data.core.episode import Paraphrases
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import format_ranges
from robomme_data.sources.checks import require_short_instruction
from robomme_data.sources.robotwin.numbering import count_max_captures, match_sidecar_numbers
from robomme_data.sources.robotwin.sidecars import SCENES, SEEDS, SEGMENTS, Sidecars
from robomme_data.sources.source import Collection, Survey
from robomme_data.sources.text import get_first_wording, join_wordings
from robomme_data.sources.tree import Tree


def attach_sidecars(tree: Tree, collection: Collection) -> None:
    """Fill in each episode's annotations, and its instruction if the HDF5 file has none.

    A bad label is left out, and its episode is kept. An episode is dropped only if its only instruction
    cannot be read.
    """
    sidecars = Sidecars(tree, collection.folders)
    for problems in sidecars.problems.values():
        collection.label_problems += problems
    sidecar_numbers = match_sidecar_numbers(collection, sidecars)
    instruction_files = sidecars.instruction_files
    tree.fetch(
        instruction_files[number] for number in sidecar_numbers.values() if number in instruction_files
    )

    surveys = []
    for survey in collection.episodes:
        number = sidecar_numbers.get(survey.location.number)
        try:
            if number is not None:
                survey = _add_missing_instruction(survey, sidecars, number)
                survey = _add_labels(survey, sidecars, number, collection)
            surveys.append(survey)
        except DataError as error:
            collection.problems += error.problems
    collection.episodes = surveys

    collection.sidecars = list(sidecars.files)
    collection.notices += _describe_missing_files(collection, sidecars)
    collection.notices += _describe_missing_entries(collection, sidecars, sidecar_numbers)
    collection.notices += _describe_short_segments(collection)


def _add_missing_instruction(survey: Survey, sidecars: Sidecars, number: int) -> Survey:
    if survey.recording.instruction:
        return survey
    wordings = sidecars.read_instruction(number)
    if wordings is None:
        return survey
    instruction = get_first_wording(wordings)
    path = sidecars.instruction_files[number].path
    require_short_instruction(instruction, lambda cause: DataError(Problem(path, cause, "seen")))
    return replace(survey, recording=replace(survey.recording, instruction=instruction))


def _add_labels(survey: Survey, sidecars: Sidecars, number: int, collection: Collection) -> Survey:
    recording = survey.recording
    scene = dict(survey.annotations.scene)
    wordings: Paraphrases | None = None
    segments: list[Segment] = []

    with _collecting_label_problems(collection):
        wordings = sidecars.read_instruction(number)
    if wordings is not None:
        scene["instructions_seen"] = list(wordings.seen)
        scene["instructions_unseen"] = list(wordings.unseen)
        recording = replace(recording, paraphrases=join_wordings([recording.paraphrases, wordings]))
    with _collecting_label_problems(collection):
        scene |= sidecars.parse_scene(number)
    with _collecting_label_problems(collection):
        segments = sidecars.parse_segments(number, recording.length, count_max_captures(survey))

    annotations = Annotations(sidecars.seeds.get(number), scene, segments)
    return replace(survey, recording=recording, annotations=annotations)


@contextmanager
def _collecting_label_problems(collection: Collection) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        collection.label_problems += error.problems


def _describe_missing_files(collection: Collection, sidecars: Sidecars) -> Iterator[str]:
    missing = [name for name in (SCENES, SEGMENTS, SEEDS) if name not in sidecars.files]
    if missing:
        yield f"{collection.root}: no sidecar {', '.join(missing)}; the analysis tables lack those labels."


def _describe_missing_entries(
    collection: Collection, sidecars: Sidecars, sidecar_numbers: Mapping[int | None, int]
) -> Iterator[str]:
    """Yield notices for episodes without an entry in a sidecar, and for entries without an episode."""
    has_unnumbered_file = any(survey.location.number is None for survey in collection.episodes)
    # Extra entries are normal if the user named a single file, and after a renumbering.
    is_renumbered = any(file_number != number for file_number, number in sidecar_numbers.items())
    expects_all_files = len(collection.file_sets) > 1 and not is_renumbered

    for name, file in sidecars.files.items():
        if name in sidecars.problems:
            continue
        entries = sidecars.list_numbers(name)
        without_entry = [
            file_number or 0 for file_number, number in sidecar_numbers.items() if number not in entries
        ]
        without_file = entries - collection.numbers_found
        if entries and has_unnumbered_file and not sidecar_numbers:
            yield f"{file.path}: not used, since the episode's file name holds no number."
        if without_entry:
            yield f"{file.path}: no entry for episode {format_ranges(without_entry)}."
        # The seeds are written before any recording, so there may be more of them than episodes.
        if without_file and expects_all_files and name != SEEDS:
            yield f"{file.path}: no file for its entry on episode {format_ranges(without_file)}."


def _describe_short_segments(collection: Collection) -> Iterator[str]:
    numbers = []
    for survey in collection.episodes:
        segments = survey.annotations.segments
        if segments and segments[-1].stop < survey.recording.length:
            numbers.append(survey.location.number or 0)
    if numbers:
        yield (
            f"{collection.root / SEGMENTS}: the segments of episode {format_ranges(numbers)} end early, "
            "so the last frames stay unlabelled."
        )
