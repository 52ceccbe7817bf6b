"""Read what the `meta/` folder of a LeRobot dataset says about its episodes and their files.

A *line* is one record of `meta/episodes.jsonl` (v2) or of a table in `meta/episodes/` (v3.0). LeRobot
calls the instruction of an episode its "task".
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import format_excerpt
from robomme_data.sources.files import File
from robomme_data.sources.lerobot.info import INFO_FILE, as_list, read_info
from robomme_data.sources.lerobot.records import parse_number, parse_whole_number, read_records
from robomme_data.sources.text import get_first_wording, parse_free_text
from robomme_data.sources.tree import Tree

_STATISTICS_FILE = re.compile(r"(episodes_|relative_)?stats[._]")
_STANDARD_KEY = re.compile(r"(data|videos|stats|meta)/|(episode_index|tasks|length|dataset_(from|to)_index)$")
# For example "{video_key}" or "{file_index:03d}".
_PLACEHOLDER = re.compile(r"\{(?P<name>\w+)(?::0?(?P<digits>\d)d)?\}")


@dataclass(frozen=True)
class VideoSpan:
    """The part of a video that shows one episode, in seconds. `stop` is None if the metadata has none."""

    video: Path
    start: float = 0
    stop: float | None = None


@dataclass(frozen=True)
class EpisodeEntry:
    """One episode, as its line describes it. `EpisodeListing` corrects it by the rows.

    Attributes:
        number: Its `episode_index`.
        listed_in: The file that has its line.
        length: The number of its rows.
        instructions: The different texts of its rows.
        tables: The Parquet files that have its rows.
        spans: Its span in a video, by feature. A feature is missing if the line does not give its span.
        other_fields: Everything else that is known about it, such as a scene seed.
        first_index: The value of the column `index` in its first row.
        fault: Why it cannot be converted, or "" if it can.
    """

    number: int
    listed_in: Path
    length: int = 0
    instructions: tuple[str, ...] = ()
    tables: tuple[Path, ...] = ()
    spans: Mapping[str, VideoSpan] = field(default_factory=dict)
    other_fields: Mapping[str, Any] = field(default_factory=dict)
    first_index: int | None = None
    fault: str = ""


class LeRobotMetadata:
    """The content of one `meta/` folder. Only its small files are downloaded. All paths are tree paths.

    Attributes:
        root: The folder of the dataset.
        info: The content of `info_file`.
        tasks_file: The table of instructions.
        listing_files: The files that have the lines.
        sidecars: The other files directly in `meta/` by name, with `tasks_file` and without the statistics.
        tables: Every Parquet file in `data/`, whether a line names it or not.
        lines: One entry for each line, in the listed order, repeats included.
    """

    def __init__(self, tree: Tree, root: Path) -> None:
        self.root = root
        self.info_file = tree.files[root / INFO_FILE]
        tree.fetch([self.info_file])
        self.info = read_info(self.info_file)

        self.listing_files = self._find_listing_files(tree)
        self.sidecars = _find_sidecars(tree, root / "meta")
        tasks_name = "tasks.parquet" if self.info.has_shared_files else "tasks.jsonl"
        if tasks_name not in self.sidecars:
            raise self._make_missing_file_error(tree, tasks_name)
        self.tasks_file = self.sidecars[tasks_name]
        self.tables = _find_parquet_files(tree, root / "data")

        tree.fetch([*self.sidecars.values(), *(tree.files[path] for path in self.listing_files)])
        self.lines = self._read_lines(tree)

    def _find_listing_files(self, tree: Tree) -> list[Path]:
        if self.info.has_shared_files:
            paths = _find_parquet_files(tree, self.root / "meta/episodes")
            if not paths:
                raise self._make_missing_file_error(tree, "episodes/")
            return paths
        path = self.root / "meta/episodes.jsonl"
        if path not in tree.files:
            raise self._make_missing_file_error(tree, path.name)
        return [path]

    def _make_missing_file_error(self, tree: Tree, name: str) -> DataError:
        advice = "Download the whole meta/ folder. If you wrote this dataset, call its finalize()."
        return DataError(Problem(tree.get_display_path(self.root) / "meta", f"has no {name}", advice=advice))

    def _read_lines(self, tree: Tree) -> list[EpisodeEntry]:
        lines: list[EpisodeEntry] = []
        for path in self.listing_files:
            for record in read_records(tree.files[path]):
                number = parse_whole_number(record.get("episode_index"))
                if number is None and self.info.has_shared_files:
                    number = len(lines)  # LeRobot v3.0 itself uses only the position of a line.
                if number is not None:
                    lines.append(self._parse_line(record, number, path))
        return lines

    def _parse_line(self, record: Mapping[str, Any], number: int, listed_in: Path) -> EpisodeEntry:
        """Return the entry of one line. A bad value is left out, so that only this episode fails."""
        table_values = self._read_path_values(record, number, "data")
        tables = () if table_values is None else (self._fill_path_template("data_path", table_values),)
        spans = {}
        for key, feature in self.info.features.items():
            span = self._parse_span(record, number, key) if feature.dtype == "video" else None
            if span is not None:
                spans[key] = span
        return EpisodeEntry(
            number=number,
            listed_in=listed_in,
            length=parse_whole_number(record.get("length")) or 0,
            instructions=_parse_instructions(record.get("tasks")),
            tables=tables,
            spans=spans,
            other_fields={key: value for key, value in record.items() if not _STANDARD_KEY.match(key)},
            first_index=parse_whole_number(record.get("dataset_from_index")),
        )

    def _parse_span(self, record: Mapping[str, Any], number: int, key: str) -> VideoSpan | None:
        values = self._read_path_values(record, number, f"videos/{key}")
        if values is None:
            return None
        video = self._fill_path_template("video_path", {**values, "video_key": key})
        if not self.info.has_shared_files:
            return VideoSpan(video)
        start = parse_number(record.get(f"videos/{key}/from_timestamp"))
        stop = parse_number(record.get(f"videos/{key}/to_timestamp"))
        return None if start is None else VideoSpan(video, start, stop)

    def _read_path_values(self, record: Mapping[str, Any], number: int, prefix: str) -> dict[str, int] | None:
        """Return the numbers for a path template, or None if the line lacks one of them."""
        values = {"episode_index": number, "episode_chunk": number // self.info.chunks_size}
        if self.info.has_shared_files:
            for name in ("chunk_index", "file_index"):
                value = parse_whole_number(record.get(f"{prefix}/{name}"))
                if value is None:
                    return None
                values[name] = value
        return values

    def _fill_path_template(self, key: str, values: Mapping[str, object]) -> Path:
        """Fill in a template of `info.json`, such as `data/chunk-{chunk_index:03d}/file-0.parquet`."""

        def fill_placeholder(match: re.Match[str]) -> str:
            value = values.get(match["name"], match.group())
            return str(value).zfill(int(match["digits"] or 0))

        # `str.format` is not used, because it would let a template read the attributes of Python objects.
        template = getattr(self.info, key) or ""
        path = _PLACEHOLDER.sub(fill_placeholder, template)
        if not path or "{" in path:
            names = ", ".join(f"{{{name}}}" for name in values)
            version = self.info.codebase_version
            shown = format_excerpt(template, 120)
            cause = f"{shown} is not a path template of LeRobot {version}, which has {names}"
            raise DataError(Problem(self.info_file.path, cause, key))
        if _may_point_outside(path):
            cause = f"leads outside the dataset's folder, to {format_excerpt(path)}"
            raise DataError(Problem(self.info_file.path, cause, key))
        return self.root / path


def _find_sidecars(tree: Tree, meta_folder: Path) -> dict[str, File]:
    sidecars = {}
    for path in tree.list_folder(meta_folder):
        is_left_out = path.name in (INFO_FILE.name, "episodes.jsonl") or _STATISTICS_FILE.match(path.name)
        if path in tree.files and not is_left_out:
            sidecars[path.name] = tree.files[path]
    return sidecars


def _find_parquet_files(tree: Tree, folder: Path) -> list[Path]:
    return [path for path in tree.list_files_below(folder) if path.suffix == ".parquet"]


def _may_point_outside(path: str) -> bool:
    # A backslash or a colon would point to another folder or drive on Windows.
    has_unsafe_character = any(character in path for character in "\\:\0")
    return has_unsafe_character or path.startswith("/") or ".." in path.split("/")


def _parse_instructions(value: Any) -> tuple[str, ...]:
    instructions = []
    for item in as_list(value):
        with suppress(ValueError):
            instructions.append(get_first_wording(parse_free_text(item)))
    return tuple(dict.fromkeys(text for text in instructions if text))
