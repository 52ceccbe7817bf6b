"""Which source episode each converted episode came from, wherever the source lies now."""

from itertools import takewhile
from pathlib import Path

from robomme_data.analysis.analysis import Analysis
from robomme_data.checks.against_source import SourceEpisode, leniency_for
from robomme_data.conversion.colors import ColorVerdict, color_verdicts
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.manifest import ANALYSIS, EpisodeInfo
from robomme_data.loaders.locate import Folder, sibling_of
from robomme_data.sources.collection_survey import survey_collections
from robomme_data.sources.discovery import discover
from robomme_data.sources.survey import Survey

_Candidate = tuple[Survey, ColorVerdict]


class SourceIndex:
    def __init__(self, source: Path) -> None:
        self._source = source
        self._by_number: dict[int | None, list[_Candidate]] = {}
        for collection in survey_collections(discover(source).collections):
            surveys = collection.episodes
            for survey, verdict in zip(surveys, color_verdicts(surveys, None), strict=True):
                self._by_number.setdefault(survey.location.number, []).append((survey, verdict))

    def match(self, folder: Folder) -> tuple[dict[int, SourceEpisode], list[Problem]]:
        """The source of each episode that fits one, and the problems that show without reading a frame."""
        matched, problems, leniency = {}, [], leniency_for(folder.manifest)
        for index, (number, file) in enumerate(_origins(folder)):
            info, key = folder.info.episodes[index], f"episode {index}"
            if number not in self._by_number:
                problems.append(Problem(folder.path, f"{self._source} has no readable {file.name}", key))
                continue
            survey, verdict = max(
                self._by_number[number], key=lambda each: _shared_tail(each[0].location.file, file)
            )
            causes = _mismatches(folder, info, survey)
            order = verdict.order if info.color_rule in ("marker", "raw") else info.color_order
            if not causes:
                matched[index] = SourceEpisode(survey.location, order == "bgr", leniency)
            if verdict.rule == "video" and verdict.order != order:
                causes.append(
                    f"red and blue are exchanged: it was read as {info.color_order}, but {verdict.evidence}. "
                    f"Convert with --color-order {verdict.order} --overwrite"
                )
            problems += [Problem(folder.path, cause, key) for cause in causes]
        return matched, problems


def _origins(folder: Folder) -> list[tuple[int | None, Path]]:
    """Only the analysis folder knows them: a policy folder holds no source number or path."""
    if (sibling := sibling_of(folder, ANALYSIS)) is None:
        cause = "cannot be compared with a source, since its analysis folder is not beside it"
        raise DataError(Problem(folder.path, cause))
    analysis = Analysis(sibling)
    numbers = analysis.episodes["source_episode"].to_numpy(object, na_value=None)
    return list(zip(numbers, map(Path, analysis.episodes["source_file"]), strict=True))


def _shared_tail(first: Path, second: Path) -> int:
    pairs = zip(reversed(first.parts), reversed(second.parts), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _mismatches(folder: Folder, info: EpisodeInfo, survey: Survey) -> list[str]:
    ours, name = folder.info.features, survey.location.file.name
    causes = [
        f"unlike {name}, {cause}"
        for cause in ours.differences(survey.features.with_cameras(ours.camera_names))
    ]
    if survey.length != info.length:
        causes.append(f"has {info.length} rows, and {name} has {survey.length}")
    if survey.instruction and survey.instruction != info.task:
        causes.append(f"its task is not the instruction of {name}")
    return causes
