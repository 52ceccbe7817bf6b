"""Start the viewer, Rerun, so that it sends nothing and listens only on loopback."""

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

_SAVE_ADVICE = "Write a file with --save episode.rrd, and open that on a machine with a screen."
_LOG_LINES_IN_ERROR = 3
# This is the `rerun` command of this Python. `python -m rerun_cli` may drop the viewer's exit code.
_RERUN_COMMAND = (sys.executable, "-c", "from rerun_cli.__main__ import main; raise SystemExit(main())")


def require_screen() -> None:
    """Raise `UsageError` if no window can be opened."""
    has_display = bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
    if sys.platform == "linux" and not has_display:
        raise UsageError(f"there is no screen to open a window on. {_SAVE_ADVICE}")


def show_recording(recording: bytes) -> None:
    """Open a recording in the viewer, and return when its window is closed."""
    with TemporaryDirectory(prefix="robomme-data-") as name:
        scratch = Path(name)
        file = scratch / "episode.rrd"
        file.write_bytes(recording)
        _run_viewer(file, _make_private_environment(scratch))


def _run_viewer(file: Path, environment: dict[str, str]) -> None:
    # Port 0 picks a free port. On the default port, a viewer that is already open would get the recording.
    command = [*_RERUN_COMMAND, "--bind", "127.0.0.1", "--port", "0", "--hide-welcome-screen", str(file)]
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as rerun:
        try:
            _, log = rerun.communicate()
        except KeyboardInterrupt:
            # The viewer is a child of the `rerun` command. It must end before its folder is removed.
            with suppress(psutil.NoSuchProcess):
                for viewer in psutil.Process(rerun.pid).children():
                    viewer.kill()
            rerun.communicate()
            raise
    if rerun.returncode != 0:
        last_lines = log.decode(errors="replace").strip().splitlines()[-_LOG_LINES_IN_ERROR:]
        cause = f"the viewer failed with exit code {rerun.returncode} ({' '.join(last_lines)})"
        raise DataError(Problem(Path("rerun"), cause, advice=_SAVE_ADVICE))


def _make_private_environment(scratch: Path) -> dict[str, str]:
    """Return environment variables with which the viewer uses settings in `scratch`, and not the user's.

    Rerun has no flag for its usage statistics or its check for updates. Only stored settings turn them off.
    """
    environment = dict(os.environ)
    environment.pop("FORCE_RERUN_ANALYTICS", None)
    environment["CI"] = "1"  # This turns the statistics off even if Rerun looks for its settings elsewhere.
    environment["TMPDIR"] = str(scratch)
    if sys.platform == "darwin":
        environment["HOME"] = str(scratch)
        _write_settings(scratch / "Library/Application Support/rerun")
    else:
        environment["XDG_CONFIG_HOME"] = str(scratch)
        environment["XDG_DATA_HOME"] = str(scratch)
        _write_settings(scratch / "rerun")
    return environment


def _write_settings(folder: Path) -> None:
    analytics = {
        "analytics_enabled": False,
        "analytics_id": "",
        "config_file_path": str(folder / "analytics.json"),
        "data_dir_path": str(folder / "analytics"),
    }
    write_atomically(folder / "analytics.json", json.dumps(analytics).encode())
    write_atomically(folder / "app.ron", b'{"app": "(app_options:(check_for_updates_on_startup:false))"}')
