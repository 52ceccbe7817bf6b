"""Build the tables `answers` and `recalls` by applying each episode's task spec to its annotations."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from robomme_data.answers.recalls import find_recalls
from robomme_data.answers.spans import AnnotatedEpisode
from robomme_data.answers.values import AnswerRow, find_answers

_ANSWERS_SCHEMA = pa.schema(
    {"episode_index": pa.int64(), "name": pa.string(), "kind": pa.string(), "value": pa.string()}
)
_RECALLS_SCHEMA = pa.schema(
    {
        "episode_index": pa.int64(),
        "answer": pa.string(),
        "cue_start": pa.int64(),
        "cue_stop": pa.int64(),
        "use_start": pa.int64(),
        "use_stop": pa.int64(),
    }
)


class RecallRow(NamedTuple):
    """One row of the table `recalls`. The recall steps run from `use_start` to just before `use_stop`."""

    episode_index: int
    answer: str | None
    cue_start: int
    cue_stop: int
    use_start: int
    use_stop: int


@dataclass(frozen=True)
class SpecTables:
    """The rows of the two tables that task specs fill."""

    answers: list[AnswerRow] = field(default_factory=list)
    recalls: list[RecallRow] = field(default_factory=list)

    def as_arrow(self) -> dict[str, pa.Table]:
        """Return both tables by name. The answers' values become JSON texts, because their types differ."""
        answers = [
            row._asdict() | {"value": json.dumps(row.value, ensure_ascii=False)} for row in self.answers
        ]
        recalls = [row._asdict() for row in self.recalls]
        return {
            "answers": pa.Table.from_pylist(answers, _ANSWERS_SCHEMA),
            "recalls": pa.Table.from_pylist(recalls, _RECALLS_SCHEMA),
        }


def apply_specs(episodes: Iterable[AnnotatedEpisode]) -> SpecTables:
    """Return the answers and the recalls of these episodes."""
    tables = SpecTables()
    for episode in episodes:
        answers = list(find_answers(episode))
        tables.answers.extend(answers)
        tables.recalls.extend(_list_recall_rows(episode, {row.name for row in answers}))
    return tables


def _list_recall_rows(episode: AnnotatedEpisode, answer_names: set[str]) -> list[RecallRow]:
    """Return each distinct recall that has recall steps. It names an answer only if the episode has it."""
    rows = []
    for recall in find_recalls(episode):
        if not recall.recall_steps:
            continue
        row = RecallRow(
            episode_index=episode.index,
            answer=recall.answer if recall.answer in answer_names else None,
            cue_start=recall.cue.start,
            cue_stop=recall.cue.stop,
            use_start=recall.recall_steps.start,
            use_stop=recall.recall_steps.stop,
        )
        rows.append(row)
    return list(dict.fromkeys(rows))
