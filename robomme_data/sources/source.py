"""`Source`: one way in which episodes are stored, and the records that it hands to a conversion.

A source groups files into collections, lists the episodes of each part, and opens one. The files may
lie on disk, on the Hub or in archives: a source sees them all through `Tree` and `File`.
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

# Where a source field goes, when not to a policy column.
TO_ANALYSIS = "analysis"
TO_MANIFEST = "manifest"
REDUNDANT = "left out (follows from other fields)"
LEFT_OUT = "left out"


@dataclass(frozen=True)
class Selection:
    """What was asked for. A source may use it to leave files alone; the conversion applies it anyway."""

    tasks: Sequence[str] = ()
    episodes: frozenset[int] | None = None
    cameras: Sequence[str] | None = None
    keep: Sequence[str] = ()
    state: Sequence[str] = ()
    action: Sequence[str] = ()
    sidecar_numbers: str | None = None


@dataclass(frozen=True)
class Location:
    """One episode: all of its files, or a slice of them."""

    files: tuple[File, ...]  # all that it depends on; messages name the first
    number: int | None  # the source's own, which --episodes selects by
    group: str = ""  # tells it from the other episodes of its files
    source: Any = None  # the `Source` that opens it; filled in by the survey
    notes: Mapping[str, Any] = field(default_factory=dict)  # those of its part
    shifts_actions: bool = False  # by `--action-alignment next`

    @property
    def file(self) -> Path:
        return self.files[0].path

    def open(self) -> AbstractContextManager["Episode"]:
        return self._align(self.source.open(self))

    def open_to_verify(self) -> AbstractContextManager["Episode"]:
        return self._align(self.source.open_to_verify(self))

    @contextmanager
    def _align(self, opening: AbstractContextManager["Episode"]) -> Iterator["Episode"]:
        with opening as episode:
            if self.shifts_actions:
                episode = replace(episode, trajectory=episode.trajectory.shift_actions())
            yield episode


@dataclass(frozen=True)
class ColorVerdict:
    """What a standard decoder gives for frames without a colour marker, and how that is known."""

    rule: ColorRule = "assumed"
    order: ColorOrder = "rgb"
    evidence: str = "nothing shows the order"
    is_borrowed: bool = False  # from the side videos of other episodes


@dataclass(frozen=True)
class Provenance:
    layout: str
    benchmark: str
    captures: int  # frames recorded, of which the last may have no row
    fields: Mapping[str, str]  # every source key, and where it goes
    pairing: Pairing = "observation_first"
    color: ColorVerdict = field(default_factory=ColorVerdict)  # by the writer's habits alone
    variant: str | None = None  # ends the dataset's name, where a benchmark reuses the names of other tasks
    synthetic: bool = False
    has_step_labels: bool = False  # which are read only as it is encoded
    has_slow_tables: bool = False  # too slow to read before then
    # By column, the cameras and extras that cannot be read. They block only if they are asked for.
    unreadable: Mapping[str, tuple[Problem, ...]] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    notes: Mapping[str, Any] = field(default_factory=dict)  # JSON values, for the source's own later use


@dataclass(frozen=True)
class Episode:
    trajectory: Trajectory
    provenance: Provenance
    # Read on demand, so that a fault in an annotation cannot cost a policy row.
    annotations: Callable[[], Annotations] = field(default=Annotations)
    step_labels: Callable[[], tuple[StepLabels, Sequence[Segment]]] | None = None


@dataclass(frozen=True)
class Survey:
    """What a quick first look at an episode found."""

    location: Location
    file_states: tuple[FileState | None, ...]
    recording: Recording
    provenance: Provenance
    color: ColorVerdict
    annotations: Annotations = field(default_factory=Annotations)

    @property
    def state(self) -> tuple[FileState | str | None, ...]:
        """While it stays the same, so does the episode."""
        alignment = "shifted" if self.location.shifts_actions else None
        return (*self.file_states, *filter(None, [self.location.source.version, alignment]))

    def align_actions(self, alignment: str | None) -> "Survey":
        """Apply `--action-alignment`. It changes only an episode whose actions repeat its states."""
        if alignment == "next" and self.recording.actions_repeat_state:
            return replace(self, location=replace(self.location, shifts_actions=True))
        return self


@dataclass
class Findings:
    episodes: list[Survey] = field(default_factory=list)
    numbers_found: set[int] = field(default_factory=set)  # selected or not, readable or not
    problems: list[Problem] = field(default_factory=list)  # each costs an episode
    label_problems: list[Problem] = field(default_factory=list)  # each costs only labels
    notices: list[str] = field(default_factory=list)

    def extend(self, other: "Findings") -> None:
        self.episodes += other.episodes
        self.numbers_found |= other.numbers_found
        self.problems += other.problems
        self.label_problems += other.label_problems
        self.notices += other.notices


@dataclass(frozen=True)
class Part:
    """Files that are surveyed together, and hold one episode or more."""

    files: tuple[File, ...]
    number: int | None = None  # of its one episode, where a name tells that
    side_files: tuple[File, ...] = ()  # that only `Source.examine` reads
    notes: Mapping[str, Any] = field(
        default_factory=dict
    )  # for the source's own use; their `str` must tell all


@dataclass(frozen=True)
class TaskPath:
    """What a path says of its episodes."""

    task: str
    config: str | None = None
    embodiment: str | None = None


@dataclass(kw_only=True)
class Collection(Findings):
    """The episodes of one task, recorded together. The survey fills in the findings."""

    source: "Source"
    root: Path  # as messages name it
    folders: tuple[Path, ...]  # the places of its root, and of its episodes if that is another folder
    parts: Sequence[Part]
    task_paths: Sequence[TaskPath]  # the ways to read its path, the likeliest first
    sidecars: Sequence[str] = ()  # the names of the label files that were found beside it
    label_files: Mapping[str, File] = field(default_factory=dict)  # by name; the analysis folder gets a copy
    instructions: Sequence[str] | None = None  # where these, and so its task, are known without a survey

    def only(self, parts: Sequence[Part]) -> "Collection":
        """Some of its parts, not yet surveyed."""
        return Collection(
            source=self.source, root=self.root, folders=self.folders, parts=parts, task_paths=self.task_paths
        )


class Source(ABC):
    """A new source needs `suffixes`, `episodes_in` and `open`, and a place in `discovery.SOURCES`."""

    suffixes: tuple[str, ...]  # of its episode files, in lower case
    format: ClassVar[str] = "custom"  # how its episodes are stored, for the cards
    version: str = ""  # of code outside this package that it runs
    is_copy: ClassVar[bool] = False  # whether it is read only where the tree holds no other source's episodes
    self_contained: ClassVar[bool] = False  # whether a part can be encoded without a look at any other file

    @abstractmethod
    def episodes_in(self, part: Part) -> list[Location]:
        """Empty if the files turn out to be of another source."""

    @abstractmethod
    def open(self, location: Location) -> AbstractContextManager[Episode]:
        """Check the episode's keys and shapes. Frames are read on demand. Any process may call this."""

    def open_to_verify(self, location: Location) -> AbstractContextManager[Episode]:
        """Open it for `verify`. A source that has to work out each row's frame does so in a second way."""
        return self.open(location)

    def unknown_layout(self, part: Part) -> Problem:
        """What to say of files in which no source finds an episode."""
        return Problem(part.files[0].path, "holds no episode in a known layout")

    def role(self, path: PurePath) -> Role | None:
        """What a file of this name is to the source. Only files with a role are taken out of archives."""
        return Role.EPISODES if path.suffix.lower() in self.suffixes else None

    def task_in_name(self, path: PurePath) -> str | None:
        """The task that a file or its archive is named after."""
        return None

    def number_in_name(self, path: PurePath) -> int | None:
        """The one episode that a file or its archive is named after."""
        return None

    def find(self, tree: Tree, places: Sequence[Path], selection: Selection) -> Iterator[Collection]:
        """Group its episode files. By default each is a part, and each folder and named task a collection."""
        grouped: dict[tuple[Path, str | None], list[Part]] = {}
        for place in places:
            part = Part((tree.files[place],), self.number_in_name(place))
            grouped.setdefault((place.parent, self.task_in_name(place)), []).append(part)
        for (folder, task), parts in grouped.items():
            root = folder.parent if folder.name == "data" else folder
            yield Collection(
                source=self,
                root=tree.shown(root),
                folders=tuple(dict.fromkeys([root, folder])),
                parts=parts,
                task_paths=[TaskPath(task or root.name)],
            )

    def examine(self, part: Part, episode: Episode, survey: Survey, notices: list[str]) -> Survey:
        """Add to a survey while its episode is open. The result is kept until the part's files change."""
        return survey

    def complete(self, tree: Tree, collection: Collection) -> None:  # noqa: B027
        """Add what only the whole collection tells, such as labels in a file beside it. Runs every time."""
