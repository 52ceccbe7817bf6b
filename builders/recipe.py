"""The steps that all recipes share: convert, verify, audit, publish. The first failure stops them."""

import argparse
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robomme_data import DataError, UsageError, load_analysis

CARDS = Path(__file__).resolve().parent.parent / "cards"
_PUBLISH_FLAGS = ("--public", "--with-analysis", "--dry-run")


@dataclass(frozen=True)
class Recipe:
    name: str  # also of its prose in cards/
    is_about: Callable[[Any], bool]  # whether that prose is true of a task, given its spec
    tasks_without_a_spec: tuple[str, ...] = ()  # of which it is true as well

    def main(self) -> None:
        arguments, convert_flags = self._parser().parse_known_args()
        try:
            self._build(arguments, convert_flags)
        except (DataError, UsageError) as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(2 if isinstance(error, UsageError) else 1)

    def _build(self, arguments: argparse.Namespace, convert_flags: list[str]) -> None:
        source, out = arguments.source, arguments.out
        _run("convert", source, out, "--card", CARDS / f"{self.name}.md", *convert_flags)
        for folder in sorted(out.glob("*_analysis")):
            self._require_own_task(folder)
        _run("verify", out, "--source", source)
        _run("audit", out)
        _run("publish", out, arguments.user, *arguments.publish_flags)

    def _require_own_task(self, folder: Path) -> None:
        analysis = load_analysis(folder)
        for task in analysis.episodes["task_name"].unique():
            spec = analysis.specs.get(task)
            if not (self.is_about(spec) if spec else task in self.tasks_without_a_spec):
                raise UsageError(
                    f"{folder} holds the task {task}, which cards/{self.name}.md does not describe. "
                    "Name another source, and an output folder that this recipe has to itself."
                )

    def _parser(self) -> argparse.ArgumentParser:
        parser = argparse.ArgumentParser(
            description=f"Fetch, convert, verify, audit and publish {self.name}.",
            epilog="Any other flag, such as --task, goes to `robomme-data convert`. Put it after USER.",
            allow_abbrev=False,
        )
        parser.add_argument(
            "source", type=_source, help="a local folder or archive, USER/NAME or hf://datasets/USER/NAME"
        )
        parser.add_argument("out", type=Path, help="the output folder; all of it is published")
        parser.add_argument("user", help="the Hub user or organisation to publish as")
        for flag in _PUBLISH_FLAGS:
            parser.add_argument(
                flag, dest="publish_flags", action="append_const", const=flag, default=[], help="for publish"
            )
        return parser


def _source(text: str) -> str:
    """A bare USER/NAME is a Hub id, unless it could be a local path."""
    user, *rest = text.split("/")
    return f"hf://datasets/{text}" if len(rest) == 1 and user and not Path(user).exists() else text


def _run(*arguments: object) -> None:
    words = [str(argument) for argument in arguments]
    print(f"\n$ robomme-data {shlex.join(words)}", file=sys.stderr, flush=True)
    step = subprocess.Popen([sys.executable, "-m", "robomme_data", *words])
    while step.returncode is None:
        try:
            step.wait()
        except KeyboardInterrupt:  # the command cleans up, says how to go on, and ends with 130
            step.send_signal(signal.SIGINT)
    if step.returncode:
        sys.exit(step.returncode if step.returncode > 0 else 128 - step.returncode)  # as a shell counts
