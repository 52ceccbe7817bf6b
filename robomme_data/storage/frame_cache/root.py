"""Choose the root: the folder that holds all frame caches.

A home folder on a cluster is often small and remote, so the default is a temporary folder on a local disk.
"""

import os
import stat
import sys
from pathlib import Path

import psutil

from robomme_data.core.files import get_cache_folder

ROOT_VARIABLE = "ROBOMME_DATA_CACHE"
PRIVATE_MODE = 0o700

# `/var/tmp` comes first, because its files survive a restart.
_SYSTEM_TEMPORARY_FOLDERS = ("/var/tmp", "/tmp")
# A cache there would take the memory that training needs.
_MEMORY_FILE_SYSTEMS = ("tmpfs", "ramfs", "devtmpfs", "rootfs")
# These are the beginnings of names, such as "nfs4" and "fuse.sshfs".
_NETWORK_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "wekafs", "panfs", "cifs", "smb", "fuse.")


def choose_root(folder: Path | None = None) -> Path:
    """Return `folder`, or else `$ROBOMME_DATA_CACHE`, or else a private folder on a local disk.

    That is a folder in the first of `$TMPDIR`, `/var/tmp` and `/tmp` that is writable, and is neither in
    memory nor on the network. If there is none, it is `~/.cache/robomme-data/frames`.
    """
    chosen = folder or os.environ.get(ROOT_VARIABLE)
    if chosen:
        return Path(chosen).expanduser().resolve()
    return _find_local_root() or get_cache_folder() / "frames"


def _find_local_root() -> Path | None:
    if sys.platform == "win32":
        return None
    for name in filter(None, (os.environ.get("TMPDIR"), *_SYSTEM_TEMPORARY_FOLDERS)):
        parent = Path(name).resolve()
        root = parent / f"robomme-data-frames-{os.getuid()}"
        if _is_on_local_disk(parent) and _claim_private_folder(root, os.getuid()):
            return root
    return None


def _is_on_local_disk(folder: Path) -> bool:
    file_systems = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    for ancestor in (folder, *folder.parents):
        if ancestor in file_systems:
            return not file_systems[ancestor].startswith(_MEMORY_FILE_SYSTEMS + _NETWORK_FILE_SYSTEMS)
    return False


def _claim_private_folder(folder: Path, user_id: int) -> bool:
    """Make the folder if it is missing. Return whether only this user can write to it.

    Anybody can make a folder of this name in `/tmp`, and its frames would then be somebody else's.
    """
    try:
        folder.mkdir(PRIVATE_MODE, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return False
    can_others_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == user_id and not can_others_write
