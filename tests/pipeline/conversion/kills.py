"""What `kill -9` would leave of an output folder, without the cost of a process for each kill."""

import itertools
import os
import shutil
from pathlib import Path

import pytest


def run_with_snapshots(run, out, moments=()):
    """Call `run()`, and copy `out` just before each of its changes whose number is in `moments`.

    A change is a rename, a removal or a hard link. Return the copies, and the number of changes.
    """
    numbers, snapshots = itertools.count(), []

    def watching(change):
        def watched(path, *arguments, **keywords):
            if Path(path).is_relative_to(out) and os.path.lexists(path):
                number = next(numbers)
                if number in moments:
                    snapshots.append(shutil.copytree(out, out.with_name(f"{out.name}-killed-at-{number}")))
            return change(path, *arguments, **keywords)

        return watched

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in ((Path, "replace"), (Path, "unlink"), (os, "link")):
            patch.setattr(owner, name, watching(getattr(owner, name)))
        run()
    return snapshots, next(numbers)
