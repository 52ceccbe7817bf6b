"""Write reports, and never replace a user's file with one.

A report is a single file that a user asks for by name: a web page, a picture, a table or a Rerun recording.
The report itself carries no mark. Instead, the state folder remembers the checksum of every report, and only
a file with a remembered checksum is replaced. So a report may be moved or renamed, but once it is edited it
counts as the user's file.
"""

from contextlib import suppress
from pathlib import Path

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import Checksum, get_state_folder, write_atomically


def write_report(path: Path, content: bytes) -> None:
    """Write a report atomically, and remember its checksum.

    Raises:
        DataError: If `path` exists and is not an unchanged report, or if it cannot be written.
    """
    require_replaceable(path)
    # The checksum is stored first, so that a run that is killed leaves no report that we do not know.
    _remember(Checksum.of_bytes(content))
    try:
        write_atomically(path, content)
    except OSError as error:
        raise DataError(Problem(path, f"cannot be written ({error.strerror})")) from error


def require_replaceable(path: Path) -> None:
    """Raise a `DataError` if `path` exists and is not an unchanged report.

    Call this before slow work too, so that a wrong name is reported at once.
    """
    try:
        is_taken = path.is_symlink() or (path.exists() and not _is_unchanged_report(path))
    except OSError as error:
        raise DataError(Problem(path, f"cannot be written ({error.strerror})")) from error
    if is_taken:
        cause = "exists, and was not written by robomme-data on this machine, or has been edited since"
        raise DataError(Problem(path, cause, advice="Choose another name, or delete the file."))


def _is_unchanged_report(path: Path) -> bool:
    return path.is_file() and _get_marker_path(Checksum.of_file(path)).exists()


def _remember(checksum: Checksum) -> None:
    marker = _get_marker_path(checksum)
    # A read-only home folder must not stop the report. The only effect is that it cannot be replaced later.
    with suppress(OSError):
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def _get_marker_path(checksum: Checksum) -> Path:
    """Return the path of the empty file that says that a report had this checksum."""
    return get_state_folder() / "reports" / checksum.sha256
