"""The `robomme-data adapter` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import robomme_data
from robomme_data.cli.output import JsonFlag, say, say_json

_CHECKOUT_HELP = "A checkout of RMBench, with its submodule XPolicyLab."
_NAME_HELP = "The launcher's --policy-name, under which RMBench stores the results."


def adapter(
    checkout: Annotated[Path, Argument(metavar="CHECKOUT", help=_CHECKOUT_HELP)],
    *,
    name: Annotated[str, Option("--name", metavar="NAME", help=_NAME_HELP)] = "served",
    as_json: JsonFlag = False,
) -> None:
    """Write the adapter that RMBench's multi-task launcher needs to evaluate a served policy."""
    folder = robomme_data.adapter(checkout, name=name)
    if as_json:
        say_json({"folder": folder})
        return
    say(f"Wrote {folder}. Start `robomme-data serve`, and give the launcher these flags:")
    say(f"  --policy-name {name} --enable-remote --policy-server-ip HOST --policy-server-port PORT")
