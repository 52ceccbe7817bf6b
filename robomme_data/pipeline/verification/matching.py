"""Which source episode each converted episode came from, wherever the source lies now."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from robomme_data.auditing.analysis import Analysis
from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.wording import number_ranges
from robomme_data.pipeline.conversion.naming import identify
from robomme_data.pipeline.conversion.options import parse_episodes
from robomme_data.pipeline.verification.contents import SourceEpisode, leniency_for
from robomme_data.sources.discovery import discover
from robomme_data.sources.source import Selection, Survey
from robomme_data.sources.survey import Surveyor
from robomme_data.sources.tree import Tree
from robomme_data.storage.dataset import Folder
from robomme_data.storage.manifest import EpisodeInfo


def index_source(tree: Tree, analyses: Sequence[Analysis], surveyor: Surveyor) -> dict[Path, "SourceIndex"]:
    """Survey a source for the datasets that came from it. Gives the index of each, by its analysis folder.

    They are known by the paths that they record or, where the source has moved, by their episodes. If none
    is known, all are taken, so that a wrong source fails the comparison.
    """
    in_place = [each for each in analyses if _records_a_path_in(each, tree.source)]
    groups: dict[Selection, list[Analysis]] = {}
    for analysis in in_place or analyses:
        groups.setdefault(_reading_options(analysis), []).append(analysis)

    indexes: dict[Path, SourceIndex] = {}
    known: dict[Path, SourceIndex] = {}
    errors: list[DataError | UsageError] = []
    for group in groups.values():
        try:
            index = SourceIndex(tree, group, surveyor)
        except (DataError, UsageError) as error:  # it may lack the columns of another source's dataset
            errors.append(error)
            continue
        for analysis in group:
            indexes[analysis.folder.path] = index
            if in_place or index.holds_most_of(analysis):
                known[analysis.folder.path] = index
    if errors and (in_place or not known):
        raise errors[0]
    return known or indexes


class SourceIndex:
    """A source's episodes, as they are read for datasets that were converted with the same options.

    Archives and files on the Hub are left alone where their paths show that no dataset came from them.
    """

    def __init__(self, tree: Tree, analyses: Sequence[Analysis], surveyor: Surveyor) -> None:
        self._source = tree.source
        selections = [_selected_episodes(each) for each in analyses]
        selected = None if None in selections else frozenset().union(*filter(None, selections))
        tasks = [_selected_tasks(each) for each in analyses]
        words = [task for each in tasks for task in each] if all(tasks) else []
        found = discover(tree, replace(_reading_options(analyses[0]), tasks=words, episodes=selected))
        self._collections = found.collections
        surveyor.survey(self._collections, selected)
        self._by_number: dict[int | None, list[Survey]] = {}
        for survey in (survey for collection in self._collections for survey in collection.episodes):
            self._by_number.setdefault(survey.location.number, []).append(survey)

    def holds_most_of(self, analysis: Analysis) -> bool:
        """Whether most of a dataset's episodes are here. A task with few scenes shares some by chance."""
        episodes, found = analysis.info.episodes, 0
        for origin, signature, info in zip(
            self.origins(analysis), _signatures(analysis), episodes, strict=True
        ):
            if origin and signature:
                found += origin.recording.signature == signature
            elif origin:
                found += origin.recording.length == info.length
        return 2 * found > len(episodes)

    def match(self, folder: Folder, analysis: Analysis) -> tuple[dict[int, SourceEpisode], list[Problem]]:
        """The source of each episode that fits one, and the problems that show without reading a frame."""
        matched, problems, leniency = {}, [], leniency_for(folder.manifest)
        alignment = analysis.folder.manifest.options.get("action_alignment")
        for index, origin in enumerate(self.origins(analysis)):
            if origin is None:
                continue
            info, verdict = folder.info.episodes[index], origin.color
            causes = _mismatches(folder, info, origin)
            order = verdict.order if info.color_rule in ("marker", "raw") else info.color_order
            if not causes:
                location = origin.align_actions(alignment).location
                matched[index] = SourceEpisode(location, order == "bgr", leniency)
            if verdict.rule == "video" and verdict.order != order:
                causes.append(
                    f"red and blue are swapped: it was read as {info.color_order}, but {verdict.evidence}. "
                    f"Convert with --color-order {verdict.order} --overwrite"
                )
            problems += [Problem(folder.path, cause, f"episode {index}") for cause in causes]
        return matched, problems

    def episode_problems(self, analysis: Analysis) -> Iterator[Problem]:
        """Episodes that only the dataset has, and those that only the source has."""
        folder, origins = analysis.folder.path, self.origins(analysis)
        for index, (origin, file) in enumerate(zip(origins, analysis.episodes["source_file"], strict=True)):
            if origin is None:
                yield Problem(folder, f"{self._source} has no readable {Path(file).name}", f"episode {index}")
        converted = {id(origin) for origin in origins if origin}
        selected, options = _selected_episodes(analysis), analysis.folder.manifest.options
        for collection in self._collections:
            is_its_own = any(id(survey) in converted for survey in collection.episodes) or (
                options.get("merge")
                and collection.episodes
                and identify(collection, None).task
                in (options.get("task") or [identify(collection, None).task])
            )
            added = [
                survey.location.number or 0
                for survey in collection.episodes
                if id(survey) not in converted
                and (selected is None or survey.location.number in selected)
                and not _was_skipped(survey, analysis)
            ]
            if is_its_own and added:
                cause = f"lacks episode {number_ranges(added)} of {collection.root}"
                yield Problem(folder, cause, advice="Convert again to add it.")

    def origins(self, analysis: Analysis) -> list[Survey | None]:
        """Only the analysis folder knows them: a policy folder holds no source number or path."""
        numbers = analysis.episodes["source_episode"].to_numpy(object, na_value=None)
        files = map(Path, analysis.episodes["source_file"])
        return [self._likeliest(*each) for each in zip(numbers, files, _signatures(analysis), strict=True)]

    def _likeliest(self, number: int | None, file: Path, signature: str | None) -> Survey | None:
        return max(
            self._by_number.get(number, ()),
            key=lambda each: (
                each.recording.signature == signature,
                _shared_tail(each.location.file, file),
            ),
            default=None,
        )


def _records_a_path_in(analysis: Analysis, source: Path) -> bool:
    return any(Path(file).is_relative_to(source) for file in analysis.episodes["source_file"].unique())


def _signatures(analysis: Analysis) -> list[str | None]:
    """Format 1 has none."""
    return list(analysis.provenance.get("signatures", [None] * len(analysis.info.episodes)))


def _reading_options(analysis: Analysis) -> Selection:
    """The options of a conversion that decide how each episode is read."""
    options = analysis.folder.manifest.options
    return Selection(
        cameras=tuple(options["cameras"]) if options.get("cameras") else None,
        keep=tuple(options.get("keep") or ()),
        state=tuple(options.get("state") or ()),
        action=tuple(options.get("action") or ()),
        sidecar_numbers=options.get("sidecar_numbers"),
    )


def _selected_episodes(analysis: Analysis) -> frozenset[int] | None:
    spelled = analysis.folder.manifest.options.get("episodes")
    return parse_episodes("--episodes", spelled) if spelled else None


def _selected_tasks(analysis: Analysis) -> list[str]:
    """None are named for a dataset that merges the whole source."""
    options = analysis.folder.manifest.options
    return list(
        options.get("task") or (() if options.get("merge") else analysis.episodes["task_name"].unique())
    )


def _was_skipped(survey: Survey, analysis: Analysis) -> bool:
    """By `--skip-bad`, which recorded each problem as `file: key: cause`."""
    location = survey.location
    names = "|".join(re.escape(file.path.name) for file in location.files)
    where = f"({names}): " + (rf"{location.group}\b" if location.group else "")
    return any(re.search(rf"(^|[/\\]){where}", line) for line in analysis.provenance["skipped"])


def _shared_tail(first: Path, second: Path) -> int:
    pairs = zip(reversed(first.parts), reversed(second.parts), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _mismatches(folder: Folder, info: EpisodeInfo, survey: Survey) -> list[str]:
    ours, name = folder.info.features, survey.location.file.name
    written = {extra.column for extra in ours.extras}
    theirs = survey.recording.features.with_extras(
        extra for extra in survey.recording.features.extras if extra.column in written
    )
    causes = [f"unlike {name}, {cause}" for cause in ours.differences(theirs.with_cameras(ours.camera_names))]
    if survey.recording.length != info.length:
        causes.append(f"has {info.length} rows, and {name} has {survey.recording.length}")
    if survey.recording.instruction and survey.recording.instruction != info.task:
        causes.append(f"its task is not the instruction of {name}")
    return causes
