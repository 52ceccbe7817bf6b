"""Watching and disturbing the processes of a command. Linux only, for /proc."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def session_members(leader):
    members = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, _, _, session = (process / "stat").read_text().rpartition(")")[2].split()[:4]
            if int(session) == leader and state != "Z":
                members[int(process.name)] = (process / "cmdline").read_bytes()
    return members


def start(*command):
    """In a session of its own, and with no program on its path: a small container has no `pgrep`."""
    return subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        env=os.environ | {"PATH": ""},
    )


def workers(process):
    return [pid for pid, line in session_members(process.pid).items() if b"popen_loky" in line]


def kill_a_worker(process):
    os.kill(workers(process)[0], signal.SIGKILL)


def ctrl_c(process):
    os.killpg(process.pid, signal.SIGINT)


def ctrl_c_until_it_ends(process):
    def press_or_end():
        if process.poll() is not None:
            return True
        ctrl_c(process)
        return False

    wait_for(press_or_end)


def errors_at_the_end(process):
    """Once no process of the command is left."""
    try:
        errors = process.communicate(timeout=120)[1]
        wait_for(lambda: not session_members(process.pid))
    finally:
        if session_members(process.pid):
            os.killpg(process.pid, signal.SIGKILL)
    return errors


def assert_ends(process, code, message):
    errors = errors_at_the_end(process)
    assert "Traceback" not in errors, errors
    assert process.returncode == code, errors
    assert message in errors.strip().rpartition("\n")[2]
