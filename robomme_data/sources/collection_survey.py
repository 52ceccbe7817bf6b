"""The surveys of a collection's files, put together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from robomme_data.core.errors import Problem
from robomme_data.sources.discovery import Collection
from robomme_data.sources.files import NUMBERED_FILE, File, episode_number, number_in_name
from robomme_data.sources.sidecars import Sidecars
from robomme_data.sources.survey import Findings, SourceFile, Survey, Surveyor
from robomme_data.sources.tree import Tree


@dataclass(kw_only=True)
class CollectionSurvey(Findings):
    """Its episodes are in numeric order."""

    collection: Collection
    sidecars: Sidecars


def survey_collections(
    tree: Tree, collections: Sequence[Collection], selected: frozenset[int] | None, surveyor: Surveyor
) -> list[CollectionSurvey]:
    results = [CollectionSurvey(collection=each, sidecars=Sidecars.read(tree, each)) for each in collections]
    wanted = [(result, file) for result in results for file in _wanted_files(result, selected)]
    for result in results:
        result.problems += result.collection.problems
        result.label_problems += result.sidecars.problems
        result.notices += result.sidecars.notices
        tree.fetch(result.sidecars.files_of(selected))
    tree.fetch(source.file for _, source in wanted)
    for (result, source), found in zip(wanted, surveyor([source for _, source in wanted]), strict=True):
        result.extend(replace(found, episodes=[_read_from(source.file, each) for each in found.episodes]))
    for result in results:
        _drop_ambiguous_numbers(result)
        result.episodes.sort(key=lambda survey: survey.location.number or 0)
    return results


def _wanted_files(result: CollectionSurvey, selected: frozenset[int] | None) -> Iterator[SourceFile]:
    """An episode that is not selected may be damaged, so a file named after it is not even opened."""
    sidecars = result.sidecars
    for file in result.collection.files:
        if (named := number_in_name(file.path)) is not None:
            result.numbers_found.add(named)
        if named is None or selected is None or named in selected:
            own = episode_number(file.path.stem)
            videos = sidecars.videos if sidecars.is_renumbered else {own: sidecars.videos.get(own, {})}
            within = None if NUMBERED_FILE.match(file.path.name) else selected
            yield SourceFile(file, videos, sidecars.is_renumbered, within)


def _read_from(file: File, survey: Survey) -> Survey:
    """A survey may come from an earlier run, whose copy of the file lay elsewhere."""
    return replace(survey, location=replace(survey.location, copy=file.copy)) if file.copy else survey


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
