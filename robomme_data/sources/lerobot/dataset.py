"""Turn one LeRobot dataset into collections, one for each of its tasks.

A *line* is what `meta/` states about one episode, and a *row* is one step in a table of `data/`. An *entry*
is a line after it was corrected by the rows.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robomme_data.core.episode import Paraphrases
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import format_count, format_ranges
from robomme_data.sources.files import File
from robomme_data.sources.lerobot.converted import read_earlier_conversion
from robomme_data.sources.lerobot.copies import RecognizedCopy, recognize_copy
from robomme_data.sources.lerobot.layout import (
    LeRobotLayout,
    apply_vector_flags,
    choose_cameras,
    choose_kept_columns,
    read_declared_layout,
)
from robomme_data.sources.lerobot.listing import EpisodeListing
from robomme_data.sources.lerobot.locator import LOCATOR_NOTE, EpisodeLocator
from robomme_data.sources.lerobot.metadata import EpisodeEntry, LeRobotMetadata
from robomme_data.sources.lerobot.records import read_records
from robomme_data.sources.lerobot.scanning import scan_tables
from robomme_data.sources.lerobot.tasks import (
    TaskGroup,
    TasksByNumber,
    find_tasks,
    group_by_task,
    is_selected,
    match_instructions,
)
from robomme_data.sources.lerobot.timeline import build_timelines
from robomme_data.sources.source import Collection, FileSet, Selection, Source
from robomme_data.sources.text import get_first_wording, read_json
from robomme_data.sources.tree import Tree

# MIKASA-Robo puts this file beside `meta/`. It lists the scene seeds, but in the order of collection. The
# dataset was made from a shuffled copy, so no seed can be given to an episode.
MIKASA_COLLECTOR_FILE = "source_rlds_metadata.json"


@dataclass(frozen=True)
class _Contents:
    """What a dataset holds, according to its metadata and the tables that were scanned.

    Attributes:
        listing: The comparison of the lines with the rows.
        entries: The entries of `listing`, with the fields of `source_episodes.json` added.
        copy: The result of comparing the dataset with the benchmarks.
        layout: The layout, with `--state` and `--action` applied.
    """

    listing: EpisodeListing
    entries: list[EpisodeEntry]
    copy: RecognizedCopy
    layout: LeRobotLayout


class LeRobotFolder:
    """One folder with a `meta/info.json`. Making this object reads the metadata and scans the tables."""

    def __init__(self, tree: Tree, root: Path, selection: Selection) -> None:
        self._tree = tree
        self._selection = selection
        self._shown_root = tree.get_display_path(root)
        self._notices: list[str] = []
        self._label_problems: list[Problem] = []

        self._metadata = LeRobotMetadata(tree, root)
        self._source_episodes = self._read_source_episodes()
        self._earlier_conversion = read_earlier_conversion(tree, root)
        self._name = self._earlier_conversion.info.name if self._earlier_conversion else root.name
        self._collector_file = tree.files.get(root / MIKASA_COLLECTOR_FILE)
        self._stated_task = self._read_stated_task()
        if not self._metadata.lines:
            advice = "Download its whole meta/ folder."
            raise DataError(Problem(self._shown_root, "it lists no episode", advice=advice))
        self._declared_layout = read_declared_layout(self._metadata, self._find_cameras(), selection.keep)

        # The first pass scans no table, so that a wrong option is reported before anything large is fetched.
        unscanned = self._read_contents(tables_to_scan=[])
        # A dataset without a selected task need not have the selected cameras.
        camera_names = selection.cameras if self._has_selected_task(unscanned) else None
        self._cameras = choose_cameras(unscanned.layout, camera_names)
        features = self._metadata.info.features
        self._kept_columns = choose_kept_columns(unscanned.layout, features, selection.keep)
        self._contents = self._correct_by_rows(unscanned)

        fps = float(self._contents.layout.fps)
        self._timelines = {key: build_timelines(self._contents.entries, key, fps) for key in self._cameras}
        self._notices += self._describe_changes()

    def list_collections(self, source: Source) -> Iterator[Collection]:
        """Yield a collection for each selected task."""
        entries = self._contents.entries
        tasks = self._find_tasks(self._contents)
        groups = group_by_task(entries, tasks, self._name, self._selection.tasks)
        if not groups:  # The caller needs all tasks, to list the choices in its error.
            groups = group_by_task(entries, tasks, self._name, selectors=())

        # A task with no selected episode is left out. If no task has one, all are
        # yielded, so that the caller can report which episodes exist.
        groups_with_episodes = [group for group in groups if self._select(group.entries)]
        for group in groups_with_episodes or groups:
            yield self._make_collection(source, group)

    def _has_selected_task(self, contents: _Contents) -> bool:
        if not self._selection.tasks:
            return True
        tasks = self._find_tasks(contents)
        return bool(group_by_task(contents.entries, tasks, self._name, self._selection.tasks))

    def _read_source_episodes(self) -> dict[str, dict[str, Any]]:
        """Read the file in which RoboMME-Plus keeps the task and the scene seed of each episode."""
        file = self._metadata.sidecars.get("source_episodes.json")
        if file is None:
            return {}
        try:
            records = read_records(file)
        except DataError as error:
            self._label_problems += error.problems
            return {}
        fields_by_number = {}
        for position, record in enumerate(records):
            number = record.pop("episode_index", position)
            fields_by_number[str(number)] = record
        return fields_by_number

    def _read_stated_task(self) -> str:
        """Return the task that MIKASA-Robo's collector has stated, or "". It outlasts a renamed folder."""
        if self._collector_file is None:
            return ""
        self._tree.fetch([self._collector_file])
        try:
            with self._collector_file.reading() as path:
                task = read_json(path, dict).get("env_id")
        except DataError as error:
            self._label_problems += error.problems
            return ""
        return task if isinstance(task, str) else ""

    def _list_label_files(self) -> dict[str, File]:
        files = {f"meta/{name}": file for name, file in self._metadata.sidecars.items()}
        if self._collector_file:
            files[MIKASA_COLLECTOR_FILE] = self._collector_file
        return files

    def _find_cameras(self) -> list[str]:
        """Return the features that are colour cameras with frames. Add a notice for each other picture."""
        cameras = []
        left_out = []
        for key, feature in self._metadata.info.features.items():
            if not feature.is_picture:
                continue
            if feature.is_depth:
                left_out.append(f"{key}, which has one channel, as depth does")
            elif feature.dtype == "video" and not self._has_a_video(key):
                left_out.append(self._describe_camera_without_video(key))
            else:
                cameras.append(key)

        if not cameras and not left_out:
            cause = "no camera is declared: no feature has the dtype video or image"
            raise DataError(
                Problem(self._metadata.info_file.path, cause, advice="A dataset needs at least one.")
            )
        if not cameras:
            cause = f"no colour camera has any frames. It has only {'; and '.join(left_out)}"
            raise DataError(Problem(self._shown_root, cause))
        self._notices += [f"left out {description}." for description in left_out]
        return cameras

    def _has_a_video(self, key: str) -> bool:
        if any(video in self._tree.files for video in self._list_videos(key)):
            return True
        # A video counts even if no line names it, so that the camera is not silently left out.
        folder = self._metadata.root / "videos"
        return any(key in path.relative_to(folder).parts for path in self._tree.list_files_below(folder))

    def _describe_camera_without_video(self, key: str) -> str:
        description = f"the camera {key}, which has no video file"
        if videos := self._list_videos(key):
            description += f", not even {videos[0].relative_to(self._metadata.root)}"
        return description

    def _list_videos(self, key: str) -> list[Path]:
        return [line.spans[key].video for line in self._metadata.lines if key in line.spans]

    def _read_contents(self, tables_to_scan: Sequence[Path]) -> _Contents:
        """Scan these tables, and return the episodes and the layout. No earlier scan is used."""
        info = self._metadata.info
        scans = scan_tables(self._tree, tables_to_scan, has_shared_files=info.has_shared_files)
        listing = EpisodeListing(self._metadata, scans)
        entries = [self._add_source_episode(entry) for entry in listing.entries]
        copy = recognize_copy(info.features, entries, self._declared_layout, self._stated_task or self._name)

        layout = copy.layout
        if self._earlier_conversion:
            layout = self._earlier_conversion.apply_to(layout)
        layout = apply_vector_flags(layout, self._metadata, self._selection.state, self._selection.action)
        return _Contents(listing, entries, copy, layout)

    def _add_source_episode(self, entry: EpisodeEntry) -> EpisodeEntry:
        fields = {**entry.other_fields, **self._source_episodes.get(str(entry.number), {})}
        if not fields:
            return entry
        # A Parquet file may hold values that JSON lacks, such as dates. These become text.
        return replace(entry, other_fields=json.loads(json.dumps(fields, default=str)))

    def _correct_by_rows(self, unscanned: _Contents) -> _Contents:
        """Scan every table. For a selection on the Hub, scan only as many as are needed."""
        all_tables = self._metadata.tables + _list_tables(self._metadata.lines)
        has_selection = bool(self._selection.tasks) or self._selection.episodes is not None
        if not (self._tree.hub and has_selection):
            return self._read_contents(all_tables)

        contents = self._read_contents(_list_tables(self._choose_entries_to_download(unscanned)))
        if self._metadata.info.has_shared_files and contents.listing.numbers_with_wrong_rows:
            # Some rows of the selected episodes may be in any other table.
            return self._read_contents(all_tables)
        if self._selection.tasks and contents.listing.numbers_with_wrong_tasks:
            # The lines state wrong tasks, so an episode that was skipped may belong to a selected task.
            return self._read_contents(_list_tables(self._select(unscanned.entries)))
        return contents

    def _choose_entries_to_download(self, unscanned: _Contents) -> list[EpisodeEntry]:
        """Return the episodes whose tables are needed to apply `--task`.

        Only the rows tell the task for certain. But tables with images are too large to download them all.
        """
        selected = self._select(unscanned.entries)
        selectors = self._selection.tasks
        if not selectors:
            return selected
        groups = group_by_task(selected, self._find_tasks(unscanned), self._name, selectors)
        if not groups:
            all_wordings = unscanned.listing.instructions.values()
            instructions = [get_first_wording(wordings) for wordings in all_wordings]
            could_rows_match = match_instructions(instructions, selectors)
            return selected if could_rows_match else []
        has_embedded_images = len(unscanned.layout.video_features) < len(unscanned.layout.cameras)
        if has_embedded_images:
            return [entry for group in groups for entry in group.entries]
        return selected

    def _describe_changes(self) -> Iterator[str]:
        if self._kept_columns:
            names = ", ".join(self._kept_columns)
            yield f"the Arrow folder gets {names}. Make sure that this does not reveal the answer."
        contents = self._contents
        yield from contents.listing.describe_corrections()
        if contents.copy.restored_facts and not self._earlier_conversion:
            yield f"is a copy of {contents.layout.benchmark}, so it gets {contents.copy.restored_facts}."

    def _find_tasks(self, contents: _Contents) -> TasksByNumber:
        return find_tasks(self._tree, contents.copy, contents.layout, contents.entries, self._selection)

    def _select(self, entries: Iterable[EpisodeEntry]) -> list[EpisodeEntry]:
        return [entry for entry in entries if is_selected(entry, self._selection)]

    def _make_collection(self, source: Source, group: TaskGroup) -> Collection:
        selected = self._select(group.entries)
        readable = [entry for entry in selected if not entry.fault and not self._find_missing_files(entry)]
        # `--episodes` counts across all tasks, so a number that another task has is not missing.
        known_entries = self._contents.entries if selected and self._selection.episodes else group.entries
        return Collection(
            source=source,
            root=self._shown_root,
            folders=(self._metadata.root,),
            file_sets=[self._make_file_set(entry) for entry in readable],
            task_paths=group.task_paths,
            instructions=list(dict.fromkeys(text for entry in selected for text in entry.instructions)),
            label_files=self._list_label_files(),
            numbers_found={entry.number for entry in known_entries},
            problems=[*self._describe_faulty_lines(selected), *self._describe_missing_files(selected)],
            label_problems=list(self._label_problems),
            notices=[f"{self._shown_root}: {notice}" for notice in self._notices],
        )

    def _make_file_set(self, entry: EpisodeEntry) -> FileSet:
        locator = self._make_locator(entry)
        files = [*locator.tables, *locator.videos.values()]
        # The episode must be surveyed again when its metadata changes, so those files count too.
        files += [self._metadata.info_file, self._tree.files[entry.listed_in], locator.tasks_file]
        if locator.subtasks_file:
            files.append(locator.subtasks_file)
        return FileSet(tuple(files), entry.number, notes={LOCATOR_NOTE: locator})

    def _make_locator(self, entry: EpisodeEntry) -> EpisodeLocator:
        videos = self._get_selected_videos(entry)
        timelines = {
            key: self._timelines[key][video] for key, video in videos.items() if video in self._timelines[key]
        }
        wordings_by_number = self._earlier_conversion.wordings_by_number if self._earlier_conversion else {}
        return EpisodeLocator(
            layout=self._contents.layout,
            entry=entry,
            tables=tuple(self._tree.files[table] for table in entry.tables),
            tasks_file=self._metadata.tasks_file,
            is_task_index_a_position=self._contents.listing.is_task_index_a_position,
            subtasks_file=self._metadata.sidecars.get("subtasks.parquet"),
            cameras=self._cameras,
            videos={key: self._tree.files[video] for key, video in videos.items()},
            timelines=timelines,
            kept_columns=self._kept_columns,
            more_wordings=wordings_by_number.get(entry.number, Paraphrases()),
        )

    def _get_selected_videos(self, entry: EpisodeEntry) -> dict[str, Path]:
        return {key: span.video for key, span in entry.spans.items() if key in self._cameras}

    def _find_missing_files(self, entry: EpisodeEntry) -> list[Path]:
        needed = [*entry.tables, *self._get_selected_videos(entry).values()]
        return [path for path in needed if path not in self._tree.files]

    def _describe_faulty_lines(self, entries: Sequence[EpisodeEntry]) -> Iterator[Problem]:
        """Yield one problem for each fault in each file, with all the episodes that have it."""
        numbers_by_fault = defaultdict(list)
        for entry in entries:
            if entry.fault:
                numbers_by_fault[entry.listed_in, entry.fault].append(entry.number)
        advice = "Repair the metadata, or pass --skip-bad to convert the other episodes."
        for (path, cause), numbers in numbers_by_fault.items():
            yield Problem(self._tree.files[path].path, cause, f"episode {format_ranges(numbers)}", advice)

    def _describe_missing_files(self, entries: Sequence[EpisodeEntry]) -> Iterator[Problem]:
        """Yield one problem for all missing files together, if there are any."""
        incomplete = [entry for entry in entries if self._find_missing_files(entry)]
        if not incomplete:
            return
        missing = [path for entry in incomplete for path in self._find_missing_files(entry)]
        first_name = missing[0].relative_to(self._metadata.root)
        other_count = len(set(missing)) - 1
        cause = f"{first_name} is missing"
        if other_count:
            cause = f"{first_name} and {format_count(other_count, 'other file')} are missing"
        numbers = format_ranges(entry.number for entry in incomplete)
        advice = "Finish the download, or convert the rest with --episodes, --cameras or --skip-bad."
        yield Problem(self._shown_root, cause, f"episode {numbers}", advice)


def _list_tables(entries: Iterable[EpisodeEntry]) -> list[Path]:
    return [table for entry in entries for table in entry.tables]
