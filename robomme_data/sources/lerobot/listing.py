"""Correcting the list of episodes by the rows.

LeRobot reads every table in `data/`, and takes an episode's length and task from its rows. So what the
metadata says of these three is often stale, and nobody has noticed.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from robomme_data.core.columns import EPISODE_INDEX
from robomme_data.core.errors import DataError
from robomme_data.core.wording import counted, number_ranges
from robomme_data.sources.files import File
from robomme_data.sources.lerobot.metadata import Entry, Metadata, open_parquet, read_texts
from robomme_data.sources.lerobot.rows import read_episode_numbers, read_indices
from robomme_data.sources.text import first_wording
from robomme_data.sources.tree import Tree

_ROWS_A_BATCH = 1 << 18
_WHOLE_FILE = 0  # stands for the episode's number where each has a file of its own
_LISTED_TWICE = "is listed twice, in different ways"
_NO_ROWS = "names no data file, and no table has its rows"
_OTHER_ROWS = "has another length, and the last episode has no rows. So its rows may be another episode's"
_NOT_LISTED = "has a data file, but no readable line here"


@dataclass(frozen=True)
class Held:
    """One episode's rows in one table."""

    count: int
    first_index: int  # the `index` of the first row, or -1
    task_indices: tuple[int, ...]

    def followed_by(self, later: "Held") -> "Held":
        task_indices = tuple(dict.fromkeys(self.task_indices + later.task_indices))
        return Held(self.count + later.count, self.first_index, task_indices)


Scans = Mapping[Path, Mapping[int, Held]]  # by table, and then by episode


def scan_tables(tree: Tree, places: Iterable[Path], *, joins_episodes: bool) -> Scans:
    """Find out which episodes each table holds. One that cannot be read is left out: the survey names it."""
    present = sorted(set(places) & tree.files.keys())
    tree.fetch(tree.files[place] for place in present)
    scans = {}
    for piece in tree.unpacker.pieces(present, lambda place: [tree.files[place]]):
        for place in piece.ready:
            with suppress(DataError):
                scans[place] = _scan_table(tree.files[place], joins_episodes=joins_episodes)
    return scans


def _scan_table(file: File, *, joins_episodes: bool) -> dict[int, Held]:
    found: dict[int, Held] = {}
    with open_parquet(file) as parquet:
        names = [
            name for name in (EPISODE_INDEX, "index", "task_index") if name in parquet.schema_arrow.names
        ]
        for batch in parquet.iter_batches(_ROWS_A_BATCH, columns=names, use_threads=False):
            numbers = (
                read_episode_numbers(batch, file) if joins_episodes else np.full(len(batch), _WHOLE_FILE)
            )
            indices, task_indices = read_indices(batch, "index"), read_indices(batch, "task_index")
            order = np.argsort(numbers, kind="stable")
            distinct, starts = np.unique(numbers[order], return_index=True)
            for number, rows in zip(distinct.tolist(), np.split(order, starts[1:]), strict=False):
                held = Held(
                    len(rows), int(indices[rows[0]]), tuple(dict.fromkeys(task_indices[rows].tolist()))
                )
                found[number] = found[number].followed_by(held) if number in found else held
    return found


class Listing:
    """One entry for each episode, by rising number. One whose table was not scanned stays as listed."""

    def __init__(self, metadata: Metadata, scans: Scans) -> None:
        self._metadata, self._scans = metadata, scans
        self._named: dict[int, list[Entry]] = defaultdict(list)
        self._by_first_index: dict[int | None, list[Entry]] = defaultdict(list)
        self._distinct_lines: list[Entry] = []
        for line in metadata.lines:
            if line not in self._named[line.number]:
                self._named[line.number].append(line)
                self._by_first_index[line.first_index].append(line)
                self._distinct_lines.append(line)
        self._rows = self._rows_by_episode()
        # Some rows have no line of their number, and some line is left over.
        without_line = self._rows.keys() - self._named.keys()
        with_line = self._rows.keys() & self._named.keys()
        self._are_numbers_stale = bool(without_line) and len(self._distinct_lines) > len(with_line)
        self.tasks_go_by_position = self._do_tasks_go_by_position()
        self.texts = read_texts(metadata.tasks_file, "task", by_position=self.tasks_go_by_position)

        self.other_rows: list[int] = []  # episodes whose listed table holds another number of rows
        self.other_tasks: list[int] = []  # episodes whose rows have a task that is not listed for them
        self._left_out: list[int] = []
        self.entries = sorted(self._match_entries(), key=lambda entry: entry.number)

    def notices(self) -> Iterator[str]:
        info, rows = self._metadata.info, sum(entry.length for entry in self.entries)
        for noun, stated, found in (
            ("episode", info.total_episodes, len(self.entries)),
            ("row", info.total_frames, rows),
        ):
            if stated is not None and stated != found:
                yield f"meta/info.json states {counted(stated, noun)}, not {found:,}."
        for numbers, what in ((self.other_rows, "length or data file"), (self.other_tasks, "task")):
            if numbers:
                yield f"meta/ lists another {what} for episode {number_ranges(numbers)}. The rows decide."
        if self._left_out:
            numbers_left_out = number_ranges(self._left_out)
            yield f"left out what remains of episode {numbers_left_out}, which meta/info.json does not count."

    def _rows_by_episode(self) -> dict[int, dict[Path, Held]]:
        rows: dict[int, dict[Path, Held]] = defaultdict(dict)
        if self._metadata.info.joins_episodes:
            for place, scan in sorted(self._scans.items()):
                for number, held in scan.items():
                    rows[number][place] = held
            return dict(rows)
        for line in self._metadata.lines:
            for place in line.data:
                if self._scans.get(place):
                    rows[line.number][place] = self._scans[place][_WHOLE_FILE]
        return dict(rows)

    def _do_tasks_go_by_position(self) -> bool:
        """LeRobot v3.0 goes by the position in the table of tasks. Do so where its own indices do not fit."""
        if not self._metadata.info.joins_episodes:
            return False
        used = {index for own in self._rows.values() for held in own.values() for index in held.task_indices}
        file = self._metadata.tasks_file
        if used <= read_texts(file, "task").keys():
            return False
        return used <= read_texts(file, "task", by_position=True).keys()

    def _match_entries(self) -> Iterator[Entry]:
        taken: set[int] = set()  # the numbers of lines that turned out to describe another episode
        unlisted = self._unlisted_own_files()
        may_be_renumbered = self._may_rows_be_renumbered()
        for number in self._rows:
            lines = self._best_lines(number)
            if not lines:
                unlisted[number] = Entry(number, 0, (), self._metadata.listings[0], (), {}, {})
                continue
            taken.add(lines[0].number)
            entry = self._correct(replace(lines[0], number=number))
            if len(lines) > 1:
                entry = replace(entry, fault=_LISTED_TWICE)
            elif entry.length != lines[0].length and may_be_renumbered:
                entry = replace(entry, fault=_OTHER_ROWS)
            yield entry

        for number in self._named.keys() - self._rows.keys() - taken:
            line = self._named[number][0]
            is_scanned = any(place in self._scans for place in line.data)
            total = self._metadata.info.total_episodes
            if is_scanned and total is not None and number >= total:
                self._left_out.append(number)
                continue
            if is_scanned or not line.data:
                self.other_rows.append(number)
            yield line if line.data else replace(line, fault=_NO_ROWS)

        if self._do_totals_fit_the_lines():
            self._left_out += unlisted
        else:
            yield from (self._correct(entry) for entry in unlisted.values())

    def _may_rows_be_renumbered(self) -> bool:
        """Tell whether the last line has no rows, as when an episode was deleted from the tables alone."""
        last = self._named[max(self._named)][0]
        if not self._metadata.info.joins_episodes or self._are_numbers_stale or last.number in self._rows:
            return False
        return any(place in self._scans for place in last.data)

    def _best_lines(self, number: int) -> list[Entry]:
        """Find the line of an episode that has rows. Several are returned where nothing decides between them.

        LeRobot v3.0 takes the line at position `number`, whatever number that line states.
        """
        lines, named = self._distinct_lines, self._named.get(number, [])
        has_position = self._metadata.info.joins_episodes and number < len(lines)
        at_position = [lines[number]] if has_position else []
        if self._are_numbers_stale:
            starts = {held.first_index for held in self._rows[number].values()}
            candidates = [line for start in starts for line in self._by_first_index.get(start, [])]
            candidates = [line for line in candidates if self._has_its_rows(line, number)]
            if len(lines) == len(self._rows):
                candidates += [line for line in at_position if line not in candidates]
            return candidates

        def rank(line: Entry) -> tuple[bool, ...]:
            has_its_length = line.length == self._held(line, number)[1].count
            return (
                self._has_its_rows(line, number),
                line.number == number,
                has_its_length,
                line in at_position,
            )

        candidates = named + [line for line in at_position if line not in named and rank(line)[0]]
        best = max(map(rank, candidates), default=None)
        return [line for line in candidates if rank(line) == best]

    def _has_its_rows(self, line: Entry, number: int) -> bool:
        held = self._held(line, number)[1]
        return (line.first_index, line.length) == (held.first_index, held.count)

    def _held(self, line: Entry, number: int) -> tuple[tuple[Path, ...], Held]:
        """Return the tables with the episode's rows, and those rows together."""
        tables = self._rows[number]
        for place in line.data:
            if place in tables and tables[place].count == line.length:  # any other table holds a stale copy
                return (place,), tables[place]
        held, *later_parts = tables.values()
        for later in later_parts:
            held = held.followed_by(later)
        return tuple(tables), held

    def _correct(self, line: Entry) -> Entry:
        """Give an entry the tables, the length and the tasks that its rows have."""
        if line.number not in self._rows:
            return line
        tables, held = self._held(line, line.number)
        texts = [first_wording(self.texts[index]) for index in held.task_indices if index in self.texts]
        tasks = tuple(dict.fromkeys(filter(None, texts))) if texts else line.tasks
        if (tables, held.count) != (line.data, line.length):
            self.other_rows.append(line.number)
        if not set(tasks) <= set(line.tasks):
            self.other_tasks.append(line.number)
        return replace(line, data=tables, length=held.count, tasks=tasks)

    def _unlisted_own_files(self) -> dict[int, Entry]:
        """Find the episodes of a v2 dataset that have a data file and no line."""
        metadata, unlisted = self._metadata, {}
        for place in () if metadata.info.joins_episodes else metadata.data_files:
            name = re.fullmatch(r"episode_(\d{1,9})", place.stem)
            if name and int(name[1]) not in self._named:
                number = int(name[1])
                unlisted[number] = Entry(number, 0, (), metadata.listings[0], (), {}, {}, fault=_NOT_LISTED)
        return unlisted

    def _do_totals_fit_the_lines(self) -> bool:
        """If so, the dataset says twice which episodes it has, and other rows are left over from an edit."""
        info = self._metadata.info
        lengths = [lines[0].length for lines in self._named.values()]
        return (info.total_episodes, info.total_frames) == (len(lengths), sum(lengths))
