"""Which source episode each converted episode came from, wherever the source lies now."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from robomme_data.analysis import Analysis
from robomme_data.conversion.naming import identify
from robomme_data.conversion.options import parse_episodes
from robomme_data.core.wording import number_ranges
from robomme_data.dataset.dataset import Folder
from robomme_data.dataset.manifest import EpisodeInfo
from robomme_data.errors import Problem
from robomme_data.sources.discovery import discover
from robomme_data.sources.source import Selection, Survey
from robomme_data.sources.survey import Surveyor
from robomme_data.sources.tree import Tree
from robomme_data.verification.contents import SourceEpisode, leniency_for


class SourceIndex:
    """Archives and files on the Hub are left alone where their paths show that no dataset came from them."""

    def __init__(self, tree: Tree, analyses: Sequence[Analysis], surveyor: Surveyor) -> None:
        kept = sorted(
            {column for each in analyses for column in each.folder.manifest.options.get("keep") or ()}
        )
        self._source = tree.source
        selections = [_selected_episodes(each) for each in analyses]
        selected = None if None in selections else frozenset().union(*filter(None, selections))
        tasks = [_selected_tasks(each) for each in analyses]
        words = [task for each in tasks for task in each] if all(tasks) else []
        cameras = [each.folder.manifest.options.get("cameras") for each in analyses]
        chosen = (
            sorted({camera for each in cameras for camera in each or ()})
            if cameras and all(cameras)
            else None
        )
        found = discover(tree, Selection(words, selected, chosen, kept))
        self._collections = found.collections
        surveyor.survey(self._collections, selected)
        self._by_number: dict[int | None, list[Survey]] = {}
        for survey in (survey for collection in self._collections for survey in collection.episodes):
            self._by_number.setdefault(survey.location.number, []).append(survey)

    def match(self, folder: Folder, analysis: Analysis) -> tuple[dict[int, SourceEpisode], list[Problem]]:
        """The source of each episode that fits one, and the problems that show without reading a frame."""
        matched, problems, leniency = {}, [], leniency_for(folder.manifest)
        for index, origin in enumerate(self.origins(analysis)):
            if origin is None:
                continue
            info, verdict = folder.info.episodes[index], origin.color
            causes = _mismatches(folder, info, origin)
            order = verdict.order if info.color_rule in ("marker", "raw") else info.color_order
            if not causes:
                matched[index] = SourceEpisode(origin.location, order == "bgr", leniency)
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
        signatures = analysis.provenance.get("signatures", [None] * len(numbers))  # format 1 has none
        return [self._likeliest(*each) for each in zip(numbers, files, signatures, strict=True)]

    def _likeliest(self, number: int | None, file: Path, signature: str | None) -> Survey | None:
        return max(
            self._by_number.get(number, ()),
            key=lambda each: (
                each.recording.signature == signature,
                _shared_tail(each.location.file, file),
            ),
            default=None,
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
