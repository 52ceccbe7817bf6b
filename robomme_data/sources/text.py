"""Read the wordings of an instruction, and a source's small text and JSON files."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from robomme_data.core.episode import Paraphrases
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.limits import MAX_SIDECAR_BYTES, MAX_SIDECAR_DEPTH
from robomme_data.core.text_files import read_text_file
from robomme_data.core.wording import format_excerpt
from robomme_data.sources.files import detect_lfs_pointer

_TOO_DEEP = f"is nested deeper than the limit of {MAX_SIDECAR_DEPTH} levels"
# This matches the start of `["Lift it."]`, but not an instruction such as `[left arm] Lift it.`
_STARTS_LIKE_JSON = re.compile(r"""\s*[\[{]\s*["'\[{]""")

_Content = TypeVar("_Content", dict[str, Any], list[Any])


def parse_wordings(value: Any) -> Paraphrases:
    """Parse an instruction that is a string, a list of strings, or an object with `seen` and `unseen`.

    Each of these may also be given as bytes, as a NumPy value or as JSON text. Blank texts are left out.

    Raises:
        ValueError: If the value has any other form.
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
        return join_wordings(parse_wordings(member) for member in value)
    if isinstance(value, Mapping) and ("seen" in value or "unseen" in value):
        under_seen = parse_wordings(value.get("seen"))
        under_unseen = parse_wordings(value.get("unseen"))
        # A bare string is parsed as seen, but no text under `unseen` may be used for training.
        unseen = under_seen.unseen + under_unseen.seen + under_unseen.unseen
        return Paraphrases(under_seen.seen, unseen)
    raise ValueError(f"{format_excerpt(value)} is not a string, a list of strings, or a seen/unseen object")


def parse_free_text(value: Any) -> Paraphrases:
    """Parse an instruction as `parse_wordings` does, but keep a string that cannot be parsed as it is."""
    try:
        return parse_wordings(value)
    except ValueError:
        if isinstance(value, str):
            return Paraphrases((value,))
        raise


def _parse_string(text: str) -> Paraphrases:
    _require_encodable(text)
    if not text.strip():
        return Paraphrases()
    if text.lstrip().startswith(("[", "{", '"')):
        try:
            return parse_wordings(json.loads(text))
        except (json.JSONDecodeError, RecursionError) as error:
            if _STARTS_LIKE_JSON.match(text):
                raise ValueError(f"not a JSON list of strings: {format_excerpt(text)}") from error
    return Paraphrases((text,))


def _require_encodable(text: str) -> None:
    """Raise `ValueError` for half of a surrogate pair, which JSON can escape but UTF-8 cannot store."""
    text.encode()


def join_wordings(all_wordings: Iterable[Paraphrases]) -> Paraphrases:
    """Concatenate several sets of wordings, in order."""
    seen: list[str] = []
    unseen: list[str] = []
    for wordings in all_wordings:
        seen += wordings.seen
        unseen += wordings.unseen
    return Paraphrases(tuple(seen), tuple(unseen))


def get_first_wording(wordings: Paraphrases) -> str:
    """Return the text to train on, or "" if there is none. An unseen text is never taken."""
    return wordings.seen[0] if wordings.seen else ""


def read_text(path: Path) -> str:
    """Read a UTF-8 file. Raise `DataError` if it is too large, or is only a Git LFS pointer."""
    text = read_text_file(path, MAX_SIDECAR_BYTES)
    if problem := detect_lfs_pointer(path, text[:64].encode()):
        raise DataError(problem)
    return text


def read_json(path: Path, kind: type[_Content]) -> _Content:
    """Read a JSON file that must hold an object or a list, as `kind` says."""
    content = read_json_value(path)
    if not isinstance(content, kind):
        expected = "an object" if kind is dict else "a list"
        raise DataError(Problem(path, f"holds a JSON {type(content).__name__}, not {expected}"))
    return content


def read_json_value(path: Path) -> Any:
    """Read a file that may hold JSON of any kind."""
    try:
        size = path.stat().st_size
        if size > MAX_SIDECAR_BYTES:
            raise DataError(Problem(path, f"holds {size:,} bytes; the limit is {MAX_SIDECAR_BYTES:,}"))
        content = path.read_bytes()
    except OSError as error:
        raise DataError(Problem(path, f"cannot be read ({error.strerror})")) from error
    if problem := detect_lfs_pointer(path, content):
        raise DataError(problem)
    # Given bytes, `json` also reads UTF-16, which is how Windows PowerShell saves a file.
    return _parse_json(content, path)


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """Read the lines that hold a JSON object, and skip the others. The caller must check for gaps."""
    records = []
    for line in read_text(path).split("\n"):
        with suppress(DataError):
            record = _parse_json(line, path)
            if isinstance(record, dict):
                records.append(record)
    return records


def _parse_json(text: str | bytes, path: Path) -> Any:
    try:
        content = json.loads(text, object_pairs_hook=partial(_make_object, path))
        _require_encodable(json.dumps(content, ensure_ascii=False))
    except RecursionError as error:
        raise DataError(Problem(path, _TOO_DEEP)) from error
    except ValueError as error:
        raise DataError(Problem(path, f"not valid JSON ({error})", advice="Repair or remove it.")) from error
    if _is_deeper_than(content, MAX_SIDECAR_DEPTH):
        raise DataError(Problem(path, _TOO_DEEP))
    return content


def _make_object(path: Path, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object. `json` would silently keep the last value of a repeated key, so we refuse that."""
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key not in members:
            members[key] = value
        elif members[key] != value:
            raise DataError(Problem(path, "appears twice with different values", key, "Keep one."))
    return members


def _is_deeper_than(content: object, levels: int) -> bool:
    if not isinstance(content, dict | list):
        return False
    if levels == 0:
        return True
    members = content.values() if isinstance(content, dict) else content
    return any(_is_deeper_than(member, levels - 1) for member in members)
