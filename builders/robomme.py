"""RoboMME's tasks, one data set each.

python builders/robomme.py hf://datasets/Yinpei/robomme_data_h5 out/ USER --license ID

The release is an archive per task, 513 GB unpacked in all. They are unpacked into out_source/. For one task,
name its archive as the source.
"""

import argparse
import lzma
import shutil
import sys
import tarfile
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import fsspec  # comes with datasets
import recipe

from robomme_data.core.errors import DataError, Problem

_ARCHIVE = ".tar.xz"


def fetch_and_unpack(arguments: argparse.Namespace) -> Path:
    try:
        files, root = fsspec.url_to_fs(arguments.source)
        names = files.find(root)
        archives = [name for name in names if name.endswith(f".h5{_ARCHIVE}")]
        if not archives or any(name.endswith(".h5") for name in names):
            return recipe.fetch(arguments)
        unpacked = Path(f"{arguments.out.resolve()}_source")
        targets = [unpacked / PurePosixPath(name).name.removesuffix(_ARCHIVE) for name in archives]
        for name, target in zip(archives, targets, strict=True):
            print(f"{'Keeping' if target.exists() else 'Unpacking'} {target}", file=sys.stderr)
            if not target.exists():
                with files.open(name) as archive:
                    _unpack(archive, target)
    except (OSError, ValueError, tarfile.TarError, lzma.LZMAError) as error:
        cause = f"cannot be fetched and unpacked ({error})"
        raise DataError(Problem(Path(arguments.source), cause)) from error
    return targets[0] if len(targets) == 1 else unpacked


def _unpack(archive: BinaryIO, target: Path) -> None:
    """Streams, so the archive itself is never stored. No name inside it decides where a file goes."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.partial")
    with tarfile.open(fileobj=archive, mode="r|xz") as members:
        for member in members:
            if PurePosixPath(member.name).name == target.name and (content := members.extractfile(member)):
                with partial.open("wb") as file:
                    shutil.copyfileobj(content, file)
                partial.replace(target)
                return
    raise tarfile.TarError(f"{target.name}{_ARCHIVE} holds no {target.name}")


if __name__ == "__main__":
    recipe.Recipe("robomme", is_about=lambda task: task.benchmark == "RoboMME", fetch=fetch_and_unpack).main()
