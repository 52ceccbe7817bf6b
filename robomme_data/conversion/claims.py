"""Keeps two converters off the same episodes of one output. A claim ends with its process."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from robomme_data.conversion.workspace import Workspace
from robomme_data.core.atomic import write_atomically
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.locks import Lock


@contextmanager
def claim(workspace: Workspace) -> Iterator[None]:
    """Claims named `I-of-N` with the same N may run side by side. Any other pair overlaps."""
    folder = workspace.root / "claims"
    folder.mkdir(parents=True, exist_ok=True)
    own = Lock(folder / f"{workspace.claim}.lock")
    with _gate(workspace):
        others = (
            Lock(path.with_suffix(".lock"))
            for path in folder.iterdir()
            if _overlap(path.stem, workspace.claim)
        )
        held = next((lock for lock in others if lock.is_held()), None)
        if held or not own.try_acquire():
            cause = "another converter is already running on these episodes"
            raise DataError(Problem(workspace.out / workspace.name, cause, advice=(held or own).advice))
    try:
        yield
    finally:
        own.release()


def shared_blind_key(workspace: Workspace, preferred: str | None) -> str:
    """`preferred`, else the key of an earlier or parallel run, else a new one; kept for the next run."""
    path = workspace.root / "blind-key"
    with _gate(workspace):
        key = preferred or (path.read_text("utf-8") if path.exists() else secrets.token_hex(16))
        write_atomically(path, key.encode(errors="replace"))
    return key


def _gate(workspace: Workspace) -> Lock:
    return Lock(workspace.root / "gate.lock")


def _overlap(first: str, second: str) -> bool:
    return first == second or first.partition("-of-")[2] != second.partition("-of-")[2]
