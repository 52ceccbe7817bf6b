"""A command that is stopped exits with one line, and leaves no process behind."""

import sys

import pytest

from tests.pipeline.conversion.processes import (
    assert_ends,
    ctrl_c_until_it_ends,
    kill_a_worker,
    start,
    wait_for,
    workers,
)
from tests.running import COMMAND

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")

CTRL_C_IN_IMPORT = """
import runpy, signal, sys
module = sys.argv.pop(1)

def press(event, arguments):
    if event == "import" and arguments[0] == module:
        signal.raise_signal(signal.SIGINT)

sys.addaudithook(press)
runpy.run_module("robomme_data", run_name="__main__")
"""

POOL = """
import multiprocessing, signal, sys, time
from robomme_data.core.processes import open_process_pool

def nap(seconds, ballast=None):
    time.sleep(seconds)

def error_among_waiting_tasks():
    with open_process_pool(2) as pool:
        list(pool.map(nap, [-1] + [600] * 50, [bytes(200_000)] * 51))

def ctrl_c_among_waiting_tasks():
    with open_process_pool(2) as pool:
        for _ in range(3):
            pool.submit(nap, 600)
        signal.raise_signal(signal.SIGINT)

def no_room_for_the_second_worker():
    def start_only_one(process, start=multiprocessing.process.BaseProcess.start):
        if multiprocessing.active_children():
            raise OSError("Too many open files")
        start(process)

    multiprocessing.process.BaseProcess.start = start_only_one
    with open_process_pool(2) as pool:
        pool.submit(nap, 0)

try:
    globals()[sys.argv[1]]()
except BaseException as error:
    sys.exit(f"{type(error).__name__} with {len(multiprocessing.active_children())} workers left")
"""


@pytest.mark.parametrize(
    "module",
    ["typer", pytest.param("h5py", marks=pytest.mark.slow)],
    ids=["before the command", "in the command"],
)
def test_ctrl_c_during_an_import_gives_no_traceback(module):
    assert_ends(start(sys.executable, "-c", CTRL_C_IN_IMPORT, module, "demo"), 130, "interrupted")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "disturb", "code", "message"),
    [
        ("convert", ctrl_c_until_it_ends, 130, "interrupted"),
        ("verify", kill_a_worker, 1, "a worker died"),
    ],
)
def test_a_command_ends_when_disturbed_while_its_workers_start(recall, out, command, disturb, code, message):
    arguments = {"convert": [recall.source, out], "verify": [recall.out]}[command]
    process = start(*COMMAND, command, *arguments, "--workers", 2)
    wait_for(lambda: len(workers(process)) == 2)
    disturb(process)
    assert_ends(process, code, message)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("error_among_waiting_tasks", "ValueError"),
        ("ctrl_c_among_waiting_tasks", "KeyboardInterrupt"),
        ("no_room_for_the_second_worker", "OSError"),
    ],
)
def test_a_pool_in_a_users_script_raises_once_its_workers_are_gone(fault, error):
    assert_ends(start(sys.executable, "-c", POOL, fault), 1, f"{error} with 0 workers left")
