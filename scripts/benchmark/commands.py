"""Running a whole command, and measuring its time and memory."""

import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).resolve().parents[2]
LEROBOT_WRITER = Path(__file__).resolve().with_name("lerobot_writer.py")


@dataclass(frozen=True)
class Run:
    """What one command took."""

    seconds: float
    peak_mb: float  # the resident memory of its largest process
    stdout: str


def run_command(command: Sequence[object], folder: Path = CHECKOUT) -> Run:
    """Run a command in `folder`, and stop the benchmark if it fails."""
    sizes = [0]
    with tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        words = [str(word) for word in command]
        process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=errors, text=True, cwd=folder)
        threading.Thread(target=_sample_memory, args=(process, sizes), daemon=True).start()
        stdout, _ = process.communicate()
        seconds = time.perf_counter() - started
        if process.returncode:
            errors.seek(0)
            raise SystemExit(f"{' '.join(words)} failed:\n{errors.read()[-3000:]}")
    return Run(seconds, max(sizes) / 1e6, stdout)


def run_convert(source: Path, out: Path, *flags: object, checkout: Path = CHECKOUT) -> Run:
    """Run `robomme-data convert` with the code of `checkout`."""
    # The generated JPEGs have no colour marker and no side video, so nothing tells their colour order.
    command = [sys.executable, "-m", "robomme_data", "convert", source, out, "--color-order", "rgb", *flags]
    return run_command(command, checkout)


def _sample_memory(process: "subprocess.Popen[str]", sizes: list[int]) -> None:
    while process.returncode is None:
        with suppress(psutil.Error):  # a process may end while we look at it
            parent = psutil.Process(process.pid)
            for member in [parent, *parent.children(recursive=True)]:
                sizes.append(member.memory_info().rss)
        time.sleep(0.25)
