"""What a LeRobot dataset's `meta/` folder says: its features, its episodes and where their files lie."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, NonNegativeInt, ValidationError

from robomme_data.core.clocks import exact
from robomme_data.core.wording import excerpt
from robomme_data.errors import DataError, Problem, invalid_fields
from robomme_data.sources.files import File, lfs_pointer_problem
from robomme_data.sources.text import read_json, read_json_lines
from robomme_data.sources.tree import Tree

INFO = PurePosixPath("meta/info.json")
SUBTASKS, SOURCE_EPISODES = "subtasks.parquet", "source_episodes.json"

_VERSIONS = ("v2.0", "v2.1", "v3.0")
_STATISTICS = re.compile(r"(episodes_|relative_)?stats[._]")
_PLACEHOLDER = re.compile(r"\{(\w+)(?::0?(\d)d)?\}")
_OWN_KEYS = re.compile(r"(data|videos|stats|meta)/|(episode_index|tasks|length|dataset_(from|to)_index)$")


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [] if value is None else [value]


class Feature(BaseModel):
    dtype: str
    shape: Annotated[tuple[int | None, ...], BeforeValidator(_as_list)] = ()
    names: Any = None
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None  # as early releases called `info`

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


class _Listed(BaseModel):
    episode_index: NonNegativeInt
    length: NonNegativeInt
    tasks: Annotated[list[Any], BeforeValidator(_as_list)] = []


@dataclass(frozen=True)
class Span:
    """An episode's part of a video, in seconds."""

    video: Path
    start: float = 0
    stop: float | None = None  # None where the video is the episode's own


@dataclass(frozen=True)
class Entry:
    """One episode, as the metadata lists it."""

    number: int
    length: int
    tasks: tuple[str, ...]
    listed_in: Path
    data: Path
    spans: Mapping[str, Span]  # by feature
    fields: Mapping[str, Any]  # all else that is said of it, such as a seed


class Metadata:
    """Paths are places in the tree. Reading it fetches the small files of `meta/`, and no other."""

    def __init__(self, tree: Tree, root: Path) -> None:
        self.root, self._tree = root, tree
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
        self.tasks_file = files[f"tasks.{extension}"]
        self.tables = files  # by name: those that no policy column is made from, and the tasks
        tree.fetch([*files.values(), *map(tree.files.__getitem__, listings)])
        self.entries = sorted(
            (entry for place in listings for entry in self._entries(place)), key=lambda each: each.number
        )

        for earlier, later in pairwise(self.entries):
            if earlier.number == later.number:
                raise DataError(
                    Problem(tree.files[later.listed_in].path, f"lists episode {later.number} twice")
                )

    def _entries(self, place: Path) -> Iterator[Entry]:
        file, info = self._tree.files[place], self.info
        videos = [key for key, feature in info.features.items() if feature.dtype == "video"]
        for line, row in enumerate(read_records(file), 1):
            try:
                listed = _Listed.model_validate(row)
                numbers = {"episode_index": listed.episode_index}
                numbers["episode_chunk"] = listed.episode_index // info.chunks_size
                data = self._place("data_path", numbers | self._slot(row, "data"))
                spans = {key: self._span(row, key, numbers) for key in videos}
            except ValidationError as error:
                raise invalid_fields(file.path, error, f"entry {line}, ") from error
            except (KeyError, TypeError, ValueError) as error:
                cause = f"{error} is missing" if isinstance(error, KeyError) else f"not a number ({error})"
                raise DataError(Problem(file.path, cause, f"entry {line}")) from error
            fields = {key: value for key, value in row.items() if not _OWN_KEYS.match(key)}
            tasks = tuple(dict.fromkeys(text for text in listed.tasks if text and isinstance(text, str)))
            yield Entry(listed.episode_index, listed.length, tasks, place, data, spans, fields)

    def _span(self, row: Mapping[str, Any], key: str, numbers: Mapping[str, int]) -> Span:
        video = self._place("video_path", {**numbers, **self._slot(row, f"videos/{key}"), "video_key": key})
        if not self.info.joins_episodes:
            return Span(video)
        start, stop = (float(row[f"videos/{key}/{end}_timestamp"]) for end in ("from", "to"))
        if not 0 <= start <= stop < 1e9:
            raise ValueError(f"the times of {key} are {start} to {stop}")
        return Span(video, start, stop)

    def _slot(self, row: Mapping[str, Any], prefix: str) -> dict[str, int]:
        names = ("chunk_index", "file_index") if self.info.joins_episodes else ()
        return {name: int(row[f"{prefix}/{name}"]) for name in names}

    def _place(self, key: str, values: Mapping[str, object]) -> Path:
        """Not by `str.format`, with which a template could reach into objects."""
        template = getattr(self.info, key) or ""
        path = _PLACEHOLDER.sub(
            lambda found: str(values.get(found[1], found[0])).zfill(int(found[2] or 0)), template
        )
        if path.startswith("/") or re.search(r"(^|/)\.\.(/|$)|[\\:\0]", path):
            cause = f"leads outside the dataset's folder, to {excerpt(path)}"
        elif not path or "{" in path:
            cause = f"{excerpt(template)} is not a path template of LeRobot {self.info.codebase_version}"
        else:
            return self.root / path
        raise DataError(Problem(self.info_file.path, cause, key))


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
        with open_parquet(file) as parquet:
            names = [name for name in parquet.schema_arrow.names if not name.startswith("stats/")]
            rows: list[Any] = parquet.read(names, use_threads=False).to_pylist()
        return rows
    with file.reading() as path:
        rows = read_json_lines(path) if file.path.suffix == ".jsonl" else read_json(path, list)
    if odd := [row for row in rows if not isinstance(row, dict)]:
        raise DataError(Problem(file.path, f"holds {excerpt(odd[0])} where an object should be"))
    return rows


def read_texts(file: File, name: str) -> dict[int, str]:
    """The table of tasks or of subtasks, by index. pandas may have stored the text as its unnamed index."""
    texts: dict[int, str] = {}
    for position, row in enumerate(read_records(file)):
        text, index = row.get(name, row.get("__index_level_0__")), row.get(f"{name}_index", position)
        if not (isinstance(text, str) and isinstance(index, int)):
            raise DataError(Problem(file.path, f"{excerpt(row)} is not a {name} and its {name}_index"))
        if texts.setdefault(index, text) != text:
            raise DataError(Problem(file.path, f"holds two texts for {name}_index {index}"))
    return texts


@contextmanager
def open_parquet(file: File, key: str = "") -> Iterator[Any]:
    """Whatever then goes wrong in reading it names the file."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    require_no_pointer(file, key)
    try:
        with file.readable.open("rb") as stream:
            yield pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        advice = "Download it again. If you wrote this dataset, call its finalize()."
        raise DataError(Problem(file.path, f"not a readable Parquet file ({error})", key, advice)) from error


def require_no_pointer(file: File, key: str = "") -> None:
    with suppress(OSError), file.readable.open("rb") as stream:
        if pointer := lfs_pointer_problem(file.path, stream.read(64), key):
            raise DataError(pointer)
