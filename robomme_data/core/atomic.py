"""Replacing a file so that no reader, and no crash, sees half of it."""

import errno
import shutil
import uuid
from pathlib import Path

INCOMING = ".incoming.tmp"  # always the same name, so that a killed copy leaves nothing after the next run


def write_atomically(path: Path, content: bytes, scratch: Path | None = None) -> None:
    """Write under a temporary name in `scratch` (by default beside `path`), then rename."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = (scratch or path.parent) / f".{uuid.uuid4().hex}.tmp"
    try:
        temporary.write_bytes(content)
        move_atomically(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def move_atomically(source: Path, target: Path) -> None:
    """Rename, or where `target` is on another disk, copy it there under a temporary name first."""
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        incoming = target.with_name(INCOMING)
        try:
            shutil.copyfile(source, incoming)
            incoming.replace(target)
        finally:
            incoming.unlink(missing_ok=True)
        source.unlink()
