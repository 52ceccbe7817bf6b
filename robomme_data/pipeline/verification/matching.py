"""Find the source episode that each converted episode came from, even if the source has moved.

This needs the analysis folder, because a policy folder holds no source path and no source number.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from robomme_data.auditing.analysis import Analysis
from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.wording import format_ranges
from robomme_data.pipeline.conversion.naming import identify
from robomme_data.pipeline.conversion.options import parse_episodes
from robomme_data.pipeline.verification.contents import EpisodeOrigin, compute_leniency
from robomme_data.sources.discovery import discover
from robomme_data.sources.source import Collection, Selection, Survey
from robomme_data.sources.survey import Surveyor
from robomme_data.sources.tree import Tree
from robomme_data.storage.dataset import Folder
from robomme_data.storage.manifest import EpisodeInfo


def index_source(tree: Tree, analyses: Sequence[Analysis], surveyor: Surveyor) -> dict[Path, "SourceIndex"]:
    """Return an index of the source for each dataset that came from it, by the dataset's analysis folder.

    Those datasets are recognised by the source paths that they record. If the source has moved, they are
    recognised by their episodes. If none is recognised, all are returned, so that a wrong source fails.
    """
    with_matching_paths = [analysis for analysis in analyses if _records_path_in(analysis, tree.source)]
    groups: dict[Selection, list[Analysis]] = {}
    for analysis in with_matching_paths or analyses:
        groups.setdefault(_get_reading_options(analysis), []).append(analysis)

    all_indexes: dict[Path, SourceIndex] = {}
    recognised: dict[Path, SourceIndex] = {}
    errors: list[DataError | UsageError] = []
    for group in groups.values():
        try:
            index = SourceIndex(tree, group, surveyor)
        except (DataError, UsageError) as error:
            # These datasets may be from another source, and need columns that this source lacks.
            errors.append(error)
            continue
        for analysis in group:
            all_indexes[analysis.folder.path] = index
            if with_matching_paths or index.has_most_episodes_of(analysis):
                recognised[analysis.folder.path] = index

    if errors and (with_matching_paths or not recognised):
        raise errors[0]
    return recognised or all_indexes


class SourceIndex:
    """The episodes of a source, read with the options that some datasets were converted with.

    An archive or a file on the Hub is not opened if its path shows that none of the datasets came from it.
    """

    def __init__(self, tree: Tree, analyses: Sequence[Analysis], surveyor: Surveyor) -> None:
        self._source = tree.source
        episodes = _join_selected_episodes(analyses)
        tasks = _join_selected_tasks(analyses)
        selection = replace(_get_reading_options(analyses[0]), tasks=tasks, episodes=episodes)
        self._collections = discover(tree, selection).collections
        surveyor.survey(self._collections, episodes)

        self._by_number: dict[int | None, list[Survey]] = {}
        for collection in self._collections:
            for survey in collection.episodes:
                self._by_number.setdefault(survey.location.number, []).append(survey)

    def find_surveys(self, analysis: Analysis) -> list[Survey | None]:
        """Return the most likely source of each episode of a dataset, or None if the source has none."""
        numbers = analysis.episodes["source_episode"].to_numpy(object, na_value=None)
        files = analysis.episodes["source_file"]
        return [
            self._find_survey(number, Path(file), signature)
            for number, file, signature in zip(numbers, files, _get_signatures(analysis), strict=True)
        ]

    def _find_survey(self, number: int | None, file: Path, signature: str | None) -> Survey | None:
        """Among the episodes with this number, prefer the same content, and then the most similar path."""

        def rank(survey: Survey) -> tuple[bool, int]:
            return survey.recording.signature == signature, _count_shared_ending(survey.location.file, file)

        return max(self._by_number.get(number, ()), key=rank, default=None)

    def has_most_episodes_of(self, analysis: Analysis) -> bool:
        """Return whether over half of a dataset's episodes are here. A few may be equal by chance."""
        episodes = analysis.info.episodes
        signatures = _get_signatures(analysis)
        count = 0
        for survey, signature, episode in zip(self.find_surveys(analysis), signatures, episodes, strict=True):
            if survey and _is_same_recording(survey, signature, episode):
                count += 1
        return count > len(episodes) / 2

    def match_episodes(
        self, folder: Folder, analysis: Analysis
    ) -> tuple[dict[int, EpisodeOrigin], list[Problem]]:
        """Return the origin of each episode that can be compared, and the differences that need no frame."""
        leniency = compute_leniency(folder.manifest)
        alignment = analysis.folder.manifest.options.get("action_alignment")
        origins = {}
        problems = []
        for index, survey in enumerate(self.find_surveys(analysis)):
            if survey is None:
                continue
            episode = folder.info.episodes[index]
            # Under these two rules no unmarked frame was converted, so no order was chosen for those.
            order = survey.color.order if episode.color_rule in ("marker", "raw") else episode.color_order
            causes = _describe_mismatches(folder, episode, survey)
            if not causes:
                location = survey.align_actions(alignment).location
                origins[index] = EpisodeOrigin(location, swapped=order == "bgr", leniency=leniency)
            if survey.color.rule == "video" and survey.color.order != order:
                causes.append(
                    f"red and blue are swapped: it was read as {episode.color_order}, but "
                    f"{survey.color.evidence}. Convert with --color-order {survey.color.order} --overwrite"
                )
            problems += [Problem(folder.path, cause, f"episode {index}") for cause in causes]
        return origins, problems

    def find_unmatched_episodes(self, analysis: Analysis) -> Iterator[Problem]:
        """Yield problems for the episodes that only the dataset has, and those that only the source has."""
        folder = analysis.folder.path
        surveys = self.find_surveys(analysis)
        for index, file in enumerate(analysis.episodes["source_file"]):
            if surveys[index] is None:
                yield Problem(folder, f"{self._source} has no readable {Path(file).name}", f"episode {index}")

        converted_ids = {id(survey) for survey in surveys if survey}
        for collection in self._collections:
            unconverted = [survey for survey in collection.episodes if id(survey) not in converted_ids]
            was_converted = len(unconverted) < len(collection.episodes)
            if not was_converted and not _would_be_merged(collection, analysis):
                continue
            added = [
                survey.location.number or 0 for survey in unconverted if not _was_left_out(survey, analysis)
            ]
            if added:
                cause = f"lacks episode {format_ranges(added)} of {collection.root}"
                yield Problem(folder, cause, advice="Convert again to add it.")


def _records_path_in(analysis: Analysis, source: Path) -> bool:
    return any(Path(file).is_relative_to(source) for file in analysis.episodes["source_file"].unique())


def _get_signatures(analysis: Analysis) -> list[str | None]:
    """Return the digest of each source episode's content. Format 1 has none."""
    return list(analysis.provenance.get("signatures", [None] * len(analysis.info.episodes)))


def _is_same_recording(survey: Survey, signature: str | None, episode: EpisodeInfo) -> bool:
    if signature:
        return survey.recording.signature == signature
    return survey.recording.length == episode.length


def _get_reading_options(analysis: Analysis) -> Selection:
    """Return the options of a conversion that decide how each episode is read."""
    options = analysis.folder.manifest.options
    return Selection(
        cameras=tuple(options["cameras"]) if options.get("cameras") else None,
        keep=tuple(options.get("keep") or ()),
        state=tuple(options.get("state") or ()),
        action=tuple(options.get("action") or ()),
        sidecar_numbers=options.get("sidecar_numbers"),
    )


def _get_selected_episodes(analysis: Analysis) -> frozenset[int] | None:
    """Return the numbers that `--episodes` selected, or None if all episodes were converted."""
    text = analysis.folder.manifest.options.get("episodes")
    return parse_episodes("--episodes", text) if text else None


def _join_selected_episodes(analyses: Sequence[Analysis]) -> frozenset[int] | None:
    """Return the episode numbers that any of the datasets needs, or None if one needs all."""
    joined: frozenset[int] = frozenset()
    for analysis in analyses:
        selected = _get_selected_episodes(analysis)
        if selected is None:
            return None
        joined |= selected
    return joined


def _join_selected_tasks(analyses: Sequence[Analysis]) -> list[str]:
    """Return the tasks that any of the datasets needs, or an empty list if one needs all."""
    tasks: list[str] = []
    for analysis in analyses:
        options = analysis.folder.manifest.options
        if options.get("task"):
            tasks += options["task"]
        elif options.get("merge"):
            return []
        else:
            tasks += analysis.episodes["task_name"].unique().tolist()
    return tasks


def _would_be_merged(collection: Collection, analysis: Analysis) -> bool:
    """Return whether converting again with the same `--merge` and `--task` would include this collection."""
    options = analysis.folder.manifest.options
    if not options.get("merge") or not collection.episodes:
        return False
    selected_tasks = options.get("task")
    return not selected_tasks or identify(collection, None).task in selected_tasks


def _was_left_out(survey: Survey, analysis: Analysis) -> bool:
    """Return whether `--episodes` or `--skip-bad` left this episode out on purpose."""
    location = survey.location
    selected = _get_selected_episodes(analysis)
    if selected is not None and location.number not in selected:
        return True
    # `--skip-bad` records lines such as `/data/record_dataset_BinFill.h5: episode_3/setup: missing.`
    file_names = "|".join(re.escape(file.path.name) for file in location.files)
    pattern = rf"(^|[/\\])({file_names}): "
    if location.group:
        pattern += rf"{re.escape(location.group)}\b"
    return any(re.search(pattern, line) for line in analysis.provenance["skipped"])


def _count_shared_ending(first: Path, second: Path) -> int:
    """Return how many final names two paths share. It is 2 for `/a/data/0.h5` and `/b/data/0.h5`."""
    count = 0
    for first_part, second_part in zip(reversed(first.parts), reversed(second.parts), strict=False):
        if first_part != second_part:
            break
        count += 1
    return count


def _describe_mismatches(folder: Folder, episode: EpisodeInfo, survey: Survey) -> list[str]:
    """Return how an episode's schema, length and instruction differ from those of its source."""
    recording = survey.recording
    file_name = survey.location.file.name
    schema = folder.info.features
    # The source may have cameras and extra columns that were not converted.
    converted_columns = {extra.column for extra in schema.extras}
    converted_extras = [extra for extra in recording.schema.extras if extra.column in converted_columns]
    source_schema = recording.schema.with_extras(converted_extras).with_cameras(schema.camera_names)

    causes = [
        f"unlike {file_name}, {difference}" for difference in schema.describe_differences(source_schema)
    ]
    if recording.length != episode.length:
        causes.append(f"has {episode.length} rows, and {file_name} has {recording.length}")
    if recording.instruction and recording.instruction != episode.task:
        causes.append(f"its task is not the instruction of {file_name}")
    return causes
