"""Read the arrays of a NumPy `.npz` file. Nothing is ever unpickled."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import format_size
from robomme_data.sources.archives import FREE_EXPANSION_BYTES, MAX_EXPANSION, explain_read_errors
from robomme_data.sources.files import File, detect_lfs_pointer

_COPY_AGAIN = "Download or copy the file again."


@dataclass(frozen=True)
class NpzFile:
    """An open `.npz` file. Every fault is raised as a `DataError` that names the file and the array."""

    _file: File
    _arrays: Any

    @property
    def keys(self) -> list[str]:
        """The names of the arrays."""
        return list(self._arrays)

    def make_error(self, key: str, cause: str, advice: str = "") -> DataError:
        """Return the error for a fault in the array `key`, or in the whole file if `key` is empty."""
        return DataError(Problem(self._file.path, cause, key, advice))

    def read_array(self, key: str) -> NDArray[Any]:
        """Read a whole array."""
        with explain_read_errors(self._file, key):
            try:
                return np.asarray(self._arrays[key])
            except (MemoryError, TokenError, ValueError) as error:
                if "allow_pickle" not in str(error):
                    raise self.make_error(key, f"cannot be read ({error})", _COPY_AGAIN) from error
                cause = "holds pickled Python objects, which are never read, because they can run any code"
                raise self.make_error(key, cause, "Save it as an array of numbers or text.") from error

    def read_numbers(self, key: str, shape: tuple[int, ...]) -> NDArray[Any]:
        """Read an array of numbers or flags, which must have this shape."""
        array = self.read_array(key)
        if array.dtype.kind not in "biuf" or array.shape != shape:
            raise self.make_error(key, f"is {array.dtype} {array.shape}, not numbers of shape {shape}")
        return array

    def read_text(self, key: str) -> str:
        """Read an array that holds one text."""
        array = self.read_array(key)
        if array.dtype.kind != "U" or array.shape != ():
            raise self.make_error(key, f"is {array.dtype} {array.shape}, not one text")
        return str(array)


@contextmanager
def open_npz(file: File) -> Iterator[NpzFile]:
    """Open a `.npz` file. Raise `DataError` if it is not a whole zip file, or if it expands too much."""
    with ExitStack() as stack:
        with explain_read_errors(file):
            content = stack.enter_context(file.readable.open("rb"))
            if problem := detect_lfs_pointer(file.path, content.peek()):
                raise DataError(problem)
            arrays: Any = stack.enter_context(np.lib.npyio.NpzFile(content, allow_pickle=False))
        size = sum(member.file_size for member in arrays.zip.infolist())
        if size > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * file.size):
            cause = f"expands to {format_size(size)}, over {MAX_EXPANSION} times its size"
            raise DataError(Problem(file.path, cause))
        yield NpzFile(file, arrays)
