"""The commands. Each imports its heavy modules when it runs, to keep `--help` quick."""

import typer

from robomme_data.cli import audit, convert, demo, inspect, publish, verify
from robomme_data.cli.output import reporting_failures

app = typer.Typer(
    help="Convert robot memory benchmarks to Arrow and LeRobot, with the answer kept apart.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(reporting_failures(demo.demo))
app.command()(reporting_failures(convert.convert))
app.command()(reporting_failures(inspect.inspect))
app.command()(reporting_failures(verify.verify))
app.command()(reporting_failures(audit.audit))
app.command()(reporting_failures(publish.publish))
