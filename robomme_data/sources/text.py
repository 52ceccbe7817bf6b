"""Reading a source's texts, and its small text and JSON files, within limits."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from robomme_data.core.episode import Paraphrases
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.limits import MAX_SIDECAR_BYTES, MAX_SIDECAR_DEPTH
from robomme_data.core.wording import excerpt
from robomme_data.sources.files import lfs_pointer_problem

_TOO_DEEP = f"nested deeper than the limit of {MAX_SIDECAR_DEPTH} levels"
_STARTS_LIKE_JSON = re.compile(r"""\s*[\[{]\s*["'\[{]""")  # unlike "[left arm] Lift it."

_Content = TypeVar("_Content", dict[str, Any], list[Any], object)


def parse_wordings(value: Any) -> Paraphrases:
    """Read a text that is given as a string, a list of strings, or an object with `seen` and `unseen`.

    Each may also be bytes, a NumPy value or JSON text. Blank texts are left out. Raises `ValueError`.
    """
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bytes | bytearray):
        value = value.decode("utf-8-sig")
    if value is None:
        return Paraphrases()
    if isinstance(value, str):
        return _parse_string(value)
    if isinstance(value, list | tuple):
        return join_wordings(map(parse_wordings, value))
    if isinstance(value, Mapping) and ("seen" in value or "unseen" in value):
        seen, unseen = parse_wordings(value.get("seen")), parse_wordings(value.get("unseen"))
        return Paraphrases(seen.seen, seen.unseen + unseen.seen + unseen.unseen)
    raise ValueError(f"{excerpt(value)} is not a string, a list of strings, or a seen/unseen object")


def parse_free_text(value: Any) -> Paraphrases:
    """Like `parse_wordings`, for a source that allows any string: other JSON stays the text that it is."""
    try:
        return parse_wordings(value)
    except ValueError:
        if isinstance(value, str):
            return Paraphrases((value,))
        raise


def _parse_string(text: str) -> Paraphrases:
    text.encode()  # half of a surrogate pair fails here
    if text.lstrip().startswith(("[", "{", '"')):
        try:
            return parse_wordings(json.loads(text))
        except (json.JSONDecodeError, RecursionError) as error:
            if _STARTS_LIKE_JSON.match(text):
                raise ValueError(f"not a JSON list of strings: {excerpt(text)}") from error
    return Paraphrases((text,) if text.strip() else ())


def join_wordings(parts: Iterable[Paraphrases]) -> Paraphrases:
    seen: list[str] = []
    unseen: list[str] = []
    for part in parts:
        seen += part.seen
        unseen += part.unseen
    return Paraphrases(tuple(seen), tuple(unseen))


def first_wording(wordings: Paraphrases) -> str:
    """Return the text to train on, or "" where there is none. An unseen text is never taken."""
    return wordings.seen[0] if wordings.seen else ""


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte order mark."""
    try:
        return _read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        cause = f"is not UTF-8 text (byte {error.start})"
        raise DataError(Problem(path, cause, advice="Save it as UTF-8.")) from error


def _read_bytes(path: Path) -> bytes:
    try:
        if (size := path.stat().st_size) > MAX_SIDECAR_BYTES:
            raise DataError(Problem(path, f"holds {size:,} bytes; the limit is {MAX_SIDECAR_BYTES:,}"))
        content = path.read_bytes()
    except OSError as error:
        raise DataError(Problem(path, f"unreadable ({error.strerror})")) from error
    if pointer := lfs_pointer_problem(path, content):
        raise DataError(pointer)
    return content


def read_json(path: Path, kind: type[_Content]) -> _Content:
    return _parsed(_read_bytes(path), path, kind)


def read_json_value(path: Path) -> Any:
    """Read a file that may hold JSON of any kind."""
    return _parsed(_read_bytes(path), path, object)


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """Read the lines that hold an object. The caller must notice if one that it needs is missing."""
    records = []
    for line in read_text(path).split("\n"):
        with suppress(DataError):
            records.append(_parsed(line, path, dict))
    return records


def _parsed(text: str | bytes, path: Path, kind: type[_Content]) -> _Content:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for key, value in pairs:
            if merged.setdefault(key, value) is not value and merged[key] != value:
                raise DataError(Problem(path, "appears twice with different values", key, "Keep one."))
        return merged

    try:
        content = json.loads(text, object_pairs_hook=without_repeats)
        json.dumps(content, ensure_ascii=False).encode()  # an escaped half of a surrogate pair fails here
    except RecursionError as error:
        raise DataError(Problem(path, _TOO_DEEP)) from error
    except ValueError as error:
        raise DataError(Problem(path, f"not valid JSON ({error})", advice="Repair or remove it.")) from error
    if not isinstance(content, kind):
        wanted = "an object" if kind is dict else "a list"
        raise DataError(Problem(path, f"holds a JSON {type(content).__name__}, not {wanted}"))
    if _is_too_deep(content):
        raise DataError(Problem(path, _TOO_DEEP))
    return content


def _is_too_deep(content: object) -> bool:
    level = [content] if isinstance(content, dict | list) else []
    for _ in range(MAX_SIDECAR_DEPTH):
        members = (value.values() if isinstance(value, dict) else value for value in level)
        level = [item for items in members for item in items if isinstance(item, dict | list)]
    return bool(level)
