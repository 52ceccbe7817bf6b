"""What a LeRobot dataset's `meta/` folder says: its features, its episodes and where their files lie."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from math import prod
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.core.clocks import exact
from robomme_data.core.episode import Paraphrases
from robomme_data.core.errors import DataError, Problem, invalid_fields
from robomme_data.core.wording import excerpt
from robomme_data.sources.files import File, lfs_pointer_problem
from robomme_data.sources.text import first_wording, parse_free_text, read_json, read_json_lines
from robomme_data.sources.tree import Tree

INFO = PurePosixPath("meta/info.json")
SUBTASKS, SOURCE_EPISODES = "subtasks.parquet", "source_episodes.json"

_VERSIONS = ("v2.0", "v2.1", "v3.0")
_STATISTICS = re.compile(r"(episodes_|relative_)?stats[._]")
_PLACEHOLDER = re.compile(r"\{(\w+)(?::0?(\d)d)?\}")
_OWN_KEYS = re.compile(r"(data|videos|stats|meta)/|(episode_index|tasks|length|dataset_(from|to)_index)$")
_LARGEST_NUMBER = 1e12
_MAX_TABLE_ROWS = 20_000_000  # in one file; RoboTwin's whole copy has 6 million
_MAX_RECORDS = 2_000_000  # in one table of meta/

_texts = BoundedCache[dict[int, Paraphrases]](4)


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [] if value is None else [value]


class Feature(BaseModel):
    dtype: str
    shape: Annotated[tuple[int | None, ...], BeforeValidator(_as_list)] = ()
    names: Any = None
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None  # as early releases called `info`

    @property
    def width(self) -> int:
        return prod(side or 0 for side in self.shape)

    @property
    def is_picture(self) -> bool:
        return self.dtype in ("video", "image")

    @property
    def is_depth(self) -> bool:
        details = {**(self.video_info or {}), **(self.info or {})}
        has_one_channel = len(self.shape) == 2 or 1 in (*self.shape[:1], *self.shape[2:])
        return bool(details.get("video.is_depth_map") or details.get("is_depth_map") or has_one_channel)


class Info(BaseModel):
    codebase_version: str
    fps: Annotated[float, Field(ge=0.01, le=1000)]
    features: dict[str, Feature]
    data_path: str
    video_path: str | None = None
    robot_type: Any = None
    chunks_size: Annotated[int, Field(gt=0)] = 1000
    total_episodes: int | None = None
    total_frames: int | None = None

    @property
    def rate(self) -> Fraction:
        return exact("fps", self.fps)

    @property
    def joins_episodes(self) -> bool:
        """Whether one file may hold several."""
        return self.codebase_version == "v3.0"


@dataclass(frozen=True)
class Span:
    """An episode's part of a video, in seconds."""

    video: Path
    start: float = 0
    stop: float | None = None  # None where the metadata does not say


@dataclass(frozen=True)
class Entry:
    """One episode, as a line of the metadata lists it or as its rows correct that."""

    number: int
    length: int
    tasks: tuple[str, ...]
    listed_in: Path
    data: tuple[Path, ...]  # the tables with its rows
    spans: Mapping[str, Span]  # by feature; without those of which the line gives no place
    fields: Mapping[str, Any]  # all else that is said of it, such as a seed
    first_index: int | None = None  # the `index` of its first row
    fault: str = ""  # why it cannot be converted


class Metadata:
    """Paths are places in the tree. Reading it fetches the small files of `meta/`, and no other."""

    def __init__(self, tree: Tree, root: Path) -> None:
        self.root = root
        files = {
            place.name: tree.files[place]
            for place in tree.within(root / "meta")
            if place in tree.files and not _STATISTICS.match(place.name)
        }
        tree.fetch([files[INFO.name]])
        self.info_file = files.pop(INFO.name)
        self.info = _read_info(self.info_file)
        extension = "parquet" if self.info.joins_episodes else "jsonl"
        listings = [root / "meta/episodes.jsonl"] if files.pop("episodes.jsonl", None) else []
        if self.info.joins_episodes:
            listings = [each for each in tree.below(root / "meta/episodes") if each.suffix == ".parquet"]
        if not listings or f"tasks.{extension}" not in files:
            name = f"tasks.{extension}" if listings else f"episodes{'/' * self.info.joins_episodes}"
            advice = "Download the whole meta/ folder. If you wrote this dataset, call its finalize()."
            raise DataError(Problem(tree.shown(root) / "meta", f"has no {name}", advice=advice))
        self.listings = listings
        self.tasks_file = files[f"tasks.{extension}"]
        self.tables = files  # by name: those that no policy column is made from, and the tasks
        self.data_files = [each for each in tree.below(root / "data") if each.suffix == ".parquet"]
        tree.fetch([*files.values(), *map(tree.files.__getitem__, listings)])
        self.lines: list[Entry] = []  # in the order listed, with any repeats
        for place in listings:
            for row in read_records(tree.files[place]):
                number = _whole_number(row.get("episode_index"))
                if number is None and self.info.joins_episodes:
                    number = len(self.lines)  # LeRobot v3.0 goes by the position alone
                if number is not None:
                    self.lines.append(self._read_line(row, number, place))

    def _read_line(self, row: Mapping[str, Any], number: int, listed_in: Path) -> Entry:
        """A value that is missing or makes no sense is left out. It costs at most this episode."""
        numbers = {"episode_index": number, "episode_chunk": number // self.info.chunks_size}
        slot = self._slot(row, "data")
        data = () if slot is None else (self._place("data_path", numbers | slot),)
        spans = {}
        for key, feature in self.info.features.items():
            span = self._span(row, key, numbers) if feature.dtype == "video" else None
            if span is not None:
                spans[key] = span
        return Entry(
            number,
            _whole_number(row.get("length")) or 0,
            _listed_tasks(row.get("tasks")),
            listed_in,
            data,
            spans,
            {key: value for key, value in row.items() if not _OWN_KEYS.match(key)},
            _whole_number(row.get("dataset_from_index")),
        )

    def _span(self, row: Mapping[str, Any], key: str, numbers: Mapping[str, int]) -> Span | None:
        slot = self._slot(row, f"videos/{key}")
        if slot is None:
            return None
        video = self._place("video_path", {**numbers, **slot, "video_key": key})
        if not self.info.joins_episodes:
            return Span(video)
        start = _number(row.get(f"videos/{key}/from_timestamp"))
        if start is None:
            return None
        return Span(video, start, _number(row.get(f"videos/{key}/to_timestamp")))

    def _slot(self, row: Mapping[str, Any], prefix: str) -> dict[str, int] | None:
        """Return the numbers that a v3.0 path is made from, or None where one is missing."""
        slot = {}
        for name in ("chunk_index", "file_index") if self.info.joins_episodes else ():
            number = _whole_number(row.get(f"{prefix}/{name}"))
            if number is None:
                return None
            slot[name] = number
        return slot

    def _place(self, key: str, values: Mapping[str, object]) -> Path:
        """Fill in a path template. With `str.format`, a template could reach into objects."""
        template = getattr(self.info, key) or ""
        path = _PLACEHOLDER.sub(
            lambda found: str(values.get(found[1], found[0])).zfill(int(found[2] or 0)), template
        )
        if not path or "{" in path:
            names = ", ".join(f"{{{name}}}" for name in values)
            version = self.info.codebase_version
            cause = f"{excerpt(template, 120)} is not a path template of LeRobot {version}, which has {names}"
        elif path.startswith("/") or re.search(r"(^|/)\.\.(/|$)|[\\:\0]", path):
            cause = f"leads outside the dataset's folder, to {excerpt(path)}"
        else:
            return self.root / path
        raise DataError(Problem(self.info_file.path, cause, key))


def _number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if abs(number) < _LARGEST_NUMBER else None  # NaN fails this too


def _whole_number(value: Any) -> int | None:
    number = _number(value)
    return int(number) if number is not None and number >= 0 and number.is_integer() else None


def _listed_tasks(value: Any) -> tuple[str, ...]:
    texts = []
    for each in _as_list(value):
        with suppress(ValueError):
            texts.append(first_wording(parse_free_text(each)))
    return tuple(dict.fromkeys(filter(None, texts)))


def _read_info(file: File) -> Info:
    with file.reading() as path:
        content = read_json(path, dict)
    if (version := content.get("codebase_version")) not in _VERSIONS:
        cause, advice = (
            f"is {excerpt(version)}, and not {', '.join(_VERSIONS)}",
            "Convert it with LeRobot first.",
        )
        raise DataError(Problem(file.path, cause, "codebase_version", advice))
    if (storage := content.get("storage_format")) not in (None, "lerobot"):
        cause = f"is {excerpt(storage)}, and only Parquet and MP4 files are read"
        raise DataError(Problem(file.path, cause, "storage_format"))
    try:
        return Info.model_validate(content)
    except ValidationError as error:
        raise invalid_fields(file.path, error) from error


def read_records(file: File) -> Sequence[dict[str, Any]]:
    """The rows of a Parquet, JSON Lines or JSON file, less LeRobot's statistics."""
    if file.path.suffix == ".parquet":
        with open_parquet(file, max_rows=_MAX_RECORDS) as parquet:
            names = [name for name in parquet.schema_arrow.names if not name.startswith("stats/")]
            rows: list[Any] = parquet.read(names, use_threads=False).to_pylist()
        return rows
    with file.reading() as path:
        rows = read_json_lines(path) if file.path.suffix == ".jsonl" else read_json(path, list)
    if odd := [row for row in rows if not isinstance(row, dict)]:
        raise DataError(Problem(file.path, f"holds {excerpt(odd[0])} where an object should be"))
    return rows


def read_texts(file: File, name: str, *, by_position: bool = False) -> Mapping[int, Paraphrases]:
    """Read the table of tasks or of subtasks. An index that has no text, or two, is left out."""
    key = file.readable, file.state, by_position
    return _texts.get(key, lambda: _read_texts(file, name, by_position=by_position))


def _read_texts(file: File, name: str, *, by_position: bool) -> dict[int, Paraphrases]:
    found: dict[int, set[Paraphrases]] = defaultdict(set)
    for position, row in enumerate(read_records(file)):
        text = row.get(name, row.get("__index_level_0__"))  # pandas may have stored it as its unnamed index
        index = position if by_position else _whole_number(row.get(f"{name}_index", position))
        if index is not None and text is not None:
            with suppress(ValueError):
                found[index].add(parse_free_text(text))
    return {index: texts.pop() for index, texts in found.items() if len(texts) == 1}


@contextmanager
def open_parquet(file: File, key: str = "", max_rows: int = _MAX_TABLE_ROWS) -> Iterator[Any]:
    """Open a table, unless its footer shows too many rows. Whatever then goes wrong names the file."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    require_no_pointer(file, key)
    try:
        with file.readable.open("rb") as stream:
            parquet = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            if parquet.metadata.num_rows > max_rows:
                cause = f"holds {parquet.metadata.num_rows:,} rows; the limit is {max_rows:,}"
                raise DataError(Problem(file.path, cause, key))
            yield parquet
    except (pa.ArrowException, OSError, UnicodeError) as error:
        advice = "Download it again. If you wrote this dataset, call its finalize()."
        raise DataError(Problem(file.path, f"not a readable Parquet file ({error})", key, advice)) from error


def require_no_pointer(file: File, key: str = "") -> None:
    with suppress(OSError), file.readable.open("rb") as stream:
        if pointer := lfs_pointer_problem(file.path, stream.read(64), key):
            raise DataError(pointer)
