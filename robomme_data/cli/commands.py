"""The list of commands.

Each command has one file. The command calls its public function, and prints the result. It imports that
function only when it runs, so that `--help` stays fast.
"""

import re
from typing import Annotated

import typer

import robomme_data
from robomme_data.cli.adapter import adapter
from robomme_data.cli.audit import audit
from robomme_data.cli.baseline import baseline
from robomme_data.cli.cache import cache
from robomme_data.cli.compare import compare
from robomme_data.cli.convert import convert
from robomme_data.cli.demo import demo
from robomme_data.cli.embed import embed
from robomme_data.cli.inspect import inspect
from robomme_data.cli.output import reporting_failures, say
from robomme_data.cli.publish import publish
from robomme_data.cli.serve import serve
from robomme_data.cli.verify import verify
from robomme_data.cli.view import view

COMMANDS = (
    demo,
    convert,
    inspect,
    verify,
    audit,
    view,
    embed,
    cache,
    publish,
    baseline,
    serve,
    adapter,
    compare,
)

app = typer.Typer(
    help="Convert robot memory benchmarks to Arrow and LeRobot, with the answer kept apart.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _say_version(is_requested: bool) -> None:  # noqa: FBT001 - Typer passes the flag by position.
    if is_requested:
        say(f"robomme-data {robomme_data.__version__}")
        raise typer.Exit


_VERSION_FLAG = typer.Option(
    "--version", callback=_say_version, is_eager=True, help="Show the version and exit."
)


@app.callback()
def _accept_flags(*, version: Annotated[bool, _VERSION_FLAG] = False) -> None:
    """Declare the flags that come before a command."""


for command in COMMANDS:
    # Without `short_help`, the list of commands would cut each summary in the middle.
    first_sentence = re.split(r"(?<=\.)\s", command.__doc__ or "")[0]
    app.command(short_help=first_sentence)(reporting_failures(command))
