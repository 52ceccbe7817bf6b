"""Running the product, and reading its output with other people's libraries."""

import hashlib
import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

import av
import h5py
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import robomme_data
from robomme_data.cli import app

NAME = "recall_order_after_cleanup"
COMMAND = [sys.executable, "-m", "robomme_data"]


def convert(source, out, **options):
    """On a thread, which spares each test the start of worker processes."""
    with ThreadPoolExecutor(1) as executor:
        return robomme_data.convert(source, out, executor=executor, **options)


def run_command(*arguments, expect=0, **options):
    """In this process, unless there are `options` for `subprocess.run`: a start outlasts most tests."""
    words = list(map(str, arguments))
    result = (
        subprocess.run([*COMMAND, *words], capture_output=True, text=True, **options)
        if options
        else _run_here(words)
    )
    assert result.returncode == expect, result.stderr
    assert "Traceback" not in result.stderr
    return result


class _Threads(ThreadPoolExecutor):
    def close(self, *, kill_workers):
        self.shutdown(cancel_futures=kill_workers)


def _run_here(words):
    with (
        patch("robomme_data.core.processes._Pool", _Threads),
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
        pytest.raises(SystemExit) as ending,
    ):
        app(words, prog_name="robomme-data")
    return subprocess.CompletedProcess(words, ending.value.code, stdout.getvalue(), stderr.getvalue())


def run_python(code, **options):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result


def digests(folder):
    """Of every file below `folder`, apart from the converter's private ones."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and ".robomme" not in path.parts)
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def policy_digests(out, name=NAME):
    found = digests(out / name), digests(out / f"{name}_lerobot")
    assert all(found)
    return found


def manifest(folder):
    return json.loads((folder / "robomme.json").read_bytes())


def shard_path(folder, episode):
    return sorted(folder.glob("data/*/*.arrow"))[episode]


def shard(folder, episode):
    return pa.ipc.open_stream(shard_path(folder, episode).read_bytes()).read_all()


def numbers(table, column):
    return np.array(table[column].to_pylist())


def image_bytes(table, camera="cam_head"):
    return [image["bytes"] for image in table[f"observation.images.{camera}"].to_pylist()]


def images(table, camera="cam_head"):
    return [
        np.asarray(Image.open(io.BytesIO(content)).convert("RGB")) for content in image_bytes(table, camera)
    ]


def video_path(folder, episode, camera="cam_head"):
    return sorted(folder.glob(f"videos/observation.images.{camera}/*/*.mp4"))[episode]


def video_frames(folder, episode, camera="cam_head"):
    with av.open(str(video_path(folder, episode, camera))) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def replace_key(path, key, change):
    """Replace an HDF5 dataset with `change(its values)`, or delete it where that is None."""
    with h5py.File(path, "r+") as file:
        values = change(file[key][()] if isinstance(file.get(key), h5py.Dataset) else None)
        if key in file:
            del file[key]
        if values is not None:
            file[key] = values


def with_row(index, value):
    """A `change` for `replace_key` that sets one row, to `value` or to `value(the old row)`."""

    def change(values):
        values[index] = value(values[index]) if callable(value) else value
        return values

    return change
