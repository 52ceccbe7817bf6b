"""Replacing a file so that no reader, and no crash, sees half of it."""

import uuid
from pathlib import Path


def write_atomically(path: Path, content: bytes, scratch: Path | None = None) -> None:
    """Write under a temporary name in `scratch` (by default beside `path`), then rename."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = (scratch or path.parent) / f".{uuid.uuid4().hex}.tmp"
    try:
        temporary.write_bytes(content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
