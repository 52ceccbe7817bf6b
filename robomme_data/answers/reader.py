"""Read an analysis folder: its tables, its task specs, and the training labels of its episodes."""

import json
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from robomme_data.answers.labels import COMPLETED, SUBGOALS, build_episode_labels
from robomme_data.answers.recalls import EpisodeRecall, Phases, find_phases
from robomme_data.answers.spans import AnnotatedEpisode
from robomme_data.answers.tables import apply_specs
from robomme_data.answers.writer import PROVENANCE_FILE
from robomme_data.core.annotations import Segment, StepLabels, expand_episode_metadata
from robomme_data.core.errors import DataError, DatasetNotFoundError, Problem, UsageError, as_whole_number
from robomme_data.core.tasks.spec import TaskSpec, find_built_in_spec, parse_stored_spec
from robomme_data.loading.episodes import EpisodeLabels
from robomme_data.storage.dataset import Dataset, Folder, find_folders
from robomme_data.storage.finding import SyntheticDataWarning, locate
from robomme_data.storage.kinds import POLICY
from robomme_data.storage.registry import open_store
from robomme_data.storage.store import Store
from robomme_data.storage.video_demos import lacks_demo_frames

_STEPS_FILE = "steps.parquet"
_FIRST_FORMAT_WITH_PHASES_BY_STEP = 3
# An earlier release converted these benchmarks before it had specs for them.
_BENCHMARKS_WITH_LATER_SPECS = ("RoboDojo", "RoboMME-Plus")
# In a merged dataset whose first task has no spec, these columns stand among the scene fields.
_COLUMNS_FROM_THE_SPEC = ("slot_order", "cue_start", "cue_stop", "recall_start")


class _StepsFooter(NamedTuple):
    """The footer of the table `steps`, and the names of its columns."""

    metadata: pq.FileMetaData
    columns: list[str]


class AnalysisReader:
    """The contents of an analysis folder. Each table is read when it is first needed.

    Args:
        folder: The analysis folder.
        frames: The policy folder of the same episodes. The default is the one beside the analysis folder.
        task_spec: Replaces the stored spec of the task with its name, or of the only task.
    """

    def __init__(
        self, folder: Folder, frames: str | PathLike[str] | None = None, task_spec: TaskSpec | None = None
    ) -> None:
        self.folder = folder
        self.info = folder.info
        self._frames = frames
        self._task_spec = task_spec
        self._labels_by_episode: dict[int, EpisodeLabels] = {}

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """A table with a row for each episode: its scene seed, length, first recall and scene fields."""
        return self._read_table("episodes")

    @cached_property
    def segments(self) -> pd.DataFrame:
        """A table with a row for each annotated segment, as the source has them. `stop` is exclusive."""
        return self._read_table("segments")

    @cached_property
    def steps(self) -> pd.DataFrame:
        """A table with a row for each step. It is empty unless the source labels steps, as RoboMME does."""
        if _STEPS_FILE not in self.folder.manifest.files:
            return pd.DataFrame(columns=["episode_index", "frame_index"])
        return self._read_table("steps")

    @cached_property
    def answers(self) -> pd.DataFrame:
        """A table with a row for each episode and answer: its `name`, `kind` and `value`."""
        table = self._read_spec_table("answers")
        values = [json.loads(text) for text in table["value"]]
        return table.assign(value=pd.Series(values, dtype=object))

    @cached_property
    def recalls(self) -> pd.DataFrame:
        """A table with a row for each recall: the steps of its cue, and the recall steps that need it.

        The cue runs from `cue_start` to `cue_stop`, and the recall steps from `use_start` to `use_stop`.
        Both stops are exclusive. `answer` names the answer that the cue shows, or is null.
        """
        return self._read_spec_table("recalls")

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """The record of the conversion: its source files, where their fields went, and what it skipped."""
        content: dict[str, Any] = json.loads(self.folder.file(PROVENANCE_FILE).read_bytes())
        return content

    @cached_property
    def specs(self) -> dict[str, TaskSpec]:
        """The task specs by task name, as they were at conversion or as `task_spec=` replaces one.

        A task of RoboDojo or RoboMME-Plus that was converted without a spec gets the built-in one.
        """
        task_names = self.episodes["task_name"].unique().tolist()
        specs = {}
        if benchmark := _find_benchmark_with_later_specs(self.provenance.get("layouts", [])):
            for name in task_names:
                spec = find_built_in_spec(name, benchmark)
                if spec and not self._is_name_a_guess(name):
                    specs[name] = spec
        for content in self.provenance["specs"]:
            specs[content["name"]] = parse_stored_spec(content)
        if self._task_spec:
            specs[choose_task_for_spec(self._task_spec, task_names)] = self._task_spec
        return specs

    @cached_property
    def policy_folder(self) -> Path:
        """The path of the policy folder from which these episodes' frames and states are read."""
        policy = locate(self._frames, *POLICY) if self._frames else self._find_policy_sibling()
        if policy is None:
            cause = "no Arrow or LeRobot folder is beside it"
            advice = "Pass load_analysis(..., frames=FOLDER)."
            raise DatasetNotFoundError(Problem(self.folder.path, cause, advice=advice))
        policy.require_finished()
        policy.require_same_recordings(self.folder)
        if lacks_demo_frames(policy.manifest):
            cause = "a LeRobot v2.1 folder does not hold the video demonstrations"
            raise DatasetNotFoundError(Problem(policy.path, cause, advice="Convert with --to arrow too."))
        return policy.path

    def episode_labels(self, episode: int) -> EpisodeLabels:
        """Return the labels that `load_windows(..., labels=analysis)` adds to an episode's samples.

        Args:
            episode: Its `episode_index`.
        """
        # A loader calls this for every sample, so a built-in int skips the slower check.
        if type(episode) is not int:
            episode = as_whole_number("episode", episode, minimum=0)
        if episode not in self._labels_by_episode:
            self._labels_by_episode[episode] = self._build_labels(episode)
        return self._labels_by_episode[episode]

    def _is_name_a_guess(self, task_name: str) -> bool:
        """Return whether a LeRobot copy named no task, and the instruction also fits VideoUnmaskSwap."""
        is_copy = any("LeRobot" in layout for layout in self.provenance["layouts"])
        return is_copy and task_name == "VideoUnmask" and "scene.task" not in self.episodes

    def _build_labels(self, episode: int) -> EpisodeLabels:
        count = len(self.info.episodes)
        if not 0 <= episode < count:
            raise UsageError(f"there is no episode {episode}; the dataset has 0 to {count - 1}")
        return build_episode_labels(
            length=self.info.episodes[episode].length,
            segments=self._segments_by_episode.get(episode, []),
            step_labels=self._read_step_labels(episode, [*SUBGOALS, COMPLETED]),
            seed=self._scene_seeds[episode],
            phases=self._find_phases(episode),
        )

    def _find_phases(self, episode: int) -> Phases | None:
        """Return the phases that the recalls give. An older folder keeps the phases of its segments."""
        is_older = self.folder.manifest.format < _FIRST_FORMAT_WITH_PHASES_BY_STEP
        if is_older and not self._task_spec:
            return None
        if episode not in self._recalls_by_episode:
            return None
        spec = self.specs[self.episodes["task_name"][episode]]
        return find_phases(self._recalls_by_episode[episode], spec, self.info.episodes[episode].length)

    def _find_policy_sibling(self) -> Folder | None:
        """Return a current policy folder, or else a stale one, so that the error can say what differs."""
        dataset = Dataset.find_around(self.folder)
        policy_folders = (folder for folder in dataset.folders if folder.kind in POLICY)
        return dataset.find_current(POLICY) or next(policy_folders, None)

    @cached_property
    def _recalls_by_episode(self) -> dict[int, list[EpisodeRecall]]:
        recalls = defaultdict(list)
        for row in self.recalls.itertuples():
            cue = range(row.cue_start, row.cue_stop)
            recall_steps = range(row.use_start, row.use_stop)
            recalls[row.episode_index].append(EpisodeRecall(row.answer, cue, recall_steps))
        return dict(recalls)

    @cached_property
    def _scene_seeds(self) -> list[int | None]:
        with self._open_parquet("episodes.parquet") as file:
            return list(file.read(["seed"], use_threads=False)["seed"].to_pylist())

    @cached_property
    def _segments_by_episode(self) -> dict[int, list[Segment]]:
        with self._open_parquet("segments.parquet") as file:
            table = file.read(["episode_index", "start", "stop", "text", "phase"], use_threads=False)
        segments = defaultdict(list)
        for episode, start, stop, text, phase in zip(*table.to_pydict().values(), strict=True):
            # Episodes repeat the same few texts, so one copy of each is shared.
            shared_phase = sys.intern(phase) if phase else phase
            segments[episode].append(Segment(start, stop, sys.intern(text), shared_phase))
        return dict(segments)

    @cached_property
    def _steps_footer(self) -> _StepsFooter | None:
        """The footer of `steps`. It grows with the number of episodes, so it is parsed only once."""
        if _STEPS_FILE not in self.folder.manifest.files:
            return None
        with self._open_parquet(_STEPS_FILE) as file:
            return _StepsFooter(file.metadata, file.schema_arrow.names)

    def _read_step_labels(self, episode: int, names: Iterable[str]) -> StepLabels:
        """Return those of the named step labels that the folder has. Each episode is one row group."""
        footer = self._steps_footer
        if footer is None:
            return {}
        stored_names = [name for name in dict.fromkeys(names) if name in footer.columns]
        if not stored_names:
            return {}
        with self._open_parquet(_STEPS_FILE, footer.metadata) as file:
            return dict(file.read_row_group(episode, stored_names, use_threads=False).to_pydict())

    def _read_spec_table(self, name: str) -> pd.DataFrame:
        is_spec_replaced = self._task_spec or find_corrected_tasks(self)
        if f"{name}.parquet" in self.folder.manifest.files and not is_spec_replaced:
            return self._read_table(name)
        return _to_data_frame(self._computed_spec_tables[name])

    @cached_property
    def _computed_spec_tables(self) -> dict[str, pa.Table]:
        """The tables `answers` and `recalls`, computed if the folder lacks them or a spec is replaced."""
        return apply_specs(self._annotate_episodes()).as_arrow()

    def _annotate_episodes(self) -> Iterator[AnnotatedEpisode]:
        for index, scene in read_scenes(self.episodes).items():
            spec = self.specs.get(self.episodes["task_name"][index])
            if spec is None:
                continue
            recorded = self.info.episodes[index]
            label_names = [rule.label for rule in spec.answers if rule.label]
            yield AnnotatedEpisode(
                index=index,
                spec=spec,
                length=recorded.length,
                execution_start=recorded.execution_start,
                instruction=recorded.task,
                scene=scene,
                segments=self._segments_by_episode.get(index, []),
                read_step_labels=cache(partial(self._read_step_labels, index, label_names)),
            )

    def _read_table(self, name: str) -> pd.DataFrame:
        with self._open_parquet(f"{name}.parquet") as file:
            return _to_data_frame(file.read(use_threads=False))

    @contextmanager
    def _open_parquet(self, name: str, footer: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
        path = self.folder.file(name)
        try:
            with path.open("rb") as file:
                yield pq.ParquetFile(file, metadata=footer, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise DataError(Problem(path, f"damaged table ({error})", advice="Convert again.")) from error

    def __getstate__(self) -> dict[str, Any]:
        """Pickle built-in types only. A worker reads the tables itself, and the pickle names no module."""
        return {
            "path": str(self.folder.path),
            "fingerprint": self.folder.manifest.fingerprint,
            "frames": fspath(self._frames) if self._frames else None,
            "task_spec": self._task_spec.model_dump() if self._task_spec else None,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Open the folder again. Raise `DataError` if its data has changed."""
        folder = Folder.open_unchanged(Path(state["path"]), state["fingerprint"])
        task_spec = TaskSpec.model_validate(state["task_spec"]) if state["task_spec"] else None
        AnalysisReader.__init__(self, folder, state["frames"], task_spec)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.folder.path)!r}, episodes={len(self.info.episodes)})"


def _find_benchmark_with_later_specs(layouts: Sequence[str]) -> str | None:
    """Return the benchmark that every layout names, as "LeRobot v3.0 (RoboMME-Plus)" does, or None."""
    for benchmark in _BENCHMARKS_WITH_LATER_SPECS:
        if layouts and all(benchmark in layout for layout in layouts):
            return benchmark
    return None


def _to_data_frame(table: pa.Table) -> pd.DataFrame:
    return pd.DataFrame({name: _to_series(table[name]) for name in table.column_names})


def _to_series(column: pa.ChunkedArray) -> pd.Series:
    if pa.types.is_nested(column.type):
        # Users get lists and dicts. `to_pandas` would give NumPy arrays.
        return pd.Series(column.to_pylist(), dtype=object)
    if pa.types.is_integer(column.type) and column.null_count:
        # `to_pandas` would give floats, which round a large scene seed.
        return pd.Series(column.to_pylist(), dtype="Int64")
    return column.to_pandas(use_threads=False)


def find_corrected_tasks(analysis: AnalysisReader) -> set[str]:
    """Return the tasks whose stored tables come from an older built-in spec, and are computed again."""
    # Format 1 stored neither rules nor their tables.
    stored_specs = [content for content in analysis.provenance["specs"] if "recalls" in content]
    return {
        content["name"]
        for content in stored_specs
        if parse_stored_spec(content) != TaskSpec.model_validate(content)
    }


def choose_task_for_spec(spec: TaskSpec, task_names: list[str]) -> str:
    """Return the task that a user's spec is meant for: the only task, or the one with the spec's name."""
    if len(task_names) == 1:
        return task_names[0]
    if spec.name not in task_names:
        raise UsageError(f"the task spec's name {spec.name!r} must be one of: {', '.join(task_names)}")
    return spec.name


def find_scene_columns(episodes: pd.DataFrame) -> dict[str, str]:
    """Return the column of each scene field that at least one of these episodes has.

    The scene fields follow the column `source_file`. The field "length" is in the column "scene.length".
    """
    first = episodes.columns.get_loc("source_file") + 1
    columns = {}
    for column in episodes.columns[first:]:
        if column not in _COLUMNS_FROM_THE_SPEC and episodes[column].notna().any():
            columns[column.removeprefix("scene.")] = column
    return columns


def read_scenes(episodes: pd.DataFrame) -> dict[int, dict[str, Any]]:
    """Return the scene fields of each of these episodes, by `episode_index`."""
    columns = find_scene_columns(episodes)
    scenes = {}
    for row in episodes.to_dict("records"):
        scene = {name: row[column] for name, column in columns.items() if not _is_missing(row[column])}
        # Formats 1 and 2 keep RoboMME-Plus's scene fields in one JSON text.
        scenes[row["episode_index"]] = expand_episode_metadata(scene)
    return scenes


def _is_missing(value: Any) -> bool:
    return bool(pd.api.types.is_scalar(value) and pd.isna(value))


def open_policy_store(analysis: AnalysisReader) -> Store:
    """Return the store that reads the frames and states of an analysis's episodes."""
    (folder,) = find_folders(analysis.policy_folder)
    return open_store(folder)


@contextmanager
def silence_demo_warning() -> Iterator[None]:
    """Silence the warning that a folder is synthetic, when a folder beside it has already given it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntheticDataWarning)
        yield
