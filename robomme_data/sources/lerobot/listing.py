"""Match the lines in `meta/` with the rows in `data/`, and correct the lines by the rows.

A *line* is what `meta/` states about one episode, and a *row* is one step. LeRobot reads every table in
`data/`, and takes the length and the instruction of an episode from its rows. So a line may state a wrong
table, length or instruction without anyone noticing.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from robomme_data.core.wording import format_count, format_ranges
from robomme_data.sources.lerobot.metadata import EpisodeEntry, LeRobotMetadata
from robomme_data.sources.lerobot.records import read_texts
from robomme_data.sources.lerobot.scanning import WHOLE_TABLE, RowSummary, TableScan
from robomme_data.sources.text import get_first_wording

_LISTED_TWICE = "is listed twice, in different ways"
_NO_ROWS = "names no data file, and no table has its rows"
_RENUMBERED = "has another length, and the last episode has no rows. So its rows may be another episode's"
_NOT_LISTED = "has a data file, but no readable line here"


class _LineFit(NamedTuple):
    """How well a line fits the rows of an episode. In a comparison, an earlier field counts more."""

    has_same_range: bool
    has_same_number: bool
    has_same_length: bool
    is_at_same_position: bool


class EpisodeListing:
    """The episodes of a dataset, corrected by the tables that were scanned. The others stay as listed.

    Attributes:
        entries: One entry for each episode, sorted by number.
        instructions: The wordings of the instruction for each `task_index`.
        is_task_index_a_position: Whether a `task_index` is a position in the table of tasks.
        numbers_with_wrong_rows: The episodes whose line states a wrong length or a wrong table.
        numbers_with_wrong_tasks: The episodes whose rows have an instruction that their line lacks.
    """

    def __init__(self, metadata: LeRobotMetadata, scans: Mapping[Path, TableScan]) -> None:
        self._metadata = metadata
        self._info = metadata.info
        self._scans = scans

        self._lines: list[EpisodeEntry] = []  # Exact repeats are left out.
        self._lines_by_number: dict[int, list[EpisodeEntry]] = defaultdict(list)
        self._lines_by_first_index: dict[int | None, list[EpisodeEntry]] = defaultdict(list)
        for line in metadata.lines:
            if line not in self._lines_by_number[line.number]:
                self._lines.append(line)
                self._lines_by_number[line.number].append(line)
                self._lines_by_first_index[line.first_index].append(line)

        self._rows_by_number = self._collect_rows()
        self._are_line_numbers_stale = self._detect_stale_line_numbers()
        self.is_task_index_a_position = self._detect_positional_task_indices()
        self.instructions = read_texts(metadata.tasks_file, "task", by_position=self.is_task_index_a_position)

        self.numbers_with_wrong_rows: list[int] = []
        self.numbers_with_wrong_tasks: list[int] = []
        self._left_out: list[int] = []
        self.entries = sorted(self._match_lines_with_rows(), key=lambda entry: entry.number)

    def describe_corrections(self) -> Iterator[str]:
        """Yield a notice for each way in which the metadata was wrong."""
        episode_count = len(self.entries)
        if self._info.total_episodes not in (None, episode_count):
            stated = format_count(self._info.total_episodes or 0, "episode")
            yield f"meta/info.json states {stated}, not {episode_count:,}."
        row_count = sum(entry.length for entry in self.entries)
        if self._info.total_frames not in (None, row_count):
            stated = format_count(self._info.total_frames or 0, "row")
            yield f"meta/info.json states {stated}, not {row_count:,}."
        if self.numbers_with_wrong_rows:
            numbers = format_ranges(self.numbers_with_wrong_rows)
            yield f"meta/ lists another length or data file for episode {numbers}. The rows decide."
        if self.numbers_with_wrong_tasks:
            numbers = format_ranges(self.numbers_with_wrong_tasks)
            yield f"meta/ lists another task for episode {numbers}. The rows decide."
        if self._left_out:
            numbers = format_ranges(self._left_out)
            yield f"left out what remains of episode {numbers}, which meta/info.json does not count."

    def _collect_rows(self) -> dict[int, dict[Path, RowSummary]]:
        """Return the rows of each episode, by its number and then by table."""
        rows: dict[int, dict[Path, RowSummary]] = defaultdict(dict)
        if self._info.has_shared_files:
            for table in sorted(self._scans):
                for number, summary in self._scans[table].items():
                    rows[number][table] = summary
        else:
            for line in self._metadata.lines:
                for table in line.tables:
                    if self._scans.get(table):
                        rows[line.number][table] = self._scans[table][WHOLE_TABLE]
        return dict(rows)

    def _detect_stale_line_numbers(self) -> bool:
        """Return whether some rows have no line with their number, while some line has no rows."""
        without_line = self._rows_by_number.keys() - self._lines_by_number.keys()
        with_line = self._rows_by_number.keys() & self._lines_by_number.keys()
        return len(without_line) > 0 and len(self._lines) > len(with_line)

    def _detect_positional_task_indices(self) -> bool:
        """Return whether only the positions in the table of tasks fit the rows, and not its stated indices.

        LeRobot v3.0 itself always uses the positions.
        """
        if not self._info.has_shared_files:
            return False
        used_indices: set[int] = set()
        for rows_by_table in self._rows_by_number.values():
            for summary in rows_by_table.values():
                used_indices.update(summary.task_indices)
        file = self._metadata.tasks_file
        if used_indices <= read_texts(file, "task").keys():
            return False
        return used_indices <= read_texts(file, "task", by_position=True).keys()

    def _match_lines_with_rows(self) -> Iterator[EpisodeEntry]:
        may_be_renumbered = self._may_rows_be_renumbered()
        unlisted = self._find_unlisted_v2_tables()
        used_line_numbers = set()
        for number in self._rows_by_number:
            lines = self._find_best_lines(number)
            if lines:
                used_line_numbers.add(lines[0].number)
                yield self._make_entry(number, lines, may_be_renumbered=may_be_renumbered)
            else:
                unlisted[number] = EpisodeEntry(number, self._metadata.listing_files[0])

        numbers_without_rows = self._lines_by_number.keys() - self._rows_by_number.keys()
        for number in numbers_without_rows - used_line_numbers:
            if entry := self._make_entry_without_rows(self._lines_by_number[number][0]):
                yield entry

        # If the totals agree with the lines, two places in `meta/` list the same episodes. Rows without a
        # line are then remains of an edit.
        if self._do_totals_fit_the_lines():
            self._left_out.extend(unlisted)
        else:
            yield from (self._correct(entry) for entry in unlisted.values())

    def _make_entry(self, number: int, lines: list[EpisodeEntry], *, may_be_renumbered: bool) -> EpisodeEntry:
        """Return the entry of an episode that has rows, from the lines that fit those rows best."""
        line = lines[0]
        entry = self._correct(replace(line, number=number))
        if len(lines) > 1:
            return replace(entry, fault=_LISTED_TWICE)
        if may_be_renumbered and entry.length != line.length:
            return replace(entry, fault=_RENUMBERED)
        return entry

    def _make_entry_without_rows(self, line: EpisodeEntry) -> EpisodeEntry | None:
        """Return the entry of a line for which no rows were found, or None if the episode was deleted."""
        total = self._info.total_episodes
        is_beyond_total = total is not None and line.number >= total
        if self._is_scanned(line) and is_beyond_total:
            self._left_out.append(line.number)
            return None
        if self._is_scanned(line) or not line.tables:
            self.numbers_with_wrong_rows.append(line.number)
        return line if line.tables else replace(line, fault=_NO_ROWS)

    def _may_rows_be_renumbered(self) -> bool:
        """Return whether the last line has no rows.

        That happens if a script deletes an episode and renumbers the later rows, but does not edit the lines.
        """
        if not self._info.has_shared_files or self._are_line_numbers_stale:
            return False
        last_line = self._lines_by_number[max(self._lines_by_number)][0]
        return self._is_scanned(last_line) and last_line.number not in self._rows_by_number

    def _is_scanned(self, line: EpisodeEntry) -> bool:
        return any(table in self._scans for table in line.tables)

    def _find_best_lines(self, number: int) -> list[EpisodeEntry]:
        """Return the line of an episode that has rows. Return several if nothing decides between them."""
        if self._are_line_numbers_stale:
            return self._find_lines_by_range(number)

        candidates = list(self._lines_by_number.get(number, []))
        positional = self._get_line_at_position(number)
        if positional and positional not in candidates and self._has_same_range(positional, number):
            candidates.append(positional)
        best_fit = max((self._measure_fit(line, number) for line in candidates), default=None)
        return [line for line in candidates if self._measure_fit(line, number) == best_fit]

    def _find_lines_by_range(self, number: int) -> list[EpisodeEntry]:
        """Return the lines that may describe an episode, whatever number they state."""
        first_indices = {summary.first_index for summary in self._rows_by_number[number].values()}
        candidates = []
        for first_index in first_indices:
            lines = self._lines_by_first_index.get(first_index, [])
            candidates += [line for line in lines if self._has_same_range(line, number)]

        positional = self._get_line_at_position(number)
        has_one_line_per_episode = len(self._lines) == len(self._rows_by_number)
        if positional and has_one_line_per_episode and positional not in candidates:
            candidates.append(positional)
        return candidates

    def _get_line_at_position(self, number: int) -> EpisodeEntry | None:
        """Return the line that LeRobot v3.0 uses for an episode. It ignores the number that a line states."""
        if self._info.has_shared_files and number < len(self._lines):
            return self._lines[number]
        return None

    def _measure_fit(self, line: EpisodeEntry, number: int) -> _LineFit:
        return _LineFit(
            has_same_range=self._has_same_range(line, number),
            has_same_number=line.number == number,
            has_same_length=line.length == self._summarize_rows(line, number).count,
            is_at_same_position=line == self._get_line_at_position(number),
        )

    def _has_same_range(self, line: EpisodeEntry, number: int) -> bool:
        """Return whether a line states the first `index` and the length that the episode's rows have."""
        rows = self._summarize_rows(line, number)
        return line.first_index == rows.first_index and line.length == rows.count

    def _choose_tables(self, line: EpisodeEntry, number: int) -> tuple[Path, ...]:
        """Return the tables from which to read the rows of an episode, if `line` is its line."""
        rows_by_table = self._rows_by_number[number]
        for table in line.tables:
            if table in rows_by_table and rows_by_table[table].count == line.length:
                return (table,)  # The episode is complete here, so any other table has only an old copy.
        return tuple(rows_by_table)

    def _summarize_rows(self, line: EpisodeEntry, number: int) -> RowSummary:
        summaries = [self._rows_by_number[number][table] for table in self._choose_tables(line, number)]
        return reduce(RowSummary.join, summaries)

    def _correct(self, line: EpisodeEntry) -> EpisodeEntry:
        """Return an entry with the tables, the length and the instructions that the episode's rows have."""
        if line.number not in self._rows_by_number:
            return line
        tables = self._choose_tables(line, line.number)
        rows = self._summarize_rows(line, line.number)
        known_indices = [index for index in rows.task_indices if index in self.instructions]
        instructions = line.instructions
        if known_indices:
            texts = [get_first_wording(self.instructions[index]) for index in known_indices]
            instructions = tuple(dict.fromkeys(text for text in texts if text))

        if tables != line.tables or rows.count != line.length:
            self.numbers_with_wrong_rows.append(line.number)
        if not set(instructions) <= set(line.instructions):
            self.numbers_with_wrong_tasks.append(line.number)
        return replace(line, tables=tables, length=rows.count, instructions=instructions)

    def _find_unlisted_v2_tables(self) -> dict[int, EpisodeEntry]:
        """Return an entry for each file like `episode_000007.parquet` whose episode has no line."""
        if self._info.has_shared_files:
            return {}
        unlisted = {}
        for table in self._metadata.tables:
            if match := re.fullmatch(r"episode_(?P<number>\d{1,9})", table.stem):
                number = int(match["number"])
                if number not in self._lines_by_number:
                    unlisted[number] = EpisodeEntry(
                        number, self._metadata.listing_files[0], fault=_NOT_LISTED
                    )
        return unlisted

    def _do_totals_fit_the_lines(self) -> bool:
        lengths = [lines[0].length for lines in self._lines_by_number.values()]
        return self._info.total_episodes == len(lengths) and self._info.total_frames == sum(lengths)
