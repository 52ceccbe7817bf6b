"""The list of commands.

Each command has one file. The command calls its public function, and prints the result. It imports that
function only when it runs, so that `--help` stays fast.
"""

import typer

from robomme_data.cli.adapter import adapter
from robomme_data.cli.audit import audit
from robomme_data.cli.baseline import baseline
from robomme_data.cli.cache import cache
from robomme_data.cli.compare import compare
from robomme_data.cli.convert import convert
from robomme_data.cli.demo import demo
from robomme_data.cli.embed import embed
from robomme_data.cli.inspect import inspect
from robomme_data.cli.output import reporting_failures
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
for command in COMMANDS:
    app.command()(reporting_failures(command))
