from pathlib import Path

import pytest

from robomme_data import DataError
from robomme_data.core.reports import write_report


def test_a_report_holds_only_its_content_and_is_replaced_even_after_a_move():
    write_report(Path("new/table.csv"), b"first")
    assert Path("new/table.csv").read_bytes() == b"first"
    moved = Path("new/table.csv").rename("moved.csv")
    write_report(moved, b"second")
    assert moved.read_bytes() == b"second"


@pytest.mark.parametrize("kind", ["foreign", "edited", "link", "folder"])
def test_nothing_else_is_replaced(kind):
    path = Path("table.csv")
    write_report(Path("report.csv"), b"first")
    if kind == "link":
        path.symlink_to("report.csv")
    elif kind == "folder":
        path.mkdir()
    else:
        if kind == "edited":
            write_report(path, b"first")
        path.write_bytes(b"mine")

    with pytest.raises(DataError, match=r"table.csv: exists, and was not written by .* delete the file"):
        write_report(path, b"second")
    assert path.is_dir() or path.read_bytes() in (b"first", b"mine")


def test_a_report_is_written_although_the_state_folder_cannot_be(monkeypatch):
    Path("state").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("state").resolve()))
    write_report(Path("table.csv"), b"first")
    assert Path("table.csv").read_bytes() == b"first"


def test_a_report_that_cannot_be_written_is_named():
    Path("file").touch()
    with pytest.raises(DataError, match=r"table.csv: cannot be written"):
        write_report(Path("file/table.csv"), b"first")
