"""A user's own source: the two public classes, and the `Source` that checks whatever they give."""

import inspect
import json
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path, PurePath
from typing import Any, ClassVar

import numpy as np

from robomme_data.core import columns
from robomme_data.core.annotations import Annotations, Segment
from robomme_data.core.clocks import exact
from robomme_data.core.digests import digest_of
from robomme_data.core.episode import FrameSeries, Schema, StoredFrame, Tables, Trajectory, camera_rank
from robomme_data.core.errors import (
    DataError,
    Problem,
    UsageError,
    plain_scalar,
    unknown_choice,
    whole_number,
)
from robomme_data.core.limits import MAX_CAMERAS
from robomme_data.sources.checks import (
    CAMERA_NAME,
    camera_of,
    checked_vectors,
    names_for,
    require_length,
    require_short_instruction,
)
from robomme_data.sources.files import Role
from robomme_data.sources.source import (
    TO_ANALYSIS,
    Collection,
    ColorVerdict,
    Episode,
    Location,
    Part,
    Provenance,
    Selection,
    Source,
    TaskPath,
)
from robomme_data.sources.text import first_wording, parse_free_text, parse_wordings
from robomme_data.sources.tree import Tree

ENTRY_POINTS = "robomme_data.readers"


@dataclass(frozen=True, kw_only=True)
class EpisodeData:
    """One episode, as a `Reader` gives it. `seed`, `scene` and `subtasks` reach only the analysis folder.

    Every text may also be UTF-8 bytes, as h5py gives them.

    Args:
        fps: Steps a second. It may be a fraction.
        state: An array with a row per step.
        action: The same. Row t is the target for row t of `state`.
        cameras: By name, a function from a step to its frame: RGB as (H, W, 3) uint8, or JPEG or PNG bytes.
        instruction: What a policy is told: a text, a list of wordings, or a dict with `seen` and `unseen`.
            The default is the dataset's name.
        robot_type: The robot's name.
        state_names: A name for each number of the state.
        action_names: The same for the action.
        demonstration_steps: How many steps at the start are a video demonstration. None if the task has none.
        seed: That of the scene.
        scene: Facts about the episode, such as its answer, as JSON values.
        subtasks: The start, the exclusive stop and the text of each.
    """

    fps: float | Fraction
    state: Any
    action: Any
    cameras: Mapping[str, Callable[[int], Any]]
    instruction: str | Sequence[str] | Mapping[str, str | Sequence[str]] = ""
    robot_type: str = "unknown"
    state_names: Sequence[str] = ()
    action_names: Sequence[str] = ()
    demonstration_steps: int | None = None
    seed: int | None = None
    scene: Mapping[str, Any] | None = None
    subtasks: Sequence[tuple[int, int, str]] = ()


class Reader(ABC):
    """Reads episodes from files of your own. It is copied to the worker processes, so it must pickle."""

    suffixes: ClassVar[tuple[str, ...]] = ()  # of the files that it reads, such as ".hdf5"

    def group(self, path: Path) -> tuple[str, str]:
        """The task of a file, which names its dataset, and a key. Files with both alike are read together.

        By default the task is the folder's name, and each file is read alone.

        Args:
            path: Of a file that may not have been downloaded or unpacked yet. Do not open it.
        """
        return path.parent.name, path.name

    @abstractmethod
    def episodes(self, files: Mapping[str, Path]) -> Iterable[int]:
        """The numbers of the episodes in a group of files. No two episodes of a task may share one.

        Args:
            files: By each file's name, the path at which it can be opened.
        """

    @abstractmethod
    def open(self, files: Mapping[str, Path], number: int) -> AbstractContextManager[EpisodeData]:
        """A context manager that gives one episode. Its frames are asked for while it is open.

        Args:
            files: As for `episodes`.
            number: One of those that `episodes` gave.
        """


def as_source(reader: Reader | str) -> Source:
    """From a reader, the name of an entry point, or `MODULE:CLASS`."""
    found: Any = reader
    if isinstance(reader, str):
        installed = entry_points(group=ENTRY_POINTS)
        if reader not in installed.names and not re.fullmatch(r"[\w.]+:[\w.]+", reader):
            raise unknown_choice("--reader", reader, [*sorted(installed.names), "MODULE:CLASS"])
        try:
            found = (installed[reader] if reader in installed.names else EntryPoint("", reader, "")).load()
            found = found() if isinstance(found, type) else found
        except Exception as error:
            raise UsageError(
                f"--reader {reader} cannot be loaded ({error!r}). Is it installed, or on PYTHONPATH?"
            ) from error
    if not isinstance(found, Reader):
        raise UsageError(f"reader must be an instance of a subclass of robomme_data.Reader, not {found!r}")
    if not found.suffixes or isinstance(found.suffixes, str):
        raise UsageError(
            f'{type(found).__name__}.suffixes must list the endings of its files, as in (".hdf5",)'
        )
    return _OwnSource(found)


class _OwnSource(Source):
    def __init__(self, reader: Reader) -> None:
        self._reader, self._name = reader, type(reader).__name__
        self.suffixes = tuple(map(str.lower, reader.suffixes))
        self.version = _version(reader)

    def role(self, path: PurePath) -> Role | None:
        return Role.EPISODES if path.name.lower().endswith(self.suffixes) else None

    def find(self, tree: Tree, places: Sequence[Path], selection: Selection) -> Iterator[Collection]:
        tasks: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
        for place in places:
            with self._explained(tree.files[place].path):
                task, key = self._reader.group(place)
                tasks[_as_text(task)][str(key)].append(place)
        for task, groups in tasks.items():
            folder = next(iter(groups.values()))[0].parent
            parts = [Part(tuple(map(tree.files.__getitem__, own))) for own in groups.values()]
            yield Collection(
                source=self,
                root=tree.shown(folder),
                folders=(folder,),
                parts=parts,
                task_paths=[TaskPath(task)],
            )

    def episodes_in(self, part: Part) -> list[Location]:
        with self._explained(part.files[0].path):
            found = self._reader.episodes(_by_name(part))
            numbers = [whole_number("an episode's number", number, minimum=0) for number in found]
        return [Location(part.files, number, f"episode {number}") for number in numbers]

    @contextmanager
    def open(self, location: Location) -> Iterator[Episode]:
        explained = partial(self._explained, location.file, location.group)
        with ExitStack() as stack:
            with explained():
                data = stack.enter_context(self._reader.open(_by_name(location), location.number or 0))
                trajectory = _trajectory(data, location, explained)
            features = trajectory.features
            policy = [columns.STATE, columns.ACTION, *map(columns.image, features.camera_names)]
            fields = {name: name for name in policy} | dict.fromkeys(
                ("seed", "scene", "subtasks"), TO_ANALYSIS
            )
            color = ColorVerdict("writer", "rgb", f"{self._name} gives them so")
            provenance = Provenance(self._name, "", trajectory.length, fields, color=color)
            yield Episode(trajectory, provenance, explained()(partial(_annotations, data, trajectory.length)))

    @contextmanager
    def _explained(self, file: Path, key: str = "") -> Iterator[None]:
        """Whatever the user's code raises costs one episode, and names it."""
        try:
            yield
        except DataError:
            raise
        except Exception as error:
            cause = f"{self._name} cannot read it ({type(error).__name__}: {error})"
            raise DataError(Problem(file, cause, key)) from error


def _by_name(holder: Part | Location) -> dict[str, Path]:
    named = {file.path.name: file.readable for file in holder.files}
    if len(named) < len(holder.files):
        raise ValueError("`group` joins two files of one name")
    return named


def _version(reader: Reader) -> str:
    """Of its code and settings, so that episodes are read again once either has changed."""
    import cloudpickle

    try:
        code = [cloudpickle.dumps(reader)]
    except Exception as error:
        raise UsageError(f"the reader must pickle, to reach the worker processes ({error})") from error
    with suppress(OSError, TypeError):  # a class of a notebook has no file, and was pickled whole
        classes = [each for each in type(reader).__mro__ if issubclass(each, Reader) and each is not Reader]
        code = [
            cloudpickle.dumps(vars(reader)),
            *(Path(inspect.getfile(each)).read_bytes() for each in classes),
        ]
    return digest_of(code)


def _trajectory(
    data: EpisodeData, location: Location, explained: Callable[[], AbstractContextManager[None]]
) -> Trajectory:
    def error(key: str, cause: str) -> DataError:
        return DataError(Problem(location.file, cause, f"{location.group}: {key}"))

    def read(frame_at: Callable[[int], Any], start: int, stop: int) -> list[StoredFrame]:
        with explained():
            frames = map(frame_at, range(start, stop))
            return [bytes(each) if isinstance(each, bytes | bytearray) else np.array(each) for each in frames]

    length = len(data.state)
    require_length(length, partial(error, "state"))
    if len(data.action) != length:
        raise error("action", f"has {len(data.action)} rows, and the state has {length}")
    state, action = (
        checked_vectors(np.asarray(getattr(data, key), float), partial(error, key))
        for key in ("state", "action")
    )
    state_names = tuple(map(_as_text, data.state_names))
    action_names = tuple(map(_as_text, data.action_names))
    for key, names, rows in (("state", state_names, state), ("action", action_names, action)):
        if names and names_for(names, rows.shape[1], key) != names:
            raise error(f"{key}_names", f"must be {rows.shape[1]} different names")
    cameras = {_as_text(name): frame_at for name, frame_at in data.cameras.items()}
    if not (0 < len(cameras) <= MAX_CAMERAS and all(map(CAMERA_NAME.fullmatch, cameras))):
        raise error("cameras", f"must be 1 to {MAX_CAMERAS}, named with letters, digits, '_' and '-'")
    wordings = parse_free_text(data.instruction)
    for text in wordings.seen + wordings.unseen:
        require_short_instruction(text, partial(error, "instruction"))
    start = whole_number("demonstration_steps", data.demonstration_steps or 0, minimum=0)
    if start >= length:
        cause = f"is {start}, and the episode has {length} steps, so it would give no sample"
        raise error("demonstration_steps", cause)
    frames = {
        name: FrameSeries(f"{location.group}: {name}", partial(read, cameras[name]))
        for name in sorted(cameras, key=camera_rank)
    }
    features = Schema(
        _as_text(data.robot_type),
        names_for(state_names, state.shape[1], "state"),
        names_for(action_names, action.shape[1], "action"),
        tuple(camera_of(name, series.read(0, 1)[0]) for name, series in frames.items()),
        has_video_demo=data.demonstration_steps is not None,
    )
    tables, clocks = Tables(state, action, start), {"declared": exact("fps", data.fps)}
    return Trajectory(length, first_wording(wordings), features, clocks, lambda: tables, frames, {}, wordings)


def _annotations(data: EpisodeData, length: int) -> Annotations:
    segments = [Segment(int(start), int(stop), _as_text(text)) for start, stop, text in data.subtasks]
    for each in segments:
        if not 0 <= each.start <= each.stop <= length:
            raise ValueError(
                f"the subtask {each.text!r} runs from {each.start} to {each.stop}, of {length} steps"
            )
    seed = None if data.seed is None else int(np.int64(whole_number("seed", data.seed, minimum=None)))
    scene = json.loads(json.dumps(_as_plain(dict(data.scene or {}))))
    return Annotations(seed, scene, segments)


def _as_text(value: Any) -> str:
    """Make a name or a label into text. Of several wordings, take the first."""
    value = plain_scalar(value)
    if isinstance(value, bytes | list | tuple | Mapping | np.ndarray):
        return first_wording(parse_wordings(value))
    return str(value)


def _as_plain(value: Any) -> Any:
    """Replace NumPy's values by Python's and bytes by text, at any depth."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Mapping):
        return {_as_plain(key): _as_plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_plain(each) for each in value]
    return value
