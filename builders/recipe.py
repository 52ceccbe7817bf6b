"""Run the steps that all recipes share: convert, verify, audit and publish. The first failure stops them.

Before `publish`, a second `convert` adds the audit's findings to the cards. It encodes nothing.
"""

import argparse
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robomme_data import DataError, UsageError, load_analysis

CARDS = Path(__file__).resolve().parent.parent / "cards"
_PUBLISH_FLAGS = ("--public", "--with-analysis", "--dry-run")


@dataclass(frozen=True)
class Recipe:
    """The way from one benchmark's download to its repositories on the Hub.

    Attributes:
        name: The name of the recipe. Its text for the cards is in `cards/NAME.md`.
        describes_task: A function that takes a task spec, and returns whether that text is true of the task.
        tasks_without_a_spec: More tasks that the text is true of, which have no built-in spec.
    """

    name: str
    describes_task: Callable[[Any], bool]
    tasks_without_a_spec: tuple[str, ...] = ()

    def main(self) -> None:
        """Read the command line, and run the steps."""
        arguments, convert_flags = self._make_parser().parse_known_args()
        try:
            self._run_steps(arguments, convert_flags)
        except (DataError, UsageError) as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(2 if isinstance(error, UsageError) else 1)

    def _run_steps(self, arguments: argparse.Namespace, convert_flags: list[str]) -> None:
        source = arguments.source
        out = arguments.out
        prose = CARDS / f"{self.name}.md"
        _run_command("convert", source, out, "--card", prose, *convert_flags)
        for folder in sorted(out.glob("*_analysis")):
            self._require_described_tasks(folder)
        _run_command("verify", out, "--source", source)
        with tempfile.TemporaryDirectory() as folder:
            card = Path(folder, "card.md")
            _run_command("audit", out, "--card", card)
            texts = [path.read_text("utf-8") for path in (prose, card)]
            card.write_text("\n".join(texts), "utf-8")
            _run_command("convert", source, out, "--card", card, *convert_flags)
        _run_command("publish", out, arguments.user, *arguments.publish_flags)

    def _require_described_tasks(self, folder: Path) -> None:
        """Raise `UsageError` if the recipe's text would be published on the card of another task."""
        analysis = load_analysis(folder)
        for task in analysis.episodes["task_name"].unique():
            spec = analysis.specs.get(task)
            is_described = self.describes_task(spec) if spec else task in self.tasks_without_a_spec
            if not is_described:
                raise UsageError(
                    f"{folder} has the task {task}, which cards/{self.name}.md does not describe. "
                    "Name another source, and an output folder that only this recipe uses."
                )

    def _make_parser(self) -> argparse.ArgumentParser:
        parser = argparse.ArgumentParser(
            description=f"Download, convert, verify, audit and publish {self.name}.",
            epilog="Any other flag, such as --task, goes to `robomme-data convert`. Put it after USER.",
            allow_abbrev=False,
        )
        parser.add_argument(
            "source",
            type=_expand_hub_id,
            help="A local folder or archive, USER/NAME, or hf://datasets/USER/NAME.",
        )
        parser.add_argument("out", type=Path, help="The output folder. Every dataset in it is published.")
        parser.add_argument("user", help="The Hub user or organisation that gets the repositories.")
        for flag in _PUBLISH_FLAGS:
            parser.add_argument(
                flag,
                dest="publish_flags",
                action="append_const",
                const=flag,
                default=[],
                help="Pass this flag to `robomme-data publish`.",
            )
        return parser


def _expand_hub_id(source: str) -> str:
    """Turn USER/NAME into an `hf://` address, unless there is a local folder called USER."""
    names = source.split("/")
    if len(names) == 2 and names[0] and not Path(names[0]).exists():
        return f"hf://datasets/{source}"
    return source


def _run_command(*arguments: object) -> None:
    """Run one `robomme-data` command. If it fails, exit with its exit code."""
    words = [str(argument) for argument in arguments]
    print(f"\n$ robomme-data {shlex.join(words)}", file=sys.stderr, flush=True)
    process = subprocess.Popen([sys.executable, "-m", "robomme_data", *words])
    while process.returncode is None:
        try:
            process.wait()
        except KeyboardInterrupt:  # The command cleans up, says how to resume, and exits with 130.
            process.send_signal(signal.SIGINT)
    if process.returncode < 0:  # A signal ended it. Shells report that as 128 plus the signal's number.
        sys.exit(128 - process.returncode)
    if process.returncode > 0:
        sys.exit(process.returncode)
