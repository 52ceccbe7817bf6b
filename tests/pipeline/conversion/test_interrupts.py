"""Whenever a command is stopped, it exits with one line and leaves no process behind."""

import sys

import pytest

from tests.pipeline.conversion.processes import (
    assert_ends,
    ctrl_c_again_and_again,
    kill_a_worker,
    start,
    wait_for,
    workers,
)
from tests.running import COMMAND

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")

# Presses Ctrl-C while a module is imported, which turns that into an ImportError, as NumPy's C code does.
CTRL_C_IN_IMPORT = """
import runpy, signal, sys
module = sys.argv.pop(1)

def press(event, arguments):
    if event == "import" and arguments[0] == module:
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            sys.excepthook(*sys.exc_info())
            raise ImportError(module)

sys.addaudithook(press)
runpy.run_module("robomme_data", run_name="__main__")
"""

CTRL_C_IN_PARSING = """
import signal, typer.core
from robomme_data.cli import main

typer.core.TyperGroup.parse_args = lambda *_: signal.raise_signal(signal.SIGINT)
main()
"""

SWALLOWED_CTRL_C = """
import signal, time
from robomme_data.cli.interrupts import ending_on_ctrl_c

class Finalizer:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

with ending_on_ctrl_c():
    Finalizer()
    while True:
        time.sleep(0.01)
"""

POOL = """
import concurrent.futures, multiprocessing, signal, sys, time
from robomme_data.core.processes import process_pool

def nap(seconds, ballast=None):
    time.sleep(seconds)

def error_among_waiting_tasks(pool):
    list(pool.map(nap, [-1] + [600] * 50, [bytes(200_000)] * 51))

def ctrl_c_while_a_future_is_locked(pool):
    futures = [pool.submit(nap, 600) for _ in range(3)]
    futures[0]._condition.acquire()  # as `concurrent.futures.wait` does
    signal.raise_signal(signal.SIGINT)
    futures[0]._condition.release()
    concurrent.futures.wait(futures)

def no_room_for_the_second_worker(pool):
    def start_only_one(process, start=multiprocessing.process.BaseProcess.start):
        if multiprocessing.active_children():
            raise OSError("Too many open files")
        start(process)

    multiprocessing.process.BaseProcess.start = start_only_one
    pool.submit(nap, 0)

try:
    with process_pool(2) as pool:
        globals()[sys.argv[1]](pool)
except BaseException as error:
    sys.exit(f"{type(error).__name__} with {len(multiprocessing.active_children())} workers left")
"""


@pytest.mark.parametrize("module", ["typer", "numpy"])
def test_ctrl_c_during_an_import_gives_no_traceback(module):
    assert_ends(start(sys.executable, "-c", CTRL_C_IN_IMPORT, module, "demo"), 130, "interrupted")


def test_ctrl_c_while_the_flags_are_read_says_so_too():
    assert_ends(start(sys.executable, "-c", CTRL_C_IN_PARSING, "demo"), 130, "interrupted")


def test_a_ctrl_c_that_a_finalizer_swallows_still_ends_the_command():
    assert_ends(start(sys.executable, "-c", SWALLOWED_CTRL_C), 130, "interrupted")


@pytest.mark.parametrize(
    ("disturb", "code", "message"),
    [(ctrl_c_again_and_again, 130, "interrupted"), (kill_a_worker, 1, "a worker died")],
    ids=["ctrl-c", "dead worker"],
)
@pytest.mark.parametrize("command", ["convert", "verify", "demo"])
def test_a_command_ends_when_disturbed_while_its_workers_start(recall, out, command, disturb, code, message):
    arguments = {"convert": [recall.source, out], "verify": [recall.out], "demo": []}[command]
    process = start(*COMMAND, command, *arguments, "--workers", 2)
    wait_for(lambda: len(workers(process)) == 2)
    disturb(process)
    assert_ends(process, code, message)


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("error_among_waiting_tasks", "ValueError"),
        ("ctrl_c_while_a_future_is_locked", "KeyboardInterrupt"),
        ("no_room_for_the_second_worker", "OSError"),
    ],
)
def test_a_pool_in_a_users_script_raises_once_its_workers_are_gone(fault, error):
    assert_ends(start(sys.executable, "-c", POOL, fault), 1, f"{error} with 0 workers left")
