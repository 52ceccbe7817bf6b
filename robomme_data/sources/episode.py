"""What a layout's reader yields."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from robomme_data.core.annotations import Annotations, Segment, StepLabels
from robomme_data.core.errors import Problem
from robomme_data.core.manifest import Pairing
from robomme_data.core.trajectory import Trajectory
from robomme_data.sources.files import File

# Where a source field goes, when not to a policy column.
TO_ANALYSIS = "analysis"
TO_MANIFEST = "manifest"
REDUNDANT = "left out (follows from other fields)"
LEFT_OUT = "left out"


@dataclass(frozen=True)
class Location:
    file: Path
    number: int | None  # the source's own episode number, on which sidecars are joined
    group: str = ""  # for files that hold several episodes
    copy: Path | None = None  # where the file is read, if it is on the Hub or in an archive

    @property
    def stored(self) -> File:
        return File(self.file, self.copy)


@dataclass(frozen=True)
class Provenance:
    layout: str
    benchmark: str
    captures: int  # frames recorded, of which the last may have no row
    fields: Mapping[str, str]  # every source key, and where it goes
    may_lack_a_capture: bool = False  # so that its annotations may count one frame more
    signed: bool = False  # by a writer that is known to exchange red and blue
    synthetic: bool = False
    original_number: int | None = None  # before an upstream converter renumbered the file
    read_by_step: bool = False  # its tables lie scattered through the file, too slow to check ahead
    pairing: Pairing = "observation_first"
    variant: str | None = None  # ends the dataset's name, where a benchmark reuses the names of other tasks
    # By column, the cameras and extras that cannot be read. They are not in the trajectory, and cost the
    # episode only if they are asked for.
    unreadable: Mapping[str, tuple[Problem, ...]] = field(default_factory=dict)

    def sidecar_number(self, location: Location, *, is_renumbered: bool) -> int | None:
        """RoboTwin's converter numbers its files anew, but leaves the sidecars alone."""
        return self.original_number if is_renumbered and self.original_number is not None else location.number


@dataclass(frozen=True)
class Episode:
    trajectory: Trajectory
    provenance: Provenance
    # Read on demand, so that a fault in an annotation cannot cost a policy row.
    annotations: Callable[[], Annotations] = field(default=Annotations)
    step_labels: Callable[[], tuple[StepLabels, Sequence[Segment]]] | None = None
