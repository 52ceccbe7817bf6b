"""The instruction that an HDF5 file holds, as plain text or inside JSON."""

import json
import re
from collections.abc import Iterable, Iterator

from robomme_data.core.limits import MAX_INSTRUCTION_BYTES
from robomme_data.core.wording import excerpt
from robomme_data.sources.hdf5 import Node

_STARTS_LIKE_JSON = re.compile(r"""\s*[\[{]\s*["'\[{]""")  # unlike "[left arm] Lift it."


def first_instruction(node: Node, *keys: str) -> str:
    """The first one stored: a random choice would tie the text to a generator, and so to the seed."""
    for key in filter(node.__contains__, keys):
        for text in filter(str.strip, _unwrapped(node, key, node.texts(key))):
            if (size := len(text.encode())) > MAX_INSTRUCTION_BYTES:
                cause = f"the instruction takes {size:,} bytes; the limit is {MAX_INSTRUCTION_BYTES:,}"
                raise node.error(key, cause)
            return text
    return ""


def _unwrapped(node: Node, key: str, texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        try:
            inner = _texts_in_json(text)
        except (ValueError, TypeError, RecursionError) as error:
            raise node.error(key, f"not a JSON list of strings: {excerpt(text)}") from error
        yield from [text] if inner is None else _unwrapped(node, key, inner)


def _texts_in_json(text: str) -> list[str] | None:
    """None for plain text."""
    if not text.lstrip().startswith(("[", "{", '"')):
        return None
    try:
        content = json.loads(text)
    except ValueError:
        if _STARTS_LIKE_JSON.match(text):
            raise
        return None
    texts = content if isinstance(content, list) else [content]
    "".join(texts).encode()  # fails on anything but well-formed strings
    return texts
