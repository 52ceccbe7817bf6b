"""Finding LeRobot datasets in a tree, and splitting each into its tasks."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from robomme_data.core import columns
from robomme_data.core.episode import Paraphrases
from robomme_data.core.errors import DataError, Problem, unknown_choice
from robomme_data.core.wording import counted, number_ranges
from robomme_data.sources.files import Role
from robomme_data.sources.lerobot import known
from robomme_data.sources.lerobot.episode import ODDITIES, Stored, execution_start, open_episode, read_rows
from robomme_data.sources.lerobot.layout import BOOKKEEPING, Layout, choose_vectors, declared_layout
from robomme_data.sources.lerobot.listing import Listing, scan_tables
from robomme_data.sources.lerobot.metadata import (
    INFO,
    SOURCE_EPISODES,
    SUBTASKS,
    Entry,
    Metadata,
    read_records,
)
from robomme_data.sources.lerobot.tasks import asks_for_any, grouped
from robomme_data.sources.lerobot.timeline import build_timelines
from robomme_data.sources.source import Collection, Episode, Location, Part, Selection, Source, TaskPath
from robomme_data.sources.text import first_wording, parse_wordings
from robomme_data.sources.tree import Tree
from robomme_data.storage.formats.demo_table import DEMO_TABLE_FILE
from robomme_data.storage.manifest import MANIFEST_FILE, DatasetInfo, read_manifest
from robomme_data.storage.paraphrases import PARAPHRASES_FILE
from robomme_data.storage.video_demos import lacks_demo_rows


class LeRobot(Source):
    suffixes = (".parquet",)
    format = "lerobot"
    is_copy = True

    def role(self, path: PurePath) -> Role | None:
        if "meta" in path.parts[-4:-1] and path.suffix in (".json", ".jsonl", ".parquet"):
            return Role.TEXT
        return Role.SIDE if path.suffix == ".mp4" and "videos" in path.parts[-4:-1] else super().role(path)

    def find(self, tree: Tree, places: Sequence[Path], selection: Selection) -> Iterator[Collection]:
        roots = dataset_roots(tree)
        named = [root for root in roots if root.name in selection.tasks]
        for root in named if {root.name for root in named} >= {*selection.tasks} and named else roots:
            yield from _Dataset(tree, root, selection).collections(self)
        above = (each for each in tree.source.parents if places and not roots)
        if outer := next((each for each in list(above)[:3] if tree.find(each / INFO)), None):
            cause = f"is only a part of the LeRobot dataset {outer}"
            raise DataError(
                Problem(tree.source, cause, advice="Name that folder, and select with --episodes.")
            )

    def episodes_in(self, part: Part) -> list[Location]:
        return [Location(part.files, part.number, part.notes["stored"].name, notes=part.notes)]

    def open(self, location: Location) -> AbstractContextManager[Episode]:
        return open_episode(location.notes["stored"])

    def open_to_verify(self, location: Location) -> AbstractContextManager[Episode]:
        return open_episode(location.notes["stored"], to_verify=True)

    def complete(self, tree: Tree, collection: Collection) -> None:
        """One notice for each oddity, since it tends to be that of every episode."""
        numbers = defaultdict(list)
        for survey in collection.episodes:
            for oddity in survey.provenance.notes[ODDITIES]:
                numbers[oddity].append(survey.location.number or 0)
        for oddity, own in numbers.items():
            collection.notices.append(f"{collection.root}: episode {number_ranges(own)}: {oddity}.")


def dataset_roots(tree: Tree) -> list[Path]:
    return sorted(place.parents[1] for place in tree.files if place.parts[-2:] == INFO.parts)


class _Dataset:
    """One folder with a `meta/info.json`."""

    def __init__(self, tree: Tree, root: Path, selection: Selection) -> None:
        self._tree, self._selection = tree, selection
        self._metadata = Metadata(tree, root)
        self._root, self._name = tree.shown(root), root.name
        self._notices: list[str] = []
        self._label_problems: list[Problem] = []
        self._source_episodes = self._read_source_episodes()
        self._own = self._read_own_manifest()
        if self._own:
            self._name = self._own.name
        self._own_wordings = self._read_own_wordings()
        self._declared = declared_layout(self._metadata, self._usable_pictures(), selection.keep)

        self._apply_rows_of(())  # so that a wrong option is found before any table is fetched
        self._cameras, self._kept = self._chosen_cameras(), self._kept_columns()
        self._apply_rows()
        self._notices += self._listing.notices()
        if self._copy.restored and not self._own:
            self._notices.append(f"is a copy of {self._layout.benchmark}, so it gets {self._copy.restored}.")
        self._timelines = build_timelines(self._entries, float(self._layout.fps))

    def _apply_rows(self) -> None:
        """Correct the metadata by every table. On the Hub, do not fetch more of them than is needed."""
        selected = list(filter(self._is_selected, self._entries))
        if self._tree.hub and (self._selection.tasks or self._selection.episodes is not None):
            self._apply_rows_of(self._entries_to_fetch(selected))
            is_misplaced = self._listing.other_rows and self._metadata.info.joins_episodes
            if not is_misplaced:
                if self._listing.other_tasks and self._selection.tasks:
                    self._apply_rows_of(selected)
                return
        self._apply_rows_of(self._metadata.lines, self._metadata.data_files)

    def _entries_to_fetch(self, selected: list[Entry]) -> list[Entry]:
        """Only the rows tell an episode's task, but tables with images are too large to fetch them all."""
        words = self._selection.tasks
        if not words:
            return selected
        groups = grouped(selected, self._tasks(), self._name, words)
        if not groups:
            texts = [first_wording(each) for each in self._listing.texts.values()]
            return selected if asks_for_any(texts, words) else []
        if len(self._layout.videos) == len(self._layout.cameras):
            return selected
        return [entry for own in groups.values() for entry in own]

    def _apply_rows_of(self, entries: Sequence[Entry], more_tables: Sequence[Path] = ()) -> None:
        """Scan the tables of these entries, and then work out the episodes and the layout anew."""
        metadata, selection = self._metadata, self._selection
        tables = [*more_tables, *(place for entry in entries for place in entry.data)]
        scans = scan_tables(self._tree, tables, joins_episodes=metadata.info.joins_episodes)
        self._listing = Listing(metadata, scans)
        self._entries = [self._with_source_episode(entry) for entry in self._listing.entries]
        self._copy = known.recognise(metadata.info.features, self._entries, self._declared)
        layout = choose_vectors(self._copy.layout, metadata, selection.state, selection.action)
        if self._own:  # it has what LeRobot's metadata has no place for
            own = self._own
            layout = replace(layout, clocks=own.rates, pairing=own.pairing, synthetic=own.synthetic)
        self._layout: Layout = layout

    def collections(self, source: Source) -> Iterator[Collection]:
        metadata, selected = self._metadata, self._selection.episodes
        tasks = self._tasks()
        groups = grouped(self._entries, tasks, self._name, self._selection.tasks)
        groups = groups or grouped(self._entries, tasks, self._name, ())  # the caller then lists the choices
        # A task that has none of the selected episodes is no fault, as long as another has.
        chosen = {paths: list(filter(self._is_selected, own)) for paths, own in groups.items()}
        is_empty = not any(chosen.values())
        for paths, own in chosen.items():
            if own or is_empty:
                yield Collection(
                    source=source,
                    root=self._root,
                    folders=(metadata.root,),
                    parts=[self._part(entry) for entry in own if self._can_open(entry)],
                    task_paths=paths,
                    instructions=list(dict.fromkeys(text for entry in own for text in entry.tasks)),
                    label_files={f"meta/{name}": file for name, file in metadata.tables.items()},
                    numbers_found={
                        each.number for each in (self._entries if own and selected else groups[paths])
                    },
                    problems=[*self._listing_problems(own), *self._missing_problems(own)],
                    label_problems=list(self._label_problems),
                    notices=[f"{self._root}: {notice}" for notice in self._notices],
                )

    def _is_selected(self, entry: Entry) -> bool:
        return self._selection.episodes is None or entry.number in self._selection.episodes

    def _tasks(self) -> dict[int, TaskPath | None]:
        entries, wanted = self._entries, set(self._selection.tasks)
        tasks = {entry.number: self._copy.task_of(entry) for entry in entries}
        if self._layout.benchmark != "RoboMME":
            return tasks
        unmask = [entry for entry in entries if tasks[entry.number] == TaskPath(known.UNMASK_TASKS[0])]
        by_block = known.unmask_tasks_by_block(unmask)
        # Else their rows tell the two apart, which must not be downloaded for the sake of another task.
        is_needed = not wanted or wanted - (
            {each.task for each in tasks.values() if each} - {*known.UNMASK_TASKS}
        )
        unsure = [
            each for each in unmask if is_needed and each.number not in by_block and self._is_selected(each)
        ]
        return tasks | by_block | dict(self._unmask_tasks(unsure))

    def _unmask_tasks(self, entries: Sequence[Entry]) -> Iterator[tuple[int, TaskPath | None]]:
        if not self._layout.demonstration:
            yield from ((entry.number, None) for entry in entries)
            return
        present = {
            entry.number: [self._tree.files[place] for place in entry.data]
            for entry in entries
            if entry.data and all(place in self._tree.files for place in entry.data)
        }
        files = [file for own in present.values() for file in own]
        self._tree.fetch(files)
        self._tree.unpacker.unpack(files)
        for number, own in present.items():
            with suppress(DataError, ValueError):  # the survey names the fault
                rows = read_rows(own, number, self._layout)
                yield number, known.unmask_task_by_video(execution_start(rows, self._layout))

    def _part(self, entry: Entry) -> Part:
        files, metadata = self._tree.files, self._metadata
        videos = {key: span.video for key, span in entry.spans.items() if key in self._cameras}
        stored = Stored(
            self._layout,
            entry,
            tuple(files[place] for place in entry.data),
            metadata.tasks_file,
            self._listing.tasks_go_by_position,
            metadata.tables.get(SUBTASKS),
            {key: files[video] for key, video in videos.items()},
            self._cameras,
            self._kept,
            {
                key: self._timelines[key, video]
                for key, video in videos.items()
                if (key, video) in self._timelines
            },
            self._own_wordings.get(entry.number, Paraphrases()),
        )
        described_by = metadata.info_file, files[entry.listed_in], stored.tasks, stored.subtasks
        own_files = (*stored.data, *stored.videos.values(), *filter(None, described_by))
        return Part(own_files, entry.number, notes={"stored": stored})

    def _can_open(self, entry: Entry) -> bool:
        return not entry.fault and not self._missing_files(entry)

    def _listing_problems(self, entries: Sequence[Entry]) -> Iterator[Problem]:
        numbers = defaultdict(list)
        for entry in entries:
            if entry.fault:
                numbers[entry.listed_in, entry.fault].append(entry.number)
        for (place, cause), own in numbers.items():
            advice = "Repair the metadata, or go on without it by --skip-bad."
            yield Problem(self._tree.files[place].path, cause, f"episode {number_ranges(own)}", advice)

    def _missing_files(self, entry: Entry) -> list[Path]:
        places = [*entry.data, *(span.video for key, span in entry.spans.items() if key in self._cameras)]
        return [place for place in places if place not in self._tree.files]

    def _missing_problems(self, entries: Sequence[Entry]) -> Iterator[Problem]:
        missing = {entry.number: places for entry in entries if (places := self._missing_files(entry))}
        if files := list(dict.fromkeys(place for places in missing.values() for place in places)):
            more = f" and {counted(len(files) - 1, 'other file')} are" if len(files) > 1 else " is"
            yield Problem(
                self._root,
                f"{files[0].relative_to(self._metadata.root)}{more} missing",
                f"episode {number_ranges(missing)}",
                "Finish the download, or go on without them by --episodes, --cameras or --skip-bad.",
            )

    def _usable_pictures(self) -> list[str]:
        """List the features that are colour cameras, and have a file in some episode."""
        metadata = self._metadata
        if not metadata.lines:
            raise DataError(
                Problem(self._root, "it lists no episode", advice="Download its meta/ folder whole.")
            )
        usable, left_out = [], []
        for key, feature in metadata.info.features.items():
            if not feature.is_picture:
                continue
            if feature.is_depth:
                left_out.append(f"{key}, which has one channel, as depth does")
            elif feature.dtype == "video" and not self._has_a_video(key):
                listed = [line.spans[key].video for line in metadata.lines if key in line.spans]
                example = f", not even {listed[0].relative_to(metadata.root)}" if listed else ""
                left_out.append(f"the camera {key}, which has no video file{example}")
            else:
                usable.append(key)
        if not usable and not left_out:
            cause = "no camera is declared: no feature has the dtype video or image"
            raise DataError(Problem(metadata.info_file.path, cause, advice="A dataset needs at least one."))
        if not usable:
            cause = f"no colour camera has any frames. It has only {'; and '.join(left_out)}"
            raise DataError(Problem(self._root, cause))
        self._notices += [f"left out {each}." for each in left_out]
        return usable

    def _has_a_video(self, key: str) -> bool:
        """A video counts even where the metadata does not lead to it, so that it is not silently lost."""
        lines, folder = self._metadata.lines, self._metadata.root / "videos"
        if any(line.spans[key].video in self._tree.files for line in lines if key in line.spans):
            return True
        return any(key in place.relative_to(folder).parts for place in self._tree.below(folder))

    def _chosen_cameras(self) -> tuple[str, ...]:
        cameras, wanted = self._layout.cameras, self._selection.cameras
        for name in set(wanted or ()) - {*cameras.values()}:
            raise unknown_choice("camera", name, cameras.values())
        return tuple(key for key, name in cameras.items() if wanted is None or name in wanted)

    def _kept_columns(self) -> tuple[str, ...]:
        layout, kept = self._layout, self._selection.keep
        ours = (columns.STATE, columns.ACTION, columns.TASK, columns.IS_VIDEO_DEMO)
        taken = (*BOOKKEEPING, *layout.state, *layout.action, *ours)
        features = self._metadata.info.features
        others = [key for key, each in features.items() if key not in taken and not each.is_picture]
        others = [key for key in others if re.fullmatch(r"[\w./-]+", key)]  # the name goes into a card
        for column in set(kept) - {*others}:
            raise unknown_choice("--keep", column, others)
        if kept:
            listed = ", ".join(sorted(kept))
            self._notices.append(f"the Arrow folder gets {listed}. Make sure that is no answer.")
        return tuple(sorted(kept))

    def _read_source_episodes(self) -> dict[str, dict[str, Any]]:
        """RoboMME-Plus keeps each episode's task and seed in a file of its own."""
        file, fields = self._metadata.tables.get(SOURCE_EPISODES), {}
        try:
            for position, row in enumerate(read_records(file) if file else ()):
                fields[str(row.pop("episode_index", position))] = row
        except DataError as error:
            self._label_problems += error.problems
        return fields

    def _with_source_episode(self, entry: Entry) -> Entry:
        fields = {**entry.fields, **self._source_episodes.get(str(entry.number), {})}
        return replace(entry, fields=json.loads(json.dumps(fields, default=str))) if fields else entry

    def _read_own_wordings(self) -> dict[int, Paraphrases]:
        """Read the wordings of each instruction, which a folder that robomme-data wrote may have."""
        file = self._tree.files.get(self._metadata.root / PARAPHRASES_FILE)
        if self._own is None or file is None:
            return {}
        try:
            return {line["episode_index"]: parse_wordings(line) for line in read_records(file)}
        except (KeyError, TypeError, ValueError) as error:
            raise DataError(Problem(file.path, f"damaged ({error})")) from error

    def _read_own_manifest(self) -> DatasetInfo | None:
        """Read what a folder that robomme-data wrote says of itself."""
        file = self._tree.files.get(self._metadata.root / MANIFEST_FILE)
        manifest = None
        if file is not None:
            self._tree.fetch([file])
            manifest = read_manifest(file.readable.parent)
        has_demo_table = self._metadata.root / DEMO_TABLE_FILE in self._tree.files  # it outlasts the manifest
        if has_demo_table or (manifest and lacks_demo_rows(manifest)):
            cause = "its rows leave out the video demonstrations, so a conversion of it would lose them"
            raise DataError(Problem(self._root, cause, advice="Convert the original source."))
        return manifest.dataset if manifest else None
