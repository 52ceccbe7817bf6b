"""Writes the analysis folder: the only writer that is handed annotations."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from fractions import Fraction
from functools import cache, cached_property
from typing import Any

import pyarrow as pa

from robomme_data.answers.filling import AnnotatedEpisode, AnswerRow, RecallRow, filled, find_recalls
from robomme_data.answers.phases import find_phases, label_segments, landmark_columns
from robomme_data.core.annotations import Annotations, StepLabels
from robomme_data.core.digests import digest_of
from robomme_data.core.tasks.rules import SLOT_ORDER
from robomme_data.core.tasks.spec import TaskSpec
from robomme_data.core.wording import number_ranges
from robomme_data.history.sampler import Moment, Sampler
from robomme_data.history.samplers import FrameSamp, Recent
from robomme_data.storage.cards.facts import Description, Table, plain_columns
from robomme_data.storage.formats.arrays import parquet_bytes
from robomme_data.storage.formats.target import EncodedDataset, FolderFiles, Target
from robomme_data.storage.kinds import ANALYSIS
from robomme_data.storage.manifest import DatasetInfo

PROVENANCE_FILE = "provenance.json"

_HISTORIES_ON_THE_CARD = (*(Recent(seconds=seconds) for seconds in (15, 20, 60)), FrameSamp(32))
_INTEGERS = ("episode_index", "source_episode", "seed", "length", "captures")
_LANDMARKS = ("cue_start", "cue_stop", "recall_start", "execution_start")
_OWN_TYPES = dict.fromkeys(_INTEGERS + _LANDMARKS, pa.int64()) | {SLOT_ORDER: pa.list_(pa.int64())}
_ANSWERS = pa.schema(dict.fromkeys(AnswerRow._fields, pa.string()) | {"episode_index": pa.int64()})
_RECALLS = pa.schema(dict.fromkeys(RecallRow._fields, pa.int64()) | {"answer": pa.string()})
_SEGMENTS = pa.schema(
    {
        "episode_index": pa.int64(),
        "start": pa.int64(),
        "stop": pa.int64(),
        "text": pa.string(),
        "phase": pa.string(),
    }
)


def answers_table(rows: Sequence[AnswerRow]) -> pa.Table:
    """The values are JSON texts, since they are of several types."""
    encoded = [row._replace(value=json.dumps(row.value, ensure_ascii=False))._asdict() for row in rows]
    return pa.Table.from_pylist(encoded, _ANSWERS)


def recalls_table(rows: Sequence[RecallRow]) -> pa.Table:
    return pa.Table.from_pylist([row._asdict() for row in rows], _RECALLS)


@dataclass(frozen=True)
class LabelledEpisode:
    source_episode: int | None
    source_file: str
    captures: int
    task_name: str
    spec: TaskSpec | None
    annotations: Annotations
    step_labels: Callable[[], StepLabels]  # empty where the source has none
    step_label_names: Sequence[str]


class LabelledDataset(EncodedDataset):
    """What a folder that holds answers is made from."""

    def __init__(
        self, policy: EncodedDataset, labels: Sequence[LabelledEpisode], provenance: Mapping[str, Any]
    ) -> None:
        super().__init__(policy.info, policy.episodes, policy.video, policy.specs)
        self.labels, self.provenance = labels, provenance
        self.tables = AnalysisTables(policy.info, labels)

    @property
    def digest(self) -> str:
        """Of all that Mem-0's labels depend on beyond the instructions: the segments and the memory class."""
        suites = [episode.spec.suite if episode.spec else "" for episode in self.labels]
        segments = [
            [(each.start, each.stop, each.text) for each in episode.annotations.segments]
            for episode in self.labels
        ]
        return digest_of(list(zip(suites, segments, strict=True)))[:16]


class AnalysisFolder(Target[LabelledDataset]):
    kind = ANALYSIS
    purpose = "the answers: keep them from the policy"
    contents = "the answers, private or gated"
    needs = None

    def files(self, dataset: LabelledDataset) -> FolderFiles:
        return dataset.tables.files(dataset.provenance)

    def describe(self, dataset: LabelledDataset) -> Description:
        return dataset.tables.description()

    def notices(self, dataset: LabelledDataset) -> Iterator[str]:
        return dataset.tables.notices()


class AnalysisTables:
    def __init__(self, info: DatasetInfo, episodes: Sequence[LabelledEpisode]) -> None:
        self._info = info
        self._episodes = episodes
        self._segments = [episode.annotations.segments for episode in episodes]
        self._recalls = {each.index: find_recalls(each) for each in self._annotated_episodes()}
        for each in self._annotated_episodes():
            phases = find_phases(self._recalls[each.index], each.spec, each.info.length)
            self._segments[each.index] = label_segments(each.segments, phases)
        self._specs = {episode.spec.name: episode.spec for episode in episodes if episode.spec}
        self._schemas: dict[str, pa.Schema] = {}

    def files(self, provenance: Mapping[str, Any]) -> FolderFiles:
        yield self._table_file("episodes", iter([self._episodes_table()]))
        rows = [
            {"episode_index": index, **asdict(segment)}
            for index, segments in enumerate(self._segments)
            for segment in segments
        ]
        yield self._table_file("segments", iter([pa.Table.from_pylist(rows, _SEGMENTS)]))
        if any(episode.step_label_names for episode in self._episodes):
            yield self._table_file("steps", self._step_row_groups())
        answers, recalls = self._filled
        for name, table in (("answers", answers_table(answers)), ("recalls", recalls_table(recalls))):
            if len(table):
                yield self._table_file(name, iter([table]))
        content = {**provenance, "specs": [spec.model_dump() for spec in self._specs.values()]}
        yield PROVENANCE_FILE, (json.dumps(content, indent=1, default=str) + "\n").encode()

    def description(self) -> Description:
        """Call it once `files` has been read through."""
        tables = [
            Table(name, f"{name}.parquet", plain_columns(schema))
            for name, schema in self._schemas.items()
            if name != "segments" or any(self._segments)  # `datasets` refuses a table without rows
        ]
        _, recalls = self._filled
        facts = {
            "tables": {name: schema.names for name, schema in self._schemas.items()},
            "gaps": [row.use_start - row.cue_stop for row in recalls],
            "coverage": {
                repr(history): [self._held(history, clock) for clock in self._info.rates.values()]
                for history in _HISTORIES_ON_THE_CARD
            },
        }
        return Description(self._info, list(self._specs.values()), tables, template_facts=facts)

    def notices(self) -> Iterator[str]:
        """Name the episodes that lack the one recall which a `to_end` rule expects of each."""
        no_cue, no_recall = [], []
        for index, episode in enumerate(self._episodes):
            expects_recall = episode.spec and any(rule.to_end for rule in episode.spec.recalls)
            if not (expects_recall and episode.annotations.segments):
                continue
            if not self._recalls[index]:
                no_cue.append(episode.source_episode or 0)
            elif not all(recall.use for recall in self._recalls[index]):
                no_recall.append(episode.source_episode or 0)
        for numbers, finding in (
            (no_cue, "no segment's text matches the cue, so it has no phases"),
            (no_recall, "no segment after the cue starts a recall"),
        ):
            if numbers:
                yield f"{self._info.name}, source episode {number_ranges(numbers)}: {finding}."

    @cached_property
    def _filled(self) -> tuple[list[AnswerRow], list[RecallRow]]:
        return filled(self._annotated_episodes())

    @cached_property
    def _slot_orders(self) -> dict[int, list[int]]:
        answers, _ = self._filled
        return {row.episode_index: row.value for row in answers if row.name == SLOT_ORDER}

    def _annotated_episodes(self) -> Iterator[AnnotatedEpisode]:
        """Yield the episodes that have a spec, one at a time, since each keeps its step labels."""
        for index, (each, info) in enumerate(zip(self._episodes, self._info.episodes, strict=True)):
            if each.spec:
                scene, segments = each.annotations.scene, each.annotations.segments
                yield AnnotatedEpisode(index, info, each.spec, scene, segments, cache(each.step_labels))

    def _held(self, history: Sampler, clock: Fraction) -> tuple[int, int]:
        """How many cues a history holds as their use starts, and how many of those by frame 0 alone."""
        cameras = self._info.features.camera_names
        moments = Counter(
            (row.cue_start, row.cue_stop, row.use_start)
            for row in self._filled[1]
            if (spec := self._episodes[row.episode_index].spec) and spec.shows_cue(cameras)
        )
        held = by_frame_0 = 0
        for (start, stop, step), count in moments.items():
            steps = history.steps(Moment(step, clock))  # neither kind depends on a video demonstration
            if len(of_cue := steps[(steps >= start) & (steps < stop)]):
                held += count
                by_frame_0 += 0 if of_cue.any() else count
        return held, by_frame_0

    def _table_file(self, name: str, row_groups: Iterator[pa.Table]) -> tuple[str, bytes]:
        def noting_columns() -> Iterator[pa.Table]:
            for group in row_groups:
                self._schemas[name] = group.schema
                yield group

        return f"{name}.parquet", parquet_bytes(noting_columns())

    def _own_fields(self, index: int) -> dict[str, Any]:
        episode, policy, spec = self._episodes[index], self._info.episodes[index], self._episodes[index].spec
        row: dict[str, Any] = {
            "episode_index": index,
            "source_episode": episode.source_episode,
            "seed": episode.annotations.seed,
            "length": policy.length,
            "captures": episode.captures,
        }
        if spec and any(rule.slots for rule in spec.answers):
            row[SLOT_ORDER] = self._slot_orders.get(index)
        if spec and spec.recalls:
            row |= landmark_columns(self._recalls[index])
        if self._info.features.has_video_demo:
            row["execution_start"] = policy.execution_start
        return row | {
            "task": policy.task,
            "task_name": episode.task_name,
            "suite": spec.suite if spec else "",
            "source_file": episode.source_file,
        }

    def _episodes_table(self) -> pa.Table:
        rows = [self._own_fields(index) for index in range(len(self._episodes))]
        names = dict.fromkeys(name for row in rows for name in row)
        table = {name: pa.array([row.get(name) for row in rows], _OWN_TYPES.get(name)) for name in names}
        scenes = [episode.annotations.scene for episode in self._episodes]
        for field in sorted({field for scene in scenes for field in scene}):
            name = field
            while name in table or name in _OWN_TYPES or not name:  # ours keep their meaning
                name = f"scene.{name}"
            table[name] = _scene_column([scene.get(field) for scene in scenes])
        return pa.table(table)

    def _step_row_groups(self) -> Iterator[pa.Table]:
        """A row group per episode, so that a loader reads one episode's labels alone."""
        found = defaultdict[str, set[pa.DataType]](set)
        for episode in self._episodes:
            for name, values in episode.step_labels().items():
                found[name] |= {pa.array(values).type} - {pa.null()}
        types = {name: next(iter(kinds), pa.null()) for name, kinds in found.items() if len(kinds) <= 1}
        for index, episode in enumerate(self._episodes):
            length, labels, arrays = self._info.episodes[index].length, episode.step_labels(), {}
            for name in found:
                values = labels.get(name, [None] * length)
                # Merged episodes may give one label different types.
                arrays[name] = pa.array(
                    values if name in types else json_texts(values), types.get(name, pa.string())
                )
            yield pa.table({"episode_index": [index] * length, "frame_index": list(range(length)), **arrays})


def _scene_column(values: list[Any]) -> pa.Array:
    """The values in their own type where one type holds them all, else each as JSON text."""
    canonical = json.loads(json.dumps(values, sort_keys=True))  # so that the order of keys does not matter
    try:
        array = pa.array(canonical)
        parquet_bytes([pa.table({"probe": array})])  # Parquet has no type for an empty object
        if _same_values(canonical, array.to_pylist()):
            return array
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    return pa.array(json_texts(canonical), pa.string())


def json_texts(values: Sequence[Any]) -> list[str | None]:
    return [None if value is None else json.dumps(value, ensure_ascii=False, default=str) for value in values]


def _same_values(given: Any, stored: Any) -> bool:
    """Arrow fills an object's missing keys with nulls, which is harmless. Any other change is not."""
    if isinstance(given, dict) and isinstance(stored, dict):
        return all(_same_values(given.get(key), value) for key, value in stored.items())
    if isinstance(given, list) and isinstance(stored, list):
        return len(given) == len(stored) and all(map(_same_values, given, stored))
    is_nan = given != given and stored != stored
    return is_nan or (given == stored and isinstance(given, bool) == isinstance(stored, bool))
