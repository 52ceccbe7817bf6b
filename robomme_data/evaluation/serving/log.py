"""What a server tells of itself and of each episode: a JSON record, and the same as a line of text."""

import json
import logging
import os
import sys
from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.wording import counted, visible
from robomme_data.history.buffer import HistoryBuffer

Record = dict[str, Any]

_RECORD_START = b'{"tool": "robomme-data", "event": '

logger = logging.getLogger("robomme_data.serving")


class Log:
    """Each record holds the server's settings too, so that one line tells how an episode was run."""

    def __init__(
        self,
        buffer: HistoryBuffer,
        file: str | Path | None,
        report: Callable[[Record], None],
        *,
        oracle: bool,
    ) -> None:
        self._file, self._report = None if file is None else Path(file), report
        self._failure: Problem | None = None
        self._settings = {
            "oracle": oracle,
            "datasets": dict(buffer.robot.datasets) if buffer.robot else {},
            "history": repr(buffer.history),
            "buffer": _settings_of(buffer),
        }
        if self._file:
            _claim(self._file)

    def write(self, event: str, facts: Record) -> None:
        time = datetime.now(timezone.utc).isoformat(timespec="seconds")
        record = {"tool": "robomme-data", "event": event, "time": time, **facts, **self._settings}
        if self._file:
            try:
                with self._file.open("a", encoding="utf-8") as file:
                    file.write(f"{json.dumps(record)}\n")
            except OSError as error:  # raised later, since here it would only become a reply to the client
                self._failure = Problem(self._file, f"a record could not be written ({error.strerror})")
        self._report(record)

    def require_whole(self) -> None:
        """Raise if a record was lost. The log may be the only place that has each episode's result."""
        if self._failure:
            raise DataError(self._failure)


def _settings_of(buffer: HistoryBuffer) -> Any:
    try:
        return json.loads(buffer.to_json())
    except UsageError:  # a sampler of the user's own may have no JSON
        return repr(buffer)


def _claim(path: Path) -> None:
    """Make sure that records can be added, and only to records."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(0)
            start = file.read(len(_RECORD_START))
            if start == _RECORD_START:
                file.seek(-1, os.SEEK_END)
                if file.read() != b"\n":  # a full disk cut the last record, which must not spoil the next
                    file.write(b"\n")
    except OSError as error:
        raise DataError(Problem(path, f"cannot be written ({error.strerror})")) from error
    if start not in (b"", _RECORD_START):
        cause = "exists, and is not a log of robomme-data"
        raise DataError(Problem(path, cause, advice="Choose another file."))


def as_text(record: Record) -> str:
    if record["event"] == "start":
        datasets = ", ".join(f"{name} ({fingerprint})" for name, fingerprint in record["datasets"].items())
        parts = [
            f"Serving on {record['host']} port {record['port']}: history {record['history']}",
            f"trained on {datasets}" if datasets else "",
        ]
    else:
        video, policy, buffer = record["video_steps"], record["policy_ms"], record["buffer_ms"]
        parts = [
            f"Episode {record['episode']} ({record['protocol']}): {counted(record['steps'], 'step')}"
            + (f" after {video:,} of video" if video else ""),
            counted(record["calls"], "call"),
            f"median {policy['median']} ms in the policy and {buffer['median']} ms in the buffer"
            if policy
            else "",
            *(f"{key} {value}" for key, value in record["client"].items()),
            f"error: {record['error']}" if record["error"] else "",
        ]
    return visible(", ".join(filter(None, [*parts, "with oracle subgoals" if record["oracle"] else ""])))


def print_record(record: Record) -> None:
    print(as_text(record), file=sys.stderr, flush=True)
