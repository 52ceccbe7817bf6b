"""Read the values in an HDF5 file. Every fault names its file and key.

It uses h5py's low-level calls (`h5py.h5d` and others), which take a fraction of the time of `file[key][()]`.
That matters for RoboMME, which stores 21 small datasets for each step.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.limits import MAX_TEXT_BYTES
from robomme_data.core.wording import format_excerpt
from robomme_data.sources.hdf5.links import LinkResolver
from robomme_data.sources.hdf5.unwritten import find_first_unwritten_row

# h5py may raise any of these for a damaged file.
H5PY_ERRORS = (OSError, KeyError, ValueError, RuntimeError, TypeError, OverflowError, MemoryError)
COPY_AGAIN = "Copy or collect it again."

Shape = tuple[int, ...]

_MAX_LISTED_KEYS = 1000
_MAX_LISTED_DEPTH = 8
_FILTER_NAMES = {
    307: "BZip2",
    32001: "Blosc",
    32004: "LZ4",
    32008: "Bitshuffle",
    32015: "Zstd",
    32026: "Blosc2",
}


class _ValueType(NamedTuple):
    """A dataset's type as NumPy names it, and as HDF5 must be asked for it."""

    dtype: np.dtype[Any]
    memory_type: h5py.h5t.TypeID
    is_text: bool


class Hdf5Group:
    """The keys below one group of an open file. A link to another file is never followed.

    Attributes:
        path: The file, as messages name it.
    """

    def __init__(self, path: Path, links: LinkResolver, prefix: str = "") -> None:
        self.path = path
        self._links = links
        self._prefix = prefix
        self._value_types: dict[bytes, _ValueType] = {}

    def get_subgroup(self, key: str) -> "Hdf5Group":
        """Return the group at `key`."""
        return Hdf5Group(self.path, self._links, self.get_full_key(key))

    def get_full_key(self, key: str) -> str:
        """Return `key` as a path from the root of the file."""
        return f"{self._prefix}/{key}".strip("/")

    def make_error(self, key: str, cause: str, advice: str = "") -> DataError:
        """Return an error that names this file and `key`."""
        return DataError(Problem(self.path, cause, self.get_full_key(key), advice))

    def make_unwritten_error(self, key: str, row: int, evidence: str = "") -> DataError:
        """Return the error for a row that the recorder never wrote."""
        advice = "The recorder probably stopped early. Collect it again, or cut the episode before that row."
        return self.make_error(key, f"row {row} was never written{evidence}", advice)

    @contextmanager
    def reading(self, key: str) -> Iterator[None]:
        """Turn any error that h5py raises in this block into a `DataError` about `key`."""
        try:
            yield
        except H5PY_ERRORS as error:
            raise self.make_error(key, f"cannot be read ({error})", COPY_AGAIN) from error

    # These methods list what the file holds.

    def __contains__(self, key: str) -> bool:
        with self.reading(key):
            return self._links.find_link(self.get_full_key(key)) is not None

    def list_members(self, key: str = "") -> list[str]:
        """List the names in the group at `key`. The list is empty if there is no such group."""
        with self.reading(key):
            group = self._links.find_group(self.get_full_key(key))
        if group is None:
            return []
        return [name.decode(errors="backslashreplace") for name in group.link_types]

    def list_leaves(self, key: str = "") -> list[str]:
        """List every key below `key` that is not a group. Soft and external links count as leaves."""
        leaves: list[str] = []
        pending = [key]
        with self.reading(key):
            while pending and len(leaves) + len(pending) < _MAX_LISTED_KEYS:
                current = pending.pop()
                if not self._links.is_hard_linked_group(self.get_full_key(current)):
                    leaves.append(current)
                elif current.count("/") < _MAX_LISTED_DEPTH:
                    pending += [f"{current}/{name}".lstrip("/") for name in self.list_members(current)]
        return sorted(leaves)

    def list_attributes(self) -> list[str]:
        """List the names of this group's attributes."""
        with self.reading(""):
            return [str(name) for name in self._open_attributes()]

    def _open_attributes(self) -> h5py.AttributeManager:
        group = self._links.find_group(self._prefix)
        if group is None:
            raise self.make_error("", "is missing, or is not a group")
        return h5py.Group(group.handle).attrs

    # These methods open a dataset without reading it.

    def open_dataset(self, key: str) -> h5py.Dataset:
        """Open a dataset, to look at its shape or to read a few rows of it."""
        with self.reading(key):
            return h5py.Dataset(self._open(key), readonly=True)

    def count_rows(self, key: str) -> int:
        """Count a dataset's rows. A scalar or empty dataset has none."""
        rows, *_ = self.open_dataset(key).shape or (0,)
        return int(rows)

    def require_rows_as_in(self, key: str, reference_key: str) -> None:
        """Raise `DataError` unless the dataset at `key` has as many rows as that at `reference_key`."""
        rows = self.count_rows(key)
        expected = self.count_rows(reference_key)
        if rows != expected:
            raise self.make_error(key, f"has {rows} rows, but {reference_key} has {expected}")

    def is_text(self, key: str) -> bool:
        """Return whether the dataset holds strings."""
        with self.reading(key):
            return self._get_value_type(self._open(key)).is_text

    def require_written(self, key: str) -> None:
        """Raise `DataError` if a chunk is missing. This may read rows, so check the shape first."""
        with self.reading(key):
            row = find_first_unwritten_row(self.open_dataset(key))
        if row is not None:
            raise self.make_unwritten_error(key, row)

    def _open(self, key: str) -> h5py.h5d.DatasetID:
        link = self._links.find_link(self.get_full_key(key))
        if link is None:
            advice = "The file is incomplete, or has another file layout."
            raise self.make_error(key, "this key is missing", advice)
        dataset = h5py.h5d.open(link.parent.handle, link.name)
        if not _is_contiguous(dataset):
            self._require_readable_storage(key, dataset)
        return dataset

    def _require_readable_storage(self, key: str, dataset: h5py.h5d.DatasetID) -> None:
        properties = dataset.get_create_plist()
        if properties.get_external_count() or properties.get_layout() == h5py.h5d.VIRTUAL:
            raise self.make_error(key, "keeps its data in another file, which is not followed")
        if _count_values(dataset.shape) > 0 and dataset.get_storage_size() == 0:
            cause = f"was created with shape {dataset.shape} but never written"
            raise self.make_error(key, cause, COPY_AGAIN)
        for index in range(properties.get_nfilters()):
            filter_number, *_ = properties.get_filter(index)
            self._require_filter(key, filter_number)

    def _require_filter(self, key: str, number: int) -> None:
        if h5py.h5z.filter_avail(number):
            return
        try:
            import hdf5plugin  # noqa: F401  # The import registers the package's filters.
        except ImportError:
            advice = "Run `pip install hdf5plugin`."
        else:
            advice = "hdf5plugin does not provide it. Point HDF5_PLUGIN_PATH to the filter's library."
        if not h5py.h5z.filter_avail(number):
            name = f" ({_FILTER_NAMES[number]})" if number in _FILTER_NAMES else ""
            cause = f"is compressed with HDF5 filter {number}{name}, which is missing"
            raise self.make_error(key, cause, advice)

    def _get_value_type(self, dataset: h5py.h5d.DatasetID) -> _ValueType:
        """Return a dataset's type. It is cached, because translating it takes longer than a small read."""
        stored_type = dataset.get_type()
        description = stored_type.encode()
        if description not in self._value_types:
            dtype = stored_type.dtype
            is_text = h5py.check_string_dtype(dtype) is not None
            self._value_types[description] = _ValueType(dtype, h5py.h5t.py_create(dtype), is_text)
        return self._value_types[description]

    # These methods read a whole dataset or attribute.

    def read_numbers(self, key: str, shape: Shape, dtype: str = "float32") -> NDArray[Any]:
        """Read a dataset as an array of this shape and type. Numbers that are stored as text are parsed.

        The stored shape may differ in axes of length one. For example, (1, 8) can be read as (8,).
        """
        with self.reading(key):
            dataset = self._open(key)
            value_type = self._get_value_type(dataset)
            if value_type.is_text:
                return self._parse_numbers(key, dataset.shape, shape, dtype)
            self._require_numbers(key, dataset.shape, value_type.dtype, shape, dtype)
            if not _is_contiguous(dataset):
                self.require_written(key)
            values = _read_all(dataset, shape, value_type)
        if values.dtype == dtype:
            return values
        with np.errstate(over="ignore", invalid="ignore"):  # An overflow is reported later, as infinity.
            return values.astype(dtype)

    def _require_numbers(
        self, key: str, stored_shape: Shape | None, stored_dtype: np.dtype[Any], shape: Shape, dtype: str
    ) -> None:
        if stored_dtype.kind not in "fiub" or not _is_same_shape(stored_shape, shape):
            raise self.make_error(key, f"holds {stored_dtype} {stored_shape}, not numbers of shape {shape}")
        # Any number may be rounded to float32. Other types must hold the stored values exactly.
        if dtype != "float32" and not np.can_cast(stored_dtype, dtype):
            raise self.make_error(key, f"holds {stored_dtype}, not {dtype}")

    def _parse_numbers(self, key: str, stored_shape: Shape | None, shape: Shape, dtype: str) -> NDArray[Any]:
        texts = self.read_texts(key)
        if _is_same_shape(stored_shape, shape):
            parse = int if np.dtype(dtype).kind in "iu" else float
            with suppress(ValueError, OverflowError), np.errstate(over="ignore"):
                return np.array([parse(text) for text in texts], dtype).reshape(shape)
        shown = format_excerpt(texts[0] if len(texts) == 1 else texts)
        expected = "numbers" if shape else "a number"
        raise self.make_error(key, f"holds the text {shown}, not {expected}")

    def read_texts(self, key: str) -> list[str]:
        """Read a string, or an array of strings, as a flat list."""
        with self.reading(key):
            dataset = self._open(key)
            count = _count_values(dataset.shape)
            if count == 0:
                return []
            value_type = self._get_value_type(dataset)
            if not value_type.is_text:
                raise self.make_error(key, f"holds {value_type.dtype}, not text")
            self._require_short_text(key, count * value_type.dtype.itemsize)
            encoded_texts = _read_all(dataset, (count,), value_type).tolist()
            # The length of a variable-length string is known only once it is read.
            self._require_short_text(key, sum(map(len, encoded_texts)))
            return [text.decode().removeprefix("\N{BYTE ORDER MARK}") for text in encoded_texts]

    def read_text(self, key: str) -> str:
        """Read the first string of a dataset, or "" if it is empty."""
        texts = self.read_texts(key)
        return texts[0] if texts else ""

    def read_attribute(self, name: str) -> str:
        """Read an attribute of this group as text, or "" if it is missing."""
        key = f"@{name}"
        with self.reading(key):
            attributes = self._open_attributes()
            if name not in attributes:
                return ""
            stored = attributes.get_id(name)
            self._require_short_text(key, _count_values(stored.shape) * stored.dtype.itemsize)
            value = attributes[name]
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        encoded = text.encode(errors="replace")  # h5py gives lone surrogates for bytes that are not UTF-8.
        self._require_short_text(key, len(encoded))
        return encoded.decode()

    def _require_short_text(self, key: str, size: int) -> None:
        if size > MAX_TEXT_BYTES:
            raise self.make_error(key, f"holds more than the limit of {MAX_TEXT_BYTES:,} bytes of text")


def _is_contiguous(dataset: h5py.h5d.DatasetID) -> bool:
    """Return whether the values are one written run of bytes in this file, as they usually are."""
    return dataset.get_offset() is not None


def _read_all(dataset: h5py.h5d.DatasetID, shape: Shape, value_type: _ValueType) -> NDArray[Any]:
    """Read every value. HDF5 does not check that `shape` has room for them, so the caller must."""
    values = np.empty(shape, value_type.dtype)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values, value_type.memory_type)
    return values


def _count_values(shape: Shape | None) -> int:
    """Count a dataset's values. h5py gives the shape None to a dataset that was stored as `h5py.Empty`."""
    return 0 if shape is None else math.prod(shape)


def _is_same_shape(stored: Shape | None, wanted: Shape) -> bool:
    """Return whether two shapes are equal apart from axes of length one."""
    if stored == wanted:
        return True
    if stored is None:
        return False
    return [side for side in stored if side != 1] == [side for side in wanted if side != 1]
