"""This user's finished conversions, so that a name works from any directory."""

import os
from pathlib import Path

from robomme_data.core.atomic import write_atomically
from robomme_data.core.digests import digest_of
from robomme_data.core.user_folders import state_folder


def remember(dataset: Path) -> None:
    """Record `out/NAME`. One file each, so that converters running at once need no lock."""
    resolved = dataset.parent.resolve() / dataset.name
    write_atomically(state_folder() / "conversions" / digest_of(resolved)[:32], os.fsencode(resolved))


def remembered() -> list[Path]:
    """Every `out/NAME` recorded, whether or not it still exists."""
    try:
        entries = [entry for entry in (state_folder() / "conversions").iterdir() if entry.suffix != ".tmp"]
        return sorted(Path(os.fsdecode(entry.read_bytes())) for entry in entries)
    except OSError:
        return []
