"""The log, which has one JSON record for the start of a server, and one for each episode."""

import json
import logging
import os
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.wording import format_count, make_printable
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.first_observations import remove_first_observations

LogRecord = dict[str, Any]

_RECORD_START = b'{"tool": "robomme-data", "event": '
_MAX_CLIENT_TEXT_LENGTH = 200

logger = logging.getLogger("robomme_data.serving")


@dataclass
class EpisodeSummary:
    """What the log records about one episode. It is filled in while the episode runs.

    Attributes:
        protocol: The name of the client's protocol.
        steps: The number of observations during execution.
        video_steps: The number of frames in the video demonstration.
        policy_seconds: The time spent in the policy, for each call with the `observe` calls before it.
        buffer_seconds: The time spent on building the policy's input, for each call.
        withheld: The keys that the samples had in training, and lacked in this episode.
        subtask_starts: The observations that the policy marked, counted from the start of the video.
        likeness: How the first observation compares with training. It is None if the check is off.
        client: What the client told about the episode, such as its scene seed. The policy never sees this.
        error: The episode's first error.
    """

    protocol: str
    steps: int = 0
    video_steps: int = 0
    policy_seconds: list[float] = field(default_factory=list)
    buffer_seconds: list[float] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)
    subtask_starts: list[int] = field(default_factory=list)
    likeness: dict[str, Any] | None = None
    client: dict[str, Any] = field(default_factory=dict)
    error: str = ""

    @property
    def is_empty(self) -> bool:
        """Whether the episode has no step, no error and no outcome."""
        return not self.steps and not self.error and "success" not in self.client

    def add_client_facts(self, facts: Mapping[Any, Any], *keys: str) -> None:
        """Keep the texts and numbers that `facts` has under these keys."""
        for key in keys:
            value = facts.get(key)
            if isinstance(value, str):
                self.client[key] = value[:_MAX_CLIENT_TEXT_LENGTH]
            elif isinstance(value, int | float):
                self.client[key] = value

    def add_error(self, error: Exception) -> None:
        """Keep this error if it is the episode's first."""
        if not self.error:
            self.error = describe_error(error)


class ServerLog:
    """The writer of records. Each record also holds the server's settings, so that it can be read alone.

    Args:
        buffer: The buffer whose settings are recorded.
        file: A JSON Lines file to append to, if any.
        report: A function that is called with each record.
        oracle: Whether the policy gets subgoals.

    Attributes:
        settings: The keys that every record has.
    """

    def __init__(
        self,
        buffer: HistoryBuffer,
        file: str | os.PathLike[str] | None,
        report: Callable[[LogRecord], None],
        *,
        oracle: bool,
    ) -> None:
        self._file = None if file is None else Path(file)
        self._report = report
        self._episode_count = 0
        self._write_failure: Problem | None = None
        self.settings = {
            "oracle": oracle,
            "datasets": dict(buffer.robot.datasets) if buffer.robot else {},
            "history": repr(buffer.history),
            "buffer": _describe_buffer(buffer),
        }
        if self._file:
            _prepare_file(self._file)

    def write_start(self, host: str, port: int) -> None:
        """Record that the server listens on this address."""
        self._write("start", {"host": host, "port": port})

    def write_episode(self, summary: EpisodeSummary) -> None:
        """Record an episode that has ended."""
        facts = {
            "episode": self._episode_count,
            "protocol": summary.protocol,
            "steps": summary.steps,
            "video_steps": summary.video_steps,
            "calls": len(summary.policy_seconds),
            "policy_ms": _summarize_in_ms(summary.policy_seconds),
            "buffer_ms": _summarize_in_ms(summary.buffer_seconds),
            "withheld": summary.withheld,
            "subtask_starts": summary.subtask_starts,
            "likeness": summary.likeness,
            "client": summary.client,
            "error": summary.error or None,
        }
        self._episode_count += 1
        self._write("episode", facts)

    def require_complete(self) -> None:
        """Raise `DataError` if a record was lost. An episode's result may be nowhere else."""
        if self._write_failure:
            raise DataError(self._write_failure)

    def _write(self, event: str, facts: LogRecord) -> None:
        time = datetime.now(timezone.utc).isoformat(timespec="seconds")
        record = {"tool": "robomme-data", "event": event, "time": time, **facts, **self.settings}
        if self._file:
            try:
                with self._file.open("a", encoding="utf-8") as file:
                    file.write(f"{json.dumps(record)}\n")
            except OSError as error:
                # An error raised here would only become a reply to the client. `require_complete` raises it.
                self._write_failure = Problem(self._file, f"a record could not be written ({error.strerror})")
        self._report(record)


def _describe_buffer(buffer: HistoryBuffer) -> Any:
    try:
        return remove_first_observations(json.loads(buffer.to_json()))
    except UsageError:  # A sampler that the user wrote may have no JSON.
        return repr(buffer)


def _prepare_file(path: Path) -> None:
    """Make the file ready for appending. Raise `DataError` if it holds anything but records."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(0)
            start = file.read(len(_RECORD_START))
            if start == _RECORD_START:
                # A full disk may have cut the last record short. The next record must start on a new line.
                file.seek(-1, os.SEEK_END)
                if file.read() != b"\n":
                    file.write(b"\n")
    except OSError as error:
        raise DataError(Problem(path, f"cannot be written ({error.strerror})")) from error
    if start not in (b"", _RECORD_START):
        cause = "exists, and is not a log of robomme-data"
        raise DataError(Problem(path, cause, advice="Choose another file."))


def _summarize_in_ms(seconds: Sequence[float]) -> dict[str, float] | None:
    if not seconds:
        return None
    summary = {"mean": statistics.fmean(seconds), "median": statistics.median(seconds), "max": max(seconds)}
    return {name: round(1000 * value, 2) for name, value in summary.items()}


def describe_error(error: Exception) -> str:
    """Return the message of an error, after the name of its class unless it is a `UsageError`."""
    if isinstance(error, UsageError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def print_record(record: LogRecord) -> None:
    """Print a record to stderr, as one line of text."""
    print(format_record(record), file=sys.stderr, flush=True)


def format_record(record: LogRecord) -> str:
    """Return a record as one line of text."""
    phrases = _describe_start(record) if record["event"] == "start" else _describe_episode(record)
    if record["oracle"]:
        phrases.append("with oracle subgoals")
    return make_printable(", ".join(phrases))


def _describe_start(record: LogRecord) -> list[str]:
    phrases = [f"Serving on {record['host']} port {record['port']}: history {record['history']}"]
    datasets = [f"{name} ({fingerprint})" for name, fingerprint in record["datasets"].items()]
    if datasets:
        phrases.append(f"trained on {', '.join(datasets)}")
    return phrases


def _describe_episode(record: LogRecord) -> list[str]:
    length = format_count(record["steps"], "step")
    if record["video_steps"]:
        length += f" after {record['video_steps']:,} of video"
    phrases = [f"Episode {record['episode']} ({record['protocol']}): {length}"]
    phrases.append(format_count(record["calls"], "call"))
    if record["calls"]:
        policy_ms = record["policy_ms"]["median"]
        buffer_ms = record["buffer_ms"]["median"]
        phrases.append(f"median {policy_ms} ms in the policy and {buffer_ms} ms in the buffer")
    if record["likeness"]:
        phrases.append(f"likeness to training: {record['likeness']['verdict']}")
    phrases += [f"{key} {value}" for key, value in record["client"].items()]
    if record["error"]:
        phrases.append(f"error: {record['error']}")
    return phrases
