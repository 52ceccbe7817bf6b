"""Write the analysis folder, which holds the annotations and the answers of a dataset."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from typing import Any

import pyarrow as pa

from robomme_data.answers.card_coverage import count_card_coverage, list_decision_timings
from robomme_data.answers.card_strip import plan_marked_strip
from robomme_data.answers.recalls import EpisodeRecall, find_phases, find_recalls
from robomme_data.answers.spans import AnnotatedEpisode
from robomme_data.answers.tables import SpecTables, apply_specs
from robomme_data.core.annotations import Annotations, Segment, StepLabels
from robomme_data.core.digests import digest_values
from robomme_data.core.tasks.rules import SLOT_ORDER
from robomme_data.core.tasks.spec import TaskSpec, list_built_in_specs
from robomme_data.core.wording import format_ranges
from robomme_data.storage.cards.facts import FolderDescription, Table, list_croissant_columns
from robomme_data.storage.cards.film_strip import FilmStrip
from robomme_data.storage.formats.arrays import encode_parquet
from robomme_data.storage.formats.target import EncodedDataset, FolderFiles, Target
from robomme_data.storage.kinds import ANALYSIS
from robomme_data.storage.manifest import DatasetInfo

PROVENANCE_FILE = "provenance.json"

# These columns of `episodes` may be all null, so Arrow could not infer their types.
_EPISODE_COLUMN_TYPES = {
    "episode_index": pa.int64(),
    "source_episode": pa.int64(),
    "seed": pa.int64(),
    "length": pa.int64(),
    "captures": pa.int64(),
    SLOT_ORDER: pa.list_(pa.int64()),
    "cue_start": pa.int64(),
    "cue_stop": pa.int64(),
    "recall_start": pa.int64(),
    "execution_start": pa.int64(),
}
_SEGMENTS_SCHEMA = pa.schema(
    {
        "episode_index": pa.int64(),
        "start": pa.int64(),
        "stop": pa.int64(),
        "text": pa.string(),
        "phase": pa.string(),
    }
)


@dataclass(frozen=True)
class LabelledEpisode:
    """All that is known about one episode and must be kept from the policy.

    Attributes:
        source_episode: Its number in the source.
        source_file: The path of the file that it came from.
        captures: The number of frames that were recorded, which may exceed its number of steps.
        task_name: The name of its task.
        spec: The spec of that task, if there is one.
        annotations: Its scene seed, scene fields and segments.
        read_step_labels: Returns its step labels by name. They are empty if the source has none.
        step_label_names: The names of those labels.
    """

    source_episode: int | None
    source_file: str
    captures: int
    task_name: str
    spec: TaskSpec | None
    annotations: Annotations
    read_step_labels: Callable[[], StepLabels]
    step_label_names: Sequence[str]


class LabelledDataset(EncodedDataset):
    """An encoded dataset with its annotations. Only the writers of folders that hold answers receive it."""

    def __init__(
        self, policy: EncodedDataset, labels: Sequence[LabelledEpisode], provenance: Mapping[str, Any]
    ) -> None:
        super().__init__(policy.info, policy.episodes, policy.video, policy.specs)
        self.labels = labels
        self.provenance = provenance
        self.tables = AnalysisTables(policy.info, labels)

    @property
    def digest(self) -> str:
        """A digest of each episode's suite and segments. Mem-0's labels are stale if it has changed."""
        episodes = []
        for episode in self.labels:
            suite = episode.spec.suite if episode.spec else ""
            segments = [(item.start, item.stop, item.text) for item in episode.annotations.segments]
            episodes.append((suite, segments))
        return digest_values(episodes)[:16]


class AnalysisFolder(Target[LabelledDataset]):
    """The kind of folder that holds a dataset's answers."""

    kind = ANALYSIS
    purpose = "the answers: keep them from the policy"
    contents = "the answers, private or gated"
    needs = None

    def files(self, dataset: LabelledDataset) -> FolderFiles:
        """Yield the tables and the provenance file."""
        return dataset.tables.files(dataset.provenance)

    def describe(self, dataset: LabelledDataset) -> FolderDescription:
        """Return the facts for the folder's card."""
        return dataset.tables.describe()

    def list_final_notices(self, dataset: LabelledDataset) -> Iterator[str]:
        """Yield a notice about the episodes that lack a cue or recall steps."""
        return dataset.tables.list_notices()


class AnalysisTables:
    """The files of an analysis folder, built from the annotations of its episodes."""

    def __init__(self, info: DatasetInfo, episodes: Sequence[LabelledEpisode]) -> None:
        self._info = info
        self._episodes = episodes
        self._specs = {episode.spec.name: episode.spec for episode in episodes if episode.spec}
        self._specs_by_episode = {
            index: episode.spec for index, episode in enumerate(episodes) if episode.spec
        }
        self._recalls = {episode.index: find_recalls(episode) for episode in self._annotate_episodes()}

    def files(self, provenance: Mapping[str, Any]) -> FolderFiles:
        """Yield the name and the content of each file."""
        for name, row_groups in self._list_tables():
            yield f"{name}.parquet", encode_parquet(row_groups)
        content = {**provenance, "specs": [spec.model_dump() for spec in self._specs.values()]}
        yield PROVENANCE_FILE, (json.dumps(content, indent=1, default=str) + "\n").encode()

    def describe(self) -> FolderDescription:
        """Return the facts for the card."""
        # All row groups of a table have the same schema, so only the first is built.
        schemas = {name: next(row_groups).schema for name, row_groups in self._list_tables()}
        has_segments = any(episode.annotations.segments for episode in self._episodes)
        tables = []
        for name, schema in schemas.items():
            # The `datasets` library refuses a table without rows.
            if name != "segments" or has_segments:
                tables.append(Table(name, f"{name}.parquet", list_croissant_columns(schema)))
        recalls = self._spec_tables.recalls
        timings = list_decision_timings(recalls, self._specs_by_episode, self._info.features.camera_names)
        facts = {
            "tables": {name: schema.names for name, schema in schemas.items()},
            "gaps": [row.use_start - row.cue_stop for row in recalls],
            "decision_count": len(timings),
            "coverage": count_card_coverage(timings, dict.fromkeys(self._info.rates.values())),
            "has_seeds": any(episode.annotations.seed is not None for episode in self._episodes),
            "has_built_in_spec": any(spec in list_built_in_specs() for spec in self._specs.values()),
        }
        return FolderDescription(self._info, list(self._specs.values()), tables, template_facts=facts)

    def plan_film_strip(self) -> FilmStrip | None:
        """Return the card's film strip, or None if no episode has a recall to mark."""
        return plan_marked_strip(self._info, self._spec_tables.recalls, self._specs_by_episode)

    def list_notices(self) -> Iterator[str]:
        """Name the episodes that lack the one recall which a `to_end` rule expects of every episode."""
        without_cue = []
        without_recall_steps = []
        for index, episode in enumerate(self._episodes):
            rules = episode.spec.recalls if episode.spec else ()
            if not episode.annotations.segments or not any(rule.to_end for rule in rules):
                continue
            if not self._recalls[index]:
                without_cue.append(episode.source_episode or 0)
            elif not all(recall.recall_steps for recall in self._recalls[index]):
                without_recall_steps.append(episode.source_episode or 0)
        prefix = f"{self._info.name}, source episode"
        if without_cue:
            cause = "no segment's text matches the cue, so it has no phases"
            yield f"{prefix} {format_ranges(without_cue)}: {cause}."
        if without_recall_steps:
            cause = "no segment after the cue starts a recall"
            yield f"{prefix} {format_ranges(without_recall_steps)}: {cause}."

    @cached_property
    def _spec_tables(self) -> SpecTables:
        return apply_specs(self._annotate_episodes())

    @cached_property
    def _slot_orders(self) -> dict[int, list[int]]:
        return {row.episode_index: row.value for row in self._spec_tables.answers if row.name == SLOT_ORDER}

    def _annotate_episodes(self) -> Iterator[AnnotatedEpisode]:
        """Yield the episodes that have a spec. They come one at a time, because each keeps its labels."""
        for index, (episode, recorded) in enumerate(zip(self._episodes, self._info.episodes, strict=True)):
            if episode.spec:
                yield AnnotatedEpisode(
                    index=index,
                    spec=episode.spec,
                    length=recorded.length,
                    execution_start=recorded.execution_start,
                    instruction=recorded.task,
                    scene=episode.annotations.scene,
                    segments=episode.annotations.segments,
                    read_step_labels=cache(episode.read_step_labels),
                )

    def _list_tables(self) -> Iterator[tuple[str, Iterator[pa.Table]]]:
        """Yield the name of each table that the folder gets, with its row groups."""
        yield "episodes", iter([self._episodes_table])
        yield "segments", iter([self._segments_table])
        if any(episode.step_label_names for episode in self._episodes):
            yield "steps", self._build_step_tables()
        for name, table in self._answers_and_recalls.items():
            if len(table):
                yield name, iter([table])

    @cached_property
    def _answers_and_recalls(self) -> dict[str, pa.Table]:
        return self._spec_tables.as_arrow()

    @cached_property
    def _episodes_table(self) -> pa.Table:
        """A row for each episode: the standard columns first, and then its scene fields."""
        rows = [self._build_standard_row(index) for index in range(len(self._episodes))]
        columns = {}
        for name in dict.fromkeys(name for row in rows for name in row):
            columns[name] = pa.array([row.get(name) for row in rows], _EPISODE_COLUMN_TYPES.get(name))
        scenes = [episode.annotations.scene for episode in self._episodes]
        for field in sorted(set[str]().union(*scenes)):
            name = field
            # A scene field such as "length" must not replace the standard column of that name.
            while name in columns or name in _EPISODE_COLUMN_TYPES or not name:
                name = f"scene.{name}"
            columns[name] = _build_scene_column([scene.get(field) for scene in scenes])
        return pa.table(columns)

    def _build_standard_row(self, index: int) -> dict[str, Any]:
        episode = self._episodes[index]
        recorded = self._info.episodes[index]
        spec = episode.spec
        row: dict[str, Any] = {
            "episode_index": index,
            "source_episode": episode.source_episode,
            "seed": episode.annotations.seed,
            "length": recorded.length,
            "captures": episode.captures,
        }
        if spec and any(rule.slots for rule in spec.answers):
            row[SLOT_ORDER] = self._slot_orders.get(index)
        if spec and spec.recalls:
            row |= _describe_first_recall(self._recalls[index])
        if self._info.features.has_video_demo:
            row["execution_start"] = recorded.execution_start
        # The reader treats every column after `source_file` as a scene field.
        return row | {
            "task": recorded.task,
            "task_name": episode.task_name,
            "suite": spec.suite if spec else "",
            "source_file": episode.source_file,
        }

    @cached_property
    def _segments_table(self) -> pa.Table:
        rows = []
        for index in range(len(self._episodes)):
            rows += [{"episode_index": index, **asdict(segment)} for segment in self._label_segments(index)]
        return pa.Table.from_pylist(rows, _SEGMENTS_SCHEMA)

    def _label_segments(self, index: int) -> Sequence[Segment]:
        """Give each segment the phase in which it starts. Without recalls, keep the source's phases."""
        episode = self._episodes[index]
        segments = episode.annotations.segments
        if episode.spec is None:
            return segments
        phases = find_phases(self._recalls[index], episode.spec, self._info.episodes[index].length)
        if phases is None:
            return segments
        return [replace(segment, phase=phases.name_at(segment.start)) for segment in segments]

    def _build_step_tables(self) -> Iterator[pa.Table]:
        """Yield a table for each episode. Each becomes a row group, which a loader can read alone."""
        for index, episode in enumerate(self._episodes):
            length = self._info.episodes[index].length
            labels = episode.read_step_labels()
            columns = {"episode_index": [index] * length, "frame_index": list(range(length))}
            for name, types in self._step_label_types.items():
                columns[name] = _build_step_column(labels.get(name, [None] * length), types)
            yield pa.table(columns)

    @cached_property
    def _step_label_types(self) -> dict[str, set[pa.DataType]]:
        """The Arrow types that each step label has. Merged sources may give one label several."""
        label_types = defaultdict[str, set[pa.DataType]](set)
        for episode in self._episodes:
            for name, values in episode.read_step_labels().items():
                label_types[name] |= {pa.array(values).type} - {pa.null()}
        return label_types


def _describe_first_recall(recalls: Sequence[EpisodeRecall]) -> dict[str, int | None]:
    """Return the episode's first recall step, and the range of all the cues that this step needs."""
    if not recalls:
        return {"cue_start": None, "cue_stop": None, "recall_start": None}
    first_steps = min((recall.recall_steps for recall in recalls), key=lambda steps: steps.start)
    cues = [recall.cue for recall in recalls if recall.recall_steps.start == first_steps.start]
    return {
        "cue_start": min(cue.start for cue in cues),
        "cue_stop": max(cue.stop for cue in cues),
        "recall_start": first_steps.start if first_steps else None,
    }


def _build_step_column(values: Sequence[Any], types: set[pa.DataType]) -> pa.Array:
    if len(types) > 1:
        return pa.array(encode_as_json_texts(values), pa.string())
    return pa.array(values, next(iter(types), pa.null()))


def _build_scene_column(values: list[Any]) -> pa.Array:
    """Return the values in their own type if one Arrow type holds them all, and otherwise as JSON texts."""
    # Keys are sorted, so that their order in the source does not change the file.
    values = json.loads(json.dumps(values, sort_keys=True))
    try:
        array = pa.array(values)
        # Arrow has a type for an empty object, but Parquet has none. Only writing it shows that.
        encode_parquet([pa.table({"trial": array})])
        if _is_stored_faithfully(values, array.to_pylist()):
            return array
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    return pa.array(encode_as_json_texts(values), pa.string())


def encode_as_json_texts(values: Sequence[Any]) -> list[str | None]:
    """Return each value as JSON text. None stays None."""
    return [None if value is None else json.dumps(value, ensure_ascii=False, default=str) for value in values]


def _is_stored_faithfully(original: Any, stored: Any) -> bool:
    """Return whether Arrow kept a value. It fills an object's missing keys with nulls, which is harmless."""
    if isinstance(original, dict) and isinstance(stored, dict):
        return all(_is_stored_faithfully(original.get(key), value) for key, value in stored.items())
    if isinstance(original, list) and isinstance(stored, list):
        return len(original) == len(stored) and all(map(_is_stored_faithfully, original, stored))
    both_are_nan = original != original and stored != stored
    # In Python, True equals 1.
    is_equal = original == stored and isinstance(original, bool) == isinstance(stored, bool)
    return both_are_nan or is_equal
