import json
import resource
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.running import NAME, run_command


def needs_rerun(test):
    skip = pytest.mark.skipif(not find_spec("rerun"), reason="needs rerun-sdk")
    return pytest.mark.newest(skip(test))


# Stands in for the window: it notes how it was started, and asks the real program what it would send.
_VIEWER = """#!{python}
import json, os, pathlib, subprocess, sys
del os.environ["RERUN_CLI_PATH"]
analytics = subprocess.check_output([sys.executable, "-m", "rerun_cli", "analytics", "config"])
seen = dict(words=sys.argv[1:], size=os.path.getsize(sys.argv[-1]), analytics=json.loads(analytics))
seen["settings"] = pathlib.Path(seen["analytics"]["config_file_path"]).with_name("app.ron").read_text()
seen["forced"] = "FORCE_RERUN_ANALYTICS" in os.environ
pathlib.Path("seen.json").write_text(json.dumps(seen))
sys.exit(os.environ.get("FAILURE"))
"""


@pytest.fixture
def screen(tmp_path, monkeypatch):
    (viewer := tmp_path / "viewer").write_text(_VIEWER.format(python=sys.executable))
    viewer.chmod(0o755)
    monkeypatch.setenv("RERUN_CLI_PATH", str(viewer))
    monkeypatch.setenv("DISPLAY", "unused")


@needs_rerun
def test_the_window_sends_nothing_listens_on_loopback_and_leaves_nothing(recall, screen, monkeypatch):
    monkeypatch.setenv("FORCE_RERUN_ANALYTICS", "1")
    assert json.loads(run_command("view", recall.out, "--json").stdout)["file"] is None
    seen = json.loads(Path("seen.json").read_text())
    assert seen["words"][:4] == ["--bind", "127.0.0.1", "--port", "0"]
    assert not seen["analytics"]["analytics_enabled"]
    assert not seen["forced"]
    assert "check_for_updates_on_startup:false" in seen["settings"]
    assert seen["size"] > 10_000
    assert not Path(seen["words"][-1]).parent.exists()


@needs_rerun
def test_a_window_that_cannot_open_points_to_save(recall, screen, monkeypatch):
    monkeypatch.setenv("FAILURE", "no graphics adapter")
    assert (
        "no graphics adapter). Write a file with --save" in run_command("view", recall.out, expect=1).stderr
    )
    if sys.platform == "linux":
        monkeypatch.delenv("DISPLAY")
        monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
        assert "no screen" in run_command("view", recall.out, expect=2).stderr


@needs_rerun
def test_save_replaces_its_own_file_and_no_other(recall, tmp_path):
    import rerun

    assert "It shows the answers" in run_command("view", recall.out, "--save", "new/ours.rrd").stdout
    first = Path("new/ours.rrd").read_bytes()
    result = run_command("view", recall.out, "--episode", 1, "--save", "new/ours.rrd", "--json")
    assert json.loads(result.stdout) == {
        "folder": str(recall.out / NAME),
        "file": "new/ours.rrd",
        "holds_answers": True,
    }
    assert Path("new/ours.rrd").read_bytes() != first
    assert [each.name for each in Path("new").iterdir()] == ["ours.rrd"]

    with rerun.RecordingStream("robomme-data") as stream:
        stream.save("theirs.rrd")
    Path("empty.rrd").touch()
    Path("link.rrd").symlink_to("new/ours.rrd")
    for name in ("theirs.rrd", "empty.rrd", "link.rrd"):
        before = Path(name).read_bytes()
        assert (
            "not written by robomme-data" in run_command("view", recall.out, "--save", name, expect=1).stderr
        )
        assert Path(name).read_bytes() == before
    inside = recall.out / NAME / "episode.rrd"
    assert "inside the dataset" in run_command("view", recall.out, "--save", inside, expect=2).stderr


@needs_rerun
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--episode", 4], "the dataset has 0 to 3"),
        (["--episode", -1], "at least 0"),
        (["--clock", "wall"], "unknown clock"),
        (["--history", "Latest(3)"], "unknown sampler"),
        (["--history", "Recent(frames=1000000)"], "1,000,000 slots"),
        (["--history", "FrameSamp", "--history-camera", "front"], "unknown camera"),
        (
            ["--history", "TokenDrop(camera=cam_head)", "--history-camera", "cam_left_wrist"],
            "none of cam_left",
        ),
        (["--history-camera", "cam_head"], "give --history too"),
        (["--save", "episode.mp4"], "ends in .rrd"),
    ],
)
def test_a_wrong_flag_is_explained_and_writes_nothing(flags, message, recall, tmp_path):
    assert message in run_command("view", recall.out, "--save", "episode.rrd", *flags, expect=2).stderr
    assert not list(tmp_path.iterdir())


@needs_rerun
def test_a_missing_folder_is_not_looked_for_on_the_hub():
    message = run_command("view", "user/name", "--save", "episode.rrd", expect=1).stderr
    assert "no converted dataset" in message
    assert "Hub" not in message


def test_without_rerun_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "rerun", None)
    assert ".[view]" in run_command("view", "out", expect=2).stderr


@needs_rerun
def test_a_full_disk_is_reported_and_leaves_nothing(recall, tmp_path):
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100_000, 100_000))
    result = run_command(
        "view", recall.out, "--episode", 3, "--save", "episode.rrd", expect=1, preexec_fn=limit, timeout=120
    )
    assert "cannot be written" in result.stderr
    assert not list(tmp_path.iterdir())
