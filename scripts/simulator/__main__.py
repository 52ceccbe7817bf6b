"""Records an episode in RoboMME's own simulator, converts it, and compares every row with the recording.

    $(scripts/environment simulator)/bin/python scripts/simulator CHECKOUT

CHECKOUT is a clone of RoboMME/robomme_benchmark; this was tried at 598e3b4. No GPU is needed.
"""

import argparse
import subprocess
import sys
import tempfile
from os import environ
from pathlib import Path

from comparison import differences


def robomme_data(*arguments: object) -> None:
    if code := subprocess.call([sys.executable, "-m", "robomme_data", *map(str, arguments)]):
        sys.exit(code)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--task", default="VideoUnmask")
    parser.add_argument("--episode", type=int, default=61, help="its number in the training set")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the recording and the output here")
    arguments = parser.parse_args()
    if not (arguments.checkout / "src/robomme").is_dir():
        parser.error(f"{arguments.checkout} is not a clone of RoboMME/robomme_benchmark")

    with tempfile.TemporaryDirectory() as scratch:
        environ["XDG_STATE_HOME"] = scratch  # or loaders would find this conversion by its name
        from recorder import record

        folder = arguments.keep or Path(scratch)
        recording = record(arguments.checkout, arguments.task, arguments.episode, folder / "source")
        robomme_data("convert", recording, folder / "out", "--name", arguments.task)
        robomme_data("verify", folder / "out", "--source", recording)
        if found := differences(recording, folder / "out" / arguments.task):
            sys.exit("\n".join(["The output differs from the recording:", *found]))
    print("Every row of all three folders agrees with the recording.")


main()
