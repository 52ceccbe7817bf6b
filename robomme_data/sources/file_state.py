"""What the file system tells of a file without opening it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class FileState:
    """Equal states vouch for equal content: a tool can restore `modified`, but not `changed`."""

    size: int
    modified: int
    changed: int
    inode: int

    @classmethod
    def of(cls, path: Path) -> "FileState | None":
        try:
            status = path.stat()
        except OSError:
            return None
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)

    def is_unwritten_since(self, earlier: "FileState") -> bool:
        """The looser test, for comparing across machines, whose mounts may disagree on the other fields."""
        return (self.size, self.modified) == (earlier.size, earlier.modified)
