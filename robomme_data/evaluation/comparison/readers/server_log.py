"""Read the log of `serve` or of `rmbench_functions`, and split it into RMBench's evaluations.

An *evaluation* is one call of the evaluator, for one task. A log may hold many, from several starts of the
server, and their records may be interleaved. This is one record, shortened:

    {"tool": "robomme-data", "event": "episode", "protocol": "XPolicyLab", "steps": 281, "error": null,
     "client": {"evaluation_id": "robotwin-swap_T-mine-2026-03-01_10-00-00_000000-worker1",
                "task_name": "swap_T", "seed": 100003, "success": true}, "oracle": false, ...}

The older evaluator tells `rmbench_functions` neither an id nor a scene seed. Other benchmarks' evaluators
write every episode to their own files, so their records are not read.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from robomme_data.core.digests import digest_values
from robomme_data.core.errors import Problem
from robomme_data.core.wording import format_count, format_excerpt
from robomme_data.evaluation.comparison.episodes import BENCHMARK, HISTORY, EvaluatedEpisode, Origin
from robomme_data.evaluation.comparison.grouping import group_by
from robomme_data.evaluation.comparison.notices import list_names
from robomme_data.evaluation.comparison.readers import rmbench
from robomme_data.evaluation.comparison.readers.robomme import NO_SUBGOALS, ORACLE, SUBGOALS
from robomme_data.evaluation.comparison.result_file import LogSection, NoResultsError, ResultFile

FORMAT_NAME = "server log"

_RECORD_START = '{"tool": "robomme-data", "event": '
_NETWORK_PROTOCOL = "XPolicyLab"
_IN_PROCESS_PROTOCOL = "RMBench"
_WORKER_SUFFIX = re.compile(r"-worker\d+$")  # Each worker of a batch appends this to the evaluation's id.
_TIMESTAMP = r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_\d{6}"


class _ClientFacts(BaseModel):
    """What the evaluator told the server about an episode."""

    evaluation_id: str = ""
    task_name: str = ""
    seed: int | None = None
    success: bool | None = None


class _EpisodeRecord(BaseModel):
    """One episode's record. `line` is its line number, and `episode` counts from 0 in each process."""

    line: int
    event: Literal["episode"]
    time: str
    episode: int
    protocol: str
    steps: int
    client: _ClientFacts
    error: str | None
    oracle: bool
    history: str
    buffer: Any

    @property
    def is_from_rmbench(self) -> bool:
        """Whether RMBench played the episode. Other clients of XPolicyLab name no task and scene seed."""
        names_scene = bool(self.client.task_name) and self.client.seed is not None
        return self.protocol == _IN_PROCESS_PROTOCOL or names_scene

    @property
    def has_outcome(self) -> bool:
        """Whether the evaluator told how the episode ended."""
        return self.client.success is not None


class _EvaluationKey(NamedTuple):
    """The facts that all records of one evaluation share."""

    protocol: str
    evaluation_id: str
    task: str
    seed: str
    oracle: bool
    history: str
    buffer_digest: str


@dataclass(frozen=True)
class LoggedEvaluation:
    """One evaluation in a log.

    Attributes:
        origin: What was evaluated. Its task is "" if the log does not name it.
        episodes: The episodes that the evaluator counted, in the order in which they ended.
        timestamp: The time in the evaluation's id, which its `_result.txt` repeats, or "".
        buffer_digest: A digest of the buffer's settings, which include the training data's fingerprints.
        missing_outcomes: The number of further episodes that started, and have no outcome.
    """

    origin: Origin
    episodes: Sequence[EvaluatedEpisode]
    timestamp: str
    buffer_digest: str
    missing_outcomes: int


def starts_like_log(path: Path) -> bool:
    """Return whether a file starts as the server writes it, without reading the rest."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(len(_RECORD_START)) == _RECORD_START
    except (OSError, UnicodeDecodeError):
        return False


def is_log(text: str) -> bool:
    """Return whether the first line of a text is one of the server's records, even if it is cut off."""
    first_line = text.lstrip().partition("\n")[0]
    return first_line.startswith(_RECORD_START) or _parse_record(first_line) is not None


def read_evaluations(file: ResultFile, text: str) -> list[LoggedEvaluation]:
    """Return RMBench's evaluations in a log, or raise `NoResultsError` if it has no outcome of one."""
    contents = [content for content in _parse_lines(file, text) if "client" in content]
    records = [record for record in _validate_records(file, contents) if record.is_from_rmbench]
    if not any(record.has_outcome for record in records):
        cause = "is a server's log, and holds no outcome of an RMBench episode"
        advice = "Give the evaluator's result files. Older releases logged no outcome through XPolicyLab."
        raise NoResultsError(Problem(file.path, cause, advice=advice))
    if len(records) < len(contents):
        others = format_count(len(contents) - len(records), "episode")
        file.add_notice(f"only episodes that are known to be RMBench's are read, which leaves out {others}")

    evaluations = []
    for key, key_records in group_by(records, _make_key).items():
        for evaluation_records in _split_at_restarts(key_records):
            evaluations.append(_make_evaluation(file, key, evaluation_records))
    return [evaluation for evaluation in evaluations if evaluation.episodes]


def _parse_lines(file: ResultFile, text: str) -> Iterator[dict[str, Any]]:
    """Yield each complete record, with its line number under the key `line`."""
    for number, line in enumerate(text.split("\n"), start=1):
        # After a record that was cut off, an older release appended the next one to the same line.
        for piece in line.replace(_RECORD_START, f"\n{_RECORD_START}").split("\n"):
            record_text = piece.strip()
            if not record_text:
                continue
            if record := _parse_record(record_text):
                yield {**record, "line": number}
            elif _is_cut_record(record_text):
                file.add_notice(f"line {number} is cut off, so it is left out")
            else:
                cause = f"{format_excerpt(record_text)} is not a record of the server"
                raise file.make_error(cause, f"line {number}")


def _is_cut_record(text: str) -> bool:
    """Return whether a text starts like a record and never closes it."""
    starts_like_record = _RECORD_START.startswith(text[: len(_RECORD_START)])
    return starts_like_record and text.count("{") > text.count("}")


def _parse_record(text: str) -> dict[str, Any] | None:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        return None
    is_record = isinstance(content, dict) and content.get("tool") == "robomme-data" and "event" in content
    return content if is_record else None


def _validate_records(file: ResultFile, contents: list[dict[str, Any]]) -> Iterator[_EpisodeRecord]:
    """Yield the records of the two protocols that RMBench uses."""
    for content in contents:
        if content.get("protocol") in (_NETWORK_PROTOCOL, _IN_PROCESS_PROTOCOL):
            # The key puts the line number into an error's message.
            yield from file.validate(dict[str, _EpisodeRecord], {f"line {content['line']}": content}).values()


def _make_key(record: _EpisodeRecord) -> _EvaluationKey:
    client = record.client
    return _EvaluationKey(
        protocol=record.protocol,
        evaluation_id=_WORKER_SUFFIX.sub("", client.evaluation_id),
        task=client.task_name,
        seed="" if client.seed is None else rmbench.name_evaluator_seed(client.seed),
        oracle=record.oracle,
        history=record.history,
        buffer_digest=digest_values(json.dumps(record.buffer, sort_keys=True)),
    )


def _split_at_restarts(records: list[_EpisodeRecord]) -> Iterator[list[_EpisodeRecord]]:
    """Split records with one key into evaluations, since a user may give several of them the same id.

    An evaluation has one outcome for each scene seed. Without seeds, it has one for each episode number.
    """
    evaluation: list[_EpisodeRecord] = []
    ended_episodes: set[int] = set()
    for record in records:
        if record.has_outcome:
            identity = record.episode if record.client.seed is None else record.client.seed
            if identity in ended_episodes:
                yield evaluation
                evaluation = []
                ended_episodes = set()
            ended_episodes.add(identity)
        evaluation.append(record)
    yield evaluation


def _make_evaluation(
    file: ResultFile, key: _EvaluationKey, records: list[_EpisodeRecord]
) -> LoggedEvaluation:
    id_pattern = f"robotwin-{re.escape(key.task)}-(?P<policy>.+)-(?P<timestamp>{_TIMESTAMP})"
    id_match = re.fullmatch(id_pattern, key.evaluation_id)
    timestamp = id_match["timestamp"] if id_match else ""
    section = LogSection(records[0].line, start_time=timestamp or records[0].time)
    labels = {
        "policy": id_match["policy"] if id_match else "",
        BENCHMARK: rmbench.RMBENCH,
        SUBGOALS: ORACLE if key.oracle else NO_SUBGOALS,
        HISTORY: "no history" if key.history == "None" else key.history,
    }
    setting = {BENCHMARK: rmbench.RMBENCH}
    origin = Origin(replace(file, section=section), key.task, labels, setting, key.seed)

    ended = _drop_skipped_seeds(file, records)
    episodes = [_make_episode(origin, number, record) for number, record in enumerate(ended)]
    missing_outcomes = _count_missing_outcomes(records)
    if missing_outcomes:
        count = format_count(missing_outcomes, "episode")
        file.add_notice(f"the evaluation from line {section.first_line} has no outcome for {count}")
    return LoggedEvaluation(origin, episodes, timestamp, key.buffer_digest, missing_outcomes)


def _count_missing_outcomes(records: list[_EpisodeRecord]) -> int:
    """Count the episodes without an outcome. After a lost connection, the outcome may have its own record."""
    ended_seeds = {record.client.seed for record in records if record.has_outcome} - {None}
    return sum(not record.has_outcome and record.client.seed not in ended_seeds for record in records)


def _drop_skipped_seeds(file: ResultFile, records: list[_EpisodeRecord]) -> list[_EpisodeRecord]:
    """Return the records with an outcome that the evaluator counted.

    If an episode fails before its first action, a serial evaluation reports a failure to the server, and
    then replaces that episode with the next seed. A batch counts the failure.
    """
    seeds_with_actions = {record.client.seed for record in records if _has_acted(record)}
    counted = []
    skipped_seeds = []
    for record in records:
        client = record.client
        is_serial = record.protocol == _NETWORK_PROTOCOL and not _WORKER_SUFFIX.search(client.evaluation_id)
        if is_serial and client.success is False and client.seed not in seeds_with_actions:
            skipped_seeds.append(f"{client.task_name} {client.seed}")
        elif record.has_outcome:
            counted.append(record)
    if skipped_seeds:
        statement = "the evaluator does not count seeds that fail before their first action"
        file.add_notice(f"{statement}, so these are left out: {list_names(skipped_seeds)}")
    return counted


def _has_acted(record: _EpisodeRecord) -> bool:
    """Return whether the server saw the result of an action. The first step precedes every action."""
    return record.steps > 1


def _make_episode(origin: Origin, number: int, record: _EpisodeRecord) -> EvaluatedEpisode:
    success = bool(record.client.success)
    never_acted = record.protocol == _NETWORK_PROTOCOL and not _has_acted(record)
    return EvaluatedEpisode(
        origin,
        success,
        scene="" if record.client.seed is None else f"seed {record.client.seed}",
        number=str(number),
        error=not success and (bool(record.error) or never_acted),
    )
