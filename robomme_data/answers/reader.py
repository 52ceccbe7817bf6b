"""Reading an analysis folder, and the frames and states that its answers are compared with."""

import json
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from robomme_data.answers.filling import AnnotatedEpisode, AnswerRow, RecallRow, filled
from robomme_data.answers.labels import COMPLETED, SUBGOALS, episode_labels
from robomme_data.answers.phases import Phases, Recall, find_phases
from robomme_data.answers.writer import PROVENANCE_FILE, answers_table, recalls_table
from robomme_data.core.annotations import Segment
from robomme_data.core.episode import Camera, Pixels
from robomme_data.core.errors import DataError, DatasetNotFoundError, Problem, UsageError, whole_number
from robomme_data.core.tasks.spec import TaskSpec, built_in_spec, stored_spec
from robomme_data.loading.episodes import EpisodeLabels, Episodes
from robomme_data.loading.selection import chosen_episodes
from robomme_data.storage.dataset import Dataset, Folder, folders_in
from robomme_data.storage.finding import SyntheticDataWarning, locate
from robomme_data.storage.kinds import POLICY
from robomme_data.storage.video_demos import lacks_demo_frames

_STEPS_FILE = "steps.parquet"
_FIRST_FORMAT_WITH_PHASES_BY_STEP = 3
_FROM_THE_SPEC = ["slot_order", "cue_start", "cue_stop", "recall_start"]

_Item = TypeVar("_Item")


class AnalysisReader:
    """The contents of an analysis folder, each read on first use. `Analysis` adds the statistics.

    Args:
        folder: The analysis folder.
        frames: The policy folder of the same episodes. The default is the sibling.
        task_spec: Replaces the stored spec of the task with its name, or of the only task.
    """

    def __init__(
        self, folder: Folder, frames: str | PathLike[str] | None = None, task_spec: TaskSpec | None = None
    ) -> None:
        self._task_spec = task_spec
        self.folder = folder
        self.info = folder.info
        self._frames = frames
        self._labels: dict[int, EpisodeLabels] = {}

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """A row per episode: its seed, lengths, scene fields and the landmarks of its first recall."""
        return self._read("episodes")

    @cached_property
    def segments(self) -> pd.DataFrame:
        """A row per annotated segment, unmerged. `stop` is exclusive."""
        return self._read("segments")

    @cached_property
    def steps(self) -> pd.DataFrame:
        """A row per step, for sources that label each one (RoboMME); else empty."""
        has_steps = _STEPS_FILE in self.folder.manifest.files
        return self._read("steps") if has_steps else pd.DataFrame(columns=["episode_index", "frame_index"])

    @cached_property
    def answers(self) -> pd.DataFrame:
        """A row per episode and answer: its `name`, `kind` and `value`."""
        table = self._read_or_fill("answers")
        return table.assign(value=pd.Series(map(json.loads, table["value"]), dtype=object))

    @cached_property
    def recalls(self) -> pd.DataFrame:
        """A row per recall: what is seen from `cue_start` to `cue_stop` is needed in the span `use`."""
        return self._read_or_fill("recalls")

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """The source files, where each of their fields went, and what was skipped."""
        content: dict[str, Any] = json.loads(self.folder.file(PROVENANCE_FILE).read_bytes())
        return content

    @cached_property
    def specs(self) -> dict[str, TaskSpec]:
        """By the `task_name` of `episodes`, as they stood at conversion."""
        specs = {spec["name"]: stored_spec(spec) for spec in self.provenance["specs"]}
        tasks = self.episodes["task_name"].unique().tolist()
        if any("RoboDojo" in layout for layout in self.provenance.get("layouts", ())):
            # Format 1 had no specs for these.
            specs = {task: spec for task in tasks if (spec := built_in_spec(task, "RoboDojo"))} | specs
        if given := self._task_spec:
            if len(tasks) > 1 and given.name not in tasks:
                raise UsageError(f"the task spec's name {given.name!r} must be one of: {', '.join(tasks)}")
            specs[given.name if len(tasks) > 1 else tasks[0]] = given
        return specs

    @cached_property
    def policy_folder(self) -> Path:
        """The folder that holds these episodes' pixels."""
        policy = locate(self._frames, *POLICY) if self._frames else self._policy_sibling()
        if policy is None:
            advice = "Pass load_analysis(..., frames=FOLDER)."
            raise DatasetNotFoundError(
                Problem(self.folder.path, "no Arrow or LeRobot folder is beside it", advice=advice)
            )
        policy.require_finished()
        policy.require_same_recordings(self.folder)
        if lacks_demo_frames(policy.manifest):
            cause = "a LeRobot v2.1 folder does not hold the video demonstrations"
            raise DatasetNotFoundError(Problem(policy.path, cause, advice="Convert with --to arrow too."))
        return policy.path

    def episode_labels(self, episode: int) -> EpisodeLabels:
        """The targets that `load_windows(..., labels=self)` adds to an episode's samples.

        Args:
            episode: Its `episode_index`.
        """
        if type(episode) is not int or not 0 <= episode < len(self.info.episodes):  # a loader's is checked
            (episode,) = chosen_episodes(whole_number("episode", episode, minimum=0), len(self.info.episodes))
        if episode not in self._labels:
            length, segments = self.info.episodes[episode].length, self._segments.get(episode, [])
            step_labels = self._step_labels(episode, *SUBGOALS, COMPLETED)
            seed, phases = self._seeds[episode], self._phases(episode)
            self._labels[episode] = episode_labels(length, segments, step_labels, seed, phases)
        return self._labels[episode]

    def _phases(self, episode: int) -> Phases | None:
        """Return the phases that the recalls give. An older folder keeps the phases of its segments."""
        is_older = self.folder.manifest.format < _FIRST_FORMAT_WITH_PHASES_BY_STEP
        if (is_older and not self._task_spec) or episode not in self._recalls:
            return None
        spec = self.specs[self.episodes["task_name"][episode]]
        return find_phases(self._recalls[episode], spec, self.info.episodes[episode].length)

    @cached_property
    def _recalls(self) -> dict[int, list[Recall]]:
        found: dict[int, list[Recall]] = {}
        for row in self.recalls.itertuples():
            cue, use = range(row.cue_start, row.cue_stop), range(row.use_start, row.use_stop)
            found.setdefault(row.episode_index, []).append(Recall(row.answer, cue, use))
        return found

    def _policy_sibling(self) -> Folder | None:
        """Prefer a current folder. An earlier release may have left a stale one beside it."""
        dataset = Dataset.around(self.folder)
        return dataset.current(POLICY) or next(
            (each for each in dataset.folders if each.kind in POLICY), None
        )

    @cached_property
    def _seeds(self) -> list[int | None]:
        with self._parquet("episodes.parquet") as file:
            return list(file.read(["seed"], use_threads=False)["seed"].to_pylist())

    @cached_property
    def _segments(self) -> dict[int, list[Segment]]:
        with self._parquet("segments.parquet") as file:
            table = file.read(["episode_index", "start", "stop", "text", "phase"], use_threads=False)
        found: dict[int, list[Segment]] = {}
        for episode, start, stop, text, phase in zip(*table.to_pydict().values(), strict=True):
            segment = Segment(start, stop, sys.intern(text), phase and sys.intern(phase))
            found.setdefault(episode, []).append(segment)
        return found

    @cached_property
    def _steps_footer(self) -> tuple[pq.FileMetaData | None, list[str]]:
        """With the columns. It grows with the episodes, so it is parsed once."""
        if _STEPS_FILE not in self.folder.manifest.files:
            return None, []
        with self._parquet(_STEPS_FILE) as steps:
            return steps.metadata, steps.schema_arrow.names

    def _step_labels(self, episode: int, *names: str) -> dict[str, list[Any]]:
        footer, stored = self._steps_footer
        if not (stored and (known := [name for name in dict.fromkeys(names) if name in stored])):
            return {}
        with self._parquet(_STEPS_FILE, footer) as steps:
            return dict(steps.read_row_group(episode, known, use_threads=False).to_pydict())

    def _read_or_fill(self, name: str) -> pd.DataFrame:
        if f"{name}.parquet" in self.folder.manifest.files and not self._task_spec:
            return self._read(name)
        answers, recalls = self._filled
        return _frame(answers_table(answers) if name == "answers" else recalls_table(recalls))

    @cached_property
    def _filled(self) -> tuple[list[AnswerRow], list[RecallRow]]:
        """For format 1, which stored neither table, and for a spec that is being tried."""
        episodes = []
        for index, scene in read_scenes(self.episodes).items():
            if spec := self.specs.get(self.episodes["task_name"][index]):
                labels = cache(
                    partial(self._step_labels, index, *(rule.label or "" for rule in spec.answers))
                )
                info, segments = self.info.episodes[index], self._segments.get(index, [])
                episodes.append(AnnotatedEpisode(index, info, spec, scene, segments, labels))
        return filled(episodes)

    def _read(self, name: str) -> pd.DataFrame:
        with self._parquet(f"{name}.parquet") as file:
            return _frame(file.read(use_threads=False))

    @contextmanager
    def _parquet(self, name: str, footer: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
        path = self.folder.file(name)
        try:
            with path.open("rb") as file:
                yield pq.ParquetFile(file, metadata=footer, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise DataError(Problem(path, f"damaged table ({error})", advice="Convert again.")) from error

    def __reduce__(self) -> tuple[Any, ...]:
        folder = self.folder.path, self.folder.manifest.fingerprint
        return _reopened, (type(self), *folder, self._frames, self._task_spec)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.folder.path)!r}, episodes={len(self.info.episodes)})"


def _reopened(kind: type[AnalysisReader], path: Path, fingerprint: str, *options: Any) -> AnalysisReader:
    return kind(Folder.unchanged(path, fingerprint), *options)


def _frame(table: pa.Table) -> pd.DataFrame:
    return pd.DataFrame({name: _series(table[name]) for name in table.column_names})


def _series(column: pa.ChunkedArray) -> pd.Series:
    if pa.types.is_nested(column.type):
        return pd.Series(column.to_pylist(), dtype=object)  # lists and dicts, not NumPy arrays
    if pa.types.is_integer(column.type) and column.null_count:
        return pd.Series(column.to_pylist(), dtype="Int64")  # as floats, large seeds would round
    return column.to_pandas(use_threads=False)


class NotApplicableError(DataError):
    """The dataset lacks what a check needs. Nothing is damaged, so an audit skips that check."""


def not_applicable(analysis: AnalysisReader, cause: str) -> NotApplicableError:
    return NotApplicableError(Problem(analysis.folder.path, cause))


def as_path(name: str, value: object) -> Path:
    if not isinstance(value, str | PathLike):
        raise UsageError(f"{name} must be a path, not {value!r}")
    return Path(value).expanduser()


def scene_fields(episodes: pd.DataFrame) -> dict[str, str]:
    """The column of each scene field that one of these episodes has. They follow the table's own columns."""
    later = episodes.loc[:, "source_file":].iloc[:, 1:].drop(columns=_FROM_THE_SPEC, errors="ignore")
    return {column.removeprefix("scene."): column for column in later.dropna(axis="columns", how="all")}


def read_scenes(episodes: pd.DataFrame) -> dict[int, dict[str, Any]]:
    """Return the scene fields that each of these episodes has."""
    fields, scenes = scene_fields(episodes), {}
    for row in episodes.to_dict("records"):
        given = {name: row[column] for name, column in fields.items()}
        scenes[row["episode_index"]] = {
            name: value for name, value in given.items() if pd.isna(value) is not True
        }
    return scenes


class PolicyReader:
    """The frames and states of an analysis's episodes, read as the window loader reads them."""

    def __init__(self, analysis: AnalysisReader) -> None:
        (self._store,) = Episodes(folders_in(analysis.policy_folder), None).stores
        self.info = self._store.info
        self.cameras = self.info.features.cameras

    def frames(self, episode: int, camera: Camera, steps: Sequence[int]) -> Pixels:
        distinct, positions = np.unique(steps, return_inverse=True)
        frames = np.empty((len(distinct), *camera.shape), np.uint8)
        self._store.decode(episode, camera.name, distinct.tolist(), list(frames), scaled=False)
        return frames[positions]

    def states(self, episode: int, steps: Sequence[int]) -> NDArray[np.float32]:
        return self._store.tables(episode).state[list(steps)]


def spread(among: Sequence[_Item], count: int) -> list[_Item]:
    """`count` items, evenly spaced from the first to the last. They repeat where there are fewer."""
    return [among[index] for index in np.linspace(0, len(among) - 1, count, dtype=int)]


def at_most(among: Sequence[_Item], limit: int) -> list[_Item]:
    return spread(among, min(limit, len(among)))


@contextmanager
def quiet_about_demo_data() -> Iterator[None]:
    """For opening the sibling of a folder that has already said that it is synthetic."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntheticDataWarning)
        yield
