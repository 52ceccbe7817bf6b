"""SHA-256 of files and of values."""

import hashlib
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Checksum:
    sha256: str
    size: int

    @classmethod
    def of_bytes(cls, content: bytes) -> "Checksum":
        return cls(hashlib.sha256(content).hexdigest(), len(content))

    @classmethod
    def of_file(cls, path: Path) -> "Checksum":
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
            return cls(digest.hexdigest(), file.tell())


def digest_of(*values: object) -> str:
    """A digest of JSON values. Anything else counts by its `str`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


@cache
def code_digest() -> str:
    """Of this package's source, so that no release trusts what another has worked out."""
    return digest_of([Checksum.of_file(path) for path in sorted(Path(__file__).parents[1].rglob("*.py"))])
