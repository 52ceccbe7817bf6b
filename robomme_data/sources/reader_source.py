"""Turn a user's `Reader` into a `Source`, and check everything that the reader gives."""

import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path, PurePath
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.annotations import Annotations, Segment
from robomme_data.core.clocks import as_fraction
from robomme_data.core.digests import digest_values
from robomme_data.core.episode import (
    ActionType,
    FrameSeries,
    Paraphrases,
    Schema,
    StoredFrame,
    Tables,
    Trajectory,
    rank_camera,
)
from robomme_data.core.errors import (
    DataError,
    Problem,
    UsageError,
    as_plain_scalar,
    as_whole_number,
    make_choice_error,
)
from robomme_data.core.limits import MAX_CAMERAS
from robomme_data.sources.checks import (
    CAMERA_NAME,
    describe_camera,
    name_dimensions,
    require_length,
    require_short_instruction,
    to_vectors,
)
from robomme_data.sources.custom import EpisodeData, Reader
from robomme_data.sources.files import File, Role
from robomme_data.sources.source import (
    TO_ANALYSIS,
    Collection,
    ColorVerdict,
    FileSet,
    Location,
    Provenance,
    Selection,
    Source,
    SourceEpisode,
    TaskPath,
)
from robomme_data.sources.text import get_first_wording, parse_free_text, parse_wordings
from robomme_data.sources.tree import Tree

_ENTRY_POINT_GROUP = "robomme_data.readers"
_MODULE_AND_CLASS = re.compile(r"[\w.]+:[\w.]+")


def make_reader_source(reader: Reader | str) -> Source:
    """Return the source for a reader, for the name of a reader's entry point, or for `MODULE:CLASS`."""
    instance: Any = _load_reader(reader) if isinstance(reader, str) else reader
    if not isinstance(instance, Reader):
        raise UsageError(f"reader must be an instance of a subclass of robomme_data.Reader, not {instance!r}")
    if not instance.suffixes or isinstance(instance.suffixes, str):
        name = type(instance).__name__
        raise UsageError(f'{name}.suffixes must list the endings of its files, as in (".hdf5",)')
    return _ReaderSource(instance)


def _load_reader(name: str) -> object:
    installed = entry_points(group=_ENTRY_POINT_GROUP)
    if name in installed.names:
        entry_point = installed[name]
    elif _MODULE_AND_CLASS.fullmatch(name):
        entry_point = EntryPoint(name="", value=name, group="")
    else:
        raise make_choice_error("--reader", name, [*sorted(installed.names), "MODULE:CLASS"])
    try:
        loaded = entry_point.load()
        return loaded() if isinstance(loaded, type) else loaded
    except Exception as error:
        message = f"--reader {name} cannot be loaded ({error!r}). Is it installed, or on PYTHONPATH?"
        raise UsageError(message) from error


class _ReaderSource(Source):
    """The source that asks a user's reader for its episodes."""

    is_default = True

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._reader_name = type(reader).__name__
        self.suffixes = tuple(suffix.lower() for suffix in reader.suffixes)
        self.version = _digest_reader(reader)

    def role(self, path: PurePath) -> Role | None:
        # A reader's suffix may have several dots, as `.demo.hdf5` has.
        return Role.EPISODES if path.name.lower().endswith(self.suffixes) else None

    def find(self, tree: Tree, paths: Sequence[Path], selection: Selection) -> Iterator[Collection]:
        files_by_task_and_key: dict[str, dict[str, list[File]]] = {}
        first_folders: dict[str, Path] = {}
        for path in paths:
            with self._reporting_errors(tree.files[path].path):
                task, key = self._reader.group(path)
                task = _to_text(task)
            files_by_key = files_by_task_and_key.setdefault(task, {})
            files_by_key.setdefault(str(key), []).append(tree.files[path])
            first_folders.setdefault(task, path.parent)

        for task, files_by_key in files_by_task_and_key.items():
            yield Collection(
                source=self,
                root=tree.get_display_path(first_folders[task]),
                folders=(first_folders[task],),
                file_sets=[FileSet(tuple(files)) for files in files_by_key.values()],
                task_paths=[TaskPath(task)],
            )

    def list_episodes(self, file_set: FileSet) -> list[Location]:
        with self._reporting_errors(file_set.files[0].path):
            listed = self._reader.episodes(_index_by_name(file_set.files))
            numbers = [as_whole_number("an episode's number", number, minimum=0) for number in listed]
        return [Location(file_set.files, number, f"episode {number}") for number in numbers]

    @contextmanager
    def open(self, location: Location) -> Iterator[SourceEpisode]:
        reporting_errors = partial(self._reporting_errors, location.file, location.group)
        with ExitStack() as stack:
            with reporting_errors():
                opening = self._reader.open(_index_by_name(location.files), location.number or 0)
                checker = _EpisodeChecker(stack.enter_context(opening), location, reporting_errors)
                trajectory = checker.make_trajectory()
            yield SourceEpisode(trajectory, self._make_provenance(trajectory), checker.make_annotations)

    def _make_provenance(self, trajectory: Trajectory) -> Provenance:
        image_columns = [columns.image(camera) for camera in trajectory.schema.camera_names]
        fields = {column: column for column in (columns.STATE, columns.ACTION, *image_columns)}
        fields |= dict.fromkeys(("seed", "scene", "subtasks"), TO_ANALYSIS)
        return Provenance(
            layout=self._reader_name,
            benchmark="",
            captures=trajectory.length,
            fields=fields,
            color=ColorVerdict("writer", "rgb", f"{self._reader_name} gives them so"),
        )

    @contextmanager
    def _reporting_errors(self, file: Path, key: str = "") -> Iterator[None]:
        """Turn any exception of the user's code into a `DataError`, so that only one episode fails."""
        try:
            yield
        except DataError:
            raise
        except Exception as error:
            cause = f"{self._reader_name} cannot read it ({type(error).__name__}: {error})"
            raise DataError(Problem(file, cause, key)) from error


def _index_by_name(files: Sequence[File]) -> dict[str, Path]:
    paths = {file.path.name: file.readable for file in files}
    if len(paths) < len(files):
        raise ValueError("`group` puts two files with the same name into one group")
    return paths


def _digest_reader(reader: Reader) -> str:
    """Digest a reader's code and attributes, so that episodes are read again when either changes."""
    import cloudpickle

    try:
        pickled = cloudpickle.dumps(reader)
    except Exception as error:
        raise UsageError(f"the reader must pickle, to be sent to the worker processes ({error})") from error

    user_classes = [base for base in type(reader).__mro__ if issubclass(base, Reader) and base is not Reader]
    try:
        source_code = [Path(inspect.getfile(user_class)).read_bytes() for user_class in user_classes]
    except (OSError, TypeError):
        # A class from a notebook has no file. Its code is in the pickle instead.
        return digest_values([pickled])
    return digest_values([cloudpickle.dumps(vars(reader)), *source_code])


class _EpisodeChecker:
    """The checker of one `EpisodeData`. It splits it into a trajectory and annotations."""

    def __init__(
        self,
        data: EpisodeData,
        location: Location,
        reporting_errors: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._data = data
        self._location = location
        self._reporting_errors = reporting_errors
        self._length = len(data.state)

    def make_trajectory(self) -> Trajectory:
        data = self._data
        tables = self._make_tables()
        frames = self._open_cameras()
        wordings = self._parse_instruction()
        schema = Schema(
            robot_type=_to_text(data.robot_type),
            state_names=self._name_dimensions("state", data.state_names, tables.state),
            action_names=self._name_dimensions("action", data.action_names, tables.action),
            cameras=tuple(describe_camera(name, series.read(0, 1)[0]) for name, series in frames.items()),
            has_video_demo=data.demonstration_steps is not None,
            action_type=self._check_action_type(),
        )
        return Trajectory(
            length=self._length,
            instruction=get_first_wording(wordings),
            schema=schema,
            clocks={"declared": as_fraction("fps", data.fps)},
            tables=lambda: tables,
            frames=frames,
            extras={},
            paraphrases=wordings,
        )

    def make_annotations(self) -> Annotations:
        data = self._data
        with self._reporting_errors():
            segments = [self._make_segment(*subtask) for subtask in data.subtasks]
            seed = None
            if data.seed is not None:
                # The analysis table stores seeds as int64, and this raises an error for a larger one.
                seed = int(np.int64(as_whole_number("seed", data.seed, minimum=None)))
            # The round trip refuses anything that is not a JSON value.
            scene = json.loads(json.dumps(_to_python(dict(data.scene or {}))))
        return Annotations(seed, scene, segments)

    def _make_error(self, field: str, cause: str) -> DataError:
        return DataError(Problem(self._location.file, cause, f"{self._location.group}: {field}"))

    def _make_tables(self) -> Tables:
        data = self._data
        require_length(self._length, partial(self._make_error, "state"))
        if len(data.action) != self._length:
            raise self._make_error("action", f"has {len(data.action)} rows, and the state has {self._length}")
        state = to_vectors(np.asarray(data.state, float), partial(self._make_error, "state"))
        action = to_vectors(np.asarray(data.action, float), partial(self._make_error, "action"))

        demonstration_steps = as_whole_number("demonstration_steps", data.demonstration_steps or 0, minimum=0)
        if demonstration_steps >= self._length:
            cause = (
                f"is {demonstration_steps}, and the episode has {self._length} steps, "
                "so it would give no sample"
            )
            raise self._make_error("demonstration_steps", cause)
        return Tables(state, action, execution_start=demonstration_steps)

    def _name_dimensions(self, field: str, declared: Sequence[str], vectors: NDArray[Any]) -> tuple[str, ...]:
        width = vectors.shape[1]
        declared_names = tuple(_to_text(name) for name in declared)
        names = name_dimensions(declared_names, width, field)
        if declared_names and names != declared_names:
            raise self._make_error(f"{field}_names", f"must be {width} different names")
        return names

    def _check_action_type(self) -> ActionType:
        action_type = self._data.action_type
        choices = get_args(ActionType)
        if action_type not in choices:
            raise self._make_error("action_type", f"is {action_type!r}; choose from: {', '.join(choices)}")
        return action_type

    def _parse_instruction(self) -> Paraphrases:
        wordings = parse_free_text(self._data.instruction)
        for text in wordings.seen + wordings.unseen:
            require_short_instruction(text, partial(self._make_error, "instruction"))
        return wordings

    def _open_cameras(self) -> dict[str, FrameSeries]:
        cameras = {_to_text(name): get_frame for name, get_frame in self._data.cameras.items()}
        has_valid_names = all(CAMERA_NAME.fullmatch(name) for name in cameras)
        if not (0 < len(cameras) <= MAX_CAMERAS and has_valid_names):
            cause = f"must be 1 to {MAX_CAMERAS}, named with letters, digits, '_' and '-'"
            raise self._make_error("cameras", cause)
        return {
            name: FrameSeries(f"{self._location.group}: {name}", partial(self._read_frames, cameras[name]))
            for name in sorted(cameras, key=rank_camera)
        }

    def _read_frames(self, get_frame: Callable[[int], Any], start: int, stop: int) -> list[StoredFrame]:
        with self._reporting_errors():
            return [_copy_frame(get_frame(step)) for step in range(start, stop)]

    def _make_segment(self, start: int, stop: int, text: str) -> Segment:
        segment = Segment(int(start), int(stop), _to_text(text))
        if not 0 <= segment.start <= segment.stop <= self._length:
            raise ValueError(
                f"the subtask {segment.text!r} runs from {segment.start} to {segment.stop}, "
                f"of {self._length} steps"
            )
        return segment


def _copy_frame(frame: Any) -> StoredFrame:
    """Copy a frame, because the reader may reuse its buffer for the next one."""
    return bytes(frame) if isinstance(frame, bytes | bytearray) else np.array(frame)


def _to_text(value: Any) -> str:
    """Turn a name or a label into text. Of several wordings, take the first."""
    value = as_plain_scalar(value)
    if isinstance(value, bytes | list | tuple | Mapping | np.ndarray):
        return get_first_wording(parse_wordings(value))
    return str(value)


def _to_python(value: Any) -> Any:
    """Replace NumPy's values by Python's, and bytes by text, at any depth."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Mapping):
        return {_to_python(key): _to_python(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_to_python(member) for member in value]
    return value
