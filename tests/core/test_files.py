"""The one folder walk, and the one check of disk space."""

import pytest

from robomme_data import DataError
from robomme_data.core.files import require_disk_space, walk_folders


def test_a_walk_is_sorted_follows_links_once_and_can_be_pruned(tmp_path):
    top = tmp_path / "top"
    for name in ("top/b/skipped/x", "top/b/2", "top/b/1", "elsewhere/y"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (top / "a").symlink_to(tmp_path / "elsewhere")
    (top / "b/loop").symlink_to(top)
    seen = []
    for listing in walk_folders(top):
        seen.append((listing.path.name, listing.files))
        if "skipped" in listing.subfolders:
            listing.subfolders.remove("skipped")
    assert seen == [("top", []), ("a", ["y"]), ("b", ["1", "2"])]


def test_a_folder_that_cannot_be_listed_is_named(tmp_path):
    with pytest.raises(DataError, match="absent: cannot be read"):
        list(walk_folders(tmp_path / "absent"))


def test_the_disk_of_a_folder_that_does_not_exist_yet_is_checked(tmp_path):
    require_disk_space(tmp_path / "new/out", 1, "Free some.")
    with pytest.raises(DataError, match=r"new/out: not enough disk space.* Free some\."):
        require_disk_space(tmp_path / "new/out", 1e20, "Free some.")
