"""Define `Source`, which reads one way of storing episodes, and the records that it works with.

A conversion asks a source for these things, in this order:

1. `find` groups the source's files into *collections*. A collection is the episodes of one task that were
   recorded together. It consists of *file sets*. A file set is one or more files that are opened together.
2. The source lists the episodes of each file set, and gives a `Location` for each.
3. `open` gives one episode. It is called once for a quick first look, the `Survey`, and again to convert.

The files may lie on disk, on the Hub or in archives. A source sees them all through `Tree` and `File`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any, ClassVar

from robomme_data.core.annotations import Annotations, Segment, StepLabels
from robomme_data.core.episode import ColorOrder, ColorRule, Pairing, Recording, Trajectory
from robomme_data.core.errors import Problem
from robomme_data.sources.files import File, FileState, Role
from robomme_data.sources.tree import Tree

# A source's field goes either to a column of the policy folders, or to one of these destinations.
TO_ANALYSIS = "analysis"
TO_MANIFEST = "manifest"
REDUNDANT = "left out (follows from other fields)"
LEFT_OUT = "left out"


@dataclass(frozen=True)
class Selection:
    """The options of `convert` that say what to read.

    A source may use it to avoid opening or downloading files. The conversion applies it in any case.
    """

    tasks: Sequence[str] = ()
    episodes: frozenset[int] | None = None
    cameras: Sequence[str] | None = None
    keep: Sequence[str] = ()
    state: Sequence[str] = ()
    action: Sequence[str] = ()
    sidecar_numbers: str | None = None


@dataclass(frozen=True)
class FileSet:
    """The files that are surveyed together. They hold one episode or more.

    Attributes:
        files: The files that hold the episodes. Messages name the first.
        number: The number of its only episode, if that is known without opening the files.
        side_files: The files that only `Source.examine` reads, such as side videos.
        notes: Anything that the source needs later. The files are surveyed again if the `str` of a value
            changes, so that text must show everything that matters.
    """

    files: tuple[File, ...]
    number: int | None = None
    side_files: tuple[File, ...] = ()
    notes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Location:
    """The place where one episode is stored.

    Attributes:
        files: All the files that the episode depends on. Messages name the first.
        number: The episode's number in the source, which `--episodes` selects by.
        group: A name that distinguishes the episode from others in the same files, such as `episode_7`.
        source: The `Source` that opens the episode. The survey fills it in.
        notes: The notes of the episode's file set.
        shifts_actions: Whether `--action-alignment next` applies to this episode.
    """

    files: tuple[File, ...]
    number: int | None
    group: str = ""
    source: Any = None
    notes: Mapping[str, Any] = field(default_factory=dict)
    shifts_actions: bool = False

    @property
    def file(self) -> Path:
        """The file that messages name."""
        return self.files[0].path

    def open(self) -> AbstractContextManager["SourceEpisode"]:
        """Open the episode to convert it."""
        return self._apply_alignment(self.source.open(self))

    def open_to_verify(self) -> AbstractContextManager["SourceEpisode"]:
        """Open the episode to compare an output with it."""
        return self._apply_alignment(self.source.open_to_verify(self))

    @contextmanager
    def _apply_alignment(self, opening: AbstractContextManager["SourceEpisode"]) -> Iterator["SourceEpisode"]:
        with opening as episode:
            if self.shifts_actions:
                episode = replace(episode, trajectory=episode.trajectory.shift_actions())
            yield episode


@dataclass(frozen=True)
class ColorVerdict:
    """The colour order in which a standard decoder gives the frames that have no marker.

    Attributes:
        rule: How the order is known. The default, "assumed", means that it is not known.
        order: "bgr" if red and blue are swapped, else "rgb".
        evidence: The reason, in words for the user.
        is_borrowed: Whether the evidence is the side videos of other episodes.
    """

    rule: ColorRule = "assumed"
    order: ColorOrder = "rgb"
    evidence: str = "nothing shows the order"
    is_borrowed: bool = False


@dataclass(frozen=True)
class Provenance:
    """The facts about how an episode was recorded and stored.

    Attributes:
        layout: The name of the file layout.
        benchmark: The name of the benchmark, or "" if it is unknown.
        captures: How many frames were recorded. The last may have no row, because it has no action.
        fields: The destination of every key of the source: a column, or a constant such as `LEFT_OUT`.
        pairing: Whether the observation or the action came first in a row.
        color: The colour order that the program which wrote the file is known to use.
        credits: The works that the file layout proves the episode to come from. The card cites them.
        variant: A suffix for the dataset's name, if the benchmark reuses the task names of another.
        synthetic: Whether `robomme-data demo` drew the episode.
        has_step_labels: Whether it has labels for each step. They are read only while it is encoded.
        has_slow_tables: Whether the state and action are too slow to read during the survey.
        unreadable: The faults of each camera or extra column that cannot be read. They stop a conversion
            only if it asks for that column.
        notices: What the user should be told about the episode.
        notes: JSON values that the source needs later.
    """

    layout: str
    benchmark: str
    captures: int
    fields: Mapping[str, str]
    pairing: Pairing = "observation_first"
    color: ColorVerdict = field(default_factory=ColorVerdict)
    credits: tuple[str, ...] = ()
    variant: str | None = None
    synthetic: bool = False
    has_step_labels: bool = False
    has_slow_tables: bool = False
    unreadable: Mapping[str, tuple[Problem, ...]] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    notes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class SourceEpisode:
    """An open episode: a trajectory, which a policy may see, and annotations, which hold the answer.

    The annotations are read on demand, so that a fault in them cannot affect the policy's data.

    Attributes:
        trajectory: The frames, states, actions and instruction.
        provenance: How the episode was recorded and stored.
        annotations: A function that reads the annotations of the whole episode.
        step_labels: A function that reads the labels of each step and their segments, if there are any.
    """

    trajectory: Trajectory
    provenance: Provenance
    annotations: Callable[[], Annotations] = field(default=Annotations)
    step_labels: Callable[[], tuple[StepLabels, Sequence[Segment]]] | None = None


@dataclass(frozen=True)
class Survey:
    """The result of a quick first look at one episode. It is enough to plan a conversion.

    Attributes:
        location: Where the episode is stored.
        file_states: The size and times of each of its files when it was surveyed.
        recording: A summary of the trajectory.
        provenance: How the episode was recorded and stored.
        color: The colour order that follows from all the evidence, including side videos.
        annotations: The annotations, including those from sidecars.
    """

    location: Location
    file_states: tuple[FileState | None, ...]
    recording: Recording
    provenance: Provenance
    color: ColorVerdict
    annotations: Annotations = field(default_factory=Annotations)

    @property
    def state(self) -> tuple[FileState | str | None, ...]:
        """A value that changes whenever opening the episode again might give something else."""
        state: list[FileState | str | None] = list(self.file_states)
        if self.location.source.version:
            state.append(self.location.source.version)
        if self.location.shifts_actions:
            state.append("shifted")
        return tuple(state)

    def align_actions(self, alignment: str | None) -> "Survey":
        """Apply `--action-alignment`. It changes only an episode whose actions repeat its states."""
        if alignment == "next" and self.recording.actions_repeat_state:
            return replace(self, location=replace(self.location, shifts_actions=True))
        return self


@dataclass
class Findings:
    """Everything that the survey of some files has shown.

    Attributes:
        episodes: The survey of each selected episode that could be read.
        numbers_found: The number of every episode, even if it was not selected or could not be read.
        problems: The faults that each make an episode unusable.
        label_problems: The faults that affect only labels.
        notices: What the user should be told.
    """

    episodes: list[Survey] = field(default_factory=list)
    numbers_found: set[int] = field(default_factory=set)
    problems: list[Problem] = field(default_factory=list)
    label_problems: list[Problem] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    def extend(self, other: "Findings") -> None:
        """Add the findings of `other` to these."""
        self.episodes += other.episodes
        self.numbers_found |= other.numbers_found
        self.problems += other.problems
        self.label_problems += other.label_problems
        self.notices += other.notices


@dataclass(frozen=True)
class TaskPath:
    """What the folder names say about a collection, as in `data/demo_clean/lift_pot/piper`."""

    task: str
    config: str | None = None
    embodiment: str | None = None


@dataclass(kw_only=True)
class Collection(Findings):
    """The episodes of one task that were recorded together. The survey adds the findings.

    Attributes:
        source: The source that found it.
        root: Its folder, as messages name it.
        folders: Its folder in the `Tree`, followed by the folder of its episodes if that is another one.
        file_sets: Its file sets.
        task_paths: The ways to understand its path, the likeliest first.
        sidecars: The names of the label files that were found beside its episodes.
        label_files: The files to copy into the analysis folder, by name.
        instructions: Its instructions, if they are known without a survey. They may identify the task.
    """

    source: "Source"
    root: Path
    folders: tuple[Path, ...]
    file_sets: Sequence[FileSet]
    task_paths: Sequence[TaskPath]
    sidecars: Sequence[str] = ()
    label_files: Mapping[str, File] = field(default_factory=dict)
    instructions: Sequence[str] | None = None

    @property
    def episode_folder(self) -> Path:
        """The folder in the `Tree` that holds its episode files."""
        return self.folders[-1]

    def with_file_sets(self, file_sets: Sequence[FileSet]) -> "Collection":
        """Return a copy with only these file sets, and with no findings yet."""
        return Collection(
            source=self.source,
            root=self.root,
            folders=self.folders,
            file_sets=file_sets,
            task_paths=self.task_paths,
        )


class Source(ABC):
    """The code that finds and opens the episodes of one file layout.

    To add one, set `suffixes`, write the two abstract methods, and list it in `discovery.SOURCES`.
    `robomme.py` is an example in one file.

    Attributes:
        suffixes: The endings of its episode files, in lower case.
        format: A word for how its episodes are stored. The dataset cards use it.
        version: A digest of any user's code that it runs. When that changes, episodes are read again.
        is_default: Whether it gets a file that the user names, if no source recognises the file's name.
        is_copy: Whether its episodes may repeat those of another source. See `second_copies`.
        is_self_contained: Whether a file set can be converted without looking at any other file.
        numbers_are_seeds: Whether an episode's number is its scene seed. The number then selects episodes,
            but only their content decides their order in a policy folder.
    """

    suffixes: tuple[str, ...]
    format: ClassVar[str] = "custom"
    version: str = ""
    is_default: ClassVar[bool] = False
    is_copy: ClassVar[bool] = False
    is_self_contained: ClassVar[bool] = False
    numbers_are_seeds: ClassVar[bool] = False

    @abstractmethod
    def list_episodes(self, file_set: FileSet, /) -> list[Location]:
        """List the episodes in a file set. The list is empty if the files belong to another source."""

    @abstractmethod
    def open(self, location: Location) -> AbstractContextManager[SourceEpisode]:
        """Open an episode and check its keys and shapes, but read no more than needed for that.

        This is also called in worker processes, on a pickled copy of the source.
        """

    def open_to_verify(self, location: Location) -> AbstractContextManager[SourceEpisode]:
        """Open an episode for `verify`.

        A source that must compute which frame belongs to each row should use a second method here, so that
        `verify` does not repeat a mistake of the conversion.
        """
        return self.open(location)

    def describe_unknown_layout(self, file_set: FileSet) -> Problem:
        """Return the problem to report for a file set in which no source finds an episode."""
        return Problem(file_set.files[0].path, "holds no episode in a known layout")

    def role(self, path: PurePath) -> Role | None:
        """Return what a file of this name is to the source. Only files with a role are unpacked."""
        return Role.EPISODES if path.suffix.lower() in self.suffixes else None

    def parse_task(self, path: PurePath) -> str | None:
        """Return the task that the name of a file, or of its archive, gives."""
        return None

    def parse_episode_number(self, path: PurePath) -> int | None:
        """Return the episode number that the name of a file, or of its archive, gives."""
        return None

    def find(
        self, tree: Tree, paths: Sequence[Path], selection: Selection, /
    ) -> Iterator[Collection | Problem]:
        """Group the source's episode files, which are at `paths` in the tree, into collections.

        Yield a problem for files that cannot be grouped. `--skip-bad` then converts the rest of the tree.
        """
        return self.group_by_folder(tree, paths)

    def group_by_folder(self, tree: Tree, paths: Sequence[Path]) -> Iterator[Collection]:
        """Make each file a file set, and the files of one folder and task a collection."""
        file_sets_by_folder_and_task: dict[tuple[Path, str | None], list[FileSet]] = {}
        for path in paths:
            file_sets = file_sets_by_folder_and_task.setdefault((path.parent, self.parse_task(path)), [])
            file_sets.append(FileSet((tree.files[path],), self.parse_episode_number(path)))

        for (folder, task), file_sets in file_sets_by_folder_and_task.items():
            folders = (folder.parent, folder) if folder.name == "data" else (folder,)
            root = folders[0]
            yield Collection(
                source=self,
                root=tree.get_display_path(root),
                folders=folders,
                file_sets=file_sets,
                task_paths=[TaskPath(task or root.name)],
            )

    def examine(
        self, file_set: FileSet, episode: SourceEpisode, survey: Survey, notices: list[str]
    ) -> Survey:
        """Add to a survey while its episode is open. The result is cached until the files change."""
        return survey

    def complete(self, tree: Tree, collection: Collection) -> None:  # noqa: B027
        """Add what needs the whole collection, such as the labels in a sidecar. The result is not cached."""
