"""The surveys of a collection's files, put together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from robomme_data.core.errors import Problem
from robomme_data.sources.discovery import NUMBERED_FILE, Collection, episode_number
from robomme_data.sources.sidecars import Sidecars
from robomme_data.sources.survey import Findings, SourceFile, Survey, Surveyor, survey_one_by_one


@dataclass(kw_only=True)
class CollectionSurvey(Findings):
    """Its episodes are in numeric order."""

    collection: Collection
    sidecars: Sidecars


def survey_collections(
    collections: Sequence[Collection],
    selected: frozenset[int] | None = None,
    surveyor: Surveyor = survey_one_by_one,
) -> list[CollectionSurvey]:
    results = [CollectionSurvey(collection=each, sidecars=Sidecars.read(each.root)) for each in collections]
    wanted = [(result, file) for result in results for file in _wanted_files(result, selected)]
    for result in results:
        result.label_problems += result.sidecars.problems
    for (result, _), found in zip(wanted, surveyor([file for _, file in wanted]), strict=True):
        result.extend(found)
    for result in results:
        _drop_ambiguous_numbers(result)
        result.episodes.sort(key=lambda survey: survey.location.number or 0)
    return results


def _wanted_files(result: CollectionSurvey, selected: frozenset[int] | None) -> Iterator[SourceFile]:
    """An episode that is not selected may be damaged, so a file named after it is not even opened."""
    for path in result.collection.files:
        number = episode_number(path.stem)
        videos = {} if number is None else result.sidecars.videos.get(number, {})
        if not NUMBERED_FILE.match(path.stem):
            yield SourceFile(path, videos, selected)
            continue
        result.numbers_found.add(number or 0)
        if selected is None or (number or 0) in selected:
            yield SourceFile(path, videos, None)


def _drop_ambiguous_numbers(result: CollectionSurvey) -> None:
    """Sidecars are joined on the number, so each episode needs one of its own."""
    by_number: dict[int | None, list[Survey]] = {}
    for survey in result.episodes:
        by_number.setdefault(survey.location.number, []).append(survey)
    if len(result.collection.files) > 1:
        cause, advice = "no episode number in its name", "Name it like episode_0000000.hdf5, or move it away."
        result.problems += [
            Problem(each.location.file, cause, advice=advice) for each in by_number.pop(None, [])
        ]
    result.episodes = []
    for number, surveys in by_number.items():
        first, *copies = sorted(surveys, key=lambda survey: len(survey.location.file.name))
        result.episodes.append(first)
        cause = f"a second episode {number}, beside {first.location.file.name}"
        result.problems += [Problem(copy.location.file, cause, advice="Move one away.") for copy in copies]
