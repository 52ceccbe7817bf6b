"""Finding LeRobot datasets in a tree, and splitting each into its tasks from the metadata alone."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path, PurePath

from robomme_data.core.wording import counted, number_ranges
from robomme_data.dataset.manifest import MANIFEST_FILE, read_manifest
from robomme_data.errors import DataError, Problem, unknown_choice
from robomme_data.sources.files import Role
from robomme_data.sources.lerobot import known
from robomme_data.sources.lerobot.episode import ODDITIES, Stored, execution_start, open_episode
from robomme_data.sources.lerobot.layout import BOOKKEEPING, Layout, declared_layout
from robomme_data.sources.lerobot.metadata import (
    INFO,
    SOURCE_EPISODES,
    SUBTASKS,
    Entry,
    Metadata,
    read_records,
)
from robomme_data.sources.lerobot.tasks import grouped
from robomme_data.sources.source import Collection, Episode, Location, Part, Selection, Source, TaskPath
from robomme_data.sources.tree import Tree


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
        self._metadata = metadata = Metadata(tree, root)
        self._root, self._name = tree.shown(root), root.name
        self._notices = list(self._odd_totals())
        self._label_problems: list[Problem] = []
        metadata.entries = self._with_source_episodes()
        self._copy = known.recognise(metadata, declared_layout(metadata, self._usable_pictures()))
        self._layout = self._as_written_by_us(self._copy.layout)
        if self._copy.assumed and self._layout is self._copy.layout:
            recognised = f"recognised as a copy of {self._layout.benchmark}"
            self._notices.append(f"{self._root}: {recognised}. Assumed: {self._copy.assumed}.")
        self._cameras, self._kept = self._chosen_cameras(), self._kept_columns()
        self._joined = _joined_spans(metadata.entries, float(self._layout.fps))

    def collections(self, source: Source) -> Iterator[Collection]:
        metadata, selected = self._metadata, self._selection.episodes
        groups = grouped(metadata.entries, self._tasks(), self._name, self._selection.tasks)
        # A task that has none of the selected episodes is no fault, as long as another has.
        chosen = {paths: list(filter(self._is_selected, own)) for paths, own in groups.items()}
        is_empty = not any(chosen.values())
        for paths, own in chosen.items():
            if own or is_empty:
                yield Collection(
                    source=source,
                    root=self._root,
                    folders=(metadata.root,),
                    parts=[self._part(entry) for entry in own if not self._missing_files(entry)],
                    task_paths=paths,
                    instructions=list(dict.fromkeys(text for entry in own for text in entry.tasks)),
                    label_files={f"meta/{name}": file for name, file in metadata.tables.items()},
                    numbers_found={
                        each.number for each in (metadata.entries if own and selected else groups[paths])
                    },
                    problems=list(self._missing_problems(own)),
                    label_problems=list(self._label_problems),
                    notices=list(self._notices),
                )

    def _is_selected(self, entry: Entry) -> bool:
        return self._selection.episodes is None or entry.number in self._selection.episodes

    def _tasks(self) -> dict[int, TaskPath | None]:
        entries, wanted = self._metadata.entries, set(self._selection.tasks)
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
        present = [self._stored(entry) for entry in entries if entry.data in self._tree.files]
        self._tree.fetch(each.data for each in present)
        self._tree.unpacker.unpack(each.data for each in present)
        for each in present:
            with suppress(DataError, ValueError):  # the survey names the fault
                yield (
                    each.entry.number,
                    known.unmask_task_by_video(execution_start(each.rows(), self._layout)),
                )

    def _stored(self, entry: Entry) -> Stored:
        files, metadata = self._tree.files, self._metadata
        spans = {key: span for key, span in entry.spans.items() if key in self._cameras}
        return Stored(
            self._layout,
            entry,
            files[entry.data],
            metadata.tasks_file,
            metadata.tables.get(SUBTASKS),
            {key: files[span.video] for key, span in spans.items() if span.video in files},
            self._cameras,
            self._kept,
            {key: self._joined[entry.number, key] for key in spans if (entry.number, key) in self._joined},
        )

    def _part(self, entry: Entry) -> Part:
        stored = self._stored(entry)
        described_by = (
            self._metadata.info_file,
            self._tree.files[entry.listed_in],
            stored.tasks,
            stored.subtasks,
        )
        files = (stored.data, *stored.videos.values(), *filter(None, described_by))
        return Part(files, entry.number, notes={"stored": stored})

    def _missing_files(self, entry: Entry) -> list[Path]:
        places = [entry.data, *(span.video for key, span in entry.spans.items() if key in self._cameras)]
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
        """The features that are colour cameras, and have a file in some episode."""
        usable = []
        for key, feature in self._metadata.info.features.items():
            videos = (entry.spans[key].video for entry in self._metadata.entries)
            if not feature.is_picture:
                continue
            if feature.is_depth:
                self._notices.append(f"{self._root}: left out {key}, which has one channel, as depth does.")
            elif feature.dtype == "video" and not any(map(self._tree.files.__contains__, videos)):
                self._notices.append(f"{self._root}: left out the camera {key}, which has no video file.")
            else:
                usable.append(key)
        if not (usable and self._metadata.entries):
            cause = "no colour camera has any frames" if self._metadata.entries else "it lists no episode"
            raise DataError(
                Problem(self._root, cause, advice="Download its videos/ and meta/ folders whole.")
            )
        return usable

    def _chosen_cameras(self) -> tuple[str, ...]:
        cameras, wanted = self._layout.cameras, self._selection.cameras
        for name in set(wanted or ()) - {*cameras.values()}:
            raise unknown_choice("camera", name, cameras.values())
        return tuple(key for key, name in cameras.items() if wanted is None or name in wanted)

    def _kept_columns(self) -> tuple[str, ...]:
        layout, kept = self._layout, self._selection.keep
        taken = (
            *BOOKKEEPING,
            layout.state,
            layout.action,
            layout.demonstration,
            "task",
            "action",
            "is_video_demo",
        )
        features = self._metadata.info.features
        others = [key for key, each in features.items() if key not in taken and not each.is_picture]
        others = [key for key in others if re.fullmatch(r"[\w./-]+", key)]  # the name goes into a card
        for column in set(kept) - {*others}:
            raise unknown_choice("--keep", column, others)
        if kept:
            listed = ", ".join(sorted(kept))
            self._notices.append(
                f"{self._root}: the Arrow folder gets {listed}. Make sure that is no answer."
            )
        return tuple(sorted(kept))

    def _odd_totals(self) -> Iterator[str]:
        info, entries = self._metadata.info, self._metadata.entries
        stated = (
            (info.total_episodes, len(entries)),
            (info.total_frames, sum(each.length for each in entries)),
        )
        for noun, (total, listed) in zip(("episode", "row"), stated, strict=True):
            if total not in (None, listed):
                yield f"{self._root}: meta/info.json states {counted(total or 0, noun)}, not {listed:,}."
        listed_files = {entry.data for entry in entries}
        tables = (
            place for place in self._tree.below(self._metadata.root / "data") if place.suffix == ".parquet"
        )
        if unlisted := [place for place in tables if place not in listed_files]:
            count, first = counted(len(unlisted), "data file"), unlisted[0].name
            yield f"{self._root}: left out {count} for which meta/ lists no episode, such as {first}."

    def _with_source_episodes(self) -> list[Entry]:
        """RoboMME-Plus keeps each episode's task and seed in a file of its own."""
        file, fields = self._metadata.tables.get(SOURCE_EPISODES), {}
        try:
            for position, row in enumerate(read_records(file) if file else ()):
                fields[str(row.pop("episode_index", position))] = row
        except DataError as error:
            self._label_problems += error.problems
        merged = ({**each.fields, **fields.get(str(each.number), {})} for each in self._metadata.entries)
        return [
            replace(entry, fields=json.loads(json.dumps(own, default=str))) if own else entry
            for entry, own in zip(self._metadata.entries, merged, strict=True)
        ]

    def _as_written_by_us(self, layout: Layout) -> Layout:
        """The manifest of a folder of our own has what LeRobot's metadata has no place for."""
        if file := self._tree.files.get(self._metadata.root / MANIFEST_FILE):
            self._tree.fetch([file])
        if not (file and (manifest := read_manifest(file.readable.parent))):
            return layout
        info, self._name = manifest.dataset, manifest.dataset.name
        return replace(layout, clocks=info.rates, pairing=info.pairing, synthetic=info.synthetic)


def _joined_spans(entries: Sequence[Entry], fps: float) -> Mapping[tuple[int, str], tuple[float, bool]]:
    """`Stored.joined`, by episode and feature."""
    by_video = defaultdict(list)
    for entry in entries:
        for key, span in entry.spans.items():
            by_video[key, span.video].append((span.start, span.stop or 0, entry.number))
    found: dict[tuple[int, str], tuple[float, bool]] = {}
    for (key, _), spans in by_video.items():
        pairs = pairwise(sorted(spans))
        overlapping = {each[2] for pair in pairs if (pair[0][1] - pair[1][0]) * fps > 0.5 for each in pair}
        last_stop = max(stop for _, stop, _ in spans)
        found |= {
            (number, key): (last_stop, number in overlapping) for _, _, number in spans if len(spans) > 1
        }
    return found
