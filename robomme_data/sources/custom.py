"""Define `Reader`, which a user subclasses to convert another kind of file, and its `EpisodeData`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, ClassVar

from robomme_data.core.episode import ActionType


@dataclass(frozen=True, kw_only=True)
class EpisodeData:
    """One episode, as a `Reader` gives it.

    `seed`, `scene` and `subtasks` go only to the analysis folder. A policy sees every other field, so keep
    the answer out of them. Every text may also be UTF-8 bytes, as h5py gives them.

    Args:
        fps: The steps per second. It may be a fraction.
        state: An array with one row for each step.
        action: An array with one row for each step. Row t is the command that follows row t of `state`.
        cameras: For each camera's name, a function from a step to its frame. A frame is an (H, W, 3) uint8
            RGB array, or the bytes of a JPEG or PNG.
        instruction: What a policy is told. It is a text, a list of wordings, or a dict with `seen` and
            `unseen`. The default is the dataset's name.
        robot_type: The robot's name.
        state_names: A name for each dimension of the state.
        action_names: A name for each dimension of the action.
        action_type: "absolute" for target positions, or "joint_delta" or "pose_delta" for changes. With
            "unknown", the conversion compares the actions with the states.
        demonstration_steps: How many steps at the start are a video demonstration. Leave it None if the
            task has no video demonstrations.
        seed: The scene seed.
        scene: Facts about the episode, such as its answer, as JSON values.
        subtasks: A `(start, stop, text)` for each subtask. `stop` is the first step after the subtask.
    """

    fps: float | Fraction
    state: Any
    action: Any
    cameras: Mapping[str, Callable[[int], Any]]
    instruction: str | Sequence[str] | Mapping[str, str | Sequence[str]] = ""
    robot_type: str = "unknown"
    state_names: Sequence[str] = ()
    action_names: Sequence[str] = ()
    action_type: ActionType = "unknown"
    demonstration_steps: int | None = None
    seed: int | None = None
    scene: Mapping[str, Any] | None = None
    subtasks: Sequence[tuple[int, int, str]] = ()


class Reader(ABC):
    """A reader of another kind of file. A subclass defines `suffixes`, `episodes` and `open`.

    The reader is pickled for each worker process, so open files in `open` and not in `__init__`. An
    exception makes only one episode fail, and is reported with the file's name.

    Attributes:
        suffixes: The endings of the files that it reads, such as `(".hdf5",)`.
    """

    suffixes: ClassVar[tuple[str, ...]] = ()

    def group(self, path: Path) -> tuple[str, str]:
        """Return a file's task and a key. Files with the same task and key are read together.

        By default the task is the folder's name, and each file is read alone.

        Args:
            path: The file's path. Do not open it, because it may not be downloaded or unpacked yet.

        Returns:
            The task, which names the dataset, and the key.
        """
        return path.parent.name, path.name

    @abstractmethod
    def episodes(self, files: Mapping[str, Path]) -> Iterable[int]:
        """Return the numbers of the episodes in a group of files.

        Args:
            files: For each file's name, the path at which it can be opened.

        Returns:
            The numbers. No two episodes of a task may have the same number.
        """

    @abstractmethod
    def open(self, files: Mapping[str, Path], number: int) -> AbstractContextManager[EpisodeData]:
        """Open one episode, as a context manager that gives an `EpisodeData`.

        Args:
            files: For each file's name, the path at which it can be opened.
            number: One of the numbers that `episodes` returned.

        Returns:
            The context manager. The episode's frames are asked for only while it is open.
        """
