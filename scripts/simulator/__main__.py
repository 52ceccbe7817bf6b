"""This script records an episode in RoboMME's simulator, converts it, and compares every row with it.

    $(scripts/environment simulator)/bin/python scripts/simulator CHECKOUT

CHECKOUT is a clone of RoboMME/robomme_benchmark at commit 598e3b4. No GPU is needed.
"""

import argparse
import subprocess
import sys
import tempfile
from os import environ
from pathlib import Path

from comparison import find_differences


def run_command(*arguments: object) -> None:
    """Run `robomme-data`, and exit if it fails."""
    status = subprocess.call([sys.executable, "-m", "robomme_data", *map(str, arguments)])
    if status != 0:
        sys.exit(status)


def parse_arguments() -> argparse.Namespace:
    """Parse and check the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path, help="A clone of RoboMME/robomme_benchmark.")
    parser.add_argument("--task", default="VideoUnmask", help="The task to record.")
    parser.add_argument("--episode", type=int, default=61, help="The episode's number in the training set.")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="Keep the recording and the output here.")
    arguments = parser.parse_args()
    if not (arguments.checkout / "src/robomme").is_dir():
        parser.error(f"{arguments.checkout} is not a clone of RoboMME/robomme_benchmark")
    return arguments


def main() -> None:
    """Record, convert, verify and compare one episode."""
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        environ["XDG_STATE_HOME"] = scratch  # Otherwise loaders would later find this conversion by its name.
        from recorder import record_episode

        folder = arguments.keep or Path(scratch)
        recording = record_episode(arguments.checkout, arguments.task, arguments.episode, folder / "source")
        run_command("convert", recording, folder / "out", "--name", arguments.task)
        run_command("verify", folder / "out", "--source", recording)
        differences = find_differences(recording, folder / "out" / arguments.task)
        if differences:
            sys.exit("\n".join(["The output differs from the recording:", *differences]))
    print("Every row of all three folders agrees with the recording.")


main()
