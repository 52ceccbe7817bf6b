"""Rerun's viewer, started so that it sends nothing and listens on loopback only."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.files import write_atomically

_ELSEWHERE = "Write a file with --save episode.rrd, and open that on a machine with a screen."
_LAST_LINES = 3
_LAUNCHER = "from rerun_cli.__main__ import main; raise SystemExit(main())"  # `-m` may drop the exit code


def require_screen() -> None:
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise UsageError(f"there is no screen to open a window on. {_ELSEWHERE}")


def show(recording: bytes) -> None:
    """Returns when the window is closed. The viewer gets settings of its own, and not the user's."""
    with TemporaryDirectory(prefix="robomme-data-") as scratch:
        (file := Path(scratch, "episode.rrd")).write_bytes(recording)
        _run_viewer(file, _quiet_environment(Path(scratch)))


def _run_viewer(file: Path, environment: dict[str, str]) -> None:
    # On the default port, a viewer that is already open would be handed the recording.
    command = [sys.executable, "-c", _LAUNCHER, "--bind", "127.0.0.1", "--port", "0"]
    command += ["--hide-welcome-screen", str(file)]
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as launcher:
        try:
            _, log = launcher.communicate()
        except KeyboardInterrupt:  # the viewer must be gone before its folder is removed
            with suppress(psutil.NoSuchProcess):
                for viewer in psutil.Process(launcher.pid).children():
                    viewer.kill()
            launcher.communicate()
            raise
    if launcher.returncode:
        said = " ".join(log.decode(errors="replace").strip().splitlines()[-_LAST_LINES:])
        cause = f"the viewer failed with exit code {launcher.returncode} ({said})"
        raise DataError(Problem(Path("rerun"), cause, advice=_ELSEWHERE))


def _quiet_environment(settings: Path) -> dict[str, str]:
    """Rerun has no flag for its usage statistics or for its check for updates, only stored settings."""
    environment = {name: value for name, value in os.environ.items() if name != "FORCE_RERUN_ANALYTICS"}
    environment["CI"] = "1"  # which switches the statistics off wherever the settings lie
    environment["TMPDIR"] = str(settings)
    if sys.platform == "darwin":
        environment["HOME"], folder = str(settings), settings / "Library/Application Support/rerun"
    else:
        environment["XDG_CONFIG_HOME"] = environment["XDG_DATA_HOME"] = str(settings)
        folder = settings / "rerun"
    analytics = {
        "analytics_enabled": False,
        "analytics_id": "",
        "config_file_path": str(folder / "analytics.json"),
        "data_dir_path": str(folder / "analytics"),
    }
    write_atomically(folder / "analytics.json", json.dumps(analytics).encode())
    write_atomically(folder / "app.ron", b'{"app": "(app_options:(check_for_updates_on_startup:false))"}')
    return environment
