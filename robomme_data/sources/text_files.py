"""Reading sidecar text however an editor saved it."""

import codecs
import json
from pathlib import Path
from typing import Any

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.limits import MAX_SIDECAR_BYTES, MAX_SIDECAR_DEPTH

_TOO_DEEP = f"nested deeper than the limit of {MAX_SIDECAR_DEPTH} levels"


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        if (size := path.stat().st_size) > MAX_SIDECAR_BYTES:
            raise DataError(Problem(path, f"holds {size:,} bytes; the limit is {MAX_SIDECAR_BYTES:,}"))
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise DataError(Problem(path, f"unreadable ({error.strerror})")) from error
    except UnicodeDecodeError as error:
        cause = f"not Unicode text (byte {error.start})"
        raise DataError(Problem(path, cause, advice="Save it as UTF-8.")) from error
    if text.startswith("version https://git-lfs"):
        raise DataError(Problem(path, "a Git LFS pointer, not the data", advice="Run `git lfs pull`."))
    return text.lstrip(codecs.BOM_UTF8.decode())


def read_json_object(path: Path) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for key, value in pairs:
            if merged.setdefault(key, value) is not value and merged[key] != value:
                raise DataError(Problem(path, "appears twice with different values", key, "Keep one."))
        return merged

    text = read_text(path)
    try:
        content = json.loads(text, object_pairs_hook=without_repeats)
        json.dumps(content, ensure_ascii=False).encode()  # an escaped half of a surrogate pair fails here
    except RecursionError as error:
        raise DataError(Problem(path, _TOO_DEEP)) from error
    except ValueError as error:
        raise DataError(Problem(path, f"not valid JSON ({error})", advice="Repair or remove it.")) from error
    if not isinstance(content, dict):
        raise DataError(Problem(path, f"holds a JSON {type(content).__name__}, not an object"))
    if _is_too_deep(content):
        raise DataError(Problem(path, _TOO_DEEP))
    return content


def _is_too_deep(content: object) -> bool:
    level = [content]
    for _ in range(MAX_SIDECAR_DEPTH):
        members = (value.values() if isinstance(value, dict) else value for value in level)
        level = [item for items in members for item in items if isinstance(item, dict | list)]  # type: ignore[attr-defined]
    return bool(level)
